"""Turns batches of tidy rows, from files of any shape, into a checked Recording."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import RESOURCES, label
from trimtab.usage.samples import Recording
from trimtab.usage.sources.files import checks
from trimtab.usage.sources.files.columns import SETTINGS
from trimtab.usage.sources.files.grouping import (
    ColumnSamples,
    FileFacts,
    build_recording,
    collect_samples,
)
from trimtab.usage.sources.files.joining import join_columns, join_rows
from trimtab.usage.sources.files.rereading import Rereader
from trimtab.usage.sources.files.rows import UsageRows, WorkloadFilter, read_rows
from trimtab.usage.sources.files.shapes import FileNote, ShapedFile


class _CheckedFile(NamedTuple):
    source: Rereader
    rows: UsageRows
    samples: dict[str, ColumnSamples]


def make_recording(
    files: Sequence[ShapedFile], wanted: WorkloadFilter, progress: Callable[[float], None]
) -> Recording:
    """Builds the Recording of the `wanted` workloads, with the figures that a whole run gives.

    Each file is checked on its own, since files may differ in their notation and their units.
    """
    checked, facts = [], FileFacts()
    noted: dict[FileNote, list[str]] = {}  # the files that each note is about
    for done, file in enumerate(files, 1):
        checked.append(_read_checked(file, wanted))
        workloads = {each[:2] for each in checked[-1].rows.series}
        for note in file.notes:
            noted.setdefault(note, []).append(checked[-1].source.columns["time"].file)
        facts.guessed |= file.guessed
        if any(name in checked[-1].samples for name in SETTINGS):
            facts.with_settings |= workloads
        progress(2 / 3 * done / len(files))
    facts.notes = [Note(n.code, n.before + some_of(names) + n.after) for n, names in noted.items()]
    _, rows, samples = checked[0]
    if len(checked) > 1:
        parts = [each.rows for each in checked]
        rows = join_rows(parts)
        columns = join_columns([each.source.columns for each in checked], parts)
        del checked, parts, samples
        samples = collect_samples(columns, rows)
        checks.check_pod_totals(rows.series, samples)
    held = [each for each in RESOURCES if len(samples[each].values)]
    missing = [r for r in RESOURCES if r not in held and any(each.is_export for each in files)]
    facts.notes += (
        Note(
            "one-resource", f"No file has {label(each)} usage; to size it, add --from {each}=FILE."
        )
        for each in missing
    )
    recording = build_recording(rows, samples, wanted, facts)
    return replace(recording, resources=tuple(held)) if missing else recording


def _read_checked(file: ShapedFile, wanted: WorkloadFilter) -> _CheckedFile:
    """Reads the rows of the `wanted` workloads, and checks the whole file.

    Of the other workloads only the times and a few amounts are kept, which can show that the file
    is sound but not what is wrong with it. If they leave a doubt, all rows are read and checked.
    """
    source = Rereader(file.batches)
    rows = read_rows(source, wanted)
    if not rows.selected.all():
        with suppress(InputError):
            samples = _checked_samples(file, source, rows)
            if not _is_in_doubt(file, rows, samples):
                return _CheckedFile(source, rows, samples)
        rows = read_rows(source, lambda *_: True)
    return _CheckedFile(source, rows, _checked_samples(file, source, rows))


def _checked_samples(
    file: ShapedFile, source: Rereader, rows: UsageRows
) -> dict[str, ColumnSamples]:
    if not rows.timeline.has_usage:
        name = source.columns["time"].file
        raise InputError(f"{name} has no cpu or memory values; export the usage again")
    samples = collect_samples(source.columns, rows)
    if file.is_export:
        checks.check_exported_cpu(
            source.columns["cpu"], samples["cpu"], names_counter=file.names_counter
        )
    for name, each in samples.items():
        checks.check_units(source.columns[name], each, rows.series)
    checks.check_limits(source.columns, rows, samples)
    checks.check_last_row(source.columns, rows)
    return samples


def _is_in_doubt(file: ShapedFile, rows: UsageRows, samples: dict[str, ColumnSamples]) -> bool:
    """Whether a check that compares neighbouring samples needs the rows that were left out."""
    has_settings = any(name in samples for name in SETTINGS)
    return (
        rows.timeline.has_repeats(~rows.selected, in_any_column=has_settings)
        or checks.may_exceed_limits(rows, ~rows.selected)
        or checks.may_be_counter(samples["cpu"], rows.selected, at_any_size=file.is_export)
    )
