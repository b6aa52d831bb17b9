"""Keeps the rebalancer's recent moves in a ConfigMap, so that later runs know of them."""

from collections.abc import Callable

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard import location
from trimtab.cluster.guard.model import PastMove, PastMoves
from trimtab.cluster.guard.state import StateConfigMap
from trimtab.cluster.guard.writes import as_refusal

Moves = tuple[PastMove, ...]


class MoveLog:
    """Reads and updates the ConfigMap of recent rebalancing moves. A failure raises a Refusal."""

    def __init__(self, client: Client) -> None:
        self._client, self._location = client, location.StateLocation(client)
        self._stored = StateConfigMap(
            client, location.DEFAULT_NAMESPACE, "trimtab-rebalance", "moves", PastMoves
        )

    async def read(self) -> Moves:
        """Returns the moves of all state namespaces, oldest first."""
        with as_refusal():
            namespaces = await location.state_namespaces(self._client)
            logs = await location.read_copies(self._stored, namespaces, required=True)
        moves = [move for log in reversed(logs) for move in log.moves]
        return tuple(sorted(moves, key=lambda move: move.time))

    async def change(self, edit: Callable[[Moves], Moves]) -> None:
        """Edits the moves in the state namespace that this user writes in."""
        with as_refusal():
            stored = self._stored.moved_to(await self._location.writable(self._stored, create=True))
            await stored.change(lambda old: PastMoves(moves=edit(old.moves if old else ())))
