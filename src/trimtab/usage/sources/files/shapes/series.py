"""Decides which of an export's series are the usage of containers, and gives each its names."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import Ints, Mask
from trimtab.k8s.attribution import likely_workload, likely_workload_name
from trimtab.usage.sources.files.columns import (
    DEFAULT_CONTAINER,
    NAMES,
    Batches,
    FileColumn,
    Heading,
    Table,
)
from trimtab.usage.sources.files.shapes.labels import SeriesLabels, describe_metric, is_counter_name


class FileNote(NamedTuple):
    """A note on how a file was read. Files that have the same note share it in the report."""

    code: str
    before: str  # the message, on either side of the files' names
    after: str


CACHE_NOTE = FileNote(
    "page-cache",
    "The memory in ",
    " includes page cache that can be reclaimed, so its figures may be too high. "
    "Export the working set instead.",
)


@dataclass(frozen=True)
class ShapedFile:
    """A file as batches of tidy rows, and what had to be assumed to read it so."""

    batches: Batches
    notes: tuple[FileNote, ...] = ()
    is_export: bool = True  # it is not in trimtab's own format
    # The namespace and name of each workload for which some name or the kind is assumed.
    guessed: frozenset[tuple[str, str]] = frozenset()
    names_counter: bool = False  # its CPU has the name of a counter, though it may be the rate
    clusters: frozenset[str] = frozenset()  # the values of its `cluster` label


class ListedSeries(NamedTuple):
    """One series of an export."""

    title: str  # names the series in a message
    labels: SeriesLabels


class SeriesTable:
    """Holds the names and the resource of each series in an export, by the series' index."""

    def __init__(self, file: str, series: Sequence[ListedSeries], namespace: str) -> None:
        self._file, self._series = file, series
        self.notes: list[FileNote] = []
        self.kept = np.ones(len(series), bool)
        self._leave_out_others()
        names = [_names(each.labels, namespace) for each in series]
        self._names = {name: pa.array([each[name] for each in names]) for name in NAMES}
        self._note_defaults(namespace)
        self.guessed = frozenset(
            (each["namespace"], each["workload"].rpartition("/")[2])
            for each, (_, labels), is_kept in zip(names, series, self.kept, strict=True)
            if is_kept and not labels.keys() >= {"namespace", "workload", "kind", "container"}
        )
        self._holds: dict[Resource, Mask] = {}  # by series
        self._headings: dict[Resource, Heading] = {}

    def _labels(self) -> list[SeriesLabels]:
        return [self._series[at].labels for at in np.flatnonzero(self.kept).tolist()]

    def _leave_out(self, which: Sequence[bool], what: str) -> None:
        """Leaves out some series with a note, and refuses a file that has no others."""
        if not len(found := np.flatnonzero(self.kept & np.array(which, bool))):
            return
        titles = some_of([repr(self._series[at].title[:200]) for at in found.tolist()], 3)
        self.kept[found] = False
        if not self.kept.any():
            raise InputError(
                f"{self._file} has only series that {what}: {titles}; export CPU in cores or the "
                "working set in bytes, by namespace, pod and container"
            )
        after = f" that {what} were left out: {titles}."
        self.notes.append(FileNote("series-left-out", "Series in ", after))

    def _leave_out_others(self) -> None:
        labels = [each.labels for each in self._series]
        if unread := next((each["legend"] for each in labels if "legend" in each), None):
            raise InputError(
                f"{self._file}: cannot tell which pod {unread[:120]!r} is; remove that series, or "
                "set the legend to {{namespace}}/{{pod}}/{{container}} and export it again"
            )
        self._leave_out(
            [not describe_metric(each.get("metric", "")).is_usage for each in labels],
            "measure something other than usage, such as a request or a percentage",
        )
        self._leave_out(
            [not each.keys() & {"pod", "workload"} for each in labels], "belong to no single pod"
        )
        self._leave_out(
            [each.get("memory_type") == "evictable" for each in labels], "are evictable memory"
        )
        # A pod's own cgroup counts its containers a second time.
        containers = (each for each in self._labels() if each.get("container", "POD") != "POD")
        split = set(map(_workload, containers))
        self._leave_out(
            [
                each.get("container") == "POD"
                or ("container" not in each and _workload(each) in split)
                for each in labels
            ],
            "are a pod's total or its pause container",
        )
        check_one_cluster(self._file, self.clusters)

    @property
    def clusters(self) -> frozenset[str]:
        return frozenset(each.get("cluster", "") for each in self._labels()) - {""}

    def _note_defaults(self, namespace: str) -> None:
        """Adds a note on each kind of name that the file lacks."""
        assumed = {
            "workload": "pods are grouped by their generated names, which suggest the kinds",
            "namespace": f"pods are put in {namespace!r}. Name another with -n",
            "container": f"each pod counts as one container, {DEFAULT_CONTAINER!r}",
        }
        labels = self._labels()
        missing = [name for name in assumed if any(name not in each for each in labels)]
        self.notes += (
            FileNote(f"no-{name}-column", f"No {name} is named in ", f", so {assumed[name]}.")
            for name in missing
        )

    def find_resources(self, given: Heading | None, is_in_bytes: bool) -> None:
        """Decides each series' resource from its metric, `cpu=` or `memory=`, or its unit."""
        names = [each.labels.get("metric", "") for each in self._series]
        metrics = [describe_metric(name) for name in names]
        if len({names[at] for at in np.flatnonzero(self.kept)}) > 1:
            unknown = [bool(n) and not m.resource for n, m in zip(names, metrics, strict=True)]
            self._leave_out(unknown, "are of an unknown metric")
        otherwise = given.resource if given else "memory" if is_in_bytes else None
        resources = np.array([each.resource or otherwise for each in metrics], object)
        if not all(resources[self.kept]):
            cpu, memory = (shlex.quote(f"{each}={self._file}") for each in RESOURCES)
            raise InputError(
                f"{self._file} does not say whether it holds CPU or memory; "
                f"write --from {cpu} or --from {memory}"
            )
        if given:
            self._leave_out(list(resources != given.resource), f"are not {given.resource}")
        memory_at = np.flatnonzero(self.kept & (resources == "memory"))
        has_cache = [
            metric.has_cache and each.labels.get("memory_type") != "non-evictable"
            for metric, each in zip(metrics, self._series, strict=True)
        ]
        if not all(has_cache[at] for at in memory_at):
            self._leave_out(has_cache, "include the page cache")
        elif len(memory_at):
            self.notes.append(CACHE_NOTE)
        for resource in RESOURCES:
            self._holds[resource] = self.kept & (resources == resource)
            at = np.flatnonzero(self._holds[resource])
            scales = {given.scale} if given and given.scale else {metrics[i].scale for i in at}
            if len(scales) > 1 and scales != {None, 1.0}:
                raise InputError(f"{self._file} has {resource} in several units; export one metric")
            self._headings[resource] = Heading(
                resource, 0, scales.pop() if len(scales) == 1 else None
            )

    @property
    def names_counter(self) -> bool:
        return any(map(is_counter_name, {each.get("metric", "") for each in self._labels()}))

    def names(self, time: FileColumn, series: Ints) -> Table:
        """Returns the columns of names for rows that have these times and series."""
        return {
            name: replace(
                time, heading=Heading(name, 0), cells=each.take(series), unterminated=False
            )
            for name, each in self._names.items()
        }

    def amounts(self, values: FileColumn, series: Ints) -> Table:
        """Splits a column of values into one of CPU and one of memory."""
        table: Table = {}
        for resource, heading in self._headings.items():
            is_own = self._holds[resource][series]
            cells = pc.if_else(is_own, values.cells, "" if values.is_text else None)
            table[resource] = replace(values, heading=heading, cells=cells, has_own_heading=False)
        return table


def check_one_cluster(source: str, clusters: Collection[str]) -> None:
    """Refuses usage from several clusters, whose workloads of one name would be sized as one."""
    if len(clusters) > 1:
        raise InputError(
            f"{source} holds several clusters, {some_of(sorted(clusters))[:200]!r}; "
            "export one at a time, and join the reports with `trimtab merge`"
        )


def shows_bytes(values: FileColumn) -> bool:
    """Whether a column's cells have a unit of bytes, as in `212 MiB`."""
    return values.find(r".*\d\s?(?:[KMGT]iB?|[kKMGT]B)") is not None


def _workload(labels: SeriesLabels) -> tuple[str | None, ...]:
    name = labels.get("workload") or likely_workload_name(labels.get("pod", ""))
    return labels.get("namespace"), name


def _names(labels: SeriesLabels, namespace: str) -> dict[str, str]:
    """Returns a series' names, with a default for each that it lacks."""
    names = {"namespace": namespace, "container": DEFAULT_CONTAINER, "pod": "", "kind": ""} | labels
    if "workload" not in names:
        names["kind"], names["workload"] = likely_workload(names["pod"])
    return names
