"""Reads usage budgets from a parsed constraints file, and proposes them from a saved run."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.quantity import Quantity
from trimtab.base.resources import MI, RESOURCES, Amounts, Resource, round_up
from trimtab.features.gate.logic.names import WorkloadNames
from trimtab.features.gate.model import Measured, UsageBudgets, total_key

FIELDS: dict[Resource, str] = {"cpu": "cpuConstraint", "memory": "memoryConstraint"}
TOTAL_FIELDS: dict[Resource, str] = {"cpu": "totalCpuConstraint", "memory": "totalMemoryConstraint"}
LEAST_PROPOSED: dict[Resource, float] = {"cpu": 0.01, "memory": 8 * MI}

# These codes are for what clusterloader2 accepts but no gate carries out. The second is for what
# was probably meant as a limit, and makes the run incomplete.
NOT_CARRIED_OUT, UNCHECKED_LIMIT = "not-carried-out", "unchecked-limit"
NOT_A_MAPPING = (
    "it must be one mapping from container names to limits, such as `dns: {cpuConstraint: 50m}`"
)

_RESOURCE_OF = {name: r for fields in (FIELDS, TOTAL_FIELDS) for r, name in fields.items()}
_SPELLING = {field.lower(): field for field in _RESOURCE_OF}
_NAME = "[A-Za-z0-9][-A-Za-z0-9_.]{0,252}"
_KEY = re.compile(rf"(?:{_NAME}/){{0,2}}{_NAME}")
_KEY_FORMS = "CONTAINER, WORKLOAD/CONTAINER or NAMESPACE/WORKLOAD/CONTAINER"
_EXAMPLES = {"cpu": "0.25 or 250m", "memory": "31457280 or 30Mi"}
_UNITS = {"cpu": re.compile(r"[num]"), "memory": re.compile(r"k|[MGTPE]|[KMGTPE]i")}
_GO_BASES = {r"0[oO]?[0-7]{1,22}": 8, r"0[xX][0-9a-fA-F]{1,16}": 16, r"0[bB][01]{1,64}": 2}
# A leading zero is left to _GO_BASES, since Go's YAML reads 010 as 8.
_AMOUNT = re.compile(
    r"\+?(?P<number>(?!0[0-9])(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})"
    r"(?:[eE][-+]?[0-9]{1,2})?)\s?(?P<unit>[A-Za-z]*)"
)


def read_budgets(documents: Sequence[Any], notes: list[Note]) -> UsageBudgets:
    """Returns a constraints file's limits by key, and adds to `notes` what it skips."""
    entries = documents[0] if documents else {}
    if not isinstance(entries, dict):
        raise InputError(NOT_A_MAPPING)
    if len(documents) > 1:
        notes.append(Note(UNCHECKED_LIMIT, "only the first YAML document is read; join them"))
    budgets: dict[str, Amounts] = {}
    for key, entry in entries.items():
        name = "/".join(part.strip() for part in key.split("/"))
        if name.lower() in _SPELLING and not isinstance(entry, dict):
            raise InputError(f"{name} is not under a container's name; indent it with spaces")
        if name in budgets or total_key(name) in budgets:
            raise InputError(f"{name} is set twice; keep one")
        limits = _read_limits(name[:253], entry, notes)
        if not _KEY.fullmatch(name):
            message = f"{name[:80]!r} does not name a container; write {_KEY_FORMS}"
            notes.append(Note(UNCHECKED_LIMIT, message))
        elif entry:
            budgets[name] = Amounts(*map(limits.get, FIELDS.values()))
            if (total := Amounts(*map(limits.get, TOTAL_FIELDS.values()))) != Amounts():
                budgets[total_key(name)] = total
    if not any(each.cpu or each.memory for each in budgets.values()):
        notes.append(Note(UNCHECKED_LIMIT, "the constraints file sets no limit; set one above 0"))
        return {}
    return budgets


def _read_limits(name: str, entry: Any, notes: list[Note]) -> dict[str, float | None]:
    """Returns the limits under one key, by the proper spelling of their fields."""
    no_limits = f"{name} has no limits; indent {' or '.join(FIELDS.values())} under it"
    if not isinstance(entry, dict):
        raise InputError(no_limits)
    if not entry:
        notes.append(Note(NOT_CARRIED_OUT, no_limits))
    limits: dict[str, float | None] = {}
    # Of two spellings, clusterloader2 takes the one that sorts last.
    for written, value in sorted(entry.items()):
        if not (field := _SPELLING.get(written.strip().lower())):
            notes.append(_unknown_field(name, written[:80], value))
            continue
        if field in limits:
            notes.append(set_twice(f"{name}: {field}"))
        limits[field] = _limit(f"{name}: {written}", _RESOURCE_OF[field], value, notes)
    return limits


def set_twice(key: str) -> Note:
    return Note(NOT_CARRIED_OUT, f"{key} is set twice, and only one counts; keep one")


def _unknown_field(name: str, field: str, value: Any) -> Note:
    key, message = field.strip().lower(), f"{name}: {field!r} is not a limit, and is ignored"
    # A total is only suggested for a field that speaks of one.
    fields = [each for each in _SPELLING if ("total" in each) == ("total" in key)]
    alike = get_close_matches(key, fields, 1) or [
        each for each in fields if _RESOURCE_OF[_SPELLING[each]][:3] in key or key == "total"
    ]
    if alike:
        return Note(UNCHECKED_LIMIT, f"{message}; did you mean {_SPELLING[alike[0]]}?")
    if _holds_limits(value):
        return Note(UNCHECKED_LIMIT, f"{message}; write one key, such as {name}/{field}")
    return Note(NOT_CARRIED_OUT, message)


def _holds_limits(value: Any) -> bool:
    return isinstance(value, dict) and any(
        key.strip().lower() in _SPELLING or _holds_limits(inner) for key, inner in value.items()
    )


def _limit(where: str, resource: Resource, value: Any, notes: list[Note]) -> float | None:
    """Returns one limit in cores or bytes, or None if it is ignored."""
    if value is None:
        notes.append(Note(UNCHECKED_LIMIT, f"{where} has no value; write one, or 0 for no limit"))
        return None
    if (amount := _amount(resource, value)) is not None:
        return amount
    text = str(value).strip().replace("_", "")
    for pattern, base in _GO_BASES.items():
        if re.fullmatch(pattern, text):
            number = int(text, base)
            notes.append(Note(NOT_CARRIED_OUT, f"{where}: {text} is read as {number}, as in Go"))
            return number
    if resource == "cpu" and text.startswith("-") and _amount(resource, text[1:]) is not None:
        notes.append(Note(UNCHECKED_LIMIT, f"{where} is negative, and is ignored; correct it"))
        return None
    advice = f"write it like {_EXAMPLES[resource]}"
    raise InputError(f"{where} has the value {str(value)[:80]!r}; {advice}")


def _amount(resource: Resource, value: Any) -> float | None:
    """Parses a limit into cores or bytes. Returns None for bad text or a wrong unit (50M CPU)."""
    match = isinstance(value, str) and _AMOUNT.fullmatch(value.strip().replace("_", ""))
    if not match:
        return None
    number, unit = match["number"], match["unit"]
    if not unit and resource == "cpu":
        return float(number)
    if unit and (not _UNITS[resource].fullmatch(unit) or "e" in number.lower()):
        return None
    quantity = Quantity.parse(number + unit)
    if resource == "cpu":
        return float(quantity.amount)
    return quantity.value if unit or quantity.amount.denominator == 1 else None


def propose(containers: Sequence[Measured], headroom: float) -> UsageBudgets:
    """Proposes a budget for each workload's container: its highest p99 plus the headroom.

    A key names the namespace only to tell workloads apart, since CI may use a new one in each run.
    """
    names = WorkloadNames(containers)
    namespaces = defaultdict(set)
    for each in containers:
        namespaces[names.key(each)].add(each.namespace)
    budgets: dict[str, Amounts] = {}
    for each in containers:
        name = names.key(each) if each.kind == "container" else each.budget_names[0]
        if each.namespace and len(namespaces[name]) > 1:
            name = f"{each.namespace}/{name}"
        if not _KEY.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not a container's name; fix the summary")
        for resource in RESOURCES:
            if figures := each[resource]:
                budget = budgets.get(name, Amounts())
                wanted = round_up(resource, figures.p99 * (1 + headroom))
                limit = max(wanted, LEAST_PROPOSED[resource], budget[resource] or 0)
                budgets[name] = budget.replace(resource, limit)
    return dict(sorted(budgets.items()))
