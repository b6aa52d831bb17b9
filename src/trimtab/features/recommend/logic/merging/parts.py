"""Joins one cluster's shards, or its reports of different namespaces, into one report."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts
from trimtab.base.times import DAY, format_duration, to_millis
from trimtab.features.recommend.logic.report_data import (
    ReportData,
    assemble_report,
    data_of,
    join,
    joined_window,
    most_urgent_first,
    windows_differ,
)
from trimtab.features.recommend.logic.selection import MOST_SHARDS, shard_of
from trimtab.features.recommend.model.report import (
    Cluster,
    NodeSavings,
    Report,
    Savings,
    Shard,
    Totals,
)


class ReportPart(NamedTuple):
    """One of the reports that `merge` was given."""

    origin: str  # its file, for error messages
    report: Report

    @property
    def end(self) -> int:
        return to_millis(self.report.window.end)


class _Sharded(NamedTuple):
    origin: str
    shard: Shard
    data: ReportData


def join_parts(parts: Sequence[ReportPart]) -> Report:
    """Joins the reports of one cluster. Refuses any that overlap or end over a day apart."""
    first, last = min(parts, key=lambda p: p.end), max(parts, key=lambda p: p.end)
    shards = [part for part in parts if part.report.shard]
    if shards and (whole := next((part for part in parts if not part.report.shard), None)):
        raise InputError(
            f"{shards[0].origin} is a shard, and {whole.origin} is an unsharded report of the same "
            "cluster, so their namespaces may overlap; leave one out"
        )
    if last.end - first.end > DAY:
        raise InputError(
            f"{first.origin} ends {format_duration(last.end - first.end, terms=2)} before "
            f"{last.origin}, so they are not of one scan; make it again, or leave it out"
        )
    if shards:
        return _join_shards(parts)
    return _join_namespaces(parts, first, last) if len(parts) > 1 else first.report


def check_settings(parts: Sequence[ReportPart], ignore: Collection[str] = ()) -> None:
    first = parts[0]
    for part in parts[1:]:
        ours, theirs = first.report.settings, part.report.settings
        for key in ours | theirs:
            if key not in ignore and ours.get(key) != theirs.get(key):
                one, other = (json.dumps(each.get(key))[:80] for each in (ours, theirs))
                raise InputError(
                    f"--{key[:80].replace('_', '-')} is {one} in {first.origin} but {other} in "
                    f"{part.origin}; make them with the same settings"
                )


def _join_shards(parts: Sequence[ReportPart]) -> Report:
    check_settings(parts)
    found = [_sharded(part, part.report.shard) for part in parts if part.report.shard]
    count = found[0].shard.count
    origins: dict[int, str] = {}
    for origin, shard, _ in found:
        if shard.count != count:
            raise InputError(
                f"{found[0].origin} is of {count} shards but {origin} is of {shard.count}; "
                "give the shards of one scan"
            )
        for index in shard.indexes:
            if index in origins:
                raise InputError(
                    f"shard {index}/{count} is given twice, in {origins[index]} and in {origin}; "
                    "leave one out"
                )
            origins[index] = origin
    report = assemble_report(
        join([each.data for each in sorted(found, key=lambda each: each.shard.indexes)]),
        (row for part in parts for row in part.report.containers),
        _cluster(parts),
        parts[0].report.settings,
        Shard(indexes=tuple(sorted(origins)), count=count),
    )
    if not (missing := [f"{index}/{count}" for index in range(count) if index not in origins]):
        return report
    note = Note("missing-shards", f"Missing: shard {some_of(missing)}. Merge this with the rest.")
    others = (each for each in report.notes if each.code != "shard")
    return structs.replace(report, complete=False, notes=(note, *others))


def _sharded(part: ReportPart, shard: Shard) -> _Sharded:
    try:
        indexes = set(shard.indexes)
        if not (indexes and 0 <= min(indexes) <= max(indexes) < shard.count <= MOST_SHARDS):
            raise InputError("its shard's numbers have been changed; run that shard again")
        for namespace in sorted({row.namespace for row in part.report.containers}):
            if (home := shard_of(namespace, shard.count)) not in indexes:
                raise InputError(
                    f"it has rows of {namespace[:80]}, and so overlaps shard {home}/{shard.count}; "
                    "run that shard again"
                )
        return _Sharded(part.origin, shard, data_of(shard))
    except InputError as error:
        raise InputError(f"{part.origin}: {error}") from None


def _join_namespaces(parts: Sequence[ReportPart], first: ReportPart, last: ReportPart) -> Report:
    origins: dict[str, str] = {}
    for part in parts:
        asked = part.report.settings.get("namespace")
        if not (asked and isinstance(asked, list)):
            other = next(each for each in parts if each is not part)
            raise InputError(
                f"{part.origin} has every namespace of the cluster, so it overlaps "
                f"{other.origin}; leave one out"
            )
        for name in sorted({*map(str, asked), *(row.namespace for row in part.report.containers)}):
            if name in origins:
                raise InputError(
                    f"{origins[name]} and {part.origin} overlap: both have the namespace "
                    f"{name[:80]}; leave one out"
                )
            origins[name] = part.origin
    check_settings(parts, ignore=["namespace"])
    reports = [part.report for part in parts]
    notes = [note for report in reports for note in report.notes]
    if first.end != last.end:
        notes.append(windows_differ(first.end, last.end))
    summed = sum_savings(reports)
    unknown = Note(
        "nodes-unknown",
        "How many nodes could go is unknown: it takes one scan of every namespace, or its shards.",
    )
    return Report(
        cluster=_cluster(parts),
        window=joined_window(first.report.window, reports),
        settings=first.report.settings | {"namespace": sorted(origins)},
        complete=all(report.complete for report in reports),
        notes=tuple(dict.fromkeys(notes)),
        totals=sum_totals(reports),
        savings=Savings(requests=summed.requests, monthly=summed.monthly, notes=(unknown,)),
        containers=most_urgent_first(row for report in reports for row in report.containers),
    )


def _cluster(parts: Sequence[ReportPart]) -> Cluster:
    """Takes the largest part's Cluster, since an empty part never learnt how to read metrics."""
    return max(parts, key=lambda part: len(part.report.containers)).report.cluster


def sum_totals(reports: Sequence[Report]) -> Totals:
    """Adds the totals of reports that share no pod. A sum with an unknown part is unknown."""
    totals = [report.totals for report in _not_empty(reports)]
    fields = Totals.__struct_fields__
    return Totals(*(_amounts([getattr(each, field) for each in totals]) for field in fields))


def sum_savings(reports: Sequence[Report]) -> Savings:
    """Adds the savings of reports that share no pod, and leaves out their notes."""
    savings = [report.savings for report in _not_empty(reports)]
    nodes = [report.savings.nodes for report in reports if report.savings.nodes]
    return Savings(
        requests=_amounts([each.requests for each in savings]),
        monthly=_sum((each.monthly for each in savings), 2),
        nodes=_nodes(nodes) if len(nodes) == len(reports) else None,
    )


def _not_empty(reports: Sequence[Report]) -> list[Report]:
    return [report for report in reports if report.containers or report.totals != Totals()]


def _nodes(nodes: Sequence[NodeSavings]) -> NodeSavings:
    return NodeSavings(
        total=sum(each.total for each in nodes),
        current=sum(each.current for each in nodes),
        recommended=sum(each.recommended for each in nodes),
        freed=sum(each.freed for each in nodes),
        allocatable=_amounts([each.allocatable for each in nodes]),
        monthly=_sum((each.monthly for each in nodes), 2),
    )


def _amounts(amounts: Sequence[Amounts]) -> Amounts:
    return Amounts(_sum((a.cpu for a in amounts), 3), _sum((a.memory for a in amounts), None))


def _sum(figures: Iterable[float | None], digits: int | None) -> float | None:
    known = []
    for figure in figures:
        if figure is None:
            return None
        known.append(figure)
    return round(math.fsum(known), digits) if known else None
