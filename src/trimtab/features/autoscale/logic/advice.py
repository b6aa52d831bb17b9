"""Proposes one workload's request and HPA settings, and compares them with the current ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.resources import describe
from trimtab.base.series import Array
from trimtab.base.times import HOUR, format_duration, to_datetime
from trimtab.features.autoscale.logic.explanation import name_of
from trimtab.features.autoscale.logic.tuning import (
    Demand,
    Replayed,
    SearchBounds,
    Setup,
    likely_overload,
    replay,
    tune,
)
from trimtab.features.autoscale.model import Replay, Tuning
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.model.report import Recommendation, Window
from trimtab.k8s.autoscaling import Autoscaler, Metric
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Container, PodSpec, Requirement, Workload
from trimtab.sizing.hpa.metrics import HpaFlags, MetricError, request_of
from trimtab.usage.profile import SLOT, SlotTotals

_CHART_STEPS = 280
_SAFE_MINIMUM = 2
_LEAST_REQUEST = 10  # millicores
_HEADROOM = 1.25  # of the largest request tried, over what a busy pod used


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
    """Proposes a workload's CPU request and HPA settings, or raises MetricError if it cannot."""
    workload, loads = examined.workload, examined.loads
    min_history = examined.settings.min_history
    autoscaler, metric = _cpu_target(workload)
    pod = max(workload.pods, key=lambda each: (each.active, each.created), default=None)
    spec, name = (pod.spec, pod.name) if pod else (workload.spec, workload.name)
    running = [each for each in spec.containers if each.role != "init"]
    targeted = [each for each in running if metric.container in (None, each.name)]
    if not targeted:
        raise MetricError(f"its HPA names container {metric.container}, which it does not have")
    if not (request := request_of(name, spec, "cpu", metric.container)):
        raise MetricError("it requests no CPU")
    untuned = round(1000 * sum(c.resources.requests.cpu or 0 for c in running if c not in targeted))
    slots, by_container, pods = _aligned({each.name: loads.get(each.name) for each in targeted})
    if len(slots) * SLOT < max(min_history, SLOT):
        have, need = (format_duration(each, terms=2) for each in (len(slots) * SLOT, min_history))
        raise MetricError(f"it has {have} of CPU history, and --min-history asks for {need}")
    total = np.rint(1000 * np.sum(list(by_container.values()), axis=0)).astype(int)
    demand = Demand(total.tolist(), SLOT, settings.startup, settings.controller)
    minimum = max(1, autoscaler.min_replicas)  # with no pods there is no CPU to scale on
    current = Setup(request, structs.replace(autoscaler, metrics=(metric,), min_replicas=minimum))
    least, notes = _least_replicas(autoscaler, pod.metadata.labels if pod else None, pdbs, settings)
    # Each pod has costs that the replay cannot see, so their number may only about double.
    busy = float(np.quantile(total / pods, 0.95))
    asked = round(1000 * (settings.min_request or 0))
    smallest = asked or max(_LEAST_REQUEST, round(busy / 2))
    largest = max(smallest, request, round(busy * _HEADROOM))
    if limit := _limit(targeted):
        smallest, largest = (max(asked, min(each, limit)) for each in (smallest, largest))
    proposed = tune(demand, current, SearchBounds(smallest, largest, least, untuned), settings.risk)
    if len(autoscaler.metrics) > 1:  # the other metrics ask for replicas whatever a pod's size
        most = max(autoscaler.max_replicas, proposed.autoscaler.max_replicas)
        proposed = Setup(proposed.request, structs.replace(proposed.autoscaler, max_replicas=most))
    before, after = replay(demand, current), replay(demand, proposed)
    requests = {each.name: each.resources.requests.cpu or 0 for each in targeted}
    old = _summary(current, before, requests, untuned)
    new = _summary(proposed, after, _split(proposed.request, by_container), untuned)
    if (
        minimum >= least
        and request >= asked
        and old.core_hours <= new.core_hours
        and likely_overload(before, SLOT) <= settings.risk
    ):
        new = old
    return Tuning(
        namespace=workload.namespace,
        name=autoscaler.name,
        workload=str(workload.key),
        replayed=Window(to_datetime(int(slots[0]) * SLOT), to_datetime(int(slots[-1] + 1) * SLOT)),
        demand=tuple(round(float(part.mean()) / 1000, 3) for part in _chart_steps(total)),
        current=old,
        proposed=new,
        notes=(*notes, *_caveats(workload, spec, old, new)),
    )


def _cpu_target(workload: Workload) -> tuple[Autoscaler, Metric]:
    if len(workload.autoscalers) > 1:
        raise MetricError("several HPAs scale it, so none acts")
    for autoscaler in workload.autoscalers:
        for metric in autoscaler.metrics:
            if metric.of_resource and metric.name == "cpu":
                return autoscaler, metric
    raise MetricError("no HPA scales it on CPU")


def _limit(targeted: Sequence[Container]) -> int | None:
    limits = [each.resources.limits.cpu or 0 for each in targeted]
    return round(1000 * sum(limits)) if all(limits) else None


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


def _split(request: int, by_container: Mapping[str, Array]) -> dict[str, float]:
    """Splits a request among containers by their usage. The busiest takes the remainder."""
    means = {name: float(cores.mean()) for name, cores in by_container.items()}
    total, busiest = sum(means.values()) or 1, max(means, key=means.__getitem__)
    parts = {name: max(1, round(request * mean / total)) for name, mean in means.items()}
    parts[busiest] = max(1, parts[busiest] + request - sum(parts.values()))
    return {name: part / 1000 for name, part in parts.items()}


def _chart_steps(values: Sequence[float] | Array) -> list[Array]:
    return np.array_split(values, min(len(values), _CHART_STEPS))


def _summary(setup: Setup, result: Replayed, requests: dict[str, float], untuned: int) -> Replay:
    cores, metric = setup.request / 1000, setup.autoscaler.metrics[0]
    return Replay(
        request=cores,
        requests=requests,
        target_type=metric.goal,
        target=metric.target if metric.goal == "Utilization" else metric.target / 1000,
        min_replicas=setup.autoscaler.min_replicas,
        max_replicas=setup.autoscaler.max_replicas,
        core_hours=round(sum(result.pods) * (cores + untuned / 1000) * SLOT / HOUR, 3),
        overloaded=round(float(np.mean(result.overloaded)), 6),
        scalings=sum(result.scalings),
        mean_pods=round(float(np.mean(result.pods)), 2),
        most_pods=result.most_pods,
        reserved=tuple(round(float(part.mean()) * cores, 3) for part in _chart_steps(result.pods)),
    )


def _caveats(workload: Workload, spec: PodSpec, old: Replay, new: Replay) -> Iterator[Note]:
    autoscaler, metric = _cpu_target(workload)
    if others := [each for each in autoscaler.metrics if each is not metric]:
        names = ", ".join(map(name_of, others))
        yield Note("other-metrics", f"Not replayed, and may add pods: {names}.")
    if old is new:
        return
    for other in others:
        tied = other.container in (None, *new.requests)
        if tied and (other.name, other.goal) == ("cpu", "Utilization"):
            message = f"The target on {name_of(other)} is a share of the request too"
            yield Note("hpa-convert", f"{message}: first convert it, as `recommend` shows.")
    for each in workload.spec.containers:
        if each.injected and each.name in new.requests:
            yield Note("injected", f"{each.name} is injected: change the injector's settings.")
    running = (each for each in spec.containers if each.role != "init")
    memory = sum(each.resources.requests.memory or 0 for each in running)
    if memory and new.mean_pods > old.mean_pods:
        more = describe("memory", memory * (new.mean_pods - old.mean_pods))
        yield Note("more-memory", f"The extra pods request {more} more memory on average.")
    for each in spec.containers:
        if new.requests.get(each.name, 0) > (each.resources.limits.cpu or math.inf):
            yield Note("limit-binding", f"Raise the CPU limit of {each.name} to its new request.")
    if spec.resources.requests.cpu and not metric.container:
        yield Note("pod-resources", "The request to change is the pod's own, in spec.resources.")
    where = autoscaler.owner or f"HPA {autoscaler.name}"
    # The other way round, small pods would for a while be held to a target for large ones.
    first = "the request" if new.request > old.request else "the target and bounds"
    yield Note("order", f"Change {where} and the request together, {first} first.")


def _aligned(loads: Mapping[str, SlotTotals | None]) -> tuple[Array, dict[str, Array], Array]:
    """Returns the five-minute slots common to all containers, their cores and the pod count."""
    known = {
        name: _without_overlap(load) for name, load in loads.items() if load and len(load.slots)
    }
    if absent := loads.keys() - known.keys():
        raise MetricError(f"container {min(absent)} has no CPU history")
    seen, counts = np.unique(np.concatenate([e.slots for e in known.values()]), return_counts=True)
    slots = seen[counts == len(known)]
    places = {name: load.slots.searchsorted(slots) for name, load in known.items()}
    cores = {name: known[name].cores[at] for name, at in places.items()}
    return slots, cores, np.max([known[name].pods[at] for name, at in places.items()], axis=0)


def _without_overlap(load: SlotTotals) -> SlotTotals:
    """Scales down CPU totals in slots where a pod and its replacement were both counted in full.

    As many pods as both neighbouring slots have are taken to have run throughout the slot.
    """
    counted = load.pods.astype(float)
    around = np.pad(counted, 1, mode="edge")
    lasting = np.minimum(around[:-2], around[2:])
    pods = np.minimum(counted, np.maximum(lasting, counted * load.observed / SLOT))
    return load._replace(cores=load.cores * pods / counted, pods=pods)
