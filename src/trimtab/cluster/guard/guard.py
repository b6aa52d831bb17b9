"""The guard, through which every change to a cluster goes.

It checks a step, counts it in the ledger, stores an undo record, writes, and leaves an Event. If
the process dies on the way, a step may be counted or recorded but not made, never the reverse.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import server_time
from trimtab.cluster.guard import changes
from trimtab.cluster.guard.api import as_refusal, write_patiently
from trimtab.cluster.guard.bookkeeping import Books
from trimtab.cluster.guard.inspection import Checked, Inspection
from trimtab.cluster.guard.logic import runs
from trimtab.cluster.guard.logic.ledger import Booking
from trimtab.cluster.guard.logic.sequence import Progress, batches, is_settled
from trimtab.cluster.guard.logic.undoing import MemoryInUse
from trimtab.cluster.guard.model import Haste, Json, Purpose, Record, Refusal, Rules, Run
from trimtab.cluster.guard.plan import Outcome, Ref, Result, Step
from trimtab.cluster.guard.records import Records
from trimtab.cluster.guard.turnover import Turnover

_COUNTED_AS: dict[Haste, Purpose] = {
    "harm": "rollback",
    "crash-loop": "undo",
    "give-back": "undo",
    "routine": "apply",
}


class Guard:
    """Gives one Result for each step, in order, and does not raise. Make one call at a time."""

    def __init__(self, client: Client, rules: Rules) -> None:
        self._client, self._rules = client, rules
        self._books, self._records = Books(client, rules), Records(client)
        self._memory: MemoryInUse = {}  # as the present undo was told

    async def begin(self) -> Run:
        now = await server_time(self._client)
        return Run(f"{to_datetime(now):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}", now)

    async def preview(self, steps: Sequence[Step]) -> list[Result]:
        """Runs every check and a server-side dry run. Earlier steps count towards the caps."""
        return await self._preview(steps, "apply", {})

    async def try_pod(self, namespace: str, pod: Json) -> Json:
        """Creates the Pod as a dry run. Gives it as admission left it, or raises a Refusal."""
        with as_refusal():
            path = f"/api/v1/namespaces/{namespace}/pods"
            return await write_patiently(self._client, "POST", path, pod, dry_run=True)

    async def carry_out(self, run: Run, steps: Sequence[Step]) -> list[Result]:
        progress = Progress()
        for batch in batches(steps):
            for result in _skipped(batch, progress, {}) or await self._make(run, batch, "apply"):
                progress.add(result)
        return progress.results

    async def adjust(self, steps: Sequence[Step], haste: Haste) -> list[Result]:
        """Makes automation's steps, with no undo record: its loop would only make them again."""
        run, progress = Run(f"automation-{secrets.token_hex(4)}", 0), Progress()
        for batch in batches(steps):
            skipped = _skipped(batch, progress, {})
            for result in skipped or await self._make(run, batch, _COUNTED_AS[haste], own=True):
                progress.add(result)
        return progress.results

    async def roll_back(
        self, run: Run, workload: Ref, targets: Collection[Ref] | None = None
    ) -> list[Result]:
        """Reverts at once what a run did to a workload. No cap or budget holds it up."""
        own = [
            each
            for each in runs.to_undo(self._records.current(run))
            if str(each.step.workload) == str(workload)
            and (targets is None or each.step.target in targets)
        ]
        return await self._revert(run, own, "rollback", {})

    async def runs(self, namespaces: Sequence[str] = ()) -> list[Run]:
        """Reads the recorded runs, oldest first. `namespaces` keeps only their steps there."""
        return await self._records.read(namespaces)

    async def undo(
        self,
        run: Run,
        among: Sequence[Run],
        *,
        memory: MemoryInUse | None = None,
        dry_run: bool = False,
        waiting: Callable[[Ref], None] = lambda workload: None,
    ) -> list[Result]:
        """Reverts `run`, one of the runs in `among`. Calls `waiting` before awaiting a rollout."""
        self._memory = memory or {}
        records, later = runs.to_undo(run), runs.built_upon(run, among)
        held = {
            each.step.target: f"the later run {later[each.id]} relies on it; undo that first"
            for each in records
            if each.id in later
        }
        if dry_run:
            steps = [step for each in records for step in runs.inverses(each.step)]
            return await self._preview(steps, "undo", held)
        turnover = Turnover(self._inspection("undo"), run, waiting)
        return await self._revert(run, records, "undo", held, turnover)

    def _inspection(self, purpose: Purpose) -> Inspection:
        return Inspection(self._client, self._rules, purpose, self._memory)

    async def _revert(
        self,
        run: Run,
        records: Sequence[Record],
        purpose: Purpose,
        held: dict[Ref, str],
        turnover: Turnover | None = None,
    ) -> list[Result]:
        parts = [(each.id, step) for each in records for step in runs.inverses(each.step)]
        progress, ids = Progress(), (each for each, _ in parts)
        unsettled = Counter(each for each, _ in parts)
        for batch in batches([step for _, step in parts]):
            results = _skipped(batch, progress, held)
            try:
                if turnover and not results and runs.is_conversion(batch[0]):
                    await turnover.wait_for(batch[0].workload)
            except Refusal as refusal:
                results = [_result(step, refusal) for step in batch]
            results = results or await self._make(run, batch, purpose)
            settled = [each for r, each in zip(results, ids, strict=False) if is_settled(r)]
            unsettled.subtract(settled)
            with suppress(SourceError, Refusal):  # the next undo finds them already done
                await self._records.mark_undone(each for each in settled if not unsettled[each])
            for result in results:
                progress.add(result)
        return progress.results

    async def _preview(
        self, steps: Sequence[Step], purpose: Purpose, held: dict[Ref, str]
    ) -> list[Result]:
        progress, books = Progress(), self._books.on_paper()
        inspection = self._inspection(purpose)
        for batch in batches(steps):
            results = _skipped(batch, progress, held)
            # Spares the server the dry runs of a plan's whole tail. An undo's may be done already.
            if not results and purpose == "apply" and (cap := progress.rate_cap_on(batch[0])):
                results = [replace(cap, step=step) for step in batch]
            if not results:
                ended, granted, _ = await self._admit(batch, inspection, books, "", purpose)
                ended |= {at: Result(c.step, Outcome.READY, c.warning) for at, c in granted.items()}
                results = [ended[at] for at in range(len(batch))]
            for result in results:
                progress.add(result)
        return progress.results

    async def _admit(
        self, batch: list[Step], inspection: Inspection, books: Books, run: str, purpose: Purpose
    ) -> tuple[dict[int, Result], dict[int, Checked], Booking | None]:
        """Checks and counts a batch. Gives the steps that end here and the others, by index."""
        ended, checked, booking = {}, {}, None
        for at, step in enumerate(batch):
            try:
                checked[at] = await inspection.check(step)
            except Refusal as refusal:
                ended[at] = _result(step, refusal)
                if refusal.outcome == Outcome.UNREACHABLE:
                    return {at: _result(s, refusal) for at, s in enumerate(batch)}, {}, None
        if checked:
            booking, refusals = await books.book(run, purpose, [c.claim for c in checked.values()])
            for at, refused in zip(list(checked), refusals, strict=True):
                if refused:
                    ended[at] = _result(batch[at], refused)
                    del checked[at]
        return ended, checked, booking

    async def _make(
        self, run: Run, batch: list[Step], purpose: Purpose, *, own: bool = False
    ) -> list[Result]:
        """Makes a batch. With `own` it is automation's, and `purpose` only says how it counts."""
        inspection = self._inspection("apply" if own else purpose)
        ended, granted, booking = await self._admit(
            batch, inspection, self._books, run.name, purpose
        )
        if granted and booking:
            namespace, ids = batch[0].target.namespace, {}
            try:
                if purpose == "apply" and not own:
                    with as_refusal():
                        home = await self._books.home(namespace)
                        steps = [each.claim.step for each in granted.values()]
                        records = await self._records.add(run, home, steps)
                    ids = {at: each.id for at, each in zip(granted, records, strict=True)}
            except Refusal as refusal:
                ended |= {at: _result(batch[at], refusal) for at in granted}
            else:
                told = booking._replace(purpose="apply") if own else booking
                ended |= await self._write_all(batch, granted, inspection, told)
            idle = {at for at in granted if not ended[at].may_have_changed}
            with suppress(SourceError, Refusal):  # to count or record too much is safe
                if idle:
                    await self._records.drop(ids[at] for at in idle & ids.keys())
                    kept = [each.claim for at, each in granted.items() if at not in idle]
                    await self._books.give_back(namespace, booking, kept)
        return [ended[at] for at in range(len(batch))]

    async def _write_all(
        self,
        batch: list[Step],
        granted: dict[int, Checked],
        inspection: Inspection,
        booking: Booking,
    ) -> dict[int, Result]:
        results: dict[int, Result] = {}
        stop: Refusal | None = None
        for at, (step, live, claim, _) in granted.items():
            if stop:
                results[at] = _result(batch[at], stop)
                continue
            recheck = partial(inspection.check_again, step)
            try:
                await recheck(live)
                await changes.make(self._client, step, claim.step, live, recheck)
                result = Result(batch[at], Outcome.DONE)
            except Refusal as refusal:
                result = _result(batch[at], refusal)
                if refusal.outcome in (Outcome.PAUSED, Outcome.UNREACHABLE):
                    stop = refusal
            results[at] = await self._with_event(result, booking)
        return results

    async def _with_event(self, result: Result, booking: Booking) -> Result:
        refused = result.outcome in (Outcome.REJECTED, Outcome.DISRUPTION_BUDGET)
        if not (result.may_have_changed or refused):
            return result
        try:
            with as_refusal():
                await changes.leave_event(self._client, result, booking)
        except Refusal as refusal:
            return replace(result, message=result.message or f"it left no Event: {refusal.message}")
        return result


def _result(step: Step, refusal: Refusal) -> Result:
    return Result(step, refusal.outcome, refusal.message, refusal.retry_after)


def _skipped(batch: list[Step], progress: Progress, held: dict[Ref, str]) -> list[Result]:
    reason = progress.reason_to_skip(batch[0]) or held.get(batch[0].target)
    return [Result(step, Outcome.SKIPPED, reason) for step in batch] if reason else []
