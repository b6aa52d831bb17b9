"""Counts the pods that a rollout or a restart disrupts under each PDB. Kubernetes does not."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from trimtab.cluster.guard.logic.fields import map_at, value_at
from trimtab.cluster.guard.logic.protections import template_of
from trimtab.cluster.guard.model import Json, Purpose
from trimtab.k8s.selectors import equalities, matches, selector_of
from trimtab.k8s.wire.pdb import Pdb
from trimtab.k8s.workloads import Selector


class PdbDisruption(NamedTuple):
    """How many pods of one PDB a step would take down, and how many that PDB allows."""

    pdb: str
    pods: int
    allowed: int


def selects(selector: Selector, pod: Json) -> bool:
    return matches(map_at(pod, "metadata", "labels"), selector)


def pod_selector(workload: Json) -> Selector:
    own = selector_of(map_at(workload, "spec", "selector"))
    return own or equalities(map_at(template_of(workload), "metadata", "labels"))


def with_template(workload: Json, holder: Json) -> Json:
    """Adds the template and selector that an Argo Rollout borrows from a Deployment."""
    borrowed = {
        key: value for key, value in holder["spec"].items() if key in ("selector", "template")
    }
    return workload | {"spec": borrowed | map_at(workload, "spec")}


def disruptions(
    target: Json, pods: Sequence[Json], pdbs: Sequence[Pdb], purpose: Purpose
) -> tuple[PdbDisruption, ...]:
    """Counts the pods that a step on `target` would disrupt under each PDB that selects `pods`."""
    is_pod, found = target["kind"] == "Pod", []
    down = int(is_ready(target)) if is_pod else down_at_once(target)
    for pdb in pdbs:
        selector, status = pdb.selector, pdb.status
        if not down or selector is None:
            continue
        if not any(selects(selector, pod) for pod in (pods or [template_of(target)])):
            continue
        unhealthy = status.current_healthy < status.expected_pods
        if purpose == "undo" and unhealthy and not is_pod:
            continue  # the old template may be what makes its pods healthy again
        found.append(PdbDisruption(pdb.metadata.name, down, pdb.allowed))
    return tuple(found)


def is_ready(pod: Json) -> bool:
    conditions = map_at(pod, "status").get("conditions") or ()
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def down_at_once(workload: Json) -> int:
    """Counts the pods that a rollout stops at once. For an unknown kind, it assumes one pod."""
    kind, spec = workload["kind"], map_at(workload, "spec")
    replicas: int = spec.get("replicas", 1)
    if kind == "DaemonSet":
        replicas = map_at(workload, "status").get("desiredNumberScheduled", 1)
    strategy = map_at(spec, "strategy") or map_at(spec, "updateStrategy")
    if kind in ("CronJob", "ReplicaSet", "ReplicationController"):
        return 0
    if strategy.get("type") in ("OnDelete", "Recreate"):
        return replicas if strategy["type"] == "Recreate" else 0
    if kind == "Rollout" and ("canary" in strategy or "blueGreen" in strategy):
        canary = map_at(strategy, "canary")
        if strategy.get("blueGreen") is not None or canary.get("trafficRouting") is not None:
            return 0  # Argo stops the old pods only after it has moved their traffic
        return _down_while_surging(canary, replicas)
    if kind in ("Deployment", "DeploymentConfig"):
        limits = map_at(strategy, "rollingUpdate") or map_at(strategy, "rollingParams")
        return _down_while_surging(limits, replicas)
    if kind == "CloneSet":
        limits = map_at(strategy, "rollingUpdate") or strategy
        unavailable = _pods(limits.get("maxUnavailable", "20%"), replicas)
        if _pods(limits.get("maxSurge", 0), replicas):
            return min(replicas, math.floor(unavailable))
        return min(replicas, math.ceil(unavailable) or 1)
    unavailable = _pods(value_at(strategy, ("rollingUpdate", "maxUnavailable"), 1), replicas)
    return min(replicas, math.ceil(unavailable))


def _down_while_surging(limits: Json, replicas: int) -> int:
    """Applies maxUnavailable and maxSurge as a Deployment and an Argo Rollout's canary do."""
    unavailable, surge = (
        _pods("25%" if limits.get(key) is None else limits[key], replicas)
        for key in ("maxUnavailable", "maxSurge")
    )
    return min(replicas, math.floor(unavailable) or (0 if surge else 1))


def _pods(number_or_share: Any, replicas: int) -> float:
    text = str(number_or_share)
    return int(text[:-1]) * replicas / 100 if text.endswith("%") else int(text)
