"""Tells the user where to change a workload's requests, when a plain patch is not enough."""

from collections.abc import Sequence

from trimtab.base.notes import some_of
from trimtab.k8s.owners import API_VERSIONS, REPLICA_SETS, without_group
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner, Pod

POD_LEVEL = "The pod's own spec.resources decide what it reserves."


def of_pod(pod: Pod) -> str:
    if pod.static:
        return (
            f"It is a static pod: change its manifest on node {pod.node}, "
            "usually in /etc/kubernetes/manifests."
        )
    return (
        "A pod without a controller has no template to patch: change the manifest that it was "
        "made from, and create it again."
    )


def against_patching(kind: str, metadata: api.Metadata) -> str:
    """Returns why a patch to the pod template would be refused or reverted, or "" if neither."""
    owner = f"{each.kind}/{each.name} ({each.api_version})" if (each := metadata.owner) else ""
    if kind == "Job":
        return f"A Job's template cannot be changed: change {owner or 'what creates it'}."
    if owner:
        return f"{owner} owns this {kind} and would revert a patch: change it there."
    if (metadata.labels or {}).get("addonmanager.kubernetes.io/mode") == "Reconcile":
        return "The add-on manager would revert a patch: change the cluster's add-on settings."
    return ""


def after_patching(kind: str, *, on_delete: bool) -> str:
    if on_delete or kind in REPLICA_SETS:
        return f"Patch this {kind}, then replace its pods: it does not do so itself."
    return ""


def of_borrowed_template(source: Owner, users: Sequence[Owner]) -> str:
    if len(users) > 1:
        names = some_of(sorted(each.name for each in users))
        return f"The Rollouts {names} share the template of {source}: set one size for all there."
    return f"The Rollout takes its template from {source}: the change goes there."


def of_job_group(group: Owner) -> str:
    return f"These Jobs share the label {group.name}: change what creates them."


def of_unread_owner(owner: Owner, api_version: str) -> str:
    if owner.kind == "Pod":
        return f"{owner} starts these pods: change the settings that it starts them with."
    if owner.kind in API_VERSIONS:
        return f"{owner} could not be read, so there is no patch: change its template."
    return f"{without_group(owner)} ({api_version}) makes these pods: change it there."


def of_other_containers(names: Sequence[str]) -> str:
    return f"Its pods differ, and the containers {some_of(names)} of the others are not sized."
