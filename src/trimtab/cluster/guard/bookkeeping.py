"""The ledger in the cluster, which every running copy of trimtab shares."""

import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import has_status, server_time
from trimtab.cluster.guard.api import as_refusal
from trimtab.cluster.guard.logic.ledger import EMPTY, Booking, Claim, Ledger, book, rebook
from trimtab.cluster.guard.model import STATE_NAMESPACE, Purpose, Refusal, Rules
from trimtab.cluster.guard.state import Stored


class Books:
    def __init__(self, client: Client, rules: Rules) -> None:
        self._client, self._rules = client, rules
        self._writable: dict[str, bool] = {}  # by namespace
        self._paper: dict[str, Ledger] | None = None

    def on_paper(self) -> "Books":
        """Books that start as these are, and are never written to the cluster."""
        books = Books(self._client, self._rules)
        books._writable, books._paper = self._writable, {}
        return books

    async def home(self, namespace: str) -> str:
        """Where this user keeps the state for a step in `namespace`."""
        for home in (STATE_NAMESPACE, namespace):
            try:
                if home not in self._writable:
                    await self._ledger(home).check_writable()
                    self._writable[home] = True
            except SourceError as error:
                if home == namespace or not has_status(error, 403):
                    raise
                self._writable[home] = False
            if self._writable[home]:
                break
        return home

    async def book(
        self, run: str, purpose: Purpose, claims: Sequence[Claim]
    ) -> tuple[Booking | None, list[Refusal | None]]:
        refusals: list[Refusal | None] = []

        def edit(before: Ledger | None) -> Ledger | None:
            after, refusals[:] = book(before or EMPTY, booking, claims, self._rules)
            return after if before or after.entries else None

        try:
            with as_refusal():
                now = await server_time(self._client)
                booking = Booking(secrets.token_hex(6), now, run, purpose)
                ledger = self._ledger(await self.home(claims[0].step.target.namespace))
                if self._paper is None:
                    await ledger.change(edit)
                else:
                    before = self._paper.get(ledger.namespace) or await ledger.read()
                    self._paper[ledger.namespace] = _undrawn(edit(before) or EMPTY, booking)
        except Refusal as refusal:
            return None, [refusal] * len(claims)
        return booking, refusals

    async def give_back(self, namespace: str, booking: Booking, kept: Sequence[Claim]) -> None:
        ledger = self._ledger(await self.home(namespace))
        await ledger.change(lambda before: before and rebook(before, booking, kept))

    def _ledger(self, home: str) -> Stored[Ledger]:
        return Stored(self._client, home, "trimtab-ledger", "ledger", Ledger)


def _undrawn(ledger: Ledger, booking: Booking) -> Ledger:
    """Restarts can take turns on a disruption budget, so a preview does not add them up."""
    entries = (replace(e, budgets={}) if e.id == booking.id else e for e in ledger.entries)
    return replace(ledger, entries=tuple(entries))
