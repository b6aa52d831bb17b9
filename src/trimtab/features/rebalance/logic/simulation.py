"""A copy of the cluster on which evictions are judged, made and taken back."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from trimtab.base.notes import Note
from trimtab.features.rebalance.logic import reasons
from trimtab.features.rebalance.logic.loads import NodeLoads
from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.model.planning import Cluster, Goal, Move, NodeOutcome
from trimtab.k8s.scheduling.node_filter import Mask

# Where the scheduler samples nodes, no landing is certain. Elsewhere no risk is taken.
SAMPLING_RISK = 0.05
# Forecasts times nodes. It bounds the time of a plan, which then says that it was cut short.
EFFORT = 12_500_000
_QOS = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


class Step(NamedTuple):
    pod: int
    source: int
    destination: int
    landings: tuple[int, ...] = ()  # every safe node that the scheduler may choose


class Rehearsal:
    """Simulates evictions. Nodes and pods are known by their indices in `hosts` and `pods`."""

    def __init__(self, cluster: Cluster, goal: Goal, emptied: Collection[str] = ()) -> None:
        self.goal = goal
        self.hosts = sorted(cluster.hosts, key=lambda host: host.node.name)
        self.names = [host.node.name for host in self.hosts]
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self.pods = [each for each in cluster.pods if each.pod.node in self._numbers]
        nodes = [host.node for host in self.hosts]
        self.scheduler = Scheduler(nodes, self.pods, packs=goal.scoring == "MostAllocated")
        self.scales = NodeLoads(self.hosts, self.pods, self.scheduler.at, goal)
        self.schedulable = self.scheduler.open
        self.steps: list[Step] = []
        self._budgets = cluster.budgets
        self._spent: Counter[tuple[str, str]] = Counter()
        self._forecasts = 0
        self._arrivals = np.zeros(len(nodes), int)
        self._pods_by_node: list[list[int]] = [[] for _ in nodes]
        for number, pod in enumerate(each.pod for each in self.pods):
            if not pod.terminating:
                self._pods_by_node[self._numbers[pod.node]].append(number)
        receives = np.array([host.receives for host in self.hosts], bool)
        self._welcoming = self.scales.judged & self.schedulable & receives
        if goal.mode == "pack":  # to fill an empty node in place of another gains nothing
            self._welcoming &= np.array(
                [bool(self.pods_to_drain(n)) for n in range(len(nodes))], bool
            )
        self.emptying = np.isin(self.names, list(emptied))
        # A cordoned node may be emptied, but its room is of no use for spreading.
        self.eligible = self.schedulable | (goal.mode == "pack")
        self._before = self.scales.readings(), self.scales.states(self.eligible)

    def objection(self, move: Move) -> Note | None:
        """Why a planned move should not be made, given where the earlier ones really landed."""
        verdict = self.judge(self._pod_numbers[move.namespace, move.pod])
        return verdict if isinstance(verdict, Note) else None

    def landed(self, move: Move, node: str) -> None:
        """Records where a replacement landed. An unknown new node counts as the planned one."""
        pod = self._pod_numbers[move.namespace, move.pod]
        destination = self._numbers.get(node, self._numbers[move.destination])
        self.take(Step(pod, self._numbers[move.node], destination))

    def outcomes(self) -> tuple[NodeOutcome, ...]:
        """The selected nodes, at the start and after the steps so far."""
        before, states_before = self._before
        after, states_after = self.scales.readings(), self.scales.states(self.eligible)
        for node in np.flatnonzero(self.emptying).tolist():
            if all(self.scheduler.at[pod] != node for pod in self.pods_to_drain(node)):
                states_after[node] = "emptied"
        return tuple(
            NodeOutcome(
                name=host.node.name,
                before=before[node],
                after=after[node],
                state_before=states_before[node],
                state_after=states_after[node],
            )
            for node, host in enumerate(self.hosts)
            if host.selected
        )

    @functools.cached_property
    def _pod_numbers(self) -> dict[tuple[str, str], int]:
        return {(e.pod.namespace, e.pod.name): number for number, e in enumerate(self.pods)}

    def exhausted(self) -> bool:
        return self._forecasts * max(len(self.hosts), 1000) >= EFFORT

    def pods_on(self, node: int) -> list[int]:
        """The node's original pods that are still there, the least harmful to evict first."""

        def harm(number: int) -> tuple[int, int, bool, str, str]:
            pod, traits = self.pods[number].pod, self.pods[number].traits
            qos = _QOS[traits.qos]
            return pod.spec.priority, qos, traits.prefers_to_stay, pod.namespace, pod.name

        return sorted(
            (i for i in self._pods_by_node[node] if self.scheduler.at[i] == node), key=harm
        )

    def pods_to_drain(self, node: int) -> list[int]:
        """The pods that must go for the node to be empty."""
        return [i for i in self._pods_by_node[node] if not self.pods[i].traits.stays_with_node]

    def take(self, step: Step) -> None:
        self._shift(step.pod, step.source, step.destination)
        self._count(step, 1)
        self.steps.append(step)

    def rewind(self, steps: int) -> None:
        """Takes back every step after the first `steps`."""
        while len(self.steps) > steps:
            step = self.steps.pop()
            self._shift(step.pod, step.destination, step.source)
            self._count(step, -1)

    def _shift(self, pod: int, source: int, destination: int) -> None:
        self.scheduler.move(pod, destination)
        self.scales.move(pod, source, destination)

    def _count(self, step: Step, change: int) -> None:
        self._arrivals[step.destination] += change
        for key, _ in self._allowances(step.pod):
            self._spent[key] += change

    def _allowances(self, number: int) -> Iterator[tuple[tuple[str, str], int | None]]:
        pod, goal = self.pods[number].pod, self.goal
        per_node = goal.max_per_node
        if per_node is None and goal.measure == "query":
            per_node = 1
        yield ("run", ""), goal.max_total
        yield ("node", pod.node), per_node
        yield ("namespace", pod.namespace), goal.max_per_namespace
        for budget in self.pods[number].budgets:
            yield ("budget", budget), self._budgets.get(budget, 0)

    def barred(self, number: int) -> Note | None:
        """Why the pod may not be evicted, wherever its replacement would land."""
        candidate = self.pods[number]
        if candidate.held or candidate.traits.stays_with_node:
            return candidate.held or reasons.BOUND
        for key, most in self._allowances(number):
            if most is not None and self._spent[key] >= most:
                return reasons.spent(*key, most)
        return reasons.NO_USAGE if self.scales.unweighed[number] else None

    def judge(self, pod: int) -> Step | Note:
        """Returns a step if every node that the scheduler may choose is safe, or else why not."""
        if note := self.barred(pod):
            return note
        source = int(self.scheduler.at[pod])
        roomy = self._roomy(pod)
        roomy[source] = False
        if not roomy.any():
            return reasons.TOO_BIG
        safe = roomy & self.scheduler.suitable(pod)
        if not safe.any():
            return reasons.UNSUITED
        safe = self.scheduler.keeping_affinity(pod, safe)
        self._forecasts += 1
        nodes, chances, sampled = self.scheduler.forecast(pod)
        good = safe[nodes]
        if good.any() and chances[~good].sum() <= (SAMPLING_RISK if sampled else 0):
            landings = tuple(nodes[good].tolist())
            return Step(pod, source, landings[0], landings)
        self._forecasts += 1  # a refusal is charged twice, since it must also be explained
        feared = int(nodes[~good][0]) if len(nodes) else source
        if len(nodes) and roomy[feared]:
            return reasons.DESERTS
        if note := self._misled(pod, feared, safe):
            return note
        if not len(nodes):
            return reasons.NO_FIT
        return reasons.COMES_BACK if feared == source else self._unwelcome(feared)

    def _roomy(self, pod: int) -> Mask:
        if self.goal.measure == "query":  # the pod's part in the figure is unknown
            room = self.scales.under() & (self._arrivals == 0)
        else:
            room = np.logical_and.reduce(self.scales.overshoot(pod) <= 0)
        return np.asarray(room & self._welcoming & ~self.emptying)

    def _unwelcome(self, node: int) -> Note:
        name = self.names[node]
        if not (self.hosts[node].selected and self.hosts[node].receives):
            return reasons.may_land(name, "which is not ready or not selected")
        if not self.scales.judged[node]:
            return reasons.may_land(name, "whose load is not known")
        if not self.schedulable[node]:
            return reasons.may_land(name, "which is cordoned")
        if self.emptying[node] or not self._welcoming[node]:
            return reasons.may_land(name, "which should be empty")
        return reasons.may_land(name, "which has no room for it under the threshold")

    def _misled(self, pod: int, busy: int, safe: Mask) -> Note | None:
        """Requests are to blame if they make the busy node look no fuller than the idlest."""
        scales, goal = self.scales, self.goal
        if (goal.mode, goal.measure) != ("spread", "usage") or not scales.judged[busy]:
            return None
        row = int(scales.overshoot(pod, slice(busy, busy + 1)).argmax())
        resource, loads = scales.resources[row], scales.loads[row]
        idle = int(np.where(safe, loads, np.inf).argmin())
        busier, idler = (
            reasons.Showing(self.names[each], loads[each], self.scheduler.requested(resource, each))
            for each in (busy, idle)
        )
        if safe.any() and busier.used > idler.used and busier.requested <= idler.requested:
            return reasons.wrong_requests(resource, busier, idler, busy == self.scheduler.at[pod])
        return None
