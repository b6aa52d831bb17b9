"""Finds what regressed since the earlier report, and the risk that came true after a resize."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.output.text import count
from trimtab.base.resources import RESOURCES, Amounts, Resource, describe
from trimtab.base.shares import format_share
from trimtab.features.diff.logic.sizes import real_requests
from trimtab.features.diff.model import Exceeded, Regression, RiskOutcome
from trimtab.features.recommend.logic.track_record import MOST_OOM_KILLS
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.sizing.evidence import NOTABLE_THROTTLING

_DAY = timedelta(days=1)
_STARVED_SHARE = 0.05  # of the time; `recommend` too judges starvation at the 95th percentile
_CLEARLY_MORE = 2  # times as much as was asked for, or as there was before


class _Measured(NamedTuple):
    """The days of a track record that begin after the earlier report."""

    since: datetime
    minutes: float
    cpu_over: float | None  # this and `throttled` are shares of `minutes`
    throttled: float | None
    memory_over: float | None  # the share of days


class ContainerComparison:
    """Compares one container's rows in two reports. `identity` has a ContainerFinding's fields."""

    def __init__(
        self,
        old: Recommendation,
        new: Recommendation,
        before: Report,
        after: Report,
        identity: dict[str, Any],
    ) -> None:
        self._old, self._new, self._before, self._after = old, new, before, after
        self._identity = identity
        self._requests = real_requests(new)
        # Without pods, a row shows the template, which a resize in place has left as it was.
        has_pods = bool(new.replicas) or bool(new.track_record and new.track_record.start)
        self.resized = (
            real_requests(old) != self._requests if has_pods else old.current != new.current
        )
        self._has_history = after.cluster.source != "operator"
        self._measured = _measured(new, before.window.end)

    def risk(self) -> RiskOutcome:
        measured = self._measured
        return RiskOutcome(
            **self._identity,
            requests_before=real_requests(self._old),
            requests_after=self._requests,
            since=measured.since if measured else None,
            hours=round(measured.minutes / 60, 2) if measured else None,
            cpu=self._exceeded("cpu"),
            memory=self._exceeded("memory"),
        )

    def _exceeded(self, resource: Resource) -> Exceeded:
        asked, request = self._asked(resource), self._requests[resource]
        record, measured = self._new.track_record, self._measured
        share = measured and (measured.cpu_over if resource == "cpu" else measured.memory_over)
        if not (request and self._has_history) or (record and share is None):
            return Exceeded(asked=asked)
        if record and share is not None:
            # Where pods differ, all were judged against the smallest request.
            bounds: tuple[float, float] | None = (0 if record.pods_differ else share, share)
        else:
            bounds = self._bounds(resource, request)
        if not bounds:
            return Exceeded(asked=asked)
        low, high = (round(each, 4) for each in bounds)
        if asked is None or low <= asked < high:
            return Exceeded(asked=asked, low=low, high=high)
        verdict: Any = "held" if high <= asked else "exceeded"
        return Exceeded(asked=asked, low=low, high=high, verdict=verdict)

    def _asked(self, resource: Resource) -> float | None:
        """Returns the risk that the earlier report sized the container for."""
        settings, old = self._before.settings, self._old
        if settings.get("strategy") != "trimtab":
            return None
        if old.track_record and old.track_record.risk:
            return old.track_record.risk[resource]
        if any(note.code in ("annotated", "policy") for note in old.notes):
            return None
        risk = settings.get(f"{resource}_risk")
        return risk if isinstance(risk, int | float) else None

    def _bounds(self, resource: Resource, request: float) -> tuple[float, float] | None:
        """Bounds a share from a row that has only the whole window's statistics.

        The time of the resize is unknown, so a percentile says nothing of the time after it. Only
        the maximum holds for every part of the window.
        """
        usage = self._new.usage
        peak = usage.cpu_max if resource == "cpu" else usage.memory_max
        if peak is None or peak > request or (resource == "memory" and usage.oom_kills):
            return None
        return 0, 0

    def regressions(self) -> Iterator[Regression]:
        if not self._has_history:
            return
        found: dict[Any, str | None] = {
            "oom-killed": self._oom_kills(),
            "starved": self._starvation(),
            "throttled": self._throttling(),
        }
        for code, message in found.items():
            if message:
                yield Regression(**self._identity, code=code, message=message, resized=self.resized)

    def _oom_kills(self) -> str | None:
        total, since = self._new.usage.oom_kills or 0, self._before.window.end
        if self._after.window.start > since:
            new, exact = total, True
        elif record := self._new.track_record:
            new = sum(time > since for time in record.oom_kills)
            exact = new < MOST_OOM_KILLS or new == total
        else:
            new, exact = 0, False
        earlier = self._old.usage.oom_kills
        if not exact and earlier is not None and self._sees_no_further_back():
            new = max(new, total - earlier)
        return f"OOM-killed {'' if exact else 'at least '}{count(new, 'time')}." if new else None

    def _sees_no_further_back(self) -> bool:
        """Whether all that is in the later window, and not in the earlier one, is really new."""
        before, after = self._before.window, self._after.window
        return after.start >= before.start and after.end > before.end

    def _starvation(self) -> str | None:
        was, is_now = _starved(self._old), _starved(self._new)
        reasons = []
        for resource in RESOURCES:
            if not (request := self._requests[resource]):
                continue
            name = f"its {'CPU' if resource == 'cpu' else 'memory'} request"
            above = f"above {name} of {describe(resource, request)}"
            outcome = self._exceeded(resource)
            is_cut = request < (real_requests(self._old)[resource] or 0)
            if resource in was and not is_cut:
                continue
            if outcome.low is not None and outcome.low == outcome.high:
                if resource == "memory" and outcome.low and resource in is_now:
                    reasons.append(f"{above} on {format_share(outcome.low)} of the days")
                elif resource == "cpu" and outcome.low > _starved_share(outcome.asked):
                    reasons.append(f"{above} for {format_share(outcome.low)} of the time")
            elif (
                resource in is_now
                and self._sees_no_further_back()
                and resource not in _starved(self._old, self._requests)
                and not (self.resized and self._new.track_record)
            ):
                reasons.append(f"{above} at some time since the earlier report")
        if reasons:
            return f"Usage was {', and '.join(reasons)}."
        old_heap, new_heap = self._old.heap, self._new.heap
        if old_heap and new_heap and new_heap.too_small and not old_heap.too_small:
            return "Its heap is too small."
        return None

    def _throttling(self) -> str | None:
        was = self._old.usage.cpu_throttled or 0
        share = self._measured and self._measured.throttled
        if share is None and self._sees_no_further_back():
            share = self._new.usage.cpu_throttled
        if not share or share < max(NOTABLE_THROTTLING, _CLEARLY_MORE * was):
            return None
        return f"Its CPU limit throttled it for {format_share(share)} of the time."


def _starved_share(asked: float | None) -> float:
    return _CLEARLY_MORE * max(_STARVED_SHARE, asked or 0)


def _starved(row: Recommendation, requests: Amounts | None = None) -> set[Resource]:
    """Returns the resources whose usage in a row's window was above its own or other requests."""
    requests = requests or real_requests(row)
    used = Amounts(row.usage.cpu_p95, row.usage.memory_max)
    return {r for r in RESOURCES if (request := requests[r]) and (used[r] or 0) > request}


def _measured(row: Recommendation, since: datetime) -> _Measured | None:
    record = row.track_record
    if not (record and record.start):
        return None
    try:
        skipped = max(0, -((record.start - since) // _DAY))
        minutes, over, throttled = (
            sum(map(float, text.split()[skipped:]))
            for text in (record.cpu_minutes, record.cpu_over, record.throttled)
        )
    except (ValueError, TypeError):
        raise InputError(
            f"the track_record of {row.namespace[:80]}/{row.workload[:253]} has been changed; "
            "make the report again"
        ) from None
    days = record.memory_over[skipped:].replace("-", "")
    if not (minutes or days):
        return None
    return _Measured(
        record.start + skipped * _DAY,
        minutes,
        min(1, over / minutes) if minutes else None,
        min(1, throttled / minutes) if minutes else None,
        days.count("1") / len(days) if days else None,
    )
