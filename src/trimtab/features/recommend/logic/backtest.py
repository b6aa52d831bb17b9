"""Backtests the strategies: scores what each would have requested against the later usage.

Each decision is made from only the history before it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.resources import RESOURCES, Amounts, Resource, Resources, round_up
from trimtab.base.series import Array, Floats, Ints
from trimtab.base.times import DAY, HOUR, Span, format_duration
from trimtab.features.recommend.model import study
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Evidence, Findings, basic_evidence, gather_evidence
from trimtab.sizing.heap.rows import size_with_heap
from trimtab.sizing.model import ComparedStrategy
from trimtab.sizing.peers.strategies import PEERS
from trimtab.sizing.risk.estimator import BATCH_SIZE, EstimateTask, estimate_amounts
from trimtab.sizing.risk.series import SeriesReader, sized_histograms, throttling_factors
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import SizingContext
from trimtab.usage.profile import BUCKET_CORES, SLOT, SLOTS_PER_HOUR, MemoryDetail, Profile

MAX_DECISIONS = 1000


class BacktestDecision(NamedTuple):
    span: Span  # while these requests apply
    requests: dict[ComparedStrategy, Amounts]


def default_warm_up(history: int) -> int:
    third = history // 3
    return third // DAY * DAY or third // HOUR * HOUR or HOUR


def decision_times(window: Span, warm_up: int, horizon: int) -> range:
    """Returns when a backtest picks new requests: on whole hours, where a Profile can be cut."""
    starts = range(_next_hour(window.start + warm_up), window.end - 1, horizon // HOUR * HOUR)
    if len(starts) > MAX_DECISIONS:
        raise InputError(
            f"a backtest makes at most {MAX_DECISIONS:,} decisions, and a horizon of "
            f"{format_duration(horizon)} needs {len(starts):,}; shorten --history"
        )
    return starts


def _next_hour(time: int) -> int:
    return -(-time // HOUR) * HOUR


def decide(
    subject: Subject, profile: Profile, settings: Settings, warm_up: int
) -> Iterator[BacktestDecision]:
    """Yields all strategies' requests for each horizon, from when trimtab has enough history."""
    window = subject.window
    profile = profile.cut(Span(window.start // HOUR * HOUR, _next_hour(window.end)))
    # No past decision may see today's resources and pods, or the whole window's memory detail.
    without_present = replace(
        subject,
        workload=structs.replace(subject.workload, pods=()),
        container=structs.replace(subject.container, resources=Resources()),
        memory=MemoryDetail(),
    )
    ours = dict(_own_decisions(without_present, profile, settings, warm_up))
    if not ours:
        return
    times = np.array([span.start for span in ours])
    theirs = {name: rule(without_present, profile, times) for name, rule in PEERS.items()}
    in_force = dict.fromkeys(PEERS, Amounts())
    for at, (span, requests) in enumerate(ours.items()):
        for name, wanted in theirs.items():
            in_force[name] = _apply_min_change(in_force[name], wanted[at], settings.min_change)
        current = subject.container.resources.requests
        yield BacktestDecision(span, {"current": current, "trimtab": requests, **in_force})


def _own_decisions(
    subject: Subject, profile: Profile, settings: Settings, warm_up: int
) -> Iterator[tuple[Span, Amounts]]:
    """Yields trimtab's requests, each with the time for which they apply."""
    window = subject.window
    reader = SeriesReader(profile, batch=subject.runs_to_completion)
    planned = decision_times(window, warm_up, settings.risk.horizon)
    end = _next_hour(window.end)
    # A young workload must not wait a whole horizon for its first decision.
    for first in range(planned.start, planned.stop, min(planned.step, DAY)):
        (found,) = _findings_at([first], subject, profile, reader, settings)
        if (requests := _recommended(found, settings, Amounts())) != Amounts():
            break
    else:
        return
    yield Span(first, min(first + planned.step, end)), requests
    later = range(first + planned.step, planned.stop, planned.step)
    for at in range(0, len(later), BATCH_SIZE):
        times = later[at : at + BATCH_SIZE]
        batch = _findings_at(times, subject, profile, reader, settings)
        for now, found in zip(times, batch, strict=True):
            requests = _recommended(found, settings, requests)
            yield Span(now, min(now + planned.step, end)), requests


def _findings_at(
    times: Sequence[int],
    subject: Subject,
    profile: Profile,
    reader: SeriesReader,
    settings: Settings,
) -> list[Findings | None]:
    """Returns the evidence and the estimate at each time, from only the history before it."""
    pasts = [profile.cut(Span(0, time)) for time in times]
    subjects = [_as_known_at(subject, time) for time in times]
    tasks = [
        EstimateTask(past, reader.series(past), settings.risk, then.window.end, then)
        for past, then in zip(pasts, subjects, strict=True)
    ]
    evidence = [_evidence(*each, reader) for each in zip(subjects, pasts, strict=True)]
    found = map(Findings, subjects, evidence, map(Estimate, estimate_amounts(tasks)))
    return [None if past.empty else each for past, each in zip(pasts, found, strict=True)]


def _evidence(subject: Subject, past: Profile, reader: SeriesReader) -> Evidence:
    if subject.container.pause_image:  # it may be a placeholder
        evidence = gather_evidence(subject, past)
    else:
        evidence = basic_evidence(subject, past, reader.memory_peaks(past))
    return replace(evidence, revision_peak=_revision_peak(past))


def _as_known_at(subject: Subject, time: int) -> Subject:
    window = Span(subject.window.start, time)
    sampled = {
        pod: spans
        if window.start <= spans[0].start and spans[-1].end <= time
        else [span.within(window) for span in spans if span.start < time]
        for pod, spans in subject.sampled.items()
        if spans[0].start < time
    }
    return replace(
        subject,
        window=window,
        oom_kills=tuple(each for each in subject.oom_kills if each.time < time),
        incidents=tuple(each for each in subject.incidents if each.time < time),
        sampled=sampled,
    )


def _recommended(found: Findings | None, settings: Settings, now: Amounts) -> Amounts:
    """Returns trimtab's requests for past usage, without bounds, whose history is unknown."""
    if not found:
        return now
    context = SizingContext(Resources(requests=now), guaranteed=False)
    sized = size_with_heap(found, context, settings).kept.size
    return now if not sized.may_lower and now == Amounts() else sized.resources.requests


def _revision_peak(past: Profile) -> float | None:
    """Returns the peak memory of the revisions that ran in the profile's last hour."""
    newest = max([peaks.slots.item(-1) for peaks in past.memory.values()], default=0)
    running = (v for slots, v in past.memory.values() if slots.item(-1) > newest - SLOTS_PER_HOUR)
    return max((values.item(values.argmax()) for values in running), default=None)


def _apply_min_change(now: Amounts, wanted: Amounts, min_change: float) -> Amounts:
    def settle(resource: Resource) -> float | None:
        old, new = now[resource], wanted[resource]
        if new is None or (old and abs(new - old) < min_change * old):
            return old
        return round_up(resource, new)

    return Amounts.of(settle)


_Z = 1.96
_CASES_FOR_A_VARIANCE = 10
_CLEARLY_LESS = 0.95


class _Score(NamedTuple):
    """What one strategy reserved, and how often usage exceeded it, for one container's resource."""

    reserved: float  # this and `unused` are means over all the time that could have been judged
    unused: float
    over: Floats  # by case: hours for CPU, days for memory
    judged: Floats
    changes: int


class _Usage(NamedTuple):
    """The usage that requests are scored against: four fields for slack, three for overruns."""

    times: Ints
    observed: Floats  # the milliseconds that the samples at each time cover
    pod_time: Floats
    per_pod: Floats
    demand_times: Ints
    demand: Floats
    hours: Floats | None  # the hours that each demand lasted; None for memory, which counts days


class ResourceReplay(NamedTuple):
    """Each strategy's score for one resource of one container."""

    risk: float
    scores: Mapping[ComparedStrategy, _Score]


ContainerReplay = Mapping[Resource, ResourceReplay]


def replay(subject: Subject, profile: Profile, settings: Settings, warm_up: int) -> ContainerReplay:
    """Backtests every strategy on one container's history."""
    decisions = list(decide(subject, profile, settings, warm_up))
    risks = {"cpu": settings.risk.cpu_risk, "memory": settings.risk.memory_risk}
    return {
        resource: ResourceReplay(risks[resource], scores)
        for resource in settings.resources
        if (scores := _score(subject, profile, decisions, resource))
    }


def compare(replays: Sequence[ContainerReplay]) -> study.Comparisons:
    """Combines the replays of one or more containers into a Comparison for each resource."""
    return {
        resource: _comparison(resource, parts)
        for resource in RESOURCES
        if (parts := [each[resource] for each in replays if resource in each])
    }


def _comparison(resource: Resource, parts: Sequence[ResourceReplay]) -> study.Comparison:
    outcomes = {
        name: _outcome(resource, scores)
        for name in study.COMPARED_STRATEGIES
        if (scores := [part.scores[name] for part in parts if name in part.scores])
    }
    weights = [part.scores["trimtab"].judged.sum() for part in parts]
    risk = round(float(np.average([part.risk for part in parts], weights=weights)), 6)
    ours = outcomes["trimtab"]
    verdict: study.Verdict = "missed" if ours.over.low > risk else "unclear"
    beaten_by = tuple(
        name
        for name, theirs in outcomes.items()
        if theirs.containers == ours.containers and _beats(theirs, ours, risk)
    )
    return study.Comparison(
        risk, "held" if ours.over.value <= risk else verdict, beaten_by, outcomes
    )


def _beats(theirs: study.StrategyOutcome, ours: study.StrategyOutcome, risk: float) -> bool:
    """Whether another strategy was as safe for less, or safer for no more where trimtab missed."""
    if theirs.reserved > ours.reserved:
        return False  # any strategy can be safer by reserving more
    if theirs.over.value <= risk < ours.over.low and theirs.over.high < ours.over.low:
        return True
    as_safe = theirs.over.high <= max(risk, ours.over.low)
    return as_safe and theirs.reserved < _CLEARLY_LESS * ours.reserved


def _outcome(resource: Resource, scores: Sequence[_Score]) -> study.StrategyOutcome:
    reserved = sum(each.reserved for each in scores)
    return study.StrategyOutcome(
        containers=len(scores),
        reserved=round(reserved, 6) if resource == "cpu" else round(reserved),
        slack=round(sum(each.unused for each in scores) / reserved, 4) if reserved else 0,
        over=rate(
            np.concatenate([each.over for each in scores]),
            np.concatenate([each.judged for each in scores]),
        ),
        changes=sum(each.changes for each in scores),
    )


def rate(over: Floats, judged: Floats) -> study.Rate:
    """Computes the share of `judged` that was `over`, with Wilson's 95% interval.

    Time within a case is far from independent, so a case counts as one trial unless there are
    enough cases to show that they differ less than single trials would.
    """
    cases, total = len(judged), float(judged.sum())
    share = min(1.0, float(over.sum()) / total)
    trials = float(cases)
    if np.count_nonzero(over) >= _CASES_FOR_A_VARIANCE and share < 1:
        variance = cases / (cases - 1) * float(((over - share * judged) ** 2).sum()) / total**2
        trials = max(trials, min(total, share * (1 - share) / (variance or 1e-300)))
    middle = share + _Z**2 / (2 * trials)
    margin = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    low, high = ((middle + side * margin) / (1 + _Z**2 / trials) for side in (-1, 1))
    return study.Rate(round(share, 6), round(max(0.0, low), 6), round(min(1.0, high), 6), cases)


def _score(
    subject: Subject, profile: Profile, decisions: Sequence[BacktestDecision], resource: Resource
) -> dict[ComparedStrategy, _Score]:
    """Scores each strategy's requests against the usage that followed them."""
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
    # Neighbouring hours are strongly correlated, so a case is never shorter than a day.
    case_days = -(-decisions[0].span.length // DAY)
    # With a sample at each end of the span, the samples cover one step more than its length.
    length = max(min(span.end, subject.window.end) - span.start, float(usage.observed.sum()))
    scores = {}
    for name in study.COMPARED_STRATEGIES:
        requests = np.array([each.requests[name][resource] or 0 for each in decisions], float)
        if requests.all():
            exceeded = usage.demand > requests[demand_at]
            scores[name] = _Score(
                float(requests[at] @ usage.pod_time) / length,
                float(np.maximum(requests[at] - usage.per_pod, 0) @ usage.pod_time) / length,
                *_by_case(exceeded, usage.hours, days, case_days),
                int(np.count_nonzero(np.diff(requests))),
            )
    return scores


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
    observed = load.observed.astype(np.float64)
    pod_time, means = load.pods * observed, load.cores / load.pods
    if subject.hpa.enough_cpu:  # the request is for the average pod, which the HPA keeps within it
        demand = means * throttling_factors(profile.throttling, times // HOUR)
        return _Usage(times, observed, pod_time, means, times, demand, observed / HOUR)
    histograms = sized_histograms(profile, batch=subject.runs_to_completion)
    hour = np.repeat(np.arange(len(histograms.hours)), histograms.sizes)
    # Each hour weighs the time that it was observed, however many pods and scrapes it had.
    slot_hours = times // HOUR
    elapsed = np.concatenate([[0], observed.cumsum()])
    lengths = np.diff(elapsed[slot_hours.searchsorted([histograms.hours, histograms.hours + 1])].T)
    per_sample = lengths[:, 0] / HOUR / np.bincount(hour, histograms.counts, len(lengths))
    used = np.minimum(BUCKET_CORES[histograms.buckets], histograms.peaks[hour])
    return _Usage(
        times,
        observed,
        pod_time,
        means,
        histograms.hours[hour] * np.int64(HOUR),
        used * throttling_factors(profile.throttling, histograms.hours)[hour],
        histograms.counts * per_sample[hour],
    )


def _memory(subject: Subject, profile: Profile, span: Span) -> _Usage:
    slots, peaks = profile.memory_peaks()
    times = slots * np.int64(SLOT)
    load = profile.load
    if len(load.slots):
        observed = np.interp(slots, load.slots, load.observed)
        pod_time = np.interp(slots, load.slots, load.pods * load.observed.astype(np.float64))
    else:  # pods are counted by their CPU samples; without any, assume one pod
        step = np.median(np.diff(times)) if len(times) > 1 else SLOT
        observed = pod_time = np.full(len(slots), float(step))
    # An OOM-killed container needed more than its limit, whatever its samples show.
    oom_kills = [
        oom_kill for oom_kill in subject.oom_kills if span.holds(oom_kill.time) and oom_kill.limit
    ]
    oom_kill_times = np.array([oom_kill.time for oom_kill in oom_kills], np.int64)
    wanted = np.array([oom_kill.limit for oom_kill in oom_kills], float) + 1
    demand_times, demand = np.append(times, oom_kill_times), np.append(peaks, wanted)
    return _Usage(times, observed, pod_time, peaks, demand_times, demand, None)
