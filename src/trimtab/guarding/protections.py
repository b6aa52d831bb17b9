"""What owners have put out of bounds: namespaces, and objects that carry an annotation."""

from collections.abc import Iterable, Mapping

from trimtab.guarding.fields import map_at
from trimtab.model.guard import OPT_OUT, Json, Refusal, Rules
from trimtab.model.plan import Outcome

# Each with its one value that allows a disruption, so that a typing slip still protects.
_DO_NOT_DISRUPT = {
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
}


def template_of(item: Json) -> Json:
    return map_at(item, "spec", "template") or map_at(
        item, "spec", "jobTemplate", "spec", "template"
    )


def check_namespace(namespace: str, rules: Rules) -> None:
    if namespace in rules.protected:
        raise Refusal(
            Outcome.PROTECTED_NAMESPACE,
            f"{namespace} is protected; to change it, add --unprotect {namespace}",
        )


def check_opt_out(items: Iterable[Json]) -> None:
    _check(items, {OPT_OUT: "false"}, Outcome.OPTED_OUT)


def check_do_not_disrupt(items: Iterable[Json]) -> None:
    _check(items, _DO_NOT_DISRUPT, Outcome.DO_NOT_DISRUPT)


def forbids_disruption(annotations: Mapping[str, str]) -> bool:
    return any(
        annotations[key].strip().lower() != _DO_NOT_DISRUPT[key]
        for key in annotations.keys() & _DO_NOT_DISRUPT
    )


def _check(items: Iterable[Json], allowing: dict[str, str], outcome: Outcome) -> None:
    for item in items:
        name = f"{item.get('kind', 'Pod')} {map_at(item, 'metadata').get('name')}"
        for holder, where in ((item, name), (template_of(item), f"the pod template of {name}")):
            annotations = map_at(holder, "metadata", "annotations")
            for key, allowed in allowing.items():
                if str(annotations.get(key, allowed)).strip().lower() != allowed:
                    raise Refusal(outcome, f"{where} has {key}; remove it to allow this")
