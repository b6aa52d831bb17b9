"""Reads the live objects that a plan is made from, and makes it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.apply.logic.desired import Intent, Name, Wish
from trimtab.features.apply.logic.plans import Scene, can_act, concerns, plan_namespace, to_measure
from trimtab.features.apply.model.status import LiveWorkload, OtherControllers
from trimtab.features.apply.readers.memory import memory_in_use
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.apply.workflow.request import Order
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Owner, Workload

_FRESH_SECONDS = 10


class Place(NamedTuple):
    """A namespace, as it was listed."""

    namespace: Namespace
    workloads: dict[Owner, Workload]
    nodes: NodeSizes
    company: OtherControllers
    listed: float


class Planned(NamedTuple):
    intent: Intent
    standing: LiveWorkload | None  # before the change


class Survey:
    """A workload and its pods are read afresh each time. What surrounds them is kept briefly."""

    def __init__(self, client: Client, order: Order) -> None:
        self._client, self._terms = client, order.terms
        label = order.report.settings.get("group_jobs_by")
        self._job_label = label if isinstance(label, str) else None
        self._places: dict[str, Place] = {}
        self._listing = asyncio.Lock()
        self.reader = LiveWorkloadReader(client)

    async def refresh(self, namespaces: Iterable[str]) -> None:
        async with self._listing:
            oldest = time.monotonic() - _FRESH_SECONDS
            fresh = {name for name, place in self._places.items() if place.listed > oldest}
            stale = sorted(set(namespaces) - fresh)
            names = await self.reader.existing(stale)
            snapshot = Snapshot(())
            if names:
                snapshot = await read_snapshot(self._client, names, self._job_label)
            companies = await together(*map(self.reader.other_controllers, snapshot.namespaces))
            for name in stale:  # only now, since others look workloads up meanwhile
                self._places.pop(name, None)
            nodes, now = NodeSizes(snapshot), time.monotonic()
            for each, company in zip(snapshot.namespaces, companies, strict=True):
                workloads = {workload.key: workload for workload in each.workloads}
                self._places[each.name] = Place(each, workloads, nodes, company, now)

    def workload(self, name: Name) -> Workload | None:
        place = self._places.get(name.namespace)
        return place.workloads.get(name.key) if place else None

    def namespace(self, name: str) -> Namespace:
        place = self._places.get(name)
        return place.namespace if place else Namespace(name, ())

    async def plan(self, wishes: Sequence[Wish]) -> list[Planned]:
        """In the order of `wishes`, less those that there is nothing to say about."""
        groups = defaultdict(list)
        for wish in wishes:
            groups[wish.name.namespace].append(wish)
        found = await together(*(self._plan(*group) for group in groups.items()))
        by_name = {each.intent.name: each for planned in found for each in planned}
        return [by_name[wish.name] for wish in wishes if wish.name in by_name]

    async def _plan(self, name: str, wishes: Sequence[Wish]) -> list[Planned]:
        terms = self._terms
        place = self._places.get(name) or _nowhere(name)
        workloads = [
            workload
            for wish in wishes
            if (workload := place.workloads.get(wish.name.key))
            and concerns(wish, workload, terms)
            and can_act(workload, terms)
        ]
        standings = await self.reader.read_workloads(place.namespace, workloads)
        shrinking = {
            pod.name: pod.node
            for wish in wishes
            if terms.mode == "in-place" and (standing := standings.get(wish.name.key))
            for pod in to_measure(wish, standing)
        }
        memory = await memory_in_use(self._client, name, shrinking)
        scene = Scene(place.namespace, place.nodes, place.company, standings, memory)
        intents = plan_namespace(wishes, scene, terms)
        return [Planned(each, standings.get(each.name.key)) for each in intents]


def _nowhere(name: str) -> Place:
    return Place(Namespace(name, ()), {}, NodeSizes(Snapshot(())), OtherControllers(), 0)
