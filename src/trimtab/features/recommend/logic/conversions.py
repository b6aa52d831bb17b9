"""Builds the patches that apply and undo the recommendations for a workload and its HPAs."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from trimtab.base.resources import as_quantity
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.workloads import Target
from trimtab.sizing.model import Conversion


class Retarget(NamedTuple):
    """Converts the Utilization targets of one HPA or ScaledObject to AverageValue targets."""

    namespace: str
    target: Target
    conversions: tuple[Conversion, ...]

    def operations(self, *, undo: bool = False) -> list[dict[str, Any]]:
        """Gives a JSON patch, which is refused unless each target is as the report saw it."""
        operations = []
        for conversion in self.conversions:
            identity, changes = _fields(conversion)
            for path, value in identity.items():
                operations.append({"op": "test", "path": path, "value": value})
            for path, values in changes.items():
                old, new = reversed(values) if undo else values
                operations.append({"op": "test", "path": path, "value": old})
                operations.append({"op": "replace", "path": path, "value": new})
        return operations

    def merge(self) -> dict[str, Any] | None:
        """Gives a merge patch, which replaces the whole list of metrics, if that list is known."""
        metrics = copy.deepcopy(list(self.conversions[0].metrics))
        if not metrics:
            return None
        for conversion in self.conversions:
            metrics[conversion.index][_section(conversion)]["target"] = _new_target(conversion)
        return {"spec": {"metrics": metrics}}


def retargets(rows: Iterable[Recommendation]) -> Sequence[Retarget]:
    found: dict[tuple[str, Target], dict[int, Conversion]] = {}
    for row in rows:
        for each in row.conversions:
            found.setdefault((row.namespace, each.target), {})[each.index] = each
    return [Retarget(*key, tuple(each.values())) for key, each in found.items()]


def _section(conversion: Conversion) -> str:
    return "containerResource" if conversion.container else "resource"


def _new_target(conversion: Conversion) -> dict[str, Any]:
    value = as_quantity(conversion.resource, conversion.average_value)
    return {"type": "AverageValue", "averageValue": value}


def _fields(conversion: Conversion) -> tuple[dict[str, Any], dict[str, tuple[Any, Any]]]:
    """Gives, by JSON pointer, the fields that identify the metric and each (old, new) value."""
    new = _new_target(conversion)
    if conversion.target.kind == "ScaledObject":
        at = f"/spec/triggers/{conversion.index}"
        name, container = f"{at}/type", f"{at}/metadata/containerName"
        goal = f"{at}/metadata/type" if conversion.legacy_type else f"{at}/metricType"
        changes: dict[str, tuple[Any, Any]] = {
            goal: ("Utilization", "AverageValue"),
            f"{at}/metadata/value": (str(conversion.utilization), new["averageValue"]),
        }
    else:
        at = f"/spec/metrics/{conversion.index}/{_section(conversion)}"
        name, container = f"{at}/name", f"{at}/container"
        old = {"type": "Utilization", "averageUtilization": conversion.utilization}
        changes = {f"{at}/target": (old, new)}
    identity = {name: conversion.resource, container: conversion.container}
    return {path: value for path, value in identity.items() if value}, changes
