"""Implements the histogram that crane and VPA share, following their arithmetic step for step."""

import math
from dataclasses import dataclass

import numpy as np

from trimtab.base.series import Floats, Ints
from trimtab.base.times import SECOND

_YEAR_ONE = -62_135_596_800 * SECOND  # Go rounds times to multiples counted from here
_HALF_LIVES_BEFORE_RESCALING = 100


@dataclass(frozen=True)
class Buckets:
    """A histogram's buckets, each `ratio` times as wide as the last. The top one has no end."""

    maximum: float
    size: float  # of the first
    ratio: float = 1.0

    @property
    def count(self) -> int:
        if self.ratio == 1:
            return math.ceil(self.maximum / self.size) + 1
        growth = self.maximum * (self.ratio - 1) / self.size + 1
        return math.ceil(math.log(growth) / math.log(self.ratio)) + 1

    def start(self, index: int) -> float:
        if self.ratio == 1:
            return index * self.size
        return self.size * (self.ratio**index - 1) / (self.ratio - 1)

    def find(self, values: Floats) -> Ints:
        if self.ratio == 1:
            positions = values / self.size
        else:
            growth = np.maximum(values, 0) * (self.ratio - 1) / self.size + 1
            # At exactly `size`, the logarithms' last bits differ by platform.
            past_first = np.maximum(np.log(growth) / math.log(self.ratio), 1)
            positions = np.where(values < self.size, 0, past_first)
        return np.clip(positions, 0, self.count - 1).astype(np.int64)


class Histogram:
    """A usage histogram with optional decay. It sums in order, so batching changes no result."""

    def __init__(self, buckets: Buckets, epsilon: float, half_life: int | None = None) -> None:
        self._buckets = buckets
        self._epsilon = epsilon  # a bucket that weighs less counts as empty
        self._half_life = half_life
        self._reference: int | None = None  # a sample from this time has no decay applied
        self._weights: Floats = np.zeros(0)  # up to the highest bucket used
        self._total = 0.0

    def add(self, values: Floats, weights: Floats, times: Ints) -> None:
        if not self._half_life:
            self._accumulate(values, weights)
            return
        while len(times):
            reference = self._move_reference(int(times[0]), self._half_life)
            ages = (times - reference) / self._half_life
            too_late = ages > _HALF_LIVES_BEFORE_RESCALING
            stop = int(too_late.argmax()) if too_late.any() else len(times)
            self._accumulate(values[:stop], weights[:stop] * np.exp2(ages[:stop]))
            values, weights, times = values[stop:], weights[stop:], times[stop:]

    def percentile(self, share: float) -> float | None:
        """Returns the upper edge of the bucket that holds this quantile, or None if empty."""
        live = np.flatnonzero(self._weights >= self._epsilon)
        if not len(live):
            return None
        sums = np.cumsum(self._weights[live[0] : live[-1]])
        bucket = int(live[0] + np.searchsorted(sums, share * self._total))
        return self._buckets.start(min(bucket + 1, self._buckets.count - 1))

    def _move_reference(self, time: int, half_life: int) -> int:
        old = self._reference
        if old is not None and time <= old + _HALF_LIVES_BEFORE_RESCALING * half_life:
            return old
        new = _YEAR_ONE + (time - _YEAR_ONE + half_life // 2) // half_life * half_life
        if old is not None:
            factor = math.ldexp(1, (old - new) // half_life)
            self._weights *= factor
            self._total *= factor
        self._reference = new
        return new

    def _accumulate(self, values: Floats, weights: Floats) -> None:
        if not len(values):
            return
        indexes = self._buckets.find(values)
        if (missing := int(indexes.max()) + 1 - len(self._weights)) > 0:
            self._weights = np.concatenate([self._weights, np.zeros(missing)])
        np.add.at(self._weights, indexes, weights)
        self._total = float(np.cumsum(np.concatenate([[self._total], weights]))[-1])
