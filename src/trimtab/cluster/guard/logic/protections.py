"""Refuses steps in protected namespaces, and on objects whose annotations forbid them."""

from collections.abc import Iterable, Iterator

from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Json, Outcome, Refusal, Rules
from trimtab.k8s.annotations import OPT_OUT, do_not_disrupt_key, opts_out
from trimtab.k8s.workloads import template_path

_REVISIONS = {"f:deployment.kubernetes.io/revision", "f:rollout.argoproj.io/revision"}


def template_of(item: Json) -> Json:
    """Returns an object's pod template, from where a Job or a CronJob keeps it, or else {}."""
    return map_at(item, *template_path("Job")) or map_at(item, *template_path("CronJob"))


def check_namespace(namespace: str, rules: Rules) -> None:
    if namespace in rules.protected:
        raise Refusal(
            Outcome.PROTECTED_NAMESPACE,
            f"{namespace} is protected; to change it, add --unprotect {namespace}",
        )


def check_opt_out(items: Iterable[Json]) -> None:
    for where, annotations in _annotations(items):
        if opts_out(annotations):
            raise Refusal(Outcome.OPTED_OUT, f"{where} has {OPT_OUT}; remove it to allow this")


def has_copied_opt_out(item: Json) -> bool:
    """Whether a ReplicaSet's opt-out was written by the controller that numbers its revisions.

    That controller copies a Deployment's annotations and never removes them, so a copy may be
    out of date. The Deployment's own annotation decides.
    """
    for entry in map_at(item, "metadata").get("managedFields") or ():
        written = map_at(entry, "fieldsV1", "f:metadata", "f:annotations")
        if f"f:{OPT_OUT}" in written and not _REVISIONS.isdisjoint(written):
            return item.get("kind") == "ReplicaSet"
    return False


def check_do_not_disrupt(items: Iterable[Json]) -> None:
    for where, annotations in _annotations(items):
        if key := do_not_disrupt_key(annotations):
            raise Refusal(Outcome.DO_NOT_DISRUPT, f"{where} has {key}; remove it to allow this")


def _annotations(items: Iterable[Json]) -> Iterator[tuple[str, Json]]:
    """Yields (description, annotations) for each object, its Job template and its pod template."""
    for item in items:
        name = f"{item.get('kind', 'Pod')} {map_at(item, 'metadata').get('name')}"
        for where, holder in (
            (name, item),
            (f"the Job template of {name}", map_at(item, "spec", "jobTemplate")),
            (f"the pod template of {name}", template_of(item)),
        ):
            yield where, map_at(holder, "metadata", "annotations")
