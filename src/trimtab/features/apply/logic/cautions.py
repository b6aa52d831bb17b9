"""Finds what to warn of before a change: downtime, delayed effects and competing controllers."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from trimtab.base.notes import some_of
from trimtab.base.resources import describe, label
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import Step
from trimtab.features.apply.logic.desired import size_changes
from trimtab.features.apply.model.status import Document, LiveWorkload, OtherControllers
from trimtab.features.recommend.logic.patches import heap_changes
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.workloads import Target, Workload

_UNWATCHED = "trimtab will not be watching then"
_BLOCKERS = {
    "no-pods": f"It has no replicas: the size holds once it is scaled up, and {_UNWATCHED}.",
    "next-run": f"The size holds from its next run, and {_UNWATCHED}.",
    "paused": f"It is paused: its pods change when it is resumed, and {_UNWATCHED}.",
    "on-delete": f"It does not replace its pods: each changes when you do, and {_UNWATCHED}.",
    "partition": "Pods below its partition keep their size until you lower the partition.",
    "steps": "It waits at a step of a rollout, which this change starts again.",
}
# A tool is known by the start of a label, an annotation or a field manager's name.
_TOOLS = {
    "Argo CD": ("argocd.argoproj.io/", "argocd-"),
    "Flux": ("kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/", "kustomize-controller"),
    "Helm": ("meta.helm.sh/", "helm.sh/chart"),
}
_LASTING = (
    "To make it last, write it to your repository with --files DIR, or to the chart's values."
)


class Caution(NamedTuple):
    """A warning about a planned change. It becomes a Remark once its workload is attached."""

    code: str
    message: str
    shortfall: bool = False


def rollout_cautions(
    workload: Workload, live: LiveWorkload, kubectl_flags: Sequence[str]
) -> Iterator[Caution]:
    progress = live.progress
    if workload.primary:
        message = f"This starts a canary. Flagger may then promote it, and {_UNWATCHED}."
        yield Caution("canary", message)
        return
    if progress.blocker:
        yield Caution(progress.blocker, _BLOCKERS[progress.blocker])
    if not progress.rolls:
        return
    if progress.recreates:
        yield Caution("gap", "There will be a gap: with Recreate, all of its pods stop first.")
    elif workload.replicas == 1 and not workload.surges:
        yield Caution("gap", "There will be a gap: its only pod stops before the new one starts.")
    if volumes := sorted({name for pod in live.pods for name in pod.metadata.empty_dirs}):
        message = (
            f"As in any rollout, the new pods start with nothing in emptyDir {some_of(volumes)}."
        )
        yield Caution("empty-dir", f"{message} --mode in-place keeps that data.")
    unready = [pod.name for pod in live.pods if not pod.ready]
    if unready or not progress.finished:
        yield Caution(
            "unsettled",
            "It is already unready or in a rollout, so a crash or a stall will not be put down to "
            "this change.",
        )
    if unready and progress.ordered:
        yield Caution(
            "stuck",
            f"It replaces no pod while one is unready. If that lasts for {some_of(unready)}, run "
            f"`{delete_command(kubectl_flags, workload.namespace, unready[:5])}` after the change.",
        )


def delete_command(kubectl_flags: Sequence[str], namespace: str, pods: Sequence[str]) -> str:
    return shlex.join(["kubectl", "delete", "pod", "-n", namespace, *pods, *kubectl_flags])


def limit_cautions(rows: Mapping[str, Recommendation], steps: Sequence[Step]) -> Iterator[Caution]:
    """Warns of a new memory limit at or below peak usage, which only an edited report asks for."""
    for name, side, resource, _, limit in (
        change for step in steps for change in size_changes(step)
    ):
        # The peak was reached with the old heap, and says nothing about the new one.
        peak = None if heap_changes(rows[name]) else rows[name].usage.memory_max
        if (side, resource) == ("limits", "memory") and limit and peak and limit <= peak:
            yield Caution(
                "below-peak",
                f"The new memory limit of {name} is below its peak of {describe('memory', peak)}, "
                "so it may be killed.",
            )


def addition_cautions(resizes: Sequence[Step]) -> Iterator[Caution]:
    for change in (
        change for step in resizes for change in size_changes(step) if change.old is None
    ):
        yield Caution(
            "no-undo",
            f"Container {change.container} gets its first {label(change.resource)} "
            f"{change.side[:-1]}. A running pod cannot lose one, so neither `undo` nor a rollback "
            "can take that back; with --mode rollout they can.",
        )


def conflict_cautions(
    live: LiveWorkload, steps: Sequence[Step], controllers: OtherControllers
) -> Iterator[Caution]:
    """Warns of Policies and GitOps tools that would revert or override the change."""
    if live.workload.uid in controllers.automated:
        yield Caution(
            "automated",
            "A Policy automates it, so its pods will get the operator's sizes rather than these. "
            "To keep these, set the Policy's mode to Recommend.",
        )
    if tool := managing_tool(live.holder.body):
        effect = "would revert the change"
        if steps[-1].action == "resize":
            effect = "keeps its manifest at the old size"
        yield Caution("managed", f"{tool} manages it, and {effect}. {_LASTING}")
    for ref in (step.target for step in steps):
        scaler = controllers.scalers.get(Target(ref.api_version, ref.kind, ref.name))
        if scaler and (tool := managing_tool(scaler.body)):
            yield Caution(
                "managed",
                f"{tool} manages its {ref.kind}. If it brings the old target back over the "
                f"new request, the workload will scale at another load. {_LASTING}",
            )


def managing_tool(body: Document) -> str:
    """Names the deployment tool or operator that manages an object, or returns "" if none does."""
    metadata = map_at(body, "metadata")
    labels = metadata.get("labels") or {}
    managers = (each.get("manager", "") for each in metadata.get("managedFields") or ())
    keys = [*labels, *(metadata.get("annotations") or ()), *managers]
    for tool, starts in _TOOLS.items():
        if any(key.startswith(starts) for key in keys):
            return tool
    named = str(labels.get("app.kubernetes.io/managed-by", ""))
    if "operator" in named.lower():
        return f"The operator {named}"
    return "Helm" if named == "Helm" else ""
