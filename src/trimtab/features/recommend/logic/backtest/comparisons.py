"""From tallies to rates with intervals, and to who did better."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.series import Floats
from trimtab.features.recommend.logic.backtest.decisions import decide
from trimtab.features.recommend.logic.backtest.tallies import Tally, tally
from trimtab.features.recommend.model.backtest import (
    CONTENDERS,
    Comparison,
    Comparisons,
    Outcome,
    Rate,
    Verdict,
)
from trimtab.sizing.estimates import Subject
from trimtab.sizing.model import Contender
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile

_Z = 1.96
_CASES_FOR_A_VARIANCE = 10
_CLEARLY_LESS = 0.95


class Replayed(NamedTuple):
    """One resource of one container."""

    risk: float
    tallies: Mapping[Contender, Tally]


Replay = Mapping[Resource, Replayed]


def replay(subject: Subject, profile: Profile, settings: Settings, warm_up: int) -> Replay:
    decisions = list(decide(subject, profile, settings, warm_up))
    risks = {"cpu": settings.risk.cpu_risk, "memory": settings.risk.memory_risk}
    return {
        resource: Replayed(risks[resource], tallies)
        for resource in settings.resources
        if (tallies := tally(subject, profile, decisions, resource))
    }


def compare(replays: Sequence[Replay]) -> Comparisons:
    return {
        resource: _comparison(resource, parts)
        for resource in RESOURCES
        if (parts := [each[resource] for each in replays if resource in each])
    }


def _comparison(resource: Resource, parts: Sequence[Replayed]) -> Comparison:
    outcomes = {
        name: _outcome(resource, tallies)
        for name in CONTENDERS
        if (tallies := [part.tallies[name] for part in parts if name in part.tallies])
    }
    weights = [part.tallies["trimtab"].judged.sum() for part in parts]
    risk = round(float(np.average([part.risk for part in parts], weights=weights)), 6)
    ours = outcomes["trimtab"]
    verdict: Verdict = "missed" if ours.over.low > risk else "unclear"
    beaten_by = tuple(
        name
        for name, theirs in outcomes.items()
        if theirs.containers == ours.containers and _beats(theirs, ours, risk)
    )
    return Comparison(risk, "held" if ours.over.value <= risk else verdict, beaten_by, outcomes)


def _beats(theirs: Outcome, ours: Outcome, risk: float) -> bool:
    """Whether the intervals show that they were safer where we missed, or as safe for less."""
    if theirs.over.value <= risk < ours.over.low and theirs.over.high < ours.over.low:
        return True
    as_safe = theirs.over.high <= max(risk, ours.over.low)
    return as_safe and theirs.reserved < _CLEARLY_LESS * ours.reserved


def _outcome(resource: Resource, tallies: Sequence[Tally]) -> Outcome:
    reserved = sum(each.reserved for each in tallies)
    return Outcome(
        containers=len(tallies),
        reserved=round(reserved, 6) if resource == "cpu" else round(reserved),
        slack=round(sum(each.unused for each in tallies) / reserved, 4) if reserved else 0,
        over=rate(
            np.concatenate([each.over for each in tallies]),
            np.concatenate([each.judged for each in tallies]),
        ),
        changes=sum(each.changes for each in tallies),
    )


def rate(over: Floats, judged: Floats) -> Rate:
    """Wilson's interval, for as many independent trials as the cases are worth.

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
    reach = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2))
    low, high = ((middle + side * reach) / (1 + _Z**2 / trials) for side in (-1, 1))
    return Rate(round(share, 6), round(max(0.0, low), 6), round(min(1.0, high), 6), cases)
