"""Reads from a pod's spec what decides where it may run. Every feature uses these rules."""

from collections import defaultdict
from collections.abc import Iterator

from trimtab.base.resources import RESOURCES, parse_amount
from trimtab.k8s.annotations import forbids_disruption
from trimtab.k8s.scheduling.model import HostPort
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import (
    HOSTNAME,
    NODE_NAME,
    AntiAffinityTerm,
    Requirement,
    Selector,
    Toleration,
    equalities,
)

_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
_NO_NODE = (Requirement(NODE_NAME, "In"),)


def requirements(expressions: api.Expressions | None) -> Selector:
    return tuple(
        Requirement(each.key or each.scope_name, each.operator, tuple(each.values or ()))
        for each in (expressions and expressions.match_expressions) or ()
    )


def label_requirements(selector: api.LabelSelector) -> Selector:
    return equalities(selector.match_labels) + requirements(selector)


def node_term(term: api.NodeTerm) -> Selector:
    """Joins matchExpressions and matchFields. An empty term matches no node."""
    fields = term.match_fields or ()
    names = (Requirement(NODE_NAME, each.operator, tuple(each.values or ())) for each in fields)
    return (*requirements(term), *names) or _NO_NODE


def selector_terms(selector: api.NodeSelector | None, also: Selector) -> tuple[Selector, ...]:
    """The selector's terms, each with the requirements in `also` added."""
    terms = (selector and selector.node_selector_terms) or ()
    return tuple(also + node_term(each) for each in terms) or (also,)


def node_terms(spec: api.SchedulingSpec) -> tuple[Selector, ...]:
    """Joins the node selector and the required node affinity."""
    affinity = spec.affinity and spec.affinity.node_affinity
    return selector_terms(affinity.required if affinity else None, equalities(spec.node_selector))


def tolerations(spec: api.SchedulingSpec) -> tuple[Toleration, ...]:
    return tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations or ())


def pod_affinities(spec: api.SchedulingSpec) -> tuple[api.PodAffinity, api.PodAffinity]:
    """The pod's affinity and its anti-affinity."""
    both = spec.affinity or api.Affinity()
    return both.pod_affinity or api.PodAffinity(), both.pod_anti_affinity or api.PodAffinity()


def anti_affinity(spec: api.PodSpec) -> Iterator[AntiAffinityTerm]:
    """Yields the terms of every topology, since pods in different zones share no node either."""
    for term in pod_affinities(spec)[1].required or ():
        if selector := term.label_selector:  # without one it selects no pod
            # Namespaces' labels are not kept, so a selector of them is taken to select all.
            namespaces = None if term.namespace_selector else tuple(term.namespaces or ())
            yield AntiAffinityTerm(label_requirements(selector), namespaces)


def has_cross_namespace_affinity(spec: api.PodSpec) -> bool:
    """Whether any term, even a preferred one, has `namespaces` or a `namespaceSelector`."""
    return any(
        term.namespaces or term.namespace_selector
        for side in pod_affinities(spec)
        for term in (*(side.required or ()), *(e.pod_affinity_term for e in side.preferred or ()))
    )


def has_volume_claims(spec: api.SchedulingSpec) -> bool:
    """Whether a claim limits the pod's nodes. A generic ephemeral volume makes a claim too."""
    return any(each.persistent_volume_claim or each.ephemeral for each in spec.volumes or ())


def has_other_rules(spec: api.PodSpec) -> bool:
    """Whether the pod's place depends on something that the packer does not model."""
    affinity, anti = pod_affinities(spec)
    spread = spec.topology_spread_constraints or ()
    return (
        bool(affinity.required or spec.resource_claims)
        or any(term.topology_key != HOSTNAME for term in anti.required or ())
        or any(each.when_unsatisfiable == "DoNotSchedule" for each in spread)
        or has_volume_claims(spec)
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


def host_ports(spec: api.SchedulingSpec) -> Iterator[HostPort]:
    """Yields the host ports of containers and sidecars. With hostNetwork, every port is one."""
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    for container in (*sidecars, *(spec.containers or ())):
        for port in container.ports or ():
            if number := port.host_port or (spec.host_network and port.container_port):
                yield HostPort(number, port.protocol, "" if port.ip == "0.0.0.0" else port.ip)


def others(quantities: api.Quantities | None) -> dict[str, float]:
    """Parses every resource but CPU and memory, in whole units."""
    return {
        name: parse_amount("memory", str(text))
        for name, text in (quantities or {}).items()
        if name not in RESOURCES
    }


def _other_requests(resources: api.Requirements | None) -> dict[str, float]:
    """A limit stands for a missing request, and templates usually give a GPU only a limit."""
    return others((resources.limits or {}) | (resources.requests or {})) if resources else {}


def other_requests(spec: api.PodSpec) -> tuple[tuple[str, float], ...]:
    """What the pod reserves of resources other than CPU and memory."""
    running: dict[str, float] = defaultdict(float)
    most: dict[str, float] = {}
    for containers, starting in ((spec.init_containers, True), (spec.containers, False)):
        for each in containers or ():
            for name, amount in _other_requests(each.resources).items():
                most[name] = max(most.get(name, 0), running[name] + amount)
                if not starting or each.restart_policy == "Always":
                    running[name] += amount
    most |= _other_requests(spec.resources)
    for name, amount in others(spec.overhead).items():
        most[name] = most.get(name, 0) + amount
    return tuple(sorted(item for item in most.items() if item[1]))
