"""Sorts a usage file's rows into series, and groups those into pods, containers and workloads."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts, Resources
from trimtab.base.series import Floats, Ints, Rates, Readings
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Container, PodSpec, Target, Workload
from trimtab.usage.samples import ContainerKey, PodUsage, Recording
from trimtab.usage.sources.files.cells import FileSeries
from trimtab.usage.sources.files.columns import SETTINGS, Table

_TIME_BITS = 42  # enough for milliseconds until 2109

_API_VERSIONS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    "CronJob": "batch/v1",
}
_DEFAULT_STEP = MINUTE
_GAP_STEPS = 1.5  # more than jitter, less than one missed sample
_GONE_STEPS = 3
_GONE_AT_LEAST = 5 * MINUTE
_EXPORTS_APART = DAY  # a file may join exports that end this far apart
_SHORT_LIVED = ("CronJob", "Job", "Pod", "ReplicaSet")  # an early end is normal for these kinds


class ColumnSamples(NamedTuple):
    """The values of one column that are not missing, in order of series and then of time."""

    bounds: Ints  # series i runs from bounds[i] to bounds[i + 1]
    times: Ints
    values: Floats
    rows: Ints

    def part(self, series: int) -> slice:
        return slice(self.bounds[series], self.bounds[series + 1])


def collect_samples(
    table: Table, series: Ints, times: Ints, amounts: Mapping[str, Floats]
) -> dict[str, ColumnSamples]:
    """Returns each column's values by series and time. It drops repeats and refuses conflicts."""
    keys = series << _TIME_BITS | times
    order = np.argsort(keys, kind="stable")
    starts = np.arange(series.max() + 2) << _TIME_BITS
    samples = {}
    for name, amount in amounts.items():
        rows = order[~np.isnan(amount)[order]]
        repeats = np.flatnonzero(np.diff(keys[rows]) == 0) + 1
        conflicts = repeats[amount[rows[repeats]] != amount[rows[repeats - 1]]]
        if len(conflicts):
            first, second = rows[conflicts[0] - 1], rows[conflicts[0]]
            fix = "remove one" if "pod" in table else "remove one, or add a pod column"
            raise table[name].error(
                second,
                f"conflicts with {table[name].cite(first)}, which has the same container, pod "
                f"and time ({table['time'].quote(first)}); {fix}",
            )
        rows = np.delete(rows, repeats) if len(repeats) else rows
        rows = order if len(rows) == len(order) else rows  # full columns share one array
        samples[name] = ColumnSamples(
            np.searchsorted(keys[rows], starts), times[rows], amount[rows], rows
        )
    return samples


def build_recording(
    path: Path, series: Sequence[FileSeries], samples: Mapping[str, ColumnSamples]
) -> Recording:
    """Builds a Snapshot of the workloads that the file describes, together with their usage."""
    grouper = _Grouper(path, series, samples)
    usage: dict[str, dict[ContainerKey, list[PodUsage]]] = {}
    workloads: dict[str, list[Workload]] = {}
    for (namespace, _), indices in groupby(range(len(series)), lambda at: series[at][:2]):
        workloads.setdefault(namespace, []).append(grouper.workload(list(indices)))
    for at, each in enumerate(series):
        key = ContainerKey(each.workload, each.container)
        usage.setdefault(each.namespace, {}).setdefault(key, []).append(grouper.pod(at))
    namespaces = (Namespace(name, tuple(each)) for name, each in workloads.items())
    notes = _ended_early([workload for each in workloads.values() for workload in each])
    return Recording(Snapshot(tuple(namespaces), notes=notes), usage, grouper.span)


def _ended_early(workloads: Sequence[Workload]) -> tuple[Note, ...]:
    """Returns a note that names the long-running workloads whose usage stops early, if any."""
    ended = [
        f"{each.namespace}/{each.name}"
        for each in workloads
        if each.replicas == 0 and each.kind not in _SHORT_LIVED
    ]
    message = (
        f"The usage of {some_of(ended)} ends well before the file does, so the totals count no "
        "pods there."
    )
    return (Note("ended-early", message),) if ended else ()


def _last_regular(times: Ints, step: int) -> int:
    """Returns a pod's last sample time, or the one before if the last stands alone after a gap."""
    is_alone = len(times) > 2 and times[-1] - times[-2] > _GONE_STEPS * step
    return int(times[-2] if is_alone else times[-1])


def _usual(intervals: Ints, otherwise: int) -> int:
    """Returns the usual interval: the lower median, which ignores gaps, or else `otherwise`."""
    middle = (len(intervals) - 1) // 2
    return int(np.partition(intervals, middle)[middle]) if len(intervals) else otherwise


class _Grouper:
    """Builds pods and workloads from the series, which its methods are given by index."""

    def __init__(
        self, path: Path, series: Sequence[FileSeries], samples: Mapping[str, ColumnSamples]
    ):
        self._series, self._samples = series, samples
        self._cpu, self._memory = samples["cpu"], samples["memory"]
        known = [each for each in (self._cpu, self._memory) if len(each.times)]
        if not known:
            raise InputError(f"{path} has no cpu or memory values; export the usage again")
        self.span = Span(
            min(int(each.times.min()) for each in known),
            max(int(each.times.max()) for each in known) + 1,
        )
        intervals = np.diff(known[0].times, prepend=0, append=0)
        self._step = _usual(np.delete(intervals, known[0].bounds), _DEFAULT_STEP)
        self._ends: dict[str, int] = {}  # each namespace's last sample
        for each in known:
            for at in np.flatnonzero(np.diff(each.bounds)).tolist():
                namespace, last = series[at].namespace, each.times.item(each.bounds[at + 1] - 1)
                self._ends[namespace] = max(last, self._ends.get(namespace, last))

    def pod(self, at: int) -> PodUsage:
        cpu, memory = self._cpu.part(at), self._memory.part(at)
        times = self._cpu.times[cpu]
        lengths = np.diff(times, prepend=0)
        step = _usual(lengths[1:], self._step)
        lengths[lengths > _GAP_STEPS * step] = step
        lengths[:1] = step
        return PodUsage(
            self._series[at].pod or self._series[at].workload.name,
            Rates(times, self._cpu.values[cpu], lengths),
            Readings(self._memory.times[memory], self._memory.values[memory]),
        )

    def workload(self, indices: list[int]) -> Workload:
        namespace, (kind, name), *_ = self._series[indices[0]]
        containers = (
            Container(container, self._resources(list(pods)))
            for container, pods in groupby(indices, lambda at: self._series[at].container)
        )
        api_version = _API_VERSIONS.get(kind)
        return Workload(
            namespace=namespace,
            kind=kind,
            name=name,
            spec=PodSpec(tuple(containers)),
            api_version=api_version,
            target=Target(api_version, kind, name) if api_version else None,
            replicas=self._replicas(indices),
            batch=kind in ("CronJob", "Job"),
            settings_known=any(setting in self._samples for setting in SETTINGS),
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
        bounds, times, values, _ = self._samples[setting]
        lasts = [bounds[at + 1] - 1 for at in indices if bounds[at + 1] > bounds[at]]
        return float(max((times[last], values[last]) for last in lasts)[1]) if lasts else None

    def _replicas(self, indices: list[int]) -> int | None:
        """Counts the pods in the last round of samples. Returns None if no pods are named."""
        reports = [
            (self._series[at].pod, times)
            for at in indices
            for each in (self._cpu, self._memory)
            if len(times := each.times[each.part(at)])
        ]
        if not reports or not reports[0][0]:
            return None
        step = _usual(np.concatenate([np.diff(times) for _, times in reports]), self._step)
        seen = Span(min(t.item(0) for _, t in reports), max(t.item(-1) for _, t in reports))
        if self._has_ended(self._series[indices[0]], seen, step):
            return 0
        last = max(_last_regular(times, step) for _, times in reports)
        return len({pod for pod, times in reports if last - times[-1] < step})

    def _has_ended(self, series: FileSeries, seen: Span, step: int) -> bool:
        """Whether a workload's samples stop because it did, and not because its export did."""
        allowed = max(_GONE_STEPS * step, _GONE_AT_LEAST)
        if self.span.end - seen.end > max(allowed, _EXPORTS_APART):
            return True
        if series.workload.kind not in _SHORT_LIVED:
            allowed = max(allowed, seen.length)
        return self._ends[series.namespace] - seen.end > allowed
