"""Guards the steps on Nodes, which set or remove taints, conditions and annotations.

The command that sets a taint also removes it, and may renew it for days, so these steps have no
caps and no undo records. Instead, only a share of the nodes may have the same taint. A pause
or an opt-out refuses new marks on a Node, but never their removal.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.shares import format_share
from trimtab.base.times import MINUTE
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import server_time
from trimtab.cluster.guard import location, pause, writes
from trimtab.cluster.guard.logic.ledger import Reservation
from trimtab.cluster.guard.logic.protections import check_opt_out
from trimtab.cluster.guard.model import Json, Outcome, Refusal, Result, Run, Step
from trimtab.cluster.guard.state import VERSION, StateConfigMap
from trimtab.cluster.guard.writes import as_refusal, find, url_of
from trimtab.k8s.wire import schema as api

_CLAIM_LIFE = MINUTE  # by then the taint is on the Node, and is counted there


class _Claim(Struct, frozen=True):
    node: str
    key: str
    time: int


class _Claims(Struct, frozen=True):
    version: int
    claims: tuple[_Claim, ...]


class NodeGuard:
    """Checks and writes steps on Nodes. Dry-run taints add up, so create a new guard each round."""

    def __init__(self, client: Client, run: Run, most_tainted: Fraction) -> None:
        self._client, self._run, self._share = client, run, most_tainted
        self._location = location.StateLocation(client)
        self._claims = StateConfigMap(
            client, location.DEFAULT_NAMESPACE, "trimtab-taints", "taints", _Claims
        )
        self._previewed: list[_Claim] = []
        self._listed: tuple[int, dict[str, list[Json]]] | None = None  # claims cover later taints

    async def make(self, step: Step, *, dry_run: bool, removing: bool = False) -> Result:
        """Checks and writes a step, and returns its Result. With a `reason`, it emits an Event.

        With `removing`, the step is part of removing marks, so no pause or opt-out stops it.
        """
        try:
            with as_refusal():
                found = await find(self._client, url_of(step.target))
                todo, live = writes.still_to_do(step, found)
                check = partial(self._check, removing)
                await check(live)
                await writes.try_dry_run(self._client, todo, live)
                for key in _keys(step, "new") - _keys(step, "old"):
                    await self._claim(step.target.name, key, dry_run)
                if dry_run:
                    return Result(step, Outcome.READY)
                await writes.make(self._client, todo, todo, live, check)
        except Refusal as refusal:
            return refusal.result(step)
        with suppress(SourceError, Refusal):  # a claim also ends by itself
            for key in _keys(step, "old") - _keys(step, "new"):
                await self._release(step.target.name, key)
        return await self._with_event(step)

    async def _check(self, removing: bool, live: Json) -> None:
        if removing:
            return
        await pause.check(self._client, None)
        check_opt_out([live])

    async def _claim(self, node: str, key: str, dry_run: bool) -> None:
        """Reserves a node's taint in a ConfigMap, so that racing copies obey --max-tainted."""
        claim = _Claim(node, key, await server_time(self._client))
        if not self._listed or claim.time - self._listed[0] > _CLAIM_LIFE // 3:
            pages = self._client.pages("/api/v1/nodes", api.Node)
            taints = {n.metadata.name: n.spec.taints or [] async for page in pages for n in page}
            self._listed = claim.time, taints
        nodes = self._listed[1]
        most = max(math.floor(self._share * len(nodes)), 1 if self._share else 0)
        tainted = {name for name in nodes for taint in nodes[name] if taint["key"] == key}

        stored = self._claims
        if dry_run:
            namespaces = await location.state_namespaces(self._client)
            copies = await location.read_copies(stored, namespaces, required=True)
        else:
            stored = stored.moved_to(await self._location.writable(stored, create=True))
            copies = await location.read_elsewhere(self._client, stored)
        elsewhere = [*(each for copy in copies for each in copy.claims), *self._previewed]

        def rivals(claims: Iterable[_Claim]) -> list[_Claim]:
            others = (each for each in claims if (each.node, each.key) != (node, key))
            return [each for each in others if each.time > claim.time - _CLAIM_LIFE]

        def edit(before: _Claims | None) -> _Claims:
            recent = rivals(before.claims if before else ())
            claimed = (each.node for each in (*recent, *rivals(elsewhere)) if each.key == key)
            if len(tainted.union(claimed)) >= most:
                raise Refusal(
                    Outcome.RATE_CAP,
                    f"at most {most} of {len(nodes)} nodes may be tainted; "
                    f"raise --max-tainted from {format_share(float(self._share))}",
                    _CLAIM_LIFE // 2,
                )
            return _Claims(VERSION, (*recent, claim))

        if dry_run:
            edit(None)
            self._previewed.append(claim)
        else:
            await stored.change(edit)

    async def _release(self, node: str, key: str) -> None:
        def edit(before: _Claims | None) -> _Claims | None:
            kept = (c for c in (before.claims if before else ()) if (c.node, c.key) != (node, key))
            return before and replace(before, claims=tuple(kept))

        for namespace in await location.state_namespaces(self._client):
            await self._claims.moved_to(namespace).change(edit)

    async def _with_event(self, step: Step) -> Result:
        try:
            if step.reason:
                reservation = Reservation(
                    "", await server_time(self._client), self._run.name, "apply"
                )
                result = Result(replace(step, changes=()), Outcome.DONE)
                await writes.leave_event(self._client, result, reservation)
        except SourceError as error:
            return Result(step, Outcome.DONE, f"it left no Event: {error}")
        return Result(step, Outcome.DONE)


def _keys(step: Step, side: str) -> set[str]:
    lists = (getattr(each, side) for each in step.changes if each.path == ("spec", "taints"))
    return {taint["key"] for taints in lists for taint in taints or ()}
