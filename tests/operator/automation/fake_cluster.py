"""Runs the work queue on a fake cluster, because a real one cannot skip hours of time."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from tests.operator.automation.world import World, forecast_of
from tests.support.builders import NOW
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.model import Outcome, Result
from trimtab.k8s.crds.policies import CustomResourceMetadata, PolicyObject
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.operator.automation.reconciler import ReconcileContext
from trimtab.operator.automation.work_queue import WorkQueue
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.policies import Policies


class FakeCluster:
    """Has one World in each namespace, whose policy, status and steps the work queue handles."""

    def __init__(self, monkeypatch, count=1, template="1 1Gi", **automation):
        self.now, self.worlds = NOW, {f"team-{n}": World(template) for n in range(count)}
        self.world, self.stored, self.calls = self.worlds["team-0"], {}, Counter()
        self.outcome = self.give_back_outcome = Outcome.DONE  # no cap or pause stops a give-back
        self.eviction_events, self.warnings = (), []
        self.vpas, self.paused, self.refuses = {}, False, lambda step: None
        monkeypatch.setattr("trimtab.operator.automation.pauses._paused_among", self._paused_among)
        for module in ("work_queue", "reconciler"):
            monkeypatch.setattr(f"trimtab.operator.automation.{module}.now", lambda: self.now)
        self.set_policy(mode="InPlace", automation=automation)
        self.change_leader()

    def set_policy(self, cluster=None, allowed=("automation",), /, **spec):
        own = (
            PolicyObject(CustomResourceMetadata("own", name), spec) for name in self.worlds if spec
        )
        self.policies = Policies(
            cluster and PolicyObject(CustomResourceMetadata("default"), cluster), own, allowed
        )

    def change_leader(self):
        forecasts = SimpleNamespace(
            counted={}, of=lambda name: self.worlds[name.namespace].forecasts
        )
        published = SimpleNamespace(get=lambda n, _: self._published(n), within=self._within)
        state = SimpleNamespace(policies=lambda: self.policies, history_loaded=True)  # a State
        state.cluster_cache, state.published, state.forecasts = self, published, forecasts
        vpas = SimpleNamespace(within=lambda _: self.vpas)
        self.context = ReconcileContext(None, self, self, self, *[lambda *_: None] * 2)
        self.queue = WorkQueue(state, vpas, self.context)

    def sizing_pass(self, seen, after=0, **more):
        self.now += after
        for world in self.worlds.values():
            world.forecasts = {"app": forecast_of(seen, world.template, self.now, **more)}
        return self.run()

    def run(self, after=0):
        """Drains the queue, and returns the number of reconciles, reads, writes and steps."""

        async def work():
            while await self.queue.reconcile_next():
                self.calls["reconciles"] += 1

        self.now, self.calls = self.now + after, Counter()
        self.queue.add_changed(self.worlds)
        self.queue.add_due()
        asyncio.run(work())
        return self.calls

    def _published(self, namespace):
        return SimpleNamespace(uid=namespace, automation=self.stored.get(namespace, b""))

    def _within(self, namespace):
        return {recommendation_name(self.world.template.key): self._published(namespace)}

    # These stand in for the cluster cache, the reader, the publisher and the guard.

    def namespace(self, name):
        return Namespace(name, (replace(self.worlds[name].inputs().workload, namespace=name),))

    def snapshot(self):
        return Snapshot(())

    async def _paused_among(self, client, namespaces):
        return set(namespaces if self.paused else ())

    async def read_workloads(self, namespace, workloads):
        self.calls["reads"] += 1
        self._read = self.worlds[namespace.name]
        return {workloads[0].key: self._read.live_workload()}

    async def with_eviction_events(self, live):
        return replace(live, evictions=self.eviction_events)

    async def set_automation(self, namespace, name, uid, status):
        self.calls["writes"] += 1
        self.stored[namespace] = msgspec.json.encode(status) if status else b""

    async def warn(self, namespace, name, uid, note, time):
        self.warnings.append(note)

    async def adjust(self, steps, urgency):
        self.calls["steps"] += len(steps)
        self._read.now = self.now
        outcome = self.give_back_outcome if urgency == "give-back" else self.outcome
        results = [Result(s, self.refuses(s) or outcome, retry_after=MINUTE) for s in steps]
        for result in (each for each in results if each.outcome == Outcome.DONE):
            self._read.make(result.step)
        return results
