"""Makes the recommendations for one namespace, whose workloads share its quotas."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resources
from trimtab.base.times import Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.missing_series import MissingSeries
from trimtab.features.recommend.logic.replicas import most_replicas
from trimtab.features.recommend.logic.track_record import track_record
from trimtab.features.recommend.logic.workloads import (
    PlanningContext,
    SizedWorkload,
    plan_workload,
    share_nodes,
    skip_workload,
)
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.incidents import incidents_of, with_health
from trimtab.k8s.oom_kills import before_resize, distinct, within_node
from trimtab.k8s.pods import with_defaults
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Incident, OomKill, Owner, PodSpec, Workload
from trimtab.sizing.estimates import Estimate, SampleEstimator, Subject
from trimtab.sizing.evidence import Findings, cpu_notes, gather_evidence
from trimtab.sizing.hpa.headroom import under_hpa
from trimtab.sizing.model import TrackRecord
from trimtab.sizing.risk.estimator import BATCH_SIZE, EstimateTask, estimate_all
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile, SlotTotals
from trimtab.usage.profiling.history import History, Observer
from trimtab.usage.samples import ContainerKey, PodUsage

# Is called with each container's usage Profile, which the scan does not keep.
ProfileCallback = Callable[[Subject, Profile, Settings], None]
_Examined = tuple[Settings, list[Findings]]


class _ContainerInput(NamedTuple):
    """A container that is ready to have its evidence gathered and its usage estimated."""

    subject: Subject
    profile: Profile  # rescaled for an HPA, if it has one
    settings: Settings
    policy_notes: list[Note]
    annotated: bool  # its workload's annotations set the risk
    record: TrackRecord | None
    peer_estimate: Estimate | None  # of vpa, krr or crane, if one of them is the strategy


_WorkloadInput = tuple[Settings, list[_ContainerInput]]


class ExaminedWorkload(NamedTuple):
    """All that a scan knows of a workload just before sizing it. `autoscale tune` starts here."""

    workload: Workload
    findings: Sequence[Findings]  # in pod order
    loads: Mapping[str, SlotTotals]  # the CPU of all pods together, by container
    settings: Settings  # with its Policy and annotations applied
    context: PlanningContext  # shared by the namespace; the scan's raises are not charged to it


WorkloadCallback = Callable[[ExaminedWorkload], None]


class NamespacePlanner:
    """Sizes the selected workloads of a namespace, with shared or per-workload `settings`.

    `policy_notes` say which Policy governs a workload. One with a note but no settings is skipped.
    Only a report shows `track_records`, so other callers can save their time.
    """

    def __init__(
        self,
        namespace: Namespace,
        workloads: Sequence[Workload],
        nodes: NodeSizes,
        window: Span,
        settings: Settings | Mapping[Owner, Settings],
        on_profile: ProfileCallback | None = None,
        policy_notes: Mapping[Owner, Note] | None = None,
        on_workload: WorkloadCallback | None = None,
        *,
        track_records: bool = True,
    ) -> None:
        if isinstance(settings, Settings):
            settings = dict.fromkeys((workload.key for workload in workloads), settings)
        self.namespace = namespace
        self.workloads = workloads
        self._nodes = nodes
        self.window = window
        self._settings = settings
        self._policy_notes = policy_notes or {}
        self.on_profile = on_profile
        self._on_workload = on_workload
        self._track_records = track_records
        self._estimators: dict[ContainerKey, SampleEstimator] = {}
        self._failures: dict[ContainerKey, Exception] = {}

    @property
    def needs_samples(self) -> bool:
        return any(each.strategy != "trimtab" for each in self._settings.values())

    def observer(self, state: History) -> Observer:
        """Returns the callback that feeds raw samples to vpa, krr or crane, before `plan` runs."""
        from trimtab.sizing.peers.strategies import sample_estimator

        self._estimators = {
            key: sample_estimator(each, settings)
            for key, each in self._subjects(state).items()
            if (settings := self._settings.get(key.workload)) and settings.strategy != "trimtab"
        }
        return self._observe

    def _subjects(self, state: History) -> dict[ContainerKey, Subject]:
        return subjects(self.namespace, self.workloads, state, self.window, self._nodes.allocatable)

    def _observe(self, key: ContainerKey, pods: Sequence[PodUsage], span: Span) -> None:
        try:
            if key in self._estimators:
                self._estimators[key].add(pods, span)
        except Exception as error:  # noqa: BLE001 (raised again when its workload is planned)
            self._failures[key] = error

    def plan(self, history: History) -> list[SizedWorkload]:
        found = _with_history(self._subjects(history), history)
        context = PlanningContext(self.namespace, self._nodes, QuotaLedger(self.namespace))
        oom_killed = {key.workload for key, subject in found.items() if subject.oom_kills}
        # Workloads with OOM kills go first, so that they get what is left of the quota.
        ordered = sorted(self.workloads, key=lambda workload: workload.key not in oom_killed)
        # Each step runs for all workloads before the next, to keep its code in the CPU's cache.
        examined: list[_Examined | Note] = []
        for at in range(0, len(ordered), BATCH_SIZE):
            batch = ordered[at : at + BATCH_SIZE]
            examined += _examine([self._input(workload, found, history) for workload in batch])
        self._estimators = {}
        pairs = list(zip(ordered, examined, strict=True))
        for workload, each in pairs:  # before any raise takes the quota that an HPA needs
            if not isinstance(each, Note):
                with suppress(Exception):  # planning it fails in the same way, and reports that
                    context.quotas.reserve_for_hpa(workload, most_replicas(each[1]))
        if self._on_workload:
            untouched = replace(context, quotas=context.quotas.copy())
            for workload, each in pairs:
                if not isinstance(each, Note):
                    loads = _loads(workload, history)
                    self._on_workload(
                        ExaminedWorkload(workload, each[1], loads, each[0], untouched)
                    )
        missing = MissingSeries(self.namespace, history, self._nodes.by_name, self.window)
        return share_nodes([self._plan(*each, context, missing) for each in pairs])

    def skip(self, why: Note) -> list[SizedWorkload]:
        self._estimators = {}
        return [skip_workload(workload, self.namespace, why) for workload in self.workloads]

    def _input(
        self, workload: Workload, found: Mapping[ContainerKey, Subject], history: History
    ) -> _WorkloadInput | Note:
        """Returns a workload's settings and containers, or a Note that says why it is skipped."""
        if workload.key not in self._settings:
            return self._policy_notes[workload.key]
        keys = [ContainerKey(workload.key, each.name) for each in workload.spec.containers]
        try:
            settings = self._settings[workload.key].for_workload(workload)
        except InputError as error:
            return Note("bad-annotation", f"It is left as it is until this is fixed: {error}")
        profiles = {key.container: history.profiles.get(key, Profile()) for key in keys}
        try:
            scaled, containers = {}, []
            spec = with_defaults(workload.spec, self.namespace.limit_ranges)
            notes = [note] if (note := self._policy_notes.get(workload.key)) else []
            annotated = settings.risk != self._settings[workload.key].risk
            own_risk = settings.risk if annotated or notes else None
            if workload.autoscalers and settings.strategy == "trimtab":
                scaled = under_hpa(workload, spec, profiles, settings.risk.cpu_risk)
            for key, container in zip(keys, spec.containers, strict=True):
                subject, profile = found[key], profiles[key.container]
                if key.container in scaled:
                    profile, effect = scaled[key.container]
                    subject = replace(subject, hpa=effect)
                record = None
                if self._track_records:  # of the usage as it was, not as rescaled for an HPA
                    record = track_record(subject, profiles[key.container], container, own_risk)
                if key in self._failures:
                    raise self._failures[key]
                if self.on_profile:
                    self.on_profile(subject, profile, settings)
                peer = None if settings.strategy == "trimtab" else self._estimators[key].estimate()
                containers.append(
                    _ContainerInput(subject, profile, settings, notes, annotated, record, peer)
                )
            return settings, containers
        except Exception as error:  # noqa: BLE001 (one odd workload must not cost the whole scan)
            return _error_note(error)

    def _plan(
        self,
        workload: Workload,
        examined: _Examined | Note,
        context: PlanningContext,
        missing: MissingSeries,
    ) -> SizedWorkload:
        if isinstance(examined, Note):
            return skip_workload(workload, self.namespace, examined)
        settings, findings = examined
        try:
            return plan_workload(workload, findings, context, settings, missing.explain)
        except Exception as error:  # noqa: BLE001 (as in _input)
            return skip_workload(workload, self.namespace, _error_note(error))


def _examine(inputs: Sequence[_WorkloadInput | Note]) -> list[_Examined | Note]:
    """Returns each workload's settings and findings, or a Note that says why it is skipped."""
    containers = [c for each in inputs if not isinstance(each, Note) for c in each[1]]
    try:
        findings = iter(_findings(containers))
    except Exception as error:  # noqa: BLE001 (the workloads are tried singly, to find the odd one)
        if len(inputs) == 1:
            return [_error_note(error)]
        return [_examine([each])[0] for each in inputs]
    return [
        each if isinstance(each, Note) else (each[0], [next(findings) for _ in each[1]])
        for each in inputs
    ]


def _findings(containers: Sequence[_ContainerInput]) -> list[Findings]:
    gathered = [gather_evidence(each.subject, each.profile) for each in containers]
    ours = (each for each in containers if not each.peer_estimate)
    estimates = iter(
        estimate_all([EstimateTask.of(c.subject, c.profile, c.settings.risk) for c in ours])
    )
    findings = []
    for each, evidence in zip(containers, gathered, strict=True):
        estimate, notes = each.peer_estimate or next(estimates), [*each.policy_notes]
        if not each.peer_estimate:
            batch = each.subject.runs_to_completion
            notes += cpu_notes(evidence.usage, estimate.amounts.cpu, batch=batch)
            if each.annotated:
                notes.append(Note("annotated", f"Its annotations ask for {each.settings.risk}."))
        estimate = Estimate(estimate.amounts, (*notes, *estimate.notes))
        findings.append(
            Findings(each.subject, replace(evidence, track_record=each.record), estimate)
        )
    return findings


def subjects(
    namespace: Namespace,
    workloads: Sequence[Workload],
    history: History,
    window: Span,
    allocatable: Mapping[str, Amounts],
) -> dict[ContainerKey, Subject]:
    """Returns each container's input to sizing, with its past and live OOM kills and incidents."""
    oom_kills: dict[Owner | None, list[OomKill]] = defaultdict(list)
    incidents: dict[Owner | None, list[Incident]] = defaultdict(list)
    if history.oom_kills or history.incidents or namespace.evictions:
        owner_of = functools.cache(Ownership(namespace, history.links).of)
        for oom_kill in history.oom_kills:
            oom_kills[owner_of(oom_kill.pod).workload].append(oom_kill)
        for incident in (*history.incidents, *namespace.evictions):
            incidents[owner_of(incident.pod).workload].append(incident)
    found = {}
    for listed in workloads:
        workload = with_health(listed, window.end)
        own_oom_kills = _oom_kills(
            workload, oom_kills[workload.key], namespace, window, allocatable
        )
        own_incidents = incidents_of(workload, incidents[workload.key], own_oom_kills, window)
        for container in workload.spec.containers:
            found[ContainerKey(workload.key, container.name)] = Subject(
                workload,
                container,
                window,
                tuple(
                    oom_kill for oom_kill in own_oom_kills if oom_kill.container == container.name
                ),
                tuple(each for each in own_incidents if each.container in ("", container.name)),
            )
    return found


def _oom_kills(
    workload: Workload,
    recorded: Sequence[OomKill],
    namespace: Namespace,
    window: Span,
    allocatable: Mapping[str, Amounts],
) -> list[OomKill]:
    """Returns a workload's distinct OOM kills, with sizes corrected for resizes and node memory."""
    in_status = [oom_kill for pod in workload.pods for oom_kill in pod.oom_kills]
    oom_kills = [
        oom_kill for oom_kill in distinct(recorded, in_status) if oom_kill.time < window.end
    ]
    if not oom_kills:
        return []
    pods = {pod.name: pod for pod in workload.pods}
    template = _sizes_by_container(with_defaults(workload.spec, namespace.limit_ranges))
    if workload.kind == "Pod" or not workload.target:  # its spec is that of a pod as it is now
        template = {}
    memory = {node: amounts.memory or 0 for node, amounts in allocatable.items()}
    # If an OOM kill's node is gone, it was probably like the largest that the workload runs on now.
    in_use = [memory[pod.node] for pod in workload.pods if pod.node in memory]
    usual = max(in_use or memory.values(), default=None)

    def corrected(oom_kill: OomKill) -> OomKill:
        if (pod := pods.get(oom_kill.pod)) and (
            now := _sizes_by_container(pod.spec).get(oom_kill.container)
        ):
            oom_kill = before_resize(oom_kill, now, template.get(oom_kill.container))
        return within_node(oom_kill, memory.get(oom_kill.node, usual))

    return list(map(corrected, oom_kills))


def _sizes_by_container(spec: PodSpec) -> dict[str, Resources]:
    return {each.name: each.resources for each in spec.containers if not each.injected}


def _loads(workload: Workload, history: History) -> dict[str, SlotTotals]:
    keys = (ContainerKey(workload.key, each.name) for each in workload.spec.containers)
    return {key.container: history.profiles[key].load for key in keys if key in history.profiles}


def _error_note(error: Exception) -> Note:
    message = f"It could not be sized ({type(error).__name__}: {error}); please report this."
    return Note("error", message)


def _with_history(
    found: Mapping[ContainerKey, Subject], history: History
) -> dict[ContainerKey, Subject]:
    """Returns the Subjects with their memory details, and the spans in which pods have samples."""
    sampled: dict[Owner | None, dict[str, Sequence[Span]]] = defaultdict(dict)
    for pod, seen in history.pods.items():
        sampled[seen.attribution.workload][pod] = seen.spans
    return {
        key: replace(
            subject,
            sampled=sampled[key.workload],
            memory=history.memory_details.get(key, subject.memory),
        )
        for key, subject in found.items()
    }
