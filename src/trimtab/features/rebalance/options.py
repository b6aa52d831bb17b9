"""Declares the options of `rebalance`."""

from trimtab.base import values
from trimtab.base.options import Option, Options, Switch
from trimtab.base.times import HOUR
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.options import SELECTOR
from trimtab.usage.live.options import LiveOptions
from trimtab.usage.sources.options import PrometheusOptions

HIGH = {"cpu": 0.7, "memory": 0.8}
LOW_TO_PACK = 0.3

_HIGH_TEXT = ",".join(f"{resource}={share:.0%}" for resource, share in HIGH.items())
_SHARES = values.ValueType("SHARES", str, schema=values.string(500))  # settings.py parses them
_COUNT = values.whole_number(0, 10**6)
_SETTLE = values.DURATION.where(
    lambda time: time <= HOUR, "a node would go unjudged for too long; give 1h or less"
)


class _GoalOptions(Options, title="Goal"):
    high = Option(_SHARES, f"Overloaded above any of these. Default: {_HIGH_TEXT}.", policy=True)
    low = Option(
        _SHARES,
        f"Underused at or below all of these. Default: --high, or {LOW_TO_PACK:.0%} with --pack.",
        policy=True,
    )
    pack = Switch("Empty underused nodes, rather than relieve overloaded ones.", policy=True)
    by = Option(values.choice("usage", "requests"), "What counts as load.", "usage", policy=True)
    query = Option(
        values.ValueType("PROMQL", str.strip),
        "Load from 0 to 1, with the node's name in `instance`.",
    )
    policy = Option(values.FILE, "A DeschedulerPolicy, in place of the five flags above.")
    scoring = Option(
        values.choice("least-allocated", "most-allocated"),
        "How the scheduler ranks nodes.",
        "least-allocated",
        policy=True,
    )


class _EvictionOptions(Options, title="Evictions"):
    namespace = LiveOptions.namespace.variant(
        "Evict only pods of these namespaces.", policy="namespaces", schema={"minItems": 1}
    )
    selector = Option(SELECTOR, "Evict only pods with these labels.", short="-l", policy=True)
    node_selector = Option(SELECTOR, "Balance only nodes with these labels.", policy=True)
    max_evictions = Option(_COUNT, "The most in one cycle.", policy=True)
    min_ready = Option(_COUNT, "Spare workloads with fewer ready pods. Default: 2.", policy=True)
    allow_local_storage = Switch("Also evict pods with an emptyDir or hostPath.", policy=True)


class RebalanceOptions(
    _GoalOptions, _EvictionOptions, GuardOptions, LiveOptions, PrometheusOptions, title="Run"
):
    # It is only a flag, so that no variable or config file turns a plan into evictions.
    apply = Switch("Evict. Without it, only show the plan.", flag_only=True)
    watch = Switch("Keep going until interrupted.", short="-w")
    interval = Option(
        values.POSITIVE_DURATION, "Between cycles, if it keeps going.", "1m", policy=True
    )
    smooth = Option(
        values.DURATION, "How long to average usage before evicting.", "30s", policy=True
    )
    settle = Option(
        _SETTLE, "How long a move takes to show in a node's figures.", "2m", policy=True
    )
    wait = Option(
        values.POSITIVE_DURATION, "For a replacement to be scheduled, or ready.", "2m", policy=True
    )
