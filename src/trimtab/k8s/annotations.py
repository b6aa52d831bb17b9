"""TODO"""

from collections.abc import Mapping

from trimtab.k8s.workloads import ANNOTATION_PREFIX

OPT_OUT = f"{ANNOTATION_PREFIX}opt-out"


def opts_out(annotations: Mapping[str, object]) -> bool:
    """Any value but "false" opts out, so that a typing mistake still protects."""
    return str(annotations.get(OPT_OUT, "false")).strip().lower() != "false"


# Each annotation has one value that allows a disruption, so a typing mistake still protects.
_DO_NOT_DISRUPT = {
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
}


def forbids_disruption(annotations: Mapping[str, str]) -> bool:
    return bool(do_not_disrupt_key(annotations))


def do_not_disrupt_key(annotations: Mapping[str, str]) -> str:
    for key, allowed in _DO_NOT_DISRUPT.items():
        if str(annotations.get(key, allowed)).strip().lower() != allowed:
            return key
    return ""


_PRESET = f"{ANNOTATION_PREFIX}preset"
_IN_PRESET = {ANNOTATION_PREFIX + name for name in ("preset", "cpu-risk", "memory-risk", "horizon")}


def layered(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merges the annotations of a Namespace, a template and a workload, or any part of that order.

    Later annotations replace earlier ones, and a later preset replaces the earlier risks. An
    opt-out is never replaced.
    """
    merged: dict[str, str] = {}
    for layer in layers:
        if _PRESET in layer:
            merged = {key: text for key, text in merged.items() if key not in _IN_PRESET}
        merged |= {**layer, OPT_OUT: merged[OPT_OUT]} if opts_out(merged) else layer
    return merged
