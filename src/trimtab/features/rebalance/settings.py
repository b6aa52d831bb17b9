"""From the options of `rebalance` to its Settings."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.option_table import LiveOptions, Options, flag_of
from trimtab.base.shares import parse_share
from trimtab.base.times import HOUR
from trimtab.base.values import Values, as_duration, as_positive_duration, as_whole_number
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.options import take_rules
from trimtab.features.rebalance.model.planning import QUERY, Goal, Loads
from trimtab.features.rebalance.model.report import Evictor, Policy, Strategy
from trimtab.features.rebalance.options import DEFAULTS, HIGH, LOW_TO_PACK, RebalanceOptions
from trimtab.features.rebalance.readers.descheduler_policy import read_policy
from trimtab.k8s.selectors import parse_selector
from trimtab.usage.live.options import LiveValues

_IN_A_POLICY = ("pack", "by", "query", "high", "low")
_PRESUMED = Note(
    "presumed-scoring",
    "HighNodeUtilization presumes a scheduler that scores by MostAllocated. The default one would "
    "put the pods back; say which yours is with --scoring.",
)


class _Values(Values):
    known: ClassVar[type] = RebalanceOptions
    defaults: ClassVar[Mapping[str, object]] = DEFAULTS
    page = "rebalance"


class Settings(NamedTuple):
    policy: Policy
    rules: Rules
    live: LiveValues
    store: Values  # the metrics store's options, for a query
    apply: bool
    interval: int | None  # None runs once
    smooth: int
    settle: int
    wait: int


def read_settings(options: Mapping[str, Any]) -> Settings:
    rest = dict(options)
    rules = take_rules(rest)

    def taken(names: type) -> dict[str, Any]:
        return {name: rest.pop(name) for name in names.__annotations__ if name in rest}

    values, live = _Values(taken(RebalanceOptions)), LiveValues(taken(LiveOptions))
    store = Values(taken(Options) | rest)
    interval = values.one("interval", as_positive_duration)
    return Settings(
        _narrowed(_policy(values), values, live, rules),
        rules,
        live,
        store,
        values.on("apply"),
        interval if values.on("watch") else None,
        values.one("smooth", as_duration),
        values.one("settle", _as_settling),
        values.one("wait", as_positive_duration),
    )


def _as_settling(text: str) -> int:
    if (duration := as_duration(text)) > HOUR:
        raise InputError("a node would go unjudged for too long; give 1h or less")
    return duration


def _as_count(text: str) -> int:
    return as_whole_number(text, 0, 10**6)


def _policy(values: _Values) -> Policy:
    if path := values.path("policy"):
        if rivals := [name for name in _IN_A_POLICY if values.given.get(name)]:
            raise InputError(f"{flag_of(rivals[0])} has no effect with --policy; remove one")
        return read_policy(path)
    query, pack = values.optional("query", str.strip), values.on("pack")
    if query is not None and (pack or "by" in values.given or not query):
        raise InputError("--query needs an expression, and goes with neither --by nor --pack")
    measure: Literal["usage", "requests", "query"] = "query" if query else values.choice("by")
    high = _thresholds(values, "high", {QUERY: HIGH["cpu"]} if query else HIGH, measure)
    # A query does not tell what a pod would add to a node, so a destination needs much room.
    usual = {QUERY: high[QUERY] / 2} if query else high
    if pack:
        usual = {name: min(share, high[name]) for name, share in LOW_TO_PACK.items()}
    low = _thresholds(values, "low", usual, measure)
    if above := [name for name in low if low[name] > high.get(name, 1)]:
        raise InputError(f"--low is above --high for {above[0]}; lower it")
    if not pack and (lacking := sorted(low.keys() - high.keys())):
        raise InputError(f"--low names {lacking[0]}, and --high does not; add it there")
    goal = Goal(mode="pack" if pack else "spread", measure=measure, low=low, high=high)
    return Policy(strategies=(Strategy(goal, Evictor(spares_jobs=True), query or ""),))


def _thresholds(values: _Values, name: str, usual: Loads, measure: str) -> Loads:
    def parse(text: str) -> Loads:
        found: dict[str, float] = {}
        for part in text.split(","):
            resource, _, share = (each.strip() for each in part.rpartition("="))
            resource = resource if "/" in resource else resource.lower()
            by_requests = re.fullmatch(r"\S+/\S+|hugepages-\S+|ephemeral-storage", resource)
            if resource and not (
                (resource in ("cpu", "memory", "pods") and measure != "query")
                or (by_requests and measure == "requests")
            ):
                example = "70%" if measure == "query" else "70% or cpu=70%,memory=80%"
                raise InputError(f"{resource[:80]!r} is not measured here; write it like {example}")
            amount = 1.0 if share == "100%" else parse_share(share)
            both = [QUERY] if measure == "query" else ["cpu", "memory"]
            found |= dict.fromkeys([resource] if resource else both, amount)
        return found

    return {**usual, **(values.optional(name, parse) or {})}


def _narrowed(policy: Policy, values: _Values, live: LiveValues, rules: Rules) -> Policy:
    """By the flags that also go with a policy file, and by the guard's caps."""
    caps = rules.caps_for("restart")
    most = values.optional("max_evictions", _as_count)
    least = values.optional("min_ready", _as_count)

    def narrowed(strategy: Strategy) -> Strategy:
        goal, evictor = strategy.goal, strategy.evictor
        goal = replace(
            goal,
            max_total=min(n for n in (goal.max_total, most, caps.cluster) if n is not None),
            max_per_node=min(n for n in (goal.max_per_node, caps.node) if n is not None),
        )
        if "scoring" in values.given:
            packs = values.choice("scoring") == "most-allocated"
            goal = replace(goal, scoring="MostAllocated" if packs else "LeastAllocated")
        lifted = {"PodsWithLocalStorage"} if values.on("allow_local_storage") else set()
        evictor = replace(
            evictor,
            protections=evictor.protections - lifted,
            namespaces=frozenset(live.namespaces()),
            only=parse_selector(live.selector()),
            min_replicas=evictor.min_replicas if least is None else least,
        )
        return replace(strategy, goal=goal, evictor=evictor)

    nodes = policy.nodes + (values.optional("node_selector", parse_selector) or ())
    strategies = tuple(map(narrowed, policy.strategies))
    presumes = "scoring" not in values.given and any(
        each.goal.scoring == "MostAllocated" for each in strategies
    )
    notes = policy.notes + (_PRESUMED,) * presumes
    return replace(policy, strategies=strategies, nodes=nodes, notes=notes)
