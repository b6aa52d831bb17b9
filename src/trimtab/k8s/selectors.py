"""Parses, prints and evaluates label selectors."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from trimtab.base.errors import InputError
from trimtab.k8s.workloads import Labels, Requirement, Selector

_KEY = r"[A-Za-z0-9][-A-Za-z0-9_./]*"
_VALUE = r"[-A-Za-z0-9_.]*"
_CLAUSE = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|=|!=|>|<)\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<word>in|notin)\s*\((?P<values>[-A-Za-z0-9_., ]*)\))?)\s*(?:,(?=.)|$)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}
_OPERATORS |= {">": "Gt", "<": "Lt"}

Label = tuple[str | None, str | None]  # a key and a value
ANY_LABEL: Label = (None, None)  # every object counts as having this one


class LabelSelector(msgspec.Struct, rename="camel", gc=False):
    """A `metav1.LabelSelector`, with its matchLabels and matchExpressions."""

    match_labels: dict[str, str] | None = None
    match_expressions: Selector | None = None

    @property
    def requirements(self) -> Selector:
        return equalities(self.match_labels) + (self.match_expressions or ())


def equalities(labels: Labels | None) -> Selector:
    """Turns a `matchLabels` or a `nodeSelector` into requirements."""
    return tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())


def selector_of(written: Mapping[str, Any] | None) -> Selector:
    """Reads a controller's `spec.selector`, which in a ReplicationController is plain labels."""
    if all(isinstance(each, str) for each in (written or {}).values()):
        return equalities(written)
    return msgspec.convert(written, LabelSelector).requirements


def parse_selector(text: str) -> Selector:
    """Reads a selector in the syntax of kubectl's -l."""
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


def selector_text(selector: Selector) -> str:
    """Prints a selector for a `labelSelector` query parameter."""

    def clause(key: str, operator: str, values: Sequence[str]) -> str:
        if operator == "In" and len(values) == 1:  # some metrics adapters know no other form
            return f"{key}={values[0]}"
        plain = {"Exists": key, "DoesNotExist": f"!{key}"}
        return plain.get(operator) or f"{key} {operator.lower()} ({','.join(values)})"

    return ",".join(clause(each.key, each.operator, each.values) for each in selector)


def matches(labels: Labels, requirements: Iterable[Requirement]) -> bool:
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


def required_labels(selector: Sequence[Requirement]) -> list[set[Label]]:
    """Returns index keys for a selector: sets of labels, of which a match has one from each set."""
    listing = [clause for clause in selector if clause.operator == "In"]
    return [{(each.key, value) for value in each.values} for each in listing] or [{ANY_LABEL}]


class LabelIndex:
    """Finds the objects that a selector matches, trying only those with its rarest label."""

    def __init__(self, labels: Sequence[Labels], namespaces: Iterable[str] = ()) -> None:
        """Takes each object's labels and namespace. `select` returns indices into these lists."""
        self._labels = labels
        self._in_namespace: dict[str, list[int]] = defaultdict(list)
        for number, namespace in enumerate(namespaces):
            self._in_namespace[namespace].append(number)
        self._grouped = functools.cache(self._group_by_value)

    def select(
        self, selector: Sequence[Requirement], namespaces: Iterable[str] | None = None
    ) -> list[int]:
        scopes = {None} if namespaces is None else {*namespaces}
        choices = (
            [self._grouped(each, key).get(value, []) for each in scopes for key, value in labels]
            for labels in required_labels(selector)
        )
        fewest = min(choices, key=lambda parts: sum(map(len, parts)))
        return sorted(i for part in fewest for i in part if matches(self._labels[i], selector))

    def _group_by_value(self, scope: str | None, key: str | None) -> dict[str | None, list[int]]:
        found: dict[str | None, list[int]] = defaultdict(list)
        for number in range(len(self._labels)) if scope is None else self._in_namespace[scope]:
            found[self._labels[number].get(key) if key else None].append(number)
        return found
