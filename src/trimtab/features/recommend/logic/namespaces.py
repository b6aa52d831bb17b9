"""The recommendations for one namespace, whose workloads share its quotas."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.times import Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.replicas import most_replicas
from trimtab.features.recommend.logic.subjects import subjects
from trimtab.features.recommend.logic.workloads import (
    Planned,
    Surroundings,
    leave_workload,
    plan_workload,
    share_nodes,
)
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Workload
from trimtab.sizing.estimates import SampleEstimator, Subject
from trimtab.sizing.evidence import Findings, cpu_notes, gather_evidence
from trimtab.sizing.risk.estimator import estimate_subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History, Observer
from trimtab.usage.samples import ContainerKey, PodUsage

Witness = Callable[[Subject, Profile, Settings], None]  # sees each history before it is let go
_Examined = tuple[Settings, list[Findings]]


def _unsized(error: Exception) -> Note:
    message = f"It could not be sized ({type(error).__name__}: {error}); please report this."
    return Note("error", message)


def _with_history(
    found: Mapping[ContainerKey, Subject], history: History
) -> dict[ContainerKey, Subject]:
    """Adds what is known only once usage has been read: which pods had samples, and when."""
    sampled: dict[Owner | None, dict[str, Sequence[Span]]] = defaultdict(dict)
    for pod, sighting in history.pods.items():
        sampled[sighting.attribution.workload][pod] = sighting.spans
    return {
        key: replace(
            subject,
            sampled=sampled[key.workload],
            memory=history.memory_details.get(key, subject.memory),
        )
        for key, subject in found.items()
    }


class NamespacePlanner:
    def __init__(
        self,
        namespace: Namespace,
        workloads: Sequence[Workload],
        nodes: NodeSizes,
        window: Span,
        settings: Settings | Mapping[Owner, Settings],
        witness: Witness | None = None,
    ) -> None:
        """`settings` are for all its workloads, or for each."""
        if isinstance(settings, Settings):
            settings = dict.fromkeys((workload.key for workload in workloads), settings)
        self.namespace = namespace
        self.workloads = workloads
        self._nodes = nodes
        self.window = window
        self._settings = settings
        self.witness = witness
        self._estimators: dict[ContainerKey, SampleEstimator] = {}
        self._failures: dict[ContainerKey, Exception] = {}

    @property
    def needs_samples(self) -> bool:
        return any(each.strategy != "trimtab" for each in self._settings.values())

    def observer(self, state: History) -> Observer:
        """For a strategy that needs raw samples: what to show them to, before `plan`."""
        from trimtab.sizing.peers.strategies import sample_estimator

        found = subjects(
            self.namespace, self.workloads, state, self.window, self._nodes.allocatable
        )
        self._estimators = {
            key: sample_estimator(each, settings)
            for key, each in found.items()
            if (settings := self._settings[key.workload]).strategy != "trimtab"
        }
        return self._observe

    def _observe(self, key: ContainerKey, pods: Sequence[PodUsage], span: Span) -> None:
        try:
            if key in self._estimators:
                self._estimators[key].add(pods, span)
        except Exception as error:  # noqa: BLE001 (raised again when its workload is planned)
            self._failures[key] = error

    def plan(self, history: History) -> list[Planned]:
        found = subjects(
            self.namespace, self.workloads, history, self.window, self._nodes.allocatable
        )
        found = _with_history(found, history)
        around = Surroundings(self.namespace, self._nodes, QuotaLedger(self.namespace))
        killed = {key.workload for key, subject in found.items() if subject.oom_kills}
        # Killed workloads go first, to have first call on the quota.
        ordered = sorted(self.workloads, key=lambda workload: workload.key not in killed)
        # One step for all and then the next, which keeps each step's code in the CPU's cache.
        examined = [self._examine(workload, found, history) for workload in ordered]
        self._estimators = {}
        pairs = list(zip(ordered, examined, strict=True))
        for workload, each in pairs:  # before any raise takes the room that an HPA needs
            if not isinstance(each, Note):
                with suppress(Exception):  # planning it fails in the same way, and reports that
                    around.quotas.expect(workload, most_replicas(each[1]))
        return share_nodes([self._plan(*each, around) for each in pairs])

    def leave(self, why: Note) -> list[Planned]:
        self._estimators = {}
        return [leave_workload(workload, self.namespace, why) for workload in self.workloads]

    def _examine(
        self, workload: Workload, found: Mapping[ContainerKey, Subject], history: History
    ) -> _Examined | Note:
        """A Note says why it is left as it is."""
        keys = [ContainerKey(workload.key, each.name) for each in workload.spec.containers]
        try:
            settings = self._settings[workload.key].for_workload(workload)
        except InputError as error:
            return Note("bad-annotation", f"It is left as it is until this is mended: {error}")
        profiles = [history.profiles.get(key, Profile()) for key in keys]
        try:
            return settings, [
                self._findings(key, found[key], profile, settings)
                for key, profile in zip(keys, profiles, strict=True)
            ]
        except Exception as error:  # noqa: BLE001 (one odd workload must not cost the whole scan)
            return _unsized(error)

    def _plan(
        self, workload: Workload, examined: _Examined | Note, around: Surroundings
    ) -> Planned:
        if isinstance(examined, Note):
            return leave_workload(workload, self.namespace, examined)
        settings, findings = examined
        try:
            return plan_workload(workload, findings, around, settings)
        except Exception as error:  # noqa: BLE001 (likewise)
            return leave_workload(workload, self.namespace, _unsized(error))

    def _findings(
        self, key: ContainerKey, subject: Subject, profile: Profile, settings: Settings
    ) -> Findings:
        if key in self._failures:
            raise self._failures[key]
        if self.witness:
            self.witness(subject, profile, settings)
        evidence = gather_evidence(subject, profile)
        notes: list[Note] = []
        if settings.strategy != "trimtab":
            estimate = self._estimators[key].estimate()
        else:
            estimate = estimate_subject(subject, profile, settings.risk)
            batch = subject.runs_to_completion
            notes += cpu_notes(evidence.usage, estimate.amounts.cpu, batch=batch)
            if settings.risk != self._settings[key.workload].risk:
                notes.append(Note("annotated", f"Its annotations ask for {settings.risk}."))
        return Findings(subject, evidence, replace(estimate, notes=(*notes, *estimate.notes)))
