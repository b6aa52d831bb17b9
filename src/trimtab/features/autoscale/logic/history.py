"""Lines up the CPU history of the containers that an HPA measures, for a replay."""

from trimtab.base.series import Array
from trimtab.base.times import format_duration
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.k8s.autoscaling import Metric
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.usage.profile import SLOT
from trimtab.usage.rescaling import common_slots


def measured_history(
    examined: ExaminedWorkload, metric: Metric
) -> tuple[Array, dict[str, Array], Array]:
    """Returns the measured containers' common slots, their cores in each, and the pod count."""
    running = (each.name for each in examined.workload.spec.containers if each.role != "init")
    loads = {name: examined.loads.get(name) for name in running if metric.container in (None, name)}
    if not loads:
        raise MetricError(f"its HPA names container {metric.container}, which it does not have")
    known = {name: load for name, load in loads.items() if load and len(load.slots)}
    if absent := loads.keys() - known.keys():
        raise MetricError(f"container {min(absent)} has no CPU history")
    slots, by_container, pods = common_slots(known)
    if len(slots) * SLOT < max(needed := examined.settings.min_history, SLOT):
        have, need = (format_duration(each, terms=2) for each in (len(slots) * SLOT, needed))
        raise MetricError(f"it has {have} of CPU history, and --min-history asks for {need}")
    return slots, by_container, pods
