"""Proposes one workload's request and HPA settings, and compares them with the current ones."""

import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.base.series import Array
from trimtab.base.shares import format_share
from trimtab.base.times import HOUR, HOURS_A_MONTH, to_datetime
from trimtab.features.autoscale.logic.choice import Choice, PodChooser
from trimtab.features.autoscale.logic.history import measured_history
from trimtab.features.autoscale.logic.offers import PodBounds
from trimtab.features.autoscale.logic.replay import Demand, Replayed, Setup, replay
from trimtab.features.autoscale.logic.tuning import SetupSearch, hourly_cost, misses_by_chance
from trimtab.features.autoscale.logic.tuning_notes import caveats, memory_notes, row_notes
from trimtab.features.autoscale.model import Replay, Tuning
from trimtab.features.autoscale.options import TuningOptions
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.model.report import Recommendation, Savings, Window
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.pods import as_admitted, pod_requests
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import ANNOTATION_PREFIX, Pod, PodSpec, Requirement, Workload
from trimtab.sizing.cuts import blocks_cut
from trimtab.sizing.hpa.conversion import tuned_conversion
from trimtab.sizing.hpa.metrics import HpaFlags, MetricError, request_of
from trimtab.sizing.model import HpaSettings
from trimtab.usage.profile import SLOT

_CHART_STEPS = 280
_SAFE_MINIMUM = 2
_MAX_REPLICAS = "max-replicas"  # the annotation, without its prefix
_ABOVE_MAX_REPLICAS = "its maxReplicas is above max-replicas"
_BOUND_NOTES = ("limit-range", "quota", "pod-resources", "guaranteed", "minimum", "hpa")


class MinAvailablePdb(NamedTuple):
    """A PodDisruptionBudget that sets minAvailable."""

    name: str
    selector: tuple[Requirement, ...]
    min_available: int | str  # pods, or a percentage


class TuningSettings(NamedTuple):
    """The user's options for `autoscale tune`."""

    risk: float
    startup: int
    controller: HpaFlags
    min_request: float | None = None
    min_replicas: int | None = None
    max_replicas: int | None = None
    risk_given: bool = False  # the user set `risk`, so that it outranks a Policy


def advise(
    examined: ExaminedWorkload,
    rows: Sequence[Recommendation],
    pdbs: Sequence[MinAvailablePdb] | None,
    settings: TuningSettings,
) -> Tuning:
    """Proposes a workload's CPU request and HPA settings, or raises MetricError if it cannot.

    `rows` are what `recommend` proposes for it. The proposal is charged to the namespace's quotas.
    """
    return _Adviser(examined, pdbs, settings).advise(rows)


class _Adviser:
    def __init__(
        self,
        examined: ExaminedWorkload,
        pdbs: Sequence[MinAvailablePdb] | None,
        settings: TuningSettings,
    ) -> None:
        self._examined, self._settings = examined, settings
        self._workload = workload = examined.workload
        self._autoscaler, self._metric = autoscaler, metric = _cpu_target(workload)
        pod = max(workload.pods, key=lambda each: (each.active, each.created), default=None)
        self._spec, request = _measured_pod(examined, pod, metric)
        self._slots, self._by_container, self._pods = measured_history(examined, metric)
        total = np.rint(1000 * np.sum(list(self._by_container.values()), axis=0)).astype(np.int64)
        self._demand = Demand(total, SLOT, settings.startup, settings.controller)
        minimum = max(1, autoscaler.min_replicas)  # with no pods there is no CPU to scale on
        own = structs.replace(autoscaler, metrics=(metric,), min_replicas=minimum)
        labels = pod.metadata.labels if pod else None
        self._least, self._notes = _least_replicas(autoscaler, labels, pdbs, settings)
        self._least_request = round(1000 * (settings.min_request or 0))
        self._most = _most_replicas(workload, settings)
        self._least = min(self._least, self._most or self._least)
        self._risk = _risk(examined, settings)
        usage = {name: float(cores.mean()) for name, cores in self._by_container.items()}
        self._bounds = PodBounds(
            examined, metric, usage, self._most, must_grow=request < self._least_request
        )
        self._current = Setup(request, own, self._bounds.limit_of(self._spec))
        self._before = replay(self._demand, self._current)
        self._search = SetupSearch(self._demand, self._current, self._least, self._risk)

    def advise(self, recommended: Sequence[Recommendation]) -> Tuning:
        old = new = self._summary(self._current, self._before, self._spec)
        rows, savings = self._bounds.nearest(None).rows, Savings(requests=Amounts(0, 0))
        if self._examined.settings.prices.cpu is not None:
            savings = structs.replace(savings, monthly=0)
        if self._risk < self._settings.risk:
            self._note("risk", f"Its own CPU risk of {format_share(self._risk)} replaces --risk.")
        if (times := self._bounds.unevenness) > 1:
            message = f"Its busiest pod uses {times:.1f} times the mean"
            self._note("uneven", f"{message}, so only targets that leave it room are tried.")
        if choice := self._choose():
            setup, after = self._with_max_replicas(choice), choice.trial.replayed
            new = self._summary(setup, after, choice.pod.spec)
            rows = self._with_hpa_change(choice.pod.rows, new)
            savings = self._savings(after, choice.pod.spec)
            quotas = self._examined.context.quotas
            quotas.reserve_for_tuning(self._workload, choice.pod.spec, after.most_pods)
        start, end = int(self._slots[0]) * SLOT, int(self._slots[-1] + 1) * SLOT
        notes = (
            *self._notes,
            *row_notes(rows),
            *caveats(self._workload, self._metric, self._spec, old, new),
            *memory_notes(recommended),
        )
        return Tuning(
            namespace=self._workload.namespace,
            name=self._autoscaler.name,
            workload=str(self._workload.key),
            replayed=Window(to_datetime(start), to_datetime(end)),
            demand=_charted(np.asarray(self._demand.millicores) / 1000),
            current=old,
            proposed=new,
            notes=tuple(dict.fromkeys(notes)),
            containers=tuple(rows),
            savings=savings,
        )

    def _note(self, code: str, message: str) -> None:
        self._notes.append(Note(code, message))

    def _choose(self) -> Choice | None:
        """Returns the setup to propose, or None to leave the workload as it is."""
        sizing, today = self._examined.settings, self._bounds.nearest(None)
        cost = float(self._before.pods.mean()) * hourly_cost(
            pod_requests(self._spec), sizing.prices
        )
        overloaded, broken = self._before.overloaded.mean() > self._risk, self._broken_option()
        # An earlier proposal lies close to the risk, and must not be changed after every busy week.
        near = self._metric.goal == "AverageValue" and misses_by_chance(
            self._before, SLOT, self._risk
        )
        if near:
            message = "Today's setup misses the risk by no more than its days differ"
            self._note("near-risk", f"{message}, which is no reason to change it.")
        may_stay = (near or not overloaded) and not broken
        # Where only maxReplicas is too high, lowering it is the proposal to beat.
        capped = None
        if broken == _ABOVE_MAX_REPLICAS and (trial := self._search.only_capped(today.offer)):
            capped = Choice(trial, today)
        if (may_stay or capped) and any(blocks_cut(row.notes, "cpu") for row in today.rows):
            return capped  # the history may understate the demand, and the rows' notes say why
        to_beat = capped.trial.cost if capped else cost if may_stay else math.inf
        # With no margin at all, rounding could make today's setup seem cheaper than itself.
        below = to_beat - min(to_beat, cost) * max(sizing.min_change, 1e-9)
        chooser = PodChooser(self._search, self._bounds, self._demand, self._least_request)
        choice = chooser.choose(self._pods, below, sizing.min_change) or capped
        risk = format_share(self._risk)
        if not choice:
            if may_stay:
                saving = f"{format_share(sizing.min_change)} of its cost, as --min-change asks"
                self._note("small-change", f"No setup within the risk saves {saving}.")
            else:
                message = f"No setup within its bounds is overloaded at most {risk} of the time"
                self._note("risk-unmet", f"{message}, so it is left as it is.")
            self._notes += filter(None, [today.replica_bound])
            self._notes += (
                Note(note.code, f"In a trial of smaller pods: {note.message}")
                for note in row_notes(chooser.smallest_pod(self._pods).rows)
                if note.code in _BOUND_NOTES
            )
        elif choice.trial.cost > cost * (1 + 1e-9):
            why = broken or f"it is overloaded more than {risk} of the time"
            self._note("dearer", f"The proposal costs more than today's setup, because {why}.")
        return choice

    def _broken_option(self) -> str:
        """Says which of the user's limits today's setup breaks, or returns "" if it breaks none."""
        request, autoscaler, _ = self._current
        if autoscaler.min_replicas < self._least:
            return "its minReplicas is below --min-replicas"
        if (
            request < self._least_request
            and request < self._bounds.nearest(self._least_request).offer.request
        ):
            return "its request is below --min-request"
        most = self._examined.settings.maximum.cpu or math.inf
        measured = (each for each in self._spec.containers if each.name in self._by_container)
        if (
            any((each.resources.requests.cpu or 0) > most for each in measured if not each.injected)
            and self._bounds.nearest(request).offer.request < request
        ):
            return "its CPU request is above the maximum"
        return _ABOVE_MAX_REPLICAS if autoscaler.max_replicas > (self._most or math.inf) else ""

    def _with_max_replicas(self, choice: Choice) -> Setup:
        request, autoscaler, limit = self._search.with_max_replicas(choice.trial)
        most, allowed = autoscaler.max_replicas, choice.pod.offer.most_replicas
        if len(self._autoscaler.metrics) > 1:  # the others ask for replicas whatever a pod's size
            most = min(max(most, self._autoscaler.max_replicas), allowed)
        if most == allowed and choice.pod.replica_bound:
            self._notes.append(choice.pod.replica_bound)
        return Setup(request, structs.replace(autoscaler, max_replicas=most), limit)

    def _with_hpa_change(self, rows: Sequence[Recommendation], new: Replay) -> list[Recommendation]:
        """Adds the HPA's change to the rows that it measures. Without it, no row can be applied."""
        settings = HpaSettings(new.target, new.min_replicas, new.max_replicas)
        try:
            change = tuned_conversion(
                self._autoscaler, self._metric, self._current.request, settings
            )
        except MetricError as error:
            # The other way round, small pods would for a while be held to a target for large ones.
            larger = round(1000 * new.request) > self._current.request
            first = "the request" if larger else "the target and bounds"
            why = f"The HPA cannot be patched: {error}. Change it and the request, {first} first."
            note = Note("order", why)
            return [structs.replace(row, target=None, notes=(*row.notes, note)) for row in rows]
        return [
            structs.replace(row, conversions=(change, *row.conversions))
            if row.container in new.requests
            else row
            for row in rows
        ]

    def _summary(self, setup: Setup, result: Replayed, spec: PodSpec) -> Replay:
        cores, metric = setup.request / 1000, setup.autoscaler.metrics[0]
        pod, prices = pod_requests(spec), self._examined.settings.prices
        hours = float(result.pods.sum()) * SLOT / HOUR
        measured = (each for each in spec.containers if each.name in self._by_container)
        return Replay(
            request=cores,
            requests={each.name: each.resources.requests.cpu or 0 for each in measured},
            target_type=metric.goal,
            target=metric.target if metric.goal == "Utilization" else metric.target / 1000,
            min_replicas=setup.autoscaler.min_replicas,
            max_replicas=setup.autoscaler.max_replicas,
            core_hours=round(hours * (pod.cpu or 0), 3),
            overloaded=round(float(result.overloaded.mean()), 6),
            scalings=int(result.scalings.sum()),
            mean_pods=round(float(result.pods.mean()), 2),
            most_pods=result.most_pods,
            reserved=_charted(result.pods * cores),
            memory_byte_hours=round(hours * (pod.memory or 0)),
            cost=_money(pod, hours, prices),
        )

    def _savings(self, after: Replayed, spec: PodSpec) -> Savings:
        old, new = pod_requests(self._spec), pod_requests(spec)
        before, then = float(self._before.pods.mean()), float(after.pods.mean())
        saved = Amounts.of(lambda each: before * (old[each] or 0) - then * (new[each] or 0))
        return Savings(
            requests=Amounts(round(saved.cpu or 0, 3), round(saved.memory or 0)),
            monthly=_money(saved, HOURS_A_MONTH, self._examined.settings.prices),
        )


def _money(requests: Amounts, hours: float, prices: Amounts) -> float | None:
    if prices.cpu is None:
        return None
    return round(hours * hourly_cost(requests, prices), 2) if prices.cpu or prices.memory else 0


def _cpu_target(workload: Workload) -> tuple[Autoscaler, Metric]:
    if len(workload.autoscalers) > 1:
        raise MetricError("several HPAs scale it, so none acts")
    for autoscaler in workload.autoscalers:
        for metric in autoscaler.metrics:
            if metric.of_resource and metric.name == "cpu":
                return autoscaler, metric
    raise MetricError("no HPA scales it on CPU")


def _measured_pod(
    examined: ExaminedWorkload, pod: Pod | None, metric: Metric
) -> tuple[PodSpec, int]:
    """Returns today's pod, and the millicores that it requests for what the metric measures.

    A Utilization target is a share of what the running pods request. Otherwise the template counts,
    since its rollout may not have ended.
    """
    workload = examined.workload
    spec, name = as_admitted(workload.spec, examined.context.namespace.limit_ranges), workload.name
    if pod and metric.goal == "Utilization":
        spec, name = pod.spec, pod.name
    if not any(c.role != "init" and metric.container in (None, c.name) for c in spec.containers):
        raise MetricError(f"its HPA names container {metric.container}, which it does not have")
    if not (request := request_of(name, spec, "cpu", metric.container)):
        raise MetricError("it requests no CPU")
    return spec, request


def _risk(examined: ExaminedWorkload, settings: TuningSettings) -> float:
    """Returns the lower of --risk and the workload's CPU risk.

    A typed --risk outranks a Policy and the default CPU risk, but not an annotation.
    """
    keys = (ANNOTATION_PREFIX + name for name in ("cpu-risk", "preset"))
    if settings.risk_given and not any(key in examined.workload.annotations for key in keys):
        return settings.risk
    return min(settings.risk, examined.settings.risk.cpu_risk)


def _most_replicas(workload: Workload, settings: TuningSettings) -> int | None:
    """Returns the lower of --max-replicas and the workload's annotation, if either is set."""
    limits = [settings.max_replicas] if settings.max_replicas else []
    for key, text in workload.annotations.items():
        name = key.removeprefix(ANNOTATION_PREFIX)
        try:
            if name == _MAX_REPLICAS:
                limits.append(TuningOptions.declared["max_replicas"].type.parse(text))
            elif get_close_matches(name.lower(), [_MAX_REPLICAS], 1, 0.8):
                raise InputError(f"did you mean {ANNOTATION_PREFIX}{_MAX_REPLICAS}?")
        except InputError as error:
            raise MetricError(f"annotation {key}: {error}") from None
    if limits and min(limits) < (settings.min_replicas or 0):
        raise MetricError(f"--min-replicas is above its max-replicas of {min(limits):,}")
    return min(limits, default=None)


def _least_replicas(
    autoscaler: Autoscaler,
    labels: Mapping[str, str] | None,
    pdbs: Sequence[MinAvailablePdb] | None,
    settings: TuningSettings,
) -> tuple[int, list[Note]]:
    """Returns the lowest minReplicas that may be proposed, and any notes that explain it.

    If --min-replicas is given, that is the answer. Otherwise it is 2, or more if a PDB needs more
    replicas to allow an eviction, but never more than the HPA's present minReplicas. If the PDBs
    are unknown, it is the present minReplicas.
    """
    now = max(1, autoscaler.min_replicas)
    if settings.min_replicas:
        return settings.min_replicas, []
    if pdbs is None or (pdbs and labels is None):
        message = "minReplicas is not lowered, since its disruption budgets are unknown"
        return now, [Note("budget-unknown", f"{message}; --min-replicas overrides that.")]
    needs = [(_needed(b) or now, b.name) for b in pdbs if matches(labels or {}, b.selector)]
    need, name = max(needs, default=(0, ""))
    if need <= _SAFE_MINIMUM:
        return min(now, _SAFE_MINIMUM), []
    message = f"minReplicas is no lower than {min(now, need)}, for PodDisruptionBudget {name}."
    return min(now, need), [Note("budget", message)]


def _needed(pdb: MinAvailablePdb) -> int | None:
    """Returns the fewest replicas at which the PDB allows an eviction, or None if it never does."""
    if isinstance(pdb.min_available, int):
        return pdb.min_available + 1
    spare = 100 - int(pdb.min_available.removesuffix("%"))
    return math.ceil(100 / spare) if spare > 0 else None


def _charted(values: Array) -> tuple[float, ...]:
    """Returns the mean of the values in each of the chart's steps."""
    steps = min(len(values), _CHART_STEPS)
    edges = np.arange(steps + 1) * len(values) // steps
    return tuple((np.add.reduceat(values, edges[:-1]) / np.diff(edges)).round(3).tolist())
