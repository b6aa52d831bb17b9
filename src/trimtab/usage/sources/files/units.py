"""Refusing amounts that are well formed, but cannot be in the unit that they were read in."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from trimtab.usage.sources.files.columns import Column
from trimtab.usage.sources.files.header import SETTINGS
from trimtab.usage.sources.files.names import Series
from trimtab.usage.sources.files.samples import Samples

MOST_CORES = 1024
LEAST_MEMORY = 64 * 2**10
MOST_MEMORY = 64 * 2**40

# Above these, a column with no unit has to look like cores to be believed.
_USUAL_CORES_USED = 16
_USUAL_CORES_SET = 48
_RARE_CORES = 128
_COUNTER_RISES = 10  # for each fall, which is a restart


def check_units(column: Column, samples: Samples, series: Sequence[Series]) -> None:
    if not len(samples.values):
        return
    if column.heading.resource == "cpu":
        _check_cpu(column, samples)
    else:
        _check_memory(column, samples, series)


def _check_cpu(column: Column, samples: Samples) -> None:
    name, values = column.heading.name, samples.values
    peak, row = values.max(), samples.rows[values.argmax()]
    millicores = f"for millicores write 250m, or name the column '{name} (m)'"
    counter = "for a counter of CPU seconds export its rate"
    if peak > MOST_CORES:
        raise column.error(row, f"is over {MOST_CORES:,} cores; {millicores}; {counter}")
    usual = _USUAL_CORES_SET if name in SETTINGS else _USUAL_CORES_USED
    if peak <= usual or column.heading.scale or column.quote(row).rstrip("'")[-1].isalpha():
        return
    cores = f"if these are cores, name the column '{name} (cores)'"
    if name not in SETTINGS and _climbs(samples):
        raise column.error(row, f"tops a column that keeps rising; {counter}; {cores}")
    if peak.is_integer() or peak > _RARE_CORES:
        raise column.error(row, f"looks like millicores; {millicores}; {cores}")


def _climbs(samples: Samples) -> bool:
    changes = np.diff(samples.values, prepend=0, append=0)
    changes[samples.bounds] = 0  # from one series to the next
    return bool((changes > 0).sum() >= _COUNTER_RISES * max(1, (changes < 0).sum()))


def _check_memory(column: Column, samples: Samples, series: Sequence[Series]) -> None:
    name, values = column.heading.name, samples.values
    if values.max() > MOST_MEMORY:
        row = samples.rows[values.argmax()]
        raise column.error(row, f"is over {MOST_MEMORY >> 40} TiB; check the column's unit")
    if name in SETTINGS:
        suspects = np.arange(len(values))
    else:
        # A pod that has just started may be tiny, so only a container's peak is judged.
        firsts = [at for at, each in enumerate(series) if not at or each[:3] != series[at - 1][:3]]
        edges = np.unique(samples.bounds[[*firsts, len(series)]])
        suspects = np.array([a + values[a:b].argmax() for a, b in pairwise(edges)])
    small = suspects[(values[suspects] > 0) & (values[suspects] < LEAST_MEMORY)]
    if len(small):
        raise column.error(
            samples.rows[small[0]],
            f"is under {LEAST_MEMORY >> 10} KiB, too little for a container; "
            f"give the unit, as in 512Mi, or name the column '{name} (MiB)'",
        )
