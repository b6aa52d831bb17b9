"""Polls the pauses of namespaces that use hourly CPU, since a pause must end it at once.

Other workloads need no polling, because the guard checks for a pause before each step.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import compress

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.base.times import SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.guard import pause
from trimtab.cluster.guard.model import Json
from trimtab.cluster.lookups import tolerating

_POLL_INTERVAL = 30 * SECOND


class PausedNamespaces:
    """Remembers which of the watched namespaces were paused when they were last read."""

    def __init__(self, client: Client) -> None:
        self.names: set[str] = set()
        self._client, self._watched, self._due = client, set[str](), 0

    async def watch(self, namespace: str) -> None:
        """Adds a namespace to those that are polled, and reads its pause if it is new."""
        if namespace not in self._watched:
            self._watched.add(namespace)
            with suppress(SourceError):  # the next poll tries again
                self.names |= await _paused_among(self._client, [namespace])

    async def poll(self, is_automated: Callable[[str], bool], now: int) -> set[str]:
        """Reads the pauses if that is due. Returns the namespaces that were paused or resumed."""
        before = self.names
        if now >= self._due:
            self._due, self._watched = now + _POLL_INTERVAL, {*filter(is_automated, self._watched)}
            with suppress(SourceError):
                self.names = await _paused_among(self._client, self._watched)
        return before ^ self.names


async def _paused_among(client: Client, namespaces: Collection[str]) -> set[str]:
    async def is_paused(namespace: str) -> bool:
        with tolerating(403, 404):
            return bool(await client.get(pause.pause_config_map(client, namespace).path, Json))
        return False

    if not namespaces or await pause.is_cluster_paused(client):
        return set(namespaces)
    return set(compress(namespaces, await together(*map(is_paused, namespaces))))
