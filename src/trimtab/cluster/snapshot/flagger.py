"""Handles Flagger, which runs production in a copy of the object that people edit.

A Canary owns that copy, NAME-primary, and overwrites its template at each promotion. The edited
object has pods only while a canary is being analysed.
"""

from collections.abc import Iterator

from msgspec import structs

from trimtab.k8s.autoscaling import Autoscaler
from trimtab.k8s.workloads import ObjectReference, Owner, Workload

_SUFFIX = "-primary"


def original_of(key: Owner, owner: ObjectReference | None) -> Owner | None:
    """Returns the key of the workload that a Flagger primary copies, or None for a non-primary."""
    by_flagger = owner and owner.kind == "Canary" and owner.api_version.startswith("flagger.app/")
    if by_flagger and key.name.endswith(_SUFFIX):
        return Owner(key.kind, key.name.removesuffix(_SUFFIX))
    return None


def with_primary(original: Workload, primary: Workload) -> Workload:
    """Combines the edited object's template with the replicas and placement of its primary."""
    remark = (
        f"Flagger copies its template to {primary.key}, whose pods serve production and give "
        "these figures. A change starts a canary."
    )
    # Flagger parks a DaemonSet with a node selector, and relabels the primary's anti-affinity.
    spec = structs.replace(
        original.spec, node_terms=primary.spec.node_terms, anti_affinity=primary.spec.anti_affinity
    )
    return structs.replace(
        original,
        spec=spec,
        replicas=primary.replicas,
        primary=primary.key,
        change_at=f"{original.change_at} {remark}".strip(),
    )


def autoscalers(own: list[Autoscaler], of_primary: list[Autoscaler]) -> Iterator[Autoscaler]:
    """Yields the autoscalers that depend on the workload's requests.

    Flagger's copies of them are left out, since it would overwrite any change to their targets.
    """
    yield from own
    copies = {each.name + _SUFFIX for each in own}
    copies |= {each.scaled_object + _SUFFIX for each in own if each.scaled_object}
    for each in of_primary:
        if each.name in copies or each.scaled_object in copies:
            continue
        if each.scaled_object.endswith(_SUFFIX):  # Flagger pauses the original, so it has no HPA
            original = f"ScaledObject/{each.scaled_object.removesuffix(_SUFFIX)}"
            yield structs.replace(each, owner=original, scaled_object="")
        else:
            yield each
