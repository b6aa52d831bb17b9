"""What binds a pod to some nodes and keeps it from others, from its spec."""

from collections import defaultdict
from collections.abc import Iterator

from trimtab.guarding.protections import forbids_disruption
from trimtab.model.resources import RESOURCES, parse_amount
from trimtab.model.workloads import Aversion, Requirement
from trimtab.scheduling.selectors import equalities
from trimtab.sources.cluster import objects as api

_HOSTNAME = "kubernetes.io/hostname"
_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"


def requirements(expressions: api.Expressions | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(each.key or each.scope_name, each.operator, tuple(each.values or ()))
        for each in (expressions and expressions.match_expressions) or ()
    )


def label_requirements(selector: api.LabelSelector) -> tuple[Requirement, ...]:
    return equalities(selector.match_labels) + requirements(selector)


def _required_node_terms(spec: api.PodSpec) -> list[api.NodeTerm]:
    affinity = spec.affinity and spec.affinity.node_affinity
    required = affinity and affinity.required_during_scheduling_ignored_during_execution
    return (required and required.node_selector_terms) or []


def node_terms(spec: api.PodSpec) -> tuple[tuple[Requirement, ...], ...]:
    selected = equalities(spec.node_selector)
    return tuple(selected + requirements(term) for term in _required_node_terms(spec)) or (
        selected,
    )


def names_its_node(spec: api.PodSpec) -> bool:
    return any(term.match_fields for term in _required_node_terms(spec))


def _required(affinity: api.PodAffinity | None) -> list[api.PodTerm]:
    return (affinity and affinity.required_during_scheduling_ignored_during_execution) or []


def aversions(spec: api.PodSpec) -> Iterator[Aversion]:
    """Of any topology: pods that may not share a zone may not share a node either."""
    for term in _required(spec.affinity.pod_anti_affinity if spec.affinity else None):
        if selector := term.label_selector:  # without one it selects no pod
            # Namespaces' labels are not kept, so a selector of them is taken to select all.
            namespaces = None if term.namespace_selector else tuple(term.namespaces or ())
            yield Aversion(label_requirements(selector), namespaces)


def has_other_rules(spec: api.PodSpec) -> bool:
    """Whether the pod's place depends on something that the packer does not model."""
    affinity = spec.affinity or api.Affinity()
    spread = spec.topology_spread_constraints or ()
    return (
        bool(_required(affinity.pod_affinity))
        or any(term.topology_key != _HOSTNAME for term in _required(affinity.pod_anti_affinity))
        or any(each.when_unsatisfiable == "DoNotSchedule" for each in spread)
        or any(each.persistent_volume_claim or each.ephemeral for each in spec.volumes or ())
        or bool(spec.resource_claims)
        or spec.scheduler_name not in ("", "default-scheduler")
    )


def blocks_drain(pod: api.Pod) -> bool:
    """Whether the Cluster Autoscaler or Karpenter would keep a node for this pod's sake."""
    annotations = pod.metadata.annotations or {}
    if forbids_disruption(annotations):
        return True
    if f"{_AUTOSCALER}safe-to-evict" in annotations:
        return False
    disposable = annotations.get(f"{_AUTOSCALER}safe-to-evict-local-volumes", "").split(",")
    return any(each.name not in disposable for each in pod.spec.volumes or () if each.host_path)


def is_kept(node: api.Node) -> bool:
    """Whether the node's own annotations forbid an autoscaler to remove it."""
    annotations = node.metadata.annotations or {}
    disabled = annotations.get(f"{_AUTOSCALER}scale-down-disabled") == "true"
    return disabled or forbids_disruption(annotations)


def host_ports(spec: api.PodSpec) -> Iterator[str]:
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    for container in (*sidecars, *(spec.containers or ())):
        for port in container.ports or ():
            if port.host_port:
                yield f"{port.host_port}/{port.protocol}"


def others(quantities: api.Quantities | None) -> dict[str, float]:
    """All but CPU and memory. They are counted in whole units, as bytes are."""
    return {
        name: parse_amount("memory", str(text))
        for name, text in (quantities or {}).items()
        if name not in RESOURCES
    }


def other_requests(spec: api.PodSpec) -> tuple[tuple[str, float], ...]:
    """The most that its containers need at once."""
    running: dict[str, float] = defaultdict(float)
    most: dict[str, float] = {}
    for containers, starting in ((spec.init_containers, True), (spec.containers, False)):
        for each in containers or ():
            for name, amount in others(each.resources.requests if each.resources else None).items():
                most[name] = max(most.get(name, 0), running[name] + amount)
                if not starting or each.restart_policy == "Always":
                    running[name] += amount
    return tuple(sorted(item for item in most.items() if item[1]))
