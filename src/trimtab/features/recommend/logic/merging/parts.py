"""One cluster's report, from its shards or from reports of different namespaces."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import DAY, format_duration, to_millis
from trimtab.features.recommend.logic.merging.sums import sum_savings, sum_totals
from trimtab.features.recommend.logic.shards import MOST_SHARDS, shard_of
from trimtab.features.recommend.logic.summary import most_urgent_first
from trimtab.features.recommend.logic.tally import (
    Tally,
    draw_up,
    join,
    joined_window,
    tally_of,
    windows_differ,
)
from trimtab.features.recommend.model.report import Cluster, Report, Savings, Shard


class Part(NamedTuple):
    origin: str  # for messages: its file
    report: Report

    @property
    def end(self) -> int:
        return to_millis(self.report.window.end)


class _Sharded(NamedTuple):
    origin: str
    shard: Shard
    tally: Tally


def join_parts(parts: Sequence[Part]) -> Report:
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


def check_settings(parts: Sequence[Part], but: Collection[str] = ()) -> None:
    first = parts[0]
    for part in parts[1:]:
        ours, theirs = first.report.settings, part.report.settings
        for key in ours | theirs:
            if key not in but and ours.get(key) != theirs.get(key):
                one, other = (json.dumps(each.get(key))[:80] for each in (ours, theirs))
                raise InputError(
                    f"--{key[:80].replace('_', '-')} is {one} in {first.origin} but {other} in "
                    f"{part.origin}; make them with the same settings"
                )


def _join_shards(parts: Sequence[Part]) -> Report:
    check_settings(parts)
    found = [_sharded(part, part.report.shard) for part in parts if part.report.shard]
    count = found[0].shard.count
    holders: dict[int, str] = {}
    for origin, shard, _ in found:
        if shard.count != count:
            raise InputError(
                f"{found[0].origin} is of {count} shards but {origin} is of {shard.count}; "
                "give the shards of one scan"
            )
        for index in shard.indexes:
            if index in holders:
                raise InputError(
                    f"shard {index}/{count} is given twice, in {holders[index]} and in {origin}; "
                    "leave one out"
                )
            holders[index] = origin
    report = draw_up(
        join([each.tally for each in sorted(found, key=lambda each: each.shard.indexes)]),
        (row for part in parts for row in part.report.containers),
        _cluster(parts),
        parts[0].report.settings,
        Shard(indexes=tuple(sorted(holders)), count=count),
    )
    if not (missing := [f"{index}/{count}" for index in range(count) if index not in holders]):
        return report
    note = Note("missing-shards", f"Missing: shard {some_of(missing)}. Merge this with the rest.")
    others = (each for each in report.notes if each.code != "shard")
    return structs.replace(report, complete=False, notes=(note, *others))


def _sharded(part: Part, shard: Shard) -> _Sharded:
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
        return _Sharded(part.origin, shard, tally_of(shard))
    except InputError as error:
        raise InputError(f"{part.origin}: {error}") from None


def _join_namespaces(parts: Sequence[Part], first: Part, last: Part) -> Report:
    holders: dict[str, str] = {}
    for part in parts:
        asked = part.report.settings.get("namespace")
        if not (asked and isinstance(asked, list)):
            other = next(each for each in parts if each is not part)
            raise InputError(
                f"{part.origin} has every namespace of the cluster, so it overlaps "
                f"{other.origin}; leave one out"
            )
        for name in sorted({*map(str, asked), *(row.namespace for row in part.report.containers)}):
            if name in holders:
                raise InputError(
                    f"{holders[name]} and {part.origin} overlap: both have the namespace "
                    f"{name[:80]}; leave one out"
                )
            holders[name] = part.origin
    check_settings(parts, but=["namespace"])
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
        settings=first.report.settings | {"namespace": sorted(holders)},
        complete=all(report.complete for report in reports),
        notes=tuple(dict.fromkeys(notes)),
        totals=sum_totals(reports),
        savings=Savings(requests=summed.requests, monthly=summed.monthly, notes=(unknown,)),
        containers=most_urgent_first(row for report in reports for row in report.containers),
    )


def _cluster(parts: Sequence[Part]) -> Cluster:
    """As the largest part has it: an empty one has not learnt how the store can be read."""
    return max(parts, key=lambda part: len(part.report.containers)).report.cluster
