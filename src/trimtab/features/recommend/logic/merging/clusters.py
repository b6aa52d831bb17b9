"""Merges saved reports, which may be of several clusters, into one report."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import HOUR
from trimtab.features.recommend.logic.merging.parts import (
    ReportPart,
    check_settings,
    join_parts,
    sum_savings,
    sum_totals,
)
from trimtab.features.recommend.logic.report_data import (
    joined_window,
    most_urgent_first,
    windows_differ,
)
from trimtab.features.recommend.model.report import Cluster, Member, Report

# Clusters may differ in what was selected and what it costs, but not in how it was sized.
_PER_CLUSTER_SETTINGS = (
    "namespace",
    "selector",
    "workloads",
    "group_jobs_by",
    "cpu_price",
    "memory_price",
)
_SHARED_FIELDS = [field for field in Member.__struct_fields__ if field != "name"]


def merge(given: Iterable[ReportPart]) -> Report:
    parts = [single for part in given for single in _by_cluster(part)]
    _check_sources(parts)
    groups = defaultdict(list)
    for part in parts:
        groups[_identity(part.report.cluster)].append(part)
    clusters = [
        ReportPart(group[0].origin, join_parts(group)) for _, group in sorted(groups.items())
    ]
    if len(clusters) == 1:
        return clusters[0].report
    check_settings(clusters, ignore=_PER_CLUSTER_SETTINGS)
    return _join_clusters(clusters)


def _identity(cluster: Cluster) -> str:
    """Identifies a cluster, by UID if known: from inside a pod, names and addresses are alike."""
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


def _by_cluster(part: ReportPart) -> Iterator[ReportPart]:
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
        notes += (windows_differ(first.end, last.end),)
    savings_notes = _labelled({name: report.savings.notes for name, report in named.items()})
    return Report(
        cluster=Cluster(source=reports[0].cluster.source, name=", ".join(named)),
        window=joined_window(first.report.window, reports),
        settings={
            key: value
            for key, value in reports[0].settings.items()
            if all(report.settings.get(key) == value for report in reports)
        },
        complete=all(report.complete for report in reports),
        notes=notes,
        totals=sum_totals(reports),
        savings=structs.replace(sum_savings(reports), notes=savings_notes),
        containers=most_urgent_first(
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
    """Gives each report a unique name, and sorts them. A shared name gets a UID or address."""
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
