"""Fits a pod's new requests and limits into LimitRanges, quotas and nodes, and notes why."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from trimtab.base.notes import Note
from trimtab.base.resources import (
    RESOURCES,
    SIDES,
    Resource,
    Resources,
    Side,
    describe,
    label,
    round_down,
    round_up,
)
from trimtab.features.recommend.logic.bounds.caps import Cap
from trimtab.k8s.admission import largest_limit, ratio_holds, refusals, smallest_request
from trimtab.k8s.pods import as_admitted, containers_total, pod_total, qos_class, with_resources
from trimtab.k8s.snapshot import LimitRange, Namespace
from trimtab.k8s.workloads import PodSpec
from trimtab.sizing.limits import has_whole_cores
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import ContainerSize, minimum_change

_BISECTIONS = 30


@dataclass(frozen=True)
class AllowedRange:
    """Adjusts one container's requests and limits to a bound, within sizing's safety rules.

    It lowers nothing on too little evidence, moves no request that an HPA depends on, sets no
    memory limit at or below a known peak or below what a heap needs, and keeps a Guaranteed pod's
    requests at its limits.
    """

    now: Resources
    sized: ContainerSize
    guaranteed: bool
    limit_ranges: Sequence[LimitRange]  # those for containers
    settings: Settings

    def clamped(
        self, size: Resources, resource: Resource, least: float = 0, most: float = math.inf
    ) -> Resources:
        """Clamps a request and limit to a range. If that is unsafe, the current value stays."""
        if self._whole_cores(resource):
            least = math.ceil(least)
            most = max(1, math.floor(most)) if most < math.inf else most

        def into(side: Side, most: float) -> float | None:
            amount, now = size[side][resource], self.now[side][resource]
            if amount is None or least <= amount <= most:
                return amount
            moved = max(least, min(amount, most))
            if (
                now is not None
                and least <= now <= most
                and self._below_minimum_change(resource, now, moved)
            ):
                return now
            return moved if self._allows(side, resource, moved) else now

        limit = into("limits", most)
        request = into("requests", min(most, limit or most))
        if self.guaranteed and request != limit:
            request = limit = self.now.limits[resource]
        return size.replace(resource, request, limit)

    def within_ratio(self, size: Resources, resource: Resource, ratio: float) -> Resources:
        request, limit = size.requests[resource], size.limits[resource]
        if not request or not limit or self.guaranteed:
            return size
        if resource in self.sized.fixed:
            return size.replace(resource, request, self._limit_for(resource, request, limit))
        least = smallest_request(resource, limit, ratio)
        return self.clamped(size, resource, least) if request < least else size

    def partway(
        self, size: Resources, side: Side, resource: Resource, share: float, *, rising: bool
    ) -> Resources:
        """Returns `size` with only `share` of its increase (if `rising`) or of its reduction."""
        start, goal = self.now[side][resource], size[side][resource]
        if share >= 1 or goal is None or goal == start or (goal > (start or 0)) != rising:
            return size
        between = (start or 0) + share * (goal - (start or 0))
        if self._whole_cores(resource):
            between = (math.floor if rising else math.ceil)(between)
        if rising:
            amount = max(round_down(resource, between), start or 0) or start
        else:
            amount = min(round_up(resource, between), start or 0)
        amount = self._or_current("limits" if self.guaranteed else side, resource, amount)
        request, limit = size.requests[resource], size.limits[resource]
        if self.guaranteed:
            request = limit = amount
        elif side == "limits":
            limit = amount
        else:
            request, limit = amount, amount and limit and self._limit_for(resource, amount, limit)
            limit = limit or size.limits[resource]
        if request and limit and request > limit:
            request = self._or_current("requests", resource, limit)
        return size.replace(resource, request, limit)

    def _limit_for(self, resource: Resource, request: float, wanted: float) -> float | None:
        """Returns the `wanted` limit, lowered to fit the LimitRanges' limit-to-request ratios."""
        limit = max(wanted, request)
        for each in self.limit_ranges:
            if ratio := each.max_ratio[resource]:
                most = largest_limit(resource, request, ratio)
                limit = min(limit, max(most, self.now.limits[resource] or 0))
        return limit if limit == wanted else self._or_current("limits", resource, limit)

    def _or_current(self, side: Side, resource: Resource, amount: float | None) -> float | None:
        now = self.now[side][resource]
        if now is None or amount is None:
            return amount
        worthwhile = not self._below_minimum_change(resource, now, amount)
        return amount if worthwhile and self._allows(side, resource, amount) else now

    def _allows(self, side: Side, resource: Resource, amount: float) -> bool:
        lower = amount < (self.now[side][resource] or 0)
        if lower and resource not in self.sized.may_lower:
            return False
        if side == "requests":
            return resource not in self.sized.fixed
        holds_heap = not lower or amount >= self.sized.heap_floor
        safe = resource == "cpu" or (amount > self.sized.memory_seen and holds_heap)
        return safe and self.settings.limits != "keep"

    def _below_minimum_change(self, resource: Resource, now: float, amount: float) -> bool:
        """Whether a change is too small to make. After an OOM kill, a small raise is enough."""
        urgent = resource == "memory" and self.sized.oom_killed and amount > now
        return abs(amount - now) < minimum_change(resource, 0 if urgent else now, self.settings)

    def _whole_cores(self, resource: Resource) -> bool:
        return self.guaranteed and has_whole_cores(resource, self.now.requests[resource])


class PodFitter:
    """Fits a pod's new sizes into its bounds, by scaling changes back or clamping them.

    An injected container takes part in the sums at its current size, since no patch reaches it.
    """

    def __init__(
        self, current: PodSpec, ranges: Sequence[AllowedRange], namespace: Namespace
    ) -> None:
        self._current = current
        self._ranges = ranges
        self._namespace = namespace
        self.sizes = [
            each.now if container.injected else each.sized.resources
            for container, each in zip(current.containers, ranges, strict=True)
        ]
        self._changing = [i for i, each in enumerate(ranges) if self.sizes[i] != each.now]
        self.notes: list[list[Note]] = [[] for _ in ranges]

    @property
    def spec(self) -> PodSpec:
        return with_resources(self._current, self.sizes)

    def fit(
        self, template: PodSpec, caps_for: Callable[[PodSpec], Iterable[Cap]], settings: Settings
    ) -> tuple[PodSpec, PodSpec]:
        """Fits `sizes`, fills `notes`, and returns the admitted pod before and after a patch."""
        for resource in settings.resources:
            self._fit_containers(resource)
        caps = list(caps_for(self.spec))
        for resource in settings.resources:
            self._fit_totals(resource, caps)
        check = _AdmissionCheck(template, self._namespace, self._ranges, caps, settings)
        self._revert_if_refused(check.problem)
        return check.current, check.pod(self.sizes)

    def _fit_containers(self, resource: Resource) -> None:
        """Clamps each container to the pod-level limit and the LimitRanges for containers."""
        for index in self._changing:
            if (most := self._current.resources.limits[resource]) is not None:
                why = Note("pod-resources", f"the pod's own limit is {describe(resource, most)}")
                self._clamp(index, resource, why, most=most)
            for each in self._ranges[index].limit_ranges:
                if (most := each.maximum[resource]) is not None:
                    why = _because(each, f"maximum of {describe(resource, most)}")
                    self._clamp(index, resource, why, most=most)
                if (least := each.minimum[resource]) is not None:
                    why = _because(each, f"minimum of {describe(resource, least)}")
                    self._clamp(index, resource, why, least=least)

    def _fit_totals(self, resource: Resource, caps: Sequence[Cap]) -> None:
        """Applies the bounds on the whole pod, to limits first, as ratios tie requests to them."""
        caps = [cap for cap in caps if cap.resource == resource]
        guaranteed = any(each.guaranteed for each in self._ranges)
        self._apply_caps(cap for cap in caps if cap.side == "limits" or guaranteed)
        self._fit_ratios(resource)
        self._fit_pod_ranges("requests", resource)
        self._apply_caps(cap for cap in caps if cap.side == "requests" and not guaranteed)
        self._fit_pod_ranges("limits", resource)

    def _clamp(self, index: int, resource: Resource, why: Note, **ends: float) -> None:
        size = self._ranges[index].clamped(self.sizes[index], resource, **ends)
        self._set(index, resource, size, why)

    def _fit_ratios(self, resource: Resource) -> None:
        for index in self._changing:
            allowed = self._ranges[index]
            for each in allowed.limit_ranges:
                if ratio := each.max_ratio[resource]:
                    size = allowed.within_ratio(self.sizes[index], resource, ratio)
                    why = _because(each, f"limit-to-request ratio of {ratio:g}")
                    self._set(index, resource, size, why)

    def _set(self, index: int, resource: Resource, size: Resources, why: Note) -> None:
        for side in SIDES:
            before, after = self.sizes[index][side][resource], size[side][resource]
            if before is not None and after != before:
                result = "unset" if after is None else describe(resource, after)
                message = (
                    f"The {label(resource)} {side[:-1]} is {result}, not "
                    f"{describe(resource, before)}: {why.message}."
                )
                self.notes[index].append(Note(why.code, message))
                break
        self.sizes[index] = size

    def _apply_caps(self, caps: Iterable[Cap]) -> None:
        # The tightest goes first, so that the note names it alone.
        for cap in sorted(caps, key=lambda cap: cap.amount):
            if cap.holds(self.spec):
                continue
            self._scale_back(cap.side, cap.resource, cap.holds, Note(cap.code, cap.reason), True)
            if cap.code == "node-size" and self.notes and not cap.holds(self.spec):
                message = f"The pod requests more {label(cap.resource)} than fits: {cap.reason}."
                self.notes[-1].append(Note(cap.code, message))

    def _fit_pod_ranges(self, side: Side, resource: Resource) -> None:
        """Meets Pod LimitRanges' minimums and ratios by smaller request cuts or limit raises."""
        for each in self._namespace.limit_ranges:
            if each.scope == "Pod":
                self._fit_pod_range(side, resource, each)

    def _fit_pod_range(self, side: Side, resource: Resource, limit_range: LimitRange) -> None:
        least, ratio = limit_range.minimum[resource], limit_range.max_ratio[resource]

        def fits(spec: PodSpec) -> bool:
            request, limit = (pod_total(spec, each, resource, overhead=False) for each in SIDES)
            enough = side == "limits" or (request or 0) >= (least or 0)
            return enough and (not ratio or ratio_holds(request, limit, ratio))

        why = Note("limit-range", f"LimitRange {limit_range.name} bounds the whole pod")
        self._scale_back(side, resource, fits, why, rising=side == "limits")

    def _scale_back(
        self,
        side: Side,
        resource: Resource,
        fits: Callable[[PodSpec], bool],
        why: Note,
        rising: bool,
    ) -> None:
        """Shrinks every container's increase (or reduction) by one share, until the pod `fits`.

        Each container then gets back what still fits, so that the next run has nothing to add.
        """
        if fits(self.spec):
            return
        shares = dict.fromkeys(self._changing, 0.0)

        def sizes(shares: dict[int, float]) -> list[Resources]:
            return [
                each.partway(size, side, resource, shares.get(index, 1), rising=rising)
                for index, (each, size) in enumerate(zip(self._ranges, self.sizes, strict=True))
            ]

        for group in (self._changing, *([index] for index in self._changing)):
            kept, refused = min((shares[index] for index in group), default=1), 1.0
            share = refused
            for _ in range(_BISECTIONS if kept < 1 else 0):
                trial = shares | dict.fromkeys(group, share)
                if fits(with_resources(self._current, sizes(trial))):
                    kept, shares = share, trial
                else:
                    refused = share
                share = (kept + refused) / 2
        for index, size in enumerate(sizes(shares)):
            self._set(index, resource, size, why)

    def _revert_if_refused(
        self, problem_with: Callable[[Sequence[Resources]], Note | None]
    ) -> None:
        """Reverts the CPU change, else the memory change, else both, if the pod has a problem."""
        if not (why := problem_with(self.sizes)):
            return
        choices: tuple[tuple[Resource, ...], ...] = (("cpu",), ("memory",), ("cpu", "memory"))
        for resources in choices:
            sizes = self.sizes
            for r in resources:
                sizes = [
                    size.replace(r, each.now.requests[r], each.now.limits[r])
                    for each, size in zip(self._ranges, sizes, strict=True)
                ]
            if not problem_with(sizes):
                break
        what = f"The {label(resources[0])} stays" if len(resources) == 1 else "Nothing is changed"
        note = Note(why.code, f"{what}, because {why.message}.")
        changed = [index for index, size in enumerate(sizes) if size != self.sizes[index]]
        for index in changed or range(len(sizes))[-1:]:
            self.notes[index].append(note)
        self.sizes = sizes


def _because(limit_range: LimitRange, rule: str) -> Note:
    return Note("limit-range", f"LimitRange {limit_range.name} has a {rule}")


@dataclass(frozen=True)
class _AdmissionCheck:
    """Checks a patched pod, with the API server's defaults, against admission and the caps."""

    template: PodSpec
    namespace: Namespace
    ranges: Sequence[AllowedRange]
    caps: Sequence[Cap]
    settings: Settings

    @cached_property
    def current(self) -> PodSpec:
        return as_admitted(self.template, self.namespace.limit_ranges)

    def pod(self, sizes: Sequence[Resources]) -> PodSpec:
        """Returns the pod spec with these container sizes and the API server's defaults."""
        triples = zip(self.template.containers, self.ranges, sizes, strict=True)
        patched = [_patched(each.resources, allowed.now, size) for each, allowed, size in triples]
        return as_admitted(with_resources(self.template, patched), self.namespace.limit_ranges)

    def problem(self, sizes: Sequence[Resources]) -> Note | None:
        return next(self._problems(self.current, self.pod(sizes)), None)

    def _problems(self, before: PodSpec, after: PodSpec) -> Iterator[Note]:
        for code, reason in refusals(after, self.namespace.limit_ranges, self.namespace.quotas):
            yield Note(code, f"a new pod would be refused: {reason}")
        for cap in self.caps:
            totals = [containers_total(pod, cap.side, cap.resource) or 0 for pod in (before, after)]
            if totals[1] > totals[0] and not cap.holds(after):
                yield Note(cap.code, cap.reason)
        if before.resources == after.resources:
            return
        # The pod's own request was left out, so it follows its containers' requests.
        demoted = qos_class(before) == "Guaranteed" != qos_class(after)
        if demoted and not self.settings.allow_qos_change:
            yield Note("guaranteed", "the pod would cease to be Guaranteed")
        for resource in RESOURCES:
            if self._lowers_without_evidence(before, after, resource):
                message = f"the pod's {label(resource)} request would fall on too little history"
                yield Note("pod-resources", message)

    def _lowers_without_evidence(self, before: PodSpec, after: PodSpec, resource: Resource) -> bool:
        declared = containers_total(self.template, "requests", resource)
        old, new = (pod.resources.requests[resource] or 0 for pod in (before, after))
        trusted = all(resource in each.sized.may_lower for each in self.ranges)
        return declared is None and new < old and not trusted


def _patched(declared: Resources, now: Resources, size: Resources) -> Resources:
    """Returns a container's declared resources after a patch, which skips unchanged limits."""
    for resource in RESOURCES:
        request, limit = size.requests[resource], size.limits[resource]
        if limit != now.limits[resource]:
            declared = declared.replace(resource, request, limit)
        elif request != now.requests[resource]:
            declared = declared.replace(resource, request, declared.limits[resource])
    return declared
