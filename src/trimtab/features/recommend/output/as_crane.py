"""Renders `-o crane`: one Recommendation object of crane's API for each workload."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from trimtab.base.output.as_yaml import dump
from trimtab.base.resources import RESOURCES, Resource, as_quantity
from trimtab.base.times import format_time, to_millis
from trimtab.features.recommend.logic import patches
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.output import wording
from trimtab.features.recommend.output.as_patch import compact
from trimtab.k8s.workloads import Target

_GROUP = "analysis.crane.io"
_RULE = "trimtab"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


def render(report: Report) -> str:
    time = format_time(to_millis(report.window.end))
    documents = [
        dump(_recommendation(rows, time)) for rows in patches.by_workload(report.containers)
    ]
    return "".join(f"# {line}\n" for line in wording.warnings(report)) + "---\n".join(documents)


def _recommendation(rows: Sequence[Recommendation], time: str) -> dict[str, Any]:
    first = rows[0]
    itself = Target(first.api_version or "", first.kind, first.workload)
    target = next((row.target for row in rows if row.target), itself)
    labels = {
        "rule-name": _RULE,
        "rule-recommender": "Resource",
        "target-kind": target.kind,
        "target-version": target.api_version.rpartition("/")[2],
        "target-name": target.name,
        "target-namespace": first.namespace,
    }
    reference = {
        "apiVersion": target.api_version,
        "kind": target.kind,
        "namespace": first.namespace,
        "name": target.name,
    }
    return {
        "apiVersion": f"{_GROUP}/v1alpha1",
        "kind": "Recommendation",
        "metadata": {
            "generateName": f"{_RULE}-resource-",
            "namespace": first.namespace,
            # A name may be longer than a label's value.
            "labels": {
                f"{_GROUP}/recommendation-{key}": value
                for key, value in labels.items()
                if _LABEL_VALUE.fullmatch(value)
            },
        },
        "spec": {
            "targetRef": {key: value for key, value in reference.items() if value},
            "type": "Resource",
            "completionStrategy": {"completionStrategyType": "Once"},
            "adoptionType": "Status",
        },
        "status": _status([row for row in rows if row.role != "injected"], time),
    }


def _without_conversions(rows: Sequence[Recommendation]) -> list[Recommendation]:
    """Reverts the row changes that need an HPA conversion, which crane would not make."""
    hpa_resources = {conversion.resource for row in rows for conversion in row.conversions}
    kept = []
    for row in rows:
        sizes, now = row.recommended, row.current
        for resource in hpa_resources:
            sizes = sizes.replace(resource, now.requests[resource], now.limits[resource])
        kept.append(structs.replace(row, recommended=sizes, conversions=()))
    return kept


def _status(rows: Sequence[Recommendation], time: str) -> dict[str, Any]:
    steps = wording.conversions(rows)
    rows = _without_conversions(rows) if steps else rows
    containers = [
        {"containerName": row.container, "target": figures}
        for row in rows
        if (figures := _figures(row))
    ]
    status: dict[str, Any] = {}
    if containers:
        status["recommendedValue"] = dump({"resourceRequest": {"containers": containers}})
    description = patches.where_to_change(rows)
    description += [f"a request stays until you convert, {step}" for step in steps]
    if patch := patches.plan_patch(rows, _with_figures):
        status["recommendedInfo"] = compact(patch.merge())
        status["currentInfo"] = compact(patch.merge(undo=True))
        if patch.custom:
            description.append("patch a custom resource with the command of `-o patch`")
    changed = any(patches.patchable(row) and patches.changed_resources(row) for row in rows)
    status["action"] = "Patch" if changed else "None"
    if description:
        status["description"] = "; ".join(description)
    condition = _condition(rows, ready=bool(containers)) | {"lastTransitionTime": time}
    return status | {"lastUpdateTime": time, "conditions": [condition]}


def _condition(rows: Sequence[Recommendation], *, ready: bool) -> dict[str, str]:
    if ready:
        status, reason, message = "True", "RecommendationReady", "Recommendation is ready"
    else:
        reasons = dict.fromkeys(note.message for row in rows for note in row.notes)
        status, reason = "False", "FailedUpdateRecommendationValue"
        message = "; ".join(reasons) or "there is no usage to go by"
    return {"type": "Ready", "status": status, "reason": reason, "message": message}


def _with_figures(row: Recommendation) -> list[Resource]:
    changed = patches.changed_resources(row)
    return [
        resource
        for resource in RESOURCES
        if resource in changed
        or (wording.has_figure(row, resource) and row.recommended.requests[resource] is not None)
    ]


def _figures(row: Recommendation) -> dict[Resource, str]:
    return {
        resource: as_quantity(resource, amount)
        for resource in _with_figures(row)
        if (amount := row.recommended.requests[resource]) is not None
    }
