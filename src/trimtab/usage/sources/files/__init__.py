"""This package reads usage from CSV or Parquet files, in the shapes of docs/files.md.

A file gives batches of tidy rows, each with one sample of one container in one pod:

1. `opening` finds the table in a file, and `table` yields its columns, which `columns` defines.
2. `shapes` turns the tables that dashboards and metrics stores export into tidy rows.

Those batches become a Recording in `recording`, which knows nothing of the file's format:

3. `cells` parses their times, names and amounts, and `rows` keeps those in compact arrays.
4. `checks` refuses values that are well formed but cannot be right.
5. `joining` puts the rows of several files together.
6. `timeline` and `grouping` sort the rows into series, and build the workloads and their usage.

The text of the rows is not kept. `rereading` fetches the cells that an error quotes.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from trimtab.base.errors import InputError
from trimtab.base.values import UsageFile
from trimtab.usage.samples import Recording
from trimtab.usage.sources.files.columns import Heading, Table, known_heading
from trimtab.usage.sources.files.opening import open_file
from trimtab.usage.sources.files.recording import make_recording
from trimtab.usage.sources.files.rows import WorkloadFilter
from trimtab.usage.sources.files.shapes import ShapedFile, read_shape
from trimtab.usage.sources.files.shapes.headings import count_headings
from trimtab.usage.sources.files.shapes.series import check_one_cluster
from trimtab.usage.sources.files.zones import FileZones, says_utc

__all__ = ["read_usage"]


def read_usage(
    *files: Path | UsageFile,
    progress: Callable[[float], None] = lambda _: None,
    wanted: WorkloadFilter = lambda *_: True,
    namespace: str = "default",
    timezone: str | None = None,
) -> Recording:
    """Reads the usage of the `wanted` workloads. `namespace` is for pods whose file names none.

    Anything wrong or ambiguous in any of the files raises InputError, with a way to fix it.
    """
    zones, shaped = FileZones(timezone), []
    with ExitStack() as stack:
        for file in dict.fromkeys(files):
            path, holds = file if isinstance(file, UsageFile) else UsageFile(file)
            given = _heading_of(holds) if holds else None
            raw = stack.enter_context(open_file(path, count_headings))
            shaped.append(
                _in_zone(read_shape(raw, given, namespace), zones, says_utc(raw.headings))
            )
        check_one_cluster("--from", {name for each in shaped for name in each.clusters})
        return make_recording(shaped, wanted, progress)


def _heading_of(holds: str) -> Heading:
    heading = known_heading(holds)
    if not heading or heading.name != heading.resource:
        raise InputError(
            f"--from: {holds[:80]!r} is not a resource; write cpu=FILE or memory=FILE, "
            "or add a unit, as in 'cpu (m)=FILE' or 'memory (MiB)=FILE'"
        )
    return heading


def _in_zone(file: ShapedFile, zones: FileZones, is_utc: bool) -> ShapedFile:
    def batches() -> Iterator[Table]:
        return (batch | {"time": zones.settle(batch["time"], is_utc)} for batch in file.batches())

    return replace(file, batches=batches)
