"""Brings the wanted sizes of a pod's containers within every bound, and says which one decided."""

from collections.abc import Callable, Iterable, Sequence

from trimtab.base.notes import Note
from trimtab.base.resources import SIDES, Resource, Resources, Side, describe, label
from trimtab.features.recommend.logic.bounds.allowed_range import Leeway
from trimtab.features.recommend.logic.bounds.caps import Cap
from trimtab.k8s.admission import ratio_holds
from trimtab.k8s.pods import pod_total, with_resources
from trimtab.k8s.snapshot import LimitRange
from trimtab.k8s.workloads import PodSpec

_BISECTIONS = 30


class Bounder:
    """Only ever moves a figure between its wanted and its current value, or into a LimitRange.

    An injected container takes part in the sums at its current size, since no patch reaches it.
    """

    def __init__(
        self, current: PodSpec, leeways: Sequence[Leeway], limit_ranges: Sequence[LimitRange]
    ) -> None:
        self._current = current
        self._leeways = leeways
        self._ranges = limit_ranges
        self.sizes = [
            each.now if container.injected else each.sized.resources
            for container, each in zip(current.containers, leeways, strict=True)
        ]
        self._changing = [i for i, each in enumerate(leeways) if self.sizes[i] != each.now]
        self.notes: list[list[Note]] = [[] for _ in leeways]

    @property
    def spec(self) -> PodSpec:
        return with_resources(self._current, self.sizes)

    def fit_containers(self, resource: Resource) -> None:
        """Within the minimums and maximums that hold for each container."""
        for index in self._changing:
            if (most := self._current.resources.limits[resource]) is not None:
                why = Note("pod-resources", f"the pod's own limit is {describe(resource, most)}")
                self._clamp(index, resource, why, most=most)
            for each in self._leeways[index].limit_ranges:
                if (most := each.maximum[resource]) is not None:
                    why = _because(each, f"maximum of {describe(resource, most)}")
                    self._clamp(index, resource, why, most=most)
                if (least := each.minimum[resource]) is not None:
                    why = _because(each, f"minimum of {describe(resource, least)}")
                    self._clamp(index, resource, why, least=least)

    def fit_pod(self, resource: Resource, caps: Sequence[Cap]) -> None:
        """Limits come first, because a limit-to-request ratio makes the requests follow them."""
        caps = [cap for cap in caps if cap.resource == resource]
        as_one = any(each.guaranteed for each in self._leeways)
        self._apply_caps(cap for cap in caps if cap.side == "limits" or as_one)
        self._fit_ratios(resource)
        self._fit_pod_ranges("requests", resource)
        self._apply_caps(cap for cap in caps if cap.side == "requests" and not as_one)
        self._fit_pod_ranges("limits", resource)

    def _clamp(self, index: int, resource: Resource, why: Note, **ends: float) -> None:
        size = self._leeways[index].clamped(self.sizes[index], resource, **ends)
        self._set(index, resource, size, why)

    def _fit_ratios(self, resource: Resource) -> None:
        for index in self._changing:
            leeway = self._leeways[index]
            for each in leeway.limit_ranges:
                if ratio := each.max_ratio[resource]:
                    size = leeway.within_ratio(self.sizes[index], resource, ratio)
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
        # The tightest first, so that it alone is named.
        for cap in sorted(caps, key=lambda cap: cap.amount):
            if cap.holds(self.spec):
                continue
            self._retreat(cap.side, cap.resource, cap.holds, Note(cap.code, cap.reason), True)
            if cap.code == "node-size" and self.notes and not cap.holds(self.spec):
                message = f"The pod requests more {label(cap.resource)} than fits: {cap.reason}."
                self.notes[-1].append(Note(cap.code, message))

    def _fit_pod_ranges(self, side: Side, resource: Resource) -> None:
        """A pod's minimum and ratio: by lowering requests less, or by raising limits less."""
        for each in self._ranges:
            if each.scope == "Pod":
                self._fit_pod_range(side, resource, each)

    def _fit_pod_range(self, side: Side, resource: Resource, limit_range: LimitRange) -> None:
        least, ratio = limit_range.minimum[resource], limit_range.max_ratio[resource]

        def fits(spec: PodSpec) -> bool:
            request, limit = (pod_total(spec, each, resource, overhead=False) for each in SIDES)
            enough = side == "limits" or (request or 0) >= (least or 0)
            return enough and (not ratio or ratio_holds(request, limit, ratio))

        why = Note("limit-range", f"LimitRange {limit_range.name} bounds the whole pod")
        self._retreat(side, resource, fits, why, rising=side == "limits")

    def _retreat(
        self,
        side: Side,
        resource: Resource,
        fits: Callable[[PodSpec], bool],
        why: Note,
        rising: bool,
    ) -> None:
        """Gives up the same share of every increase (or reduction), and no more than it must.

        Then each container takes what still fits, so that a later plan finds nothing left over.
        """
        if fits(self.spec):
            return
        shares = dict.fromkeys(self._changing, 0.0)

        def sizes(shares: dict[int, float]) -> list[Resources]:
            return [
                each.partway(size, side, resource, shares.get(index, 1), rising=rising)
                for index, (each, size) in enumerate(zip(self._leeways, self.sizes, strict=True))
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

    def withdraw_while(self, objection: Callable[[Sequence[Resources]], Note | None]) -> None:
        """The last word. The change to one resource is kept if it can stand alone."""
        if not (why := objection(self.sizes)):
            return
        choices: tuple[tuple[Resource, ...], ...] = (("cpu",), ("memory",), ("cpu", "memory"))
        for resources in choices:
            sizes = self.sizes
            for r in resources:
                sizes = [
                    size.replace(r, each.now.requests[r], each.now.limits[r])
                    for each, size in zip(self._leeways, sizes, strict=True)
                ]
            if not objection(sizes):
                break
        what = f"The {label(resources[0])} stays" if len(resources) == 1 else "Nothing is changed"
        note = Note(why.code, f"{what}, because {why.message}.")
        changed = [index for index, size in enumerate(sizes) if size != self.sizes[index]]
        for index in changed or range(len(sizes))[-1:]:
            self.notes[index].append(note)
        self.sizes = sizes


def _because(limit_range: LimitRange, rule: str) -> Note:
    return Note("limit-range", f"LimitRange {limit_range.name} has a {rule}")
