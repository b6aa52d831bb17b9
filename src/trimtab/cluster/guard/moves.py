"""Keeps the rebalancer's recent moves in a ConfigMap, so that later runs know of them."""

from collections.abc import Callable

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.model import STATE_NAMESPACE, PastMove, PastMoves
from trimtab.cluster.guard.state import StateConfigMap
from trimtab.cluster.guard.writes import as_refusal

Moves = tuple[PastMove, ...]


class MoveLog:
    """Reads and updates the ConfigMap of recent rebalancing moves. A failure raises a Refusal."""

    def __init__(self, client: Client) -> None:
        self._stored = StateConfigMap(
            client, STATE_NAMESPACE, "trimtab-rebalance", "moves", PastMoves
        )

    async def read(self) -> Moves:
        with as_refusal():
            return (await self._stored.read() or PastMoves()).moves

    async def change(self, edit: Callable[[Moves], Moves]) -> None:
        with as_refusal():
            await self._stored.change(lambda old: PastMoves(moves=edit(old.moves if old else ())))
