"""Builds the pod that would replace a stopped one, and judges whether the quotas leave it room."""

import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trimtab.base.quantity import Quantity
from trimtab.base.resources import RESOURCES, Resources
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json, Outcome, Refusal
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.pods import all_requests, pod_total, with_resources
from trimtab.k8s.wire import convert, quantities
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import NODE_NAME, Pod, PodSpec, Requirement

# This matches the message of the ResourceQuota admission plugin, which runs after all the others.
_OVER_QUOTA = re.compile(r"exceeded quota: \S+, requested: (\S+), used: ")
_SET_AFTER_CREATION = ("nodeName", "ephemeralContainers", "priority", "overhead")


def pod_from_template(template: Json, holder: Json, owner: Json) -> Json:
    """Builds the Pod that the controller `owner` would create from a template in `holder`."""
    spec, given = template["spec"], template.get("metadata") or {}
    volumes = {each["name"]: each for each in spec.get("volumes") or ()}
    for claim in map_at(holder, "spec").get("volumeClaimTemplates") or ():
        name = claim["metadata"]["name"]
        volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": name}}
    metadata = {
        "generateName": f"{owner['name']}-",
        "ownerReferences": [owner | {"controller": True}],  # some policies refuse bare pods
        **{key: given.get(key) for key in ("labels", "annotations")},
    }
    spec = spec | {"volumes": list(volumes.values())}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def replacement_of(pod: Json, controller: Json) -> Json:
    """Builds the Pod that a controller would create. Without a template, it copies the old pod."""
    template = map_at(controller, "spec", "template")
    if not map_at(template, "spec").get("containers"):
        spec = {key: value for key, value in pod["spec"].items() if key not in _SET_AFTER_CREATION}
        template = {"metadata": pod["metadata"], "spec": spec}
    owner = {key: controller[key] for key in ("apiVersion", "kind")}
    owner |= {key: controller["metadata"][key] for key in ("name", "uid")}
    return pod_from_template(template, controller, owner)


def as_pod(item: Json) -> Pod:
    return convert.pod(api.from_json(item, api.Pod))


def as_likely_admitted(new: Pod, old: Pod) -> Pod:
    """Estimates a new pod as admitted: the old pod, with the amounts that the new one sets.

    That keeps what admission added to the old pod, such as sidecars and a LimitRange's defaults.
    """
    declared = {each.name: each.resources for each in new.spec.containers}

    def merged(own: Resources, before: Resources) -> Resources:
        requests = own.requests.otherwise(own.limits).otherwise(before.requests)
        return Resources(requests, own.limits.otherwise(before.limits))

    sizes = [merged(declared.get(e.name, Resources()), e.resources) for e in old.spec.containers]
    spec = with_resources(old.spec, sizes)
    return replace(old, spec=replace(spec, resources=merged(new.spec.resources, spec.resources)))


def as_scheduled(new: Pod, old: Pod) -> Pod:
    """Adds the rules that a pod gets outside its template: a DaemonSet's pod keeps to its node."""
    is_daemon = old.owner is not None and old.owner.kind == "DaemonSet"
    if not (node := old.node if is_daemon else new.node):
        return new
    terms = ((Requirement(NODE_NAME, "In", (node,)),),)
    return replace(new, spec=replace(new.spec, node_terms=terms, tolerations=old.spec.tolerations))


def requests_more(new: PodSpec, old: PodSpec) -> bool:
    before = all_requests(old)
    return any(amount > before.get(name, 0) for name, amount in all_requests(new).items())


def requested_over_quota(message: str) -> dict[str, float] | None:
    """Parses what a pod asked of the quota that refused it. Another refusal gives None."""
    if not (match := _OVER_QUOTA.search(message)):
        return None
    pairs = (each.partition("=") for each in match[1].split(","))
    return {name: _amount(text) for name, _, text in pairs}


def check_quotas(
    quotas: Iterable[quantities.ResourceQuota],
    new: PodSpec,
    requested: dict[str, float],
    stopped: Sequence[Pod],
) -> None:
    """Refuses unless every quota has room to replace the `stopped` pods once their share is free.

    `requested` holds the amounts of one new pod that the API server has named.
    """
    needs = _quota_usage(new) | requested
    for item in quotas:
        quota, used = quantities.quota(item), item.status.used or {}
        if not quota_covers(quota, new):
            continue
        shares = [_quota_usage(each.spec) for each in stopped if quota_covers(quota, each.spec)]
        for name, hard in (item.status.hard or {}).items():
            if not (need := needs.get(name)):
                continue
            freed = sum(share.get(name, need) for share in shares)
            after = _amount(used.get(name, 0)) - freed + need * len(stopped)
            if round(after, 6) > _amount(hard):
                raise Refusal(
                    Outcome.NOT_ADMITTED,
                    f"its replacement would exceed {name} of the ResourceQuota {quota.name} "
                    f"({used.get(name, 0)} of {hard} is used); raise the quota",
                )


def _quota_usage(spec: PodSpec) -> dict[str, float]:
    """Returns what a pod counts against a quota, under each name that a quota may use."""
    requests = dict.fromkeys(RESOURCES, 0.0) | all_requests(spec)
    return {
        "pods": 1,
        "count/pods": 1,
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{each}": pod_total(spec, "limits", each) or 0 for each in RESOURCES},
    }


def _amount(quantity: object) -> float:
    return float(Quantity.parse(str(quantity)).amount)
