"""Turns an estimate into one container's requests and limits, with notes that explain them."""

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
from trimtab.base.times import format_duration
from trimtab.sizing.cuts import PARTIAL_WEEK, blocks_cut, lowest_allowed, missing_evidence
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import AT_LIMIT, Evidence
from trimtab.sizing.heap.plans import HeapPlan
from trimtab.sizing.limits import NAMES, Limiter
from trimtab.sizing.memory import memory_need, oom_floor, recorded_size, relevant_oom_kills
from trimtab.sizing.model import Usage
from trimtab.sizing.settings import Settings
from trimtab.sizing.specification import smallest_fit

_MIN_CHANGE: dict[Resource, float] = {"cpu": 0.005, "memory": 8 * MI}
_AT_LIMIT_MIN_CUT = 0.25  # a CPU request at its limit is not cut by less than this share

_IDLE_CORES, _IDLE_MEMORY = 0.005, 16 * MI
_PLACEHOLDER_NOTE = Note(
    "placeholder",
    "It does no work, and seems to hold room for other pods, as in cluster overprovisioning. "
    "Its requests are its purpose, so they stay.",
)


@dataclass(frozen=True)
class SizingContext:
    """The constraints on sizing a container: its present size, its pod's QoS class and any HPA."""

    current: Resources
    guaranteed: bool  # the pod must stay in the Guaranteed QoS class
    fixed: dict[Resource, str] = field(default_factory=dict)  # requests that must stay, and why
    scale_out_usage: dict[Resource, float] = field(default_factory=dict)  # under an HPA


@dataclass(frozen=True)
class ContainerSize:
    """A container's new requests and limits, before the whole pod is fitted into its bounds."""

    resources: Resources
    need: Amounts  # the requests that it would get if nothing prevented the change
    notes: tuple[Note, ...]
    memory_seen: float = 0  # the highest peak or size at an OOM kill; a new limit must be above it
    may_lower: frozenset[Resource] = frozenset()
    fixed: frozenset[Resource] = frozenset()  # the requests that must stay as they are
    oom_killed: bool = False
    oversized: bool = False  # it requests more than it needs, even if the request has to stay
    undersized: bool = False  # it requests less than it needs, even if the request has to stay
    provisional: bool = False  # the evidence does not allow the full cut
    placeholder: bool = False  # the pod runs only to reserve capacity
    heap_floor: float = 0  # the lowest memory limit that its runtime's heap allows


def minimum_change(resource: Resource, old: float, settings: Settings) -> float:
    """Returns the smallest change of a request that is worth a rollout."""
    return least_change(resource, old, settings.min_change)


def least_change(resource: Resource, old: float, share: float) -> float:
    """Returns a share of an amount, raised to the least that matters unless the share is zero."""
    return share and max(share * old, _MIN_CHANGE[resource])


def size_container(
    subject: Subject,
    evidence: Evidence,
    estimate: Estimate,
    context: SizingContext,
    settings: Settings,
    heap: HeapPlan | None = None,
) -> ContainerSize:
    """Returns a container's new requests and limits, by steps 3 and 4 in sizing/__init__.py."""
    if _is_placeholder(subject, evidence.usage):
        old, notes = context.current, (_PLACEHOLDER_NOTE,)
        return ContainerSize(old, old.requests, notes, fixed=frozenset(RESOURCES), placeholder=True)
    return _Sizer(subject, evidence, context, settings, heap).size(estimate)


class _Sizer:
    def __init__(
        self,
        subject: Subject,
        evidence: Evidence,
        context: SizingContext,
        settings: Settings,
        heap: HeapPlan | None,
    ) -> None:
        self._heap = heap
        self._evidence = evidence
        self._context = context
        self._current = context.current
        self._settings = settings
        self._missing = missing_evidence(subject, evidence, settings)
        self._notes: list[Note] = []
        for note in heap.facts.missing if heap else ():
            (self._missing if blocks_cut([note], "memory") else self._notes).append(note)
        self._deferred: dict[Resource, tuple[float, float]] = {}  # the need, and the cut for now
        self._oversized = self._undersized = self._leaking = False
        peak = evidence.usage.memory_max
        thin = peak is None or blocks_cut(self._missing, "cpu")
        self._oom_kills = relevant_oom_kills(subject, settings, thin_history=thin)
        self._oom = None
        if settings.oom_protection:
            self._oom = oom_floor(self._oom_kills, subject, peak, settings.oom_bump_ratio)
            if "memory" in settings.resources and not all(map(recorded_size, self._oom_kills)):
                message = "Its use at the OOM kill is not known, so memory is not lowered."
                self._missing.append(Note("oom-unsized", message))
        seen = max([evidence.memory_to_cover(peak), *map(recorded_size, subject.oom_kills)])
        floor = self._oom.amount if self._oom else 0
        self._limiter = Limiter(
            evidence,
            self._missing,
            floor,
            seen,
            settings,
            self._notes,
            heap.least_limit if heap else 0,
        )

    def size(self, estimate: Estimate) -> ContainerSize:
        managed = self._settings.resources
        self._leaking = any(note.code == "leak" for note in estimate.notes)
        need = Amounts.of(lambda r: self._need(r, estimate.amounts[r]) if r in managed else None)
        need = self._to_specification(need)
        may_lower = {
            r
            for r in managed
            if estimate.amounts[r] is not None and not blocks_cut(self._missing, r)
        }
        missing_at = len(self._notes)
        resources = self._current
        for resource in managed:
            if (amount := need[resource]) is not None:
                decided = self._request_and_limit(resource, amount, resource in may_lower)
                resources = resources.replace(resource, *decided)
        self._notes[missing_at:missing_at] = map(self._with_deferred_cuts, self._missing)
        self._describe_evidence()
        notes = [*self._notes, *estimate.notes]
        # An OOM kill already explains why memory is not lowered.
        lacks_evidence = any(note.code != "oom-unsized" for note in self._missing)
        return ContainerSize(
            resources,
            need,
            tuple(dict.fromkeys(notes)),
            self._limiter.memory_seen,
            frozenset(r for r in may_lower if need[r] is not None),
            frozenset(r for r in self._context.fixed if self._current.requests[r]),
            oom_killed=bool(self._oom_kills),
            oversized=self._oversized,
            undersized=self._undersized,
            provisional=lacks_evidence or not any(r in self._evidence.extents for r in managed),
            heap_floor=self._limiter.heap_floor,
        )

    def _note(self, code: str, message: str) -> None:
        self._notes.append(Note(code, message))

    def _with_deferred_cuts(self, note: Note) -> Note:
        """Adds to the `partial-week` note what the requests would be cut to after that week."""
        if note.code != PARTIAL_WEEK or not self._deferred:
            return note
        ends = (f"{describe(r, need)} of {label(r)}" for r, (need, _) in self._deferred.items())
        text = f"{note.message} On what was seen so far, it would come to {' and '.join(ends)}."
        for resource, (_, step) in self._deferred.items():
            old = self._current.requests[resource] or 0
            if step < old and self._too_small(resource, old, step):
                text += (
                    f" {NAMES[resource]} stays until then, as a step to "
                    f"{describe(resource, step)} is too small to be worth a rollout."
                )
        return Note(note.code, text)

    def _describe_evidence(self) -> None:
        unsampled = [r for r in self._settings.resources if r not in self._evidence.extents]
        if unsampled:
            what = "usage" if len(unsampled) > 1 else label(unsampled[0])
            age = self._settings.min_history
            needed = f"{format_duration(age)} of history is needed" if age else "some are needed"
            self._note("no-data", f"No {what} samples in the window; {needed}.")
        self._notes += (note for note in self._evidence.hpa.notes if note.code == "hpa-rescaled")
        if self._evidence.duplicated:
            self._note("duplicate-series", "It is scraped more than once; usage is counted once.")
        limit, p95 = self._current.limits.cpu, self._evidence.usage.cpu_p95
        managed = "cpu" in self._settings.resources
        if managed and limit and p95 and AT_LIMIT * limit <= p95 <= limit / AT_LIMIT:
            message = f"CPU often sits at its limit of {describe('cpu', limit)}"
            self._note("at-cpu-limit", f"{message}, so it may need more than it can show.")

    def _need(self, resource: Resource, estimate: float | None) -> float | None:
        """Applies the floors, the minimum and the maximum to an estimate, and rounds it."""
        amount = estimate
        if resource == "memory":
            amount = memory_need(
                estimate, self._evidence, self._current, self._oom, self._notes, self._leaking
            )
        if amount is None:
            return None
        if resource == "memory" and self._heap:
            amount = self._heap_floor(self._heap, amount)
        amount = self._hpa_floor(resource, amount)
        least, most = self._settings.minimum[resource], self._settings.maximum[resource]
        amount = max(round_up(resource, amount), round_up(resource, 1e-3))
        if least is not None and amount < least:
            amount = round_up(resource, least)
            message = f"{NAMES[resource]} is at the minimum, {describe(resource, least)}."
            self._note("minimum", message)
        if most is not None and amount > most:
            message = f"{NAMES[resource]} needs {describe(resource, amount)}, but the maximum is"
            amount = round_down(resource, most) or most
            self._note("maximum", f"{message} {describe(resource, amount)}.")
        return amount

    def _heap_floor(self, heap: HeapPlan, amount: float) -> float:
        """Raises the amount to cover the heap that the runtime will grow into under its limit."""
        if limit := self._current.limits.memory:
            may_lower = not blocks_cut(self._missing, "memory")
            may_lower &= "memory" not in self._context.scale_out_usage
            limit = self._limiter.lowest_for_memory(limit, amount, may_lower)
        if (floor := heap.least_request(limit)) <= amount:
            return amount
        self._notes.append(heap.request_note(floor, limit))
        return floor

    def _hpa_floor(self, resource: Resource, amount: float) -> float:
        """Raises the amount to the HPA's scale-out usage, but not above the present request."""
        usage = self._context.scale_out_usage.get(resource, 0)
        if resource == "cpu":
            usage = max(usage, self._evidence.hpa.least_cpu)
        floor = min(usage, self._current.requests[resource] or usage)
        if floor <= amount:
            return amount
        message = f"{NAMES[resource]} is no lower than {describe(resource, floor)}"
        self._note("hpa-floor", f"{message}: it can use that much before the HPA adds a pod.")
        return floor

    def _to_specification(self, need: Amounts) -> Amounts:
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

    def _request_and_limit(
        self, resource: Resource, need: float, may_lower: bool
    ) -> tuple[float | None, float | None]:
        """Returns the new request, as near to the need as is allowed, and the new limit."""
        old, limit = self._current.requests[resource], self._current.limits[resource]
        request = need
        if old and need != old:
            if need < old and not may_lower:
                request = old
            elif self._too_small(resource, old, need):
                request = old
                message = f"{NAMES[resource]} is close enough to {describe(resource, need)}"
                self._note("small-change", f"{message} to leave as it is.")
        self._oversized |= request < (old or 0)
        self._undersized |= request > (old or 0)
        if old and request < (least := self._lowest_allowed(resource, old)):
            if not self._context.guaranteed and resource not in self._context.fixed:
                self._deferred[resource] = request, least
            request = old if self._too_small(resource, old, least) else least
        guaranteed = self._context.guaranteed
        # A lower limit could keep usage from ever reaching an HPA's target.
        may_fit = may_lower and resource not in self._context.scale_out_usage
        if guaranteed and old:
            request = self._limiter.guaranteed(resource, old, request, may_fit)
        request = self._unless_hpa_depends(resource, old, request)
        if guaranteed:
            return request, request
        if limit is None:
            return request, None
        limit = self._limiter.limit(resource, limit, request, may_fit)
        if old and request > limit:
            held = not may_lower or resource in self._context.fixed
            stays = self._too_small(resource, old, limit) if old < limit else held
            return old if stays else limit, limit
        return min(request, limit), limit

    def _lowest_allowed(self, resource: Resource, old: float) -> float:
        """Returns the lowest request allowed now. `--max-*` outranks the wait for a full week."""
        least = lowest_allowed(self._missing, resource, old)
        most = self._settings.maximum[resource]
        if most is None or blocks_cut(self._missing, resource):
            return least
        return min(least, round_down(resource, most))

    def _unless_hpa_depends(self, resource: Resource, old: float | None, request: float) -> float:
        reason = self._context.fixed.get(resource)
        if not reason or request == old:
            return request
        name = NAMES[resource]
        if not old:
            self._note("hpa-starts", f"{name} gets a request, which may set off scaling: {reason}.")
            return request
        self._note("hpa", f"{name} would be {describe(resource, request)}, but stays: {reason}.")
        return old

    def _too_small(self, resource: Resource, old: float, need: float) -> bool:
        """Whether a change is too small to make. One that a floor or maximum demands never is."""
        settings = self._settings
        floors = [settings.minimum[resource]]
        if resource == "memory":
            peak = self._evidence.memory_to_cover(self._evidence.revision_peak)
            floors += [peak, self._oom and self._oom.amount]
            if self._heap and self._heap.grows:
                floors.append(self._heap.least_request(None))
        too_low = any(old < floor for floor in floors if floor)
        too_high = old > (settings.maximum[resource] or old)
        exact = too_low or too_high or settings.specification
        least = minimum_change(resource, old, settings)
        if least and resource == "cpu" and need < old == self._current.limits.cpu:
            # Both may have been raised for what an earlier limit hid, and the history is the same.
            least = max(least, _AT_LIMIT_MIN_CUT * old)
        return not exact and abs(need - old) < least


def _is_placeholder(subject: Subject, usage: Usage) -> bool:
    """Recognises an overprovisioning pod, which reserves capacity to keep spare nodes running.

    Two of these must hold: a negative priority, next to no usage, and the pause image. One is not
    enough, since real work may have a negative priority too.
    """
    preemptible = any(pod.spec.priority < 0 for pod in subject.workload.pods)
    idle = (
        usage.memory_max is not None
        and usage.memory_max <= _IDLE_MEMORY
        and (usage.cpu_p99 or 0) <= _IDLE_CORES
    )
    signs = (preemptible, idle, subject.container.pause_image)
    return subject.container.role == "main" and not subject.oom_kills and sum(signs) >= 2
