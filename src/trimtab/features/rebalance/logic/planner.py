"""From a cluster and a goal to moves, with the reasons for them and for what is left."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from trimtab.base.notes import Note, some_of
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.emptying import pack
from trimtab.features.rebalance.logic.simulation import Rehearsal, Step
from trimtab.features.rebalance.logic.spreading import spread
from trimtab.features.rebalance.model.planning import (
    Balance,
    Cluster,
    Goal,
    Move,
    NodeOutcome,
    Stay,
)
from trimtab.k8s.scheduling.node_filter import Mask

# What best explains a node that stays as it is: first what its owner can fix.
_TELLING = ("wrong-requests", "limit", "budget", "comes-back", "may-overload", "too-big", "no-fit")


def plan(cluster: Cluster, goal: Goal) -> Balance:
    stage = Rehearsal(cluster, goal)
    scales, packing = stage.scales, goal.mode == "pack"
    under = scales.under() & stage.eligible
    idle = _why_idle(stage, under)
    left = {} if idle else (pack if packing else spread)(stage)
    nodes = {each.name: each for each in stage.outcomes()}
    stays: list[Stay] = []
    for node in np.flatnonzero(under & ~stage.emptying if packing else scales.over()).tolist():
        name, here = stage.names[node], [] if idle else _stays(stage, node, left)
        nodes[name] = structs.replace(nodes[name], why=idle or _why_unsolved(stage, here))
        stays += here
    return Balance(
        low=scales.low,
        high=scales.high,
        nodes=tuple(nodes.values()),
        moves=tuple(_move(stage, each, nodes[stage.names[each.source]]) for each in stage.steps),
        stays=tuple(stays),
        notes=(*([idle] if idle else []), *_caveats(stage, nodes.values(), stays)),
    )


def _why_idle(stage: Rehearsal, under: Mask) -> Note | None:
    goal, judged, count = stage.goal, stage.scales.judged, np.count_nonzero(under)
    packing = goal.mode == "pack"
    cases = {
        "fewer than two nodes can be judged": np.count_nonzero(judged) < 2,
        "packing needs each pod's load, which a query does not give": (
            packing and goal.measure == "query"
        ),
        "no node is overloaded": not packing and not stage.scales.over().any(),
        "no node is underused": not count,
        f"too few nodes are underused: {count}, and it takes more than {goal.number_of_nodes}": (
            count <= goal.number_of_nodes
        ),
        "every node is underused": count == np.count_nonzero(judged),
    }
    return next((Note("nothing-to-do", text) for text, holds in cases.items() if holds), None)


def _stays(stage: Rehearsal, node: int, left: dict[int, Note]) -> list[Stay]:
    if stage.goal.mode == "pack":
        whys = {pod: left[pod] for pod in stage.pods_on(node) if pod in left}
    else:
        whys = {
            pod: stage.barred(pod) or left.get(pod, reasons.CUT_SHORT)
            for pod in stage.pods_on(node)
        }
    pods = ((stage.pods[number].pod, why) for number, why in whys.items())
    return [Stay(pod.namespace, pod.name, pod.node, why) for pod, why in pods]


def _why_unsolved(stage: Rehearsal, stays: Sequence[Stay]) -> Note | None:
    if stage.goal.mode == "pack":
        if not stays:  # it is empty already, or takes the pods of another
            return None
        first = stays[0]
        return Note("not-emptied", f"{first.namespace}/{first.pod} stays: {first.why.message}")
    for code in _TELLING:
        for stay in stays:
            if stay.why.code == code:
                return Note(code, f"{stay.namespace}/{stay.pod} stays: {stay.why.message}")
    return Note("no-help", "no pod that may be evicted would relieve it")


def _move(stage: Rehearsal, step: Step, source: NodeOutcome) -> Move:
    pod, loads, high = stage.pods[step.pod].pod, source.before, stage.scales.high
    if stage.goal.mode == "pack":
        reason = f"{pod.node} is underused, and all its pods fit elsewhere"
    else:
        worst = max(high.keys() & loads.keys(), key=lambda each: (loads[each] - high[each], each))
        reason = f"on {pod.node}, {reasons.overloaded(worst, loads[worst], high[worst])}"
    return Move(
        namespace=pod.namespace,
        pod=pod.name,
        node=pod.node,
        destination=stage.names[step.destination],
        landings=len(step.landings),
        reason=reason,
    )


def _caveats(
    stage: Rehearsal, nodes: Iterable[NodeOutcome], stays: Sequence[Stay]
) -> Iterator[Note]:
    goal, whys = stage.goal, Counter(stay.why for stay in stays)
    if unknown := [node.name for node in nodes if node.state_before == "unknown"]:
        yield Note("no-usage", f"left out, since their load is not known: {some_of(unknown)}")
    unchecked = defaultdict(list)
    for each in (stage.pods[step.pod] for step in stage.steps):
        for what in each.traits.unchecked:
            unchecked[what].append(f"{each.pod.namespace}/{each.pod.name}")
    for what, names in unchecked.items():
        yield Note("unchecked", f"not checked for {some_of(names)}: {what}")
    if goal.measure == "query" and stage.steps:
        yield reasons.QUERY_ONLY
    if whys[reasons.CUT_SHORT] or (goal.mode == "spread" and stays and stage.exhausted()):
        yield reasons.CUT_SHORT
    drawn_back = any(why.code in ("comes-back", "may-overload") for why in whys)
    if goal.mode == "pack" and goal.scoring == "LeastAllocated" and drawn_back:
        yield reasons.NEEDS_CORDON
