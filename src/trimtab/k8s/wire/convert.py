"""From single API objects to trimtab's values."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Literal

from msgspec import json, structs

from trimtab.base.quantity import Quantity
from trimtab.base.resources import Amounts, Resource, Resources, parse_amount
from trimtab.base.times import to_millis
from trimtab.k8s import workloads
from trimtab.k8s.annotations import layered
from trimtab.k8s.crds.automation import SIZED_ANNOTATION
from trimtab.k8s.oom_kills import resized_since
from trimtab.k8s.snapshot import LimitRange, Node, Quota, Taint
from trimtab.k8s.wire import constraints
from trimtab.k8s.wire import pod_status as troubles
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import (
    ANNOTATION_PREFIX,
    NODE_NAME,
    Container,
    Kill,
    Owner,
    Pod,
    PodSpec,
    Requirement,
    Toleration,
)

_ORDINALS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
_PAUSE_IMAGE = re.compile(r"(.*/)?(mirrored-)?pause(-[a-z0-9]+)?([:@][^/]*)?")


def instant(moment: datetime | None) -> int | None:
    return to_millis(moment) if moment and moment.tzinfo else None


def annotations(*layers: api.Object | None) -> dict[str, str]:
    """Only ours. A later object's replace an earlier one's."""
    given = [layer.metadata.annotations or {} for layer in layers if layer]
    return {key: text for key, text in layered(*given).items() if key.startswith(ANNOTATION_PREFIX)}


def _amounts(quantities: api.Quantities | None, prefix: str = "") -> Amounts:
    def amount(resource: Resource) -> float | None:
        text = (quantities or {}).get(prefix + resource)
        return None if text is None else parse_amount(resource, str(text))

    return Amounts.of(amount)


def _resources(requirements: api.Requirements | None) -> Resources:
    if not requirements:
        return Resources()
    return Resources(_amounts(requirements.requests), _amounts(requirements.limits))


@functools.lru_cache(maxsize=1024)
def _shared(spec: PodSpec) -> PodSpec:
    """Replicas have equal specs, and need only one copy."""
    return spec


@functools.lru_cache(maxsize=1024)
def _shared_labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return dict(items)


def _is_pause_image(image: str) -> bool:
    return "pause" in image and bool(_PAUSE_IMAGE.fullmatch(image))


def pod_spec(spec: api.PodSpec, *, daemon: bool = False) -> PodSpec:
    """A DaemonSet's pods each name their node. `daemon` drops the name, so they share a spec."""
    terms = constraints.node_terms(spec)
    pinned = all(any(c.key == NODE_NAME and c.operator == "In" for c in term) for term in terms)
    if daemon:
        terms = tuple(tuple(c for c in term if c.key != NODE_NAME) for term in terms)
    containers = [
        Container(
            each.name,
            _resources(each.resources),
            "sidecar" if each.restart_policy == "Always" else "init",
        )
        for each in spec.init_containers or ()
    ]
    containers += [
        Container(each.name, _resources(each.resources), pause_image=_is_pause_image(each.image))
        for each in spec.containers or ()
    ]
    return _shared(
        PodSpec(
            tuple(containers),
            _resources(spec.resources),
            _amounts(spec.overhead),
            terms,
            constraints.tolerations(spec),
            spec.priority_class_name,
            spec.active_deadline_seconds is not None,
            constraints.other_requests(spec),
            tuple(f"{each.port}/{each.protocol}" for each in constraints.host_ports(spec)),
            tuple(constraints.anti_affinity(spec)),
            pinned,
            constraints.has_other_rules(spec),
            spec.priority or 0,
            any(v.empty_dir and v.empty_dir.medium == "Memory" for v in spec.volumes or ()),
            constraints.has_cross_namespace_affinity(spec),
        )
    )


def template_spec(spec: api.PodSpec) -> PodSpec:
    """In a template, `nodeName` pins every pod to that node, whatever its NoSchedule taints."""
    converted = pod_spec(spec)
    if not spec.node_name:
        return converted
    named = Requirement(NODE_NAME, "In", (spec.node_name,))
    tolerations = (*converted.tolerations, Toleration(operator="Exists", effect="NoSchedule"))
    return structs.replace(
        converted, node_terms=((named,),), tolerations=tolerations, names_its_node=True
    )


def is_active(item: api.Pod) -> bool:
    return item.status.phase not in ("Succeeded", "Failed")


def is_static(item: api.Pod) -> bool:
    return workloads.is_static(item.metadata.annotations or {})


def pod(item: api.Pod, owner: Owner | None) -> Pod:
    daemon = any(each.kind == "DaemonSet" for each in item.metadata.owner_references or ())
    spec = pod_spec(item.spec, daemon=daemon)
    labels = (item.metadata.labels or {}).items()
    resized = _memory_resizes(item)
    return Pod(
        item.metadata.name,
        spec,
        owner,
        item.spec.node_name,
        active=is_active(item),
        created=instant(item.metadata.creation_timestamp) or 0,
        kills=tuple(_kills(item, spec, resized)),
        running=_running(item, spec),
        labels=_shared_labels(tuple(each for each in labels if each[0] not in _ORDINALS)),
        static=is_static(item),
        blocks_drain=constraints.blocks_drain(item),
        uid=item.metadata.uid,
        started=instant(item.status.start_time),
        incidents=tuple(troubles.memory_shortages(item)),
        unhealthy=troubles.back_off(item),
        unready_since=troubles.unready_since(item),
        crashed_again=troubles.crashed_again(item),
        explained_since=troubles.explained_since(item),
        resized=bool(resized),
    )


def _running(item: api.Pod, spec: PodSpec) -> tuple[str, ...]:
    if item.status.phase != "Running":
        return ()
    stopped = {
        status.name
        for status in troubles.statuses(item)
        if status.state and (status.state.waiting or status.state.terminated)
    }
    return tuple(c.name for c in spec.containers if c.role != "init" and c.name not in stopped)


def _kills(item: api.Pod, spec: PodSpec, resized: Mapping[str, int]) -> Iterator[Kill]:
    """`resized` has the time of each container's latest resize of memory."""
    metadata = item.metadata
    for status in troubles.statuses(item):
        # While it waits to be restarted, its last state belongs to the run that is being counted.
        waiting = bool(status.state and status.state.waiting)
        previous = max(0, status.restart_count - (not waiting))
        for state, run in ((status.last_state, previous), (status.state, status.restart_count)):
            if not (state and state.terminated and state.terminated.reason == "OOMKilled"):
                continue
            time = instant(state.terminated.finished_at or metadata.creation_timestamp) or 0
            kill = Kill(metadata.name, metadata.uid, status.name, run, time)
            if resized_since(kill, resized.get(status.name)):
                by_webhook = SIZED_ANNOTATION in (metadata.annotations or {})
                kill = structs.replace(kill, resizes=max(1, metadata.generation - 1) + by_webhook)
            else:
                own = (each.resources for each in spec.containers if each.name == status.name)
                sizes = next(own, Resources())
                if status.resources and status.name in resized:  # the resize may still be pending
                    sizes = _resources(status.resources)
                limit = sizes.limits.memory or spec.resources.limits.memory
                kill = structs.replace(kill, limit=limit, request=sizes.requests.memory)
            yield structs.replace(kill, node=item.spec.node_name)


def _memory_resizes(item: api.Pod) -> dict[str, int]:
    """When each container's memory was last resized in place, by whomever, or soon before."""
    times: dict[str, int] = {}
    if item.metadata.generation == 1 or b'"resize"' not in bytes(item.metadata.managed_fields):
        return times
    for entry in json.decode(item.metadata.managed_fields, type=list[api.Manager]):
        if entry.subresource != "resize":
            continue
        owned = json.decode(entry.fields_v1).get("f:spec", {})
        containers = owned.get("f:containers", {}) | owned.get("f:initContainers", {})
        for key, fields in containers.items():
            if b'"f:memory"' in json.encode(fields):
                name = json.decode(key.removeprefix("k:"))["name"]
                times[name] = max(times.get(name, 0), instant(entry.time) or 0)
    return times


def limit_ranges(item: api.LimitRange) -> Iterable[LimitRange]:
    for limit in item.spec.limits or ():
        if limit.type in ("Container", "Pod"):
            scope: Literal["Container", "Pod"] = "Pod" if limit.type == "Pod" else "Container"
            ratios = {
                resource: Quantity.parse(str(text)).milli_value / 1000
                for resource, text in (limit.max_limit_request_ratio or {}).items()
            }
            yield LimitRange(
                name=item.metadata.name,
                scope=scope,
                minimum=_amounts(limit.min),
                maximum=_amounts(limit.max),
                max_ratio=Amounts.of(ratios.get),
                defaults=Resources(_amounts(limit.default_request), _amounts(limit.default)),
            )


def quota(item: api.Quota) -> Quota:
    def sides(quantities: api.Quantities | None) -> Resources:
        # `cpu` is another name for `requests.cpu`, and a quota may have both.
        named = (_amounts(quantities), _amounts(quantities, "requests."))
        requests = Amounts.of(
            lambda resource: min(
                (amount for each in named if (amount := each[resource]) is not None), default=None
            )
        )
        return Resources(requests, _amounts(quantities, "limits."))

    scopes = tuple(Requirement(scope, "Exists") for scope in item.spec.scopes or ())
    return Quota(
        item.metadata.name,
        sides(item.spec.hard),
        sides(item.status.used),
        scopes + constraints.requirements(item.spec.scope_selector),
    )


def node(item: api.Node) -> Node:
    return Node(
        item.metadata.name,
        _amounts(item.status.allocatable),
        item.metadata.labels or {},
        tuple(Taint(each.key, each.effect, each.value) for each in item.spec.taints or ()),
        constraints.others(item.status.allocatable),
        schedulable=not item.spec.unschedulable and api.node_is_ready(item.status.conditions),
        kept=constraints.is_kept(item),
    )
