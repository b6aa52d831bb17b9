"""Decides which nodes and pods a gate samples, following clusterloader2's node modes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.usage.live.model import Kubelet, PodSample

MOST_NODES_SAMPLED_WHOLE = 1000
_ROLES = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_DAEMON_OWNERS = ("DaemonSet", "Node")


class PodLocation(NamedTuple):
    """Says on which node a pod runs, and what kind of controller owns it."""

    namespace: str
    name: str
    node: str
    controller: str | None


@dataclass(frozen=True)
class GateScope:
    """Lists the kubelets to sample, and selects which of their pods to keep."""

    masters: Sequence[Kubelet]
    workers: Sequence[Kubelet]
    namespaces: Collection[str]  # empty: all
    worker_pods: Collection[tuple[str, str]] | None = None  # None: all

    def wants(self, pod: PodSample, *, on_master: bool) -> bool:
        if self.namespaces and pod.namespace not in self.namespaces:
            return False
        return (
            on_master or self.worker_pods is None or (pod.namespace, pod.name) in self.worker_pods
        )


def is_master(node: Kubelet) -> bool:
    return any(role in node.labels for role in _ROLES)


def all_nodes(nodes: Sequence[Kubelet], namespaces: Collection[str]) -> GateScope:
    masters = [each for each in nodes if is_master(each)]
    return GateScope(masters, [each for each in nodes if not is_master(each)], namespaces)


def masters_and_non_daemons(whole: GateScope, pods: Iterable[PodLocation]) -> GateScope:
    """Narrows a large cluster's scope: on workers, it drops DaemonSet pods and static pods."""
    kept = [pod for pod in pods if pod.controller not in _DAEMON_OWNERS]
    node_names = {pod.node for pod in kept}
    workers = [each for each in whole.workers if each.name in node_names]
    return GateScope(
        whole.masters, workers, whole.namespaces, {(p.namespace, p.name) for p in kept}
    )
