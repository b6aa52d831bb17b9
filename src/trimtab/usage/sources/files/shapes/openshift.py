"""Reads OpenShift's resource optimisation report, which has a row for each container's 15 minutes.

The report's `sum` columns add up series, and its `min` and RSS columns understate usage, so none
of those is read.
"""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.usage.sources.files.columns import SETTINGS, Heading, normalize_heading
from trimtab.usage.sources.files.raw import RawTable
from trimtab.usage.sources.files.shapes.long import read_long
from trimtab.usage.sources.files.shapes.series import FileNote, ShapedFile

_NEEDED = {
    "time": "interval_end",  # a sample of CPU covers the time before it
    "cpu": "cpu_usage_container_avg",
    "memory": "memory_usage_container_max",
}
_COLUMNS = {
    **_NEEDED,
    **{"namespace": "namespace", "pod": "pod", "container": "container_name"},
    **{"workload": "workload", "kind": "workload_type"},
    **{"owner": "owner_name", "owner_kind": "owner_kind"},  # for a pod with no workload
    **{name: f"{name}_container_avg" for name in SETTINGS},
}
_AVERAGED = FileNote(
    "averaged-cpu",
    "The CPU in ",
    " is each interval's average, so bursts much shorter than 15 minutes do not show.",
)


def is_report(cells: Sequence[str]) -> bool:
    names = set(map(normalize_heading, cells))
    return "intervalstart" in names and any("usagecontainer" in each for each in names)


def read_report(raw: RawTable, given: Heading | None, namespace: str) -> ShapedFile:
    positions = {normalize_heading(cell): at for at, cell in enumerate(raw.headings)}
    columns = {
        name: Heading(name, positions[key], 1.0)
        for name, heading in _COLUMNS.items()
        if (key := normalize_heading(heading)) in positions
    }
    if missing := [heading for name, heading in _NEEDED.items() if name not in columns]:
        raise InputError(
            f"{raw.where}: OpenShift's report has no column {', '.join(missing)}; "
            "give the report on containers, with all its columns"
        )
    shaped = read_long(raw, columns, given, namespace)
    return replace(shaped, notes=(*shaped.notes, _AVERAGED))
