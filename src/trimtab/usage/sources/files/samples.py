"""The rows put in order, with missing and repeated samples left out."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trimtab.base.series import Floats, Ints
from trimtab.usage.sources.files.columns import Table

_TIME_BITS = 42  # enough for milliseconds until 2109


class Samples(NamedTuple):
    """One column's known values, in order of series and then time."""

    bounds: Ints  # series i runs from bounds[i] to bounds[i + 1]
    times: Ints
    values: Floats
    rows: Ints

    def part(self, series: int) -> slice:
        return slice(self.bounds[series], self.bounds[series + 1])


def collect_samples(
    table: Table, series: Ints, times: Ints, amounts: Mapping[str, Floats]
) -> dict[str, Samples]:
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
        samples[name] = Samples(
            np.searchsorted(keys[rows], starts), times[rows], amount[rows], rows
        )
    return samples
