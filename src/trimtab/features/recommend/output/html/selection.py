"""Prepares what the page needs to show a part of a report: its names, its sums and its patches."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.base.output.text import printable
from trimtab.features.recommend.logic.savings.workload_shares import workload_shares
from trimtab.features.recommend.model.report import Member, Report
from trimtab.features.recommend.output import as_patch, groups, wording
from trimtab.features.recommend.output.as_patch import WorkloadPatch

_SEVERAL_CLUSTERS = (
    "# These patches are for several clusters, each under its own heading. Run each document's\n"
    "# command. To give a file to Kustomize, download one cluster's patches.\n\n"
)


class Picker(NamedTuple):
    """A list from which the reader picks one cluster, namespace or group."""

    field: str  # of a row
    options: dict[str, str]  # each value's title


def cluster_reports(report: Report) -> dict[str | None, Report]:
    """Returns each cluster's own report, by the name that its rows have in `cluster`."""
    members = {member.name: member for member in report.members}
    found = {}
    for name, rows in group_by(report.containers, lambda row: row.cluster).items():
        own = {}
        if name is not None and name in members:
            own = structs.asdict(members[name])
            del own["name"]
        found[name] = structs.replace(report, **own, members=(), containers=tuple(rows))
    return found


def scope(report: Report) -> str:
    """Names what a report covers, as in "namespace shop in cluster prod"."""
    scans = {tuple(_scanned(each)) for each in report.members or [report]}
    if len(scans) > 1:
        return f"parts of {wording.source(report)}"
    return " in ".join([*scans.pop(), wording.source(report)])


def _scanned(report: Report | Member) -> list[str]:
    """Names each flag's part in narrowing a scan, the narrowest first."""
    settings, shard = report.settings, report.shard
    parts = [
        _named("workload", settings.get("workloads")),
        _named("labels", settings.get("selector")),
        _named("namespace", settings.get("namespace")),
        _named("shard", shard and [f"{index}/{shard.count}" for index in shard.indexes]),
    ]
    return [part for part in parts if part]


def _named(noun: str, value: object) -> str:
    names = [str(each) for each in (value if isinstance(value, list | tuple) else [value])]
    return printable(f"{noun}{'s' * (len(names) > 1)} {some_of(names)}") if value else ""


def _value(name: str | None) -> str:
    """Returns the text by which a picker and a link select a name."""
    return printable(name or "")


def pickers(report: Report) -> list[Picker]:
    unnamed = groups.unnamed(report.group_by)
    offered = {"cluster": bool(report.members), "group": bool(report.groups), "namespace": True}
    return [
        Picker(field, {value: value or unnamed for value in sorted(values)})
        for field, wanted in offered.items()
        if wanted and (values := {_value(getattr(row, field)) for row in report.containers})
    ]


def _cluster_data(name: str, own: Report, workloads: Sequence[WorkloadPatch]) -> dict[str, Any]:
    heading, titled = as_patch.heading(own, workloads), own
    if name and name != own.cluster.name:  # several clusters have the same context's name
        heading = f"# {printable(name)}\n{heading}"
        titled = structs.replace(own, cluster=structs.replace(own.cluster, name=name))
    return {
        "name": _value(name),
        "scope": scope(titled),
        "totals": own.totals,
        "monthly": own.savings.monthly,
        "currency": printable(own.savings.currency or ""),
        "heading": heading,
    }


def data(
    report: Report, workloads: Sequence[WorkloadPatch], downloads: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """Returns what filter.js, totals.js and download.js read, apart from the `downloads`."""
    clusters = group_by(workloads, lambda each: each.rows[0].cluster or "")
    return {
        "scope": scope(report),
        "whole": {"totals": report.totals},
        "cluster": [_cluster_data(name, own[0].report, own) for name, own in clusters.items()],
        "group": [structs.replace(each, name=_value(each.name)) for each in report.groups],
        "severalClusters": _SEVERAL_CLUSTERS,
        "workloads": [
            {
                "cluster": _value(each.rows[0].cluster),
                "namespace": _value(each.rows[0].namespace),
                "group": _value(each.rows[0].group),
                "share": share,
                "patch": index if any(downloads[index]) else None,
            }
            for index, each in enumerate(workloads)
            for _, share in workload_shares(each.report, each.rows)
        ],
    }
