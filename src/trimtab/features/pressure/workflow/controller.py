"""Runs rounds of `pressure` over the nodes, and removes its marks when the operator stops."""

import asyncio
from collections.abc import Callable, Sequence
from fractions import Fraction

from msgspec.structs import replace

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.leadership import take_over_lease
from trimtab.cluster.guard.model import Rules, Run
from trimtab.cluster.guard.nodes import NodeGuard
from trimtab.cluster.permissions import Reviewer
from trimtab.features.pressure.logic import disks
from trimtab.features.pressure.model import NodeWithMarks, Pressure, PressureSettings
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.pressure.readers import read_nodes
from trimtab.features.pressure.settings import SettingsByLabels, read_node_settings
from trimtab.features.pressure.workflow.reconciler import (
    FOREIGN_TAINT,
    FreedSpaceTracker,
    NodeReconciler,
    RoundContext,
)
from trimtab.k8s.rbac import Permission
from trimtab.usage.live.model import NodeSample
from trimtab.usage.live.sampler import Sampler, Sampling

_NONE_ENABLED = Note(
    "none-watched",
    "No node has a threshold. A --qos-config must select it, and set enableRootfsPressureEviction.",
)


class PressureController:
    """Reads and judges every node's disk, and reconciles each node, once for each `round`.

    Keep one instance from round to round. State that must survive a restart is on the Nodes.
    """

    def __init__(
        self, sampler: Sampler, rules: Rules, most_tainted: Fraction, names: Sequence[str] = ()
    ) -> None:
        self._sampler, self._most_tainted, self._names = sampler, most_tainted, set(names)
        # A second replica that fills a disk cannot wait for a cool-down. Rate limits still apply.
        self._guard = Guard(sampler.client, replace(rules, cool_down=0))
        self._run: Run | None = None
        self._trends: dict[str, disks.Trends] = {}
        self._freed = FreedSpaceTracker(sampler)
        self._since: dict[str, int] = {}  # by node UID, when a reading first showed the shortfall
        self.unfinished: set[str] = set()  # nodes where a later round has more to do

    async def lift(self, *, leaving: bool = False) -> Pressure:
        """Removes our taint, condition and annotation from every node, without reading disks."""
        nothing = PressureOptions({"min_free": "0%", "min_inodes_free": "0%", "hold": "0s"})
        return await self.round(read_node_settings(nothing), apply=True, leaving=leaving)

    async def round(
        self, settings_for: SettingsByLabels, *, apply: bool, leaving: bool = False
    ) -> Pressure:
        """Reconciles every node once. With `leaving`, no pause or opt-out keeps our marks."""
        sampler, first = self._sampler, self._run is None
        found = await read_nodes(sampler, min(self._names) if len(self._names) == 1 else "")
        found = [pair for pair in found if not self._names or pair[1].name in self._names]
        missing = sorted(self._names - {kubelet.name for _, kubelet in found})
        if missing and first:
            raise InputError(f"found no node {some_of(missing)}; check the name and --context")
        self._run = self._run or await self._guard.begin()
        node_guard = NodeGuard(sampler.client, self._run, self._most_tainted, leaving=leaving)
        context = RoundContext(sampler, self._guard, node_guard, self._run, self._freed)
        settings = {node.name: settings_for(node.labels) for node, _ in found}
        enabled = (kubelet for _, kubelet in found if disks.is_on(settings[kubelet.name]))
        read = await sampler.summaries(enabled, disks=True)
        samples = {each.name: each for each in read.nodes}

        reconcilers = []
        for node, _ in sorted(found, key=lambda pair: pair[1].name):
            name = node.name
            sample = samples.get(name, NodeSample(name))
            reconciler = self._reconciler_for(context, node, sample, settings[name], apply)
            await reconciler.reconcile(read.failures.get(name), self._since.get(node.uid, 0))
            reconcilers.append(reconciler)
        self._remember(reconcilers)
        notes = [Note("no-node", f"There is no node {some_of(missing)}.")] if missing else []
        if settings and not any(map(disks.is_on, settings.values())):
            notes.append(_NONE_ENABLED)
        return Pressure(
            time=to_datetime(sampler.now()),
            applied=apply,
            complete=not missing and all(each.complete for each in reconcilers),
            notes=tuple(notes),
            nodes=tuple(each.report() for each in reconcilers),
            evictions=tuple(e for each in reconcilers for e in each.evictions),
        )

    def _reconciler_for(
        self,
        context: RoundContext,
        node: NodeWithMarks,
        sample: NodeSample,
        settings: PressureSettings,
        apply: bool,
    ) -> NodeReconciler:
        uid = node.uid
        disk = disks.judge(sample, settings, self._sampler.now())
        disk, self._trends[uid] = disks.with_growth(disk, self._trends.get(uid, {}))
        if disk.verdict in ("pressure", "ok"):
            self._freed.observe(disk)
        if disk.verdict == "pressure":
            self._since.setdefault(uid, max(disks.times_of(sample)))
        return NodeReconciler(context, node, sample, disk, settings, apply)

    def _remember(self, reconcilers: Sequence[NodeReconciler]) -> None:
        """Keeps each node's trends and pending work for the next round, and drops gone nodes."""
        self._trends = {r.node.uid: self._trends[r.node.uid] for r in reconcilers}
        self._freed.keep_only({r.disk.name for r in reconcilers})
        short = (r for r in reconcilers if r.disk.verdict == "pressure" and not r.awaits_eviction)
        self._since = {r.node.uid: self._since[r.node.uid] for r in short}
        waiting = (r for r in reconcilers if r.awaits_eviction and not r.evictions)
        self.unfinished &= {r.disk.name for r in waiting}
        self.unfinished |= {r.disk.name for r in reconcilers if r.has_more}


_TRIES = 5


async def release(access: Access, lease: tuple[str, str], say: Callable[[str], None]) -> None:
    """Stops the operator by taking its Lease, then removes the marks (`operator release`)."""
    async with Client(access) as client:
        # We run with the operator's permissions: if we may not taint, it cannot have either.
        may_taint = await Reviewer(client).allows(Permission("patch", "nodes", "taints"))
        if may_taint and (seconds := await take_over_lease(client, *lease)):
            say(f"took the Lease; waiting {seconds}s for its holder to stop")
            await asyncio.sleep(seconds)
        await lift_marks(client, say, leaving=True)


async def lift_marks(client: Client, say: Callable[[str], None], *, leaving: bool) -> None:
    """Removes our taint, condition and annotation from all nodes, or raises SourceError."""
    async with Sampler(client, Sampling()) as sampler:
        relief = PressureController(sampler, Rules(), Fraction(0))
        for attempt in range(_TRIES):
            await asyncio.sleep(attempt)
            result = await relief.lift(leaving=leaving)
            notes = [(node.name, note) for node in result.nodes for note in node.notes]
            for node in (node for node, note in notes if note.code == "taint-lifted"):
                say(f"lifted the taint from {node}")
            remaining = {
                node: note.message
                for node, note in notes
                if note.code not in ("taint-lifted", FOREIGN_TAINT.code)
            }
            if not remaining:
                return
    raise SourceError(f"marks remain on {some_of(sorted(remaining))}: {remaining[min(remaining)]}")
