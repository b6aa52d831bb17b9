"""This package reads usage from a CSV or Parquet file, in the format of docs/files.md.

A file gives batches of tidy rows, each with one sample of one container in one pod:

1. `table` finds the header and yields the known columns, which `columns` defines.

Those batches become a Recording in `recording`, which knows nothing of the file's format:

2. `cells` parses their times, names and amounts, and `rows` keeps those in compact arrays.
3. `checks` refuses values that are well formed but cannot be right.
4. `timeline` and `grouping` sort the rows into series, and build the workloads and their usage.

The text of the rows is not kept. `rereading` fetches the cells that an error quotes.
"""

from collections.abc import Callable
from pathlib import Path

from trimtab.usage.samples import Recording
from trimtab.usage.sources.files.recording import make_recording
from trimtab.usage.sources.files.rows import WorkloadFilter
from trimtab.usage.sources.files.table import open_table

__all__ = ["read_usage"]


def read_usage(
    path: Path,
    progress: Callable[[float], None] = lambda _: None,
    wanted: WorkloadFilter = lambda *_: True,
) -> Recording:
    """Reads the usage of a file's `wanted` workloads.

    Anything wrong or ambiguous in the whole file raises InputError, with a way to fix it.
    """
    with open_table(path) as batches:
        return make_recording(str(path), batches, wanted, progress)
