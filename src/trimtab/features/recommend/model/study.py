"""Defines the results of `backtest`, whose JSON is `-o json`, and of `explain` and `-o html`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Resource
from trimtab.base.results import ShortRepr
from trimtab.base.series import Floats
from trimtab.features.recommend.model.report import Cluster, Recommendation, Report, Window
from trimtab.sizing.model import ComparedStrategy

BACKTEST_VERSION = 1

COMPARED_STRATEGIES: tuple[ComparedStrategy, ...] = ("current", "trimtab", "vpa", "krr", "crane")
# The rate was at or below the risk; above it, but within the interval; or clearly above it.
Verdict = Literal["held", "unclear", "missed"]


class Rate(Struct, frozen=True):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float
    cases: int  # each is one container for one horizon, or for a day if that is longer


class StrategyOutcome(Struct, frozen=True):
    """How one strategy's requests would have fared, in cores or bytes."""

    containers: int
    reserved: float  # over all pods, on average
    slack: float  # the share of that which was not used
    over: Rate  # CPU: the time above the request. Memory: the days with a peak above it.
    changes: int  # after the first decision


class Comparison(Struct, frozen=True):
    """The outcomes of all strategies for one resource, and the verdict on trimtab's."""

    risk: float  # the risk that trimtab was asked to hold
    verdict: Verdict
    beaten_by: tuple[ComparedStrategy, ...]
    outcomes: dict[ComparedStrategy, StrategyOutcome]  # `current` only where there is a request


Comparisons = dict[Resource, Comparison]  # omits a resource that could not be judged


class ContainerBacktest(Struct, frozen=True):
    namespace: str
    kind: str
    workload: str
    container: str
    comparisons: Comparisons


class Backtest(ShortRepr, frozen=True, kw_only=True):
    """The comparison of strategies over all containers, and for each one."""

    version: int = BACKTEST_VERSION
    cluster: Cluster
    window: Window
    settings: dict[str, object]
    complete: bool  # false if something could not be read, or a workload could not be sized
    notes: tuple[Note, ...]
    comparisons: Comparisons  # over all containers
    containers: tuple[ContainerBacktest, ...]


class RowKey(NamedTuple):
    namespace: str
    kind: str
    workload: str
    container: str

    @classmethod
    def of(cls, row: Recommendation) -> "RowKey":
        return cls(row.namespace, row.kind, row.workload, row.container)


class Chart(NamedTuple):
    """One resource's usage in equal steps over the window. NaN marks a step without samples."""

    usual: Floats  # CPU: the mean of the pods. Memory: the mean of the five-minute peaks.
    peak: Floats  # the highest sample of any pod


@dataclass(frozen=True)
class RowEvidence:
    """The usage charts, OOM kills and backtest of one container, for `explain` and HTML."""

    charts: Mapping[Resource, Chart] = field(default_factory=dict)  # of the resources with samples
    oom_kills: tuple[int, ...] = ()  # their times, within the window
    comparisons: Comparisons = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    report: Report
    # Only the rows whose history was read have details.
    details: Mapping[RowKey, RowEvidence] = field(default_factory=dict)
    comparisons: Comparisons = field(default_factory=dict)  # the backtest over all containers
    warm_up: int = 0  # how much history the backtest's first decision had
