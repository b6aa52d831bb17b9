"""Make a Kubernetes cluster reserve what it really uses.

The names listed here are the whole public API. Submodules are private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

from trimtab.base.errors import InputError, SourceError, TrimtabError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from os import PathLike

    from numpy.typing import ArrayLike

    from trimtab._keywords import (
        AutoscaleKeywords,
        BacktestKeywords,
        DiffKeywords,
        GateKeywords,
        RecommendKeywords,
        SeriesKeywords,
    )
    from trimtab.base.notes import Note
    from trimtab.base.resources import Amounts, Resources
    from trimtab.base.values import Duration
    from trimtab.features.autoscale.model import (
        AutoscaleReport,
        MetricVerdict,
        Replay,
        Scaling,
        TuneReport,
        Tuning,
        UntunedHpa,
    )
    from trimtab.features.diff.model import (
        Diff,
        Exceeded,
        Figures,
        GroupDiff,
        Regression,
        RiskOutcome,
        WorkloadDiff,
    )
    from trimtab.features.gate.model import (
        GateSummary,
        Interruption,
        LimitCheck,
        Measured,
        Percentiles,
        UsageAtRequest,
        WorkloadTotal,
    )
    from trimtab.features.gate.workflow.running import BudgetError, Gate
    from trimtab.features.recommend.model.report import (
        Cluster,
        Group,
        Member,
        NodeSavings,
        Recommendation,
        Report,
        Savings,
        Shard,
        Totals,
        Window,
        WorkloadShare,
    )
    from trimtab.features.recommend.model.study import (
        Backtest,
        Comparison,
        ContainerBacktest,
        Rate,
        StrategyOutcome,
    )
    from trimtab.k8s.runtimes.model import HeapLocation
    from trimtab.k8s.workloads import Target
    from trimtab.notebook.arrow import Table
    from trimtab.notebook.model import UsageSeries
    from trimtab.notebook.results import Result, SavedResult
    from trimtab.sizing.model import Conversion, Heap, HeapChange, HpaSettings, TrackRecord, Usage
    from trimtab.usage.live.collector import Collector
    from trimtab.usage.live.model import LiveUsage

__all__ = [
    "Amounts",
    "AutoscaleReport",
    "Backtest",
    "BudgetError",
    "Cluster",
    "Collector",
    "Comparison",
    "ContainerBacktest",
    "Conversion",
    "Diff",
    "Exceeded",
    "Figures",
    "Gate",
    "GateSummary",
    "Group",
    "GroupDiff",
    "Heap",
    "HeapChange",
    "HeapLocation",
    "HpaSettings",
    "InputError",
    "Interruption",
    "LimitCheck",
    "LiveUsage",
    "Measured",
    "Member",
    "MetricVerdict",
    "NodeSavings",
    "Note",
    "Percentiles",
    "Rate",
    "Recommendation",
    "Regression",
    "Replay",
    "Report",
    "Resources",
    "RiskOutcome",
    "Savings",
    "Scaling",
    "Shard",
    "SourceError",
    "StrategyOutcome",
    "Target",
    "Totals",
    "TrackRecord",
    "TrimtabError",
    "TuneReport",
    "Tuning",
    "UntunedHpa",
    "Usage",
    "UsageAtRequest",
    "UsageSeries",
    "Window",
    "WorkloadDiff",
    "WorkloadShare",
    "WorkloadTotal",
    "autoscale",
    "backtest",
    "diff",
    "gate",
    "load",
    "recommend",
    "render",
    "size",
    "to_arrow",
    "tune",
    "usage_series",
]


def recommend(**options: "Unpack[RecommendKeywords]") -> "Report":
    """Returns what `trimtab recommend` reports. Each keyword is a flag's name, with underscores.

    It reads neither TRIMTAB_* variables nor the config file. It raises InputError for a wrong
    option and SourceError if the cluster cannot be read. If only some history could be read, the
    report's `complete` is false.
    """
    from trimtab.features.recommend.options import RecommendOptions
    from trimtab.features.recommend.workflow import recommend as workflow

    return workflow.recommend(RecommendOptions.from_keywords(options, "python"))


def backtest(**options: "Unpack[BacktestKeywords]") -> "Backtest":
    """Returns what `trimtab backtest` reports: how each strategy would have fared."""
    from trimtab.features.recommend.workflow import study
    from trimtab.notebook.options import BacktestOptions

    return study.backtest(BacktestOptions.from_keywords(options, "python"))


def diff(
    before: "Report | str | PathLike[str]",
    after: "Report | str | PathLike[str]",
    **options: "Unpack[DiffKeywords]",
) -> "Diff":
    """Returns what `trimtab diff` reports for two reports, or for the paths of their JSON."""
    from trimtab.features.diff import workflow
    from trimtab.features.diff.options import DiffOptions
    from trimtab.notebook.loading import report_or_path

    checked = DiffOptions.from_keywords(options, "diff")
    return workflow.diff(report_or_path(before), report_or_path(after), checked)


def usage_series(
    workload: str, container: str | None = None, **options: "Unpack[SeriesKeywords]"
) -> "UsageSeries":
    """Returns one container's CPU and memory in steps of five minutes, with NaN in the gaps.

    `workload` is KIND/NAME. `container` may be left out if the workload has only one.
    """
    from trimtab.notebook import series
    from trimtab.notebook.options import SeriesOptions

    given = SeriesOptions.from_keywords(options, "python").given
    return series.usage_series(SeriesOptions(given | {"workloads": str(workload)}), container)


def load(path: "str | PathLike[str]") -> "SavedResult":
    """Returns the result that a command saved with `-o json`, as that command's type."""
    from trimtab.notebook import loading

    return loading.load(path)


def render(report: "Result", output: str = "table") -> str:
    """Returns any result as its command prints it with `-o OUTPUT`."""
    from trimtab.notebook.output import render

    return render(report, output)


def to_arrow(result: "Result", part: str | None = None) -> "Table":
    """Returns a result's rows as a flat Arrow table, with nulls for what is unknown.

    `part` chooses another of the result's lists, such as "groups", or "summary" for its totals.
    """
    from trimtab.notebook import arrow

    return arrow.to_arrow(result, part)


def size(
    cpu: "ArrayLike | None",
    memory: "ArrayLike | None",
    *,
    step: "Duration",
    horizon: "Duration" = "7d",
    cpu_risk: float | str = 0.05,
    memory_risk: float | str = 0.02,
) -> "Amounts":
    """Returns the default strategy's estimate for one container, before floors and bounds.

    `cpu` holds cores and `memory` bytes, oldest first, `step` apart and ending now, with NaN where
    a sample is missing. A resource without samples is None in the answer.
    """
    from trimtab.features.recommend.workflow import size as workflow

    return workflow.size(
        cpu, memory, step, horizon=horizon, cpu_risk=cpu_risk, memory_risk=memory_risk
    )


def autoscale(**options: "Unpack[AutoscaleKeywords]") -> "AutoscaleReport":
    """Returns what `trimtab autoscale` reports."""
    from trimtab.features.autoscale.options import AutoscaleOptions
    from trimtab.features.autoscale.workflow import show

    return show.autoscale(AutoscaleOptions.from_keywords(options, "autoscale"))


def tune(**options: "Unpack[AutoscaleKeywords]") -> "TuneReport":
    """Returns what `trimtab autoscale tune` reports."""
    from trimtab.features.autoscale.options import AutoscaleOptions
    from trimtab.features.autoscale.workflow import tune as workflow

    return workflow.tune(AutoscaleOptions.from_keywords(options, "autoscale"))


def gate(**options: "Unpack[GateKeywords]") -> "AbstractContextManager[Gate]":
    """Samples while the block runs, then checks budgets as `trimtab gate run` does.

    Raises BudgetError on a violation, and SourceError if the measurement is incomplete.
    """
    from trimtab.features.gate.workflow.running import around_block

    return around_block(options)


# Each public type is defined in, or imported by, one of these modules. The quickest come first.
_MODULES = (
    "features.recommend.model.report",
    "sizing.model",
    "features.autoscale.model",
    "features.diff.model",
    "features.gate.model",
    "features.recommend.model.study",
    "notebook.model",
    "usage.live.model",
    "usage.live.collector",
    "features.gate.workflow.running",
)


def __getattr__(name: str) -> Any:
    # The types are loaded on first use, so that `trimtab --help` does not wait for them.
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"trimtab.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__  # for a notebook's completion, which would miss the types that are not loaded
