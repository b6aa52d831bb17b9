"""Models one cycle of the descheduler's LowNodeUtilization (v0.36) by usage, flaws included."""

from trimtab.base.resources import RESOURCES
from trimtab.features.rebalance.model import EvictionCandidate, MeasuredCluster
from trimtab.k8s.scheduling.nodes import tolerates

from .clusters import HIGH, LOW, loads


def victims(cluster: MeasuredCluster) -> list[EvictionCandidate]:
    shares = loads(cluster)
    under = [measured for measured in cluster.nodes if max(shares[measured.node.name]) <= LOW]
    over = [measured for measured in cluster.nodes if max(shares[measured.node.name]) > HIGH]
    # Free capacity is pooled, and only has to be above zero. Pod slots never run out here.
    free = {
        each: sum(
            measured.node.allocatable[each] * HIGH - measured.usage[each] for measured in under
        )
        for each in RESOURCES
    }
    chosen = []
    for measured in sorted(over, key=lambda each: -(each.usage.cpu * 1000 + each.usage.memory)):
        excess = {
            each: measured.usage[each] - measured.node.allocatable[each] * HIGH
            for each in RESOURCES
        }
        here = [each for each in cluster.pods if each.pod.node == measured.node.name]
        for pod in sorted(here, key=lambda each: each.pod.spec.priority):  # all are Burstable
            if max(excess.values()) <= 0 or min(free.values()) <= 0:
                break
            if any(_tolerates(pod, each.node.taints) for each in under):
                chosen.append(pod)
                for each in RESOURCES:
                    excess[each] -= pod.usage[each]
                    free[each] -= pod.usage[each]
    return chosen


def _tolerates(candidate: EvictionCandidate, taints) -> bool:
    tolerations = candidate.pod.spec.tolerations
    return len(taints) <= len(tolerations) and all(tolerates(tolerations, each) for each in taints)
