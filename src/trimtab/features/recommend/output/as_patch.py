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


def render(report: Report) -> str:
    documents, comments = _blocks(report, by_workload(report.containers))
    return "\n".join(block for block in (heading(report), documents, comments) if block)


def heading(report: Report) -> str:
    """Returns the comment that opens a file of patches: what they are for, and how to use them."""
    workloads = by_workload(report.containers)
    patches = [patch for rows in workloads if (patch := plan_patch(rows))]
    hpa_only = [each for rows in workloads for each in _hpa_only(rows)]
    kubectl = kubectl_for(report)
    lines = [f"Patches for {wording.source(report)}", wording.basis(report)]
    lines += wording.warnings(report)
    if not report.complete:
        lines += [note.message for note in report.notes]
    if any(map(has_documents, patches)) or any(each.merge() for each in hpa_only):
        from_file = kubectl.command("patch", "-f", "F", "--patch-file", "F")
        lines += [line.format(from_file) for line in _USAGE]
    elif not (patches or hpa_only):
        lines.append("There is nothing to patch.")
    if not kubectl.flags and (patches or any(map(hpa_patches, workloads))):
        lines.append(_NO_CONTEXT)
    return _comment(lines)


def for_workload(report: Report, rows: Sequence[Recommendation]) -> tuple[str, str]:
    """Returns one workload's YAML documents, and the comments on changes that have no document."""
    return _blocks(report, [rows])


def _blocks(report: Report, workloads: Sequence[Sequence[Recommendation]]) -> tuple[str, str]:
    patches = [patch for rows in workloads if (patch := plan_patch(rows))]
    kubectl = kubectl_for(report)
    documents = [e for patch in patches if has_documents(patch) for e in _documents(patch, kubectl)]
    hpa_only = [each for rows in workloads for each in _hpa_only(rows)]
    documents += [_hpa_alone(each, kubectl) for each in hpa_only if each.merge()]
    comments = [
        *(_commands_only(patch, kubectl) for patch in patches if not has_documents(patch)),
        *(_hpa_alone(each, kubectl) for each in hpa_only if not each.merge()),
        *(_manual_changes(report, rows) for rows in workloads),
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


def commands(patch: Patch, kubectl: KubectlTarget) -> list[str]:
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


def has_documents(patch: Patch) -> bool:
    """Tells whether a patch and its HPA conversions can be written as YAML merge patches.

    Those for a custom resource cannot, because a merge would replace a whole list.
    """
    if patch.needs_live_object:
        return False
    return not patch.custom and all(each.merge() for each in (*patch.first, *patch.last))


def document(patch: Patch) -> str:
    """Returns the YAML of a patch's HPA conversions and then its own. It needs `has_documents`."""
    return "---\n".join(_manifests(patch))


def cautions(patch: Patch) -> list[str]:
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


def _documents(patch: Patch, kubectl: KubectlTarget) -> list[str]:
    opening, *rest = _manifests(patch)
    after = _comment(["Only after the document above, whose command also makes this change."])
    before = _comment([*cautions(patch), *commands(patch, kubectl)])
    wait = _comment(
        ["Only once every pod has the new size. The command above waits, and makes this change."]
        if _can_wait(patch)
        else _later_commands(patch.last, kubectl)
    )
    last = (wait + each for each in _hpa_manifests(patch.last))
    return [before + opening, *(after + each for each in rest), *last]


def _commands_only(patch: Patch, kubectl: KubectlTarget) -> str:
    target = patch.target
    why = "is a custom resource" if patch.custom else "is scaled through a custom resource"
    if patch.needs_live_object:
        why = "has a heap flag among text that a report never holds, so its command needs jq"
    lines = [f"{target.kind} {patch.namespace}/{target.name} {why}: no document."]
    lines += cautions(patch)
    *preparations, last = commands(patch, kubectl)
    if preparations:
        lines.append("First make room for the figures. Where there is room, these are refused:")
        lines += [*preparations, "Then:"]
    later = () if _can_wait(patch) else patch.last
    return _comment([*lines, last, *_later_commands(later, kubectl)])


def _conversion_command(retarget: HpaPatch, kubectl: KubectlTarget) -> str:
    return _command(retarget.namespace, retarget.target, retarget.operations(), kubectl)


def _command(namespace: str, target: Target, body: object, kubectl: KubectlTarget) -> str:
    kind, options = target.kind.lower(), []
    if isinstance(body, list):
        # With its group, since several projects have a Rollout or a StatefulSet.
        kind, options = f"{kind}.{target.api_version.partition('/')[0]}", ["--type", "json"]
    where = [f"{kind}/{target.name}", "-n", namespace]
    return kubectl.command("patch", *where, *options, "-p", compact(body))


def manual_conversions(
    rows: Sequence[Recommendation], kubectl: KubectlTarget
) -> list[tuple[str, str]]:
    """Returns (description, kubectl command) for each HPA to convert, if no patch does that."""
    first = () if plan_patch(rows) else staged_patches(rows)[0]
    return [
        (" ".join(_conversion_steps([each])), _conversion_command(each, kubectl)) for each in first
    ]


def _manual_changes(report: Report, rows: Sequence[Recommendation]) -> str:
    first = [line for step in manual_conversions(rows, kubectl_for(report)) for line in step]
    last = () if plan_patch(rows) else staged_patches(rows)[1]
    rows = [row for row in rows if not patchable(row) and changed_resources(row)]
    if not rows:
        return ""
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
    lines += [f"  {line}" for line in _later_commands(last, kubectl_for(report))]
    return _comment(lines)


def _comment(lines: Iterable[str]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)
