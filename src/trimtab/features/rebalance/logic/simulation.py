"""Simulates evictions on a copy of the cluster, to judge whether each one is safe."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from trimtab.base.notes import Note
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.loads import NodeLoads
from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.model import Goal, MeasuredCluster, NodeOutcome, PodMove
from trimtab.k8s.scheduling.node_filter import Mask

# The chance of an unsafe node that is accepted, only where the scheduler scores a sample of nodes.
SAMPLING_RISK = 0.05
# The limit on forecasts times their cost. It bounds the planning time, and a plan that reaches it
# says so. A forecast costs one for each node, and a fixed amount besides.
EFFORT = 100_000_000
_FIXED_COST = 5000
_QOS = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


class SimulatedMove(NamedTuple):
    """One eviction in the simulation, with its pod and nodes given by index."""

    pod: int
    source: int
    destination: int
    landings: tuple[int, ...] = ()  # every safe node that the scheduler may choose


class Simulation:
    """Simulates and undoes pod moves. Nodes and pods are given by index in `nodes` and `pods`."""

    def __init__(self, cluster: MeasuredCluster, goal: Goal, emptied: Collection[str] = ()) -> None:
        self.goal = goal
        self.nodes = sorted(cluster.nodes, key=lambda measured: measured.node.name)
        self.names = [measured.node.name for measured in self.nodes]
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.pods = [each for each in cluster.pods if each.pod.node in self._numbers]
        nodes = [measured.node for measured in self.nodes]
        self.scheduler = Scheduler(
            nodes, self.pods, goal.scoring == "MostAllocated", cluster.version
        )
        self.loads = NodeLoads(self.nodes, self.pods, self.scheduler.at, goal)
        self.steps: list[SimulatedMove] = []
        self._allowed = cluster.disruptions_allowed
        self._evictions: Counter[tuple[str, str]] = Counter()
        self._forecasts = 0
        self._arrivals = np.zeros(len(nodes), int)
        self._pods_by_node: list[list[int]] = [[] for _ in nodes]
        for number, pod in enumerate(each.pod for each in self.pods):
            if not pod.terminating:
                self._pods_by_node[self._numbers[pod.node]].append(number)
        receives = np.array([measured.receives for measured in self.nodes], bool)
        self._destinations = self.loads.judged & self.scheduler.schedulable & receives
        if goal.mode == "pack":  # to fill an empty node in place of another gains nothing
            self._destinations &= np.array(
                [bool(self.pods_to_drain(n)) for n in range(len(nodes))], bool
            )
        self.emptying = np.isin(self.names, list(emptied))
        # A cordoned node may be emptied, but its free capacity is of no use for spreading.
        self.eligible = self.scheduler.schedulable | (goal.mode == "pack")
        self._before = self.loads.readings(), self.loads.states(self.eligible)

    def objection(self, move: PodMove) -> Note | None:
        """Returns why a planned move is unsafe after the moves really made, or None if safe."""
        verdict = self.judge(self._pod_numbers[move.namespace, move.pod])
        return verdict if isinstance(verdict, Note) else None

    def landed(self, move: PodMove, node: str) -> None:
        """Records where a replacement landed. An unknown new node counts as the planned one."""
        pod = self._pod_numbers[move.namespace, move.pod]
        destination = self._numbers.get(node, self._numbers[move.destination])
        self.apply(SimulatedMove(pod, self._numbers[move.node], destination))

    def outcomes(self) -> tuple[NodeOutcome, ...]:
        """Returns each selected node's load and state, before and after the moves so far."""
        before, states_before = self._before
        after, states_after = self.loads.readings(), self.loads.states(self.eligible)
        for node in np.flatnonzero(self.emptying).tolist():
            if all(self.scheduler.at[pod] != node for pod in self.pods_to_drain(node)):
                states_after[node] = "emptied"
        return tuple(
            NodeOutcome(
                name=measured.node.name,
                before=before[node],
                after=after[node],
                state_before=states_before[node],
                state_after=states_after[node],
            )
            for node, measured in enumerate(self.nodes)
            if measured.selected
        )

    @functools.cached_property
    def _pod_numbers(self) -> dict[tuple[str, str], int]:
        return {(e.pod.namespace, e.pod.name): number for number, e in enumerate(self.pods)}

    def exhausted(self) -> bool:
        return self._forecasts * (len(self.nodes) + _FIXED_COST) >= EFFORT

    def pods_on(self, node: int) -> list[int]:
        """Lists the node's original pods that are still there, the least harmful to evict first."""

        def harm(number: int) -> tuple[int, int, bool, str, str]:
            pod, traits = self.pods[number].pod, self.pods[number].traits
            qos = _QOS[traits.qos]
            return pod.spec.priority, qos, traits.prefers_to_stay, pod.namespace, pod.name

        return sorted(
            (i for i in self._pods_by_node[node] if self.scheduler.at[i] == node), key=harm
        )

    def pods_to_drain(self, node: int) -> list[int]:
        """Lists the pods that must go for the node to be empty."""
        return [i for i in self._pods_by_node[node] if not self.pods[i].traits.stays_with_node]

    def apply(self, step: SimulatedMove) -> None:
        self._shift(step.pod, step.source, step.destination)
        self._count(step, 1)
        self.steps.append(step)

    def rewind(self, steps: int) -> None:
        """Undoes every step after the first `steps`."""
        while len(self.steps) > steps:
            step = self.steps.pop()
            self._shift(step.pod, step.destination, step.source)
            self._count(step, -1)

    def _shift(self, pod: int, source: int, destination: int) -> None:
        self.scheduler.move(pod, destination)
        self.loads.move(pod, source, destination)

    def _count(self, step: SimulatedMove, change: int) -> None:
        self._arrivals[step.destination] += change
        for key, _ in self._limits(step.pod):
            self._evictions[key] += change

    def _limits(self, number: int) -> Iterator[tuple[tuple[str, str], int | None]]:
        """Yields each limit that the pod's eviction counts towards, with its maximum."""
        pod, goal = self.pods[number].pod, self.goal
        yield ("run", ""), goal.max_total
        yield ("node", pod.node), goal.node_limit
        yield ("namespace", pod.namespace), goal.max_per_namespace
        for key in self.pods[number].limit_keys:
            yield ("disruptions", key), self._allowed.get(key, 0)

    def why_blocked(self, number: int) -> Note | None:
        """Returns why the pod may not be evicted, whatever its destination, or None if it may."""
        candidate = self.pods[number]
        if candidate.blocked_by or candidate.traits.stays_with_node:
            return candidate.blocked_by or reasons.BOUND
        for key, most in self._limits(number):
            if most is not None and self._evictions[key] >= most:
                return reasons.limit_reached(*key, most)
        return reasons.NO_USAGE if self.loads.unmeasured[number] else None

    def judge(self, pod: int) -> SimulatedMove | Note:
        """Returns the pod's move if the nodes that the scheduler may pick are safe, or why not."""
        if note := self.why_blocked(pod):
            return note
        source = int(self.scheduler.at[pod])
        fitting = self._with_capacity(pod)
        fitting[source] = False
        if not fitting.any():
            return reasons.TOO_BIG
        safe = fitting & self.scheduler.suitable(pod)
        if not safe.any():
            return reasons.UNSUITED
        safe = self.scheduler.keeping_affinity(pod, safe)
        self._forecasts += 1
        nodes, chances, sampled = self.scheduler.forecast(pod)
        good = safe[nodes]
        if good.any() and chances[~good].sum() <= (SAMPLING_RISK if sampled else 0):
            landings = tuple(nodes[good].tolist())
            return SimulatedMove(pod, source, landings[0], landings)
        self._forecasts += 1  # a refusal is charged twice, since it must also be explained
        unsafe = int(nodes[~good][0]) if len(nodes) else source
        if len(nodes) and fitting[unsafe]:
            return reasons.BREAKS_AFFINITY
        if note := self._blame_requests(pod, unsafe, safe):
            return note
        if not len(nodes):
            return reasons.NO_FIT
        return reasons.COMES_BACK if unsafe == source else self._why_not_destination(unsafe)

    def _with_capacity(self, pod: int) -> Mask:
        if self.goal.measure == "query":  # the pod's part in the figure is unknown
            fits = self.loads.under() & (self._arrivals == 0)
        else:
            fits = np.logical_and.reduce(self.loads.overshoot(pod) <= 0)
        return np.asarray(fits & self._destinations & ~self.emptying)

    def _why_not_destination(self, node: int) -> Note:
        name = self.names[node]
        if not (self.nodes[node].selected and self.nodes[node].receives):
            return reasons.may_land(name, "which is not ready or not selected")
        if not self.loads.judged[node]:
            return reasons.may_land(name, "whose load is not known")
        if not self.scheduler.schedulable[node]:
            return reasons.may_land(name, "which is cordoned")
        if self.emptying[node] or not self._destinations[node]:
            return reasons.may_land(name, "which should be empty")
        return reasons.may_land(name, "which has no room for it under the threshold")

    def _blame_requests(self, pod: int, busy: int, safe: Mask) -> Note | None:
        """Returns a note if wrong requests make the busy node look no fuller than the idlest."""
        loads, goal = self.loads, self.goal
        if (goal.mode, goal.measure) != ("spread", "usage") or not loads.judged[busy]:
            return None
        row = int(loads.overshoot(pod, slice(busy, busy + 1)).argmax())
        resource, used = loads.resources[row], loads.current[row]
        idle = int(np.where(safe, used, np.inf).argmin())
        busier, idler = (
            reasons.NodeShares(
                self.names[each], used[each], self.scheduler.requested(resource, each)
            )
            for each in (busy, idle)
        )
        if safe.any() and busier.used > idler.used and busier.requested <= idler.requested:
            return reasons.wrong_requests(resource, busier, idler, busy == self.scheduler.at[pod])
        return None
