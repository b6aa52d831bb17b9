"""One cycle of the descheduler's LowNodeUtilization (v0.36), by real usage, with its flaws."""

from trimtab.base.resources import RESOURCES
from trimtab.features.rebalance.model.planning import Cluster, EvictionCandidate
from trimtab.k8s.scheduling.nodes import tolerates

from .clusters import HIGH, LOW, loads


def victims(cluster: Cluster) -> list[EvictionCandidate]:
    shares = loads(cluster)
    under = [host for host in cluster.hosts if max(shares[host.node.name]) <= LOW]
    over = [host for host in cluster.hosts if max(shares[host.node.name]) > HIGH]
    # Room is pooled, and only has to be above zero. These clusters never run out of pod slots.
    room = {
        each: sum(host.node.allocatable[each] * HIGH - host.usage[each] for host in under)
        for each in RESOURCES
    }
    chosen = []
    for host in sorted(over, key=lambda each: -(each.usage.cpu * 1000 + each.usage.memory)):
        excess = {each: host.usage[each] - host.node.allocatable[each] * HIGH for each in RESOURCES}
        here = [each for each in cluster.pods if each.pod.node == host.node.name]
        for pod in sorted(here, key=lambda each: each.pod.spec.priority):  # all are Burstable
            if max(excess.values()) <= 0 or min(room.values()) <= 0:
                break
            if any(_tolerates(pod, each.node.taints) for each in under):
                chosen.append(pod)
                for each in RESOURCES:
                    excess[each] -= pod.usage[each]
                    room[each] -= pod.usage[each]
    return chosen


def _tolerates(candidate: EvictionCandidate, taints) -> bool:
    tolerations = candidate.pod.spec.tolerations
    return len(taints) <= len(tolerations) and all(tolerates(tolerations, each) for each in taints)
