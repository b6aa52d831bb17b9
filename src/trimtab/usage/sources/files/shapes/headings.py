"""Finds the columns of an export, whose headings are spelled as its metrics store spells them."""

import re
from collections.abc import Sequence

from trimtab.base.errors import InputError
from trimtab.usage.sources.files.columns import (
    REQUIRED,
    Heading,
    known_heading,
    normalize_heading,
    read_header,
)
from trimtab.usage.sources.files.shapes.labels import describe_metric, names_generated_pod, role_of

# In order of preference. `series` holds a legend or a whole set of labels.
_OTHER_HEADINGS = {
    "time": (
        "datetime",
        "unixtimestamp",
        "ts",
        "@timestamp",
        "unixtime",
        "epoch",
        "endtime",
        "date",
    ),
    "value": ("value", "values", "metricvalue", "val", "usage"),
    "series": ("series", "labels", "legend"),
}
_ONLY_LONG = {"pod", "workload", "container", "series", "metric", "cpu", "memory"}


def is_tidy(cells: Sequence[str]) -> bool:
    """Whether a header has all the columns of trimtab's own format."""
    return {each.name for cell in cells if (each := known_heading(cell))} >= set(REQUIRED)


def count_headings(cells: Sequence[str]) -> int:
    """Scores a line as a header. Beside a time's heading, any cell may be that of a series."""
    known = [each.name for cell in cells if (each := known_heading(cell))]
    has_time = "time" in known or any(
        normalize_heading(c) in _OTHER_HEADINGS["time"] for c in cells
    )
    return 2 * len(known) + has_time * sum(map(bool, cells))


def find_columns(cells: Sequence[str], where: str) -> dict[str, Heading]:
    """Returns the known columns by name. trimtab's own headings go before other spellings."""
    found = {each.name: each for each in read_header(cells, where, required=())}
    taken = {each.position for each in found.values()}
    others = {at: cell for at, cell in enumerate(cells) if at not in taken}
    positions = {normalize_heading(cell): at for at, cell in reversed(others.items())}
    for name, spellings in _OTHER_HEADINGS.items():
        if spelling := next((each for each in spellings if each in positions), None):
            found.setdefault(name, Heading(name, positions[spelling]))
    for at, cell in others.items():
        if role := role_of(cell):
            found.setdefault(role, Heading(role, at))
    if "time" not in found:
        raise InputError(
            f"{where}: no column named time among {', '.join(cells)[:200]!r}; "
            "export the usage over time, and name the column of times 'time'"
        )
    if "name" in positions and found.keys() & {"cpu", "memory"}:
        # `kubectl top` heads its pods with NAME, or with --containers their containers.
        at = positions["name"]
        if not found.keys() & {"pod", "workload"}:
            found["pod"] = Heading("pod", at)
        elif cells[at] == "NAME":
            found.setdefault("container", Heading("container", at))
    if not found.keys() & _ONLY_LONG and (
        "value" not in found or any(map(names_generated_pod, cells))
    ):
        return {"time": found["time"]}
    if "value" not in found:
        found = _metric_columns(others) | found
    return found


def _metric_columns(cells: dict[int, str]) -> dict[str, Heading]:
    """Finds the columns that are named after a metric of usage. A working set is preferred."""
    found: dict[str, Heading] = {}
    for at in sorted(cells, key=lambda at: _preference(cells[at])):
        metric = describe_metric(cells[at])
        if metric.resource and metric.is_usage:
            found.setdefault(metric.resource, Heading(metric.resource, at, metric.scale))
    return found


def _preference(heading: str) -> tuple[bool, bool, bool]:
    """Sorts an interval's highest memory and average CPU before its other statistics."""
    metric, words = describe_metric(heading), re.findall("[a-z]+", heading.lower())
    is_peak = "max" in words or "peak" in words
    return metric.has_cache, is_peak != (metric.resource == "memory"), "sum" in words
