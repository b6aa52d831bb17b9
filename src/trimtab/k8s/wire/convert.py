"""Converts Pods, pod specs and Nodes from the API. This is the only place that does so."""

import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import structs

from trimtab.k8s.annotations import (
    READ_PREFIXES,
    blocks_drain,
    forbids_scale_down,
    is_static,
    volumes_to_keep,
)
from trimtab.k8s.owners import key_of
from trimtab.k8s.runtimes.detection import detect
from trimtab.k8s.runtimes.model import Runtime, RuntimeClues
from trimtab.k8s.selectors import equalities
from trimtab.k8s.snapshot import Node, Taint
from trimtab.k8s.wire import pod_status
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.quantities import amounts, other_amounts, resources
from trimtab.k8s.wire.runtime_clues import clues_of
from trimtab.k8s.workloads import (
    HOSTNAME,
    NODE_NAME,
    Container,
    Labels,
    Pod,
    PodSpec,
    PodTerm,
    Requirement,
    Selector,
    SharedMetadata,
    Spread,
    Toleration,
)

_T = TypeVar("_T")

_ORDINALS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
_PAUSE_IMAGE = re.compile(r"(.*/)?(mirrored-)?pause(-[a-z0-9]+)?([:@][^/]*)?")
_TOKEN_VOLUME = re.compile(rb"kube-api-access-[a-z0-9]{5}")  # admission names it at random
_NO_NODE = (Requirement(NODE_NAME, "In"),)
_MOST_RECENT = 256
_ZONE_LABELS = {
    f"{prefix}/{scope}": f"topology.kubernetes.io/{scope}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for scope in ("zone", "region")
}

_recent: dict[bytes, tuple[PodSpec, SharedMetadata, tuple[str, ...]]] = {}
_copies: WeakValueDictionary[int, Any] = WeakValueDictionary()


def _interned(value: _T, key: Hashable) -> _T:
    """Gives an equal value that is already in use, if there is one, so that only one is kept."""
    known: _T | None = _copies.get(hash(key))
    if known is not None and known == value:
        return known
    _copies[hash(key)] = value
    return value


@functools.lru_cache(maxsize=8192)
def _recent_copy(value: _T) -> _T:
    """Returns a recently seen equal string or tuple. `_interned` cannot hold these weakly."""
    return value


def pod(item: api.Pod) -> Pod:
    """Converts an API pod to a Pod, which does not keep the response's JSON in memory."""
    metadata, status = item.metadata, item.status
    labels = metadata.labels or {}
    ordinals = None
    if not labels.keys().isdisjoint(_ORDINALS):
        ordinals = {key: labels[key] for key in _ORDINALS if key in labels}
        labels = {key: value for key, value in labels.items() if key not in _ORDINALS}
    spec, shared, running = _shared_parts(item, labels)
    conditions = [each.type for each in status.conditions or () if each.status == "True"]
    converted = Pod(
        metadata.name,
        spec,
        shared.owner,
        _recent_copy(item.spec.node_name),
        status.phase not in ("Succeeded", "Failed"),
        metadata.created,
        metadata.uid,
        shared,
        ordinals,
        started=api.millis(status.start_time),
        running=running if status.phase == "Running" else (),
        ready="Ready" in conditions,
        terminating=metadata.deletion_timestamp is not None,
        resize_pending="PodResizePending" in conditions,
        held=pod_status.held_requests(spec, status),
    )
    undisturbed = converted.ready and "DisruptionTarget" not in conditions
    if undisturbed and pod_status.is_uneventful(converted, item):
        return converted  # most pods have no history, and reading it is the costly part
    return pod_status.with_history(converted, item)


def _shared_parts(item: api.Pod, labels: Labels) -> tuple[PodSpec, SharedMetadata, tuple[str, ...]]:
    """Returns what replicas share: the spec, the metadata and the non-init containers' names.

    Replicas follow each other in a list, so recent answers are cached by a hash of the fields.
    """
    metadata, references = item.metadata, item.metadata.owner_references or ()
    given = (metadata.annotations or {}).items()
    annotations = {key: text for key, text in given if key.startswith(READ_PREFIXES)}
    fields = metadata.namespace, labels, annotations, references, structs.astuple(item.spec)[1:]
    key = hashlib.sha256(_TOKEN_VOLUME.sub(b"", msgspec.msgpack.encode(fields))).digest()
    if parts := _recent.get(key):
        return parts
    spec = pod_spec(item.spec, daemon=any(each.kind == "DaemonSet" for each in references))
    owner = metadata.owner
    shared = SharedMetadata(
        _recent_copy(metadata.namespace),
        labels,
        annotations,
        owner,
        key_of(owner) if owner else None,
        is_static(annotations),
        blocks_drain(annotations, (v.name for v in item.spec.volumes or () if v.host_path)),
        volumes_to_keep(annotations, (v.name for v in item.spec.volumes or () if v.empty_dir)),
        item.spec.runtime_class_name or "",
    )
    shared = _interned(shared, (shared.namespace, owner, *labels.values(), *annotations.values()))
    running = _recent_copy(tuple(each.name for each in spec.containers if each.role != "init"))
    if len(_recent) >= _MOST_RECENT:
        _recent.clear()
    parts = _recent[key] = spec, shared, running
    return parts


def pod_spec(spec: api.PodSpec, *, daemon: bool = False) -> PodSpec:
    """Converts an API pod spec. `daemon` drops the node's name, so a DaemonSet's pods are equal."""
    both = spec.affinity or api.Affinity()
    nodes = both.node_affinity or api.NodeAffinity()
    near, away = both.pod_affinity or api.PodAffinity(), both.pod_anti_affinity or api.PodAffinity()
    terms = node_terms(nodes.required, equalities(spec.node_selector))
    pinned = all(any(c.key == NODE_NAME and c.operator == "In" for c in term) for term in terms)
    if daemon:
        terms = tuple(tuple(c for c in term if c.key != NODE_NAME) for term in terms)
    preferred = [
        (sign * each.weight, each.pod_affinity_term)
        for sign, side in ((1, near), (-1, away))
        for each in side.preferred or ()
    ]
    every_term = (*(near.required or ()), *(away.required or ()), *(t for _, t in preferred))
    spreads, volumes = spec.topology_spread_constraints or (), spec.volumes or ()
    converted = PodSpec(
        tuple(_containers(spec)),
        resources(spec.resources),
        amounts(spec.overhead),
        _other_requests(spec),
        priority_class=spec.priority_class_name,
        priority=spec.priority or 0,
        has_deadline=spec.active_deadline_seconds is not None,
        runs_to_completion=spec.restart_policy != "Always",
        has_memory_volume=any(v.empty_dir and v.empty_dir.medium == "Memory" for v in volumes),
        node_terms=terms,
        tolerations=spec.tolerations or (),
        host_ports=tuple(_host_ports(spec)),
        affinity=tuple(_pod_terms(near.required or ())),
        anti_affinity=tuple(_pod_terms(away.required or ())),
        spreads=tuple(_spreads(spreads)),
        preferred_nodes=tuple((e.weight, _node_term(e.preference)) for e in nodes.preferred or ()),
        preferred_pods=tuple((weight, t) for weight, each in preferred for t in _pod_terms([each])),
        names_its_node=pinned,
        has_other_rules=bool(near.required or spec.resource_claims)
        or any(term.topology_key != HOSTNAME for term in away.required or ())
        or any(each.when_unsatisfiable == "DoNotSchedule" for each in spreads)
        or any(each.persistent_volume_claim or each.ephemeral for each in volumes)
        or spec.scheduler_name not in ("", "default-scheduler"),
        cross_namespace_affinity=any(t.namespaces or t.namespace_selector for t in every_term),
    )
    return _interned(converted, converted)


def template_spec(spec: api.PodSpec) -> PodSpec:
    """Converts a template's spec, where `nodeName` pins every pod despite NoSchedule taints."""
    converted = pod_spec(spec)
    if not spec.node_name:
        return converted
    named = Requirement(NODE_NAME, "In", (spec.node_name,))
    tolerations = (*converted.tolerations, Toleration(operator="Exists", effect="NoSchedule"))
    return structs.replace(
        converted, node_terms=((named,),), tolerations=tolerations, names_its_node=True
    )


def _containers(spec: api.PodSpec) -> Iterator[Container]:
    for each in spec.init_containers or ():
        yield _container(each, "sidecar" if each.restart_policy == "Always" else "init")
    for each in spec.containers or ():
        yield _container(each, "main")


def _container(item: api.Container, role: Literal["main", "sidecar", "init"]) -> Container:
    is_pause = role == "main" and "pause" in item.image and bool(_PAUSE_IMAGE.fullmatch(item.image))
    clues = clues_of(item)
    return Container(
        item.name,
        resources(item.resources),
        role,
        pause_image=is_pause,
        runtime=_runtime(clues) if clues else None,
        clues=clues,
    )


@functools.lru_cache(maxsize=1024)
def _runtime(clues: RuntimeClues) -> Runtime | None:
    return detect(clues, {})


def _other_requests(spec: api.PodSpec) -> tuple[tuple[str, float], ...]:
    """Adds up what the pod reserves of resources other than CPU and memory."""

    def requested(written: api.Json | None) -> dict[str, float]:
        """Parses requests, or the limit if one is missing, as is usual for GPUs in templates."""
        sides = written or {}
        return other_amounts((sides.get("limits") or {}) | (sides.get("requests") or {}))

    running: dict[str, float] = defaultdict(float)
    most: dict[str, float] = {}
    for containers, starting in ((spec.init_containers, True), (spec.containers, False)):
        for each in containers or ():
            for name, amount in requested(each.resources).items():
                most[name] = max(most.get(name, 0), running[name] + amount)
                if not starting or each.restart_policy == "Always":
                    running[name] += amount
    most |= requested(spec.resources)
    for name, amount in other_amounts(spec.overhead).items():
        most[name] = most.get(name, 0) + amount
    return tuple(sorted(item for item in most.items() if item[1]))


def _host_ports(spec: api.PodSpec) -> Iterator[str]:
    """Yields the host ports of containers and sidecars. With hostNetwork, all their ports count."""
    sidecars = (each for each in spec.init_containers or () if each.restart_policy == "Always")
    for container in (*sidecars, *(spec.containers or ())):
        for port in container.ports or ():
            if number := port.host_port or (spec.host_network and port.container_port):
                address = "" if port.ip in ("", "0.0.0.0") else f"{port.ip}:"
                yield f"{address}{number}/{port.protocol}"


def node_terms(selector: api.NodeSelector | None, also: Selector) -> tuple[Selector, ...]:
    """Gives the terms of a node selector, each with the requirements in `also` added."""
    terms = (selector and selector.node_selector_terms) or ()
    return tuple(also + _node_term(each) for each in terms) or (also,)


def volume_terms(volume: api.PersistentVolume) -> tuple[Selector, ...]:
    """Gives the terms for the nodes that can mount a volume, by its affinity and zone labels."""
    zones = tuple(
        Requirement(_ZONE_LABELS[key], "In", tuple(value.split("__")))
        for key, value in (volume.metadata.labels or {}).items()
        if key in _ZONE_LABELS
    )
    return node_terms(volume.spec.node_affinity.get("required"), zones)


def _node_term(term: api.NodeTerm) -> Selector:
    """Joins matchExpressions and matchFields. An empty term matches no node."""
    names = (Requirement(NODE_NAME, e.operator, e.values) for e in term.match_fields or ())
    return (*(term.match_expressions or ()), *names) or _NO_NODE


def _pod_terms(terms: Iterable[api.PodAffinityTerm]) -> Iterator[PodTerm]:
    for term in terms:
        if selector := term.label_selector:  # without one it selects no pod
            by_label = term.namespace_selector.requirements if term.namespace_selector else ()
            everywhere = term.namespace_selector and not by_label
            named = None if everywhere else tuple(term.namespaces or ())
            yield PodTerm(selector.requirements, named, term.topology_key, by_label)


def _spreads(constraints: Iterable[api.TopologySpreadConstraint]) -> Iterator[Spread]:
    for each in constraints:
        if each.label_selector:
            yield Spread(
                each.label_selector.requirements,
                each.topology_key,
                each.max_skew,
                each.when_unsatisfiable == "DoNotSchedule",
                each.min_domains or 1,
                each.node_affinity_policy != "Ignore",
                each.node_taints_policy == "Honor",
                tuple(each.match_label_keys or ()),
            )


def node(item: api.Node) -> Node:
    metadata, ready = item.metadata, item.ready
    return Node(
        metadata.name,
        amounts(item.status.allocatable),
        metadata.labels or {},
        msgspec.convert(item.spec.taints or (), tuple[Taint, ...]),
        other_amounts(item.status.allocatable),
        schedulable=ready and not item.spec.unschedulable,
        kept=forbids_scale_down(metadata.annotations or {}),
        ready=ready,
        uid=metadata.uid,
        created=metadata.created,
    )
