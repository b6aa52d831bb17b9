"""Matches the clusters and workloads of two reports, and refuses reports that do not compare."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.grouping import group_by
from trimtab.base.times import format_time, to_millis
from trimtab.features.diff.model import Presence
from trimtab.features.recommend.logic.merging import ReportPart, by_cluster
from trimtab.features.recommend.model.report import TUNED, Cluster, Recommendation, Report

Rows = Sequence[Recommendation]


class ClusterPair(NamedTuple):
    """One cluster's own report at each time, or None where a merged report lacks the cluster."""

    name: str | None  # None unless several clusters are compared
    before: Report | None
    after: Report | None


class WorkloadPair(NamedTuple):
    """One workload's rows in each report."""

    cluster: ClusterPair
    before: Rows
    after: Rows
    why_unknown: str | None  # why the report that lacks it may only have missed it

    @property
    def latest(self) -> Recommendation:
        return (self.after or self.before)[0]

    @property
    def presence(self) -> Presence:
        if self.why_unknown:
            return "unknown"
        return "both" if self.before and self.after else "added" if self.after else "removed"


def pair_clusters(before: ReportPart, after: ReportPart) -> list[ClusterPair]:
    """Matches the reports' clusters by their identity, since a context's name can change."""
    earlier, later = _clusters(before), _clusters(after)
    several = bool(before.report.members or after.report.members)
    pairs = []
    for name, new in later.items():
        found = (key for key, old in earlier.items() if _is_same(old.cluster, new.cluster))
        old = None if (key := next(found, None)) is None else earlier.pop(key)
        if old and old.window.end > new.window.end:
            ends = (format_time(to_millis(each.window.end)) for each in (old, new))
            raise InputError(
                f"the reports are in the wrong order: {before.origin} ends at {next(ends)}, and "
                f"{after.origin} at {next(ends)}; give the earlier one first"
            )
        pairs.append(ClusterPair(name if several else None, old, new))
    if not any(pair.before for pair in pairs):
        raise InputError(
            f"the reports are of different clusters: {before.origin} is of "
            f"{_describe(before.report.cluster)}, and {after.origin} of "
            f"{_describe(after.report.cluster)}; give two reports of the same cluster"
        )
    return pairs + [ClusterPair(name, old, None) for name, old in earlier.items()]


def _clusters(part: ReportPart) -> dict[str, Report]:
    if part.report.settings.get(TUNED):
        raise InputError(f"{part.origin} is from `autoscale tune`; give a report of `recommend`")
    reports = [each.report for each in by_cluster(part)]
    if shard := next((report.shard for report in reports if report.shard), None):
        raise InputError(
            f"{part.origin} holds only {len(shard.indexes):,} of {shard.count:,} shards; join all "
            "of them with `trimtab merge -o json` first"
        )
    names = [member.name for member in part.report.members] or [part.report.cluster.name]
    return dict(zip(names, reports, strict=True))


def _is_same(one: Cluster, other: Cluster) -> bool:
    if {one.source, other.source} & {"demo", "file"}:  # a file does not say which cluster it is of
        return one.source == other.source
    if one.uid and other.uid:
        return one.uid == other.uid
    return one.server == other.server if one.server and other.server else one.name == other.name


def _describe(cluster: Cluster) -> str:
    kind = {"demo": "the demo", "file": "a file"}.get(cluster.source)
    identity = f"UID {cluster.uid}" if cluster.uid else cluster.server
    return kind or repr(cluster.name[:200]) + (f" ({identity[:200]})" if identity else "")


def pair_workloads(cluster: ClusterPair) -> Iterator[WorkloadPair]:
    """Matches workloads by namespace, kind and name, so a recreated workload is the same one."""
    before, after = (
        group_by(report.containers if report else (), lambda r: (r.namespace, r.kind, r.workload))
        for report in (cluster.before, cluster.after)
    )
    for key in sorted(before.keys() | after.keys()):
        old, new, why = before.get(key, []), after.get(key, []), None
        if not new and (cause := _why_missed(old[0], cluster.before, cluster.after)):
            why = f"the later report {cause}"
        elif not old and (cause := _why_missed(new[0], cluster.after, cluster.before)):
            why = f"the earlier report {cause}"
        yield WorkloadPair(cluster, old, new, why)


def _why_missed(row: Recommendation, has: Report | None, lacks: Report | None) -> str | None:
    """Says why a report may lack a workload that existed, or returns None if it would show it."""
    if not (has and lacks):
        return "lacks the cluster"
    namespaces = lacks.settings.get("namespace")
    if namespaces and not (isinstance(namespaces, list) and row.namespace in namespaces):
        return "covers other namespaces"
    for setting in ("selector", "workloads"):
        if (chosen := lacks.settings.get(setting)) and chosen != has.settings.get(setting):
            return "selects other workloads"
    regrouped = lacks.settings.get("group_jobs_by") != has.settings.get("group_jobs_by")
    if regrouped and (row.kind in ("Job", "Pod") or "=" in row.workload):
        return "groups Jobs in another way"
    if lacks.cluster.source == "operator":
        return "has only the workloads that the operator has sized"
    return None if lacks.complete else "is incomplete"
