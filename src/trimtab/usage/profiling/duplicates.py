"""Finds samples that were scraped twice, by several scrape jobs or the replicas of an HA pair.

Where series overlap, the preferred one counts, and the others only fill its gaps.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from trimtab.base.series import NO_READINGS, Ints, Mask, Rates, Readings, Scraped, in_order, select
from trimtab.usage.samples import LONGEST_SCRAPE

# These labels change from one run of a container to the next. The others say who scraped it.
RUN_LABELS = frozenset({"id", "name", "image", "container_id"})
# Series of every naming scheme but cAdvisor's are given this label. Its values sort by preference.
SCHEME_LABEL = "__scheme__"


def by_preference(series: Iterable[Scraped]) -> list[Scraped]:
    """Returns the non-empty series, by scheme, and first those whose `id` tells runs apart."""
    filled = [each for each in series if len(each.readings.times)]
    if len(filled) > 1:
        filled.sort(
            key=lambda each: (
                each.labels.get(SCHEME_LABEL, ""),
                "id" not in each.labels,
                sorted(each.labels.items()),
            )
        )
    return filled


def neighbours(series: Sequence[Scraped]) -> list[list[int]]:
    """Lists, for each series, the indices of those whose time range is within a scrape of it."""
    if len(series) == 1:
        return [[]]
    firsts = [each.readings.times.item(0) for each in series]
    lasts = [each.readings.times.item(-1) + LONGEST_SCRAPE for each in series]
    near: list[list[int]] = [[] for _ in series]
    alive: list[int] = []
    for at in sorted(range(len(series)), key=firsts.__getitem__):
        alive = [other for other in alive if lasts[other] >= firsts[at]]
        for other in alive:
            near[other].append(at)
        near[at] += alive
        alive.append(at)
    return near


def overlap(one: Scraped, other: Scraped) -> bool:
    ours, theirs = one.readings.times, other.readings.times
    return bool(ours.item(0) <= theirs.item(-1) and theirs.item(0) <= ours.item(-1))


def another_run(one: Scraped, other: Scraped) -> bool:
    """Whether the series have different ids, and so belong to different runs of the container."""
    ids = {one.labels.get("id"), other.labels.get("id")}
    same_scheme = one.labels.get(SCHEME_LABEL) == other.labels.get(SCHEME_LABEL)
    return len(ids) == 2 and None not in ids and same_scheme


def samples_during(rates: Rates, times: Ints) -> Ints:
    """Counts how many of `times` fall in each interval of `rates`."""
    begins = rates.times - rates.lengths
    return times.searchsorted(rates.times, "right") - times.searchsorted(begins, "right")


def repeated(rates: Rates, preferred: Sequence[Ints], others: Sequence[Ints]) -> Mask:
    """Marks the intervals of `rates` that are duplicates, given other series' sample times."""
    found = _covered(rates.times - rates.lengths, rates.times, preferred)
    gaps = np.flatnonzero(rates.lengths > LONGEST_SCRAPE)
    if len(gaps):  # a mean over a gap also gives way to any series that saw more of that time
        long = select(rates, gaps)
        found[gaps] = False
        for series, enough in ((preferred, 1), (others, 2)):
            for times in series:
                found[gaps] |= samples_during(long, times) >= enough
    return found


def _covered(begins: Ints, ends: Ints, series: Sequence[Ints]) -> Mask:
    """Marks the intervals that overlap the time between two successive scrapes in `series`."""
    if not series:
        return np.zeros(len(ends), np.bool_)
    earlier = np.concatenate([times[:-1] for times in series])
    later = np.concatenate([times[1:] for times in series])
    unbroken = later - earlier <= LONGEST_SCRAPE
    begun = np.sort(earlier[unbroken], kind="stable").searchsorted(ends)
    return begun > np.sort(later[unbroken], kind="stable").searchsorted(begins, "right")


def scraped_twice(series: Iterable[Scraped]) -> Ints:
    """Returns the times of a gauge's samples that another scraper also reports."""
    ranked = by_preference(series)
    if len(ranked) < 2:
        return NO_READINGS.times
    scrapers = [{pair for pair in s.labels.items() if pair[0] not in RUN_LABELS} for s in ranked]
    found = [NO_READINGS.times]
    for at, near in enumerate(neighbours(ranked)):
        preferred = [
            ranked[i].readings.times for i in near if i < at and scrapers[i] != scrapers[at]
        ]
        if preferred:
            times = ranked[at].readings.times
            found.append(times[_covered(times - 1, times + 1, preferred)])
    return np.concatenate(found)


def merge_gauges(series: Iterable[Scraped]) -> Readings:
    """Merges a gauge's duplicate series. None are interleaved, as lag would look like change."""
    parts = [each.readings for each in by_preference(series)]
    kept = [
        select(part, ~_covered(part.times - 1, part.times + 1, [p.times for p in parts[:at]]))
        for at, part in enumerate(parts)
    ]
    return in_order(kept, NO_READINGS)
