"""Reads one container's usage series, with the same scan and cache as `recommend`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.series import Array, Floats
from trimtab.base.times import to_millis
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.published import require_history
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.model.study import RowKey
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import make_report
from trimtab.features.recommend.workflow.request import read_request
from trimtab.notebook.model import UsageSeries
from trimtab.sizing.estimates import Subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import NO_PEAKS, NO_SLOT_TOTALS, SLOT, Peaks, Profile, SlotTotals
from trimtab.usage.rescaling import without_overlap


def usage_series(options: RecommendOptions, container: str | None) -> UsageSeries:
    """Scans the workload that `options` names, and returns the usage of one of its containers."""
    loads: dict[RowKey, SlotTotals] = {}
    peaks: dict[RowKey, Peaks] = {}

    def keep_memory(subject: Subject, profile: Profile, _: Settings) -> None:
        workload = subject.workload
        key = RowKey(workload.namespace, workload.kind, workload.name, subject.container.name)
        peaks[key] = profile.memory_peaks()

    # Under an HPA, the Profile's CPU is rescaled for sizing. These loads are as they were measured.
    def keep_cpu(examined: ExaminedWorkload) -> None:
        workload = examined.workload
        for name, load in examined.loads.items():
            loads[RowKey(workload.namespace, workload.kind, workload.name, name)] = load

    request = replace(read_request(options), on_profile=keep_memory, on_workload=keep_cpu)
    report = make_report(options, request, lambda _: None)
    require_history(report, "usage_series")
    row = _only_row(report.containers, container)
    key = RowKey.of(row)
    if key not in peaks:  # the workload was skipped, and its row says why
        report = structs.replace(report, complete=False, notes=(*report.notes, *row.notes))
    return _series(report, key, loads.get(key, NO_SLOT_TOTALS), peaks.get(key, NO_PEAKS))


def _only_row(rows: Sequence[Recommendation], container: str | None) -> Recommendation:
    if len(namespaces := sorted({row.namespace for row in rows})) > 1:
        raise InputError(f"the workload is in {some_of(namespaces)}; choose one with namespace=")
    if len(names := sorted({f"{row.kind}/{row.workload}" for row in rows})) > 1:
        raise InputError(f"the name fits {some_of(names)}; give one of these")
    chosen = [row for row in rows if container in (None, row.container)]
    if len(chosen) != 1:
        containers = some_of(sorted(row.container for row in rows), 20)
        raise InputError(f"name one of the workload's containers: {containers}")
    return chosen[0]


def _series(report: Report, key: RowKey, load: SlotTotals, memory: Peaks) -> UsageSeries:
    window = report.window
    slots = np.arange(to_millis(window.start) // SLOT, to_millis(window.end) // SLOT + 1)

    def with_gaps(known: Array, values: Array) -> Floats:
        column = np.full(len(slots), np.nan)
        column[np.isin(slots, known)] = values[np.isin(known, slots)]
        return column

    total = without_overlap(load).cores if len(load.slots) else load.cores
    return UsageSeries(
        cluster=report.cluster,
        window=window,
        **key._asdict(),
        complete=report.complete,
        notes=report.notes,
        time=(slots * SLOT).astype("datetime64[ms]"),
        cpu=with_gaps(load.slots, load.cores / load.pods),
        cpu_total=with_gaps(load.slots, total),
        pods=with_gaps(load.slots, load.pods),
        memory=with_gaps(*memory),
    )
