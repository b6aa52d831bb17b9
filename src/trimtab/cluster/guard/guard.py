"""Checks each step, counts it in the ledger, saves its undo record, writes it and emits an Event.

If the process dies on the way, a step may be counted or recorded but not made, never the reverse.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import aclosing, suppress
from functools import partial

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.times import to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import server_time
from trimtab.cluster.guard import disruptions, writes
from trimtab.cluster.guard.checks import CheckedBatch, CheckedStep, ChecksAhead, StepChecker
from trimtab.cluster.guard.logic import fields, runs
from trimtab.cluster.guard.logic.ledger import Reservation
from trimtab.cluster.guard.logic.runs import MemoryInUse
from trimtab.cluster.guard.logic.sequence import StepResults, batches, is_settled
from trimtab.cluster.guard.model import (
    Json,
    Outcome,
    Purpose,
    Record,
    Ref,
    Refusal,
    Result,
    Rules,
    Run,
    Step,
    Urgency,
)
from trimtab.cluster.guard.records import SharedLedger, UndoRecords
from trimtab.cluster.guard.writes import as_refusal

_WAIT_SECONDS = 600  # for all of a run's workloads, which roll side by side
_POLL_SECONDS = 2
_COUNTED_AS: dict[Urgency, Purpose] = {
    "harm": "rollback",
    "crash-loop": "undo",
    "give-back": "give-back",
    "routine": "apply",
}


class _RolloutWait:
    """Waits until a reverted template has rolled out, before an undo restores the HPA's target.

    A Utilization target is a share of what the live pods request. While they still have the run's
    requests, it would scale at the wrong load.
    """

    def __init__(
        self, checker: StepChecker, since: Sequence[Run], waiting: Callable[[Ref], None]
    ) -> None:
        self._checker, self._waiting = checker, waiting
        self._steps = [record.step for run in since for record in run.records]
        self._deadline = time.monotonic() + _WAIT_SECONDS

    async def wait_for(self, workload: Ref) -> None:
        for step in self._steps:
            if step.workload == workload and step.action == "patch" and await self._lags(step):
                await self._wait_out(step)

    async def _wait_out(self, patch: Step) -> None:
        if patch.impact == "restart":  # otherwise nothing is replacing its pods
            self._waiting(patch.workload)
            while time.monotonic() < self._deadline:
                await asyncio.sleep(_POLL_SECONDS)
                if not await self._lags(patch):
                    return
        message = "some pods still have the run's requests; undo again once they are replaced"
        raise Refusal(Outcome.SKIPPED, message)

    async def _lags(self, patch: Step) -> bool:
        return not runs.is_conversion(patch) and any(
            runs.has_requests_of(pod, patch) for pod in await self._checker.pods_under(patch)
        )


class Guard:
    """Checks and writes steps, and returns a Result for each. Its calls must not overlap."""

    def __init__(self, client: Client, rules: Rules) -> None:
        self._client, self._rules = client, rules
        self._ledger, self._records = SharedLedger(client, rules), UndoRecords(client)
        self._memory: MemoryInUse = {}  # memory usage, as given to the current undo

    async def begin(self) -> Run:
        now = await server_time(self._client)
        return Run(f"{to_datetime(now):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}", now)

    async def preview(self, steps: Sequence[Step]) -> list[Result]:
        """Checks and dry-runs the steps, without writing. Earlier steps count towards the caps."""
        return await self._preview(steps, "apply", {})

    async def try_pod(self, namespace: str, pod: Json) -> Json:
        """Returns a Pod as a dry run admits it, or raises a Refusal. These calls may overlap."""
        return await disruptions.try_pod(self._client, namespace, pod)

    async def carry_out(self, run: Run, steps: Sequence[Step]) -> list[Result]:
        """Checks and writes the steps in order, and saves an undo record for each under `run`."""
        progress = StepResults()
        for batch in batches(steps):
            progress.add(_skipped(batch, progress, {}) or await self._make(run, batch, "apply"))
        return progress.results

    async def adjust(self, steps: Sequence[Step], urgency: Urgency) -> list[Result]:
        """Writes automation's steps. They get no undo record, since automation would redo them."""
        run, progress = Run(f"automation-{secrets.token_hex(4)}", 0), StepResults()
        checked_as: Purpose = "give-back" if urgency == "give-back" else "apply"
        if urgency == "crash-loop":  # such a pod may be ready for a moment, but serves nobody
            steps = [replace(s, allowed_losses=(*s.allowed_losses, "last-replica")) for s in steps]
        for batch in batches(steps):
            progress.add(
                _skipped(batch, progress, {})
                or await self._make(run, batch, _COUNTED_AS[urgency], checked_as=checked_as)
            )
        return progress.results

    async def evict_for_rollback(self, run: Run, eviction: Step) -> Result:
        """Evicts an unready pod that the run made, and that keeps its StatefulSet from going back.

        The eviction is part of the rollback, so no pause or cap stops it, but a loss of data does.
        """
        (result,) = await self._make(run, [eviction], "rollback", checked_as="rollback")
        return result

    async def roll_back(
        self, run: Run, workload: Ref, targets: Collection[Ref] | None = None
    ) -> list[Result]:
        """Reverts at once what a run did to a workload. No cap or PDB delays it.

        HPA settings that suit only the new pods are reverted first, whatever `targets` holds.
        """
        records = [
            each
            for each in runs.to_undo(self._records.current(run))
            if str(each.step.workload) == str(workload)
            and (targets is None or each.step.target in targets or each.step.after_rollout)
        ]
        return await self._revert(run, records, "rollback", {})

    async def runs(self, namespaces: Sequence[str] = ()) -> list[Run]:
        """Reads the recorded runs, oldest first. With `namespaces`, other steps are left out."""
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
        records, later = runs.to_undo(run), runs.later_dependents(run, among)
        blocked = {
            each.step.target: f"the later run {later[each.id]} relies on it; undo that first"
            for each in records
            if each.id in later
        }
        if dry_run:
            steps = [step for each in records for step in runs.inverses(each.step)]
            return await self._preview(steps, "undo", blocked)
        # A later run may have finished this one, and have been undone only a moment ago.
        since = [run, *(each for each in among if each.started > run.started)]
        rollouts = _RolloutWait(self._checker("undo"), since, waiting)
        return await self._revert(run, records, "undo", blocked, rollouts)

    def _checker(self, purpose: Purpose) -> StepChecker:
        return StepChecker(self._client, self._rules, purpose, self._memory)

    async def _revert(
        self,
        run: Run,
        records: Sequence[Record],
        purpose: Purpose,
        blocked: dict[Ref, str],
        rollouts: _RolloutWait | None = None,
    ) -> list[Result]:
        parts = [(each.id, step) for each in records for step in runs.inverses(each.step)]
        progress, ids = StepResults(), (each for each, _ in parts)
        unsettled = Counter(each for each, _ in parts)
        for batch in batches([step for _, step in parts]):
            results = _skipped(batch, progress, blocked)
            try:
                if rollouts and not results and runs.awaits_old_pods(batch[0]):
                    await rollouts.wait_for(batch[0].workload)
            except Refusal as refusal:
                results = [refusal.result(step) for step in batch]
            results = results or await self._make(run, batch, purpose)
            settled = [each for r, each in zip(results, ids, strict=False) if is_settled(r)]
            unsettled.subtract(settled)
            with suppress(SourceError, Refusal):  # the next undo finds them already done
                await self._records.mark_undone(each for each in settled if not unsettled[each])
            progress.add(results)
        return progress.results

    async def _preview(
        self, steps: Sequence[Step], purpose: Purpose, blocked: dict[Ref, str]
    ) -> list[Result]:
        progress, ledger = StepResults(), self._ledger.for_preview()
        checker, all_batches = self._checker(purpose), list(batches(steps))
        on_hpas: dict[Ref, Step] = {}  # a dry run writes nothing for an HPA's next step to follow
        async with aclosing(ChecksAhead(checker, all_batches)) as ahead:
            for index, batch in enumerate(all_batches):
                results = _skipped(batch, progress, blocked)
                # Past the cap, dry runs are useless, except to find undo steps that are done.
                if not results and purpose == "apply" and (cap := progress.rate_cap_on(batch[0])):
                    results = [replace(cap, step=step) for step in batch]
                if not results:
                    earlier = on_hpas.get(batch[0].target)
                    tried = [fields.combined(earlier, batch[0])] if earlier else batch
                    checked = await (checker.check_batch(tried) if earlier else ahead.result(index))
                    ended, granted, _ = await self._admit(tried, checked, ledger, "", purpose)
                    for at, each in granted.items():
                        ended[at] = Result(each.step, Outcome.READY, each.warning)
                    results = [ended[at] for at in range(len(batch))]
                    if earlier:
                        results = [replace(results[0], step=batch[0])]
                    if granted and runs.is_conversion(batch[0]):
                        on_hpas[batch[0].target] = tried[0]
                    if granted:  # a server that refuses or fails is asked one thing at a time
                        ahead.begin_after(index)
                progress.add(results)
        return progress.results

    async def _admit(
        self,
        batch: list[Step],
        checks: CheckedBatch,
        ledger: SharedLedger,
        run: str,
        purpose: Purpose,
    ) -> tuple[dict[int, Result], dict[int, CheckedStep], Reservation | None]:
        """Counts in the ledger those steps of a batch that passed their checks, if it allows them.

        Returns the refused steps' results and the allowed steps, by index, and the reservation.
        """
        (ended, checked), reservation = checks, None
        if checked:
            costs = [each.cost for each in checked.values()]
            reservation, refusals = await ledger.reserve(run, purpose, costs)
            for at, refused in zip(list(checked), refusals, strict=True):
                if refused:
                    ended[at] = refused.result(batch[at])
                    del checked[at]
        return ended, checked, reservation

    async def _make(
        self, run: Run, batch: list[Step], purpose: Purpose, *, checked_as: Purpose | None = None
    ) -> list[Result]:
        """Checks and writes a batch.

        With `checked_as`, `purpose` only affects the ledger's count, and no undo record is saved.
        """
        checker = self._checker(checked_as or purpose)
        ended, granted, reservation = await self._admit(
            batch, await checker.check_batch(batch), self._ledger, run.name, purpose
        )
        if granted and reservation:
            namespace, ids = batch[0].target.namespace, {}
            try:
                if purpose == "apply" and not checked_as:
                    with as_refusal():
                        kept_in = await self._ledger.namespace_for(namespace)
                        steps = [each.cost.step for each in granted.values()]
                        records = await self._records.add(run, kept_in, steps)
                    ids = {at: each.id for at, each in zip(granted, records, strict=True)}
            except Refusal as refusal:
                ended |= {at: refusal.result(batch[at]) for at in granted}
            else:
                announced = reservation._replace(purpose="apply") if checked_as else reservation
                ended |= await self._write_all(batch, granted, checker, announced)
            unchanged = {at for at in granted if not ended[at].may_have_changed}
            with suppress(SourceError, Refusal):  # to count or record too much is safe
                if unchanged:
                    await self._records.drop(ids[at] for at in unchanged & ids.keys())
                    kept = [each.cost for at, each in granted.items() if at not in unchanged]
                    await self._ledger.release(namespace, reservation, kept)
        return [ended[at] for at in range(len(batch))]

    async def _write_all(
        self,
        batch: list[Step],
        granted: dict[int, CheckedStep],
        checker: StepChecker,
        reservation: Reservation,
    ) -> dict[int, Result]:
        results: dict[int, Result] = {}
        stop: Refusal | None = None
        for at, (step, live, cost, _) in granted.items():
            if stop:
                results[at] = stop.result(batch[at])
                continue
            recheck = partial(checker.check_again, step)
            try:
                await recheck(live)
                await writes.make(self._client, step, cost.step, live, recheck)
                result = Result(batch[at], Outcome.DONE)
            except Refusal as refusal:
                result = refusal.result(batch[at])
                if refusal.outcome in (Outcome.PAUSED, Outcome.UNREACHABLE):
                    stop = refusal
            results[at] = await self._with_event(result, reservation)
        return results

    async def _with_event(self, result: Result, reservation: Reservation) -> Result:
        refused = result.outcome in (Outcome.REJECTED, Outcome.DISRUPTION_BUDGET)
        if not (result.may_have_changed or refused):
            return result
        try:
            with as_refusal():
                await writes.leave_event(self._client, result, reservation)
        except Refusal as refusal:
            return replace(result, message=result.message or f"it left no Event: {refusal.message}")
        return result


def _skipped(batch: list[Step], progress: StepResults, blocked: dict[Ref, str]) -> list[Result]:
    reason = progress.reason_to_skip(batch[0]) or blocked.get(batch[0].target)
    return [Result(step, Outcome.SKIPPED, reason) for step in batch] if reason else []
