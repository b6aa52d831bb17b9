"""The operator's loop over many workloads, on a cluster that is played here, with its own clock."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from tests.operator.automation.world import World, outlook_of
from tests.support.builders import NOW
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.plan import Outcome, Result
from trimtab.k8s.crds.policies import Metadata, PolicyObject
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.operator.automation.reconciler import Crew
from trimtab.operator.automation.work_queue import Fleet, View
from trimtab.operator.logic.advice import name_of
from trimtab.operator.policies import Policies


class Played:
    """Each namespace has one World. Its policy, status and steps are the loop's here."""

    def __init__(self, monkeypatch, count=1, template="1 1Gi", **automation):
        self.now, self.worlds = NOW, {f"team-{n}": World(template) for n in range(count)}
        self.world, self.stored, self.calls = self.worlds["team-0"], {}, Counter()
        self.outcome, self.vpas = Outcome.DONE, {}
        for module in ("work_queue", "reconciler"):
            monkeypatch.setattr(f"trimtab.operator.automation.{module}.now", lambda: self.now)
        self.rule(mode="InPlace", automation=automation)
        self.take_over()

    def rule(self, **spec):
        own = (PolicyObject(Metadata("own", name), spec) for name in self.worlds if spec)
        self.policies = Policies(None, own, ["automation"])

    def take_over(self):
        outlooks = SimpleNamespace(counted={}, of=lambda name: self.worlds[name.namespace].outlooks)
        published = SimpleNamespace(get=lambda n, _: self._published(n), within=self._within)
        resizers = SimpleNamespace(within=lambda _: self.vpas)
        view = View(self, lambda: self.policies, published, resizers, outlooks, lambda: True)
        self.fleet = Fleet(view, Crew(None, self, self, self, *[lambda *_: None] * 2))

    def see(self, seen, after=0, **more):
        self.now += after
        for world in self.worlds.values():
            world.outlooks = {"app": outlook_of(seen, world.template, self.now, **more)}
        return self.run()

    def run(self, after=0):
        """Until nothing waits. Gives the number of turns, reads, writes and steps."""

        async def work():
            while await self.fleet.take_turn():
                self.calls["turns"] += 1

        self.now, self.calls = self.now + after, Counter()
        self.fleet.notice(self.worlds)
        self.fleet.wake()
        asyncio.run(work())
        return self.calls

    def _published(self, namespace):
        return SimpleNamespace(uid=namespace, automation=self.stored.get(namespace, b""))

    def _within(self, namespace):
        return {name_of(self.world.template.key): self._published(namespace)}

    # What the loop calls, of the mirror, the reader, the publisher and the guard:

    def namespace(self, name):
        return Namespace(name, (replace(self.worlds[name].case().workload, namespace=name),))

    def snapshot(self):
        return Snapshot(())

    async def read_workloads(self, namespace, workloads):
        self.calls["reads"] += 1
        self._read = self.worlds[namespace.name]
        return {workloads[0].key: self._read.standing()}

    async def set_automation(self, namespace, name, uid, status):
        self.calls["writes"] += 1
        self.stored[namespace] = msgspec.json.encode(status) if status else b""

    async def adjust(self, steps, haste):
        self.calls["steps"] += len(steps)
        self._read.now = self.now
        for step in steps if self.outcome == Outcome.DONE else ():
            self._read.make(step)
        return [Result(step, self.outcome, retry_after=MINUTE) for step in steps]
