"""Sets one container's decisions against what it went on to use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Array, Floats, Ints
from trimtab.base.times import DAY, HOUR, Span
from trimtab.features.recommend.logic.backtest.decisions import Decision
from trimtab.features.recommend.model.backtest import CONTENDERS
from trimtab.sizing.estimates import Subject
from trimtab.sizing.model import Contender
from trimtab.sizing.risk.series import need_over_use, sized_histograms
from trimtab.usage.profile import BUCKET_CORES, SLOT, Profile


class Tally(NamedTuple):
    """One contender, for one resource of one container."""

    reserved: float  # means over all the time that could have been judged
    unused: float
    over: Floats  # by case: hours for CPU, days for memory
    judged: Floats
    changes: int


class _Usage(NamedTuple):
    """What a request is set against: first for its cost, then for its risk."""

    times: Ints
    pod_time: Floats
    per_pod: Floats
    demand_times: Ints
    demand: Floats
    hours: Floats | None  # that each demand stands for; None where days are counted


def tally(
    subject: Subject, profile: Profile, decisions: Sequence[Decision], resource: Resource
) -> dict[Contender, Tally]:
    decisions = [each for each in decisions if each.requests["trimtab"][resource]]
    if not decisions:
        return {}
    starts = np.array([each.span.start for each in decisions])
    span = Span(int(starts[0]), decisions[-1].span.end)
    usage = (_cpu if resource == "cpu" else _memory)(subject, profile.cut(span), span)
    if not len(usage.demand):
        return {}
    at, demand_at = (starts.searchsorted(t, "right") - 1 for t in (usage.times, usage.demand_times))
    days = (usage.demand_times - span.start) // DAY
    # Neighbouring hours say much the same, so a case is never shorter than a day.
    case_days = -(-decisions[0].span.length // DAY)
    length = min(span.end, subject.window.end) - span.start
    tallies = {}
    for name in CONTENDERS:
        requests = np.array([each.requests[name][resource] or 0 for each in decisions], float)
        if requests.all():
            exceeded = usage.demand > requests[demand_at]
            tallies[name] = Tally(
                float(requests[at] @ usage.pod_time) / length,
                float(np.maximum(requests[at] - usage.per_pod, 0) @ usage.pod_time) / length,
                *_by_case(exceeded, usage.hours, days, case_days),
                int(np.count_nonzero(np.diff(requests))),
            )
    return tallies


def _by_case(
    exceeded: Array, hours: Floats | None, days: Ints, case_days: int
) -> tuple[Floats, Floats]:
    over, judged = (
        np.bincount(days, exceeded * (1 if hours is None else hours)),
        np.bincount(days, hours),
    )
    if hours is None:
        over, judged = np.sign(over), np.sign(judged)
    cases = np.arange(len(judged)) // case_days
    sums = np.array([np.bincount(cases, over), np.bincount(cases, judged)])
    return sums[0, sums[1] > 0], sums[1, sums[1] > 0]


def _cpu(subject: Subject, profile: Profile, _: Span) -> _Usage:
    load = profile.load
    times = load.slots * np.int64(SLOT)
    histograms = sized_histograms(profile, batch=subject.runs_to_completion)
    hour = np.repeat(np.arange(len(histograms.hours)), histograms.sizes)
    # Each hour weighs the time that it was observed, however many pods and scrapes it had.
    slot_hours = times // HOUR
    observed = np.concatenate([[0], load.observed.cumsum(dtype=np.float64)])
    lengths = np.diff(observed[slot_hours.searchsorted([histograms.hours, histograms.hours + 1])].T)
    per_sample = lengths[:, 0] / HOUR / np.bincount(hour, histograms.counts, len(lengths))
    used = np.minimum(BUCKET_CORES[histograms.buckets], histograms.peaks[hour])
    return _Usage(
        times,
        load.pods * load.observed.astype(np.float64),
        load.cores / load.pods,
        histograms.hours[hour] * np.int64(HOUR),
        used * need_over_use(profile.throttling, histograms.hours)[hour],
        histograms.counts * per_sample[hour],
    )


def _memory(subject: Subject, profile: Profile, span: Span) -> _Usage:
    slots, peaks = profile.memory_peaks()
    times = slots * np.int64(SLOT)
    load = profile.load
    if len(load.slots):
        pod_time = np.interp(slots, load.slots, load.pods * load.observed.astype(np.float64))
    else:  # pods are counted by their CPU samples, so one stands for all
        step = np.median(np.diff(times)) if len(times) > 1 else SLOT
        pod_time = np.full(len(slots), float(step))
    # A killed container wanted more than its limit, whatever its samples show.
    kills = [kill for kill in subject.kills if span.holds(kill.time) and kill.limit]
    kill_times = np.array([kill.time for kill in kills], np.int64)
    wanted = np.array([kill.limit for kill in kills], float) + 1
    return _Usage(
        times, pod_time, peaks, np.append(times, kill_times), np.append(peaks, wanted), None
    )
