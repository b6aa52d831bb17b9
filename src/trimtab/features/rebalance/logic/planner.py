"""Chooses the moves that spread load or empty nodes, and explains why the other pods stay."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from trimtab.base.notes import Note, some_of
from trimtab.features.rebalance import model
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.simulation import SimulatedMove, Simulation
from trimtab.k8s.scheduling.node_filter import Mask

# The reasons that may explain an overloaded node, starting with those that a user can fix.
_REASONS = ("wrong-requests", "limit", "budget", "comes-back", "may-overload", "too-big", "no-fit")
# A move that leaves its node overloaded must take at least this share of the node off the excess.
_MIN_RELIEF = 0.01
_PAIRS_TRIED = 40


def make_plan(cluster: model.MeasuredCluster, goal: model.Goal) -> model.RebalancePlan:
    simulation = Simulation(cluster, goal)
    loads, packing = simulation.loads, goal.mode == "pack"
    under = loads.under() & simulation.eligible
    idle = _why_idle(simulation, under)
    skipped = {} if idle else (_pack if packing else _spread)(simulation)
    nodes = {each.name: each for each in simulation.outcomes()}
    stays: list[model.SkippedPod] = []
    unsolved = under & ~simulation.emptying if packing else loads.over()
    for node in np.flatnonzero(unsolved).tolist():
        name, here = simulation.names[node], [] if idle else _stays(simulation, node, skipped)
        nodes[name] = structs.replace(nodes[name], why=idle or _why_unsolved(simulation, here))
        stays += here
    return model.RebalancePlan(
        low=loads.low,
        high=loads.high,
        nodes=tuple(nodes.values()),
        moves=tuple(_move(simulation, each, nodes) for each in simulation.steps),
        skipped=tuple(stays),
        notes=(*([idle] if idle else []), *_caveats(simulation, nodes.values(), stays)),
    )


def _why_idle(simulation: Simulation, under: Mask) -> Note | None:
    """Returns why there is nothing to plan, such as no overloaded node, or else None."""
    goal, judged, count = simulation.goal, simulation.loads.judged, np.count_nonzero(under)
    packing = goal.mode == "pack"
    cases = {
        "fewer than two nodes can be judged": np.count_nonzero(judged) < 2,
        "packing needs each pod's load, which a query does not give": (
            packing and goal.measure == "query"
        ),
        "no node is overloaded": not packing and not simulation.loads.over().any(),
        "no node is underused": not count,
        f"too few nodes are underused: {count}, and it takes more than {goal.number_of_nodes}": (
            count <= goal.number_of_nodes
        ),
        "every node is underused": count == np.count_nonzero(judged),
    }
    return next((Note("nothing-to-do", text) for text, holds in cases.items() if holds), None)


def _stays(simulation: Simulation, node: int, skipped: dict[int, Note]) -> list[model.SkippedPod]:
    if simulation.goal.mode == "pack":
        explanations = {pod: skipped[pod] for pod in simulation.pods_on(node) if pod in skipped}
    else:
        explanations = {
            pod: simulation.why_blocked(pod) or skipped.get(pod, reasons.CUT_SHORT)
            for pod in simulation.pods_on(node)
        }
    pods = ((simulation.pods[number].pod, why) for number, why in explanations.items())
    return [
        model.SkippedPod(pod.namespace, pod.name, pod.node, why.code, why.message)
        for pod, why in pods
    ]


def _why_unsolved(simulation: Simulation, stays: Sequence[model.SkippedPod]) -> Note | None:
    if simulation.goal.mode == "pack":
        if not stays:  # it is empty already, or takes the pods of another
            return None
        first = stays[0]
        return Note("not-emptied", f"{first.namespace}/{first.pod} stays: {first.reason}")
    for code in _REASONS:
        for stay in stays:
            if stay.code == code:
                return Note(code, f"{stay.namespace}/{stay.pod} stays: {stay.reason}")
    return Note("no-help", "no pod that may be evicted would relieve it")


def _move(
    simulation: Simulation, step: SimulatedMove, nodes: dict[str, model.NodeOutcome]
) -> model.PodMove:
    pod = simulation.pods[step.pod].pod
    loads, high = nodes[pod.node].before, simulation.loads.high
    if simulation.goal.mode == "pack":
        reason = f"{pod.node} is underused, and all its pods fit elsewhere"
    else:
        worst = max(high.keys() & loads.keys(), key=lambda each: (loads[each] - high[each], each))
        reason = f"on {pod.node}, {reasons.overloaded(worst, loads[worst], high[worst])}"
    return model.PodMove(
        namespace=pod.namespace,
        pod=pod.name,
        node=pod.node,
        destination=simulation.names[step.destination],
        reason=reason,
    )


def _caveats(
    simulation: Simulation, nodes: Iterable[model.NodeOutcome], stays: Sequence[model.SkippedPod]
) -> Iterator[Note]:
    goal = simulation.goal
    if unknown := [node.name for node in nodes if node.state_before == "unknown"]:
        yield Note("no-usage", f"left out, since their load is not known: {some_of(unknown)}")
    unchecked = defaultdict(list)
    for each in (simulation.pods[step.pod] for step in simulation.steps):
        for what in each.traits.unchecked:
            unchecked[what].append(f"{each.pod.namespace}/{each.pod.name}")
    for what, names in unchecked.items():
        yield Note("unchecked", f"not checked for {some_of(names)}: {what}")
    if goal.measure == "query" and simulation.steps:
        yield reasons.QUERY_ONLY
    untried = any(stay.reason == reasons.CUT_SHORT.message for stay in stays)
    if untried or (goal.mode == "spread" and stays and simulation.exhausted()):
        yield reasons.CUT_SHORT
    drawn_back = any(stay.code in ("comes-back", "may-overload") for stay in stays)
    if goal.mode == "pack" and goal.scoring == "LeastAllocated" and drawn_back:
        yield reasons.NEEDS_CORDON


def _spread(simulation: Simulation) -> dict[int, Note]:
    """Simulates the fewest moves that relieve overloaded nodes. Returns why other pods stay.

    Nodes that one move clears go first, then two, so that a hopeless node cannot use up the free
    capacity. Each move changes what the scheduler prefers, so rounds go on until one finds nothing.
    """
    loads = simulation.loads
    skipped: dict[int, Note] = {}
    for depth in itertools.count(1):
        made = len(simulation.steps)
        sources = np.flatnonzero(loads.over()).tolist()
        for node in sorted(sources, key=lambda each: -round(loads.excess(each).max(), 9)):
            if not simulation.exhausted():
                _OverloadedNode(simulation, node, skipped).relieve(depth)
        if depth > 2 and len(simulation.steps) == made:
            break
    return skipped


class _OverloadedNode:
    """Searches one overloaded node for the pods to move."""

    def __init__(self, simulation: Simulation, node: int, skipped: dict[int, Note]) -> None:
        self._simulation, self._node, self._skipped = simulation, node, skipped
        self._pods = [pod for pod in simulation.pods_on(node) if not simulation.why_blocked(pod)]
        self._shares = simulation.loads.shares(self._pods, node)
        self._refused: set[int] = set()

    def relieve(self, depth: int) -> None:
        if self._simulation.goal.measure == "query":
            for pod in self._pods:
                self._move(pod)
        elif not any(self._move_all(group) for group in self._clearing_groups(depth)) and depth > 2:
            self._move_greedily()

    def _clearing_groups(self, depth: int) -> Iterator[tuple[int, ...]]:
        """Yields pods, then pairs, whose eviction would end the overload, least harmful first."""
        pods, shares = self._pods, self._shares
        excess = self._simulation.loads.excess(self._node)[:, None]
        for index in np.flatnonzero((shares >= excess).all(axis=0)):
            yield (pods[index],)
        if depth > 1:
            clears = (shares[:, :, None] + shares[:, None, :] >= excess[:, :, None]).all(axis=0)
            pairs = ((pods[i], pods[j]) for j, i in np.argwhere(np.tril(clears, -1)).tolist())
            untried = (pair for pair in pairs if self._refused.isdisjoint(pair))
            for pair in itertools.islice(untried, len(pods) + _PAIRS_TRIED):
                yield pair
                if self._refused.isdisjoint(pair[1:]):
                    yield pair[::-1]

    def _move_all(self, group: tuple[int, ...]) -> bool:
        start = len(self._simulation.steps)
        for pod in group:
            if pod in self._refused or not self._move(pod):
                if len(self._simulation.steps) == start:
                    self._refused.add(pod)
                self._simulation.rewind(start)
                return False
        return True

    def _move_greedily(self) -> None:
        """Moves the pods that cut the overload most. Small moves stay only if they end it."""
        simulation = self._simulation
        keep = len(simulation.steps)
        waiting = np.array([pod not in self._refused for pod in self._pods], bool)
        while (excess := simulation.loads.excess(self._node)).any():
            relief = np.minimum(self._shares, excess[:, None]).sum(axis=0).round(9) * waiting
            hopeless = (self._shares @ waiting < excess).any()
            if relief.max(initial=0) < (_MIN_RELIEF if hopeless else 1e-9):
                simulation.rewind(keep)
                for index in np.flatnonzero(waiting):
                    self._skipped[self._pods[index]] = reasons.NO_HELP
                return
            best = int(relief.argmax())
            waiting[best] = False
            if self._move(self._pods[best]) and relief[best] >= _MIN_RELIEF:
                keep = len(simulation.steps)

    def _move(self, pod: int) -> bool:
        verdict = self._simulation.judge(pod)
        if isinstance(verdict, SimulatedMove):
            self._simulation.apply(verdict)
        self._skipped[pod] = verdict if isinstance(verdict, Note) else reasons.NO_HELP
        return isinstance(verdict, SimulatedMove)


def _pack(simulation: Simulation) -> dict[int, Note]:
    """Simulates emptying underused nodes, the emptiest first. Returns why pods block the others.

    Each move changes what the scheduler prefers, so rounds go on until one finds nothing.
    """
    sources = sorted(
        np.flatnonzero(simulation.loads.under()).tolist(), key=simulation.loads.fullness
    )
    receivers: set[int] = set()  # any node that a pod may reach must stay
    while True:
        made = len(simulation.steps)
        skipped: dict[int, Note] = {}
        for node in sources:
            undecided = node not in receivers and not simulation.emptying[node]
            if undecided and simulation.pods_to_drain(node):
                start = len(simulation.steps)
                skipped |= _empty(simulation, node)
                receivers.update(*(step.landings for step in simulation.steps[start:]))
        if len(simulation.steps) == made:
            return skipped


def _empty(simulation: Simulation, node: int) -> dict[int, Note]:
    """Simulates draining a node and returns {}, or moves nothing and returns why pods block it."""
    start, leaving = len(simulation.steps), set(simulation.pods_to_drain(node))
    pods = [pod for pod in simulation.pods_on(node) if pod in leaving]
    if blocked := {pod: note for pod in pods if (note := simulation.why_blocked(pod))}:
        return blocked
    if simulation.exhausted():
        return {pods[0]: reasons.CUT_SHORT}
    # The largest go first, while there is most free capacity.
    for index in np.argsort(-simulation.loads.shares(pods, node).max(axis=0), kind="stable"):
        verdict = simulation.judge(pods[index])
        if isinstance(verdict, Note):
            simulation.rewind(start)
            return {pods[index]: verdict}
        simulation.apply(verdict)
    simulation.emptying[node] = True
    return {}
