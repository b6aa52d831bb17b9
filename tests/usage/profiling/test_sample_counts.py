"""Tests the table of sample counts that the cache keeps, across the ends of days."""

import tracemalloc

import numpy as np

from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.usage.profiling.sample_counts import (
    GapFinder,
    Recount,
    SampleCounter,
    SampleCounts,
    hours_with_less,
)

START = 20_000 * DAY + 5 * HOUR
WEEK = Span(START, START + 7 * DAY)
TIMES = np.arange(*WEEK, MINUTE)
MIDNIGHT = 20_003 * DAY


def counted(times_by_pod, span=WEEK):
    counter = SampleCounter()
    for pod, times in times_by_pod.items():
        counter.add(("memory", pod, "app"), times, span)
    return counter.counts()


def without(span):
    return TIMES[(span.start > TIMES) | (span.end <= TIMES)]


def test_a_gap_at_midnight_is_found_in_counts_that_were_read_in_two_parts():
    pods = {"whole": TIMES, "gap": without(Span(MIDNIGHT - 10 * MINUTE, MIDNIGHT))}
    parts = Span(WEEK.start, MIDNIGHT + HOUR), Span(MIDNIGHT + HOUR, WEEK.end)
    counts = SampleCounts.join(counted(pods, part) for part in parts)
    gaps, period = GapFinder(counts, WEEK, "memory"), Span(START + 2 * DAY, START + 3 * DAY)
    assert gaps.recounts([]) == {Recount("memory", None, period): {"gap"}}
    assert gaps.counted(("memory", "gap", "app"), period) == 24 * 60 - 10
    complete = counted({"gap": TIMES, "whole": TIMES})
    assert hours_with_less(complete, counts) == {MIDNIGHT // HOUR - 1}
    assert hours_with_less(counts, complete) == set()


def test_a_cut_drops_the_series_that_have_no_samples_in_it():
    counts = counted({"old": TIMES[TIMES < MIDNIGHT + HOUR], "new": TIMES[TIMES >= MIDNIGHT]})
    cut = counts.cut(Span(MIDNIGHT + HOUR, MIDNIGHT + 3 * HOUR))
    assert list(cut.series) == [("memory", "new", "app")]
    assert cut.hours == {MIDNIGHT // HOUR + 1, MIDNIGHT // HOUR + 2}
    assert len(counts.hours) == 7 * 24


def test_counts_take_a_few_bytes_for_each_series_and_hour():
    counted({"compiled": TIMES})
    tracemalloc.start()
    counts = counted({f"pod-{number}": TIMES for number in range(2000)})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(counts.series) == 2000
    assert held < 4 * 2000 * 7 * 24
