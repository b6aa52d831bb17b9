"""The options of `rebalance` and their defaults, in a module light enough for --help."""

from typing import Literal, TypedDict

from trimtab.base.option_table import Duration, FilePath


class RebalanceOptions(TypedDict, total=False):
    """It also takes the options of the guard, the live sources and the metrics store."""

    apply: bool
    watch: bool
    interval: Duration
    policy: FilePath
    pack: bool
    by: Literal["usage", "requests"]
    query: str
    high: str
    low: str
    scoring: Literal["least-allocated", "most-allocated"]
    node_selector: str
    max_evictions: str | int
    min_ready: str | int
    allow_local_storage: bool
    smooth: Duration
    settle: Duration
    wait: Duration


DEFAULTS: RebalanceOptions = {
    "by": "usage",
    "interval": "1m",
    "smooth": "30s",
    "settle": "2m",
    "wait": "2m",
}
HIGH = {"cpu": 0.7, "memory": 0.8}
LOW_TO_PACK = {"cpu": 0.3, "memory": 0.3}
