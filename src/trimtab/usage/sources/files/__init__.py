"""This package reads usage from a CSV or Parquet file, in the format of docs/files.md.

1. `table` finds the header and loads the known columns, which `columns` defines.
2. `cells` parses their times, names and amounts.
3. `checks` refuses values that are well formed but cannot be right.
4. `grouping` sorts the rows into series, and builds the workloads and their usage.
"""

from collections.abc import Callable
from pathlib import Path

from trimtab.usage.samples import Recording
from trimtab.usage.sources.files import cells, checks
from trimtab.usage.sources.files.columns import AMOUNTS
from trimtab.usage.sources.files.grouping import build_recording, collect_samples
from trimtab.usage.sources.files.table import read_table

__all__ = ["read_usage"]


def read_usage(path: Path, progress: Callable[[float], None] = lambda _: None) -> Recording:
    """Reads a usage file. Anything wrong or ambiguous raises InputError, with a way to fix it."""
    table = read_table(path)
    progress(1 / 3)
    times = cells.read_times(table["time"])
    checks.check_time_outliers(table["time"], times)
    series, series_of_row = cells.read_series(table)
    amounts = {name: cells.read_amounts(table[name]) for name in AMOUNTS if name in table}
    progress(2 / 3)
    samples = collect_samples(table, series_of_row, times, amounts)
    for name, each in samples.items():
        checks.check_units(table[name], each, series)
    checks.check_limits(table, amounts, samples)
    checks.check_last_row(table, amounts, series, series_of_row)
    return build_recording(path, series, samples)
