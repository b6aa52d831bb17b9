"""Works out what each strategy would have requested, from only the history before each decision."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts, Resource, Resources, round_up
from trimtab.base.times import DAY, HOUR, Span, format_duration
from trimtab.sizing.estimates import Subject
from trimtab.sizing.evidence import gather_evidence
from trimtab.sizing.model import ComparedStrategy
from trimtab.sizing.peers.strategies import PEERS
from trimtab.sizing.risk.estimator import estimate_subject
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import SizingContext, size_container
from trimtab.usage.profile import SLOTS_PER_HOUR, MemoryDetail, Profile

MAX_DECISIONS = 1000


class BacktestDecision(NamedTuple):
    span: Span  # while these requests apply
    requests: dict[ComparedStrategy, Amounts]


def default_warm_up(history: int) -> int:
    third = history // 3
    return third // DAY * DAY or third // HOUR * HOUR or HOUR


def decision_times(window: Span, warm_up: int, horizon: int) -> range:
    """Returns the times of the decisions: whole hours, since a Profile can be cut only there."""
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
    """Yields each decision in turn. For fairness, all strategies wait until trimtab can decide."""
    window = subject.window
    start = window.start // HOUR * HOUR
    # No past decision may see today's resources and pods, or the whole window's memory detail.
    without_present = replace(
        subject,
        workload=structs.replace(subject.workload, pods=()),
        container=structs.replace(subject.container, resources=Resources()),
        memory=MemoryDetail(),
    )
    in_force: dict[ComparedStrategy, Amounts] = dict.fromkeys(("trimtab", *PEERS), Amounts())
    planned = decision_times(window, warm_up, settings.risk.horizon)
    now = planned.start
    while now < planned.stop:
        span = Span(now, min(now + planned.step, _next_hour(window.end)))
        past = profile.cut(Span(start, span.start))
        then = _as_known_at(without_present, span.start)
        ours = _recommended(then, past, settings, in_force["trimtab"])
        if ours == Amounts():
            # A young workload must not wait a whole horizon for its first decision.
            now += min(planned.step, DAY)
            continue
        now = span.end
        theirs = {
            name: _apply_min_change(in_force[name], rule(then, past), settings.min_change)
            for name, rule in PEERS.items()
        }
        in_force = {"trimtab": ours, **theirs}
        yield BacktestDecision(span, {"current": subject.container.resources.requests, **in_force})


def _as_known_at(subject: Subject, time: int) -> Subject:
    window = Span(subject.window.start, time)
    sampled = {
        pod: [span.within(window) for span in spans if span.start < time]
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


def _recommended(subject: Subject, past: Profile, settings: Settings, now: Amounts) -> Amounts:
    """Sizes as `recommend` does, without the pod's and cluster's bounds, which have no history."""
    if past.empty:
        return now
    evidence = replace(gather_evidence(subject, past), revision_peak=_revision_peak(past))
    estimate = estimate_subject(subject, past, settings.risk)
    context = SizingContext(Resources(requests=now), guaranteed=False)
    sized = size_container(subject, evidence, estimate, context, settings)
    return now if not sized.may_lower and now == Amounts() else sized.resources.requests


def _revision_peak(past: Profile) -> float | None:
    """Returns the peak memory of the revisions that ran in the profile's last hour."""
    newest = max((peaks.slots[-1] for peaks in past.memory.values()), default=0)
    running = (p for p in past.memory.values() if p.slots[-1] > newest - SLOTS_PER_HOUR)
    return max((float(peaks.values.max()) for peaks in running), default=None)


def _apply_min_change(now: Amounts, wanted: Amounts, min_change: float) -> Amounts:
    def settle(resource: Resource) -> float | None:
        old, new = now[resource], wanted[resource]
        if new is None or (old and abs(new - old) < min_change * old):
            return old
        return round_up(resource, new)

    return Amounts.of(settle)
