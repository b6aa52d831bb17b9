"""Defines the Study: a Report with the charts and backtests that `explain` and `-o html` show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.base.resources import Resource
from trimtab.base.series import Floats
from trimtab.features.recommend.model.backtest import Comparisons
from trimtab.features.recommend.model.report import Recommendation, Report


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
    """The evidence behind one row of a report."""

    charts: Mapping[Resource, Chart] = field(default_factory=dict)  # of the resources with samples
    oom_kills: tuple[int, ...] = ()  # their times, within the window
    comparisons: Comparisons = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    report: Report
    details: Mapping[RowKey, RowEvidence] = field(
        default_factory=dict
    )  # of the rows that were read
    comparisons: Comparisons = field(default_factory=dict)  # the backtest over all containers
    warm_up: int = 0  # how much history the backtest's first decision had
