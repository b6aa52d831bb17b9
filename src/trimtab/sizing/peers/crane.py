"""Reproduces crane's estimate: a percentile of the points of all pods, plus a margin."""

import copy
from collections.abc import Sequence

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource, describe
from trimtab.base.series import Readings
from trimtab.base.times import MINUTE, Span, format_duration
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.peers import promql
from trimtab.sizing.peers.crane_settings import KEY_PREFIXES, CraneSettings, ResourceSettings
from trimtab.sizing.peers.histogram import Histogram
from trimtab.usage.samples import PodUsage

IRATE_RANGE = 3 * MINUTE

_EPSILON = 1e-10
_MIN_WEIGHT = 1e-5


class CraneEstimator:
    """Computes crane's estimate for one container from raw samples, for `--strategy crane`."""

    def __init__(self, subject: Subject, settings: CraneSettings) -> None:
        self._now = subject.window.end - 1
        self._created = subject.workload.created
        self._cooldown = settings.creation_cooldown
        self._joiner = promql.ChunkJoiner(subject.window)
        self._models = (
            _Model("cpu", settings.cpu, self._now),
            _Model("memory", settings.memory, self._now),
        )

    def add(self, pods: Sequence[PodUsage], span: Span) -> None:
        chunk = self._joiner.take(pods, span)
        for model in self._models:
            model.add(chunk)

    def estimate(self) -> Estimate:
        if self._created is not None and 0 <= self._now - self._created < self._cooldown:
            message = (
                f"crane gives no answer for a workload under {format_duration(self._cooldown)} "
                "old; wait, or shorten creation-cooldown"
            )
            return Estimate(Amounts(), (Note("crane-cooldown", message),))
        models = dict(zip(RESOURCES, copy.deepcopy(self._models), strict=True))
        for model in models.values():
            model.add(self._joiner.rest())
        return Estimate(
            Amounts.of(lambda resource: models[resource].amount()),
            tuple(note for model in models.values() if (note := model.note())),
        )


class _Model:
    """Runs one resource's range query, and collects its points in a histogram."""

    def __init__(self, resource: Resource, settings: ResourceSettings, now: int) -> None:
        self._resource = resource
        self._settings = settings
        end = now - now % MINUTE
        start = end - settings.history
        self._grid = promql.Grid(Span(start, end + 1), settings.sample_interval, start)
        self._histogram = Histogram(settings.buckets, _EPSILON, settings.half_life)
        self._peak = 0.0
        self._has_samples = False

    def add(self, chunk: promql.SampleChunk) -> None:
        grid = self._grid.within(chunk.span)
        times, values = promql.pooled([self._query(pod, grid) for pod in chunk.pods])
        equal = self._settings.equal_weights
        weights = np.ones(len(values)) if equal else np.maximum(values, _MIN_WEIGHT)
        self._histogram.add(values, weights, times)
        self._peak = float(values.max(initial=self._peak))

    def amount(self) -> float | None:
        percentile = self._histogram.percentile(self._settings.percentile)
        if percentile is None:
            return None
        return percentile * (1 + self._settings.margin) / self._settings.target_utilization

    def note(self) -> Note | None:
        resource, buckets = self._resource, self._settings.buckets
        top = buckets.start(buckets.count - 1)
        if self._peak > top:
            return Note(
                "crane-clipped",
                f"{resource} use reached {describe(resource, self._peak)}, but crane's histogram "
                f"ends at {describe(resource, top)}; "
                f"raise {KEY_PREFIXES[resource]}-histogram-max-value",
            )
        if self._has_samples and self.amount() is None:
            return Note(
                "crane-not-enough-data",
                f"crane's query finds no {resource} points: the samples are too old, too new or "
                "too far apart; use another strategy",
            )
        return None

    def _query(self, pod: PodUsage, grid: promql.Grid) -> Readings:
        if self._resource == "cpu":
            self._has_samples |= len(pod.cpu.times) > 0
            return promql.irate(pod.cpu, grid, IRATE_RANGE)
        self._has_samples |= len(pod.memory.times) > 0
        return promql.instant(pod.memory, grid)
