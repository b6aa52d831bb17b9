"""Assembles a Report from its rows and its ReportData, for a scan and for merged shards alike."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, get_args

import msgspec
from msgspec import Struct, field, structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import GI, RESOURCES, Amounts, Resource
from trimtab.base.times import HOUR, Span, format_duration, format_time, to_datetime, to_millis
from trimtab.features.recommend.logic.savings.occupancy import PodPlacement
from trimtab.features.recommend.logic.savings.prices import NodePrices
from trimtab.features.recommend.logic.savings.totals import WorkloadRequests, savings, totals
from trimtab.features.recommend.model import report
from trimtab.k8s.workloads import Owner
from trimtab.usage.samples import LONGEST_SCRAPE

DATA_VERSION = 2
_MOST_BYTES = 256 * 2**20
# Clouds charge about as much for a core as for 8 GiB, which lets the two be ranked together.
_WEIGHTS: dict[Resource, float] = {"cpu": 1.0, "memory": 1 / (8 * GI)}
_URGENCY = {status: rank for rank, status in enumerate(get_args(report.Status))}


class ReportData(Struct, frozen=True, kw_only=True):
    """The inputs of a Report, besides its rows. A shard stores them by field name in `data`."""

    version: int = DATA_VERSION
    window: Span  # of the shard that ended first
    latest_end: int
    prices: Amounts
    settings_known: bool
    complete: bool
    notes: tuple[Note, ...]  # all but those that follow from the other fields
    unread: tuple[tuple[str, str], ...]  # namespaces, each with the reason
    unattributed: tuple[str, ...]  # pods whose history has no single owner
    oldest: int | None  # the time of the first sample of any pod
    requests: tuple[WorkloadRequests, ...] = field(name="loads")
    # Only shard 0 has this, so that the packer sees the cluster at one moment.
    placement: PodPlacement | None = field(name="layout")
    seen: Span | None = None  # from the selected workloads' first sample to their last
    node_prices: NodePrices = NodePrices()


class _Versioned(Struct):
    version: int


def assemble_report(
    data: ReportData,
    rows: Iterable[report.Recommendation],
    cluster: report.Cluster,
    settings: Mapping[str, Any],
    shard: report.Shard | None,
) -> report.Report:
    """Orders the rows, and adds the totals, the savings and the notes on the whole report."""
    if shard and len(shard.indexes) == shard.count:
        shard = None
    placement = data.placement
    if shard or not placement:
        placement = PodPlacement(unknown="it takes every shard, joined by `trimtab merge`")
    sums = totals(data.requests, settings_known=data.settings_known)
    saved = savings(placement, data.requests, sums, data.prices, data.node_prices)
    ordered = most_urgent_first(_with_shares(rows, data))
    failed = sorted({f"{row.namespace}/{row.workload}" for row in ordered if _has_failed(row)})
    return report.Report(
        cluster=cluster,
        window=_window(data.window, data.seen),
        settings=dict(settings),
        complete=data.complete and not failed,
        notes=(*_closing_notes(data, failed, cluster), *data.notes, *_shard_notes(data, shard)),
        totals=sums,
        savings=structs.replace(saved, currency=settings.get("currency")),
        containers=ordered,
        shard=shard and structs.replace(shard, data=zlib.compress(msgspec.msgpack.encode(data))),
    )


def _with_shares(
    rows: Iterable[report.Recommendation], data: ReportData
) -> Iterator[report.Recommendation]:
    shares = {
        each.key: each.share(data.prices, settings_known=data.settings_known)
        for each in data.requests
    }
    for row in rows:
        yield structs.replace(row, share=shares.get((row.namespace, Owner(row.kind, row.workload))))


def most_urgent_first(rows: Iterable[report.Recommendation]) -> tuple[report.Recommendation, ...]:
    return tuple(sorted(rows, key=_rank))


def _rank(row: report.Recommendation) -> tuple[object, ...]:
    changes = [
        ((row.recommended.requests[r] or 0) - (row.current.requests[r] or 0)) * _WEIGHTS[r]
        for r in RESOURCES
    ]
    direction = -1 if row.status == "oversized" else 1
    impact = sum(max(0, direction * change) for change in changes) * max(1, row.replicas or 0)
    oom_kills = row.usage.oom_kills or 0
    name = (row.namespace, row.workload, row.kind, row.position)
    return _URGENCY[row.status], -oom_kills, -round(impact, 9), name


def _has_failed(row: report.Recommendation) -> bool:
    return any(note.code == "error" for note in row.notes)


def _window(read: Span, seen: Span | None) -> report.Window:
    start, end = to_datetime(read.start), to_datetime(read.end - 1)
    if not (seen and (seen := seen.within(read)).length):
        return report.Window(start, end)
    # Scrapes do not fall on the window's ends, so a sample that is near one counts as at it.
    near = min(LONGEST_SCRAPE, read.length // 20)
    first = start if seen.start - read.start <= near else to_datetime(seen.start)
    last = end if read.end - seen.end <= near else to_datetime(seen.end - 1)
    return report.Window(start, end, (first, last))


def covering(spans: Iterable[Span | None]) -> Span | None:
    """Returns the shortest span that contains all the given spans, or None if there are none."""
    known = [span for span in spans if span]
    return Span(min(s.start for s in known), max(s.end for s in known)) if known else None


def joined_window(shown: report.Window, reports: Sequence[report.Report]) -> report.Window:
    """Returns the window `shown`, with `seen` covering the samples of all the merged reports."""
    with_usage = [each for each in reports if any(row.coverage for row in each.containers)]
    seen = [each.window.seen for each in reports if each.window.seen]
    if not all(each.window.seen for each in with_usage):
        return report.Window(shown.start, shown.end)
    spans = (Span(to_millis(first), to_millis(last) + 1) for first, last in seen)
    return _window(Span(to_millis(shown.start), to_millis(shown.end) + 1), covering(spans))


def data_of(shard: report.Shard) -> ReportData:
    """Decodes a shard's `data`."""
    try:
        inflater = zlib.decompressobj()
        packed = inflater.decompress(shard.data, _MOST_BYTES)
        if inflater.eof:
            if msgspec.msgpack.decode(packed, type=_Versioned).version > DATA_VERSION:
                raise InputError("it is a shard from a newer trimtab; upgrade trimtab")
            return msgspec.msgpack.decode(packed, type=ReportData)
    except (zlib.error, msgspec.DecodeError):
        pass
    raise InputError("its shard.data is damaged; run that shard again")


def join(parts: Sequence[ReportData]) -> ReportData:
    return ReportData(
        window=min((each.window for each in parts), key=lambda window: window.end),
        latest_end=max(each.latest_end for each in parts),
        prices=parts[0].prices,
        settings_known=any(each.settings_known for each in parts),
        complete=all(each.complete for each in parts),
        notes=tuple(dict.fromkeys(note for each in parts for note in each.notes)),
        unread=tuple(pair for each in parts for pair in each.unread),
        unattributed=tuple(pod for each in parts for pod in each.unattributed),
        oldest=min((each.oldest for each in parts if each.oldest), default=None),
        requests=tuple(one for each in parts for one in each.requests),
        placement=next((each.placement for each in parts if each.placement), None),
        seen=covering(each.seen for each in parts),
        node_prices=parts[0].node_prices,  # of the lowest shard, as `placement` is
    )


def windows_differ(first_end: int, last_end: int) -> Note:
    return Note(
        "windows-differ",
        f"The merged windows end from {format_time(first_end)} to {format_time(last_end)}, and "
        "the first is shown. With one --at they are the same.",
    )


def _shard_notes(data: ReportData, shard: report.Shard | None) -> Iterator[Note]:
    if data.latest_end != data.window.end:
        yield windows_differ(data.window.end - 1, data.latest_end - 1)
    if shard:
        held = some_of([f"{index}/{shard.count}" for index in shard.indexes])
        yield Note("shard", f"This is only shard {held}; `trimtab merge` joins it to the others.")


def _closing_notes(
    data: ReportData, failed: Sequence[str], cluster: report.Cluster
) -> Iterator[Note]:
    unread = defaultdict(list)
    for namespace, reason in sorted(data.unread):
        unread[reason].append(namespace)
    for reason, names in unread.items():
        yield Note("not-read", f"The history of {some_of(names)} was not read: {reason}.")
    if failed:
        yield Note("error", f"Could not size {some_of(failed)}.")
    if data.unattributed:
        yield Note(
            "unattributed",
            "The history of these pods is left out, since no single owner could be found: "
            f"{some_of(sorted(data.unattributed))}.",
        )
    window = data.window
    missing = (data.oldest or 0) - window.start
    if data.oldest and missing > max(HOUR, window.length // 20) and cluster.source != "file":
        have = format_duration(data.latest_end - data.oldest, terms=2)
        yield Note(
            "short-retention",
            f"There is only {have} of history, from {format_time(data.oldest)}: the store's "
            "retention is shorter than the window, or these workloads are newer.",
        )
