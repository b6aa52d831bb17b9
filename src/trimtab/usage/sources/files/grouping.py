"""Sorts a usage file's rows into series, and groups those into pods, containers and workloads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts, Resources
from trimtab.base.series import Floats, Ints, Mask, Rates, Readings
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Container, Owner, PodSpec, Target, Workload
from trimtab.usage.samples import ContainerKey, PodUsage, Recording
from trimtab.usage.sources.files.columns import DEFAULT_CONTAINER, Column
from trimtab.usage.sources.files.rows import UsageRows, WorkloadFilter
from trimtab.usage.sources.files.timeline import SHORT_LIVED, usual_interval
from trimtab.usage.sources.files.zones import is_local

_API_VERSIONS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    "CronJob": "batch/v1",
}
_GAP_STEPS = 1.5  # more than jitter, less than one missed sample
_NO_PATCH = (
    "There is no patch, since the file lacks its namespace, kind, name or container. "
    "Change it by hand, or add those columns."
)


@dataclass
class FileFacts:
    """What is known of the workloads from the shapes of their files, rather than from the rows."""

    notes: list[Note] = field(default_factory=list)
    # The namespace and name of each workload for which some name or the kind is assumed.
    guessed: set[tuple[str, str]] = field(default_factory=set)
    # The workloads, with their namespaces, that are in a file with requests or limits.
    with_settings: set[tuple[str, Owner]] = field(default_factory=set)


class ColumnSamples(NamedTuple):
    """The values of one column that are not missing, in order of series and then of time."""

    bounds: Ints  # series i runs from bounds[i] to bounds[i + 1]
    times: Ints
    values: Floats
    rows: NDArray[np.int32]  # in the file
    places: Mask | slice  # in the UsageRows

    def part(self, series: int) -> slice:
        return slice(self.bounds[series], self.bounds[series + 1])


def collect_samples(table: Mapping[str, Column], rows: UsageRows) -> dict[str, ColumnSamples]:
    """Returns each column's values by series and time. It drops repeats and refuses conflicts."""
    samples = {}
    for name, values in rows.amounts.items():
        known = ~np.isnan(values)
        found = _samples(rows, values, known)
        is_repeat = np.concatenate([[False], found.times[1:] == found.times[:-1], [False]])
        is_repeat[found.bounds[found.bounds < len(is_repeat)]] = False
        repeats = np.flatnonzero(is_repeat)
        conflicts = repeats[found.values[repeats] != found.values[repeats - 1]]
        if len(conflicts):
            first, second = found.rows[conflicts[0] - 1], found.rows[conflicts[0]]
            fix = "remove one" if "pod" in table else "remove one, or add a pod column"
            if (
                not table[name].has_own_heading
                or table["container"].cell(second) == DEFAULT_CONTAINER
            ):
                fix = "export one series for each container, by namespace, pod and container"
            if is_local(table["time"].cell(first)):
                fix += "; if the clocks went back at that hour, export the times in UTC"
            raise table[name].error(
                second,
                f"conflicts with {table[name].cite(first)}, which has the same container, pod "
                f"and time ({table['time'].quote(first)}); {fix}",
            )
        if len(repeats):
            known[np.flatnonzero(known)[repeats]] = False
            found = _samples(rows, values, known)
        samples[name] = found
    return samples


def _samples(rows: UsageRows, values: Floats, known: Mask) -> ColumnSamples:
    places = slice(None) if known.all() else known  # full columns share the arrays of `rows`
    bounds = rows.bounds - np.flatnonzero(~known).searchsorted(rows.bounds)
    return ColumnSamples(bounds, rows.times[places], values[places], rows.rows[places], places)


def build_recording(
    rows: UsageRows, samples: Mapping[str, ColumnSamples], wanted: WorkloadFilter, facts: FileFacts
) -> Recording:
    """Builds a Snapshot of the `wanted` workloads, together with their usage."""
    series, grouper = rows.series, _Grouper(rows, samples, facts)
    usage: dict[str, dict[ContainerKey, list[PodUsage]]] = {}
    workloads: dict[str, list[Workload]] = {}
    ended = []
    for (namespace, owner), group in groupby(range(len(series)), lambda at: series[at][:2]):
        indices = list(group)
        if owner.kind not in SHORT_LIVED and rows.timeline.has_ended(indices):
            ended.append(f"{namespace}/{owner.name}")
        if wanted(namespace, owner):
            workloads.setdefault(namespace, []).append(grouper.workload(indices))
            for at in indices:
                key = ContainerKey(owner, series[at].container)
                usage.setdefault(namespace, {}).setdefault(key, []).append(grouper.pod(at))
    namespaces = tuple(Namespace(name, tuple(each)) for name, each in workloads.items())
    notes = (*facts.notes, *_ended_early(ended))
    return Recording(Snapshot(namespaces, notes=notes), usage, rows.timeline.span)


def _ended_early(ended: Sequence[str]) -> tuple[Note, ...]:
    """Returns a note that names the long-running workloads whose usage stops early, if any."""
    message = (
        f"The usage of {some_of(ended)} ends well before the file does, so the totals count no "
        "pods there."
    )
    return (Note("ended-early", message),) if ended else ()


class _Grouper:
    """Builds pods and workloads from the series, which its methods are given by index."""

    def __init__(
        self, rows: UsageRows, samples: Mapping[str, ColumnSamples], facts: FileFacts
    ) -> None:
        self._facts = facts
        self._series, self._timeline, self._samples = rows.series, rows.timeline, samples
        self._cpu, self._memory = samples["cpu"], samples["memory"]
        self._by_hash: dict[int, Ints] = {}

    def pod(self, at: int) -> PodUsage:
        cpu, memory = self._cpu.part(at), self._memory.part(at)
        times = self._shared(self._cpu.times[cpu])
        lengths = np.diff(times, prepend=0)
        step = usual_interval(lengths[1:], self._timeline.step)
        lengths[lengths > _GAP_STEPS * step] = step
        lengths[:1] = step
        return PodUsage(
            self._series[at].pod or self._series[at].workload.name,
            Rates(times, self._cpu.values[cpu], self._shared(lengths)),
            Readings(self._shared(self._memory.times[memory]), self._memory.values[memory]),
        )

    def _shared(self, values: Ints) -> Ints:
        """Returns one copy for all equal arrays, since most pods of an export share their times."""
        key = hash(values.tobytes())
        if key not in self._by_hash or not np.array_equal(self._by_hash[key], values):
            self._by_hash[key] = values.copy()
        return self._by_hash[key]

    def workload(self, indices: list[int]) -> Workload:
        namespace, (kind, name), *_ = self._series[indices[0]]
        containers = (
            Container(container, self._resources(list(pods)))
            for container, pods in groupby(indices, lambda at: self._series[at].container)
        )
        api_version, key = _API_VERSIONS.get(kind), self._series[indices[0]][:2]
        is_guessed = (namespace, name) in self._facts.guessed
        return Workload(
            namespace=namespace,
            kind=kind,
            name=name,
            spec=PodSpec(tuple(containers)),
            api_version=api_version,
            target=Target(api_version, kind, name) if api_version and not is_guessed else None,
            change_at=_NO_PATCH if is_guessed else "",
            replicas=self._timeline.replicas(indices),
            batch=kind in ("CronJob", "Job"),
            settings_known=key in self._facts.with_settings,
        )

    def _resources(self, indices: list[int]) -> Resources:
        return Resources(
            Amounts.of(lambda resource: self._latest(f"{resource}_request", indices)),
            # To Kubernetes, a limit of zero is no limit.
            Amounts.of(lambda resource: self._latest(f"{resource}_limit", indices) or None),
        )

    def _latest(self, setting: str, indices: list[int]) -> float | None:
        """Returns the latest request or limit (the largest if pods disagree), or None if unset."""
        if setting not in self._samples:
            return None
        bounds, times, values, *_ = self._samples[setting]
        lasts = [bounds[at + 1] - 1 for at in indices if bounds[at + 1] > bounds[at]]
        return float(max((times[last], values[last]) for last in lasts)[1]) if lasts else None
