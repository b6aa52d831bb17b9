"""Make a Kubernetes cluster reserve what it really uses.

The names listed here are the whole public API. Submodules are private and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack

from trimtab.base.errors import InputError, SourceError, TrimtabError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from numpy.typing import ArrayLike

    from trimtab._keywords import AutoscaleKeywords, GateKeywords, RecommendKeywords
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
    from trimtab.features.gate.workflow.running import BudgetError, Gate
    from trimtab.features.recommend.model.report import (
        Cluster,
        Member,
        NodeSavings,
        Recommendation,
        Report,
        Savings,
        Shard,
        Totals,
        Window,
    )
    from trimtab.k8s.runtimes.model import HeapLocation
    from trimtab.k8s.workloads import Target
    from trimtab.sizing.model import Conversion, Heap, HeapChange, HpaSettings, Usage
    from trimtab.usage.live.collector import Collector
    from trimtab.usage.live.model import LiveUsage

__all__ = [
    "Amounts",
    "AutoscaleReport",
    "BudgetError",
    "Cluster",
    "Collector",
    "Conversion",
    "Heap",
    "HeapChange",
    "HeapLocation",
    "HpaSettings",
    "InputError",
    "LiveUsage",
    "Member",
    "MetricVerdict",
    "NodeSavings",
    "Note",
    "Recommendation",
    "Replay",
    "Report",
    "Resources",
    "Savings",
    "Scaling",
    "Shard",
    "SourceError",
    "Target",
    "Totals",
    "TrimtabError",
    "TuneReport",
    "Tuning",
    "UntunedHpa",
    "Usage",
    "Window",
    "autoscale",
    "gate",
    "recommend",
    "render",
    "size",
    "tune",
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


def render(report: "Report | AutoscaleReport | TuneReport", output: str = "table") -> str:
    """Returns the result of `recommend`, `autoscale` or `tune` as `-o OUTPUT` prints it."""
    from trimtab.features.autoscale import output as autoscale_output
    from trimtab.features.recommend import output as recommend_output
    from trimtab.features.recommend.model.report import Report

    if isinstance(report, Report):
        return recommend_output.render(report, output)
    return autoscale_output.render(report, output)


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


# These public types are defined elsewhere than in the report's module.
_MODULES = {
    **dict.fromkeys(("AutoscaleReport", "MetricVerdict", "Scaling"), "features.autoscale.model"),
    **dict.fromkeys(("Replay", "TuneReport", "Tuning", "UntunedHpa"), "features.autoscale.model"),
    "BudgetError": "features.gate.workflow.running",
    "Collector": "usage.live.collector",
    **dict.fromkeys(("Heap", "HeapChange", "HpaSettings"), "sizing.model"),
    "HeapLocation": "k8s.runtimes.model",
    "LiveUsage": "usage.live.model",
}


def __getattr__(name: str) -> Any:
    # The types are loaded on first use, so that `trimtab --help` does not wait for them.
    if name in __all__:
        return getattr(
            import_module(f"trimtab.{_MODULES.get(name, 'features.recommend.model.report')}"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
