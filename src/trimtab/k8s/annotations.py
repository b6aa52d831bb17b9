"""Reads the annotations that protect a pod or node, and those that hold trimtab's settings."""

from collections.abc import Iterable, Mapping

from trimtab.k8s.workloads import ANNOTATION_PREFIX, Labels

OPT_OUT = f"{ANNOTATION_PREFIX}opt-out"
# On a workload: the requests and limits of its manifest, where that lacks one of a pair.
MANIFEST_RESOURCES = f"{ANNOTATION_PREFIX}manifest-resources"
MIRROR = "kubernetes.io/config.mirror"  # holds the UID by which the kubelet knows a static pod
DESCHEDULER = "descheduler.alpha.kubernetes.io/"
_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
VPA_OBSERVED = "vpaObservedContainers"  # set on a new pod by a VPA that is not Off
# A Pod keeps only these. Others, such as a network plugin's, differ between replicas.
READ_PREFIXES = (
    ANNOTATION_PREFIX,
    DESCHEDULER,
    _AUTOSCALER,
    "karpenter.",
    "kubernetes.io/config.",
    VPA_OBSERVED,
)


def opts_out(annotations: Mapping[str, object]) -> bool:
    """Whether the opt-out annotation is set. Any value but "false" counts, so a typo protects."""
    return str(annotations.get(OPT_OUT, "false")).strip().lower() != "false"


# Each annotation has one value that allows a disruption, so a typing mistake still protects.
_DO_NOT_DISRUPT = {
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
    f"{_AUTOSCALER}safe-to-evict": "true",
}


def do_not_disrupt_key(annotations: Labels) -> str:
    """Returns the Karpenter or Cluster Autoscaler annotation that forbids a disruption, or ""."""
    for key, allowed in _DO_NOT_DISRUPT.items():
        if str(annotations.get(key, allowed)).strip().lower() != allowed:
            return key
    return ""


def blocks_drain(annotations: Labels, host_path_volumes: Iterable[str]) -> bool:
    """Whether the Cluster Autoscaler or Karpenter would keep a node for this pod's sake."""
    return bool(do_not_disrupt_key(annotations) or volumes_to_keep(annotations, host_path_volumes))


def volumes_to_keep(annotations: Labels, volumes: Iterable[str]) -> tuple[str, ...]:
    """Returns the local volumes that the Cluster Autoscaler's annotations do not give up."""
    if annotations.get(f"{_AUTOSCALER}safe-to-evict", "").strip().lower() == "true":
        return ()
    disposable = annotations.get(f"{_AUTOSCALER}safe-to-evict-local-volumes", "").split(",")
    return tuple(name for name in volumes if name not in disposable)


def forbids_scale_down(annotations: Labels) -> bool:
    """Whether a node's own annotations forbid an autoscaler to remove it."""
    disabled = annotations.get(f"{_AUTOSCALER}scale-down-disabled") == "true"
    return disabled or bool(do_not_disrupt_key(annotations))


def is_static(annotations: Labels) -> bool:
    """Whether the kubelet runs this pod from a file or URL, so that no eviction can move it."""
    return MIRROR in annotations or annotations.get("kubernetes.io/config.source", "api") != "api"


_PRESET = f"{ANNOTATION_PREFIX}preset"
_IN_PRESET = {ANNOTATION_PREFIX + name for name in ("preset", "cpu-risk", "memory-risk", "horizon")}


def layered(*layers: Labels) -> dict[str, str]:
    """Merges sets of annotations, given in the order Namespace, pod template, workload.

    Later annotations replace earlier ones, and a later preset replaces the earlier risks. An
    opt-out is never replaced.
    """
    merged: dict[str, str] = {}
    for layer in layers:
        if _PRESET in layer:
            merged = {key: text for key, text in merged.items() if key not in _IN_PRESET}
        merged |= {**layer, OPT_OUT: merged[OPT_OUT]} if opts_out(merged) else layer
    return merged


def own_annotations(*layers: Labels | None) -> dict[str, str]:
    """Merges annotations as `layered` does, and keeps only trimtab's."""
    merged = layered(*filter(None, layers))
    return {key: text for key, text in merged.items() if key.startswith(ANNOTATION_PREFIX)}
