"""Reads a table with a sample in each row, such as the saved result of a Prometheus query."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES
from trimtab.base.series import Ints
from trimtab.usage.sources.files import rows
from trimtab.usage.sources.files.columns import AMOUNTS, NAMES, Heading, Table, as_numpy, height
from trimtab.usage.sources.files.raw import RawTable
from trimtab.usage.sources.files.shapes.labels import (
    SeriesLabels,
    describe_metric,
    is_counter_name,
    read_legend,
)
from trimtab.usage.sources.files.shapes.series import (
    CACHE_NOTE,
    FileNote,
    ListedSeries,
    SeriesTable,
    ShapedFile,
    shows_bytes,
)
from trimtab.usage.sources.files.table import tidy_batches

_LABELS = ("series", "metric", *NAMES, "owner", "owner_kind", "cluster", "memory_type")
_NO_VALUE = ("", "<none>")
_SEPARATOR = "\x1f"


def read_long(
    raw: RawTable, columns: Mapping[str, Heading], given: Heading | None, namespace: str
) -> ShapedFile:
    """Reads the file once to list its series, and returns the rows of those that are usage."""
    file, amounts = str(raw.path), _amount_columns(raw, columns, given)
    labels = [columns[name] for name in _LABELS if name in columns]
    if "value" not in amounts:  # the headings say what is measured
        labels = [each for each in labels if each.name != "metric"]
    if not any(each.name in ("pod", "workload", "series", "metric") for each in labels):
        raise InputError(
            f"{raw.where}: no column named pod or workload among "
            f"{', '.join(raw.headings)[:200]!r}; add one, or export the usage by pod"
        )
    headings = [columns["time"], *labels, *amounts.values()]
    index = _SeriesIndex(file, [each.name for each in labels])
    is_in_bytes = False
    for at, batch in enumerate(tidy_batches(raw, headings)):
        index.number(batch)
        is_in_bytes |= not at and "value" in batch and shows_bytes(batch["value"])
    table = SeriesTable(file, index.listed(), namespace)
    if "value" in amounts:
        table.find_resources(given, is_in_bytes)
    elif (
        "memory" in amounts and describe_metric(raw.headings[amounts["memory"].position]).has_cache
    ):
        table.notes.append(CACHE_NOTE)
    if not given and "value" not in amounts:
        table.notes += _unread_columns(raw, amounts)

    def batches() -> Iterator[Table]:
        for whole in tidy_batches(raw, headings):
            series = index.number(whole)
            if not len(kept := np.flatnonzero(table.kept[series])):
                continue
            batch = {name: whole[name].take(kept) for name in ("time", *amounts)}
            if "value" in batch:
                batch |= table.amounts(batch.pop("value"), series[kept])
            yield _with_both_resources(batch) | table.names(batch["time"], series[kept])

    cpu_heading = raw.headings[amounts["cpu"].position] if "cpu" in amounts else ""
    names_counter = table.names_counter or is_counter_name(cpu_heading)
    return ShapedFile(
        batches,
        tuple(table.notes),
        guessed=table.guessed,
        names_counter=names_counter,
        clusters=table.clusters,
    )


def _amount_columns(
    raw: RawTable, columns: Mapping[str, Heading], given: Heading | None
) -> dict[str, Heading]:
    """Returns the columns of usage and settings: of one resource only, if the user named one."""
    found = {
        name: each
        for name, each in columns.items()
        if name in AMOUNTS and (not given or each.resource == given.resource)
    }
    if given and given.scale and given.name in found:
        found[given.name] = found[given.name]._replace(scale=given.scale)
    if found.keys() & RESOURCES:
        return found
    if "value" in columns:
        return found | {"value": columns["value"]}
    raise InputError(
        f"{raw.where}: no column named {given.name if given else 'cpu, memory'} or value among "
        f"{', '.join(raw.headings)[:200]!r}; rename the one that holds cores or bytes"
    )


def _unread_columns(raw: RawTable, amounts: Mapping[str, Heading]) -> Iterator[FileNote]:
    """Names the columns that seem to hold a resource for which no column could be read."""
    for resource in (each for each in RESOURCES if each not in amounts):
        if titles := [repr(each[:80]) for each in raw.headings if resource[:3] in each.lower()]:
            after = f" that are not known to be {resource} usage were left out: {some_of(titles)}."
            yield FileNote("series-left-out", "Columns in ", after)


def _with_both_resources(batch: Table) -> Table:
    nothing = pa.nulls(height(batch), pa.float64())
    return {
        name: replace(batch["time"], heading=Heading(name, 0), cells=nothing, unterminated=False)
        for name in RESOURCES
    } | batch


class _SeriesIndex:
    """Numbers the distinct sets of labels in a file as they appear."""

    def __init__(self, file: str, columns: list[str]) -> None:
        self._file, self._columns = file, columns
        self._numbers: dict[str, int] = {}

    def number(self, batch: Table) -> Ints:
        """Returns the number of each row's series."""
        cells = (batch[name].cells.cast(pa.string()).fill_null("") for name in self._columns)
        encoded = pc.binary_join_element_wise(*cells, _SEPARATOR).dictionary_encode()
        known = self._numbers
        numbers = [known.setdefault(text, len(known)) for text in encoded.dictionary.to_pylist()]
        rows.check_series_count(self._file, len(known))
        return np.asarray(np.array(numbers)[as_numpy(encoded.indices)])

    def listed(self) -> list[ListedSeries]:
        return [
            ListedSeries(" ".join(filter(None, cells)), self._labels(cells))
            for text in self._numbers
            for cells in [text.split(_SEPARATOR)]
        ]

    def _labels(self, cells: list[str]) -> SeriesLabels:
        labels = {
            n: cell for n, cell in zip(self._columns, cells, strict=False) if cell not in _NO_VALUE
        }
        if "workload" not in labels and labels.keys() >= {"owner", "owner_kind"}:
            labels |= {"workload": labels["owner"], "kind": labels["owner_kind"]}
        if "workload" in labels:
            labels.setdefault("kind", "")  # a Deployment, as in trimtab's own format
        legend = labels.pop("series", "")
        if {"pod", "workload"}.isdisjoint(self._columns):
            # A column named `metric` often holds all the labels.
            return read_legend(legend or labels.pop("metric", "")) | labels
        return (read_legend(legend) if legend.endswith("}") else {}) | labels
