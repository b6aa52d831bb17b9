"""How the formats for people spell a report's heading, names, figures and totals."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC
from typing import NamedTuple, Protocol, get_args

from trimtab.base.notes import Note, some_of
from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import GI, RESOURCES, Resource, Side, as_quantity, round_up
from trimtab.base.shares import format_share
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, format_duration, to_millis
from trimtab.features.recommend.logic.autoscaled import describe_conversion
from trimtab.features.recommend.logic.conversions import retargets
from trimtab.features.recommend.logic.patches import changes
from trimtab.features.recommend.model.report import Cluster, Recommendation, Report, Status, Window

URGENT = ("oom-killed", "starved")
UNKNOWN, UNSET, PROVISIONAL = "?", "-", "~"
MARKS = {UNSET: "not set", UNKNOWN: "unknown", PROVISIONAL: "provisional"}

DEMO = "DEMO: a synthetic cluster. None of these figures is real."
INCOMPLETE = "INCOMPLETE: not everything could be read or sized, so figures may be missing."
FILE = "FILE: no cluster was read, so its bounds and HPAs are unchecked."
CONVERT_FIRST = "Before these requests change, convert:"

_WITHOUT_LONG_GAPS = 0.75  # of the span from the first sample to the last
_ALL_OF_IT = 0.97  # of the window

# Why a row is urgent, and what may stand in the way of its cure: note codes, the weightiest first.
_CAUSES = ("oom-raises-capped", "oom-floor", "oom-unsized", "at-cpu-limit", "starved")
_OBSTACLES = (
    *("quota-full", "node-size", "quota", "limit-range", "pod-resources", "limit-binding"),
    *("maximum", "hpa", "injected", "change-at", "thin-history", "stale-history", "no-data"),
    *("unhealthy", "unseen-pods", "memory-shortage", "pod-memory", "page-cache"),
)

FIRST = ("first", "convert its HPA's target first")  # shown beside any other tag
# Why a figure was held back, by note code: a tag and its meaning. The first that applies is shown.
HOLDS = {
    "error": ("error", "could not be sized"),
    "bad-annotation": ("typo", "left as it is until an annotation is mended"),
    "quota-full": ("full", "no patch, since a ResourceQuota has no room for a new pod"),
    "not-read": ("unread", "usage could not be read"),
    "no-data": ("empty", "no usage in the window"),
    "thin-history": ("thin", "too little history to lower anything"),
    "stale-history": ("stale", "no recent usage"),
    "unhealthy": ("unwell", "nothing is lowered until its pods are healthy"),
    "unseen-pods": ("unseen", "nothing is lowered while running pods have no samples"),
    "memory-shortage": ("short", "memory is not lowered after a sign of a shortage"),
    "memory-volume": ("tmpfs", "memory is not lowered, since a memory-backed volume is unmeasured"),
    "leak": ("leak", "its memory keeps growing, so no size will hold for long"),
    "partial-week": ("week", "at most half goes until a whole week has been seen"),
    "placeholder": ("spare", "its pods only reserve room, so their requests stay"),
    "page-cache": ("cache", "page cache fills its memory, and raises nothing"),
    "hpa": ("hpa", "an HPA scales on a share of the request"),
    "pod-resources": ("pod", "bound by the pod's own resources"),
    "node-size": ("node", "bound by the size of the nodes"),
    "quota": ("quota", "bound by a ResourceQuota"),
    "limit-range": ("range", "bound by a LimitRange"),
    "limit-binding": ("limit", "bound by its limit"),
    "maximum": ("max", "bound by --max-cpu or --max-memory"),
    "hpa-floor": ("scale", "kept at what a pod uses before its HPA adds one"),
    "guaranteed": ("qos", "kept in the Guaranteed class"),
    "injected": ("hand", "to change by hand, since no patch can"),
    "change-at": ("hand", "to change by hand, since no patch can"),
    "template-differs": (
        "differs",
        "its pods' requests differ from the template's, which are shown",
    ),
}


class Change(NamedTuple):
    now: str
    then: str = ""  # empty where the figure stays

    def __str__(self) -> str:
        return f"{self.now} → {self.then}" if self.then else self.now


class Result(Protocol):
    """The result of any command that reads history: a report, a backtest or a tuning."""

    @property
    def cluster(self) -> Cluster: ...
    @property
    def window(self) -> Window: ...
    @property
    def complete(self) -> bool: ...


def source(report: Result) -> str:
    cluster = report.cluster
    if isinstance(report, Report) and (members := report.members):
        kind = "file" if cluster.source == "file" else "cluster"
        return f"{count(len(members), kind)}: {some_of([printable(m.name) for m in members])}"
    if cluster.source == "demo":
        return "the demo cluster"
    return f"{'file' if cluster.source == 'file' else 'cluster'} {printable(cluster.name)}"


def history(report: Result) -> str:
    """How much usage was seen, which may be far less than the window that was asked for."""
    window = report.window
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
    if not window.seen and share < _ALL_OF_IT:  # only the rows say how much was seen
        return f"about {_rounded(covered)} of usage {until}"
    return f"{length} of usage {until}"


def _rounded(duration: int) -> str:
    units = {DAY: HOUR, HOUR: 5 * MINUTE, MINUTE: MINUTE}  # by the least duration that each is for
    unit = next((unit for least, unit in units.items() if duration >= least), SECOND)
    return format_duration(round(duration / unit) * unit, terms=2)


def basis(report: Report) -> str:
    """The window, and the risk or the strategy."""
    settings = report.settings
    strategy = settings.get("strategy")
    if strategy == "trimtab" and "horizon" in settings:
        cpu, memory = (format_share(settings[f"{each}_risk"]) for each in RESOURCES)
        horizon = printable(str(settings["horizon"]))  # a saved report may have been edited
        return f"{history(report)}; risk {cpu} CPU, {memory} memory, for {horizon}"
    return history(report) + (f", strategy {printable(str(strategy))}" if strategy else "")


def warnings(report: Result) -> list[str]:
    origin = {"demo": [DEMO], "file": [FILE]}.get(report.cluster.source, [])
    return origin + [INCOMPLETE] * (not report.complete)


def census(rows: Sequence[Recommendation]) -> str:
    counts = Counter(row.status for row in rows)
    parts = [f"{counts[status]:,} {status}" for status in get_args(Status) if counts[status]]
    return f"{count(len(rows), 'container')}: {', '.join(parts)}" if rows else "No containers found"


def place(row: Recommendation) -> str:
    """Its namespace, after its cluster where a report has several."""
    return "/".join(name(each) for each in (row.cluster, row.namespace) if each is not None)


def workload_names(rows: Sequence[Recommendation]) -> list[str]:
    """Each row's workload, with its kind where two kinds share the name."""
    workloads = {(row.namespace, row.workload, row.kind) for row in rows}
    kinds = Counter(workload[:2] for workload in workloads)
    return [
        kind_and_name(row) if kinds[row.namespace, row.workload] > 1 else name(row.workload)
        for row in rows
    ]


def kind_and_name(row: Recommendation) -> str:
    return f"{name(row.kind)}/{name(row.workload)}"


def tags(row: Recommendation, *, with_hold: bool = True) -> list[tuple[str, str]]:
    """Each with its meaning: that a conversion must come first, and what held its figures back."""
    codes = {note.code for note in row.notes} - ({"change-at"} if row.target else set())
    if row.conversions:  # nearly every such row has this floor, and two tags crowd the table
        codes.discard("hpa-floor")
    now, then = row.current.requests, row.recommended.requests
    if row.status != "oversized" and all((then[r] or 0) >= (now[r] or 0) for r in RESOURCES):
        codes.discard("partial-week")  # it has no cut to hold back
    holds = [reason for code, reason in HOLDS.items() if with_hold and code in codes]
    return [FIRST] * bool(row.conversions) + holds[:1]


def caveats(row: Recommendation) -> str:
    """The row's tags, spelled out for the formats that have no legend."""
    return "; ".join(meaning for _, meaning in tags(row))


def essentials(row: Recommendation) -> list[Note]:
    """For an urgent row: what is wrong, and what held its figures back."""
    by_code = {note.code: note for note in reversed(row.notes)}
    cause, obstacle = (
        [by_code[code] for code in codes if code in by_code][:1] for codes in (_CAUSES, _OBSTACLES)
    )
    leak = [by_code["leak"]] if "leak" in by_code else []
    return cause + leak + obstacle or list(row.notes[:1])


def conversions(rows: Sequence[Recommendation]) -> list[str]:
    clusters = defaultdict(list)
    for row in rows:
        clusters["" if row.cluster is None else f"{name(row.cluster)}/"].append(row)
    return [
        printable(f"in {cluster}{each.namespace}, {describe_conversion(conversion)}")
        for cluster, own in clusters.items()
        for each in retargets(own)
        for conversion in each.conversions
    ]


def has_figure(row: Recommendation, resource: Resource) -> bool:
    """False where `recommended` only repeats `current` for want of data."""
    return row.estimate[resource] is not None or changes(row, "requests", resource)


_quantity = functools.lru_cache(maxsize=16384)(as_quantity)


def amount(resource: Resource, value: float | None, absent: str = UNKNOWN) -> str:
    return absent if value is None else _quantity(resource, round_up(resource, value))


def change(report: Report, row: Recommendation, side: Side, resource: Resource) -> Change:
    old, new = row.current[side][resource], row.recommended[side][resource]
    now = amount(resource, old, UNKNOWN if report.cluster.source == "file" else UNSET)
    mark = PROVISIONAL if row.provisional and new is not None else ""
    if changes(row, side, resource):
        then = amount(resource, new, UNSET)
        if then == now and old is not None and new is not None:
            now, then = _quantity(resource, old), _quantity(resource, new)
        return Change(now, mark + then)
    if side == "limits":
        return Change(now)
    if not has_figure(row, resource):
        return Change(now, UNKNOWN)
    return Change(now, mark + now if mark else "")


def totals(report: Report) -> list[list[str]]:
    """A table, with its header."""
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
