"""Lines up the CPU history of the containers that an HPA measures, for a replay."""

from collections.abc import Mapping

import numpy as np

from trimtab.base.series import Array
from trimtab.base.times import format_duration
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.k8s.autoscaling import Metric
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.usage.profile import SLOT, SlotTotals
from trimtab.usage.rescaling import without_overlap


def measured_history(
    examined: ExaminedWorkload, metric: Metric
) -> tuple[Array, dict[str, Array], Array]:
    """Returns the measured containers' common slots, their cores in each, and the pod count."""
    running = (each.name for each in examined.workload.spec.containers if each.role != "init")
    loads = {name: examined.loads.get(name) for name in running if metric.container in (None, name)}
    if not loads:
        raise MetricError(f"its HPA names container {metric.container}, which it does not have")
    slots, by_container, pods = _aligned(loads)
    if len(slots) * SLOT < max(needed := examined.settings.min_history, SLOT):
        have, need = (format_duration(each, terms=2) for each in (len(slots) * SLOT, needed))
        raise MetricError(f"it has {have} of CPU history, and --min-history asks for {need}")
    return slots, by_container, pods


def _aligned(loads: Mapping[str, SlotTotals | None]) -> tuple[Array, dict[str, Array], Array]:
    """Returns the five-minute slots common to all containers, their cores and the pod count."""
    known = {
        name: without_overlap(load) for name, load in loads.items() if load and len(load.slots)
    }
    if absent := loads.keys() - known.keys():
        raise MetricError(f"container {min(absent)} has no CPU history")
    seen, counts = np.unique(np.concatenate([e.slots for e in known.values()]), return_counts=True)
    slots = seen[counts == len(known)]
    places = {name: load.slots.searchsorted(slots) for name, load in known.items()}
    cores = {name: known[name].cores[at] for name, at in places.items()}
    return slots, cores, np.max([known[name].pods[at] for name, at in places.items()], axis=0)
