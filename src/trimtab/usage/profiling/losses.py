"""Keeps the cached hours that the metrics backend has lost, so that no outage lowers a size."""

from itertools import groupby

import numpy as np

from trimtab.base.times import HOUR, Span
from trimtab.usage.profile import cut_slots
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.sample_counts import SampleCounts, hours_with_less

_REPLICAS_DIFFER_BY = 0.2  # at most, in an hour's memory peak, since they scrape at other moments


def with_lost_hours(fresh: History, cached: History, span: Span, window: Span) -> History:
    """Returns the usage of `fresh`, with that of `cached` in the hours where the backend has less.

    `span` is the whole hours in which the two may be compared.
    """
    old, new = cached.samples.cut(span), fresh.samples.cut(span)
    if not (lost := hours_with_less(old, new)):
        return fresh
    gained = hours_with_less(new, old)
    shared = set(np.intersect1d(old.hours, new.hours).tolist())
    if _is_another_backend(fresh, cached, shared, lost, gained):
        return fresh
    # An hour's figures also depend on the samples just before and after it.
    kept = {hour + step for hour in lost for step in (-1, 0, 1)}
    # An hour that was cached just after a gap is kept with that gap, to be read again with it.
    kept |= {hour for hour in gained if hour + 1 in kept}
    hours, parts = range(window.start // HOUR, -(-window.end // HOUR)), []
    for is_kept, run in groupby(hours, lambda hour: hour in kept and span.holds(hour * HOUR)):
        own = list(run)
        parts.append((cached if is_kept else fresh).cut(Span(own[0] * HOUR, (own[-1] + 1) * HOUR)))
    joined = History.join(parts)
    samples = joined.samples
    if span.end // HOUR - 1 in lost:
        # The next hour was read without it. Counted as the gap that it is in the backend, it will
        # have both hours read again when that gap is filled.
        older, newer = Span(0, span.end - HOUR), Span(span.end - HOUR, window.end + HOUR)
        samples = SampleCounts.join([samples.cut(older), fresh.samples.cut(newer)])
    return History(joined.profiles, joined.pods, samples=samples)


def _is_another_backend(
    fresh: History, cached: History, shared: set[int], lost: set[int], gained: set[int]
) -> bool:
    """Whether other pods or values show that this is another backend, and not one with a gap."""
    if len(lost & gained) > len(shared) / 2:
        return True
    if not (comparable := shared - lost - gained or shared - gained):
        return False
    hour = max(comparable)
    span, differ = Span(hour * HOUR, (hour + 1) * HOUR), []
    for key, profile in fresh.profiles.items():
        if known := cached.profiles.get(key):
            old, new = (cut_slots(each.memory_peaks(), span).values for each in (known, profile))
            if len(old) and len(new):
                rise = new.max() - old.max()  # a gap can lower a peak, but never raise it
                change = rise if hour in lost else abs(rise)
                differ.append(bool(change > _REPLICAS_DIFFER_BY * old.max()))
    return sum(differ) > len(differ) / 2
