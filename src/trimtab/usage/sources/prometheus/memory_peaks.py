"""Spares a slow link the memory samples, by having the backend compute each slot's peak.

A Profile keeps only each revision's peak in each slot, but the times of the samples matter too: for
pods' presence, duplicate scrapes and the cache's counts. Exporters stamp memory and CPU alike, so
a memory series is rebuilt from the times of its CPU counter, with the slot's peak as every value.
That gives the same Profile. A pod whose sample counts show that the times differ is read raw.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from trimtab.base.errors import SourceError
from trimtab.base.grouping import group_by
from trimtab.base.series import NO_READINGS, Ints, Readings, Scraped, within
from trimtab.base.tasks import together
from trimtab.base.times import HOUR, Span
from trimtab.k8s.attribution import Ownership
from trimtab.usage.profile import SLOT
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, Exporter, LabelNames
from trimtab.usage.sources.prometheus.series import (
    Matcher,
    Piece,
    Selector,
    label_list,
    name_batches,
    whole_series,
)

_SHORTEST_SUMMARY = 6 * HOUR  # a shorter one saves less time than its extra requests take
# A pod's name less its ordinal or random suffix, which the pods of one revision share.
_PREFIX = re.compile("(.+)(?:-[0-9]+|[a-z0-9]{5})|(.+)")
_PREFIX_LABEL = "pod_name_prefix"


def _prefix(pod: str) -> str:
    found = _PREFIX.fullmatch(pod)
    return found[1] or found[2] if found else ""


class PeakReader:
    """Reads a namespace's usage series, with peaks in place of memory samples on a slow link."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._works = True  # until the backend refuses a summary

    async def samples(
        self, selectors: Sequence[Selector], span: Span, exporter: Exporter, ownership: Ownership
    ) -> list[Piece]:
        """Returns Pieces that reduce to the same History as those of `Backend.samples`."""
        backend, names, metrics = self._backend, exporter.names, exporter.metrics
        hours = Span(-(-span.start // HOUR) * HOUR, span.end // HOUR * HOUR)
        pays = backend.link.is_distant and hours.length >= _SHORTEST_SUMMARY
        if not (self._works and pays and MEMORY in metrics):
            return await backend.samples(selectors, span)
        memory = next(each for each in selectors if each.metric == metrics[MEMORY].name)
        rest = [each for each in selectors if each != memory]
        others: list[Piece] = []
        if not backend.link.is_slow:  # the reply with the other series may yet show that it is
            others, rest = await backend.samples(rest, span), []
            if not (self._works and backend.link.is_slow):
                return others + await backend.samples([memory], span)
        # Samples keep the link busy while the backend works on the summaries.
        found: list[Any] = await together(
            self._summaries(memory, names, hours),
            backend.samples([memory], Span(span.start, hours.start)),
            backend.samples([memory], Span(hours.end, span.end)),
            *([backend.samples(rest, span)] if rest else []),
        )
        (counts, peaks), head, tail, *more = found
        ends: list[Piece] = head + tail
        others += [piece for pieces in more for piece in pieces]
        counters = [each for each in others if each.labels.get("__name__") == metrics[CPU].name]
        if not (counts and _are_stamped_alike(ends, counters, names)):
            return others + ends + await backend.samples([memory], hours)
        rebuilt, unmatched = _rebuild(counters, counts, peaks, names, ownership, hours)
        rebuilt = [p._replace(labels={**p.labels, "__name__": memory.metric}) for p in rebuilt]
        raw = (memory.narrowed(Matcher.any_of(names.pod, pods)) for pods in name_batches(unmatched))
        read = await together(*(backend.samples([each], hours) for each in raw))
        return others + ends + rebuilt + [piece for pieces in read for piece in pieces]

    async def _summaries(
        self, memory: Selector, names: LabelNames, hours: Span
    ) -> list[list[Scraped]]:
        """Returns each series' hourly counts, and the slots' peaks by prefix and container."""

        def peaks(period: str) -> str:
            labelled = (
                f"label_replace(max_over_time({memory}{period}), "
                f'"{_PREFIX_LABEL}", "$1$2", "{names.pod}", "{_PREFIX.pattern}")'
            )
            return f"max by ({label_list([_PREFIX_LABEL, names.container])}) ({labelled})"

        with suppress(SourceError):
            return await together(
                self._backend.by_step(lambda p: f"count_over_time({memory}{p})", hours, HOUR),
                self._backend.by_step(peaks, hours, SLOT),
            )
        self._works = False
        return [[], []]


def _are_stamped_alike(memory: list[Piece], counters: list[Piece], names: LabelNames) -> bool:
    """Whether these memory samples show that the scraper gives CPU the very same timestamps."""
    by_container = group_by(counters, lambda piece: names.subject_of(piece.labels))
    return any(
        np.isin(piece.decode().times, counter.readings.times).any()
        for piece in memory
        for counter in whole_series(by_container.get(names.subject_of(piece.labels), []))
    )


def _rebuild(
    counters: list[Piece],
    counts: list[Scraped],
    peaks: list[Scraped],
    names: LabelNames,
    ownership: Ownership,
    hours: Span,
) -> tuple[list[Piece], list[str]]:
    """Returns the memory series that the summaries stand for, and the pods to be read raw."""
    counters_of = group_by(counters, lambda piece: piece.labels.get(names.pod, ""))
    counts_of = group_by(counts, lambda series: series.labels.get(names.pod, ""))
    peaks_of = {
        (labels.get(_PREFIX_LABEL, ""), labels.get(names.container, "")): readings
        for labels, readings in peaks
    }
    rebuilt: list[Piece] = []
    unmatched = []
    for prefix, pods in group_by(filter(None, counts_of), _prefix).items():
        # Names are only a hint. A peak over several revisions or workloads is of no use.
        is_one_revision = len({ownership.of(pod) for pod in pods}) == 1
        for pod in pods:
            pieces = [
                _rebuilt_series(
                    counted,
                    counters_of.get(pod, []),
                    peaks_of.get((prefix, counted.labels.get(names.container, "")), NO_READINGS),
                    hours,
                )
                for counted in counts_of[pod]
            ]
            if is_one_revision and all(pieces):
                rebuilt += filter(None, pieces)
            else:
                unmatched.append(pod)
    return rebuilt, unmatched


def _rebuilt_series(
    counted: Scraped, counters: list[Piece], peaks: Readings, hours: Span
) -> Piece | None:
    """Returns a memory series, or None unless one CPU counter has as many samples in each hour."""
    wanted = {pair for pair in counted.labels.items() if pair[0] != "__name__"}
    # A counter also has the label `cpu` and, by remote read, the backend's external labels.
    own = [piece for piece in counters if piece.labels.items() >= wanted]
    if len(series := whole_series(own)) != 1:
        return None
    times = within(series[0].readings, hours).times
    hourly = np.unique(times // HOUR * HOUR, return_counts=True)
    has_peaks = np.isin(_slots_of(times), peaks.times).all()
    if not (has_peaks and all(map(np.array_equal, hourly, counted.readings))):
        return None
    labels = {name: value for name, value in own[0].labels.items() if name != "cpu"}
    size = sum(piece.size for piece in own) // 2  # about that of the samples which it replaces
    decode = partial(_peaks_at_scrapes, own, peaks, hours)
    return Piece({**labels, **counted.labels}, decode, size)


def _slots_of(times: Ints) -> Ints:
    return times // SLOT * SLOT


def _peaks_at_scrapes(counter: list[Piece], peaks: Readings, hours: Span) -> Readings:
    times = within(whole_series(counter)[0].readings, hours).times
    return Readings(times, peaks.values[peaks.times.searchsorted(_slots_of(times))])
