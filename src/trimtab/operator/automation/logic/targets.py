"""Computes each container's target size: for running pods, for new pods, and during start-up.

The figure comes from the same steps and bounds as a recommendation, and is then cut to the ceiling.
A target rises to it at once, but falls only when it has stayed lower for `lowerAfter`.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.resources import MI, RESOURCES, SIDES, Amounts, Resource, Resources
from trimtab.base.times import DAY, HOUR, MINUTE, Span
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.logic.resizes import is_scaled
from trimtab.features.recommend.logic.bounds.caps import QuotaLedger
from trimtab.features.recommend.logic.workloads import PlanningContext, plan_workload
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.admission import largest_limit, smallest_request
from trimtab.k8s.crds.automation import (
    ContainerAutomation,
    Feature,
    LastReduction,
    PendingReduction,
)
from trimtab.k8s.incidents import with_health
from trimtab.k8s.pods import qos_class
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, OomKill
from trimtab.operator.automation.logic.ceilings import (
    resources_at_ceiling,
    under_ceiling,
    with_ceiling,
)
from trimtab.operator.automation.logic.forecast import UsageForecast
from trimtab.operator.automation.logic.inputs import Inputs, Sizes
from trimtab.operator.automation.logic.oom_kills import is_leaking
from trimtab.sizing.cuts import blocks_cut
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Findings, cpu_notes, gather_evidence
from trimtab.sizing.settings import Settings
from trimtab.sizing.steps import minimum_change
from trimtab.usage.profile import Profile

FRESH = HOUR  # an older forecast lowers nothing, and its hourly figure is not used
_LONGEST_HOURLY_DELAY = 30 * MINUTE
# Any shortfall from the hourly figure causes a resize, so headroom keeps resizes from recurring.
_HOURLY_HEADROOM = 1.03
_States = Mapping[str, ContainerAutomation]  # by container


def carried_over(inputs: Inputs, before: _States) -> dict[str, ContainerAutomation]:
    """Returns each container's starting state. A new template drops the sizes, not the history."""
    same = {name: each.template for name, each in before.items()} == inputs.template
    states = {}
    for name, template in inputs.template.items():
        each, old = ContainerAutomation(name, template, template, template), before.get(name)
        if old and same:
            each = old
        elif old:
            killed = old.killed and replace(old.killed, raises=0, capped=False)
            each = replace(
                each, killed=killed, outcomes=old.outcomes, first_request=old.first_request
            )
        each = replace(each, owed=tuple(r for r in RESOURCES if _needs_restoring(inputs, each, r)))
        limit = each.new_pod.limits.memory
        for resource in set(RESOURCES) - set(inputs.resizable(name)):
            each = replace(
                each,
                new_pod=copied(each.new_pod, template, resource),
                running=copied(each.running, template, resource),
                startup_cpu=None if resource == "cpu" else each.startup_cpu,
                falls={r: fall for r, fall in each.falls.items() if r != resource},
            )
        if inputs.raises_limit_alone(name):
            each = _with_memory_limit(inputs, each, limit)
        states[name] = with_ceiling(inputs, each)
    return states


def _with_memory_limit(
    inputs: Inputs, state: ContainerAutomation, limit: float | None
) -> ContainerAutomation:
    """Raises a container's memory limit alone, as far as LimitRanges allow for its request."""
    request, present = (state.running[side].memory or 0 for side in SIDES)
    ratios = filter(None, (each.max_ratio.memory for each in inputs.namespace.limit_ranges))
    limit = max(present, min([limit or 0, *(largest_limit("memory", request, r) for r in ratios)]))
    running, new_pod = (e.replace("memory", request, limit) for e in (state.running, state.new_pod))
    return replace(state, running=running, new_pod=new_pod)


def _needs_restoring(inputs: Inputs, state: ContainerAutomation, resource: Resource) -> bool:
    """Whether shrunk pods need the template's request back, so that an HPA does not scale out."""
    shrunk = (state.running.requests[resource] or 0) < (state.template.requests[resource] or 0)
    return is_scaled(inputs.scaled, state.name, resource) and (shrunk or resource in state.owed)


def copied(size: Resources, source: Resources, resource: Resource) -> Resources:
    """Returns `size` with the request and limit of one resource copied from `source`."""
    return size.replace(resource, *(source[side][resource] for side in SIDES))


def raised(size: Resources, target: Resources, resource: Resource) -> Resources:
    """Returns `size` with one resource raised to at least `target`. It adds no limit."""
    request = max(size.requests[resource] or 0, target.requests[resource] or 0)
    limit = size.limits[resource]
    limit = limit and max(limit, target.limits[resource] or 0, request)
    return size.replace(resource, request or size.requests[resource], limit)


def at_most_daily(state: ContainerAutomation, size: Resources) -> Resources:
    """Returns `size`, or the container's size at the daily figure if that has less CPU."""
    return min(size, state.daily or size, key=_cpu_request)


def _with_headroom(hourly: float, forecast: UsageForecast) -> float:
    """Adds headroom to an hourly figure, but not beyond a request that an HPA makes sufficient."""
    return min(hourly * _HOURLY_HEADROOM, forecast.evidence.hpa.enough_cpu or math.inf)


def _cpu_request(size: Resources) -> float:
    return size.requests.cpu or 0


def _is_enough(limit: float | None, row: Recommendation, state: ContainerAutomation) -> bool:
    """Whether a memory limit covers the peak, the last OOM kill and the recommended request."""
    seen = max(row.usage.memory_max or 0, state.killed.size if state.killed else 0)
    return bool(limit and seen < limit and (row.recommended.requests.memory or 0) <= limit)


class _Damper(NamedTuple):
    """Filters out small and short-lived changes to one resource of one container."""

    resource: Resource
    settings: Settings
    delay: int

    def exceeds(self, high: float | None, low: float | None, share: float = 1) -> bool:
        """Whether `high` is above `low` by enough to be worth a resize."""
        if high is None or low is None:
            return high is not None
        least = minimum_change(self.resource, low, self.settings)
        return high > low and high - low >= share * least

    def raised_size(self, size: Resources, desired: Resources, *, exactly: bool) -> Resources:
        """Returns `size` raised to `desired`. A small increase is skipped unless `exactly`."""
        r = self.resource
        if not (exactly or any(self.exceeds(desired[s][r], size[s][r]) for s in SIDES)):
            return size
        request, limit = (max(size[s][r] or 0, desired[s][r] or 0) or size[s][r] for s in SIDES)
        return size.replace(r, request, limit)

    def track(
        self, old: Resources, new: Resources, fall: PendingReduction | None, now: int
    ) -> PendingReduction | None:
        """Returns the pending reduction, or None. Half the minimum change keeps one pending."""
        r, share = self.resource, 0.5 if fall else 1
        request = new.requests[r]
        if request is None or not any(self.exceeds(old[s][r], new[s][r], share) for s in SIDES):
            return None
        if not fall:
            return PendingReduction(now, request)
        return PendingReduction(fall.since, request) if self.exceeds(request, fall.to) else fall

    def lowered_size(self, size: Resources, desired: Resources, to: float) -> Resources:
        r = self.resource
        request, limit = max(to, desired.requests[r] or 0), desired.limits[r]
        return size.replace(r, request, limit and max(limit, request))


class TargetPlanner:
    """Moves the targets of one workload's containers towards their recommendations."""

    def __init__(
        self, inputs: Inputs, suspended: Collection[Feature], now: int, *, first: bool
    ) -> None:
        # The first reduction does not wait, since the Policy's minHistory has been met.
        self._delay = 0 if first else inputs.automation.lower_after
        self._inputs, self._suspended, self._now = inputs, suspended, now
        self._open = not inputs.automation.until_window(now)
        self.waits_for_window = False  # set by `plan`
        self._fresh = all(now - each.window.end <= FRESH for each in inputs.forecasts.values())
        is_hourly = inputs.automation.hourly_cpu and self._fresh and "hourlyCpu" not in suspended
        hourly = ((name, each.hourly_cpu) for name, each in inputs.forecasts.items())
        self._hourly = {name: cores for name, cores in hourly if is_hourly and cores is not None}
        self.is_hourly = any("cpu" in inputs.resizable(name) for name in self._hourly)

    def plan(self, states: _States, oom_killed: Collection[str]) -> dict[str, ContainerAutomation]:
        inputs = self._inputs
        states = {**states, **self._with_limits_alone(states, oom_killed)}
        # A change of the HPA starts a sizing pass, whose forecasts are worth waiting for.
        if not any(each.is_for(inputs.workload) for each in inputs.forecasts.values()):
            return self._after_oom_kills(states, oom_killed)
        wanted = _recommend(inputs, states, {}, self._now)
        daily = _under_ceilings(wanted, states)
        hourly = {
            n: _with_headroom(cores, inputs.forecasts[n]) for n, cores in self._hourly.items()
        }
        rows = daily
        if hourly:
            rows = _under_ceilings(_recommend(inputs, states, hourly, self._now), states)
        updated = self._with_resources_at_ceiling(states, wanted)
        for name in states:
            for resource in inputs.resizable(name):
                urgent = resource == "memory" and name in oom_killed
                updated[name] = self._damped(updated[name], rows[name], resource, urgent=urgent)
        running = _in_qos_class(inputs, {name: each.running for name, each in updated.items()})
        at_daily = {n: self._at_daily_cpu(states[n], running[n], daily[n]) for n in states}
        # A new pod has at least the daily CPU, so that its peak fits.
        new = {name: max(running[name], at_daily[name], key=_cpu_request) for name in states}
        at_daily = dict(_in_qos_class(inputs, at_daily))
        exceeded = {n: s for n, s in at_daily.items() if _cpu_request(s) < _cpu_request(running[n])}
        new = dict(_in_qos_class(inputs, new))
        startup_cpu = self._startup_cpu(states, new)
        return {
            name: replace(
                each,
                running=running[name],
                new_pod=new[name],
                daily=exceeded.get(name),
                startup_cpu=startup_cpu.get(name),
                lowered=self._lowered(states[name], running[name]),
            )
            for name, each in updated.items()
        }

    def _after_oom_kills(
        self, states: _States, oom_killed: Collection[str]
    ) -> dict[str, ContainerAutomation]:
        """Raises memory after OOM kills, which is the only change made without usage history."""
        inputs, updated = self._inputs, dict(states)
        if not (names := [name for name in oom_killed if "memory" in inputs.resizable(name)]):
            return updated
        wanted = self._from_present_sizes(states)
        rows = _under_ceilings(wanted, states)
        updated |= self._with_resources_at_ceiling({name: states[name] for name in names}, wanted)
        updated |= {n: self._damped(updated[n], rows[n], "memory", urgent=True) for n in names}
        running = _in_qos_class(inputs, {name: each.running for name, each in updated.items()})
        new = {name: raised(each.new_pod, running[name], "memory") for name, each in states.items()}
        new = dict(_in_qos_class(inputs, new))
        return {n: replace(e, running=running[n], new_pod=new[n]) for n, e in updated.items()}

    def _with_limits_alone(self, states: _States, oom_killed: Collection[str]) -> _States:
        """Raises the memory limits of OOM-killed containers whose requests an HPA scales on."""
        inputs = self._inputs
        killed = {
            name: states[name]
            for name in oom_killed
            if inputs.raises_limit_alone(name)
            if not is_leaking(inputs, states[name].killed, self._now)
        }
        if not killed:
            return {}
        wanted = self._from_present_sizes(states)
        rows = _under_ceilings(wanted, states)
        return {
            name: _with_memory_limit(inputs, each, rows[name].recommended.limits.memory)
            for name, each in self._with_resources_at_ceiling(killed, wanted).items()
        }

    def _from_present_sizes(self, states: _States) -> dict[str, Recommendation]:
        """Recommends sizes after OOM kills, as if the targets were the template, with no HPA."""
        inputs = self._inputs
        spec = resized(inputs.spec, {name: each.running for name, each in states.items()})
        workload = replace(inputs.workload, spec=spec, autoscalers=())
        namespace = replace(inputs.namespace, autoscalers_known=True)
        present = dataclasses.replace(inputs, workload=workload, namespace=namespace)
        return _recommend(present, states, {}, self._now)

    def _with_resources_at_ceiling(
        self, states: _States, wanted: Mapping[str, Recommendation]
    ) -> dict[str, ContainerAutomation]:
        return {
            n: replace(
                each, at_ceiling=resources_at_ceiling(self._inputs, wanted[n].recommended, each)
            )
            for n, each in states.items()
        }

    def _lowered(self, state: ContainerAutomation, size: Resources) -> LastReduction | None:
        """Returns the last reduction, for a new leader to monitor, or None after an increase."""
        old = state.running
        if size == old:
            return state.lowered
        falls = any((size[s][r] or 0) < (old[s][r] or 0) for s in SIDES for r in RESOURCES)
        return LastReduction(self._now, old) if falls else None

    def _damper(self, name: str, resource: Resource) -> _Damper:
        delay = self._delay
        if resource == "cpu" and name in self._hourly:
            delay = min(delay, _LONGEST_HOURLY_DELAY)
        return _Damper(resource, self._inputs.settings, delay)

    def _damped(
        self, state: ContainerAutomation, row: Recommendation, resource: Resource, *, urgent: bool
    ) -> ContainerAutomation:
        """Moves one resource's target. A rise, or a cut to `max`, is immediate; other cuts wait."""
        damper, settings = self._damper(state.name, resource), self._inputs.settings
        size, desired = state.running, row.recommended
        request, floor = size.requests[resource] or 0, state.hurt_below.requests[resource] or 0
        if resource == "memory":
            desired = self._desired_memory(state, row, urgent=urgent)
        exactly = urgent or request < self._floor(state.name, resource)
        higher = damper.raised_size(size, desired, exactly=exactly)
        if higher != size and (urgent or self._may_change()):
            size = higher
        most = settings.maximum[resource]
        too_high = most is not None and request > max(most, floor)
        known = row.estimate[resource] is not None and not blocks_cut(row.notes, resource)
        known &= self._fresh
        falls = dict(state.falls)
        fall = damper.track(size, desired, falls.pop(resource, None), self._now) if known else None
        if too_high and (known or size != state.template) and self._may_change():
            size = damper.lowered_size(size, desired, 0)
        elif fall and self._now - fall.since >= damper.delay and self._may_change():
            size = damper.lowered_size(size, desired, min(fall.to, most or fall.to))
        elif fall:
            falls[resource] = fall
        return replace(state, running=size, falls=falls)

    def _may_change(self) -> bool:
        """Whether a change window is open. If not, it records that a change is waiting for one."""
        self.waits_for_window |= not self._open
        return self._open

    def _desired_memory(
        self, state: ContainerAutomation, row: Recommendation, *, urgent: bool
    ) -> Resources:
        """Returns the recommended memory, capped so that it does not follow a leak for ever."""
        desired, size = row.recommended, state.running
        request, limit = desired.requests.memory, desired.limits.memory
        if is_leaking(self._inputs, state.killed, self._now):
            least = self._inputs.settings.minimum.memory or 0
            request = request and min(request, max(size.requests.memory or request, least))
        elif urgent or not _is_enough(size.limits.memory, row, state):
            return desired
        most = max(size.limits.memory or math.inf, request or 0)
        return desired.replace("memory", request, limit and min(limit, most))

    def _floor(self, name: str, resource: Resource) -> float:
        """Returns the amount below which a request is raised, however small the increase."""
        forecast, need = self._inputs.forecasts.get(name), self._hourly.get(name)
        if resource == "memory":
            need = forecast.evidence.revision_peak if forecast else None
        return max(self._inputs.settings.minimum[resource] or 0, need or 0)

    def _at_daily_cpu(
        self, state: ContainerAutomation, running: Resources, daily: Recommendation
    ) -> Resources:
        """Returns the running size with the daily CPU, which differs only under hourly CPU."""
        if state.name not in self._hourly or "cpu" not in self._inputs.resizable(state.name):
            return running
        damper = self._damper(state.name, "cpu")
        before = state.daily or state.new_pod
        old, new = (each.requests.cpu for each in (before, daily.recommended))
        moved = damper.exceeds(new, old) or damper.exceeds(old, new)
        moved |= (old or 0) > (self._inputs.settings.maximum.cpu or math.inf)
        return copied(running, daily.recommended if moved else before, "cpu")

    def _startup_cpu(self, states: _States, new: Mapping[str, Resources]) -> dict[str, float]:
        """Returns the start-up CPU request of each container that needs one, within its limit."""
        inputs, is_suspended = self._inputs, "startupCpu" in self._suspended
        if is_suspended or not (inputs.automation.startup_cpu and inputs.resizes):
            return {}
        peaks = {}
        for container in (each for each in inputs.spec.containers if each.role != "init"):
            name = container.name
            if name in new and name in inputs.forecasts and "cpu" in inputs.resizable(name):
                forecast = inputs.forecasts[name]
                usage = forecast.evidence.usage
                notes = cpu_notes(usage, forecast.daily.cpu, batch=False)
                if usage.cpu_startup and any(note.code == "startup" for note in notes):
                    peaks[name] = min(usage.cpu_startup, new[name].limits.cpu or usage.cpu_startup)
        if not peaks:
            return {}
        rows, boosted = _recommend(inputs, states, peaks, self._now), dict(new)
        for name in peaks:
            damper, old = self._damper(name, "cpu"), states[name].startup_cpu
            cores = under_ceiling(rows[name].recommended, states[name]).requests.cpu or 0
            if old and not (damper.exceeds(cores, old) or damper.exceeds(old, cores)):
                cores = min(
                    old, inputs.settings.maximum.cpu or old, states[name].ceiling.cpu or old
                )
            size = new[name]
            cores = min(cores, size.limits.cpu or cores)
            if damper.exceeds(cores, size.requests.cpu):
                boosted[name] = Resources(Amounts(cores, size.requests.memory), size.limits)
        boosted = dict(_in_qos_class(inputs, boosted))
        if qos_class(resized(inputs.spec, boosted)) != qos_class(resized(inputs.spec, new)):
            return {}  # a resize cannot change the QoS class, so it could not be removed
        given = ((name, boosted[name].requests.cpu) for name in peaks)
        return {name: cores for name, cores in given if cores and cores != new[name].requests.cpu}


def _recommend(
    inputs: Inputs, states: _States, cpu: Mapping[str, float], now: int
) -> dict[str, Recommendation]:
    """Recommends each container's size. `cpu` overrides the daily CPU estimate, by container."""
    # Automation never changes a heap, so its sizes must suit the one that the template has.
    settings = dataclasses.replace(inputs.settings, resize_heap=False)
    if settings.limits == "fit" and any(e.hurt_below.limits != Amounts() for e in states.values()):
        settings = dataclasses.replace(settings, limits="raise")
    window = next((each.window for each in inputs.forecasts.values()), Span(now - DAY, now + 1))
    containers = inputs.workload.spec.containers
    findings = [_findings(inputs, states, each, window, cpu.get(each.name)) for each in containers]

    def planned(namespace: Namespace) -> dict[str, Recommendation]:
        surroundings = PlanningContext(namespace, inputs.nodes, QuotaLedger(namespace))
        rows = plan_workload(inputs.workload, findings, surroundings, settings).rows
        return {row.container: row for row in rows}

    rows = planned(inputs.namespace)
    if any(note.code == "quota" for row in rows.values() for note in row.notes):
        # A quota may block an increase, but other workloads that fill it never cause a reduction.
        needs = planned(replace(inputs.namespace, quotas=()))
        rows |= {n: _with_floor(inputs, rows[n], states[n], needs[n].recommended) for n in states}
    return rows | {n: _with_floor(inputs, rows[n], e, e.hurt_below) for n, e in states.items()}


def _under_ceilings(
    rows: Mapping[str, Recommendation], states: _States
) -> dict[str, Recommendation]:
    return {
        name: replace(rows[name], recommended=under_ceiling(rows[name].recommended, each))
        for name, each in states.items()
    }


def _with_floor(
    inputs: Inputs, row: Recommendation, state: ContainerAutomation, floor: Resources
) -> Recommendation:
    """Returns the recommendation, raised to the lower of `floor` and the current target."""
    size = row.recommended
    for r in RESOURCES:
        least = [min(state.running[side][r] or 0, floor[side][r] or 0) for side in SIDES]
        request, limit = size.requests[r], size.limits[r]
        if limit and limit < max(least):
            limit = max(least)
            ratios = filter(None, (each.max_ratio[r] for each in inputs.namespace.limit_ranges))
            least[0] = max([least[0], *(smallest_request(r, limit, each) for each in ratios)])
        size = size.replace(r, max(request or 0, least[0]) or request, limit)
    return replace(row, recommended=size)


def _findings(
    inputs: Inputs, states: _States, container: Container, window: Span, cpu: float | None
) -> Findings:
    """Builds the recommender's input for one container from its forecast and its stored state."""
    state, forecast = states.get(container.name), inputs.forecasts.get(container.name)
    oom_kills: tuple[OomKill, ...] = ()
    if state and (last := state.killed):
        oom_kills = (OomKill("", "", container.name, 0, last.time, last.size or None),)
    subject = Subject(with_health(inputs.workload, window.end), container, window, oom_kills)
    forecast = forecast or UsageForecast(window, gather_evidence(subject, Profile()))
    desired = Amounts(cpu).otherwise(forecast.daily)
    floor = state.hurt_below.requests if state else Amounts()
    amounts = Amounts.of(lambda r: None if (a := desired[r]) is None else max(a, floor[r] or 0))
    return Findings(subject, forecast.evidence, Estimate(amounts))


def _in_qos_class(inputs: Inputs, sizes: Sizes) -> Sizes:
    """Returns the sizes, with one request just under its limit if the pod would turn Guaranteed."""
    spec = inputs.spec
    if qos_class(spec) == "Guaranteed" or qos_class(resized(spec, sizes)) != "Guaranteed":
        return sizes
    steps: dict[Resource, float] = {"cpu": 0.001, "memory": MI}
    for name, size in sizes.items():
        for resource, step in steps.items():
            was = inputs.template[name]
            if any(size[side][resource] != was[side][resource] for side in SIDES):
                request = round((size.requests[resource] or 0) - step, 3)
                if was.requests[resource] != was.limits[resource] and request > 0:
                    return {**sizes, name: size.replace(resource, request, size.limits[resource])}
    return sizes
