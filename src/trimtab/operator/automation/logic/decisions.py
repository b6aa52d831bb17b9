"""Decides a workload's status and steps in one reconcile. All state is kept in the status."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, describe, label
from trimtab.base.times import DAY, MINUTE, SECOND
from trimtab.cluster.guard.model import Outcome, Step, Urgency
from trimtab.features.apply.logic.desired import SizeChange, resized
from trimtab.features.apply.logic.trials import RECENT
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus, ContainerAutomation
from trimtab.k8s.pods import pod_requests
from trimtab.operator.automation.logic import deferred_resizes, limit_trials, oom_kills, rollbacks
from trimtab.operator.automation.logic.ceilings import with_ceiling
from trimtab.operator.automation.logic.forecast import count_outcomes
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.resizing import MemoryInUse, WorkloadResizer
from trimtab.operator.automation.logic.spare_quota import NO_QUOTA
from trimtab.operator.automation.logic.targets import FRESH, TargetPlanner, carried_over
from trimtab.usage.profile import SLOT

_SOONEST, _LATEST = 2 * SECOND, MINUTE  # the requeue delay while a pod starts or is being resized
_NOTABLE_SAVING = 0.1  # as a share of the figure that was last written
_OUTSIDE_WINDOW = Note("outside-window", "A new size waits for one of automation.windows.")
_PAUSED = Note(Outcome.PAUSED.value, "trimtab is paused; `trimtab resume` ends that.")
_FUTILE_EVICTION = Note("eviction-futile", "An eviction achieved nothing, so none follows today.")


class Decision(NamedTuple):
    """Holds the status to write, and the steps to take after that, each with its urgency."""

    status: AutomationStatus
    steps: Sequence[tuple[Urgency, Step]] = ()
    requeue_at: int | None = None  # when to read the pods again, even if nothing else changes


def decide(
    inputs: Inputs,
    before: AutomationStatus | None,
    live: LiveWorkload | None,
    now: int,
    *,
    harmful: Iterable[SizeChange] = (),
    used: MemoryInUse | None = None,
    infeasible: Collection[deferred_resizes.AskedRequests] = (),
) -> Decision:
    """Returns a workload's new status, the steps to take, and when to requeue it.

    With `live` None, no steps are planned, and `needs_pods` tells whether that is enough.
    `harmful` holds the reductions to roll back, and `infeasible` the resizes that the API server
    has refused as too large for their nodes.
    """
    automation, risk = inputs.automation, inputs.settings.risk
    status = before or AutomationStatus(AUTOMATION_VERSION, automation.mode)
    states = carried_over(inputs, {each.name: each for each in status.containers})
    status = replace(
        status,
        mode=automation.mode,
        containers=tuple(states.values()),
        stands_back=inputs.reason_to_skip(),
        notes=(*_hpa_notes(inputs), *[_PAUSED] * inputs.paused),
        saved=Amounts() if inputs.vpa else _saved(inputs),
        asked_risk=Amounts(risk.cpu_risk, risk.memory_risk),
    )
    if status.stands_back or not (inputs.forecasts or before):
        return Decision(status)
    if live:
        status, failed = limit_trials.judge(inputs, status, live, now)
        harmful = [*harmful, *failed, *rollbacks.harmful_at_creation(inputs, live, now)]
        status = rollbacks.rolled_back(status, harmful)
        live = deferred_resizes.with_infeasible(live, status, infeasible)
    status = deferred_resizes.track_deferrals(inputs, status, live, now)
    moved = deferred_resizes.without_larger_pods(inputs, _with_targets(inputs, status, live, now))
    status = limit_trials.with_new_trials(inputs, status, moved, live, now)
    notes = [*status.notes, *(note for each in status.containers for note in _notes(each, now))]
    if not live:
        return Decision(replace(status, notes=tuple(notes)))
    resizer = WorkloadResizer(inputs, status, live, used or {}, now, infeasible)
    steps = list(resizer.steps())
    if inputs.may_evict:
        steps = _with_evictions(inputs, status, live, steps, now)
    # Only `limits: fit` lowers a memory limit in place, so memory usage is not read otherwise.
    silent = () if inputs.settings.limits == "fit" else ("memory-in-use",)
    notes += (Note(*each[:2]) for each in resizer.cautions if each.code not in silent)
    if status.deferred_since is not None:
        notes.append(Note("deferred", "A pod's node has no room for its increase."))
    if any(deferred_resizes.is_too_large(inputs, pod, now) for pod in live.pods):
        notes.append(Note("unschedulable", "No node has room for a pod that was enlarged."))
    if "eviction" in status.suspended:
        notes.append(_FUTILE_EVICTION)
    status = replace(status, notes=tuple(dict.fromkeys(notes)))
    return Decision(status, steps, _requeue_time(status, live, now))


def _with_evictions(
    inputs: Inputs,
    status: AutomationStatus,
    live: LiveWorkload,
    resizes: list[tuple[Urgency, Step]],
    now: int,
) -> list[tuple[Urgency, Step]]:
    """Adds evictions to the resizes. A pod that is evicted is not resized as well."""
    stuck = list(deferred_resizes.unschedulable_evictions(inputs, status, live, now))
    if inputs.resizes:
        stuck += oom_kills.crash_loop_evictions(status, live)
    stuck = stuck or list(limit_trials.evictions(inputs, status, live, now))
    steps = [each for each in resizes if all(each[1].target != step.target for step in stuck)]
    steps += (("crash-loop", step) for step in stuck)
    if inputs.resizes and inputs.forecasts and not steps:
        steps += (("routine", s) for s in deferred_resizes.evictions(inputs, status, live, now))
    return steps


def _with_targets(
    inputs: Inputs, status: AutomationStatus, live: LiveWorkload | None, now: int
) -> AutomationStatus:
    """Returns the status with each container's OOM kills, observed risk and targets updated."""
    states, new_oom_kills = {}, {}
    for each in status.containers:
        killed, new_oom_kills[each.name] = oom_kills.count_new(inputs, each.name, each.killed, live)
        outcomes = each.outcomes
        if forecast := inputs.forecasts.get(each.name):
            has_gap = outcomes and forecast.window.end - outcomes.until > FRESH
            if inputs.automation.hourly_cpu and outcomes and has_gap:
                # Skip a gap, as after a change of leader: the pods' requests in it are unknown.
                outcomes = replace(outcomes, until=forecast.window.end // SLOT * SLOT)
            outcomes = count_outcomes(outcomes, forecast, _least_requests(inputs, each))
        states[each.name] = replace(each, killed=killed, outcomes=outcomes)
    first = not any(each.outcomes for each in status.containers)
    planner = TargetPlanner(inputs, status.suspended, now, first=first)
    updated = planner.plan(states, [name for name in new_oom_kills if new_oom_kills[name]])
    counts = replace(status.counts, oom_kills=status.counts.oom_kills + sum(new_oom_kills.values()))
    notes = (*status.notes, *[_OUTSIDE_WINDOW] * planner.waits_for_window)
    containers = tuple(with_ceiling(inputs, each) for each in updated.values())
    hourly = status.hourly or planner.is_hourly
    return replace(status, containers=containers, counts=counts, notes=notes, hourly=hourly)


def _least_requests(inputs: Inputs, state: ContainerAutomation) -> Amounts:
    specs = {pod.spec for pod in inputs.workload.pods if pod.active}
    sizes = [e.resources for spec in specs for e in spec.containers if e.name == state.name]
    return Amounts.of(lambda r: min(size.requests[r] or 0 for size in sizes or [state.new_pod]))


def _saved(inputs: Inputs) -> Amounts:
    """Returns the template's requests minus the pods' own, summed over the active pods."""
    specs = [pod.spec for pod in inputs.workload.pods if pod.active and not inputs.workload.batch]
    old = {spec: pod_requests(resized(spec, inputs.template)) for spec in set(specs)}
    new = {spec: pod_requests(spec) for spec in old}
    return Amounts.of(lambda r: round(sum((old[s][r] or 0) - (new[s][r] or 0) for s in specs), 3))


def _hpa_notes(inputs: Inputs) -> Iterator[Note]:
    for (resource, container), reason in inputs.scaled.items():
        request = f"{label(resource)} request"
        whose = f"The {request} of {container}" if container else f"Its {request}"
        yield Note("hpa", f"{whose} stays: {reason}.")


def _notes(state: ContainerAutomation, now: int) -> Iterator[Note]:
    size = state.running.limits.memory or state.running.requests.memory or 0
    if (killed := state.killed) and now - killed.time < DAY:
        at = f"{state.name} was OOM-killed at {describe('memory', size)}"
        if killed.capped:
            advice = "look for a leak, or raise its limit or automation.maxOomRaises"
            yield Note("oom-raises-capped", f"{at} after {killed.raises} raises; {advice}.")
        elif 0 < size <= killed.size:
            yield Note("oom-not-raised", f"{at}, and its bounds or its HPA allow no more.")
    yield from limit_trials.notes(state)
    for r in state.at_ceiling:
        most = f"its ceiling of {describe(r, state.ceiling[r] or 0)}"
        advice = "look for a leak or a busy loop, or raise its template or automation.maxGrowth"
        yield Note("ceiling", f"{state.name} needs more {label(r)} than {most}; {advice}.")
    for r in RESOURCES:
        if state.hurt_below.requests[r] or state.hurt_below.limits[r]:
            message = f"Less {label(r)} did {state.name} harm, and is not tried again"
            yield Note("rolled-back", f"{message} until its template's resources change.")


def _requeue_time(status: AutomationStatus, live: LiveWorkload, now: int) -> int | None:
    waits = []
    for pod in live.pods:
        if pod.resize or (not pod.ready and (pod.sized or now - pod.created < RECENT)):
            waited = now - max(pod.created, pod.resized_by_us or 0)
            waits.append(min(max(waited // 4, _SOONEST), _LATEST))
    if status.evicted is not None or not live.progress.finished:
        waits.append(_LATEST // 4 if status.evicted else _LATEST)
    trials = [(each.name, each.trial.since) for each in status.containers if each.trial]
    starts = ((pod.started_at.get(name, 0), since) for name, since in trials for pod in live.pods)
    waits += (at + RECENT - now for at, since in starts if at > max(since - SECOND, now - RECENT))
    if (trials or status.failed_trials) and not all(pod.ready for pod in live.pods):
        waits.append(_LATEST)
    if any(note.code == NO_QUOTA for note in status.notes):  # no change of a quota requeues it
        waits.append(_LATEST)
    return now + min(waits) if waits else None


def expiry(inputs: Inputs, now: int) -> int | None:
    """Returns when a change window next opens or hourly forecasts go stale; None if neither."""
    if closed := inputs.automation.until_window(now):
        return now + closed
    stale = min((each.window.end + FRESH + 1 for each in inputs.forecasts.values()), default=now)
    return stale if inputs.automation.hourly_cpu and stale > now else None


def needs_pods(inputs: Inputs, before: AutomationStatus | None, after: AutomationStatus) -> bool:
    """Whether the pods must be read from the API server, given a decision made without them."""
    if after.stands_back or not (inputs.forecasts or before):
        return False
    if not before or after.counts != before.counts or after.deferred_since or after.evicted:
        return True
    trials = [{each.trial for each in status.containers} for status in (before, after)]
    if trials[0] != trials[1] or limit_trials.may_have_started(inputs, after):
        return True
    targets = {each.name: each.running for each in after.containers}
    for pod in (each for each in inputs.workload.pods if each.active):
        lasting = {e.name: e.resources for e in pod.spec.containers if e.role != "init"}
        differs = any(targets.get(name, size) != size for name, size in lasting.items())
        if (differs and inputs.resizes) or len(pod.running) < len(lasting):
            return True
    return False


def must_write(written: AutomationStatus | None, new: AutomationStatus) -> bool:
    """Whether the status needs writing. Small changes in savings or `outcomes` do not count."""
    if not written or _without_statistics(written) != _without_statistics(new):
        return True
    for resource in RESOURCES:
        old = written.saved[resource] or 0
        if abs((new.saved[resource] or 0) - old) > _NOTABLE_SAVING * abs(old):
            return True
    return any(
        b.outcomes and (not a.outcomes or b.outcomes.until - a.outcomes.until >= DAY)
        for a, b in zip(written.containers, new.containers, strict=True)
    )


def _without_statistics(status: AutomationStatus) -> AutomationStatus:
    containers = tuple(replace(each, outcomes=None) for each in status.containers)
    return replace(status, containers=containers, saved=Amounts())
