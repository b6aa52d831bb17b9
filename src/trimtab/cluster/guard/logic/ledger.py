"""Counts the last hour's steps, and checks new ones against the cool-down, caps and PDBs."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from trimtab.base.times import MINUTE, SECOND, format_duration
from trimtab.cluster.guard import model
from trimtab.cluster.guard.logic.fields import map_at
from trimtab.cluster.guard.logic.pdbs import PdbDisruption

PDB_STATUS_LAG = 30 * SECOND  # until a PDB's status can be trusted to show a restart
MAX_BYTES = 700_000  # a ConfigMap holds 1 MiB

_NOUNS = {"harmless": "changes", "resize": "resizes", "restart": "restarts"}
_NOUNS["emergency"] = "emergency evictions"


class Entry(Struct, frozen=True, omit_defaults=True):
    """One ledger entry: a batch of steps that have the same workload and the same impact."""

    id: str
    time: int
    run: str
    purpose: model.Purpose
    impact: model.Impact
    workload: str
    nodes: tuple[str, ...]  # for each step, the digest of its node's name, or ""
    fingerprint: str = field(name="aim")
    # How many pods the steps took down under each PDB, by its namespace/name.
    pdbs: dict[str, int] = field(default_factory=dict, name="budgets")


class Ledger(Struct, frozen=True):
    version: int
    entries: tuple[Entry, ...]


EMPTY = Ledger(1, ())


class StepCost(NamedTuple):
    """A step to count in the ledger, with its fingerprint and the pods it disrupts per PDB."""

    step: model.Step
    fingerprint: str
    disruptions: tuple[PdbDisruption, ...] = ()


class Reservation(NamedTuple):
    """Identifies one batch's entry in the ledger, so that it can be corrected afterwards."""

    id: str
    time: int
    run: str
    purpose: model.Purpose


def _digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=4).hexdigest()


def _node_of(step: model.Step) -> str:
    return step.node and _digest(step.node)


def fingerprint_of(step: model.Step, live: model.Json, admitted: model.Json) -> str:
    """Hashes a step's goal. A step that only finishes an earlier one gets the same hash.

    It then needs no cool-down: it resizes one more pod to the same size, or retries a lost write.
    """
    if step.action == "resize":
        spec = map_at(admitted, "spec")
        containers = [*spec.get("initContainers", ()), *spec.get("containers", ())]
        return _digest([each.get("resources") for each in containers])
    version = live["metadata"].get("generation") or live["metadata"]["resourceVersion"]
    return _digest([step.target.uid, step.changes, step.changes and version])


def reserve(
    ledger: Ledger, reservation: Reservation, costs: Sequence[StepCost], rules: model.Rules
) -> tuple[Ledger, list[model.Refusal | None]]:
    """Adds the allowed steps to the ledger, and returns it with each step's refusal or None.

    The steps share a workload and an impact. Repeating a reservation counts it only once.
    """
    entries = [e for e in ledger.entries if e.time > reservation.time - model.CAP_WINDOW]
    entries = [each for each in entries if each.id != reservation.id]
    full = len(msgspec.json.encode(entries)) > MAX_BYTES
    granted: list[StepCost] = []
    refusals: list[model.Refusal | None] = []
    for cost in costs:
        try:
            if reservation.purpose == "give-back":
                _check_pdbs(entries, reservation, cost)
            elif reservation.purpose != "rollback":
                if full and reservation.purpose == "apply":
                    message = "the ledger can count no more steps this hour; try again later"
                    raise model.Refusal(model.Outcome.RATE_CAP, message, 10 * MINUTE)
                _check_cool_down(entries, reservation, cost, rules)
                counted = [*entries, *_entry(reservation, granted)]
                _check_caps(counted, reservation, cost.step, rules)
                _check_pdbs(entries, reservation, cost)
        except model.Refusal as refusal:
            refusals.append(refusal)
        else:
            granted.append(cost)
            refusals.append(None)
    return replace(ledger, entries=(*entries, *_entry(reservation, granted))), refusals


def release(ledger: Ledger, reservation: Reservation, kept: Sequence[StepCost]) -> Ledger:
    """Returns the ledger with only `kept` left in a reservation, as its other steps did nothing."""
    parts = ([e] if e.id != reservation.id else _entry(reservation, kept) for e in ledger.entries)
    return replace(ledger, entries=tuple(entry for part in parts for entry in part))


def _entry(reservation: Reservation, costs: Sequence[StepCost]) -> list[Entry]:
    if not costs:
        return []
    step, fingerprint, disruptions = costs[-1]
    if reservation.purpose == "give-back":  # it counts against no cap, but only against PDBs
        if not disruptions:
            return []
        reservation = reservation._replace(purpose="undo")
    nodes = tuple(_node_of(cost.step) for cost in costs)
    pdbs = {f"{step.target.namespace}/{each.pdb}": each.pods for each in disruptions}
    return [Entry(*reservation, step.impact, str(step.workload), nodes, fingerprint, pdbs)]


def _check_cool_down(
    entries: list[Entry], reservation: Reservation, cost: StepCost, rules: model.Rules
) -> None:
    step, workload = cost.step, str(cost.step.workload)
    if reservation.purpose != "apply" or step.impact == "harmless" or not rules.cool_down:
        return
    own = [each for each in entries if (each.workload, each.impact) == (workload, step.impact)]
    if not own or (last := own[-1]).purpose == "undo":
        return
    more_pods = last.run == reservation.run and step.action == "resize"
    same_change = more_pods or last.fingerprint == cost.fingerprint
    wait = last.time + rules.cool_down - reservation.time
    if wait > 0 and not (same_change and last.purpose == "apply"):
        what = "rolled back" if last.purpose == "rollback" else "changed"
        message = f"it was {what} in the last {format_duration(rules.cool_down)}"
        raise model.Refusal(
            model.Outcome.COOL_DOWN, f"{message}; wait, or shorten --cool-down", wait
        )


def _check_caps(
    entries: list[Entry], reservation: Reservation, step: model.Step, rules: model.Rules
) -> None:
    """Checks the hourly caps. Undos have their own count, so changes do not use up their caps."""
    caps, workload, node = rules.caps_for(step.impact), str(step.workload), _node_of(step)
    kind = (step.impact, reservation.purpose == "apply")
    alike = [each for each in entries if (each.impact, each.purpose == "apply") == kind]
    everywhere = [(each.time, len(each.nodes)) for each in alike]
    own = [(each.time, len(each.nodes)) for each in alike if each.workload == workload]
    scopes = [
        (model.Outcome.RATE_CAP, caps.cluster, everywhere, "", ""),
        (model.Outcome.WORKLOAD_CAP, caps.workload, own, " for one workload", "-per-workload"),
    ]
    if node:
        there = [(each.time, each.nodes.count(node)) for each in alike]
        scopes.append((model.Outcome.NODE_CAP, caps.node, there, f" on {step.node}", "-per-node"))
    for outcome, cap, counts, where, suffix in scopes:
        if sum(count for _, count in counts) >= cap:
            noun = _NOUNS[step.impact]
            flag = f", or raise --max-{noun}{suffix}" if noun in ("resizes", "restarts") else ""
            message = f"the cap of {cap} {noun} an hour{where} is reached; wait{flag}"
            raise model.Refusal(
                outcome, message, _wait_until_below_cap(counts, cap, reservation.time)
            )


def _wait_until_below_cap(counts: list[tuple[int, int]], cap: int, now: int) -> int | None:
    excess = sum(count for _, count in counts) - cap
    for time, count in sorted(counts):
        if (excess := excess - count) < 0:
            return time + model.CAP_WINDOW - now
    return None


def _check_pdbs(entries: list[Entry], reservation: Reservation, cost: StepCost) -> None:
    step = cost.step
    recent = [each for each in entries if each.time > reservation.time - PDB_STATUS_LAG]
    if step.action == "patch":  # a new rollout takes the place of the one before
        recent = [each for each in recent if each.workload != str(step.workload) or any(each.nodes)]
    for pdb, pods, allowed in cost.disruptions:
        taken = sum(each.pdbs.get(f"{step.target.namespace}/{pdb}", 0) for each in recent)
        if pods > (remaining := max(0, allowed - taken)):
            advice = "wait for its pods, or relax it"
            if pods > max(1, allowed):
                advice = "lower the strategy's maxUnavailable, or relax the budget"
            raise model.Refusal(
                model.Outcome.DISRUPTION_BUDGET,
                f"this takes {pods} down at once, and the PodDisruptionBudget {pdb} "
                f"allows {remaining} now; {advice}",
                PDB_STATUS_LAG,
            )
