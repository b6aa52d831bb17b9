"""Reproduces the Vertical Pod Autoscaler's target: a decaying 90th percentile, plus 15%."""

import copy
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import MI, Amounts, Resource, describe
from trimtab.base.series import NO_READINGS, Floats, Ints, Readings
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.peers.histogram import Buckets, Histogram
from trimtab.sizing.peers.promql import pods_within, pooled
from trimtab.usage.samples import PodUsage

UNBOUNDED = 10**14

BUCKETS: dict[Resource, Buckets] = {
    "cpu": Buckets(maximum=1000, size=0.01, ratio=1.05),
    "memory": Buckets(maximum=1e12, size=1e7, ratio=1.05),
}
HALF_LIFE = DAY
TARGET = 0.9
MARGIN = 0.15

_EPSILON = 1e-4
_CPU_WEIGHT = 0.1
_OOM_RATIO = 1.2
_OOM_MIN_BUMP = 100 * MI
# VPA counts in whole millicores and bytes.
_UNITS: dict[Resource, int] = {"cpu": 1000, "memory": 1}
_POD_MINIMUMS: dict[Resource, int] = {"cpu": 25, "memory": 250 * MI}


class VpaRecommendation(NamedTuple):
    """What VPA recommends for one resource, in millicores or bytes."""

    lower_bound: int
    target: int
    upper_bound: int


def minimum(subject: Subject, resource: Resource) -> float:
    """Returns the container's share of VPA's minimum for a whole pod, in cores or bytes."""
    return _minimum_units(subject, resource) / _UNITS[resource]


def _minimum_units(subject: Subject, resource: Resource) -> int:
    mains = sum(each.role == "main" for each in subject.workload.spec.containers)
    return int(_POD_MINIMUMS[resource] * (1 / max(mains, 1)))


def after_oom_kill(used: float) -> float:
    return max(used + _OOM_MIN_BUMP, int(used * _OOM_RATIO))


class VpaEstimator:
    """Computes VPA's target for one container from raw samples, for `--strategy vpa`."""

    def __init__(self, subject: Subject) -> None:
        self._window = subject.window
        self._minimums = {each: _minimum_units(subject, each) for each in _UNITS}
        self._cpu = Histogram(BUCKETS["cpu"], _EPSILON, HALF_LIFE)
        self._cpu_samples = 0
        self._cpu_first = self._cpu_last = 0
        self._has_memory = False
        self._last_minutes: dict[tuple[str, Resource], int] = {}
        self._peaks: defaultdict[str, _DailyPeaks] = defaultdict(_DailyPeaks)
        request_now = subject.container.resources.requests.memory
        for each in subject.oom_kills:
            if subject.window.holds(each.time):
                self._peaks[each.pod].queue_oom_kill(each.time, each.request or request_now or 0)

    def add(self, pods: Sequence[PodUsage], span: Span) -> None:
        cpu = []
        for pod in sorted(pods_within(pods, span.within(self._window)), key=lambda each: each.pod):
            cpu.append(self._once_a_minute(pod.pod, "cpu", pod.cpu.times, pod.cpu.values))
            memory = self._once_a_minute(pod.pod, "memory", *pod.memory)
            if len(memory.times):
                self._has_memory = True
                self._peaks[pod.pod].add(memory)
        self._add_cpu(*pooled(cpu))

    def estimate(self) -> Estimate:
        found = self.recommendations()
        amounts = Amounts.of(
            lambda each: found[each].target / _UNITS[each] if each in found else None
        )
        if not found:
            return Estimate(amounts)
        bounds = ", ".join(_describe_bounds(*each) for each in found.items())
        return Estimate(amounts, (Note("vpa-bounds", f"VPA's bounds: {bounds}"),))

    def recommendations(self) -> dict[Resource, VpaRecommendation]:
        """Returns VPA's target and bounds for each resource that has samples."""
        histograms: dict[Resource, Histogram] = {}
        if self._cpu_samples:
            histograms["cpu"] = self._cpu
        if self._has_memory:
            histograms["memory"] = Histogram(BUCKETS["memory"], _EPSILON, HALF_LIFE)
            ends, peaks = pooled([self._peaks[pod].finished() for pod in sorted(self._peaks)])
            histograms["memory"].add(peaks, np.ones(len(peaks)), ends)
        return {each: self._recommend(each, histogram) for each, histogram in histograms.items()}

    def _once_a_minute(self, pod: str, resource: Resource, times: Ints, values: Floats) -> Readings:
        valid = values >= 0
        times, values = times[valid], values[valid]
        if not len(times):
            return NO_READINGS
        minutes = times // MINUTE
        first = np.diff(minutes, prepend=self._last_minutes.get((pod, resource), -1)) > 0
        self._last_minutes[pod, resource] = int(minutes[-1])
        return Readings(times[first], values[first])

    def _add_cpu(self, times: Ints, cores: Floats) -> None:
        if not len(times):
            return
        # The metrics API reports nanocores, which VPA rounds up.
        millicores = np.ceil(np.round(cores * 1000, 6))
        self._cpu.add(millicores / 1000, np.full(len(times), _CPU_WEIGHT), times)
        if not self._cpu_samples:
            self._cpu_first = int(times[0])
        self._cpu_last = int(times[-1])
        self._cpu_samples += len(times)

    def _recommend(self, resource: Resource, histogram: Histogram) -> VpaRecommendation:
        def with_margin(share: float) -> int:
            base = int((histogram.percentile(share) or 0) * _UNITS[resource])
            return base + int(MARGIN * base)

        days = min((self._cpu_last - self._cpu_first) / DAY, self._cpu_samples / (DAY / MINUTE))
        lower, upper = 0, UNBOUNDED
        if days:
            lower = int(with_margin(0.5) * (1 + 0.001 / days) ** -2)
            upper = min(int(with_margin(0.95) * (1 + 1 / days)), UNBOUNDED)
        least = self._minimums[resource]
        return VpaRecommendation(
            *(max(each, least) for each in (lower, with_margin(TARGET), upper))
        )


def _describe_bounds(resource: Resource, found: VpaRecommendation) -> str:
    lower = describe(resource, found.lower_bound / _UNITS[resource])
    if found.upper_bound == UNBOUNDED:
        return f"{resource} {lower} or more"
    return f"{resource} {lower} to {describe(resource, found.upper_bound / _UNITS[resource])}"


class _DailyPeaks:
    """Tracks one pod's memory peak for each 24 hours since its first sample or OOM kill."""

    def __init__(self) -> None:
        self._oom_kills: deque[tuple[int, float]] = deque()  # times and requests, yet to come
        self._peaks: dict[int, float] = {}  # by the end of their day
        self._day_end: int | None = None
        self._usage_peak = 0.0  # of the current day, without its OOM kills

    def queue_oom_kill(self, time: int, request: float) -> None:
        self._oom_kills.append((time, request))

    def add(self, readings: Readings) -> None:
        times, values = readings.times, np.ceil(readings.values)
        while len(times):
            time = int(times[0])
            while self._oom_kills and self._oom_kills[0][0] < time:
                self._apply_oom_kill()
            end = self._enter_day(time)
            until = min(end, self._oom_kills[0][0] + 1) if self._oom_kills else end
            stop = np.searchsorted(times, until)
            self._usage_peak = float(values[:stop].max(initial=self._usage_peak))
            self._peaks[end] = max(self._peaks[end], self._usage_peak)
            times, values = times[stop:], values[stop:]

    def finished(self) -> Readings:
        """Returns the daily memory peaks, counting any OOM kills after the last sample too."""
        final = copy.deepcopy(self) if self._oom_kills else self
        while final._oom_kills:
            final._apply_oom_kill()
        day_ends, peaks = list(final._peaks), list(final._peaks.values())
        return Readings(np.array(day_ends, np.int64), np.array(peaks))

    def _apply_oom_kill(self) -> None:
        time, request = self._oom_kills.popleft()
        used = max(request, self._usage_peak)
        end = self._enter_day(time)
        self._peaks[end] = max(self._peaks[end], after_oom_kill(used))

    def _enter_day(self, time: int) -> int:
        end = time if self._day_end is None else self._day_end
        if time >= end:
            end += ((time - end) // DAY + 1) * DAY
            self._day_end, self._usage_peak, self._peaks[end] = end, 0.0, 0.0
        return end
