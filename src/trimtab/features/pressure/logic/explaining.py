"""Why a node is left as it is."""

from collections.abc import Mapping

from msgspec.structs import replace

from trimtab.base.notes import Note, some_of
from trimtab.base.times import format_duration, to_millis
from trimtab.features.pressure.logic.victims import Choice
from trimtab.features.pressure.model import DiskUser, NodeDisk, spell, spell_out

AWAITING_EVICTION = Note("waiting", "Waiting for figures that reflect the last eviction.")
AWAITING_FIGURES = Note("waiting", "Waiting for newer figures, to be sure of who fills it.")
AWAITING_SPACE = Note("waiting", "Waiting for space that a pod has just given up to come back.")
FUTILE = Note(
    "futile",
    "The last eviction gave no space back, so no more pods go until this pressure has ended. "
    "Find what holds the space.",
)
FIGURES_LAG = Note("figures-lag", "Before any eviction, --apply would wait for newer figures.")
FOREIGN_TAINT = Note("foreign-taint", "Its taint was not set by trimtab, so it stays.")
DRY_RUN = Note("dry-run", "Its AdminQoSConfiguration asks for a dry run, so nothing is changed.")


def unjudged(node: NodeDisk, now: int) -> Note:
    if node.verdict == "unknown" or not node.time:
        return Note("no-figures", "Its kubelet gives too little on the image filesystem to judge.")
    age = format_duration(abs(now - to_millis(node.time)), terms=2)
    advice = "check its kubelet and its clock, or raise --max-age"
    return Note("stale", f"Its figures are {age} old, so nothing is done; {advice}.")


def with_pod_details(node: NodeDisk, pods: Mapping[str, DiskUser], choice: Choice) -> NodeDisk:
    detailed = (
        replace(
            each,
            spared=choice.spared.get(each.uid),
            host_paths=pods[each.uid].host_paths if each.uid in pods else (),
        )
        for each in node.pods
    )
    return replace(node, pods=tuple(detailed))


def why_nobody_goes(node: NodeDisk, pods: Mapping[str, DiskUser], choice: Choice) -> list[Note]:
    measure, shortfall = choice.measure, node[choice.measure].shortfall or 0
    if choice.leaving >= shortfall:
        return [Note("waiting", "Pods that are already being deleted will free enough.")]
    needed, at_most = spell_out(measure, shortfall), spell(measure, choice.evictable)
    message = f"Evicting would not help: it is {needed} short, and the pods that may go hold "
    notes = [Note("would-not-help", f"{message}{at_most}.")]
    writers = {
        f"{each.namespace}/{each.name} ({some_of(each.host_paths, 2)})"
        for each in pods.values()
        if each.host_paths and each.active
    }
    if writers:
        message = f"What pods write to a hostPath is not measured: {some_of(sorted(writers), 10)}."
        notes.append(Note("host-paths", message))
    return notes
