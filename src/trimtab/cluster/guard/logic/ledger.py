"""The ledger of recent steps, and the caps and cool-downs that follow from it."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.guard.logic.disruption import Draw
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.model import CAP_WINDOW, Json, Purpose, Refusal, Rules
from trimtab.cluster.guard.plan import Impact, Outcome, Step

BUDGET_LAG = 30 * SECOND  # until a budget's status can be trusted to show a restart
MOST_BYTES = 700_000  # a ConfigMap holds 1 MiB

_NOUNS = {"harmless": "changes", "resize": "resizes", "restart": "restarts"}
_NOUNS["emergency"] = "emergency evictions"


class Entry(Struct, frozen=True, omit_defaults=True):
    """Steps of one workload and impact that were booked together."""

    id: str
    time: int
    run: str
    purpose: Purpose
    impact: Impact
    workload: str
    nodes: tuple[str, ...]  # one a step: the digest of its node's name, or empty
    aim: str
    budgets: dict[str, int] = {}  # pods drawn, by namespace/name


class Ledger(Struct, frozen=True):
    version: int
    entries: tuple[Entry, ...]


EMPTY = Ledger(1, ())


class Claim(NamedTuple):
    step: Step
    aim: str
    draws: tuple[Draw, ...] = ()


class Booking(NamedTuple):
    id: str
    time: int
    run: str
    purpose: Purpose


def _digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=4).hexdigest()


def _node_of(step: Step) -> str:
    return step.node and _digest(step.node)


def aim_of(step: Step, live: Json, admitted: Json) -> str:
    """The same for a step that only finishes an earlier one, and so needs no cool-down.

    That is a resize of one more pod to the same size, or a second try at a write that never landed.
    """
    if step.action == "resize":
        spec = map_at(admitted, "spec")
        containers = [*spec.get("initContainers", ()), *spec.get("containers", ())]
        return _digest([each.get("resources") for each in containers])
    version = live["metadata"].get("generation") or live["metadata"]["resourceVersion"]
    return _digest([step.target.uid, step.changes, step.changes and version])


def book(
    ledger: Ledger, booking: Booking, claims: Sequence[Claim], rules: Rules
) -> tuple[Ledger, list[Refusal | None]]:
    """`claims` share a workload and an impact. Booking twice under one id counts once."""
    entries = [e for e in ledger.entries if e.time > booking.time - CAP_WINDOW]
    entries = [each for each in entries if each.id != booking.id]
    full = len(msgspec.json.encode(entries)) > MOST_BYTES
    granted: list[Claim] = []
    refusals: list[Refusal | None] = []
    for claim in claims:
        try:
            if booking.purpose != "rollback":
                _check_room(full and booking.purpose == "apply")
                _check_cool_down(entries, booking, claim, rules)
                _check_caps([*entries, *_entry(booking, granted)], booking, claim.step, rules)
                _check_budgets(entries, booking, claim)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            granted.append(claim)
            refusals.append(None)
    return replace(ledger, entries=(*entries, *_entry(booking, granted))), refusals


def rebook(ledger: Ledger, booking: Booking, kept: Sequence[Claim]) -> Ledger:
    """Gives back the rest of a booking: the steps that surely changed nothing."""
    parts = ([e] if e.id != booking.id else _entry(booking, kept) for e in ledger.entries)
    return replace(ledger, entries=tuple(entry for part in parts for entry in part))


def _entry(booking: Booking, claims: Sequence[Claim]) -> list[Entry]:
    if not claims:
        return []
    step, aim, draws = claims[-1]
    nodes = tuple(_node_of(claim.step) for claim in claims)
    budgets = {f"{step.target.namespace}/{draw.budget}": draw.pods for draw in draws}
    return [Entry(*booking, step.impact, str(step.workload), nodes, aim, budgets)]


def _check_room(full: bool) -> None:
    if full:
        message = "the ledger can count no more steps this hour; try again later"
        raise Refusal(Outcome.RATE_CAP, message, 10 * MINUTE)


def _check_cool_down(entries: list[Entry], booking: Booking, claim: Claim, rules: Rules) -> None:
    step, workload = claim.step, str(claim.step.workload)
    if booking.purpose != "apply" or step.impact == "harmless" or not rules.cool_down:
        return
    own = [each for each in entries if (each.workload, each.impact) == (workload, step.impact)]
    if not own or (last := own[-1]).purpose == "undo":
        return
    same_change = last.aim == claim.aim or (last.run == booking.run and step.action == "resize")
    wait = last.time + rules.cool_down - booking.time
    if wait > 0 and not (same_change and last.purpose == "apply"):
        what = "rolled back" if last.purpose == "rollback" else "changed"
        message = f"it was {what} in the last {format_duration(rules.cool_down)}"
        raise Refusal(Outcome.COOL_DOWN, f"{message}; wait, or shorten --cool-down", wait)


def _check_caps(entries: list[Entry], booking: Booking, step: Step, rules: Rules) -> None:
    """Steps back are counted apart, so that whatever was allowed can also be undone."""
    caps, workload, node = rules.caps_for(step.impact), str(step.workload), _node_of(step)
    kind = (step.impact, booking.purpose == "apply")
    alike = [each for each in entries if (each.impact, each.purpose == "apply") == kind]
    everywhere = [(each.time, len(each.nodes)) for each in alike]
    own = [(each.time, len(each.nodes)) for each in alike if each.workload == workload]
    scopes = [
        (Outcome.RATE_CAP, caps.cluster, everywhere, "", ""),
        (Outcome.WORKLOAD_CAP, caps.workload, own, " for one workload", "-per-workload"),
    ]
    if node:
        there = [(each.time, each.nodes.count(node)) for each in alike]
        scopes.append((Outcome.NODE_CAP, caps.node, there, f" on {step.node}", "-per-node"))
    for outcome, cap, counts, where, suffix in scopes:
        if sum(count for _, count in counts) >= cap:
            noun = _NOUNS[step.impact]
            flag = f", or raise --max-{noun}{suffix}" if noun in ("resizes", "restarts") else ""
            message = f"the cap of {cap} {noun} an hour{where} is reached; wait{flag}"
            raise Refusal(outcome, message, _wait_for_room(counts, cap, booking.time))


def _wait_for_room(counts: list[tuple[int, int]], cap: int, now: int) -> int | None:
    excess = sum(count for _, count in counts) - cap
    for time, count in sorted(counts):
        if (excess := excess - count) < 0:
            return time + CAP_WINDOW - now
    return None


def _check_budgets(entries: list[Entry], booking: Booking, claim: Claim) -> None:
    step = claim.step
    recent = [each for each in entries if each.time > booking.time - BUDGET_LAG]
    if step.action == "patch":  # a new rollout takes the place of the one before
        recent = [each for each in recent if each.workload != str(step.workload) or any(each.nodes)]
    for budget, pods, allowed in claim.draws:
        drawn = sum(each.budgets.get(f"{step.target.namespace}/{budget}", 0) for each in recent)
        if pods > (left := max(0, allowed - drawn)):
            advice = "wait for its pods, or relax it"
            if pods > max(1, allowed):
                advice = "lower the strategy's maxUnavailable, or relax the budget"
            raise Refusal(
                Outcome.DISRUPTION_BUDGET,
                f"this takes {pods} down at once, and the PodDisruptionBudget {budget} "
                f"allows {left} now; {advice}",
                BUDGET_LAG,
            )
