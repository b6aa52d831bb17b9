"""The result of `backtest`. Its JSON is the `-o json` output."""

from typing import Literal

from msgspec import Struct

from trimtab.base.notes import Note
from trimtab.base.resources import Resource
from trimtab.features.recommend.model.report import Cluster, Window
from trimtab.sizing.model import Contender

BACKTEST_VERSION = 1

CONTENDERS: tuple[Contender, ...] = ("current", "trimtab", "vpa", "krr", "crane")
# Against the risk asked: at or below it; above it, but within the interval; clearly above it.
Verdict = Literal["held", "unclear", "missed"]


class Rate(Struct, frozen=True):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float
    cases: int  # each is one container for one horizon, or for a day if that is longer


class Outcome(Struct, frozen=True):
    """How one contender's requests fared, in cores or bytes."""

    containers: int
    reserved: float  # over all pods, on average
    slack: float  # the share of that which was not used
    over: Rate  # CPU: the time above the request. Memory: the days with a peak above it.
    changes: int  # after the first decision


class Comparison(Struct, frozen=True):
    """All contenders, for one resource."""

    risk: float  # that trimtab was asked for
    verdict: Verdict
    beaten_by: tuple[Contender, ...]
    outcomes: dict[Contender, Outcome]  # `current` only where there is a request


Comparisons = dict[Resource, Comparison]  # without a resource that could not be judged


class ContainerBacktest(Struct, frozen=True):
    namespace: str
    kind: str
    workload: str
    container: str
    comparisons: Comparisons


class Backtest(Struct, frozen=True, kw_only=True):
    """`complete` is false if something could not be read, or a workload could not be sized."""

    version: int = BACKTEST_VERSION
    cluster: Cluster
    window: Window
    settings: dict[str, object]
    complete: bool
    notes: tuple[Note, ...]
    comparisons: Comparisons  # over all containers
    containers: tuple[ContainerBacktest, ...]
