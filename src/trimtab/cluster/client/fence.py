"""A deadline past which a Client sends no write, so that a deposed leader does no harm."""

import time

from trimtab.cluster.client.failures import Unreachable


def uptime() -> float:
    """In seconds. It runs while the process is frozen and, on Linux, while the machine sleeps."""
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if clock is None else time.clock_gettime(clock)


class Fenced(Unreachable):
    """The write was not sent."""

    def __init__(self) -> None:
        message = "this replica no longer holds the Lease; the leader will do what is left"
        super().__init__(message, connecting=True, lasting=True)


class Fence:
    """One term of a leader. Once over, it stays over. Any thread may check it."""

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
