"""Narrows the options of a scan to the keywords of `trimtab.backtest` and `usage_series`."""

from trimtab.cluster.options import ClusterOptions
from trimtab.features.recommend.command import backtest
from trimtab.features.recommend.options import RecommendOptions
from trimtab.usage.sources.options import PrometheusOptions


class BacktestOptions(RecommendOptions):
    """Accepts the options that the `backtest` command has."""

    @classmethod
    def keywords(cls) -> list[str]:
        return [name for name in super().keywords() if name in (*backtest.flags, "workloads")]


class SeriesOptions(RecommendOptions):
    """Accepts the options that say where usage is read from, and for which window."""

    @classmethod
    def keywords(cls) -> list[str]:
        chosen = ("group_jobs_by", "demo", "from_file", "from_timezone", "history", "at")
        wanted = {*chosen, *ClusterOptions.declared, *PrometheusOptions.declared}
        return [name for name in super().keywords() if name in wanted]
