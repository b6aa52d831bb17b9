"""One turn of the loop for one workload. Time is an argument, and all state is in the status."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.resources import RESOURCES, Amounts, Resource, describe, label
from trimtab.base.times import DAY, MINUTE, SECOND
from trimtab.cluster.guard.model import Haste
from trimtab.cluster.guard.plan import Step
from trimtab.features.apply.logic.desired import Move, resized
from trimtab.features.apply.logic.health import RECENT
from trimtab.features.apply.model.status import LiveWorkload
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus, ContainerAutomation
from trimtab.k8s.pods import pod_requests
from trimtab.operator.automation.logic import crash_loops as looping
from trimtab.operator.automation.logic import deferred_resizes as crowding
from trimtab.operator.automation.logic import rollbacks as harm
from trimtab.operator.automation.logic.forecast import tally
from trimtab.operator.automation.logic.inputs import Case
from trimtab.operator.automation.logic.oom_kills import count_kills
from trimtab.operator.automation.logic.resizing import MemoryInUse, Resizing
from trimtab.operator.automation.logic.targets import FRESH, Aiming, carried_over
from trimtab.usage.profile import SLOT

_SOONEST, _LATEST = 2 * SECOND, MINUTE  # between looks at a pod that is on its way
_NOTABLE_SAVING = 0.1  # as a share of the figure that was last written
_OUTSIDE_WINDOW = Note("outside-window", "A new size waits for one of automation.windows.")


class Decision(NamedTuple):
    status: AutomationStatus
    steps: Sequence[tuple[Haste, Step]] = ()
    again: int | None = None  # when to look at its pods, even if nothing else changes


def decide(
    case: Case,
    before: AutomationStatus | None,
    standing: LiveWorkload | None,
    now: int,
    *,
    harmful: Iterable[Move] = (),
    used: MemoryInUse | None = None,
) -> Decision:
    """`standing` may be None only where that gives a decision for which `needs_a_look` is false."""
    terms, risk = case.terms, case.settings.risk
    status = before or AutomationStatus(AUTOMATION_VERSION, terms.mode)
    held = carried_over(case, {each.name: each for each in status.containers})
    status = replace(
        status,
        mode=terms.mode,
        containers=tuple(held.values()),
        stands_back=case.reason_to_stand_back(),
        notes=tuple(_scaled_notes(case)),
        saved=Amounts() if case.vpa else _saved(case),
        asked_risk=Amounts(risk.cpu_risk, risk.memory_risk),
    )
    if status.stands_back or not (case.outlooks or before):
        return Decision(status)
    if standing:
        status = harm.rolled_back(status, [*harmful, *harm.harm_at_creation(case, standing, now)])
    status = _aimed(case, crowding.with_crowding(case, status, standing, now), standing, now)
    notes = [*status.notes, *(note for each in status.containers for note in _notes(each, now))]
    if not standing:
        return Decision(replace(status, notes=tuple(notes)))
    resizing = Resizing(case, status, standing, used or {}, now)
    steps = list(resizing.steps())
    for step in looping.replacements(status, standing) if case.resizes else ():
        steps = [*(each for each in steps if each[1].target != step.target), ("crash-loop", step)]
    if case.resizes and case.outlooks and not steps:
        steps += (("routine", step) for step in crowding.evictions(case, status, standing, now))
    # A memory limit comes down in place only with `limits: fit`, so its use is not even read.
    silent = () if case.settings.limits == "fit" else ("memory-in-use",)
    notes += (Note(*each[:2]) for each in resizing.cautions if each.code not in silent)
    if status.deferred_since is not None:
        notes.append(Note("deferred", "A pod's node has no room for its increase."))
    if any(crowding.is_too_large(case, pod, now) for pod in standing.pods):
        notes.append(Note("unschedulable", "No node has room for a pod that was enlarged."))
    if "eviction" in status.suspended:
        notes.append(
            Note("eviction-futile", "An eviction achieved nothing, so none follows today.")
        )
    status = replace(status, notes=tuple(dict.fromkeys(notes)))
    return Decision(status, steps, _again(case, status, standing, now))


def _aimed(
    case: Case, status: AutomationStatus, standing: LiveWorkload | None, now: int
) -> AutomationStatus:
    held, kills = {}, {}
    for each in status.containers:
        killed, kills[each.name] = count_kills(case, each.name, each.killed, standing)
        outcomes = each.outcomes
        if outlook := case.outlooks.get(each.name):
            if case.terms.hourly_cpu and outcomes and outlook.window.end - outcomes.until > FRESH:
                # As after a takeover: what the pods requested in those hours is not known.
                outcomes = replace(outcomes, until=outlook.window.end // SLOT * SLOT)
            outcomes = tally(outcomes, outlook, _least_requests(case, each))
        held[each.name] = replace(each, killed=killed, outcomes=outcomes)
    first = not any(each.outcomes for each in status.containers)
    aiming = Aiming(case, status.suspended, now, first=first)
    aimed = aiming.aim(held, [name for name in kills if kills[name]])
    counts = replace(status.counts, oom_kills=status.counts.oom_kills + sum(kills.values()))
    notes = (*status.notes, *[_OUTSIDE_WINDOW] * aiming.waits_for_window)
    return replace(status, containers=tuple(aimed.values()), counts=counts, notes=notes)


def _least_requests(case: Case, held: ContainerAutomation) -> Amounts:
    specs = {pod.spec for pod in case.workload.pods if pod.active}
    sizes = [e.resources for spec in specs for e in spec.containers if e.name == held.name]
    return Amounts.of(lambda r: min(size.requests[r] or 0 for size in sizes or [held.new_pod]))


def _saved(case: Case) -> Amounts:
    specs = [pod.spec for pod in case.workload.pods if pod.active and not case.workload.batch]
    pairs = {s: (pod_requests(resized(s, case.template)), pod_requests(s)) for s in set(specs)}

    def total(r: Resource) -> float:
        return round(sum((pairs[s][0][r] or 0) - (pairs[s][1][r] or 0) for s in specs), 3)

    return Amounts.of(total)


def _scaled_notes(case: Case) -> Iterator[Note]:
    for (resource, container), reason in case.scaled.items():
        whose = f"The {label(resource)} of {container}" if container else f"Its {label(resource)}"
        yield Note("hpa", f"{whose} stays: {reason}.")


def _notes(held: ContainerAutomation, now: int) -> Iterator[Note]:
    size = held.running.limits.memory or held.running.requests.memory or 0
    if (killed := held.killed) and now - killed.time < DAY:
        at = f"{held.name} was OOM-killed at {describe('memory', size)}"
        if killed.capped:
            advice = "look for a leak, or raise its limit or automation.maxOomRaises"
            yield Note("oom-raises-capped", f"{at} after {killed.raises} raises; {advice}.")
        elif 0 < size <= killed.size:
            yield Note("oom-not-raised", f"{at}, and its bounds or its HPA allow no more.")
    for r in RESOURCES:
        if held.hurt_below.requests[r] or held.hurt_below.limits[r]:
            message = f"Less {label(r)} did {held.name} harm, and is not tried again"
            yield Note("rolled-back", f"{message} until its template's resources change.")


def _again(case: Case, status: AutomationStatus, standing: LiveWorkload, now: int) -> int | None:
    waits = []
    for pod in standing.pods:
        if pod.resize or (not pod.ready and (pod.sized or now - pod.created < RECENT)):
            waited = now - max(pod.created, pod.resized_by_us or 0)
            waits.append(min(max(waited // 4, _SOONEST), _LATEST))
    if status.evicted is not None or not standing.progress.finished:
        waits.append(_LATEST // 4 if status.evicted else _LATEST)
    return now + min(waits) if waits else None


def expiry(case: Case, now: int) -> int | None:
    """When time alone changes a decision: a window opens, or no pass has renewed its hour."""
    if closed := case.terms.closed_for(now):
        return now + closed
    stale = min((each.window.end + FRESH + 1 for each in case.outlooks.values()), default=now)
    return stale if case.terms.hourly_cpu and stale > now else None


def needs_a_look(case: Case, before: AutomationStatus | None, after: AutomationStatus) -> bool:
    """Whether its pods must be read, given a decision that was made without them."""
    if after.stands_back or not (case.outlooks or before):
        return False
    if not before or after.counts != before.counts or after.deferred_since or after.evicted:
        return True
    aims = {each.name: each.running for each in after.containers}
    for pod in (each for each in case.workload.pods if each.active):
        lasting = {e.name: e.resources for e in pod.spec.containers if e.role != "init"}
        differs = any(aims.get(name, size) != size for name, size in lasting.items())
        if (differs and case.resizes) or len(pod.running) < len(lasting):
            return True
    return False


def is_worth_writing(written: AutomationStatus | None, new: AutomationStatus) -> bool:
    """The counts of use are kept up once a day, since a new leader can count that much again."""
    if not written or _essentials(written) != _essentials(new):
        return True
    for resource in RESOURCES:
        old = written.saved[resource] or 0
        if abs((new.saved[resource] or 0) - old) > _NOTABLE_SAVING * abs(old):
            return True
    return any(
        b.outcomes and (not a.outcomes or b.outcomes.until - a.outcomes.until >= DAY)
        for a, b in zip(written.containers, new.containers, strict=True)
    )


def _essentials(status: AutomationStatus) -> AutomationStatus:
    containers = tuple(replace(each, outcomes=None) for each in status.containers)
    return replace(status, containers=containers, saved=Amounts())
