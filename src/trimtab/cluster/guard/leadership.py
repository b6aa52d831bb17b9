"""Elects a leader by Lease, as client-go does, and takes the Lease away during an uninstall.

No two clocks are compared: a Lease has expired when this process has seen it unchanged for its
duration. The leader stops writing after two thirds of that, so that its last write can land first.
"""

import asyncio
import math
import random
from contextlib import suppress
from datetime import UTC, datetime

from trimtab.base.errors import SourceError, TrimtabError
from trimtab.base.times import SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.fence import Fence, uptime
from trimtab.cluster.client.writing import ApiBackoff, has_status, write
from trimtab.cluster.guard.model import Json
from trimtab.cluster.guard.writes import find

# These three are shares of the Lease's duration.
_TERM = 2 / 3
_BETWEEN_TRIES = 2 / 15
_ONE_TRY = 1 / 3
_RELEASE_SECONDS = 3


class Leadership:
    """Contends for one Lease. `client` must have no fence, and `duration` is in milliseconds."""

    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, duration: int
    ) -> None:
        self._client, self._name, self._identity = client, name, identity
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._leases}/{name}"
        self._seconds = duration / SECOND
        self._seen: Json = {}  # the Lease's spec
        self._seen_at = 0.0
        # acquireTime tells this process from another Lease holder with the same identity.
        self._acquire_time = ""
        self._changed = asyncio.Event()
        self.fence = Fence()  # of the latest term
        self.problem: str | None = None  # why the last try failed

    @property
    def is_leader(self) -> bool:
        return self.fence.seconds_left > 0

    @property
    def holder(self) -> str:
        """The identity that held the Lease when it was last read, or "" if none did."""
        return str(self._seen.get("holderIdentity") or "")

    async def acquired(self) -> Fence:
        """Waits to be the leader. Returns the fence for every Client that writes in this term."""
        while not self.is_leader:
            await self._changed.wait()
        return self.fence

    async def lost(self) -> None:
        """Waits until this replica's current term as leader ends, even if a new term has begun."""
        fence = self.fence
        while remaining := fence.seconds_left:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), remaining)

    async def run(self) -> None:
        """Tries to acquire or renew the Lease until cancelled, and then releases it."""
        try:
            while True:
                try:
                    async with asyncio.timeout(self._seconds * _ONE_TRY):
                        await self._try()
                    self.problem = None
                except TimeoutError:
                    self.problem = f"timed out on {self._path}; check the API server's load"
                except TrimtabError as error:
                    lost_a_race = isinstance(error, SourceError) and has_status(error, 409)
                    self.problem = None if lost_a_race else str(error)
                self._notify()
                await asyncio.sleep(self._seconds * _BETWEEN_TRIES * random.uniform(1, 1.2))
        finally:
            self.fence.end()
            self._notify()
            with suppress(TimeoutError, TrimtabError):  # then it expires by itself
                await asyncio.wait_for(self._release(), _RELEASE_SECONDS)

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _is_ours(self, spec: Json) -> bool:
        hold = (spec.get("holderIdentity"), spec.get("acquireTime"))
        return hold == (self._identity, self._acquire_time)

    async def _try(self) -> None:
        lease = await find(self._client, self._path)
        if lease and lease.get("spec", {}) != self._seen:
            self._seen, self._seen_at = lease.get("spec", {}), uptime()
        # Whoever held a Lease that was deleted may still be writing, so its last known spec counts.
        spec, ours = self._seen, self._is_ours(self._seen)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        if not ours:
            self.fence.end()
            if self.holder and uptime() < self._seen_at + spec.get("leaseDurationSeconds", 0):
                return
            self._acquire_time = now
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._seconds),
            "acquireTime": self._acquire_time,
            "renewTime": now,
            "leaseTransitions": spec.get("leaseTransitions", 0) + bool(spec and not ours),
        }
        deadline = uptime() + self._seconds * _TERM
        if lease:  # its resourceVersion makes this a compare-and-swap
            await write(self._client, "PUT", self._path, lease | {"spec": spec})
        else:
            lease = {"metadata": {"name": self._name}, "spec": spec}
            await write(self._client, "POST", self._leases, lease)
        self._seen, self._seen_at = spec, uptime()
        self.fence.extend(deadline)
        if not self.is_leader:
            self.fence = Fence(deadline)

    async def _release(self) -> None:
        backoff = ApiBackoff()
        while self._acquire_time:
            lease = await find(self._client, self._path)
            if not (lease and self._is_ours(lease.get("spec", {}))):
                return
            spec = lease["spec"] | {"holderIdentity": "", "leaseDurationSeconds": 1}
            try:
                await write(self._client, "PUT", self._path, lease | {"spec": spec})
                return
            except SourceError as error:
                await backoff.wait_or_raise(error)


_HOLDER = "released"
_HELD_SECONDS = 180


async def take_over_lease(client: Client, namespace: str, name: str) -> int:
    """Seizes the operator's Lease. Returns the seconds for which its old holder may still write."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"
    backoff = ApiBackoff()
    while lease := await find(client, path):
        old, now = lease.get("spec", {}), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        new = {"holderIdentity": _HOLDER, "leaseDurationSeconds": _HELD_SECONDS, "renewTime": now}
        try:
            await write(client, "PUT", path, lease | {"spec": old | new})
        except SourceError as error:
            await backoff.wait_or_raise(error)
        else:
            held = old.get("holderIdentity", "") not in ("", _HOLDER)
            return int(old.get("leaseDurationSeconds", 0)) if held else 0
    return 0
