"""The Pod that a patched template would give, for the API server to judge in a dry run."""

import copy
from collections.abc import Mapping

from trimtab.base.resources import Resources, as_quantity
from trimtab.cluster.guard.model import Refusal
from trimtab.cluster.guard.plan import Outcome, Step
from trimtab.features.apply.logic.cautions import Caution
from trimtab.features.apply.logic.desired import Left, containers_of, marks, moves
from trimtab.features.apply.model.status import Document, LiveWorkload


def resulting_pod(standing: LiveWorkload, patch: Step) -> Document:
    template, owner = copy.deepcopy(standing.template), standing.workload
    containers = containers_of(template)
    for move in moves(patch):
        container = containers[move.container]
        resources = container["resources"] = container.get("resources") or {}
        amounts = resources[move.side] = resources.get(move.side) or {}
        if move.new is None:
            del amounts[move.resource]
        else:
            amounts[move.resource] = as_quantity(move.resource, move.new)
    spec, given = template["spec"], template.get("metadata") or {}
    claims = standing.holder.body["spec"].get("volumeClaimTemplates") or ()
    volumes = {each["name"]: each for each in spec.get("volumes") or ()}
    for name in (claim["metadata"]["name"] for claim in claims):
        volumes[name] = {"name": name, "persistentVolumeClaim": {"claimName": name}}
    spec["volumes"] = list(volumes.values())
    # It has an owner, since some policies refuse bare pods.
    reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
    metadata = {
        "generateName": f"{owner.name}-",
        "ownerReferences": [{**reference, "uid": owner.uid, "controller": True}],
        **{key: given.get(key) for key in ("labels", "annotations")},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def judge_admitted(patch: Step, sizes: Mapping[str, Resources]) -> list[Caution]:
    """Raises Left if a webhook undoes the whole change: a rollout would achieve nothing."""
    kept = [move.amount_in(sizes) == move.new for move in marks(patch)]
    if not any(kept):
        message = "An admission webhook or policy sets its pods' size, whatever the template says."
        raise Left("overruled", message)
    message = "An admission webhook or policy changes some of the new figures in its pods."
    return [] if all(kept) else [Caution("overruled", message)]


def judge_refused(refusal: Refusal, *, surges: bool) -> list[Caution]:
    """Raises Left unless the refusal says nothing of the pods that its controller would make."""
    if refusal.outcome == Outcome.FORBIDDEN:
        message = "Its new pod was not tried on the API server: that needs `create` on pods."
        return [Caution("skipped-check", message)]
    if refusal.outcome != Outcome.REJECTED:
        raise Left(refusal.outcome, f"Its new pod could not be tried: {refusal.message}")
    # The trial is one pod more than there will be. Quotas have the last word in admission.
    if "exceeded quota" in refusal.message and not surges:
        return []
    raise Left(refusal.outcome, f"The API server would refuse its new pods: {refusal.message}")
