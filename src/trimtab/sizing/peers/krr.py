"""Reproduces KRR's `simple` strategy: the highest pod's p95 of CPU, and peak memory plus 15%."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from trimtab.base.notes import Note
from trimtab.base.resources import MI, RESOURCES, Amounts, Resource
from trimtab.base.series import Floats, Rates
from trimtab.base.times import SECOND, Span
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.peers import promql
from trimtab.usage.samples import PodUsage

STEP = 75 * SECOND
POINTS_REQUIRED = 100

QUANTILE = 0.95
MEMORY_FACTOR = 1.15
MINIMUMS: dict[Resource, float] = {"cpu": 0.01, "memory": 100 * MI}


class KrrEstimator:
    """Computes KRR's estimate for one container from raw samples, for `--strategy krr`."""

    def __init__(self, subject: Subject) -> None:
        self._joiner = promql.ChunkJoiner(subject.window)
        self._queries = _Queries(subject.window)
        # KRR reads an HPA's Resource metrics only, not its ContainerResource ones.
        self._autoscalers = {
            metric.name: autoscaler.name
            for autoscaler in subject.workload.autoscalers
            for metric in autoscaler.metrics
            if (metric.type, metric.goal) == ("Resource", "Utilization")
        }

    def add(self, pods: Sequence[PodUsage], span: Span) -> None:
        self._queries.add(self._joiner.take(pods, span))

    def estimate(self) -> Estimate:
        queries = copy.deepcopy(self._queries)
        queries.add(self._joiner.rest())
        amounts, notes = Amounts(), []
        for resource in RESOURCES:
            amount, points = queries.result(resource)
            if refusal := self._refusal(resource, amount, points):
                notes.append(refusal)
            elif amount is not None:
                amounts = amounts.replace(resource, max(amount, MINIMUMS[resource]))
        return Estimate(amounts, tuple(notes))

    def _refusal(self, resource: Resource, amount: float | None, points: int) -> Note | None:
        if points < POINTS_REQUIRED:
            return Note(
                "krr-not-enough-data",
                f"KRR needs {POINTS_REQUIRED} {resource} points, 75s apart, and finds {points}",
            )
        if amount is None:
            return Note(
                "krr-not-enough-data",
                "KRR needs two cpu samples within 75s for a rate, and these are further apart",
            )
        if resource in self._autoscalers:
            return Note(
                "krr-hpa",
                f"KRR gives no {resource} answer, because HPA {self._autoscalers[resource]} "
                f"has a {resource} utilization target",
            )
        return None


class _Queries:
    """Accumulates KRR's four subqueries, which are evaluated at the multiples of the step."""

    def __init__(self, window: Span) -> None:
        self._grid = promql.Grid(window, STEP)
        self._cpu: dict[str, _PodCpu] = {}
        self._memory_peak = 0.0
        self._memory_points = 0

    def add(self, chunk: promql.SampleChunk) -> None:
        grid = self._grid.within(chunk.span)
        for pod in chunk.pods:
            if len(pod.cpu.times):
                cpu = self._cpu.setdefault(pod.pod, _PodCpu(self._grid.span))
                cpu.add_rates(promql.rate(pod.cpu, grid).values)
                cpu.count_counter_points(pod.cpu)
            memory = promql.instant(pod.memory, grid).values
            self._memory_peak = float(memory.max(initial=self._memory_peak))
            self._memory_points += len(memory)

    def result(self, resource: Resource) -> tuple[float | None, int]:
        """Returns KRR's estimate (None without data), and how many data points KRR counts."""
        if resource == "memory":
            amount = self._memory_peak * MEMORY_FACTOR if self._memory_points else None
            return amount, self._memory_points
        pods = self._cpu.values()
        quantiles = [quantile for pod in pods if (quantile := pod.quantile()) is not None]
        return max(quantiles, default=None), sum(pod.counter_points for pod in pods)


class _PodCpu:
    """Computes one pod's exact 95th percentile, keeping only the highest 5% of its points."""

    def __init__(self, window: Span) -> None:
        self._kept = math.ceil(window.length / STEP * (1 - QUANTILE)) + 2
        self._highest: Floats = np.zeros(0)
        self._rate_points = 0
        self._counted_step = (window.start - 1) // STEP
        self._last_step = (window.end - 1) // STEP
        self.counter_points = 0

    def add_rates(self, values: Floats) -> None:
        self._rate_points += len(values)
        self._highest = np.sort(np.concatenate([self._highest, values]))[-self._kept :].copy()

    def count_counter_points(self, rates: Rates) -> None:
        """Counts the query steps at which the CPU counter has a value, even without a rate."""
        samples = np.column_stack([rates.times - rates.lengths, rates.times]).ravel()
        seen_until = np.minimum((samples + promql.INSTANT_LOOKBACK) // STEP, self._last_step)
        counted = np.maximum.accumulate(np.concatenate([[self._counted_step], seen_until]))
        new = seen_until - np.maximum(counted[:-1], (samples - 1) // STEP)
        self.counter_points += int(np.maximum(new, 0).sum())
        self._counted_step = int(counted[-1])

    def quantile(self) -> float | None:
        if not self._rate_points:
            return None
        rank = QUANTILE * (self._rate_points - 1)
        ranks = np.arange(self._rate_points - len(self._highest), self._rate_points)
        return float(np.interp(rank, ranks, self._highest))
