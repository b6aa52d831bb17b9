"""From the guard's options to its Rules."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypedDict

from trimtab.base.errors import InputError
from trimtab.base.option_table import Duration, Texts
from trimtab.base.values import Values, as_duration
from trimtab.cluster.guard.model import CAP_WINDOW, DEFAULT_CAPS, Caps, Rules
from trimtab.cluster.guard.plan import Impact

_SETTABLE: tuple[Impact, ...] = ("restart", "resize")


class RuleOptions(TypedDict, total=False):
    max_restarts: str | int
    max_restarts_per_workload: str | int
    max_restarts_per_node: str | int
    max_resizes: str | int
    max_resizes_per_workload: str | int
    max_resizes_per_node: str | int
    cool_down: Duration
    protect: Texts
    unprotect: Texts


class _Values(Values):
    known: ClassVar[type] = RuleOptions
    defaults: ClassVar[Mapping[str, object]] = {}
    page = "guard"

    def caps(self, impact: Impact) -> Caps:
        default = DEFAULT_CAPS[impact]
        scopes = {"": default.cluster, "_per_workload": default.workload, "_per_node": default.node}
        given = {each: self.optional(f"max_{impact}s{each}", _as_count) for each in scopes}
        return Caps(*(scopes[each] if cap is None else cap for each, cap in given.items()))


def _as_count(text: str) -> int:
    if not (text.strip().isdecimal() and len(text) < 10):
        raise InputError(f"{text[:80]!r} is not a whole number of steps an hour; write it like 50")
    return int(text)


def _as_cool_down(text: str) -> int:
    if (duration := as_duration(text)) > CAP_WINDOW:
        raise InputError("the guard remembers only the last hour; give 1h or less")
    return duration


def take_rules(options: dict[str, Any]) -> Rules:
    """Removes the guard's options from `options`."""
    values = _Values({key: options.pop(key, None) for key in RuleOptions.__annotations__})
    default, cool_down = Rules(), values.optional("cool_down", _as_cool_down)
    return Rules(
        {impact: values.caps(impact) for impact in _SETTABLE},
        default.cool_down if cool_down is None else cool_down,
        default.protected.union(values.namespaces("protect")).difference(
            values.namespaces("unprotect")
        ),
    )
