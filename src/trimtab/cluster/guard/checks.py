"""Checks a step against the live cluster, and tries it as a dry run. It changes nothing."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard import pause
from trimtab.cluster.guard.disruptions import DisruptionChecker, check_rollback_eviction, checking
from trimtab.cluster.guard.logic import fields, pdbs, protections, runs
from trimtab.cluster.guard.logic.ledger import StepCost, fingerprint_of
from trimtab.cluster.guard.model import Json, Outcome, Purpose, Refusal, Result, Rules, Step
from trimtab.cluster.guard.writes import as_refusal, find, still_to_do, try_dry_run, url_of
from trimtab.cluster.owners import OwnerChains
from trimtab.k8s.owners import is_well_known
from trimtab.k8s.pods import UNFINISHED
from trimtab.k8s.selectors import selector_text
from trimtab.k8s.wire.pdb import Pdb, pdbs_path
from trimtab.k8s.workloads import ObjectReference

_BATCHES_AHEAD = 8


class CheckedStep(NamedTuple):
    step: Step  # with only the outstanding changes
    live: Json
    cost: StepCost  # its step has the values that the server would store
    warning: str


class CheckedBatch(NamedTuple):
    """The steps of a batch that were refused, and those that passed, by their index in it."""

    refused: dict[int, Result]
    passed: dict[int, CheckedStep]


class _Checks(NamedTuple):
    """Says which of the guard's rules bind the steps that have one purpose."""

    pause_and_opt_outs: bool  # they stop new changes, and let ours be taken back
    scope: bool  # the namespace is not protected, and the step's workload can be read
    disruption: bool  # do-not-disrupt, PDBs and the replacement; data loss is always checked


_CHECKS: dict[Purpose, _Checks] = {
    "apply": _Checks(pause_and_opt_outs=True, scope=True, disruption=True),
    "undo": _Checks(pause_and_opt_outs=False, scope=True, disruption=True),
    "rollback": _Checks(pause_and_opt_outs=False, scope=True, disruption=False),
    "give-back": _Checks(pause_and_opt_outs=False, scope=False, disruption=True),
}


class StepChecker:
    """Checks one batch of steps. It caches Namespaces, owners and pauses, so do not reuse it."""

    def __init__(
        self, client: Client, rules: Rules, purpose: Purpose, memory: runs.MemoryInUse
    ) -> None:
        self._client, self._rules, self._memory = client, rules, memory
        self._purpose, self._checks = purpose, _CHECKS[purpose]
        self._namespaces: dict[str, Json | None] = {}
        self._unpaused: set[str] = set()  # namespaces
        self._chains = OwnerChains(client)
        self._disruptions = DisruptionChecker(client, self._chains)

    async def check_batch(self, batch: Sequence[Step]) -> CheckedBatch:
        """Checks each step in turn. If the API server cannot be reached, all are refused."""
        found = CheckedBatch({}, {})
        for at, step in enumerate(batch):
            try:
                found.passed[at] = await self.check(step)
            except Refusal as refusal:
                if refusal.outcome == Outcome.UNREACHABLE:
                    return CheckedBatch({at: refusal.result(s) for at, s in enumerate(batch)}, {})
                found.refused[at] = refusal.result(step)
        return found

    async def check(self, step: Step) -> CheckedStep:
        """Runs every check that needs no ledger, and raises a Refusal at the first that fails."""
        with as_refusal():
            namespace, path = step.target.namespace, url_of(step.target)
            if self._checks.scope:
                protections.check_namespace(namespace, self._rules)
            await self._check_pause(namespace)
            step, live = still_to_do(step, await find(self._client, path))
            owner = await self._owner(step) if self._checks.scope else None
            if self._checks.pause_and_opt_outs:
                await self._check_opt_outs(step, live, owner)
            pods = await self._pods_to_restart(step, live, owner)
            disruptions = await self._count_by_pdb(step, live, owner, pods)
            warning = await self._check_undo(step, live) if self._purpose == "undo" else ""
            admitted = await try_dry_run(self._client, step, live)
            if step.action == "evict" and self._checks.disruption:
                await self._disruptions.check_eviction(step, live)
            elif step.action == "evict":
                check_rollback_eviction(step, live)
            elif self._may_disrupt(step) and step.target.kind != "Pod":
                unchecked = await self._disruptions.check_rollout(
                    _with_template(admitted, owner), pods, is_undo=self._purpose == "undo"
                )
                warning = "; ".join(filter(None, [warning, unchecked]))
        stored = replace(step, changes=fields.as_admitted(step.changes, admitted))
        if step.changes and not stored.changes:
            message = "the API server would drop this change; look for a webhook that resets it"
            raise Refusal(Outcome.REJECTED, message)
        return CheckedStep(
            step, live, StepCost(stored, fingerprint_of(step, live, admitted), disruptions), warning
        )

    async def check_again(self, step: Step, live: Json) -> None:
        """Checks the pause, opt-out and do-not-disrupt annotations again just before the write."""
        self._unpaused.clear()
        with as_refusal():
            await self._check_pause(step.target.namespace)
        if self._checks.pause_and_opt_outs:
            protections.check_opt_out([live])
        if self._may_disrupt(step):
            protections.check_do_not_disrupt([live])

    async def pods_under(self, patch: Step) -> list[Json]:
        """Lists the unfinished pods of the workload that `patch` changes, or [] if it is gone."""
        with as_refusal():
            live = await find(self._client, url_of(patch.target))
            return (
                await self._pods_of(_with_template(live, await self._owner(patch))) if live else []
            )

    async def _check_undo(self, step: Step, live: Json) -> str:
        if step.impact == "restart" and runs.replaces_in_order(live):
            return runs.warn_of_unready(await self._pods_of(live))
        return runs.check_memory(step, live, self._memory)

    async def _check_opt_outs(self, step: Step, live: Json, owner: Json | None) -> None:
        with checking("its Namespace's opt-out"):
            namespace = await self._namespace(step.target.namespace)
        protections.check_opt_out(filter(None, [live, namespace, owner]))
        await self._check_owners(step, filter(None, [live, owner]))

    async def _check_owners(self, step: Step, items: Iterable[Json]) -> None:
        with self._reading_owners(step):
            for item in items:
                async for owner in self._chains.above(item):
                    if not protections.has_copied_opt_out(owner):
                        protections.check_opt_out([owner])

    @contextmanager
    def _reading_owners(self, step: Step) -> Iterator[None]:
        """Handles a 5xx from reading an owner, as when its conversion webhook is down.

        Only this step is refused. An emergency eviction or a rollback cannot wait, and goes on.
        """
        try:
            yield
        except HttpError as error:
            if error.status < 500:
                raise
            if step.impact != "emergency" and self._purpose != "rollback":
                message = f"an owner's opt-out could not be read ({error.detail}); try again"
                raise Refusal(Outcome.REJECTED, message) from None

    async def _owner(self, step: Step) -> Json | None:
        """Reads the step's workload. Returns None if it is the target, is gone or is unreadable."""
        ref = step.workload
        if ref.uid in ("", step.target.uid) or not ref.resource:
            return None
        # No role can name every custom kind, and a node's disk must not fill up for that reason.
        optional = step.impact == "emergency" and not is_well_known(ref.api_version, ref.kind)
        with self._reading_owners(step) if optional else nullcontext():
            reference = ObjectReference(ref.kind, ref.name, ref.api_version, ref.uid)
            return await self._chains.get(ref.namespace, reference, required=not optional)
        return None

    def _may_disrupt(self, step: Step) -> bool:
        restarts = step.action == "evict" or step.impact in ("restart", "emergency")
        return restarts and self._checks.disruption

    async def _check_pause(self, namespace: str) -> None:
        if self._checks.pause_and_opt_outs and namespace not in self._unpaused:
            await pause.check(self._client, namespace)
            self._unpaused.add(namespace)

    async def _pods_to_restart(self, step: Step, live: Json, owner: Json | None) -> list[Json]:
        """Lists the pods that a step would restart, and checks the annotations that forbid that."""
        if not self._may_disrupt(step):
            return []
        pods = [live]
        if step.target.kind != "Pod":
            live = _with_template(live, owner)
            pods = await self._pods_of(live)
            if self._checks.pause_and_opt_outs:
                protections.check_opt_out(pods)
                await self._check_owners(step, pods)
        protections.check_do_not_disrupt([live, *pods])
        return pods

    async def _count_by_pdb(
        self, step: Step, live: Json, owner: Json | None, pods: list[Json]
    ) -> tuple[pdbs.PdbDisruption, ...]:
        if not self._may_disrupt(step) or step.action == "evict":
            return ()  # the Eviction API checks the PDBs itself
        if step.target.kind != "Pod":
            live = _with_template(live, owner)
        listed = await self._client.list(pdbs_path(step.target.namespace), Pdb)
        return pdbs.disruptions(live, pods, listed, self._purpose)

    async def _pods_of(self, workload: Json) -> list[Json]:
        if not (selector := pdbs.pod_selector(workload)):
            return []
        return await self._client.list(
            f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods",
            Json,
            label_selector=selector_text(selector),
            field_selector=UNFINISHED,
        )

    async def _namespace(self, name: str) -> Json | None:
        if name not in self._namespaces:
            self._namespaces[name] = await find(self._client, f"/api/v1/namespaces/{name}")
        return self._namespaces[name]


class ChecksAhead:
    """Checks a preview's next few batches in the background, as each takes several round trips.

    A check changes nothing, so its result does not depend on the checks before it.
    """

    def __init__(self, checker: StepChecker, batches: Sequence[Sequence[Step]]) -> None:
        self._checker, self._batches = checker, batches
        self._begun: dict[int, asyncio.Task[CheckedBatch]] = {}

    def begin_after(self, index: int) -> None:
        for later in range(index + 1, min(index + 1 + _BATCHES_AHEAD, len(self._batches))):
            if later not in self._begun:
                self._begun[later] = self._begin(later)

    async def result(self, index: int) -> CheckedBatch:
        task = self._begun.pop(index, None) or self._begin(index)
        return await task

    async def aclose(self) -> None:
        """Cancels the checks whose results were not asked for."""
        for task in self._begun.values():
            task.cancel()
        await asyncio.gather(*self._begun.values(), return_exceptions=True)

    def _begin(self, index: int) -> asyncio.Task[CheckedBatch]:
        return asyncio.create_task(self._checker.check_batch(self._batches[index]))


def _with_template(holder: Json, owner: Json | None) -> Json:
    return pdbs.with_template(owner, holder) if owner else holder
