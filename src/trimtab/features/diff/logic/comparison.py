"""Compares two reports workload by workload, and collects the result."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base import grouping
from trimtab.base.errors import InputError
from trimtab.base.money import one_currency
from trimtab.base.notes import Note, some_of
from trimtab.base.output.text import count
from trimtab.base.resources import Amounts
from trimtab.features.diff.logic.breakdown import Parts, add_up, split
from trimtab.features.diff.logic.outcomes import ContainerComparison
from trimtab.features.diff.logic.pairing import WorkloadPair, pair_clusters, pair_workloads
from trimtab.features.diff.logic.sizes import sizes_of
from trimtab.features.diff.model import (
    DIFF_VERSION,
    Diff,
    Figures,
    GroupDiff,
    RiskOutcome,
    WorkloadDiff,
)
from trimtab.features.recommend.logic.groups import with_groups
from trimtab.features.recommend.logic.merging import ReportPart, check_can_group
from trimtab.features.recommend.logic.savings.workload_shares import prices_of
from trimtab.features.recommend.model.report import Report

_URGENCY = {"oom-killed": 0, "starved": 1, "throttled": 2}
_PRICES = ("price_list", "cpu_price", "memory_price", "currency")  # keys of a report's settings


class _ComparedWorkload(NamedTuple):
    pair: WorkloadPair
    parts: Parts
    result: WorkloadDiff


def compare(
    before: ReportPart,
    after: ReportPart,
    *,
    group_by: str | None = None,
    prices: Amounts | None = None,
    currency: str | None = None,
) -> Diff:
    """Returns what changed. The keywords take the place of the later report's own settings."""
    if group_by := group_by or after.report.group_by or before.report.group_by:
        before, after = _grouped(before, after, group_by)
    clusters = pair_clusters(before, after)
    currency = _currency(currency, after.report, own_prices=prices is not None)
    grouped = [bool(group_by) and part.report.group_by == group_by for part in (before, after)]
    compared = [
        _compare_workload(pair, grouped, prices or _prices(pair, after.report))
        for cluster in clusters
        for pair in pair_workloads(cluster)
    ]
    containers = [each for workload in compared for each in _containers(workload)]
    regressions = (regression for each in containers for regression in each.regressions())
    by_group = grouping.group_by(compared, lambda each: each.result.group) if group_by else {}
    groups = (
        GroupDiff(name=name, **add_up([each.parts for each in members]))
        for name, members in by_group.items()
    )
    changed = (each.result for each in compared if _has_changed(each.result))
    return Diff(
        **add_up([each.parts for each in compared]),
        version=DIFF_VERSION,
        cluster=after.report.cluster,
        window_before=before.report.window,
        window_after=after.report.window,
        complete=before.report.complete and after.report.complete,
        notes=tuple(_notes(before.report, after.report, compared)),
        currency=currency,
        group_by=group_by,
        groups=tuple(sorted(groups, key=lambda g: (*(-x for x in _rank(g.saved)), g.name or ""))),
        workloads=tuple(sorted(changed, key=_size_of_change, reverse=True)),
        regressions=tuple(sorted(regressions, key=lambda r: (_URGENCY[r.code], not r.resized))),
        risks=tuple(sorted((each.risk() for each in containers if each.resized), key=_concern)),
    )


def _grouped(before: ReportPart, after: ReportPart, by: str) -> list[ReportPart]:
    """Groups the reports that hold what `by` names. One is enough to place their workloads."""
    parts, errors = [], []
    for part in (before, after):
        try:
            check_can_group(part, by)
            parts.append(ReportPart(part.origin, with_groups(part.report, by)))
        except InputError as error:
            parts.append(part)
            errors.append(error)
    if len(errors) == len(parts):
        raise errors[-1]
    return parts


def _currency(asked: str | None, after: Report, *, own_prices: bool) -> str | None:
    saved = after.savings.currency
    if own_prices:
        return asked or saved
    return one_currency({"the later report": saved, "--currency": asked})


def _prices(pair: WorkloadPair, after: Report) -> Amounts:
    """Returns the price of a workload's nodes, or else the later report's flat prices.

    Only the earlier report has the nodes of a workload that went. That price holds if both reports
    were given the same prices.
    """
    earlier, later = pair.cluster.before, pair.cluster.after or after
    same_prices = earlier and all(earlier.settings.get(k) == later.settings.get(k) for k in _PRICES)
    if (pair.after or same_prices) and (share := pair.latest.share) and share.prices:
        return share.prices
    return prices_of(later)


def _compare_workload(
    pair: WorkloadPair, grouped: Sequence[bool], prices: Amounts
) -> _ComparedWorkload:
    """`grouped` says of each report whether the groups of its rows are those that are wanted."""
    before, after = sizes_of(pair)
    if not pair.why_unknown and ((pair.before and not before) or (pair.after and not after)):
        pair = pair._replace(why_unknown="a report does not give the requests or replicas")
    row, sides = pair.latest, zip((pair.before, pair.after), grouped, strict=True)
    names = [rows[0].group for rows, has_groups in sides if rows and has_groups] or [None]
    parts = split(before, after, pair.presence, prices)
    result = WorkloadDiff(
        **parts,
        cluster=pair.cluster.name,
        namespace=row.namespace,
        kind=row.kind,
        workload=row.workload,
        group=names[-1],
        previous_group=names[0] if names[0] != names[-1] else None,
        presence=pair.presence,
        pods_before=before.pods if before else None,
        pods_after=after.pods if after else None,
        pod_before=before.pod if before else Amounts(),
        pod_after=after.pod if after else Amounts(),
    )
    return _ComparedWorkload(pair, parts, result)


def _containers(workload: _ComparedWorkload) -> Iterator[ContainerComparison]:
    pair, earlier = workload.pair, {row.container: row for row in workload.pair.before}
    shared = ("cluster", "namespace", "kind", "workload", "group")
    identity = {field: getattr(workload.result, field) for field in shared}
    for row in pair.after:
        if pair.cluster.before and pair.cluster.after and (old := earlier.get(row.container)):
            own = identity | {"container": row.container}
            yield ContainerComparison(old, row, pair.cluster.before, pair.cluster.after, own)


def _has_changed(workload: WorkloadDiff) -> bool:
    moved = any((*_rank(workload.saved), *_rank(workload.replicas)))
    return moved or workload.presence != "both" or workload.previous_group is not None


def _rank(figures: Figures) -> tuple[float, float, float]:
    return figures.monthly or 0, figures.cpu, figures.memory


def _size_of_change(workload: WorkloadDiff) -> tuple[float, ...]:
    ends = zip(_rank(workload.before), _rank(workload.after), strict=True)
    return *map(abs, _rank(workload.saved)), *(abs(old - new) for old, new in ends)


def _concern(risk: RiskOutcome) -> tuple[bool, float]:
    exceeded = "exceeded" in (risk.cpu.verdict, risk.memory.verdict)
    return not exceeded, -max(risk.cpu.low or 0, risk.memory.low or 0)


def _notes(before: Report, after: Report, compared: Sequence[_ComparedWorkload]) -> Iterator[Note]:
    reports = {"earlier": before, "later": after}
    for which, report in reports.items():
        if not report.complete:
            yield Note("incomplete", f"The {which} report is incomplete; its own notes say why.")
    if old := [key for key, each in reports.items() if any(not r.share for r in each.containers)]:
        yield Note(
            "templates-only",
            f"{'Both reports are' if old[1:] else f'The {old[0]} report is'} from a trimtab that "
            "saved only templates' requests, which do not show pods that were resized in place.",
        )
    if any(each.cluster.source == "operator" for each in after.members or (after,)):
        yield Note(
            "no-history",
            "The later report is from the operator's Recommendations, which do not say when usage "
            "happened, so regressions and the risk that came true are unknown.",
        )
    for why, some in grouping.group_by(compared, lambda each: each.pair.why_unknown).items():
        if why:
            yield Note("unknown-workloads", f"{_named(some)} cannot be compared, since {why}.")
    if moved := [each for each in compared if each.result.previous_group is not None]:
        yield Note("changed-group", f"{_named(moved)} changed groups; the later group counts.")
    if scaled_out := [each for each in compared if _shrank_and_scaled_out(each.result)]:
        yield Note(
            "scaled-out",
            f"{_named(scaled_out)} got smaller requests and more pods. If the cut made an HPA add "
            "those pods, take their cost off the saving.",
        )
    unpriced = [each for each in compared if each.result.after.monthly is None]
    if unpriced and len(unpriced) < len(compared):
        yield Note(
            "unpriced",
            f"Money leaves out {_named(unpriced)}, whose prices or running hours are unknown.",
        )


def _shrank_and_scaled_out(workload: WorkloadDiff) -> bool:
    saved, replicas = workload.saved, workload.replicas
    return saved.cpu > 0 > replicas.cpu or saved.memory > 0 > replicas.memory


def _named(workloads: Sequence[_ComparedWorkload]) -> str:
    names = [f"{each.result.namespace}/{each.result.workload}" for each in workloads]
    return f"{count(len(names), 'workload')} ({some_of(names, 3)})"
