"""What each container should have: in a running pod, in a new one, and for its start."""

import math
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resource, Resources
from trimtab.base.times import HOUR, MINUTE
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.resizes import is_scaled
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.crds.automation import ContainerAutomation, Feature, Lowered
from trimtab.k8s.pods import qos_class
from trimtab.operator.automation.logic.damping import Damper
from trimtab.operator.automation.logic.figures import Held, figures, in_its_class
from trimtab.operator.automation.logic.inputs import Case
from trimtab.operator.automation.logic.oom_kills import is_leaking
from trimtab.sizing.cuts import blocks_cut
from trimtab.sizing.evidence import cpu_notes

FRESH = HOUR  # an older outlook lowers nothing, and its hour is over
_LONGEST_HOURLY_DELAY = 30 * MINUTE
# An hour's forecast has no slack, so any shortfall is made up. This keeps that from recurring.
_HOURLY_HEADROOM = 1.03


def carried_over(case: Case, before: Held) -> dict[str, ContainerAutomation]:
    """A new template starts afresh, but for the kills and the counts."""
    same = {name: each.template for name, each in before.items()} == case.template
    held = {}
    for name, template in case.template.items():
        each = ContainerAutomation(name, template, template, template)
        if (old := before.get(name)) and not same:
            killed = old.killed and replace(old.killed, raises=0, capped=False)
            each = replace(each, killed=killed, outcomes=old.outcomes)
        elif old:
            each = old
        each = replace(each, owed=tuple(r for r in RESOURCES if _is_owed(case, each, r)))
        for resource in set(RESOURCES) - set(case.free(name)):
            each = replace(
                each,
                new_pod=taken(each.new_pod, template, resource),
                running=taken(each.running, template, resource),
                startup_cpu=None if resource == "cpu" else each.startup_cpu,
                falls={r: fall for r, fall in each.falls.items() if r != resource},
            )
        held[name] = each
    return held


def _is_owed(case: Case, held: ContainerAutomation, resource: Resource) -> bool:
    """An HPA's target is meant for the template's request. Smaller pods would make it scale out."""
    shrunk = (held.running.requests[resource] or 0) < (held.template.requests[resource] or 0)
    return is_scaled(case.scaled, held.name, resource) and (shrunk or resource in held.owed)


def taken(size: Resources, source: Resources, resource: Resource) -> Resources:
    return size.replace(resource, *(source[side][resource] for side in SIDES))


def raised(size: Resources, aim: Resources, resource: Resource) -> Resources:
    request = max(size.requests[resource] or 0, aim.requests[resource] or 0)
    limit = size.limits[resource]
    limit = limit and max(limit, aim.limits[resource] or 0, request)
    return size.replace(resource, request or size.requests[resource], limit)


def _holds(limit: float | None, row: Recommendation, held: ContainerAutomation) -> bool:
    """Whether a memory limit would be left as it is, were it the template's."""
    seen = max(row.usage.memory_max or 0, held.killed.size if held.killed else 0)
    return bool(limit and seen < limit and (row.recommended.requests.memory or 0) <= limit)


class Aiming:
    def __init__(
        self, case: Case, suspended: Collection[Feature], now: int, *, first: bool
    ) -> None:
        """The `first` figure does not wait, as the Policy's minHistory has vouched for it."""
        self._delay = 0 if first else case.terms.lower_after
        self._case, self._suspended, self._now = case, suspended, now
        self._open = not case.terms.closed_for(now)
        self.waits_for_window = False  # known once it has aimed
        self._fresh = all(now - each.window.end <= FRESH for each in case.outlooks.values())
        follows = case.terms.hourly_cpu and self._fresh and "hourlyCpu" not in suspended
        hourly = ((name, each.hourly_cpu) for name, each in case.outlooks.items())
        self._hourly = {name: cores for name, cores in hourly if follows and cores is not None}

    def aim(self, held: Held, just_killed: Collection[str]) -> dict[str, ContainerAutomation]:
        case = self._case
        if not case.outlooks:
            return self._after_kills(held, just_killed)
        daily = figures(case, held, {}, self._now)
        hourly = {name: cores * _HOURLY_HEADROOM for name, cores in self._hourly.items()}
        rows = figures(case, held, hourly, self._now) if hourly else daily
        aimed = dict(held)
        for name in held:
            for resource in case.free(name):
                urgent = resource == "memory" and name in just_killed
                aimed[name] = self._damped(aimed[name], rows[name], resource, urgent=urgent)
        running = in_its_class(case, {name: each.running for name, each in aimed.items()})
        new = {name: self._new_pod(held[name], running[name], daily[name]) for name in held}
        new = dict(in_its_class(case, new))
        starts = self._starts(held, new)
        return {
            name: replace(
                each,
                running=running[name],
                new_pod=new[name],
                startup_cpu=starts.get(name),
                lowered=self._lowered(held[name], running[name]),
            )
            for name, each in aimed.items()
        }

    def _after_kills(
        self, held: Held, just_killed: Collection[str]
    ) -> dict[str, ContainerAutomation]:
        """Without history, nothing else is known well enough to change a size."""
        case, aimed = self._case, dict(held)
        if not (names := [name for name in just_killed if "memory" in case.free(name)]):
            return aimed
        # From the present sizes, since with no evidence a figure is never below the template's.
        present = case.with_template({name: each.running for name, each in held.items()})
        rows = figures(present, held, {}, self._now)
        aimed |= {n: self._damped(held[n], rows[n], "memory", urgent=True) for n in names}
        running = in_its_class(case, {name: each.running for name, each in aimed.items()})
        new = in_its_class(case, {n: raised(held[n].new_pod, running[n], "memory") for n in held})
        return {n: replace(e, running=running[n], new_pod=new[n]) for n, e in aimed.items()}

    def _lowered(self, held: ContainerAutomation, size: Resources) -> Lowered | None:
        old = held.running
        if size == old:
            return held.lowered
        falls = any((size[s][r] or 0) < (old[s][r] or 0) for s in SIDES for r in RESOURCES)
        return Lowered(self._now, old) if falls else None

    def _damper(self, name: str, resource: Resource) -> Damper:
        delay = self._delay
        if resource == "cpu" and name in self._hourly:
            delay = min(delay, _LONGEST_HOURLY_DELAY)
        return Damper(resource, self._case.settings, delay)

    def _damped(
        self, held: ContainerAutomation, row: Recommendation, resource: Resource, *, urgent: bool
    ) -> ContainerAutomation:
        damper, settings = self._damper(held.name, resource), self._case.settings
        size, wanted, request = held.running, row.recommended, held.running.requests[resource] or 0
        if resource == "memory":
            wanted = self._memory_wanted(held, row, urgent=urgent)
        exactly = urgent or request < self._floor(held.name, resource)
        risen = damper.risen(size, wanted, exactly=exactly)
        if risen != size and (urgent or self._may_change()):
            size = risen
        most = settings.maximum[resource]
        too_high = most is not None and request > max(most, held.hurt_below.requests[resource] or 0)
        known = row.estimate[resource] is not None and not blocks_cut(row.notes, resource)
        trusted = known and self._fresh
        falls = dict(held.falls)
        fall = damper.fall(size, wanted, falls.pop(resource, None), self._now) if trusted else None
        if too_high and (trusted or size != held.template) and self._may_change():
            size = damper.fallen(size, wanted, 0)
        elif fall and damper.is_due(fall, self._now) and self._may_change():
            size = damper.fallen(size, wanted, min(fall.to, most or fall.to))
        elif fall:
            falls[resource] = fall
        return replace(held, running=size, falls=falls)

    def _may_change(self) -> bool:
        """Ask only for a change that is due, since a no is remembered."""
        self.waits_for_window |= not self._open
        return self._open

    def _memory_wanted(
        self, held: ContainerAutomation, row: Recommendation, *, urgent: bool
    ) -> Resources:
        """A row is judged against the template, so it would follow a leak for ever."""
        wanted, size = row.recommended, held.running
        request, limit = wanted.requests.memory, wanted.limits.memory
        if is_leaking(self._case, held.killed, self._now):
            least = self._case.settings.minimum.memory or 0
            request = request and min(request, max(size.requests.memory or request, least))
        elif urgent or not _holds(size.limits.memory, row, held):
            return wanted
        most = max(size.limits.memory or math.inf, request or 0)
        return wanted.replace("memory", request, limit and min(limit, most))

    def _floor(self, name: str, resource: Resource) -> float:
        """Below this, no rise is too small to bother with."""
        outlook, need = self._case.outlooks.get(name), self._hourly.get(name)
        if resource == "memory":
            need = outlook.evidence.revision_peak if outlook else None
        return max(self._case.settings.minimum[resource] or 0, need or 0)

    def _new_pod(
        self, held: ContainerAutomation, running: Resources, daily: Recommendation
    ) -> Resources:
        """In the hourly mode it gets the daily figure, so that it lands where its peak fits."""
        if held.name not in self._hourly or "cpu" not in self._case.free(held.name):
            return running
        damper = self._damper(held.name, "cpu")
        old, new = (each.requests.cpu for each in (held.new_pod, daily.recommended))
        moved = damper.exceeds(new, old) or damper.exceeds(old, new)
        moved |= (old or 0) > (self._case.settings.maximum.cpu or math.inf)
        size = taken(running, daily.recommended if moved else held.new_pod, "cpu")
        return size if (size.requests.cpu or 0) > (running.requests.cpu or 0) else running

    def _starts(self, held: Held, new: Mapping[str, Resources]) -> dict[str, float]:
        """Only requests, and within the limits: it was under those that the starts were seen."""
        case = self._case
        if not (case.terms.startup_cpu and case.resizes) or "startupCpu" in self._suspended:
            return {}
        peaks = {}
        for container in (each for each in case.spec.containers if each.role != "init"):
            name = container.name
            if name in new and name in case.outlooks and "cpu" in case.free(name):
                outlook = case.outlooks[name]
                usage = outlook.evidence.usage
                notes = cpu_notes(usage, outlook.daily.cpu, batch=False)
                if usage.cpu_startup and any(note.code == "startup" for note in notes):
                    peaks[name] = min(usage.cpu_startup, new[name].limits.cpu or usage.cpu_startup)
        if not peaks:
            return {}
        rows, boosted = figures(case, held, peaks, self._now), dict(new)
        for name in peaks:
            damper, old = self._damper(name, "cpu"), held[name].startup_cpu
            cores = rows[name].recommended.requests.cpu or 0
            if old and not (damper.exceeds(cores, old) or damper.exceeds(old, cores)):
                cores = min(old, case.settings.maximum.cpu or old)
            size = new[name]
            cores = min(cores, size.limits.cpu or cores)
            if damper.exceeds(cores, size.requests.cpu):
                boosted[name] = Resources(Amounts(cores, size.requests.memory), size.limits)
        boosted = dict(in_its_class(case, boosted))
        if qos_class(resized(case.spec, boosted)) != qos_class(resized(case.spec, new)):
            return {}  # it could not be given back
        given = ((name, boosted[name].requests.cpu) for name in peaks)
        return {name: cores for name, cores in given if cores and cores != new[name].requests.cpu}
