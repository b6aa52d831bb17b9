"""Reads the live cluster, plans the changes and tries them as dry runs, before `apply` asks."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.grouping import group_by
from trimtab.base.output.kubectl import KubectlTarget
from trimtab.base.tasks import run, together
from trimtab.base.times import HOUR, SECOND
from trimtab.base.values import check_namespace_names
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.field_managers import release_kept_fields
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Outcome, Plan, Refusal, Result, Run, Step
from trimtab.cluster.permissions import server_version
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.apply.logic.desired import (
    DesiredSizes,
    Remark,
    Skip,
    WorkloadName,
    WorkloadPlan,
    check_cluster,
    desired_sizes,
    name_of,
    size_changes,
)
from trimtab.features.apply.logic.health import HealthMonitor, lowers_limit
from trimtab.features.apply.logic.plans import (
    NamespaceState,
    can_act,
    needs_planning,
    plan_namespace,
    to_measure,
)
from trimtab.features.apply.logic.rollouts import judge_admitted, judge_refused, resulting_pod
from trimtab.features.apply.logic.trials import on_trial
from trimtab.features.apply.model.status import LiveWorkload, OtherControllers
from trimtab.features.apply.readers.memory import memory_in_use
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.apply.workflow.request import ApplyRequest
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.k8s.selectors import matches
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.versions import IN_PLACE_RESIZE, Version, parse_version
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Workload

_FRESH_SECONDS = 10
_CONCURRENT_DRY_RUNS = 8
_RESUME_WINDOW = HOUR  # for this long, a later run resumes watching a run's unsettled changes


class _CachedNamespace(NamedTuple):
    """One namespace's workloads and autoscalers, and when they were listed."""

    state: NamespaceState
    workloads: dict[Owner, Workload]
    listed: float


class LivePlan(NamedTuple):
    plan: WorkloadPlan
    live: LiveWorkload | None  # before the change


class LivePlanner:
    """Plans changes from live objects. It reads workloads afresh, and caches namespaces briefly."""

    def __init__(self, client: Client, request: ApplyRequest, version: Version | None) -> None:
        self.kubectl_flags = KubectlTarget(client.access.context, request.kubeconfig).flags
        self._client = client
        self._settings = replace(
            request.settings, version=version, kubectl_flags=self.kubectl_flags
        )
        label = request.report.settings.get("group_jobs_by")
        self._job_label = label if isinstance(label, str) else None
        self._namespaces: dict[str, _CachedNamespace] = {}
        self._listing = asyncio.Lock()
        self.reader = LiveWorkloadReader(client)

    async def refresh(self, namespaces: Iterable[str]) -> None:
        async with self._listing:
            oldest = time.monotonic() - _FRESH_SECONDS
            fresh = {name for name, cached in self._namespaces.items() if cached.listed > oldest}
            stale = sorted(set(namespaces) - fresh)
            names = await self.reader.existing(stale)
            snapshot = Snapshot(())
            if names:
                snapshot = await read_snapshot(self._client, names, self._job_label)
            others = await together(*map(self.reader.other_controllers, snapshot.namespaces))
            for name in stale:  # only after the reads, since other tasks use the cache meanwhile
                self._namespaces.pop(name, None)
            nodes, now = NodeSizes(snapshot), time.monotonic()
            for each, controllers in zip(snapshot.namespaces, others, strict=True):
                workloads = {workload.key: workload for workload in each.workloads}
                state = NamespaceState(each, nodes, controllers)
                self._namespaces[each.name] = _CachedNamespace(state, workloads, now)

    def workload(self, name: WorkloadName) -> Workload | None:
        return self._cached(name.namespace).workloads.get(name.key)

    def namespace(self, name: str) -> Namespace:
        return self._cached(name).state.namespace

    def _cached(self, name: str) -> _CachedNamespace:
        if cached := self._namespaces.get(name):
            return cached
        empty = NamespaceState(Namespace(name, ()), NodeSizes(Snapshot(())), OtherControllers())
        return _CachedNamespace(empty, {}, 0)

    async def plan(self, all_desired: Sequence[DesiredSizes]) -> list[LivePlan]:
        """Plans each workload in order, leaving out those with nothing to do or to report."""
        groups = group_by(all_desired, lambda desired: desired.name.namespace)
        found = await together(*(self._plan(*group) for group in groups.items()))
        by_name = {each.plan.name: each for planned in found for each in planned}
        return [by_name[desired.name] for desired in all_desired if desired.name in by_name]

    async def _plan(self, name: str, all_desired: Sequence[DesiredSizes]) -> list[LivePlan]:
        settings, cached = self._settings, self._cached(name)
        workloads = [
            workload
            for desired in all_desired
            if (workload := cached.workloads.get(desired.name.key))
            and needs_planning(desired, workload, settings)
            and can_act(workload, settings.for_workload(desired))
        ]
        live_workloads = await self.reader.read_workloads(cached.state.namespace, workloads)
        shrinking = {
            pod.name: pod.node
            for desired in all_desired
            if settings.for_workload(desired).mode == "in-place"
            and (live := live_workloads.get(desired.name.key))
            for pod in to_measure(desired, live)
        }
        memory = await memory_in_use(self._client, name, shrinking)
        state = cached.state._replace(live_workloads=live_workloads, memory=memory)
        plans = plan_namespace(all_desired, state, settings)
        return [LivePlan(each, live_workloads.get(each.name.key)) for each in plans]


class UnfinishedChange(NamedTuple):
    """An earlier run's change to one workload, which has yet to be watched to the end."""

    name: WorkloadName
    run: Run
    steps: tuple[Step, ...]


class ApplyProposal(NamedTuple):
    """The planned steps, their dry-run results and the remarks, which the user must confirm."""

    plan: Plan
    version: Version | None  # of the cluster
    previews: list[Result]  # one for each of its steps
    remarks: list[Remark]
    all_desired: list[DesiredSizes]
    unfinished: list[UnfinishedChange]
    kept_fields: list[Step]  # earlier patches whose fields trimtab's field manager still has

    @property
    def ready(self) -> list[Step]:
        """The planned steps that passed their dry run."""
        pairs = zip(self.plan.steps, self.previews, strict=True)
        return [step for step, preview in pairs if preview.outcome == Outcome.READY]

    @property
    def complete(self) -> bool:
        shortfall = any(each.shortfall for each in self.remarks)
        return not shortfall and all(each.ok for each in self.previews)


def now() -> int:
    return round(time.time() * SECOND)


def propose(request: ApplyRequest) -> ApplyProposal:
    """Plans and previews every change, without making any."""
    return run(_propose(Client(load_access(request.kubeconfig, request.context)), request))


async def _propose(client: Client, request: ApplyRequest) -> ApplyProposal:
    async with client:
        version = parse_version(await server_version(client))
        planner, guard = LivePlanner(client, request, version), Guard(client, request.rules)
        uid = await planner.reader.cluster_uid()
        check_cluster(request.report.cluster, uid, client.access.server)
        wanted = desired_sizes(request.report.containers)
        modes = {request.settings.for_workload(each).mode for each in wanted if each.changes}
        if "in-place" in (modes or {request.settings.mode}):
            await _check_can_resize(planner.reader, version)
        namespaces = sorted({desired.name.namespace for desired in wanted})
        check_namespace_names(namespaces, "in the report,")  # they go into URLs
        await planner.refresh(namespaces)
        if request.labels:
            found = ((each, planner.workload(each.name)) for each in wanted)
            wanted = [each for each, live in found if live and matches(live.labels, request.labels)]
        plans = await _try_new_pods(await planner.plan(wanted), planner, guard)
        whole = Plan(tuple(step for plan in plans for step in plan.steps), uid)
        previews = _all_or_nothing(await guard.preview(whole.steps))
        going = {name_of(each.step.workload) for each in previews if each.ok}
        remarks = [
            remark
            for plan in plans
            for remark in plan.remarks
            if remark.shortfall or plan.name in going or not plan.steps
        ]
        proposal = ApplyProposal(whole, version, previews, remarks, wanted, [], [])
        with suppress(SourceError):  # the guard has said so, if it cannot read its own records
            runs = await guard.runs(namespaces) if wanted else []
            proposal.unfinished.extend(await _unfinished(proposal, planner, runs, request.observe))
            await _add_trials(proposal, planner, runs, request.observe)
            proposal.kept_fields.extend(await _kept_fields(proposal, client, runs))
        for name in dict.fromkeys(name_of(step.workload) for step in proposal.kept_fields):
            message = (
                "An earlier run left trimtab as the manager of some of its fields, so a "
                "server-side apply would conflict. They will be given up, and no value will change."
            )
            remarks.append(Remark(name, "field-manager", message))
        for each in proposal.unfinished:
            message = f"Run {each.run.name} changed it, and that change will be watched now."
            remarks.append(Remark(each.name, "unfinished", message))
        return proposal


async def _check_can_resize(reader: LiveWorkloadReader, version: Version | None) -> None:
    if version and version < IN_PLACE_RESIZE:
        cause = f"runs Kubernetes {version}, and resizing pods in place takes {IN_PLACE_RESIZE}"
    elif not await reader.can_resize():
        cause = "cannot resize pods in place, since it does not serve pods/resize"
    else:
        return
    raise SourceError(
        f"this cluster {cause}, so nothing was changed; use --mode rollout, or --files DIR"
    )


async def _kept_fields(proposal: ApplyProposal, client: Client, runs: Sequence[Run]) -> list[Step]:
    """Finds the earlier patches that left fields to trimtab, in objects not patched now."""
    names = {desired.name for desired in proposal.all_desired}
    patched = {step.target for step in proposal.ready}
    steps = [
        step
        for step in (record.step for earlier in runs for record in earlier.records)
        if name_of(step.workload) in names and step.target not in patched
    ]
    targets = set(await release_kept_fields(client, steps, dry_run=True))
    return [step for step in steps if step.target in targets]


async def _try_new_pods(
    plans: Sequence[LivePlan], planner: LivePlanner, guard: Guard
) -> list[WorkloadPlan]:
    slots = asyncio.Semaphore(_CONCURRENT_DRY_RUNS)

    async def try_one(planned: LivePlan) -> WorkloadPlan:
        async with slots:
            return await _try_new_pod(planned, planner, guard)

    return await together(*map(try_one, plans))


async def _try_new_pod(planned: LivePlan, planner: LivePlanner, guard: Guard) -> WorkloadPlan:
    """Dry-runs the patched template's pod, since admission checks pods, and updates the plan."""
    plan, live = planned
    workload = planner.workload(plan.name)
    patch = next((e for e in plan.steps if e.action == "patch" and any(size_changes(e))), None)
    if not (patch and live and workload):
        return plan
    try:
        try:
            pod = await guard.try_pod(workload.namespace, resulting_pod(live, patch))
        except Refusal as refusal:
            cautions = judge_refused(refusal, surges=workload.surges and live.progress.rolls)
        else:
            spec = convert.pod_spec(msgspec.convert(pod["spec"], api.PodSpec))
            cautions = judge_admitted(patch, {c.name: c.resources for c in spec.containers})
    except Skip as skip:
        return WorkloadPlan(plan.name, (), (Remark(plan.name, skip.code, skip.message, True),))
    return plan._replace(remarks=(*plan.remarks, *(Remark(plan.name, *c) for c in cautions)))


def _all_or_nothing(previews: Sequence[Result]) -> list[Result]:
    """Skips an HPA's conversion if the patch to its workload's template is refused."""
    refused = {e.step.workload for e in previews if e.step.action == "patch" and not e.ok}
    return [
        Result(each.step, Outcome.SKIPPED, "the change to its workload is refused")
        if each.ok and each.step.workload in refused
        else each
        for each in previews
    ]


async def _add_trials(
    proposal: ApplyProposal, planner: LivePlanner, runs: Sequence[Run], observe: int
) -> None:
    """Judges the memory limits that runs of any age lowered in place, and pods still have."""
    lowered: dict[WorkloadName, list[UnfinishedChange]] = defaultdict(list)
    for earlier in reversed(runs):
        steps = (e.step for e in earlier.records if e.step.action == "resize" and not e.undone)
        for name, own in group_by(steps, lambda step: name_of(step.workload)).items():
            if any(lowers_limit(change) for step in own for change in size_changes(step)):
                lowered[name].append(UnfinishedChange(name, earlier, tuple(own)))
    for name in (each.name for each in proposal.all_desired if each.name in lowered):
        workloads = list(filter(None, [planner.workload(name)]))
        found = await planner.reader.read_workloads(planner.namespace(name.namespace), workloads)
        if not (live := found.get(name.key)):
            continue
        for each in lowered[name]:
            monitor = HealthMonitor(each.steps, None, each.run.started, now(), observe)
            if failures := [why for why, ours in monitor.failed_trials(live, now()) if ours]:
                if observe:
                    proposal.unfinished[:] = [e for e in proposal.unfinished if e.name != name]
                    proposal.unfinished.append(each)
                message = f"A limit that run {each.run.name} lowered has failed: {failures[0]}."
                proposal.remarks.append(Remark(name, "trial-failed", message, True))
                break
            if names := monitor.untried(live, now()):
                proposal.remarks.append(Remark(name, "on-trial", on_trial(", ".join(names))))
                break


async def _unfinished(
    proposal: ApplyProposal, planner: LivePlanner, runs: Sequence[Run], observe: int
) -> list[UnfinishedChange]:
    """Finds the changes of the last hour's runs that have not settled, or have gone wrong."""
    names = {desired.name for desired in proposal.all_desired}
    latest: dict[WorkloadName, UnfinishedChange] = {}
    for earlier in runs:
        steps = defaultdict(list)
        for record in earlier.records if earlier.started > now() - _RESUME_WINDOW else ():
            if not record.undone:
                steps[name_of(record.step.workload)].append(record.step)
        latest |= {n: UnfinishedChange(n, earlier, tuple(steps[n])) for n in steps if n in names}
    resizing = [step for step in proposal.ready if any(size_changes(step))]
    taken = {step.target for step in resizing}
    actions = {name_of(step.workload): step.action for step in resizing}
    found = []
    for name, each in latest.items():
        remaining = tuple(step for step in each.steps if step.target not in taken)
        monitor = HealthMonitor(remaining, None, each.run.started, now(), observe)
        workload, namespace = planner.workload(name), planner.namespace(name.namespace)
        if not (workload and monitor.needs_watching) or actions.get(name) == "patch":
            continue
        live_workloads = await planner.reader.read_workloads(namespace, [workload])
        if not (live := live_workloads.get(name.key)):
            continue
        if monitor.needs_eviction_events(live):
            live = await planner.reader.with_eviction_events(live)
        # Pods resized by an interrupted run are rolled back with those resized now.
        continued = monitor.in_place and name in actions and any(monitor.changed(live))
        if continued or not monitor.is_finished(live):
            found.append(each._replace(steps=remaining))
    return found
