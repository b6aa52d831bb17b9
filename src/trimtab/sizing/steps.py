"""From an estimate to one container's requests and limits. A step that decides leaves a note."""

import math
from dataclasses import dataclass, field

from trimtab.base.notes import Note
from trimtab.base.resources import (
    MI,
    RESOURCES,
    Amounts,
    Resource,
    Resources,
    describe,
    label,
    round_down,
    round_up,
)
from trimtab.sizing import oom, trust
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Evidence
from trimtab.sizing.limits import NAMES, Limiter
from trimtab.sizing.memory import memory_need
from trimtab.sizing.observations import AT_LIMIT
from trimtab.sizing.placeholders import is_placeholder
from trimtab.sizing.settings import Settings
from trimtab.sizing.specification import smallest_fit

_LEAST_CHANGE: dict[Resource, float] = {"cpu": 0.005, "memory": 8 * MI}
_RAISE_FOR_A_LIMIT = 0.25  # as a share of the raised request


@dataclass(frozen=True)
class Circumstances:
    """What the rest of the pod and the cluster mean for one container."""

    current: Resources
    guaranteed: bool
    pinned: dict[Resource, str] = field(default_factory=dict)  # requests to leave, and why
    busy: dict[Resource, float] = field(default_factory=dict)  # its use when an HPA adds a pod


@dataclass(frozen=True)
class Sized:
    resources: Resources
    need: Amounts  # the request that it would get if nothing held it back
    memory_seen: float  # the highest peak or kill; a new limit must be above it
    may_lower: frozenset[Resource]
    pinned: frozenset[Resource]  # the requests that must stay as they are
    killed: bool
    spare: bool  # it requests more than it needs, even if that has to stay
    short: bool  # it requests less, likewise
    provisional: bool  # the evidence does not allow the full cut
    notes: tuple[Note, ...]
    placeholder: bool = False  # it runs only to reserve room


def least_change(resource: Resource, now: float, settings: Settings) -> float:
    """A smaller step is not worth a rollout."""
    return settings.min_change and max(settings.min_change * now, _LEAST_CHANGE[resource])


def size_container(
    subject: Subject,
    evidence: Evidence,
    estimate: Estimate,
    circumstances: Circumstances,
    settings: Settings,
) -> Sized:
    if is_placeholder(subject, evidence.usage):
        return _placeholder(circumstances.current)
    return _Sizer(subject, evidence, circumstances, settings).size(estimate)


def _placeholder(current: Resources) -> Sized:
    message = (
        "It does no work, and seems to hold room for other pods, as in cluster overprovisioning. "
        "Its requests are its purpose, so they stay."
    )
    return Sized(
        current,
        current.requests,
        memory_seen=0,
        may_lower=frozenset(),
        pinned=frozenset(RESOURCES),
        killed=False,
        spare=False,
        short=False,
        provisional=False,
        notes=(Note("placeholder", message),),
        placeholder=True,
    )


class _Sizer:
    def __init__(
        self, subject: Subject, evidence: Evidence, circumstances: Circumstances, settings: Settings
    ) -> None:
        self._evidence = evidence
        self._circumstances = circumstances
        self._current = circumstances.current
        self._settings = settings
        self._doubts = trust.missing_evidence(subject, evidence, settings)
        self._notes: list[Note] = []
        self._waiting: dict[Resource, tuple[float, float]] = {}  # the need, and how far it may go
        self._spare = self._short = self._leaking = False
        peak = evidence.usage.memory_max
        thin = peak is None or trust.is_held(self._doubts, "cpu")
        self._kills = oom.relevant_kills(subject, settings, history_is_thin=thin)
        self._oom = None
        if settings.oom_protection:
            self._oom = oom.oom_floor(self._kills, subject, peak, settings.oom_bump_ratio)
            if "memory" in settings.resources and not all(map(oom.recorded_size, self._kills)):
                message = "Its use at the OOM kill is not known, so memory is not lowered."
                self._doubts.append(Note("oom-unsized", message))
        seen = max([evidence.needed(peak), *map(oom.recorded_size, subject.kills)])
        floor = self._oom.amount if self._oom else 0
        self._limiter = Limiter(evidence, self._doubts, floor, seen, settings, self._notes)

    def size(self, estimate: Estimate) -> Sized:
        managed = self._settings.resources
        self._leaking = any(note.code == "leak" for note in estimate.notes)
        need = Amounts.of(lambda r: self._need(r, estimate.amounts[r]) if r in managed else None)
        need = self._specified(need)
        may_lower = {
            r
            for r in managed
            if estimate.amounts[r] is not None and not trust.is_held(self._doubts, r)
        }
        doubts_at = len(self._notes)
        resources = self._current
        for resource in managed:
            if (amount := need[resource]) is not None:
                settled = self._settle(resource, amount, resource in may_lower)
                resources = resources.replace(resource, *settled)
        self._notes[doubts_at:doubts_at] = map(self._with_what_waits, self._doubts)
        self._describe_evidence()
        notes = [*self._notes, *estimate.notes]
        # A kill already explains why memory is not lowered.
        doubted = any(note.code != "oom-unsized" for note in self._doubts)
        return Sized(
            resources,
            need,
            self._limiter.memory_seen,
            frozenset(r for r in may_lower if need[r] is not None),
            frozenset(r for r in self._circumstances.pinned if self._current.requests[r]),
            killed=bool(self._kills),
            spare=self._spare,
            short=self._short,
            provisional=doubted or not any(r in self._evidence.extents for r in managed),
            notes=tuple(dict.fromkeys(notes)),
        )

    def _note(self, code: str, message: str) -> None:
        self._notes.append(Note(code, message))

    def _with_what_waits(self, doubt: Note) -> Note:
        """Adds the cuts that only the rest of the week holds back to the note about that."""
        if doubt.code != trust.PARTIAL_WEEK or not self._waiting:
            return doubt
        ends = (f"{describe(r, need)} of {label(r)}" for r, (need, _) in self._waiting.items())
        text = f"{doubt.message} On what was seen so far, it would come to {' and '.join(ends)}."
        for resource, (_, step) in self._waiting.items():
            now = self._current.requests[resource] or 0
            if step < now and self._too_small(resource, now, step):
                text += (
                    f" {NAMES[resource]} stays until then, as a step to "
                    f"{describe(resource, step)} is too small to be worth a rollout."
                )
        return Note(doubt.code, text)

    def _describe_evidence(self) -> None:
        missing = [r for r in self._settings.resources if r not in self._evidence.extents]
        if missing:
            what = "usage" if len(missing) > 1 else label(missing[0])
            needed = trust.describe_needed(self._settings.min_history)
            self._note("no-data", f"No {what} samples in the window; {needed}.")
        if self._evidence.duplicated:
            self._note("duplicate-series", "It is scraped more than once; usage is counted once.")
        limit, p95 = self._current.limits.cpu, self._evidence.usage.cpu_p95
        managed = "cpu" in self._settings.resources
        if managed and limit and p95 and AT_LIMIT * limit <= p95 <= limit / AT_LIMIT:
            message = f"CPU often sits at its limit of {describe('cpu', limit)}"
            self._note("at-cpu-limit", f"{message}, so it may need more than it can show.")

    def _need(self, resource: Resource, estimate: float | None) -> float | None:
        amount = estimate
        if resource == "memory":
            amount = memory_need(
                estimate,
                self._evidence,
                self._current,
                self._oom,
                self._notes,
                leaking=self._leaking,
            )
        if amount is None:
            return None
        amount = self._autoscaler_floor(resource, amount)
        least, most = self._settings.minimum[resource], self._settings.maximum[resource]
        amount = max(round_up(resource, amount), round_up(resource, 1e-3))
        if least is not None and amount < least:
            amount = round_up(resource, least)
            self._note(
                "minimum", f"{NAMES[resource]} is at the minimum, {describe(resource, least)}."
            )
        if most is not None and amount > most:
            message = f"{NAMES[resource]} needs {describe(resource, amount)}, but the maximum is"
            amount = round_down(resource, most) or most
            self._note("maximum", f"{message} {describe(resource, amount)}.")
        return amount

    def _autoscaler_floor(self, resource: Resource, amount: float) -> float:
        """However quiet its history, under load a pod runs at the HPA's target."""
        busy = self._circumstances.busy.get(resource, 0)
        floor = min(busy, self._current.requests[resource] or busy)
        if floor <= amount:
            return amount
        message = f"{NAMES[resource]} is no lower than {describe(resource, floor)}"
        self._note("hpa-floor", f"{message}: it can use that much before the HPA adds a pod.")
        return floor

    def _specified(self, need: Amounts) -> Amounts:
        choices = self._settings.specification
        if not choices or need == Amounts():
            return need
        most = self._settings.maximum.otherwise(Amounts(math.inf, math.inf))
        allowed = (
            c for c in choices if c.cpu <= (most.cpu or 0) and c.memory <= (most.memory or 0)
        )
        fit = smallest_fit(allowed, need.cpu or 0, need.memory or 0)
        if not fit:
            self._note("no-specification-fits", "No specification fits, so none is used.")
            return need
        sizes = Amounts(fit.cpu, math.ceil(fit.memory))
        message = f"{describe('cpu', fit.cpu)} CPU and {describe('memory', fit.memory)}"
        self._note("specification", f"The smallest specification that fits is {message}.")
        return Amounts.of(lambda resource: None if need[resource] is None else sizes[resource])

    def _settle(
        self, resource: Resource, need: float, may_lower: bool
    ) -> tuple[float | None, float | None]:
        """The request and the limit."""
        now, limit = self._current.requests[resource], self._current.limits[resource]
        request = need
        if now and need != now:
            if need < now and not may_lower:
                request = now
            elif self._too_small(resource, now, need):
                request = now
                message = f"{NAMES[resource]} is close enough to {describe(resource, need)}"
                self._note("small-change", f"{message} to leave as it is.")
        self._spare |= request < (now or 0)
        self._short |= request > (now or 0)
        if now and request < (least := self._lowest_allowed(resource, now)):
            if not self._circumstances.guaranteed and resource not in self._circumstances.pinned:
                self._waiting[resource] = request, least
            request = now if self._too_small(resource, now, least) else least
        guaranteed = self._circumstances.guaranteed
        # A lower limit could keep usage from ever reaching an HPA's target.
        may_fit = may_lower and resource not in self._circumstances.busy
        if guaranteed and now:
            request = self._limiter.guaranteed(resource, now, request, may_fit)
        request = self._under_autoscaler(resource, now, request)
        if guaranteed:
            return request, request
        if limit is None:
            return request, None
        limit = self._limiter.limit(resource, limit, request, may_fit)
        if now and request > limit:
            held = not may_lower or resource in self._circumstances.pinned
            stays = self._too_small(resource, now, limit) if now < limit else held
            return now if stays else limit, limit
        return min(request, limit), limit

    def _lowest_allowed(self, resource: Resource, now: float) -> float:
        """A maximum that the user set outranks the wait for a whole week."""
        least = trust.lowest_allowed(self._doubts, resource, now)
        most = self._settings.maximum[resource]
        if most is None or trust.is_held(self._doubts, resource):
            return least
        return min(least, round_down(resource, most))

    def _under_autoscaler(self, resource: Resource, now: float | None, request: float) -> float:
        reason = self._circumstances.pinned.get(resource)
        if not reason or request == now:
            return request
        name = NAMES[resource]
        if not now:
            self._note("hpa-starts", f"{name} gets a request, which may set off scaling: {reason}.")
            return request
        self._note("hpa", f"{name} would be {describe(resource, request)}, but stays: {reason}.")
        return now

    def _too_small(self, resource: Resource, now: float, need: float) -> bool:
        settings = self._settings
        floors = [settings.minimum[resource]]
        if resource == "memory":
            peak = self._evidence.needed(self._evidence.revision_peak)
            floors += [peak, self._oom and self._oom.amount]
        allowed = all(now >= floor for floor in floors if floor) and now <= (
            settings.maximum[resource] or now
        )
        exact = not allowed or settings.specification
        least = least_change(resource, now, settings)
        if least and resource == "cpu" and need < now == self._current.limits.cpu:
            # Both may have been raised for what an earlier limit hid, and the history is the same.
            least = max(least, _RAISE_FOR_A_LIMIT * now)
        return not exact and abs(need - now) < least
