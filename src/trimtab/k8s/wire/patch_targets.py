"""Where a workload's requests are set, when a patch to its own template is not the whole answer."""

from collections.abc import Sequence

from trimtab.base.notes import some_of
from trimtab.k8s.owners import is_read
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.convert import is_static
from trimtab.k8s.wire.owners import without_group
from trimtab.k8s.workloads import Owner

POD_LEVEL = "The pod's own spec.resources decide what it reserves."


def of_pod(item: api.Pod) -> str:
    if is_static(item):
        return (
            f"It is a static pod: change its manifest on node {item.spec.node_name}, "
            "usually in /etc/kubernetes/manifests."
        )
    return (
        "A pod without a controller has no template to patch: change the manifest that it was "
        "made from, and create it again."
    )


def against_patching(kind: str, metadata: api.Metadata, owner: api.OwnerReference | None) -> str:
    """Empty where a patch would hold."""
    if kind == "Job":
        maker = (
            _full_name(owner.kind, owner.name, owner.api_version) if owner else "what creates it"
        )
        return f"A Job's template cannot be changed: change {maker}."
    if owner:
        operator = _full_name(owner.kind, owner.name, owner.api_version)
        return f"{operator} owns this {kind} and would revert a patch: change it there."
    if (metadata.labels or {}).get("addonmanager.kubernetes.io/mode") == "Reconcile":
        return "The add-on manager would revert a patch: change the cluster's add-on settings."
    return ""


def after_patching(kind: str, spec: api.ControllerSpec) -> str:
    on_delete = spec.update_strategy and spec.update_strategy.type == "OnDelete"
    if on_delete or kind in ("ReplicaSet", "ReplicationController"):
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
    if is_read(owner.kind):
        return f"{owner} could not be read, so there is no patch: change its template."
    return f"{_full_name(*without_group(owner), api_version)} makes these pods: change it there."


def of_other_containers(names: Sequence[str]) -> str:
    return f"Its pods differ, and the containers {some_of(names)} of the others are not sized."


def _full_name(kind: str, name: str, api_version: str) -> str:
    return f"{kind}/{name} ({api_version})"
