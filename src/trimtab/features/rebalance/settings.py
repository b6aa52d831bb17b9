"""Turns the options of `rebalance`, or the DeschedulerPolicy that they name, into Settings."""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.shares import parse_share
from trimtab.cluster.guard.model import Rules
from trimtab.features.rebalance.model import QUERY, Evictor, Goal, Loads, RebalancePolicy, Strategy
from trimtab.features.rebalance.options import HIGH, LOW_TO_PACK, RebalanceOptions
from trimtab.features.rebalance.readers.descheduler_policy import read_policy
from trimtab.k8s.selectors import parse_selector

_IN_A_POLICY = ("pack", "by", "query", "high", "low")
_PRESUMED = Note(
    "presumed-scoring",
    "HighNodeUtilization presumes a scheduler that scores by MostAllocated. The default one would "
    "put the pods back; say which yours is with --scoring.",
)


class RebalanceSettings(NamedTuple):
    """The settings of a rebalance cycle, all validated before the cluster is contacted."""

    options: RebalanceOptions  # for the usage source and the metrics backend
    policy: RebalancePolicy
    rules: Rules
    apply: bool
    interval: int | None  # None runs once
    smooth: int
    settle: int
    wait: int


def read_settings(options: RebalanceOptions) -> RebalanceSettings:
    rules, interval = Rules.of(options), options.interval
    return RebalanceSettings(
        options,
        _narrowed(_policy(options), options, rules),
        rules,
        options.apply,
        interval if options.watch else None,
        options.smooth,
        options.settle,
        options.wait,
    )


def _policy(options: RebalanceOptions) -> RebalancePolicy:
    if path := options.policy:
        if conflicts := [name for name in _IN_A_POLICY if options.given.get(name)]:
            raise InputError(f"--{conflicts[0]} has no effect with --policy; remove one")
        return read_policy(path)
    query, pack = options.query, options.pack
    if "query" in options.given and (pack or "by" in options.given or not query):
        raise InputError("--query needs an expression, and goes with neither --by nor --pack")
    measure: Literal["usage", "requests", "query"] = "query" if query else options.by
    high = _thresholds(options, "high", {QUERY: HIGH["cpu"]} if query else HIGH, measure)
    # A query does not tell what a pod would add to a node, so a destination must be far below.
    default = {QUERY: high[QUERY] / 2} if query else high
    if pack:
        default = {name: min(LOW_TO_PACK, high[name]) for name in HIGH}
    low = _thresholds(options, "low", default, measure)
    if above := [name for name in low if low[name] > high.get(name, 1)]:
        raise InputError(f"--low is above --high for {above[0]}; lower it")
    if not pack and (lacking := sorted(low.keys() - high.keys())):
        raise InputError(f"--low names {lacking[0]}, and --high does not; add it there")
    goal = Goal(mode="pack" if pack else "spread", measure=measure, low=low, high=high)
    return RebalancePolicy(strategies=(Strategy(goal, Evictor(spares_jobs=True), query or ""),))


def _thresholds(options: RebalanceOptions, name: str, default: Loads, measure: str) -> Loads:
    """Parses --high or --low into thresholds by resource. An omitted resource keeps its default."""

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

    return {**default, **(options.parse(name, parse) or {})}


def _narrowed(policy: RebalancePolicy, options: RebalanceOptions, rules: Rules) -> RebalancePolicy:
    """Returns the policy with the guard's rate limits and flags such as -n and -l applied."""
    caps = rules.caps_for("restart")
    most = options.max_evictions
    least = options.min_ready

    def narrowed(strategy: Strategy) -> Strategy:
        goal, evictor = strategy.goal, strategy.evictor
        goal = replace(
            goal,
            max_total=min(n for n in (goal.max_total, most, caps.cluster) if n is not None),
            max_per_node=min(n for n in (goal.node_limit, caps.node) if n is not None),
        )
        if "scoring" in options.given:
            packs = options.scoring == "most-allocated"
            goal = replace(goal, scoring="MostAllocated" if packs else "LeastAllocated")
        lifted = {"PodsWithLocalStorage"} if options.allow_local_storage else set()
        evictor = replace(
            evictor,
            protections=evictor.protections - lifted,
            namespaces=frozenset(options.namespaces()),
            only=parse_selector(options.selector or ""),
            min_replicas=evictor.min_replicas if least is None else least,
        )
        return replace(strategy, goal=goal, evictor=evictor)

    nodes = policy.nodes + parse_selector(options.node_selector or "")
    strategies = tuple(map(narrowed, policy.strategies))
    presumes = "scoring" not in options.given and any(
        each.goal.scoring == "MostAllocated" for each in strategies
    )
    notes = policy.notes + (_PRESUMED,) * presumes
    return replace(policy, strategies=strategies, nodes=nodes, notes=notes)
