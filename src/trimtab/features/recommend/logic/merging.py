"""Merges saved reports: first each cluster's shards or namespaces, and then the clusters."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.grouping import group_by
from trimtab.base.money import check_same_currency, currency_of_sum
from trimtab.base.notes import Note, some_of
from trimtab.base.times import DAY, HOUR, format_duration, to_millis
from trimtab.features.recommend.logic import report_data
from trimtab.features.recommend.logic.groups import with_groups, without_groups
from trimtab.features.recommend.logic.savings.headline import with_headline
from trimtab.features.recommend.logic.savings.prices import UNLISTED, UNPRICED
from trimtab.features.recommend.logic.savings.sums import add_amounts, add_totals, known_sum
from trimtab.features.recommend.logic.selection import MOST_SHARDS, shard_of
from trimtab.features.recommend.model.report import (
    Cluster,
    Member,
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
    data: report_data.ReportData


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
        ours, theirs = (_ADDED_SETTINGS | each.report.settings for each in (first, part))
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
    report = report_data.assemble_report(
        report_data.join(
            [each.data for each in sorted(found, key=lambda each: each.shard.indexes)]
        ),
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
        return _Sharded(part.origin, shard, report_data.data_of(shard))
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
        notes.append(report_data.windows_differ(first.end, last.end))
    summed = sum_savings(reports)
    unlisted = [note for note in first.report.savings.notes if note.code in (UNLISTED, UNPRICED)]
    unknown = Note(
        "nodes-unknown",
        "How many nodes could go is unknown: it takes one scan of every namespace, or its shards.",
    )
    return Report(
        cluster=_cluster(parts),
        window=report_data.joined_window(first.report.window, reports),
        settings=first.report.settings | {"namespace": sorted(origins)},
        complete=all(report.complete for report in reports),
        notes=tuple(dict.fromkeys(notes)),
        totals=sum_totals(reports),
        savings=with_headline(structs.replace(summed, nodes=None, notes=(unknown, *unlisted))),
        containers=report_data.most_urgent_first(
            row for report in reports for row in report.containers
        ),
    )


def _cluster(parts: Sequence[ReportPart]) -> Cluster:
    """Returns the Cluster of the report with most rows, as an empty one lacks metrics details."""
    return max(parts, key=lambda part: len(part.report.containers)).report.cluster


def sum_totals(reports: Sequence[Report]) -> Totals:
    """Sums the totals of reports that share no pod. A sum is None if any of its terms is."""
    return add_totals([report.totals for report in _not_empty(reports)])


def sum_savings(reports: Sequence[Report]) -> Savings:
    """Adds the savings of reports that share no pod, and leaves out their notes."""
    savings = [report.savings for report in _not_empty(reports)]
    nodes = [report.savings.nodes for report in reports if report.savings.nodes]
    priced = (each for each in savings if each.currency or each.monthly is not None)
    total = Savings(
        requests=add_amounts([each.requests for each in savings]),
        monthly=known_sum((each.monthly for each in savings), 2),
        nodes=_nodes(nodes) if len(nodes) == len(reports) else None,
        currency=currency_of_sum(each.currency for each in priced),
    )
    return with_headline(total)


def _not_empty(reports: Sequence[Report]) -> list[Report]:
    return [report for report in reports if report.containers or report.totals != Totals()]


def _nodes(nodes: Sequence[NodeSavings]) -> NodeSavings:
    return NodeSavings(
        total=sum(each.total for each in nodes),
        current=sum(each.current for each in nodes),
        recommended=sum(each.recommended for each in nodes),
        freed=sum(each.freed for each in nodes),
        allocatable=add_amounts([each.allocatable for each in nodes]),
        monthly=known_sum((each.monthly for each in nodes), 2),
    )


# Clusters may differ in what was selected and what it costs, but not in how it was sized.
_ADDED_SETTINGS = {"resize_heap": False}  # a report that was saved without them had these values
_PER_CLUSTER_SETTINGS = (
    "namespace",
    "selector",
    "workloads",
    "group_jobs_by",
    "cpu_price",
    "memory_price",
    "price_list",
    "currency",
)
_SHARED_FIELDS = [field for field in Member.__struct_fields__ if field != "name"]


def merge(given: Iterable[ReportPart], by: str | None = None) -> Report:
    """Merges reports, and groups the result `by` this, or else as all of them are grouped."""
    parts = list(given)
    if not by and len(used := {part.report.group_by for part in parts}) == 1:
        by = used.pop()
    for part in parts:
        check_can_group(part, by or "")
    merged = _merge(ReportPart(origin, without_groups(report)) for origin, report in parts)
    return with_groups(merged, by)


def check_can_group(part: ReportPart, by: str) -> None:
    rows = part.report.containers
    if by.startswith("annotation:") and rows and part.report.group_by != by:
        raise InputError(
            f"{part.origin} was not made with --group-by {by}, and a report keeps no other "
            "annotation, since annotations may hold credentials; scan again with that flag"
        )
    if by.startswith("label:") and any(row.labels is None for row in rows):
        raise InputError(
            f"{part.origin} has no labels, since an earlier trimtab saved it; scan again, or "
            "use --group-by namespace"
        )


def _merge(given: Iterable[ReportPart]) -> Report:
    parts = [single for part in given for single in by_cluster(part)]
    _check_sources(parts)
    check_same_currency(
        {f"{p.report.cluster.name} of {p.origin}": p.report.savings.currency for p in parts}
    )
    groups = group_by(parts, lambda part: _identity(part.report.cluster))
    clusters = [
        ReportPart(group[0].origin, join_parts(group)) for _, group in sorted(groups.items())
    ]
    if len(clusters) == 1:
        return clusters[0].report
    check_settings(clusters, ignore=_PER_CLUSTER_SETTINGS)
    return _join_clusters(clusters)


def _identity(cluster: Cluster) -> str:
    """Returns a cluster's UID, or else its server or name, which in-cluster runs may share."""
    return cluster.uid or cluster.server or cluster.name


def _check_sources(parts: Sequence[ReportPart]) -> None:
    def kind(part: ReportPart) -> str:
        return {"demo": "the demo", "file": "a file"}.get(part.report.cluster.source, "a cluster")

    identified = {p.report.cluster.server: p for p in parts if p.report.cluster.uid}
    for part in parts:
        if kind(part) != kind(parts[0]):
            raise InputError(
                f"{parts[0].origin} is from {kind(parts[0])} but {part.origin} is from "
                f"{kind(part)}; leave one out"
            )
        cluster = part.report.cluster
        if cluster.server and not cluster.uid and (other := identified.get(cluster.server)):
            raise InputError(
                f"cannot tell whether {part.origin} and {other.origin} are of one cluster, since "
                "the first has no cluster.uid; make it again with `get` on namespace kube-system"
            )


def by_cluster(part: ReportPart) -> Iterator[ReportPart]:
    """Splits an already merged report into one report for each cluster."""
    report = part.report
    names = [member.name for member in report.members]
    known: set[str | None] = {*names} or {None}
    if len(known) < len(names) or any(row.cluster not in known for row in report.containers):
        raise InputError(
            f"{part.origin}: its rows' clusters do not match its members; merge the first reports"
        )
    if not report.members:
        yield part
    for member in report.members:
        rows = (row for row in report.containers if row.cluster == member.name)
        single = Report(
            containers=tuple(structs.replace(row, cluster=None) for row in rows),
            **{field: getattr(member, field) for field in _SHARED_FIELDS},
        )
        yield ReportPart(part.origin, single)


def _join_clusters(parts: Sequence[ReportPart]) -> Report:
    named = _named([part.report for part in parts])
    reports = list(named.values())
    first, last = min(parts, key=lambda p: p.end), max(parts, key=lambda p: p.end)
    notes = _labelled({name: report.notes for name, report in named.items()})
    if last.end - first.end > HOUR:
        notes += (report_data.windows_differ(first.end, last.end),)
    savings_notes = _labelled({name: report.savings.notes for name, report in named.items()})
    return Report(
        cluster=Cluster(source=reports[0].cluster.source, name=", ".join(named)),
        window=report_data.joined_window(first.report.window, reports),
        settings={
            key: value
            for key, value in reports[0].settings.items()
            if all(report.settings.get(key) == value for report in reports)
        },
        complete=all(report.complete for report in reports),
        notes=notes,
        totals=sum_totals(reports),
        savings=structs.replace(sum_savings(reports), notes=savings_notes),
        containers=report_data.most_urgent_first(
            structs.replace(row, cluster=name)
            for name, report in named.items()
            for row in report.containers
        ),
        members=tuple(
            Member(name=name, **{field: getattr(report, field) for field in _SHARED_FIELDS})
            for name, report in named.items()
        ),
    )


def _named(reports: Sequence[Report]) -> dict[str, Report]:
    """Returns the reports by cluster name, sorted. A duplicate name gets "@" and a UID or URL."""
    uses = Counter(report.cluster.name for report in reports)
    named: dict[str, Report] = {}
    for report in reports:
        cluster = report.cluster
        name = cluster.name
        if uses[name] > 1:
            name += f"@{cluster.uid[:8] if cluster.uid else cluster.server}"
        if name in named:
            raise InputError(f"two clusters are called {name[:80]!r}; change one's cluster.name")
        named[name] = report
    return {name: named[name] for name in sorted(named)}


def _labelled(notes: Mapping[str, Sequence[Note]]) -> tuple[Note, ...]:
    """Returns each distinct note once, prefixed with the names of the clusters that have it."""
    clusters = defaultdict(list)
    for name, own in notes.items():
        for note in own:
            clusters[note].append(name)
    return tuple(Note(n.code, f"{some_of(names)}: {n.message}") for n, names in clusters.items())
