"""Defines time series as columns of NumPy arrays, with functions that cut and join them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.base.times import Span

Array = NDArray[Any]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Readings(NamedTuple):
    """The samples of one gauge or counter. Values are finite, and times never decrease."""

    times: Ints
    values: Floats


NO_READINGS = Readings(np.zeros(0, np.int64), np.zeros(0))


class Rates(NamedTuple):
    """The growth per second of a counter, such as a pod's CPU use in cores, in order of time.

    Each value is the mean over the interval (time - length, time].
    """

    times: Ints
    values: Floats
    lengths: Ints


NO_RATES = Rates(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.int64))


_Samples = TypeVar("_Samples", Rates, Readings)


class Scraped(NamedTuple):
    """One Prometheus series with its decoded samples."""

    labels: Mapping[str, str]
    readings: Readings


def select(samples: _Samples, which: slice | Array) -> _Samples:
    columns: list[Array] = [column[which] for column in samples]
    return type(samples)(*columns)


def concat(parts: Sequence[_Samples]) -> _Samples:
    if len(parts) == 1:
        return parts[0]
    return type(parts[0])(*[np.concatenate(column) for column in zip(*parts, strict=True)])


def in_order(parts: Sequence[_Samples], empty: _Samples) -> _Samples:
    """Joins the parts into one series in order of time. Returns `empty` if all are empty."""
    if len(parts) == 1:
        return parts[0]
    filled = sorted((part for part in parts if len(part.times)), key=lambda part: part.times[0])
    if not filled:
        return empty
    joined = concat(filled)
    if any(earlier.times[-1] > later.times[0] for earlier, later in pairwise(filled)):
        return select(joined, joined.times.argsort(kind="stable"))
    return joined


def run_starts(values: Array, forced: Ints | int = 0) -> Ints:
    """Returns the indices at which a run of equal values begins, and the `forced` indices."""
    begins = np.empty(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=begins[1:])
    begins[forced] = True
    return begins.nonzero()[0]


def step_range(parts: Sequence[Rates | Readings], step: int) -> tuple[int, int]:
    """Returns the first sample's `time // step`, and how many steps reach to the last sample."""
    first = min(part.times.item(0) for part in parts) // step
    return first, max(part.times.item(-1) for part in parts) // step - first + 1


def within(samples: _Samples, span: Span) -> _Samples:
    times = samples.times
    if not len(times) or (span.start <= times.item(0) and times.item(-1) < span.end):
        return samples
    return select(samples, slice(*times.searchsorted(span).tolist()))
