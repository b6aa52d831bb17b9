"""Renders `-o patch`: a YAML document and a kubectl command for each workload that changes."""

import json
import shlex
from collections.abc import Iterable, Sequence

from trimtab.base.output.as_yaml import dump
from trimtab.base.output.kubectl import KubectlTarget
from trimtab.base.output.text import name, printable
from trimtab.base.resources import RESOURCES, SIDES
from trimtab.features.recommend.logic.hpa import describe_conversion
from trimtab.features.recommend.logic.patches import (
    HpaPatch,
    Patch,
    by_workload,
    changed_resources,
    changes,
    describe_heap_changes,
    hpa_patches,
    patchable,
    plan_patch,
    staged_patches,
    tuned_change,
    where_to_change,
)
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import wording
from trimtab.features.recommend.output.heap_command import jq_program
from trimtab.k8s.workloads import Target
from trimtab.sizing.hpa.conversion import is_done

_USAGE = (
    "These are patches, not manifests: do not `kubectl apply` them. Run a document's command,",
    "give the file to Kustomize, or save one document as F and run `{}`.",
)
_LATER = "After the rollout, change"
_WAIT = "Once every pod has the new size:"
_NO_CONTEXT = "This report has no context to name, so commands run on kubectl's current context."


class WorkloadPatch:
    """One workload's patch, with the texts of it that `-o patch` and the HTML page both show."""

    def __init__(self, report: Report, rows: Sequence[Recommendation]) -> None:
        self.report, self.rows, self.kubectl = report, rows, kubectl_for(report)
        self.planned = patch = plan_patch(rows)
        self.cautions = _cautions(patch) if patch else []
        self.commands = _commands(patch, self.kubectl) if patch else []
        # The YAML of its HPA conversions and then its own, where they can be merge patches.
        self.manifests = _manifests(patch) if patch and _has_documents(patch) else []
        self.hpa_only = _hpa_only(rows)
        # The description and the command of each HPA to convert, if no patch does that.
        self.manual_conversions = [
            (" ".join(_conversion_steps([each])), _conversion_command(each, self.kubectl))
            for each in (() if patch else staged_patches(rows)[0])
        ]


def workload_patches(report: Report) -> list[WorkloadPatch]:
    return [WorkloadPatch(report, rows) for rows in by_workload(report.containers)]


def render(report: Report) -> str:
    workloads = workload_patches(report)
    return "\n".join(block for block in (heading(report, workloads), *blocks(workloads)) if block)


def heading(report: Report, workloads: Sequence[WorkloadPatch]) -> str:
    """Returns the comment that opens a file of patches: what they are for, and how to use them."""
    patches = [each for each in workloads if each.planned]
    hpa_only = [hpa for each in workloads for hpa in each.hpa_only]
    kubectl = kubectl_for(report)
    lines = [f"Patches for {wording.source(report)}", wording.basis(report)]
    lines += wording.warnings(report)
    if not report.complete:
        lines += [note.message for note in report.notes]
    if any(each.manifests for each in patches) or any(each.merge() for each in hpa_only):
        from_file = kubectl.command("patch", "-f", "F", "--patch-file", "F")
        lines += [line.format(from_file) for line in _USAGE]
    elif not (patches or hpa_only):
        lines.append("There is nothing to patch.")
    if not kubectl.flags and (patches or any(hpa_patches(each.rows) for each in workloads)):
        lines.append(_NO_CONTEXT)
    return _comment(lines)


def blocks(workloads: Sequence[WorkloadPatch]) -> tuple[str, str]:
    """Returns the workloads' YAML documents, and the comments on changes that have no document."""
    patches = [(each.planned, each) for each in workloads if each.planned]
    documents = [e for patch, texts in patches if texts.manifests for e in _documents(patch, texts)]
    hpa_only = [(hpa, each.kubectl) for each in workloads for hpa in each.hpa_only]
    documents += [_hpa_alone(hpa, kubectl) for hpa, kubectl in hpa_only if hpa.merge()]
    comments = [
        *(_commands_only(patch, texts) for patch, texts in patches if not texts.manifests),
        *(_hpa_alone(hpa, kubectl) for hpa, kubectl in hpa_only if not hpa.merge()),
        *map(_manual_changes, workloads),
    ]
    return "---\n".join(documents), "\n".join(comment for comment in comments if comment)


def compact(patch: object) -> str:
    return json.dumps(patch, separators=(",", ":"))


def kubectl_for(report: Report) -> KubectlTarget:
    """Returns the context and kubeconfig for a report's commands. The demo and a file have none."""
    cluster = report.cluster
    if cluster.source in ("demo", "file"):
        return KubectlTarget()
    return KubectlTarget(cluster.name, cluster.kubeconfig)


def _commands(patch: Patch, kubectl: KubectlTarget) -> list[str]:
    """Returns the kubectl commands that apply a patch, in the order in which to run them.

    All but the last add a mapping that a JSON patch needs, and fail harmlessly if it exists. The
    last changes the requests only if the HPA conversions that they depend on succeed. Where kubectl
    can wait for the rollout, it then makes the rest of a tuned HPA's change.
    """
    bodies = [*patch.preparations(), patch.operations()] if patch.custom else [patch.merge()]
    *preparations, last = (_command(patch.namespace, patch.target, b, kubectl) for b in bodies)
    if patch.needs_live_object:
        preparations, last = [], _heap_command(patch, kubectl)
    conversions = (_conversion_command(each, kubectl) for each in patch.first)
    chain = [*conversions, last]
    if patch.last and _can_wait(patch):
        workload = f"{patch.target.kind.lower()}/{patch.target.name}"
        chain.append(kubectl.command("rollout", "status", workload, "-n", patch.namespace))
        chain += (_conversion_command(each, kubectl) for each in patch.last)
    return [*preparations, " && ".join(chain)]


def _heap_command(patch: Patch, kubectl: KubectlTarget) -> str:
    """Returns a command that changes the heap flags in the live values, and the sizes with them."""
    target = patch.target
    kind = target.kind.lower() + f".{target.api_version.partition('/')[0]}" * patch.custom
    where = [f"{kind}/{target.name}", "-n", patch.namespace]
    read = kubectl.command("get", *where, "-o", "json")
    write = kubectl.command("patch", *where, "--type", "merge", "--patch-file", "/dev/stdin")
    return f"{read} | {shlex.join(['jq', '-c', jq_program(patch)])} | {write}"


def _can_wait(patch: Patch) -> bool:
    """Tells whether `kubectl rollout status` waits for all of a workload's pods.

    It does not for a custom resource, nor for those below a StatefulSet's partition.
    """
    return patch.target.kind == "Deployment" and not patch.custom


def _later_commands(last: Sequence[HpaPatch], kubectl: KubectlTarget) -> list[str]:
    return [_WAIT, *(_conversion_command(each, kubectl) for each in last)] if last else []


def _hpa_only(rows: Sequence[Recommendation]) -> Sequence[HpaPatch]:
    """Returns the patch of a tuned HPA whose workload stays as it is."""
    alone = tuned_change(rows) and not any(map(changed_resources, rows))
    return hpa_patches(rows) if alone else ()


def _hpa_alone(patch: HpaPatch, kubectl: KubectlTarget) -> str:
    comment = _comment([*_conversion_steps([patch], "Change"), _conversion_command(patch, kubectl)])
    body = patch.merge()
    return comment + (_manifest(patch.namespace, patch.target, body) if body else "")


def _has_documents(patch: Patch) -> bool:
    """Tells whether a patch and its HPA conversions can be written as YAML merge patches.

    Those for a custom resource cannot, because a merge would replace a whole list.
    """
    if patch.needs_live_object:
        return False
    return not patch.custom and all(each.merge() for each in (*patch.first, *patch.last))


def _cautions(patch: Patch) -> list[str]:
    """Returns the warnings to show above a patch: provisional figures, heaps and HPAs."""
    thin = [name(edit.row.container) for edit in patch.edits if edit.new and edit.row.provisional]
    provisional = (
        [f"Provisional, since the evidence is not complete: {', '.join(thin)}"] if thin else []
    )
    heaps = [
        printable(f"The heap of {name(edit.row.container)} changes too: {each}.")
        for edit in patch.edits
        if edit.heap
        for each in describe_heap_changes(edit.row)
    ]
    return (
        provisional + heaps + _conversion_steps(patch.first) + _conversion_steps(patch.last, _LATER)
    )


def _conversion_steps(patches: Iterable[HpaPatch], verb: str = "") -> list[str]:
    conversions = (c for each in patches for c in each.conversions if not is_done(c))
    return [
        printable(
            f"{verb or ('First change' if each.previous else 'First convert')} "
            f"{describe_conversion(each)}."
        )
        for each in conversions
    ]


def _manifest(namespace: str, target: Target, body: dict[str, object]) -> str:
    metadata = {"name": target.name, "namespace": namespace}
    return dump(
        {"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata} | body
    )


def _hpa_manifests(patches: Iterable[HpaPatch]) -> list[str]:
    return [_manifest(each.namespace, each.target, each.merge() or {}) for each in patches]


def _manifests(patch: Patch) -> list[str]:
    own = _manifest(patch.namespace, patch.target, patch.merge(placeholders=True))
    return [*_hpa_manifests(patch.first), own]


def _documents(patch: Patch, texts: WorkloadPatch) -> list[str]:
    opening, *rest = texts.manifests
    after = _comment(["Only after the document above, whose command also makes this change."])
    before = _comment([*texts.cautions, *texts.commands])
    wait = _comment(
        ["Only once every pod has the new size. The command above waits, and makes this change."]
        if _can_wait(patch)
        else _later_commands(patch.last, texts.kubectl)
    )
    last = (wait + each for each in _hpa_manifests(patch.last))
    return [before + opening, *(after + each for each in rest), *last]


def _commands_only(patch: Patch, texts: WorkloadPatch) -> str:
    target = patch.target
    why = "is a custom resource" if patch.custom else "is scaled through a custom resource"
    if patch.needs_live_object:
        why = "has a heap flag among text that a report never holds, so its command needs jq"
    lines = [f"{target.kind} {patch.namespace}/{target.name} {why}: no document."]
    lines += texts.cautions
    *preparations, last = texts.commands
    if preparations:
        lines.append("First make room for the figures. Where there is room, these are refused:")
        lines += [*preparations, "Then:"]
    later = () if _can_wait(patch) else patch.last
    return _comment([*lines, last, *_later_commands(later, texts.kubectl)])


def _conversion_command(retarget: HpaPatch, kubectl: KubectlTarget) -> str:
    return _command(retarget.namespace, retarget.target, retarget.operations(), kubectl)


def _command(namespace: str, target: Target, body: object, kubectl: KubectlTarget) -> str:
    kind, options = target.kind.lower(), []
    if isinstance(body, list):
        # With its group, since several projects have a Rollout or a StatefulSet.
        kind, options = f"{kind}.{target.api_version.partition('/')[0]}", ["--type", "json"]
    where = [f"{kind}/{target.name}", "-n", namespace]
    return kubectl.command("patch", *where, *options, "-p", compact(body))


def _manual_changes(workload: WorkloadPatch) -> str:
    rows = [row for row in workload.rows if not patchable(row) and changed_resources(row)]
    if not rows:
        return ""
    report, first = workload.report, [line for step in workload.manual_conversions for line in step]
    last = () if workload.planned else staged_patches(workload.rows)[1]
    lines = [f"No patch for {wording.kind_and_name(rows[0])} in {name(rows[0].namespace)}:"]
    lines += [f"  {line}" for line in first or _conversion_steps(staged_patches(rows)[0])]
    for row in rows:
        figures = [
            f"{side}.{resource} {wording.change(report, row, side, resource)}".replace("→", "->")
            for side in SIDES
            for resource in RESOURCES
            if changes(row, side, resource)
        ]
        figures += describe_heap_changes(row)
        lines.append(f"  {name(row.container)}: {', '.join(figures)}")
    lines += [f"  {message}" for message in where_to_change(rows)]
    lines += [f"  {line}" for line in _later_commands(last, workload.kubectl)]
    return _comment(lines)


def _comment(lines: Iterable[str]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)
