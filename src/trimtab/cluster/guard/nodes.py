"""The guard for steps on Nodes: taints, conditions and annotations.

Whoever sets one also lifts it, and may renew it for days, so none is counted or kept for `undo`.
What bounds them is the share of the nodes that may bear one taint.
"""

import math
from contextlib import suppress
from fractions import Fraction

from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.shares import format_share
from trimtab.base.times import MINUTE
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import server_time
from trimtab.cluster.guard import changes, pause
from trimtab.cluster.guard.api import as_refusal, find, url_of
from trimtab.cluster.guard.logic.ledger import Booking
from trimtab.cluster.guard.logic.protections import check_opt_out
from trimtab.cluster.guard.model import STATE_NAMESPACE, Json, Refusal, Run
from trimtab.cluster.guard.plan import Outcome, Result, Step
from trimtab.cluster.guard.state import VERSION, Stored
from trimtab.k8s.wire import schema as api

_CLAIM_LIFE = MINUTE  # by then its taint has landed, and counts by itself


class _Claim(Struct, frozen=True):
    node: str
    key: str
    time: int


class _Claims(Struct, frozen=True):
    version: int
    claims: tuple[_Claim, ...]


class NodeGuard:
    """Steps never raise. Previewed taints add up, so make a new one for each round."""

    def __init__(
        self, client: Client, run: Run, most_tainted: Fraction, *, leaving: bool = False
    ) -> None:
        """When trimtab is `leaving` the cluster, no pause or opt-out keeps its marks there."""
        self._leaving = leaving
        self._client, self._run, self._share = client, run, most_tainted
        self._claims = Stored(client, STATE_NAMESPACE, "trimtab-taints", "taints", _Claims)
        self._on_paper: list[_Claim] = []
        self._listed: tuple[int, dict[str, list[Json]]] | None = None  # claims cover later taints

    async def make(self, step: Step, *, dry_run: bool) -> Result:
        """A step with a `reason` leaves an Event."""
        try:
            with as_refusal():
                todo, live = changes.still_to_do(
                    step, await find(self._client, url_of(step.target))
                )
                await self._check(live)
                await changes.try_dry_run(self._client, todo, live)
                for key in _keys(step, "new") - _keys(step, "old"):
                    await self._claim(step.target.name, key, dry_run)
                if dry_run:
                    return Result(step, Outcome.READY)
                await changes.make(self._client, todo, todo, live, self._check)
        except Refusal as refusal:
            return Result(step, refusal.outcome, refusal.message, refusal.retry_after)
        with suppress(SourceError, Refusal):  # a claim also ends by itself
            for key in _keys(step, "old") - _keys(step, "new"):
                await self._release(step.target.name, key)
        return await self._with_event(step)

    async def _check(self, live: Json) -> None:
        if self._leaving:
            return
        if item := await find(
            self._client, pause.switch(self._client, None).path, or_forbidden=True
        ):
            raise pause.refusal(item, None)
        check_opt_out([live])

    async def _claim(self, node: str, key: str, dry_run: bool) -> None:
        """By compare-and-swap, so that copies of trimtab on many nodes cannot all go at once."""
        claim = _Claim(node, key, await server_time(self._client))
        if not self._listed or claim.time - self._listed[0] > _CLAIM_LIFE // 3:
            pages = self._client.pages("/api/v1/nodes", api.Node)
            taints = {n.metadata.name: n.spec.taints or [] async for page in pages for n in page}
            self._listed = claim.time, taints
        nodes = self._listed[1]
        most = max(math.floor(self._share * len(nodes)), 1 if self._share else 0)
        tainted = {name for name in nodes for taint in nodes[name] if taint["key"] == key}

        def edit(before: _Claims | None) -> _Claims:
            known = [*(before.claims if before else ()), *self._on_paper]
            others = [each for each in known if (each.node, each.key) != (node, key)]
            recent = [each for each in others if each.time > claim.time - _CLAIM_LIFE]
            if len(tainted.union(each.node for each in recent if each.key == key)) >= most:
                raise Refusal(
                    Outcome.RATE_CAP,
                    f"at most {most} of {len(nodes)} nodes may be tainted; "
                    f"raise --max-tainted from {format_share(float(self._share))}",
                    _CLAIM_LIFE // 2,
                )
            return _Claims(VERSION, (*recent, claim))

        if dry_run:
            edit(await self._claims.read())
            self._on_paper.append(claim)
        else:
            await self._claims.change(edit)

    async def _release(self, node: str, key: str) -> None:
        def edit(before: _Claims | None) -> _Claims | None:
            kept = (c for c in (before.claims if before else ()) if (c.node, c.key) != (node, key))
            return before and replace(before, claims=tuple(kept))

        await self._claims.change(edit)

    async def _with_event(self, step: Step) -> Result:
        try:
            if step.reason:
                booking = Booking("", await server_time(self._client), self._run.name, "apply")
                told = Result(replace(step, changes=()), Outcome.DONE)
                await changes.leave_event(self._client, told, booking)
        except SourceError as error:
            return Result(step, Outcome.DONE, f"it left no Event: {error}")
        return Result(step, Outcome.DONE)


def _keys(step: Step, side: str) -> set[str]:
    lists = (getattr(each, side) for each in step.changes if each.path == ("spec", "taints"))
    return {taint["key"] for taints in lists for taint in taints or ()}
