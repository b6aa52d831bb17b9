"""Stops a replica from writing to the cluster once its leader election Lease may have expired."""

import time

from trimtab.cluster.client.failures import Unreachable


def uptime() -> float:
    """Returns monotonic seconds. On Linux they keep counting while the machine is suspended."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if clock is None else time.clock_gettime(clock)


class Fenced(Unreachable):
    """A write was not sent, because this replica is no longer the leader."""

    def __init__(self) -> None:
        message = "this replica no longer holds the Lease; the leader will do what is left"
        super().__init__(message, connecting=True, permanent=True)


class Fence:
    """Allows a leader's writes until an `uptime` deadline, and never again. It is thread-safe."""

    def __init__(self, deadline: float = 0) -> None:
        self._deadline = deadline

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - uptime())

    def extend(self, deadline: float) -> None:
        if self.seconds_left:
            self._deadline = deadline

    def end(self) -> None:
        self._deadline = 0

    def check(self) -> None:
        if not self.seconds_left:
            raise Fenced
