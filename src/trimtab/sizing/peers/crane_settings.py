"""Parses the settings of crane's Resource recommender, and matches the rules that override them."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.quantity import Quantity
from trimtab.base.resources import Resource
from trimtab.base.times import MINUTE, SECOND, format_duration, parse_duration
from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Requirement, Workload
from trimtab.sizing.peers.histogram import Buckets
from trimtab.sizing.specification import Specification, parse_specifications


@dataclass(frozen=True)
class ResourceSelector:
    kind: str
    api_version: str = ""
    name: str = ""
    labels: tuple[Requirement, ...] = ()

    def matches(self, workload: Workload) -> bool:
        return (
            self.kind.lower() == workload.kind.lower()
            and self.name in ("", workload.name)
            and _same_group(self.api_version, workload.api_version)
            and matches(workload.labels, self.labels)
        )


@dataclass(frozen=True)
class CraneRule:
    """A RecommendationRule of crane: the workloads that it selects, and their settings."""

    name: str
    selectors: tuple[ResourceSelector, ...]
    namespaces: frozenset[str] | None  # None means all namespaces
    settings: Mapping[str, str]

    def matches(self, workload: Workload) -> bool:
        in_namespace = self.namespaces is None or workload.namespace in self.namespaces
        return in_namespace and any(each.matches(workload) for each in self.selectors)


def _same_group(one: str, other: str | None) -> bool:
    """Whether two apiVersions share an API group, or either is unset. Versions do not matter."""
    return not one or not other or one.rpartition("/")[0] == other.rpartition("/")[0]


MAX_BUCKETS = 1_000_000
MAX_GRID_POINTS = 1_000_000
KEY_PREFIXES: Mapping[Resource, str] = {"cpu": "cpu", "memory": "mem"}
_NUMBER = re.compile(r"[+-]?([0-9]{1,30}(\.[0-9]{0,30})?|\.[0-9]{1,30})([eE][+-]?[0-9]{1,2})?")
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_WEIGHTS = {"value": False, "equal": True}
Parser = Callable[[str], Any]


def _number(low: float, high: float, *, low_allowed: bool = True) -> Parser:
    def parse(text: str) -> float:
        if _NUMBER.fullmatch(text):
            number = float(text)
            if low < number <= high or (low_allowed and number == low):
                return number
        bounds = f"from {low} to {high}" if low_allowed else f"above {low} and at most {high}"
        raise InputError(f"{text[:80]!r} is not allowed; give a number {bounds}")

    return parse


def _duration(shortest: int, *, zero_allowed: bool = False) -> Parser:
    def parse(text: str) -> int:
        duration = parse_duration(text)
        if duration < shortest and (duration or not zero_allowed):
            raise InputError(
                f"{text[:80]!r} is too short; give {format_duration(shortest)} or more"
            )
        return duration

    return parse


def _choice(choices: Mapping[str, bool], wanted: str) -> Parser:
    def parse(text: str) -> bool:
        if text.lower() not in choices:
            raise InputError(f"{text[:80]!r} is not allowed; give {wanted}")
        return choices[text.lower()]

    return parse


def _amount(text: str) -> float:
    amount = float(Quantity.parse(text).amount)
    if not 0 < amount <= 1e18:
        raise InputError(f"{text[:80]!r} is not allowed; give an amount above 0 and at most 1e18")
    return amount


_boolean = _choice(_BOOLEANS, "true or false")


def _resource_keys(prefix: str, bucket_size: str, maximum: str) -> dict[str, tuple[str, Parser]]:
    # The limits of 10 catch a percentage written where a fraction is meant.
    return {
        f"{prefix}-sample-interval": ("1m", _duration(SECOND)),
        f"{prefix}-model-history-length": ("168h", _duration(MINUTE)),
        f"{prefix}-request-percentile": ("0.99", _number(0, 1, low_allowed=False)),
        f"{prefix}-request-margin-fraction": ("0.15", _number(0, 10)),
        f"{prefix}-target-utilization": ("1.0", _number(0, 10, low_allowed=False)),
        f"{prefix}-histogram-bucket-size": (bucket_size, _amount),
        f"{prefix}-histogram-max-value": (maximum, _amount),
        # crane does not have these three; their defaults are what it does.
        f"{prefix}-histogram-bucket-ratio": ("1", _number(1, 10)),
        f"{prefix}-histogram-half-life": ("0", _duration(MINUTE, zero_allowed=True)),
        f"{prefix}-sample-weight": ("value", _choice(_WEIGHTS, "value or equal")),
    }


_KEYS: dict[str, tuple[str, Parser]] = {
    **_resource_keys("cpu", "0.1", "100"),
    **_resource_keys("mem", "104857600", "104857600000"),
    "oom-protection": ("true", _boolean),
    "oom-bump-ratio": ("1.2", _number(1, 10)),
    "oom-history-length": ("168h", parse_duration),
    "specification": ("false", _boolean),
    "specification-config": ("default", parse_specifications),
    "creation-cooldown": ("3m", parse_duration),
}
DEFAULT_SETTINGS = {key: default for key, (default, _) in _KEYS.items()}
_UNUSED_KEYS = {"history-completion-check"}


def parse_setting(key: str, text: str) -> Any:
    """Parses one setting's value, or raises an InputError that names the key."""
    if key in _UNUSED_KEYS:
        return None
    if key not in _KEYS:
        close = difflib.get_close_matches(key[:80].lower(), [*_KEYS, *_UNUSED_KEYS], n=1)
        advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(_KEYS)}"
        raise InputError(f"{key[:80]!r} is not a crane setting; {advice}")
    try:
        return _KEYS[key][1](text.strip())
    except InputError as error:
        raise InputError(f"crane setting {key}: {error}") from None


@dataclass(frozen=True)
class ResourceSettings:
    sample_interval: int
    history: int
    percentile: float
    margin: float
    target_utilization: float
    buckets: Buckets
    half_life: int | None
    equal_weights: bool  # otherwise a sample weighs as much as its value


@dataclass(frozen=True)
class CraneSettings:
    """The parsed settings that apply to one workload. Durations are in milliseconds."""

    cpu: ResourceSettings
    memory: ResourceSettings
    oom_protection: bool
    oom_bump_ratio: float
    oom_history: int
    specification: tuple[Specification, ...] | None
    creation_cooldown: int

    @classmethod
    def parse(cls, settings: Mapping[str, str]) -> "CraneSettings":
        """Parses crane's flat map of settings. A key that is left out has crane's default."""
        values = {
            key: parse_setting(key, text) for key, text in {**DEFAULT_SETTINGS, **settings}.items()
        }
        return cls(
            cpu=_resource_settings(KEY_PREFIXES["cpu"], values),
            memory=_resource_settings(KEY_PREFIXES["memory"], values),
            oom_protection=values["oom-protection"],
            oom_bump_ratio=values["oom-bump-ratio"],
            oom_history=values["oom-history-length"],
            specification=values["specification-config"] if values["specification"] else None,
            creation_cooldown=values["creation-cooldown"],
        )

    @property
    def history(self) -> int:
        return max(self.cpu.history, self.memory.history)


def _resource_settings(prefix: str, values: Mapping[str, Any]) -> ResourceSettings:
    size, maximum = f"{prefix}-histogram-bucket-size", f"{prefix}-histogram-max-value"
    interval, history = f"{prefix}-sample-interval", f"{prefix}-model-history-length"
    buckets = Buckets(values[maximum], values[size], values[f"{prefix}-histogram-bucket-ratio"])
    if buckets.size > buckets.maximum:
        raise InputError(f"crane setting {size} is above {maximum}; check the units of both")
    if buckets.count > MAX_BUCKETS:
        raise InputError(
            f"crane's settings give over {MAX_BUCKETS:,} buckets; raise {size} or lower {maximum}"
        )
    if values[interval] > values[history]:
        raise InputError(f"crane setting {interval} is longer than {history}; shorten it")
    if values[history] // values[interval] > MAX_GRID_POINTS:
        raise InputError(
            f"crane's settings give over {MAX_GRID_POINTS:,} points per pod; "
            f"raise {interval} or shorten {history}"
        )
    return ResourceSettings(
        sample_interval=values[interval],
        history=values[history],
        percentile=values[f"{prefix}-request-percentile"],
        margin=values[f"{prefix}-request-margin-fraction"],
        target_utilization=values[f"{prefix}-target-utilization"],
        buckets=buckets,
        half_life=values[f"{prefix}-histogram-half-life"] or None,
        equal_weights=values[f"{prefix}-sample-weight"],
    )


@dataclass(frozen=True)
class CraneConfig:
    """crane's settings: a base `configuration`, rules that override it, and final `overrides`."""

    configuration: Mapping[str, str] = field(default_factory=dict)
    rules: tuple[CraneRule, ...] = ()
    overrides: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()  # on what crane's files hold that is not carried out

    def __post_init__(self) -> None:
        _ = self._base, self._by_rule  # refuse bad settings now, not in the middle of a scan

    def settings_for(self, workload: Workload) -> CraneSettings:
        return next((each for rule, each in self._by_rule if rule.matches(workload)), self._base)

    @property
    def history(self) -> int:
        return max([self._base.history, *(each.history for _, each in self._by_rule)])

    def describe(self) -> dict[str, str]:
        """Returns the settings of a workload that no rule matches, as text."""
        merged = {**DEFAULT_SETTINGS, **self.configuration, **self.overrides}
        return {key: merged[key].strip() for key in _KEYS}

    @functools.cached_property
    def _base(self) -> CraneSettings:
        return CraneSettings.parse({**self.configuration, **self.overrides})

    @functools.cached_property
    def _by_rule(self) -> list[tuple[CraneRule, CraneSettings]]:
        return [(rule, self._under(rule)) for rule in self.rules]

    def _under(self, rule: CraneRule) -> CraneSettings:
        try:
            return CraneSettings.parse({**self.configuration, **rule.settings, **self.overrides})
        except InputError as error:
            raise InputError(f"RecommendationRule {rule.name[:80]!r}: {error}") from None
