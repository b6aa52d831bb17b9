"""Reads what a workload's pods request from its rows, also in reports that have no `share`."""

from typing import NamedTuple

from trimtab.base.resources import RESOURCES, Amounts
from trimtab.features.diff.logic.pairing import Rows, WorkloadPair
from trimtab.features.recommend.logic.savings.workload_shares import (
    applied_requests,
    current_requests,
    pod_of,
)
from trimtab.features.recommend.model.report import Recommendation, Report

_BATCH_KINDS = ("Job", "CronJob")


class WorkloadSize(NamedTuple):
    """What one report says that a workload requests."""

    pod: Amounts  # of an average pod
    recommended: Amounts
    pods: int
    paid_pods: float | None  # the mean over time, which money counts; None if that is unknown


def real_requests(row: Recommendation) -> Amounts:
    """Returns a container's requests in its pods, or its template's where no others are known."""
    record = row.track_record
    return record.requests if record and record.requests else row.current.requests


def sizes_of(pair: WorkloadPair) -> tuple[WorkloadSize | None, WorkloadSize | None]:
    """Returns a workload's size in each report, or None where a report does not give it."""
    before = _size(pair.before, pair.cluster.before, pair.after)
    after = _size(pair.after, pair.cluster.after, pair.before)
    if before and after and before.paid_pods is None:
        before = before._replace(paid_pods=after.paid_pods)
    elif before and after and after.paid_pods is None:
        after = after._replace(paid_pods=before.paid_pods)
    return before, after


def _size(rows: Rows, report: Report | None, other_rows: Rows) -> WorkloadSize | None:
    if not (rows and report):
        return None
    if share := rows[0].share:
        if share.pods is None or report.totals.current == Amounts():
            return None
        paid = share.pods if share.mean_pods is None else share.mean_pods
        return WorkloadSize(share.current, share.recommended, share.pods, paid)
    pods = rows[0].replicas
    has_pod_resources = any(note.code == "pod-resources" for row in rows for note in row.notes)
    if pods is None or has_pod_resources or report.totals.current == Amounts():
        return None
    overhead = _overhead(other_rows)
    return WorkloadSize(
        pod_of(rows, current_requests, overhead),
        pod_of(rows, applied_requests, overhead),
        pods,
        None if rows[0].kind in _BATCH_KINDS else pods,
    )


def _overhead(rows: Rows) -> Amounts:
    """Returns what a pod reserves beyond the sum of its rows, such as a RuntimeClass's overhead.

    A report without `share` omits that, which must not look like a change of requests.
    """
    if not (rows and (share := rows[0].share)) or any(
        not row.track_record
        or row.track_record.pods_differ
        or any(note.code == "pod-resources" for note in row.notes)
        for row in rows
    ):
        return Amounts()
    summed = pod_of(rows, real_requests)
    return Amounts(*(round((share.current[r] or 0) - (summed[r] or 0), 6) for r in RESOURCES))
