"""Splits a report's totals and monthly saving among groups of workloads, for `--group-by`."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import GI, Amounts, Resource
from trimtab.features.recommend.logic.savings.prices import monthly_cost
from trimtab.features.recommend.logic.savings.sums import add_totals, known_sum
from trimtab.features.recommend.logic.savings.workload_shares import prices_of, workload_shares
from trimtab.features.recommend.model.report import (
    Group,
    Member,
    Recommendation,
    Report,
    Totals,
    WorkloadShare,
)
from trimtab.k8s.workloads import Workload

_NOTE = "groups"  # the code of every note that grouping adds
_NAMESPACE_NAME = "kubernetes.io/metadata.name"  # the API server gives every Namespace this label
_DIGITS: dict[Resource, int] = {"cpu": 3, "memory": 0}
# By field of Totals: a pod's part, from its request before and after.
_PER_POD: dict[str, Callable[[float, float], float]] = {
    "current": lambda before, _: before,
    "recommended": lambda _, after: after,
    "freed": lambda before, after: max(0, before - after),
    "added": lambda before, after: max(0, after - before),
}

_Figures = dict[str | None, float | None]  # by group


def labels_text(workload: Workload) -> str:
    """Returns a row's `labels`: the workload's own, over those that it inherits."""
    layers = (workload.inherited_labels, workload.labels)
    labels = {key: value for layer in layers for key, value in layer.items() if value}
    return ",".join(f"{key}={labels[key]}" for key in sorted(labels))


def _label(row: Recommendation, key: str) -> str | None:
    return f",{row.labels or ''}".partition(f",{key}=")[2].partition(",")[0] or None


def without_groups(report: Report) -> Report:
    """Removes a report's groups and their notes. Rows keep `group`, which may be an annotation."""
    notes = tuple(note for note in report.notes if note.code != _NOTE)
    return structs.replace(report, group_by=None, groups=(), notes=notes)


def with_groups(report: Report, by: str | None) -> Report:
    """Groups a report by `namespace`, `label:KEY`, `annotation:KEY`, or not at all.

    To group by an annotation, each row's `group` must already hold its value.
    """
    source, _, key = (by or "").partition(":")

    def named(row: Recommendation) -> Recommendation:
        name = {"namespace": row.namespace, "annotation": row.group}.get(source)
        name = _label(row, key) if source == "label" else name
        return row if name == row.group else structs.replace(row, group=name)

    report = structs.replace(
        without_groups(report), containers=tuple(map(named, report.containers))
    )
    if not by:
        return report
    rows = group_by(report.containers, lambda row: row.cluster)
    # Each cluster is split alone, since its prices, and which of its sums are known, are its own.
    clusters: Mapping[str | None, Report | Member] = {
        member.name: member for member in report.members
    } or {None: report}
    splits = [_ClusterSplit(cluster, rows[name]) for name, cluster in clusters.items()]
    parts = group_by((group for each in splits for group in each.groups), lambda group: group.name)
    groups = [
        Group(
            name=name,
            totals=add_totals([each.totals for each in own]),
            monthly=known_sum((each.monthly for each in own), 2),
        )
        for name, own in parts.items()
    ]
    messages = [*_missing_values(report, source, key)]
    if any(each.has_remainder for each in splits):
        messages.append(
            "The rows do not account for all of the totals or the monthly saving: rows were "
            "deleted, or an earlier trimtab saved them without what their whole pods reserve. "
            "The difference is in the group without a name; scan again to place it."
        )
    return structs.replace(
        report,
        group_by=by,
        groups=_largest_saving_first(groups),
        notes=(*report.notes, *(Note(_NOTE, message) for message in messages)),
    )


class _ClusterSplit:
    """Divides one cluster's totals and monthly saving among its rows' groups, exactly."""

    def __init__(self, cluster: Report | Member, rows: Sequence[Recommendation]) -> None:
        self.has_remainder = False
        self._shares: dict[str | None, list[WorkloadShare]] = {}
        for row, share in sorted(workload_shares(cluster, rows), key=lambda e: e[0].group or ""):
            self._shares.setdefault(row.group, []).extend([share] * (share.pods is not None))
        # A merged report sums figures that were each rounded, at most once for each namespace.
        self._roundings = len({row.namespace for row in rows}) + 1
        amounts = {
            (field, resource): self._divide(
                getattr(cluster.totals, field)[resource], partial(_part, field, resource), digits
            )
            for field in _PER_POD
            for resource, digits in _DIGITS.items()
        }
        millicore = monthly_cost(Amounts(0.001, 0), prices_of(cluster)) or 0
        monthly = self._divide(cluster.savings.monthly, lambda s: s.monthly or 0, 2, millicore)

        def group(name: str | None) -> Group:
            sums = (Amounts(*(amounts[field, r][name] for r in _DIGITS)) for field in _PER_POD)
            return Group(name=name, totals=Totals(*sums), monthly=monthly[name])

        self.groups = [group(name) for name in {*self._shares, *[None] * self.has_remainder}]

    def _divide(
        self,
        total: float | None,
        part: Callable[[WorkloadShare], float],
        digits: int,
        slack: float = 0,
    ) -> _Figures:
        """Rounds each group's part of a total so that the parts add up to it.

        What rounding cannot explain goes to the group without a name.
        """
        unknown: _Figures = dict.fromkeys([None, *self._shares])
        if total is None:
            return unknown
        scale = 10**digits
        units: dict[str | None, int] = {}
        exact, given = 0.0, 0
        for name, shares in self._shares.items():
            if shares:  # rounding the running sum keeps the errors from adding up
                exact += math.fsum(map(part, shares)) * scale
                units[name], given = round(exact) - given, round(exact)
        rest = round(total * scale) - given
        taker = max(units, key=lambda name: abs(units[name]), default=None)
        if abs(rest) > self._roundings * (1 + slack * scale):
            taker, self.has_remainder = None, True
        units[taker] = units.get(taker, 0) + rest
        if None not in self._shares:
            units.setdefault(None, 0)
        return unknown | {name: each / scale if digits else each for name, each in units.items()}


def _part(field: str, resource: Resource, share: WorkloadShare) -> float:
    before, after = share.current[resource] or 0, share.recommended[resource] or 0
    return _PER_POD[field](before, after) * (share.pods or 0)


def _largest_saving_first(groups: Iterable[Group]) -> tuple[Group, ...]:
    def rank(group: Group) -> tuple[float, float, str]:
        freed, added = group.totals.freed, group.totals.added
        cores, memory = ((freed[r] or 0) - (added[r] or 0) for r in _DIGITS)
        # Without prices, a core counts as much as 8 GiB, as it does in the order of the rows.
        return -(group.monthly or 0), -(cores + memory / (8 * GI)), group.name or ""

    return tuple(sorted(groups, key=rank))


def _missing_values(report: Report, source: str, key: str) -> Iterator[str]:
    """Yields the likely reasons why workloads have no value for a label or an annotation."""
    if not (unnamed := [row for row in report.containers if row.group is None]):
        return
    if report.cluster.source == "file":
        yield f"A file of usage has no {source}s, so there is one group; use --group-by namespace."
        return
    unread = {
        "/".join(filter(None, (row.cluster, row.namespace)))
        for row in unnamed
        if not _label(row, _NAMESPACE_NAME)
    }
    if unread and report.cluster.source != "demo":
        yield (
            f"The Namespace objects of {some_of(sorted(unread))} could not be read, so workloads "
            f"there without their own {source} {key} have no group: it needs `get` on namespaces."
        )
    elif len(unnamed) == len(report.containers) and not report.shard:
        yield f"No workload or Namespace has the {source} {key}; check --group-by."
