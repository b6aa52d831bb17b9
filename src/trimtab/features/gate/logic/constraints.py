"""Reads usage budgets from a parsed constraints file, and proposes them from a saved run."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.base.resources import MI, RESOURCES, Amounts, Resource, round_up
from trimtab.features.gate.model import Measured, UsageBudgets

FIELDS: dict[Resource, str] = {"cpu": "cpuConstraint", "memory": "memoryConstraint"}
LEAST_PROPOSED: dict[Resource, float] = {"cpu": 0.01, "memory": 8 * MI}

_RESOURCE_OF = {field.lower(): resource for resource, field in FIELDS.items()}
_NAME = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}")
_EXAMPLES = {"cpu": "0.25 or 250m", "memory": "31457280 or 30Mi"}
_UNITS = {"cpu": re.compile(r"[num]"), "memory": re.compile(r"k|[MGTPE]|[KMGTPE]i")}
# A leading zero is refused, since Go's YAML reads 010 as 8.
_AMOUNT = re.compile(
    r"\+?(?P<number>(?!0[0-9])(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})"
    r"(?:[eE][-+]?[0-9]{1,2})?)\s?(?P<unit>[A-Za-z]*)"
)


def read_budgets(documents: Sequence[Any]) -> UsageBudgets:
    """Validates the documents of a constraints file, and returns the limits by container name."""
    if len(documents) != 1 or not isinstance(documents[0], dict) or not documents[0]:
        raise InputError(
            "it must be one mapping from container names to limits, "
            "such as `dns: {cpuConstraint: 50m}`"
        )
    budgets: dict[str, Amounts] = {}
    for key, entry in documents[0].items():
        name = key.strip()
        if name.lower() in _RESOURCE_OF:
            raise InputError(f"{name} is not under a container's name; indent it with spaces")
        if not _NAME.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not a container's name; give it without its pod")
        if name in budgets:
            raise InputError(f"{name} is set twice; keep one")
        budgets[name] = _read_limits(name, entry)
    if all(each == Amounts() for each in budgets.values()):
        raise InputError("every limit is 0, which means no limit; set at least one")
    return budgets


def _read_limits(name: str, entry: Any) -> Amounts:
    if not isinstance(entry, dict) or not entry:
        raise InputError(f"{name} has no limits; indent {' or '.join(FIELDS.values())} under it")
    limits: dict[Resource, float] = {}
    for field, value in entry.items():
        key = field.strip().lower()
        if not (resource := _RESOURCE_OF.get(key)):
            close = get_close_matches(key[:80], _RESOURCE_OF, 1)
            hint = f"use {' or '.join(FIELDS.values())}"
            hint = f"did you mean {FIELDS[_RESOURCE_OF[close[0]]]}?" if close else hint
            raise InputError(f"{name}: {field[:80]!r} is not a limit; {hint}")
        if resource in limits:
            raise InputError(f"{name}: {FIELDS[resource]} is set twice; keep one")
        if (amount := _amount(resource, value)) is None:
            shown = "no value" if value is None else f"the value {str(value)[:80]!r}"
            raise InputError(f"{name}: {field} has {shown}; write it like {_EXAMPLES[resource]}")
        limits[resource] = amount
    return Amounts.of(lambda resource: limits.get(resource) or None)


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
    """Proposes a usage budget for each container name: its highest p99 plus the headroom."""
    budgets: dict[str, Amounts] = {}
    for each in containers:
        name = each.budget_names[0]
        if not _NAME.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not a container's name; fix the summary")
        for resource in RESOURCES:
            if figures := each[resource]:
                budget = budgets.get(name, Amounts())
                wanted = round_up(resource, figures.p99 * (1 + headroom))
                limit = max(wanted, LEAST_PROPOSED[resource], budget[resource] or 0)
                budgets[name] = budget.replace(resource, limit)
    return dict(sorted(budgets.items()))
