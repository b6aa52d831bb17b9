"""Lists the values to change in a manifest, after checking that it matches the report."""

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
    quantity_or_unset,
)
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.heap_flags import for_heap
from trimtab.features.apply.logic.gitops.helm.output import whereabouts
from trimtab.features.apply.logic.gitops.manifests import SCALED_OBJECT, CannotEdit, Manifest
from trimtab.features.apply.logic.gitops.parsing import FieldPath, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import PlainScalar
from trimtab.features.recommend.logic.patches import Edit, Patch, bounds
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.wire.autoscalers import KEDA_MAX_REPLICAS
from trimtab.sizing.cuts import lowest_allowed
from trimtab.sizing.model import Conversion

DesiredValues = dict[FieldPath, str | None]  # only what differs; None removes the field

_IF_STALE = "Deploy or pull what differs, then make a new report."


class ManifestMetric(NamedTuple):
    """Describes one metric of an HPA, or one trigger of a ScaledObject."""

    resource: str
    container: str | None
    target_type: str
    at: FieldPath | None = None  # None where it is implied, or has no form for an AverageValue


def _amount(cache: FileCache, resource: Resource, node: YamlNode) -> float | None:
    try:
        return None if node.value is None else parse_amount(resource, node.text.strip())
    except InputError:
        where = whereabouts(cache, node.parts[-1])
        raise CannotEdit(
            f"The {label(resource)} value {where} is not a quantity. If something fills it in, "
            "change it there."
        ) from None


def for_workload(
    cache: FileCache, manifest: Manifest, patch: Patch, *, from_file: bool
) -> DesiredValues:
    """Lists the sizes and heap flags to change. It raises CannotEdit if the manifest is stale."""
    desired: DesiredValues = {}
    for edit in patch.edits:
        if not edit.new:
            continue
        section = (*patch.template_path, edit.section)
        names = [each.at("name").text for each in manifest.tree.at(*section).items]
        if (count := names.count(edit.row.container)) != 1:
            raise CannotEdit(
                f"The {manifest.kind} {whereabouts(cache, manifest.written)} has {count or 'no'} "
                f"{edit.section} named {edit.row.container}, where the cluster has one. {_IF_STALE}"
            )
        at: FieldPath = (*section, names.index(edit.row.container), "resources")
        desired |= _for_container(cache, manifest, edit, at, from_file=from_file)
        desired |= for_heap(cache, manifest, edit, at[:-1])
    return desired


def _for_container(
    cache: FileCache, manifest: Manifest, edit: Edit, at: FieldPath, *, from_file: bool
) -> DesiredValues:
    desired: DesiredValues = {}
    row = edit.row
    for resource in RESOURCES:
        nodes = {side: manifest.tree.at(*at, side, resource) for side in SIDES}
        amounts = {side: _amount(cache, resource, node) for side, node in nodes.items()}
        unknown = [side for side in SIDES if from_file and row.current[side][resource] is None]
        for side, node in nodes.items():
            written = quantity_or_unset(resource, amounts[side])
            known = [
                quantity_or_unset(resource, each[side][resource])
                for each in (row.declared, row.current, row.recommended)
            ]
            if written not in known and side not in unknown:
                place = whereabouts(cache, node if node.source else manifest.written)
                raise CannotEdit(
                    f"The {label(resource)} {side[:-1]} of {row.container} is {written} "
                    f"{place}, but {known[0]} in the report. {_IF_STALE}"
                )
            if resource in edit.new.get(side, {}) and written != known[2]:
                desired[*at, side, resource] = edit.new[side][resource]
        changed = any((*at, side, resource) in desired for side in SIDES)
        if unknown and changed and (risk := _risk_of(row, resource, amounts)):
            raise CannotEdit(
                f"The {label(resource)} request of {row.container} would {risk}. Give the usage "
                f"file the columns {resource}_request and {resource}_limit, and size it again."
            )
    return desired


def _risk_of(row: Recommendation, resource: Resource, written: dict[Side, float | None]) -> str:
    """Says why a request sized without the manifest's values is unsafe, or returns "" if safe."""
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


def metrics(scaler: Manifest) -> Iterator[ManifestMetric]:
    spec = scaler.tree.at("spec")
    if scaler.kind == SCALED_OBJECT:
        for index, trigger in enumerate(spec.at("triggers").items):
            target_type = trigger.at("metadata", "type").text or trigger.at("metricType").text
            container = trigger.at("metadata", "containerName").text or None
            path = ("spec", "triggers", index)
            yield ManifestMetric(trigger.at("type").text, container, target_type, path)
        return
    if not spec.at("metrics").items:  # autoscaling/v1, or the default of 80%
        yield ManifestMetric("cpu", None, "Utilization")
    for index, metric in enumerate(spec.at("metrics").items):
        for key in ("resource", "containerResource"):
            if (of := metric.at(key)).mapping:
                old = "targetAverageUtilization" in of.mapping
                target_type = "Utilization" if old else of.at("target", "type").text
                at = None if old else ("spec", "metrics", index, key, "target")
                container = of.at("container").text or None
                yield ManifestMetric(of.at("name").text, container, target_type, at)


def for_scaler(cache: FileCache, scaler: Manifest, conversion: Conversion) -> DesiredValues:
    """Lists the changes that give an autoscaler its AverageValue target and any new bounds."""
    resource, percent = conversion.resource, str(conversion.utilization)
    new = as_quantity(resource, conversion.average_value)
    what = f"{scaler.kind} {scaler.name} {whereabouts(cache, scaler.written)}"
    old = as_quantity(resource, (conversion.previous or conversion).average_value)
    done, desired = False, list[DesiredValues]()
    for metric in metrics(scaler):
        if (metric.resource, metric.container) != (resource, conversion.container):
            continue
        if not metric.at:
            raise CannotEdit(
                f"{what} has no metrics in the form of autoscaling/v2, so it cannot take an "
                "AverageValue. Rewrite it in that form, with the same target, and run this again."
            )
        target_type, share, average = _target_fields(scaler, metric.at)
        if metric.target_type == "Utilization" and scaler.tree.at(*share).text == percent:
            desired.append({target_type: "AverageValue", share: None} | {average: new})
        elif metric.target_type == "AverageValue":
            written = quantity_or_unset(
                resource, _amount(cache, resource, scaler.tree.at(*average))
            )
            done |= written == new
            if written == old != new:
                # Without its unit or quotes, a whole number would be no string to KEDA.
                desired.append({average: f"{new}000m" if new.isdigit() else new})
    if not desired and not done:
        target = old if conversion.utilization is None else f"{percent}%"
        raise CannotEdit(
            f"{what} lacks the cluster's {label(resource)} target of {target}. {_IF_STALE}"
        )
    desired.append(_bounds(scaler, conversion, what))
    return {field: value for each in desired for field, value in each.items()}


def _bounds(scaler: Manifest, conversion: Conversion, what: str) -> DesiredValues:
    desired: DesiredValues = {}
    for key, (old, new) in bounds(conversion).items():
        default = str(KEDA_MAX_REPLICAS if key == "maxReplicaCount" else 1)
        written = scaler.tree.at("spec", key).text or default
        if (key, written) == ("minReplicaCount", "0"):  # KEDA then gives its HPA a minimum of 1
            written = "1"
        if written not in (str(old), str(new)):
            raise CannotEdit(
                f"{what} has a {key} of {written}, but {old} in the report. {_IF_STALE}"
            )
        if written != str(new):
            desired["spec", key] = PlainScalar(new)
    return desired


def _target_fields(scaler: Manifest, at: FieldPath) -> tuple[FieldPath, FieldPath, FieldPath]:
    """Returns the paths of a target's type, its percentage and its average value."""
    if scaler.kind != SCALED_OBJECT:
        return (*at, "type"), (*at, "averageUtilization"), (*at, "averageValue")
    legacy, value = (*at, "metadata", "type"), (*at, "metadata", "value")
    return legacy if scaler.tree.at(*legacy).text else (*at, "metricType"), value, value
