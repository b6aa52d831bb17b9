"""Holds the user's sizing options, and parses the risk from a preset, option or annotation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, Literal

from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts, Resource
from trimtab.base.shares import format_share
from trimtab.base.times import DAY, format_duration
from trimtab.k8s.runtimes.overrides import check_runtime_annotation
from trimtab.k8s.workloads import ANNOTATION_PREFIX, Workload
from trimtab.sizing.options import RiskOptions
from trimtab.sizing.specification import Specification

if TYPE_CHECKING:
    from trimtab.sizing.peers.crane_settings import CraneConfig

RESIZE_HEAP = f"{ANNOTATION_PREFIX}resize-heap"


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
    resize_heap: bool = False
    prices: Amounts = field(default_factory=Amounts)  # of a core-hour and a GiB-hour
    crane: "CraneConfig | None" = None
    explicit: frozenset[str] = frozenset()  # the fields that the user set; they outrank crane's

    def for_workload(self, workload: Workload) -> "Settings":
        """Returns these settings with the workload's annotations or crane rule applied."""
        resize_heap = _annotated_switch(RESIZE_HEAP, self.resize_heap, workload.annotations)
        if not self.crane:
            risk = annotated_risk(self.risk, workload.annotations)
            same = risk == self.risk and resize_heap == self.resize_heap
            return self if same else replace(self, risk=risk, resize_heap=resize_heap)
        crane = self.crane.settings_for(workload)
        shared = ("oom_protection", "oom_bump_ratio", "oom_history", "specification")
        from_crane = {name: getattr(crane, name) for name in shared if name not in self.explicit}
        return replace(self, resize_heap=resize_heap, **from_crane)


def _annotated_switch(key: str, default: bool, annotations: Mapping[str, str]) -> bool:
    if (text := annotations.get(key)) is None:
        return default
    if (word := text.strip().lower()) not in ("true", "false"):
        raise InputError(f'annotation {key}: give "true" or "false"')
    return word == "true"


_DEFAULTS = RiskOptions({})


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
    "balanced": Risk(_DEFAULTS.cpu_risk, _DEFAULTS.memory_risk, _DEFAULTS.horizon),
    "lean": Risk(0.15, 0.10, 7 * DAY),
}


# The parser for each field of Risk. The field's name is also the option's.
PARSERS = {each.name: RiskOptions.declared[each.name].type.parse for each in fields(Risk)}
_ANNOTATIONS = {name.replace("_", "-"): name for name in ("preset", *PARSERS)}
_SPELLINGS = (*_ANNOTATIONS, RESIZE_HEAP.removeprefix(ANNOTATION_PREFIX))


def annotated_risk(risk: Risk, annotations: Mapping[str, str]) -> Risk:
    """Returns `risk` as a workload's annotations override it. A bad annotation is an InputError."""
    chosen: dict[str, Any] = {}
    for key, text in annotations.items():
        name = key.removeprefix(ANNOTATION_PREFIX)
        try:
            check_runtime_annotation(key, text)
            if field := _ANNOTATIONS.get(name):
                chosen[field] = RiskOptions.declared[field].type.parse(text)
            elif key != RESIZE_HEAP and (
                meant := get_close_matches(name.lower(), _SPELLINGS, 1, 0.8)
            ):
                raise InputError(f"did you mean {ANNOTATION_PREFIX}{meant[0]}?")
        except InputError as error:
            raise InputError(f"annotation {key}: {error}") from None
    base = PRESETS[chosen.pop("preset")] if "preset" in chosen else risk
    return replace(base, **chosen)
