"""Turns the seeded clusters into Kubernetes objects."""

from datetime import UTC, datetime

from trimtab.features.rebalance.model import EvictionCandidate, MeasuredNode
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import PodSpec, PodTerm, Selector

from ..fleet.common import Json

METRICS = "metrics.k8s.io"
PRIORITY_CLASS = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 1000,
    "preemptionPolicy": "Never",
}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _quantities(cpu: float, memory: float) -> Json:
    return {"cpu": f"{round(cpu * 1000)}m", "memory": str(int(memory))}


def metrics_definition(plural: str, kind: str, scope: str) -> Json:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{METRICS}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, test only"},
        },
        "spec": {
            "group": METRICS,
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }


def _metrics(kind: str, metadata: Json, **fields: object) -> Json:
    head = {"apiVersion": f"{METRICS}/v1beta1", "kind": kind, "metadata": metadata}
    return head | {"timestamp": _now(), "window": "15s", **fields}


def node_metrics(measured: MeasuredNode) -> Json:
    usage = _quantities(measured.usage.cpu, measured.usage.memory)
    return _metrics("NodeMetrics", {"name": measured.node.name}, usage=usage)


def pod_metrics(item: EvictionCandidate) -> Json:
    containers = [{"name": "app", "usage": _quantities(item.usage.cpu, item.usage.memory)}]
    metadata = {"namespace": item.pod.namespace, "name": item.pod.name}
    return _metrics("PodMetrics", metadata, containers=containers)


def node(item: Node) -> Json:
    size = _quantities(item.allocatable.cpu, item.allocatable.memory) | {"pods": "110"}
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": item.name, "labels": dict(item.labels)},
        "spec": {"taints": [{"key": each.key, "effect": each.effect} for each in item.taints]},
        "status": {"capacity": size, "allocatable": size, "conditions": ready},
    }


def replica_set(item: EvictionCandidate, replicas: int) -> Json:
    template = {"metadata": {"labels": dict(item.pod.labels)}, "spec": _spec(item)}
    selector = {"matchLabels": dict(item.pod.labels)}
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": item.pod.namespace, "name": item.pod.labels["app"]},
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    }


def pod(item: EvictionCandidate, owner_uid: str) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": item.pod.labels["app"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": item.pod.namespace,
            "name": item.pod.name,
            "labels": dict(item.pod.labels),
            "ownerReferences": [owner | {"uid": owner_uid, "controller": True}],
        },
        "spec": _spec(item) | {"nodeName": item.pod.node},
    }


def running() -> Json:
    ready = [{"type": "Ready", "status": "True", "lastTransitionTime": _now()}]
    return {"phase": "Running", "startTime": _now(), "conditions": ready}


def _spec(item: EvictionCandidate) -> Json:
    rules = item.pod.spec
    ports = [int(each.partition("/")[0]) for each in rules.host_ports]
    container = {
        "name": "app",
        "image": "localhost/none",
        "resources": {"requests": _quantities(**item.traits.requests)},
        "ports": [{"containerPort": each, "hostPort": each} for each in ports],
    }
    return {
        "containers": [container],
        "terminationGracePeriodSeconds": 30 if item.traits.overlaps else 0,
        "priorityClassName": "high" if rules.priority else "",
        "tolerations": [{"key": each.key, "operator": each.operator} for each in rules.tolerations],
        "affinity": _affinity(rules),
        "topologySpreadConstraints": [
            {
                "labelSelector": _selector(each.selector),
                "topologyKey": each.topology_key,
                "maxSkew": each.max_skew,
                "whenUnsatisfiable": "DoNotSchedule" if each.required else "ScheduleAnyway",
            }
            for each in rules.spreads
        ],
    }


def _affinity(rules: PodSpec) -> Json:
    required, preferred = (
        f"{strength}DuringSchedulingIgnoredDuringExecution"
        for strength in ("required", "preferred")
    )
    nodes: Json = {
        preferred: [{"weight": w, "preference": _selector(t)} for w, t in rules.preferred_nodes]
    }
    if any(rules.node_terms):
        nodes[required] = {"nodeSelectorTerms": [_selector(term) for term in rules.node_terms]}
    away = {
        required: [_term(term) for term in rules.anti_affinity],
        preferred: [{"weight": -w, "podAffinityTerm": _term(t)} for w, t in rules.preferred_pods],
    }
    return {"nodeAffinity": nodes, "podAntiAffinity": away}


def _term(term: PodTerm) -> Json:
    return {"labelSelector": _selector(term.selector), "topologyKey": term.topology_key}


def _selector(selector: Selector) -> Json:
    clauses = [{"key": e.key, "operator": e.operator, "values": e.values} for e in selector]
    return {"matchExpressions": clauses}
