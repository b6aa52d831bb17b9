"""Builds the patches that apply and undo the recommendations for a workload and its HPAs."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from trimtab.base.grouping import group_by
from trimtab.base.resources import RESOURCES, SIDES, Resource, Side, as_quantity
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.runtimes.substitution import substituted
from trimtab.k8s.workloads import Target, template_path
from trimtab.sizing.hpa.conversion import is_done, new_settings, stages
from trimtab.sizing.model import Conversion, HeapChange

# The fields for the fewest and the most replicas, by the kind of autoscaler.
REPLICA_FIELDS = {
    "HorizontalPodAutoscaler": ("minReplicas", "maxReplicas"),
    "ScaledObject": ("minReplicaCount", "maxReplicaCount"),
}


class HpaPatch(NamedTuple):
    """Gives one HPA or ScaledObject AverageValue targets and, if it is tuned, new bounds."""

    namespace: str
    target: Target
    conversions: tuple[Conversion, ...]

    def fields(self) -> Iterator[tuple[str, Any, Any]]:
        """Yields each field's JSON pointer, old value and new value. Some fields only identify."""
        for conversion in self.conversions:
            yield from _metric_fields(conversion)
            yield from ((f"/spec/{key}", *values) for key, values in bounds(conversion).items())

    def operations(self, *, undo: bool = False) -> list[dict[str, Any]]:
        """Returns the conversions as a JSON patch, which fails if a metric target has changed."""
        operations = []
        for path, *values in self.fields():
            old, new = reversed(values) if undo else values
            tested = self._can_test(path)
            if tested:
                operations.append({"op": "test", "path": path, "value": old})
            if old != new:
                operations.append(
                    {"op": "replace" if tested else "add", "path": path, "value": new}
                )
        return operations

    def _can_test(self, path: str) -> bool:
        """A ScaledObject may omit its bounds, and spell an AverageValue in several ways."""
        quantities = (
            f"/spec/triggers/{each.index}/metadata/value"
            for each in self.conversions
            if each.utilization is None
        )
        return not (path.endswith("ReplicaCount") or path in quantities)

    def merge(self) -> dict[str, Any] | None:
        """Returns a merge patch that replaces all of spec.metrics, or None if that is unknown."""
        metrics = copy.deepcopy(list(self.conversions[0].metrics))
        if not metrics:
            return None
        spec: dict[str, Any] = {}
        for conversion in self.conversions:
            target = _average_value(conversion.resource, conversion.average_value)
            metrics[conversion.index][_section(conversion)]["target"] = target
            spec |= {key: new for key, (old, new) in bounds(conversion).items() if old != new}
        return {"spec": spec | {"metrics": metrics}}


def hpa_patches(rows: Iterable[Recommendation]) -> Sequence[HpaPatch]:
    found: dict[tuple[str, Target], dict[int, Conversion]] = {}
    for row in rows:
        for each in row.conversions:
            found.setdefault((row.namespace, each.target), {})[each.index] = each
    return [HpaPatch(*key, tuple(each.values())) for key, each in found.items()]


def staged_patches(
    rows: Iterable[Recommendation],
) -> tuple[tuple[HpaPatch, ...], tuple[HpaPatch, ...]]:
    """Returns the HPA patches to apply before a workload's requests change, and those for after."""
    first: list[HpaPatch] = []
    last: list[HpaPatch] = []
    for patch in hpa_patches(rows):
        parts = zip(*map(stages, patch.conversions), strict=True)
        for found, conversions in zip((first, last), parts, strict=True):
            if not all(map(is_done, conversions)):
                found.append(patch._replace(conversions=conversions))
    return tuple(first), tuple(last)


def tuned_change(rows: Iterable[Recommendation]) -> Conversion | None:
    """Returns the change that `autoscale tune` proposes to a workload's HPA, if there is one."""
    return next((each for row in rows for each in row.conversions if each.previous), None)


def bounds(conversion: Conversion) -> dict[str, tuple[int, int]]:
    """Returns a tuned HPA's old and new replica bounds, by the name of their field."""
    if not (old := conversion.previous):
        return {}
    new = new_settings(conversion)
    least, most = REPLICA_FIELDS[conversion.target.kind]
    return {least: (old.min_replicas, new.min_replicas), most: (old.max_replicas, new.max_replicas)}


def _section(conversion: Conversion) -> str:
    return "containerResource" if conversion.container else "resource"


def _average_value(resource: Resource, amount: float) -> dict[str, Any]:
    return {"type": "AverageValue", "averageValue": as_quantity(resource, amount)}


def _metric_fields(conversion: Conversion) -> Iterator[tuple[str, Any, Any]]:
    """Yields the fields that identify an HPA metric, and then those of its target."""
    resource, percent = conversion.resource, conversion.utilization
    new = _average_value(resource, conversion.average_value)
    old = {"type": "Utilization", "averageUtilization": percent}
    if percent is None:
        old = _average_value(resource, (conversion.previous or conversion).average_value)
    changes: list[tuple[str, Any, Any]]
    if conversion.target.kind == "ScaledObject":
        at = f"/spec/triggers/{conversion.index}"
        name, container = f"{at}/type", f"{at}/metadata/containerName"
        goal = f"{at}/metadata/type" if conversion.legacy_type else f"{at}/metricType"
        value = old.get("averageValue", str(percent))
        changes = [
            (goal, old["type"], new["type"]),
            (f"{at}/metadata/value", value, new["averageValue"]),
        ]
    else:
        at = f"/spec/metrics/{conversion.index}/{_section(conversion)}"
        name, container = f"{at}/name", f"{at}/container"
        changes = [(f"{at}/target", old, new)]
    identity = {name: resource, container: conversion.container}
    yield from ((path, value, value) for path, value in identity.items() if value)
    yield from changes


Document = dict[str, Any]
Operations = list[Document]  # a JSON patch
Fields = dict[Side, dict[Resource, str | None]]  # None removes the field
_BUILT_IN_GROUPS = ("", "apps", "batch")


class Edit(NamedTuple):
    """The change to one container of a template. `new` and `old` are empty if there is none."""

    section: str  # containers or initContainers
    list_index: int
    row: Recommendation
    new: Fields
    old: Fields

    @property
    def heap(self) -> tuple[HeapChange, ...]:
        """The heap flags that change together with the container's memory."""
        return heap_changes(self.row) if "memory" in self.new.get("requests", {}) else ()

    def variables(self, *, undo: bool = False) -> list[Document] | None:
        """Returns the variables with their new flags, or None if the report lacks their text."""
        values: dict[str, str | None] = {}
        for change in self.heap:
            place = change.location
            text = values.get(place.variable, place.text)
            new = substituted(text, change.old, change.new)
            if place.field != "env" or not new:
                return None
            values[place.variable] = text if undo else new
        return [{"name": name, "value": value} for name, value in values.items()]

    def without_heap(self) -> "Edit":
        """Returns the edit without the memory figures that are safe only with a new heap."""
        if not self.heap:
            return self
        cpu: list[Resource] = ["cpu"] if "cpu" in self.new["requests"] else []
        return _edit(self.section, self.list_index, self.row, cpu)


class Patch(NamedTuple):
    """The change to one workload's pod template, as a strategic merge or as a JSON patch."""

    namespace: str
    target: Target
    edits: tuple[Edit, ...]  # every container, in the template's order
    first: tuple[HpaPatch, ...] = ()  # the HPA patches to apply before this one
    last: tuple[HpaPatch, ...] = ()  # those to apply once every pod has the new size

    @property
    def custom(self) -> bool:
        """Whether the target is a custom resource, which accepts no strategic merge patch."""
        return self.target.api_version.rpartition("/")[0] not in _BUILT_IN_GROUPS

    @property
    def needs_live_object(self) -> bool:
        """Whether a heap flag can be changed only by reading the rest of its variable first.

        `merge` and `operations` leave that container's memory out, since it is unsafe by itself.
        """
        return any(edit.heap and (self.custom or not edit.variables()) for edit in self.edits)

    @property
    def template_path(self) -> tuple[str, ...]:
        return (*template_path(self.target.kind), "spec")

    def merge(self, *, undo: bool = False, placeholders: bool = False) -> Document:
        """Returns the change as a strategic merge patch or, with `undo`, the patch that reverts it.

        Kustomize moves the containers that a patch names to the front of their list. With
        `placeholders`, those ahead of a changed one are named too, so that nothing moves.
        """
        last = {edit.section: edit.list_index for edit in self.edits if edit.new}
        document: Document = {}
        for edit in (each if each.variables() else each.without_heap() for each in self.edits):
            entry: Document = {"name": edit.row.container}
            if variables := edit.variables(undo=undo):
                entry["env"] = variables
            if edit.new:
                entry["resources"] = edit.old if undo else edit.new
            if edit.new or (placeholders and edit.list_index < last.get(edit.section, 0)):
                document.setdefault(edit.section, []).append(entry)
        for key in reversed(self.template_path):
            document = {key: document}
        return document

    def operations(self, *, undo: bool = False) -> Operations:
        """Returns the change as a JSON patch, which fails if a container's index has changed."""
        operations: Operations = []
        for edit in map(Edit.without_heap, self.edits):
            if edit.new:
                operations.append(self._test_name(edit))
            after, before = (edit.old, edit.new) if undo else (edit.new, edit.old)
            for side, amounts in after.items():
                for resource, amount in amounts.items():
                    path = f"{self._pointer(edit)}/resources/{side}/{resource}"
                    if amount is not None:
                        operations.append({"op": "add", "path": path, "value": amount})
                    elif before[side][resource] is not None:
                        operations.append({"op": "remove", "path": path})
        return operations

    def preparations(self) -> list[Operations]:
        """Returns JSON patches that create the `resources` mappings that `operations` writes into.

        A report cannot tell an absent mapping from one that holds only a GPU, so each patch tests
        that its mapping is absent, and fails harmlessly otherwise.
        """
        return [
            [
                self._test_name(edit),
                {"op": "test", "path": f"{self._pointer(edit)}/{mapping}", "value": None},
                {"op": "add", "path": f"{self._pointer(edit)}/{mapping}", "value": {}},
            ]
            for edit in self.edits
            for mapping in _mappings_that_may_be_absent(edit)
        ]

    def _pointer(self, edit: Edit) -> str:
        return "/".join(("", *self.template_path, edit.section, str(edit.list_index)))

    def _test_name(self, edit: Edit) -> Document:
        return {"op": "test", "path": f"{self._pointer(edit)}/name", "value": edit.row.container}


def by_workload(rows: Iterable[Recommendation]) -> list[list[Recommendation]]:
    """Groups rows by workload, in order of first appearance. Each group is in container order."""
    groups = group_by(rows, lambda row: (row.namespace, row.kind, row.workload))
    return [sorted(group, key=lambda row: row.position) for group in groups.values()]


def changes(row: Recommendation, side: Side, resource: Resource) -> bool:
    """Whether a row changes a request or limit by a millicore or a byte, not just float noise."""
    old, new = row.current[side][resource], row.recommended[side][resource]
    if old is None or new is None or old == new:
        return old != new
    if resource == "cpu":
        return round(old * 1000) != round(new * 1000)
    return math.ceil(old) != math.ceil(new)


def changed_resources(row: Recommendation) -> list[Resource]:
    return [
        resource
        for resource in RESOURCES
        if changes(row, "requests", resource)
        or changes(row, "limits", resource)
        or (resource == "memory" and heap_changes(row))
    ]


def heap_changes(row: Recommendation) -> tuple[HeapChange, ...]:
    """Returns the heap flags that must change in the same write as a row's memory."""
    return row.heap.changes if row.heap else ()


def describe_heap_changes(row: Recommendation) -> list[str]:
    return [f"{each.old} to {each.new} in {each.location}" for each in heap_changes(row)]


def patchable(row: Recommendation) -> bool:
    return row.target is not None and row.role != "injected"


def where_to_change(rows: Iterable[Recommendation]) -> list[str]:
    """Returns the rows' note messages that say how to make the changes that no patch can make."""
    codes = ("change-at", "injected", "quota-full", "order")
    notes = (note for row in rows for note in row.notes if note.code in codes)
    return list(dict.fromkeys(note.message for note in notes))


def plan_patch(
    rows: Sequence[Recommendation],
    written: Callable[[Recommendation], Sequence[Resource]] = changed_resources,
) -> Patch | None:
    """Returns a workload's patch of each row's `written` resources, or None if there are none."""
    edits: list[Edit] = []
    lengths = {"initContainers": 0, "containers": 0}
    for row in sorted(rows, key=lambda row: row.position):
        if row.role == "injected":
            continue
        section = "containers" if row.role == "main" else "initContainers"
        edits.append(_edit(section, lengths[section], row, written(row) if patchable(row) else ()))
        lengths[section] += 1
    for edit in edits:
        if edit.new and edit.row.target:
            return Patch(edit.row.namespace, edit.row.target, tuple(edits), *staged_patches(rows))
    return None


def resize_patch(
    rows: Sequence[Recommendation], written: Callable[[Recommendation], Sequence[Resource]]
) -> Document | None:
    """Returns the strategic merge patch for a pod's resize subresource, or None if it is empty."""
    spec: Document = {}
    for row in rows:
        section = {"main": "containers", "sidecar": "initContainers"}.get(row.role)
        if section and (new := _edit(section, 0, row, written(row)).without_heap().new):
            spec.setdefault(section, []).append({"name": row.container, "resources": new})
    return {"spec": spec} if spec else None


def _edit(
    section: str, list_index: int, row: Recommendation, resources: Sequence[Resource]
) -> Edit:
    edit = Edit(section, list_index, row, {}, {})
    for resource in resources:
        # The request is always written: one that is not declared would follow the new limit.
        sides: list[Side] = ["requests"]
        if changes(row, "limits", resource):
            sides.append("limits")
        for side in sides:
            for fields, source in ((edit.new, row.recommended), (edit.old, row.declared)):
                amount = source[side][resource]
                text = None if amount is None else as_quantity(resource, amount)
                fields.setdefault(side, {})[resource] = text
    return edit


def _mappings_that_may_be_absent(edit: Edit) -> list[str]:
    declared = edit.row.declared
    present = [side for side in SIDES if any(declared[side][r] is not None for r in RESOURCES)]
    mappings = [f"resources/{side}" for side in edit.new if side not in present]
    return ["resources", *mappings] if mappings and not present else mappings
