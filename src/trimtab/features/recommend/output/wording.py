"""Formats a report's heading, names, figures and totals for all the human-readable formats."""

import functools
from collections import Counter
from collections.abc import Sequence
from datetime import UTC
from typing import NamedTuple, Protocol, get_args

from trimtab.base.grouping import group_by
from trimtab.base.notes import Note, some_of
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import GI, RESOURCES, Resource, Side, as_quantity, round_up
from trimtab.base.shares import format_share
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, format_duration, to_millis
from trimtab.features.recommend.logic.hpa import describe_conversion
from trimtab.features.recommend.logic.patches import changes, hpa_patches
from trimtab.features.recommend.logic.published import PUBLISHED, age
from trimtab.features.recommend.model.report import (
    TUNED,
    Cluster,
    Recommendation,
    Report,
    Status,
    Window,
)

URGENT = ("oom-killed", "starved")
UNKNOWN, UNSET, PROVISIONAL = "?", "-", "~"
MARKS = {UNSET: "not set", UNKNOWN: "unknown", PROVISIONAL: "provisional"}

DEMO = "DEMO: a synthetic cluster. None of these figures is real."
INCOMPLETE = "INCOMPLETE: not everything could be read or sized, so figures may be missing."
FILE = "FILE: no cluster was read, so its bounds and HPAs are unchecked."
CONVERT_FIRST = "Before these requests change, convert:"

_WITHOUT_LONG_GAPS = 0.75  # of the span from the first sample to the last
_FULL_COVERAGE = 0.97  # of the window

# The note codes that say why a row is urgent, and what may block its fix, most important first.
_CAUSES = (
    *("oom-raises-capped", "oom-floor", "oom-unsized"),
    *("at-cpu-limit", "starved", "heap-too-small"),
)
_OBSTACLES = (
    *("quota-full", "node-size", "quota", "limit-range", "pod-resources", "limit-binding"),
    *("maximum", "hpa", "injected", "change-at", "thin-history", "stale-history", "no-data"),
    *("unhealthy", "unseen-pods", "memory-shortage", "pod-memory", "page-cache"),
)

_CONVERSION_TAG = ("first", "convert its HPA's target first")  # shown beside any other tag
# What constrained a figure, by note code: a tag and its meaning. The first that applies is shown.
CONSTRAINT_TAGS = {
    "error": ("error", "could not be sized"),
    "no-recommendation": ("none", "the operator has no Recommendation for it"),
    "workload-changed": ("changed", "it has changed since the operator sized it"),
    "recommendation-not-ready": ("unready", "no patch, since its Recommendation is not ready"),
    "stale-recommendation": ("old", "no patch, since its Recommendation is stale"),
    "bad-annotation": ("typo", "left as it is until an annotation is fixed"),
    "bad-policy": ("invalid", "left as it is until its Policy is fixed"),
    "policy-ignores": ("ignored", "left as it is, since its Policy has the mode Ignore"),
    "quota-full": ("full", "no patch, since a ResourceQuota has no room for a new pod"),
    "not-read": ("unread", "usage could not be read"),
    "no-data": ("empty", "no usage in the window"),
    "thin-history": ("thin", "too little history to lower anything"),
    "stale-history": ("stale", "no recent usage"),
    "unhealthy": ("unwell", "nothing is lowered until its pods are healthy"),
    "unseen-pods": ("unseen", "nothing is lowered while running pods have no samples"),
    "memory-shortage": ("short", "memory is not lowered after a sign of a shortage"),
    "memory-volume": ("tmpfs", "memory is not lowered, since a memory-backed volume is unmeasured"),
    "hpa-more-load": ("load", "memory stays until it is measured under its HPA's new load"),
    "heap-unknown": ("flags", "memory is not lowered, since its heap setting is unknown"),
    "heap-live-zero": ("zero", "memory is not lowered while its live data reads 0"),
    "leak": ("leak", "its memory keeps growing, so no size will hold for long"),
    "partial-week": ("week", "at most half goes until a whole week has been seen"),
    "placeholder": ("spare", "its pods only reserve room, so their requests stay"),
    "page-cache": ("cache", "page cache fills its memory, and raises nothing"),
    "hpa-rescaled": ("scaled", "CPU usage from before a change of its HPA is rescaled"),
    "hpa": ("hpa", "an HPA scales on a share of the request"),
    "pod-resources": ("pod", "bound by the pod's own resources"),
    "node-size": ("node", "bound by the size of the nodes"),
    "quota": ("quota", "bound by a ResourceQuota"),
    "limit-range": ("range", "bound by a LimitRange"),
    "limit-binding": ("limit", "bound by its limit"),
    "maximum": ("max", "bound by --max-cpu or --max-memory"),
    "heap-no-live-data": ("live", "its heap cannot be sized until its live data is known"),
    "heap-request": ("heap", "memory is kept at what its heap grows to"),
    "hpa-floor": ("scale", "kept at what a pod uses before its HPA adds one"),
    "guaranteed": ("qos", "kept in the Guaranteed class"),
    "injected": ("hand", "to change by hand, since no patch can"),
    "change-at": ("hand", "to change by hand, since no patch can"),
    "template-differs": (
        "differs",
        "its pods' requests differ from the template's, which are shown",
    ),
    "unread-policy": ("denied", "apply lowers nothing, since its policy could not be read"),
    "policy": ("policy", "sized as its Policy or the ClusterPolicy says"),
}


class FigureChange(NamedTuple):
    """A request or limit as text, before and after the recommendation."""

    now: str
    then: str = ""  # empty where the figure stays

    def __str__(self) -> str:
        return f"{self.now} → {self.then}" if self.then else self.now


class HistoryResult(Protocol):
    """The result of any command that reads history: a report, a backtest or a tuning."""

    @property
    def cluster(self) -> Cluster: ...
    @property
    def window(self) -> Window: ...
    @property
    def complete(self) -> bool: ...


def source(report: HistoryResult) -> str:
    """Names what was read: a cluster, a file, the demo, or several clusters or files."""
    cluster = report.cluster
    if isinstance(report, Report) and (members := report.members):
        kind = "file" if cluster.source == "file" else "cluster"
        return f"{count(len(members), kind)}: {some_of([printable(m.name) for m in members])}"
    if cluster.source == "demo":
        return "the demo cluster"
    return f"{'file' if cluster.source == 'file' else 'cluster'} {printable(cluster.name)}"


def history(report: HistoryResult) -> str:
    """Says how long a period has usage samples, which may be far less than the whole window."""
    window = report.window
    if report.cluster.source == "operator":
        return _recommendations(window)
    first, last = window.seen or (window.start, window.end)
    span = to_millis(last) - to_millis(first)
    length, until = _rounded(span), f"to {last.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    rows = report.containers if isinstance(report, Report) else ()
    share = max((row.coverage or 0 for row in rows), default=0)
    covered = round(min(share, 1) * (to_millis(window.end) - to_millis(window.start)))
    if not (window.seen or covered):
        return f"no usage seen in the {length} {until}"
    if window.seen and 0 < covered < _WITHOUT_LONG_GAPS * span:
        return f"about {_rounded(covered)} of usage within the {length} {until}"
    if not window.seen and share < _FULL_COVERAGE:  # only the rows say how much was seen
        return f"about {_rounded(covered)} of usage {until}"
    return f"{length} of usage {until}"


def _recommendations(window: Window) -> str:
    """Says how old the operator's Recommendations were when they were read."""
    if not window.seen:
        return "no current Recommendation from the operator"
    ages = dict.fromkeys(age(to_millis(each), to_millis(window.end)) for each in window.seen[::-1])
    read = f"{window.end.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    return f"the operator's Recommendations, {' to '.join(ages)} old at {read}"


def _rounded(duration: int) -> str:
    units = {DAY: HOUR, HOUR: 5 * MINUTE, MINUTE: MINUTE}  # least duration: its rounding
    unit = next((unit for least, unit in units.items() if duration >= least), SECOND)
    return format_duration(round(duration / unit) * unit, terms=2)


def basis(report: Report) -> str:
    """Says what the figures are based on: the history, and the risk or the strategy."""
    settings = report.settings
    strategy = settings.get("strategy")
    if strategy == "trimtab" and "horizon" in settings:
        cpu, memory = (format_share(settings[f"{each}_risk"]) for each in RESOURCES)
        horizon = printable(str(settings["horizon"]))  # a saved report may have been edited
        return f"{history(report)}; risk {cpu} CPU, {memory} memory, for {horizon}"
    return history(report) + (f", strategy {printable(str(strategy))}" if strategy else "")


def warnings(report: HistoryResult) -> list[str]:
    origin = {"demo": [DEMO], "file": [FILE]}.get(report.cluster.source, [])
    return origin + [INCOMPLETE] * (not report.complete)


def status_summary(rows: Sequence[Recommendation]) -> str:
    counts = Counter(row.status for row in rows)
    parts = [f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]]
    return f"{count(len(rows), 'container')}: {', '.join(parts)}" if rows else "No containers found"


def qualified_namespace(row: Recommendation) -> str:
    """Returns the row's namespace, as CLUSTER/NAMESPACE if the report has several clusters."""
    return "/".join(name(each) for each in (row.cluster, row.namespace) if each is not None)


def workload_names(rows: Sequence[Recommendation]) -> list[str]:
    """Names each row's workload, with its kind where two kinds share the name."""
    workloads = {(row.namespace, row.workload, row.kind) for row in rows}
    kinds = Counter(workload[:2] for workload in workloads)
    return [
        kind_and_name(row) if kinds[row.namespace, row.workload] > 1 else name(row.workload)
        for row in rows
    ]


def kind_and_name(row: Recommendation) -> str:
    return f"{name(row.kind)}/{name(row.workload)}"


def tags(row: Recommendation, *, with_constraint: bool = True) -> list[tuple[str, str]]:
    """Returns (tag, meaning) pairs for a needed HPA conversion and the row's main constraint."""
    codes = {note.code for note in row.notes} - ({"change-at"} if row.target else set())
    if row.conversions:  # nearly every such row has this floor, and two tags crowd the table
        codes.discard("hpa-floor")
    now, then = row.current.requests, row.recommended.requests
    if row.status != "oversized" and all((then[r] or 0) >= (now[r] or 0) for r in RESOURCES):
        codes.discard("partial-week")  # nothing is lowered, so this rule limited nothing
    constraints = [
        reason for code, reason in CONSTRAINT_TAGS.items() if with_constraint and code in codes
    ]
    return [_CONVERSION_TAG] * bool(row.conversions) + constraints[:1]


def caveats(row: Recommendation) -> str:
    """Returns the meanings of a row's tags as one text, for the formats that have no legend."""
    return "; ".join(meaning for _, meaning in tags(row))


def key_notes(row: Recommendation) -> list[Note]:
    """Picks the notes to show under an urgent row: the cause, and what blocks its fix."""
    by_code = {note.code: note for note in reversed(row.notes)}
    cause, obstacle = (
        [by_code[code] for code in codes if code in by_code][:1] for codes in (_CAUSES, _OBSTACLES)
    )
    leak = [by_code["leak"]] if "leak" in by_code else []
    return cause + leak + obstacle or list(row.notes[:1])


def conversions(rows: Sequence[Recommendation]) -> list[str]:
    """Describes each HPA conversion that must be made before these requests change."""
    clusters = group_by(rows, lambda row: "" if row.cluster is None else f"{name(row.cluster)}/")
    return [
        printable(f"in {cluster}{each.namespace}, {describe_conversion(conversion)}")
        for cluster, own in clusters.items()
        for each in hpa_patches(own)
        for conversion in each.conversions
    ]


def has_figure(row: Recommendation, resource: Resource) -> bool:
    """Tells whether a row has a real recommendation for a resource, and not just `current`."""
    if any(note.code == PUBLISHED for note in row.notes):  # Recommendations hold no estimate.
        peak = row.usage.cpu_max if resource == "cpu" else row.usage.memory_max
        return peak is not None or changes(row, "requests", resource)
    return row.estimate[resource] is not None or changes(row, "requests", resource)


_quantity = functools.lru_cache(maxsize=16384)(as_quantity)


def amount(resource: Resource, value: float | None, absent: str = UNKNOWN) -> str:
    return absent if value is None else _quantity(resource, round_up(resource, value))


def change(report: Report, row: Recommendation, side: Side, resource: Resource) -> FigureChange:
    """Formats a request or limit before and after, marked if it is unknown or provisional."""
    old, new = row.current[side][resource], row.recommended[side][resource]
    now = amount(resource, old, UNKNOWN if report.cluster.source == "file" else UNSET)
    mark = PROVISIONAL if row.provisional and new is not None else ""
    if changes(row, side, resource):
        then = amount(resource, new, UNSET)
        if then == now and old is not None and new is not None:
            now, then = _quantity(resource, old), _quantity(resource, new)
        return FigureChange(now, mark + then)
    if side == "limits" or report.settings.get(TUNED):  # a tuning sizes nothing but what it changes
        return FigureChange(now)
    if not has_figure(row, resource):
        return FigureChange(now, UNKNOWN)
    return FigureChange(now, mark + now if mark else "")


def totals(report: Report) -> list[list[str]]:
    """Returns the total requests as the rows of a table, header first."""
    sums = report.totals
    columns = (sums.current, sums.recommended, sums.freed, sums.added)
    return [
        ["Total requests", "now", "recommended", "freed", "added"],
        ["CPU, cores", *(_total(each.cpu, 1) for each in columns)],
        ["Memory, GiB", *(_total(each.memory, GI) for each in columns)],
    ]


def _total(value: float | None, unit: int) -> str:
    if value is None:
        return UNKNOWN
    return "<0.01" if 0 < value / unit < 0.005 else f"{value / unit:,.2f}"
