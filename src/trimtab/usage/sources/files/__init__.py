"""Usage from a CSV or Parquet file, with no cluster. docs/files.md describes the format."""

from collections.abc import Callable
from pathlib import Path

from trimtab.usage.samples import Recording
from trimtab.usage.sources.files.amounts import read_amounts
from trimtab.usage.sources.files.damage import check_last_row, check_limits
from trimtab.usage.sources.files.grouping import build_recording
from trimtab.usage.sources.files.header import AMOUNTS
from trimtab.usage.sources.files.names import read_series
from trimtab.usage.sources.files.samples import collect_samples
from trimtab.usage.sources.files.strays import check_for_strays
from trimtab.usage.sources.files.table import read_table
from trimtab.usage.sources.files.times import read_times
from trimtab.usage.sources.files.units import check_units

__all__ = ["read_usage"]


def read_usage(path: Path, progress: Callable[[float], None] = lambda _: None) -> Recording:
    """Raises InputError, with the line and a fix, for whatever is wrong or ambiguous."""
    table = read_table(path)
    progress(1 / 3)
    times = read_times(table["time"])
    check_for_strays(table["time"], times)
    series, series_of_row = read_series(table)
    amounts = {name: read_amounts(table[name]) for name in AMOUNTS if name in table}
    progress(2 / 3)
    samples = collect_samples(table, series_of_row, times, amounts)
    for name, each in samples.items():
        check_units(table[name], each, series)
    check_limits(table, amounts, samples)
    check_last_row(table, amounts, series, series_of_row)
    return build_recording(path, series, samples)
