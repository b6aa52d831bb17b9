"""Defines the result of `backtest`, whose JSON is the `-o json` output."""

from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Resource
from trimtab.features.recommend.model.report import Cluster, Window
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


class Backtest(Struct, frozen=True, kw_only=True):
    """The comparison of strategies over all containers, and for each one."""

    version: int = BACKTEST_VERSION
    cluster: Cluster
    window: Window
    settings: dict[str, object]
    complete: bool  # false if something could not be read, or a workload could not be sized
    notes: tuple[Note, ...]
    comparisons: Comparisons  # over all containers
    containers: tuple[ContainerBacktest, ...]
