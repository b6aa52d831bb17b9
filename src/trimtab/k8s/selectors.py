"""Label selectors, as kubectl reads them."""

import re
from collections.abc import Iterable, Mapping

from trimtab.base.errors import InputError
from trimtab.k8s.workloads import Requirement

_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_VALUE = r"[-A-Za-z0-9_.]*"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|=|!=|>|<)\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<word>in|notin)\s*\((?P<values>[-A-Za-z0-9_., ]*)\))?)\s*(?:,(?=.)|$)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_OPERATORS |= {">": "Gt", "<": "Lt"}


def parse_selector(text: str) -> tuple[Requirement, ...]:
    requirements, at = [], 0
    while at < len(text):
        if not (match := _CLAUSE.match(text, at)):
            raise InputError(
                f"{text[:80]!r} is not a label selector; write it like app=web,tier in (a,b)"
            )
        if match["absent"]:
            requirements.append(Requirement(match["absent"], "DoesNotExist"))
        elif operator := match["sign"] or match["word"]:
            values = (match["value"] or match["values"] or "").split(",")
            values = [value.strip() for value in values]
            requirements.append(Requirement(match["key"], _OPERATORS[operator], tuple(values)))
        else:
            requirements.append(Requirement(match["key"], "Exists"))
        at = match.end()
    return tuple(requirements)


def matches(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    return all(_meets(labels.get(each.key), each) for each in requirements)


def _meets(value: str | None, requirement: Requirement) -> bool:
    match requirement.operator:
        case "Exists" | "DoesNotExist":
            return (value is not None) == (requirement.operator == "Exists")
        case "In" | "NotIn":
            return (value in requirement.values) == (requirement.operator == "In")
    try:
        difference = int(value or "") - int(requirement.values[0])
    except (ValueError, IndexError):
        return False
    return difference > 0 if requirement.operator == "Gt" else difference < 0
