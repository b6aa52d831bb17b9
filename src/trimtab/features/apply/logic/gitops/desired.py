"""The values that a workload's manifests should have, once they prove to be the cluster's."""

from collections.abc import Iterator
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.resources import (
    RESOURCES,
    SIDES,
    Resource,
    Side,
    as_quantity,
    label,
    parse_amount,
    spelled,
)
from trimtab.features.apply.logic.gitops.library import Library
from trimtab.features.apply.logic.gitops.nodes import Left, Node, Route
from trimtab.features.apply.logic.gitops.objects import SCALED_OBJECT, Manifest
from trimtab.features.recommend.logic.patches import Edit, Patch
from trimtab.features.recommend.model.report import Recommendation
from trimtab.sizing.model import Conversion
from trimtab.sizing.trust import lowest_allowed

Wishes = dict[Route, str | None]  # only what differs; None removes the field

_STALE = "Deploy or pull what differs, then make a new report."


class Metric(NamedTuple):
    """A CPU or memory target of an HPA or a ScaledObject."""

    resource: str
    container: str | None
    goal: str
    at: Route | None = None  # None where it is implied, or has no form for an AverageValue


def _amount(library: Library, resource: Resource, node: Node) -> float | None:
    try:
        return None if node.value is None else parse_amount(resource, node.text.strip())
    except InputError:
        where = library.place(node.parts[-1])
        raise Left(
            f"The {label(resource)} value at {where} is not a quantity. If something fills it in, "
            "change it there."
        ) from None


def for_workload(library: Library, manifest: Manifest, patch: Patch, *, blind: bool) -> Wishes:
    wishes: Wishes = {}
    for edit in patch.edits:
        if not edit.new:
            continue
        section = (*patch.template_path, edit.section)
        names = [each.at("name").text for each in manifest.tree.at(*section).items]
        if (count := names.count(edit.row.container)) != 1:
            raise Left(
                f"{library.place(manifest.written)} has {count or 'no'} {edit.section} named "
                f"{edit.row.container}, where the cluster has one. {_STALE}"
            )
        at: Route = (*section, names.index(edit.row.container), "resources")
        wishes |= _for_container(library, manifest, edit, at, blind=blind)
    return wishes


def _for_container(
    library: Library, manifest: Manifest, edit: Edit, at: Route, *, blind: bool
) -> Wishes:
    wishes: Wishes = {}
    row = edit.row
    for resource in RESOURCES:
        nodes = {side: manifest.tree.at(*at, side, resource) for side in SIDES}
        amounts = {side: _amount(library, resource, node) for side, node in nodes.items()}
        unknown = [side for side in SIDES if blind and row.current[side][resource] is None]
        for side, node in nodes.items():
            written = spelled(resource, amounts[side])
            known = [
                spelled(resource, each[side][resource])
                for each in (row.declared, row.current, row.recommended)
            ]
            if written not in known and side not in unknown:
                place = library.place(node if node.source else manifest.written)
                raise Left(
                    f"The {label(resource)} {side[:-1]} of {row.container} is {written} at "
                    f"{place}, but {known[0]} in the report. {_STALE}"
                )
            if resource in edit.new.get(side, {}) and written != known[2]:
                wishes[*at, side, resource] = edit.new[side][resource]
        moves = any((*at, side, resource) in wishes for side in SIDES)
        if unknown and moves and (harm := _harm(row, resource, amounts)):
            raise Left(
                f"The {label(resource)} request of {row.container} would {harm}. Give the usage "
                f"file the columns {resource}_request and {resource}_limit, and size it again."
            )
    return wishes


def _harm(row: Recommendation, resource: Resource, written: dict[Side, float | None]) -> str:
    """What sizing would have avoided, had a usage file told it of these amounts."""
    limit = written["limits"]
    request = written["requests"] or limit
    new_request = row.recommended.requests[resource] or 0
    new_limit = row.recommended.limits[resource] or limit
    if new_limit and new_request > new_limit:
        return "be above its limit"
    if limit and request == limit and new_request != new_limit:
        return "no longer equal its limit, which may change the pod's QoS class"
    # The report may have been edited, so a provisional row without a reason lowers nothing.
    least = lowest_allowed(row.notes, resource, request or 0) or request
    if row.provisional and least and new_request < least:
        return "be lowered on too little history"
    return ""


def metrics(scaler: Manifest) -> Iterator[Metric]:
    spec = scaler.tree.at("spec")
    if scaler.kind == SCALED_OBJECT:
        for index, trigger in enumerate(spec.at("triggers").items):
            goal = trigger.at("metadata", "type").text or trigger.at("metricType").text
            container = trigger.at("metadata", "containerName").text or None
            yield Metric(trigger.at("type").text, container, goal, ("spec", "triggers", index))
        return
    if not spec.at("metrics").items:  # autoscaling/v1, or the default of 80%
        yield Metric("cpu", None, "Utilization")
    for index, metric in enumerate(spec.at("metrics").items):
        for key in ("resource", "containerResource"):
            if (of := metric.at(key)).mapping:
                old = "targetAverageUtilization" in of.mapping
                goal = "Utilization" if old else of.at("target", "type").text
                at = None if old else ("spec", "metrics", index, key, "target")
                yield Metric(of.at("name").text, of.at("container").text or None, goal, at)


def for_scaler(library: Library, scaler: Manifest, conversion: Conversion) -> Wishes:
    resource, percent = conversion.resource, str(conversion.utilization)
    new = as_quantity(resource, conversion.average_value)
    what = f"{scaler.kind} {scaler.name} at {library.place(scaler.written)}"
    done, wishes = False, list[Wishes]()
    for metric in metrics(scaler):
        if (metric.resource, metric.container) != (resource, conversion.container):
            continue
        if not metric.at:
            raise Left(
                f"{what} has no metrics in the form of autoscaling/v2, so it cannot take an "
                "AverageValue. Rewrite it in that form, with the same target, and run this again."
            )
        goal, share, average = _fields(scaler, metric.at)
        if metric.goal == "Utilization" and scaler.tree.at(*share).text == percent:
            wishes.append({goal: "AverageValue", share: None} | {average: new})
        elif metric.goal == "AverageValue":
            written = _amount(library, resource, scaler.tree.at(*average))
            done |= spelled(resource, written) == new
    if not wishes and not done:
        raise Left(f"{what} lacks the cluster's {label(resource)} target of {percent}%. {_STALE}")
    return {route: value for each in wishes for route, value in each.items()}


def _fields(scaler: Manifest, at: Route) -> tuple[Route, Route, Route]:
    """Where the kind of target is, its percentage, and its average value."""
    if scaler.kind != SCALED_OBJECT:
        return (*at, "type"), (*at, "averageUtilization"), (*at, "averageValue")
    legacy, value = (*at, "metadata", "type"), (*at, "metadata", "value")
    return legacy if scaler.tree.at(*legacy).text else (*at, "metricType"), value, value
