"""TODO"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.base.times import Span

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Readings(NamedTuple):
    """Finite values of one pod at times that never decrease."""

    times: Ints
    values: Floats


NO_READINGS = Readings(np.zeros(0, np.int64), np.zeros(0))


class Rates(NamedTuple):
    """Mean cores of one pod over each interval (time - length, time], in order of time."""

    times: Ints
    values: Floats
    lengths: Ints


NO_RATES = Rates(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))


_Samples = TypeVar("_Samples", Rates, Readings)


class Scraped(NamedTuple):
    labels: Mapping[str, str]
    readings: Readings


def picked(samples: _Samples, which: slice | Array) -> _Samples:
    columns: list[Array] = [column[which] for column in samples]
    return type(samples)(*columns)


def end_to_end(parts: Sequence[_Samples]) -> _Samples:
    if len(parts) == 1:
        return parts[0]
    return type(parts[0])(*[np.concatenate(column) for column in zip(*parts, strict=True)])


def in_order(parts: Sequence[_Samples], empty: _Samples) -> _Samples:
    if len(parts) == 1:
        return parts[0]
    filled = sorted((part for part in parts if len(part.times)), key=lambda part: part.times[0])
    if not filled:
        return empty
    joined = end_to_end(filled)
    if any(earlier.times[-1] > later.times[0] for earlier, later in pairwise(filled)):
        return picked(joined, joined.times.argsort(kind="stable"))
    return joined


def run_starts(values: Array, forced: Ints | int = 0) -> Ints:
    """Where a run of equal values begins. Runs also begin at the `forced` indices."""
    begins = np.empty(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    begins[forced] = True
    return begins.nonzero()[0]


def reach(parts: Sequence[Rates | Readings], step: int) -> tuple[int, int]:
    """The first `step` since 1970 that has a sample, and how many it takes to reach the last."""
    first = min(part.times.item(0) for part in parts) // step
    return first, max(part.times.item(-1) for part in parts) // step - first + 1


def within(samples: _Samples, span: Span) -> _Samples:
    times = samples.times
    if not len(times) or (span.start <= times.item(0) and times.item(-1) < span.end):
        return samples
    return picked(samples, slice(*times.searchsorted(span).tolist()))
