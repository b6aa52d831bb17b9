"""Turns batches of tidy rows, from a file of any format, into a checked Recording."""

from collections.abc import Callable
from contextlib import suppress

from trimtab.base.errors import InputError
from trimtab.usage.samples import Recording
from trimtab.usage.sources.files import checks
from trimtab.usage.sources.files.columns import SETTINGS, Batches
from trimtab.usage.sources.files.grouping import ColumnSamples, build_recording, collect_samples
from trimtab.usage.sources.files.rereading import Rereader
from trimtab.usage.sources.files.rows import UsageRows, WorkloadFilter, read_rows


def make_recording(
    file: str, batches: Batches, wanted: WorkloadFilter, progress: Callable[[float], None]
) -> Recording:
    """Builds the Recording of the `wanted` workloads, with the figures that a whole run gives.

    Of the other workloads only the times and a few amounts are kept, which can show that the file
    is sound but not what is wrong with it. If they leave a doubt, all rows are read and checked.
    """
    source = Rereader(batches)
    rows = read_rows(source, wanted)
    progress(2 / 3)
    selected = rows.selected
    if not selected.all():
        with suppress(InputError):
            samples = _checked_samples(source, rows)
            if not _is_in_doubt(rows, samples):
                return build_recording(file, rows, samples, selected)
        rows = read_rows(source, lambda *_: True)
    return build_recording(file, rows, _checked_samples(source, rows), selected)


def _checked_samples(source: Rereader, rows: UsageRows) -> dict[str, ColumnSamples]:
    samples = collect_samples(source.columns, rows)
    for name, each in samples.items():
        checks.check_units(source.columns[name], each, rows.series)
    checks.check_limits(source.columns, rows, samples)
    checks.check_last_row(source.columns, rows)
    return samples


def _is_in_doubt(rows: UsageRows, samples: dict[str, ColumnSamples]) -> bool:
    """Whether a check that compares neighbouring samples needs the rows that were left out."""
    has_settings = any(name in samples for name in SETTINGS)
    return (
        rows.timeline.has_repeats(~rows.selected, in_any_column=has_settings)
        or checks.may_exceed_limits(rows, ~rows.selected)
        or checks.may_be_counter(samples["cpu"], rows.selected)
    )
