"""Holds the user's sizing options, and parses the risk from a preset, option or annotation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal

from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts, Resource
from trimtab.base.shares import format_share, parse_share
from trimtab.base.times import DAY, HOUR, format_duration, parse_duration
from trimtab.k8s.workloads import ANNOTATION_PREFIX, Workload
from trimtab.sizing.specification import Specification

if TYPE_CHECKING:
    from trimtab.sizing.peers.crane_settings import CraneConfig


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that decide how containers are sized. Most match a flag of `recommend`."""

    strategy: Literal["trimtab", "crane", "vpa", "krr"]
    risk: "Risk"
    resources: tuple[Resource, ...]
    min_history: int
    minimum: Amounts
    maximum: Amounts
    min_change: float  # a share of the current request
    limits: Literal["raise", "keep", "fit"]
    allow_qos_change: bool
    oom_protection: bool
    oom_bump_ratio: float
    oom_history: int | None  # None means the whole window
    specification: tuple[Specification, ...] | None
    prices: Amounts = field(default_factory=Amounts)  # of a core-hour and a GiB-hour
    crane: "CraneConfig | None" = None
    explicit: frozenset[str] = frozenset()  # the fields that were given, and so outrank crane's

    def for_workload(self, workload: Workload) -> "Settings":
        """Applies the workload's annotations or crane rule. A bad annotation raises InputError."""
        if not self.crane:
            risk = annotated_risk(self.risk, workload.annotations)
            return self if risk == self.risk else replace(self, risk=risk)
        crane = self.crane.settings_for(workload)
        shared = ("oom_protection", "oom_bump_ratio", "oom_history", "specification")
        from_crane = {name: getattr(crane, name) for name in shared if name not in self.explicit}
        return replace(self, **from_crane)


MIN_RISK = 0.0001
MAX_HORIZON = 90 * DAY


@dataclass(frozen=True)
class Risk:
    """How often usage may exceed a request, and for how long that must hold."""

    cpu_risk: float  # the share of time in which usage may exceed the request
    memory_risk: float  # the share of days on which the peak may exceed the request
    horizon: int  # how long the request must hold

    def __str__(self) -> str:
        return (
            f"CPU risk {format_share(self.cpu_risk)}, memory risk "
            f"{format_share(self.memory_risk)}, horizon {format_duration(self.horizon)}"
        )


PRESETS = {
    "careful": Risk(0.01, 0.005, 14 * DAY),
    "balanced": Risk(0.05, 0.02, 7 * DAY),
    "lean": Risk(0.15, 0.10, 7 * DAY),
}


def parse_preset(text: str) -> Risk:
    if (name := text.strip().lower()) not in PRESETS:
        raise InputError(f"{text[:80]!r} is not one of {', '.join(PRESETS)}")
    return PRESETS[name]


def parse_risk(text: str) -> float:
    if (risk := parse_share(text)) < MIN_RISK:
        raise InputError(f"no history can show so low a risk; give {MIN_RISK:.2%} or more")
    return risk


def parse_horizon(text: str) -> int:
    if not HOUR <= (horizon := parse_duration(text.strip())) <= MAX_HORIZON:
        raise InputError(f"give a horizon from 1h to {format_duration(MAX_HORIZON)}")
    return horizon


# The parser for each field of Risk. The field's name is also the option's.
PARSERS: dict[str, Callable[[str], Any]] = {
    "cpu_risk": parse_risk,
    "memory_risk": parse_risk,
    "horizon": parse_horizon,
}
_ANNOTATIONS = {name.replace("_", "-"): name for name in ("preset", *PARSERS)}


def annotated_risk(risk: Risk, annotations: Mapping[str, str]) -> Risk:
    """Overrides a risk by annotations. A bad value or a misspelt key raises InputError."""
    chosen: dict[str, Any] = {}
    for key, text in annotations.items():
        name = key.removeprefix(ANNOTATION_PREFIX)
        try:
            if field := _ANNOTATIONS.get(name):
                chosen[field] = PARSERS.get(field, parse_preset)(text)
            elif meant := get_close_matches(name.lower(), _ANNOTATIONS, 1, 0.8):
                raise InputError(f"did you mean {ANNOTATION_PREFIX}{meant[0]}?")
        except InputError as error:
            raise InputError(f"annotation {key}: {error}") from None
    base: Risk = chosen.pop("preset", risk)
    return replace(base, **chosen)
