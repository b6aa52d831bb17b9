"""What a report is drawn up from, besides its rows. Shards carry it, so that it can be joined."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts
from trimtab.base.times import HOUR, Span, format_duration, format_time, to_datetime, to_millis
from trimtab.features.recommend.logic.savings.occupancy import Layout
from trimtab.features.recommend.logic.savings.totals import savings
from trimtab.features.recommend.logic.summary import Load, most_urgent_first, totals
from trimtab.features.recommend.model.report import Cluster, Recommendation, Report, Shard, Window
from trimtab.usage.samples import LONGEST_SCRAPE

TALLY_VERSION = 2
_MOST_BYTES = 256 * 2**20


class Tally(Struct, frozen=True, kw_only=True):
    version: int = TALLY_VERSION
    window: Span  # of the shard that ended first
    latest_end: int
    prices: Amounts
    settings_known: bool
    complete: bool
    notes: tuple[Note, ...]  # all but those that follow from the other fields
    unread: tuple[tuple[str, str], ...]  # namespaces, each with the reason
    unattributed: tuple[str, ...]
    oldest: int | None
    loads: tuple[Load, ...]
    layout: Layout | None  # shard 0 has it, so that the packer sees one moment
    seen: Span | None = None  # from the selected workloads' first sample to their last


class _Versioned(Struct):
    version: int


def draw_up(
    tally: Tally,
    rows: Iterable[Recommendation],
    cluster: Cluster,
    settings: Mapping[str, Any],
    shard: Shard | None,
) -> Report:
    if shard and len(shard.indexes) == shard.count:
        shard = None
    layout = tally.layout
    if shard or not layout:
        layout = Layout(unknown="it takes every shard, joined by `trimtab merge`")
    sums, ordered = (
        totals(tally.loads, settings_known=tally.settings_known),
        most_urgent_first(rows),
    )
    failed = sorted({f"{row.namespace}/{row.workload}" for row in ordered if _has_failed(row)})
    return Report(
        cluster=cluster,
        window=_window(tally.window, tally.seen),
        settings=dict(settings),
        complete=tally.complete and not failed,
        notes=(*_closing_notes(tally, failed, cluster), *tally.notes, *_shard_notes(tally, shard)),
        totals=sums,
        savings=savings(layout, tally.loads, sums, tally.prices),
        containers=ordered,
        shard=shard and structs.replace(shard, data=zlib.compress(msgspec.msgpack.encode(tally))),
    )


def _has_failed(row: Recommendation) -> bool:
    return any(note.code == "error" for note in row.notes)


def _window(read: Span, seen: Span | None) -> Window:
    start, end = to_datetime(read.start), to_datetime(read.end - 1)
    if not (seen and (seen := seen.within(read)).length):
        return Window(start, end)
    # Scrapes do not fall on the window's ends, so a sample that is near one counts as at it.
    near = min(LONGEST_SCRAPE, read.length // 20)
    first = start if seen.start - read.start <= near else to_datetime(seen.start)
    last = end if read.end - seen.end <= near else to_datetime(seen.end - 1)
    return Window(start, end, (first, last))


def covering(spans: Iterable[Span | None]) -> Span | None:
    """The shortest span that holds all of these."""
    known = [span for span in spans if span]
    return Span(min(s.start for s in known), max(s.end for s in known)) if known else None


def joined_window(shown: Window, reports: Sequence[Report]) -> Window:
    """For a merged report: one part's window, with what all of the parts saw within it."""
    with_usage = [each for each in reports if any(row.coverage for row in each.containers)]
    seen = [each.window.seen for each in reports if each.window.seen]
    if not all(each.window.seen for each in with_usage):
        return Window(shown.start, shown.end)
    spans = (Span(to_millis(first), to_millis(last) + 1) for first, last in seen)
    return _window(Span(to_millis(shown.start), to_millis(shown.end) + 1), covering(spans))


def tally_of(shard: Shard) -> Tally:
    try:
        inflater = zlib.decompressobj()
        packed = inflater.decompress(shard.data, _MOST_BYTES)
        if inflater.eof:
            if msgspec.msgpack.decode(packed, type=_Versioned).version > TALLY_VERSION:
                raise InputError("it is a shard from a newer trimtab; upgrade trimtab")
            return msgspec.msgpack.decode(packed, type=Tally)
    except (zlib.error, msgspec.DecodeError):
        pass
    raise InputError("its shard.data is damaged; run that shard again")


def join(tallies: Sequence[Tally]) -> Tally:
    return Tally(
        window=min((each.window for each in tallies), key=lambda window: window.end),
        latest_end=max(each.latest_end for each in tallies),
        prices=tallies[0].prices,
        settings_known=any(each.settings_known for each in tallies),
        complete=all(each.complete for each in tallies),
        notes=tuple(dict.fromkeys(note for each in tallies for note in each.notes)),
        unread=tuple(pair for each in tallies for pair in each.unread),
        unattributed=tuple(pod for each in tallies for pod in each.unattributed),
        oldest=min((each.oldest for each in tallies if each.oldest), default=None),
        loads=tuple(load for each in tallies for load in each.loads),
        layout=next((each.layout for each in tallies if each.layout), None),
        seen=covering(each.seen for each in tallies),
    )


def windows_differ(first_end: int, last_end: int) -> Note:
    return Note(
        "windows-differ",
        f"The merged windows end from {format_time(first_end)} to {format_time(last_end)}, and "
        "the first is shown. With one --at they are the same.",
    )


def _shard_notes(tally: Tally, shard: Shard | None) -> Iterator[Note]:
    if tally.latest_end != tally.window.end:
        yield windows_differ(tally.window.end - 1, tally.latest_end - 1)
    if shard:
        held = some_of([f"{index}/{shard.count}" for index in shard.indexes])
        yield Note("shard", f"This is only shard {held}; `trimtab merge` joins it to the others.")


def _closing_notes(tally: Tally, failed: Sequence[str], cluster: Cluster) -> Iterator[Note]:
    unread = defaultdict(list)
    for namespace, reason in sorted(tally.unread):
        unread[reason].append(namespace)
    for reason, names in unread.items():
        yield Note("not-read", f"The history of {some_of(names)} was not read: {reason}.")
    if failed:
        yield Note("error", f"Could not size {some_of(failed)}.")
    if tally.unattributed:
        yield Note(
            "unattributed",
            "The history of these pods is left out, since no single owner could be found: "
            f"{some_of(sorted(tally.unattributed))}.",
        )
    window = tally.window
    missing = (tally.oldest or 0) - window.start
    if tally.oldest and missing > max(HOUR, window.length // 20) and cluster.source != "file":
        have = format_duration(tally.latest_end - tally.oldest, terms=2)
        yield Note(
            "short-retention",
            f"There is only {have} of history, from {format_time(tally.oldest)}: the store's "
            "retention is shorter than the window, or these workloads are newer.",
        )
