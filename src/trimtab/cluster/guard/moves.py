"""The rebalancer's recent moves, kept in the cluster so that separate runs know of them."""

from collections.abc import Callable

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.api import as_refusal
from trimtab.cluster.guard.model import STATE_NAMESPACE, PastMove, PastMoves
from trimtab.cluster.guard.state import Stored

Moves = tuple[PastMove, ...]


class MoveLog:
    """Failures are Refusals."""

    def __init__(self, client: Client) -> None:
        self._stored = Stored(client, STATE_NAMESPACE, "trimtab-rebalance", "moves", PastMoves)

    async def read(self) -> Moves:
        with as_refusal():
            return (await self._stored.read() or PastMoves()).moves

    async def change(self, edit: Callable[[Moves], Moves]) -> None:
        with as_refusal():
            await self._stored.change(lambda old: PastMoves(moves=edit(old.moves if old else ())))
