"""Runs rounds of `pressure` over the nodes, and removes its marks when it stops."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial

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
from trimtab.features.pressure.logic import disks, marks
from trimtab.features.pressure.logic.replacements import past_evictions
from trimtab.features.pressure.model import NodeWithMarks, Pressure, PressureSettings
from trimtab.features.pressure.readers import read_nodes
from trimtab.features.pressure.settings import SettingsByLabels
from trimtab.features.pressure.workflow.marker import TAINT_LIFTED, NodeMarker
from trimtab.features.pressure.workflow.reconciler import (
    FreedSpaceTracker,
    NodeReconciler,
    RoundContext,
)
from trimtab.k8s.rbac import Permission
from trimtab.k8s.workloads import NODE_NAME
from trimtab.usage.live.model import Kubelet, NodeSample
from trimtab.usage.live.sampler import Sampler, Sampling

_NONE_ENABLED = Note(
    "none-watched",
    "No node has a threshold. A --qos-config must select it, and set enableRootfsPressureEviction.",
)


class PressureController:
    """Reads and judges every node's disk, and reconciles each node, once for each `round`.

    Keep one instance from round to round. State that must survive a restart is on the Nodes.
    Only a controller that is `watching` sets taints, since it has later rounds to lift them in.
    """

    def __init__(
        self,
        sampler: Sampler,
        rules: Rules,
        most_tainted: Fraction,
        names: Sequence[str] = (),
        *,
        watching: bool = True,
    ) -> None:
        self._watching = watching
        self._sampler, self._most_tainted, self._names = sampler, most_tainted, set(names)
        # A second replica that fills a disk cannot wait for a cool-down. Rate limits still apply.
        self._guard = Guard(sampler.client, replace(rules, cool_down=0))
        self._run: Run | None = None
        self._trends: dict[str, disks.Trends] = {}
        self._freed = FreedSpaceTracker(sampler)
        self._since: dict[str, int] = {}  # by node UID, when a reading first showed the shortfall
        self.unfinished: set[str] = set()  # nodes where a later round has more to do
        self.tended: set[str] = set()  # nodes that this watch acts on, and so may have tainted

    async def lift(
        self, names: Collection[str] | None = None, *, forget: bool = False, leaving: bool = False
    ) -> list[NodeMarker]:
        """Removes our taint and condition from the named nodes, or from all, without reading disks.

        With `forget`, no awaited eviction is remembered. With `leaving`, no past one is either.
        """
        guard, markers = self._node_guard(await self._begin()), []
        for node, _ in await self._nodes():
            if names is None or node.name in names:
                markers.append(marker := NodeMarker(guard, node, apply=True))
                await marker.unmark(forget=forget)
                if leaving:
                    await marker.remember((), removing=True)
        return markers

    async def _nodes(self) -> list[tuple[NodeWithMarks, Kubelet]]:
        found = await read_nodes(self._sampler, min(self._names) if len(self._names) == 1 else "")
        return [pair for pair in found if not self._names or pair[1].name in self._names]

    async def _begin(self) -> Run:
        self._run = self._run or await self._guard.begin()
        return self._run

    def _node_guard(self, run: Run) -> NodeGuard:
        return NodeGuard(self._sampler.client, run, self._most_tainted)

    async def round(self, settings_for: SettingsByLabels, *, apply: bool) -> Pressure:
        """Reconciles every node once."""
        sampler, first = self._sampler, self._run is None
        found = await self._nodes()
        missing = sorted(self._names - {kubelet.name for _, kubelet in found})
        if missing and first:
            raise InputError(f"found no node {some_of(missing)}; check the name and --context")
        settings = {n.name: settings_for({**n.labels, NODE_NAME: n.name}) for n, _ in found}
        if await self._lift_where_not_acting([node for node, _ in found], settings, apply):
            found = [pair for pair in await self._nodes() if pair[1].name in settings]
        run = await self._begin()
        past = [each for node, _ in found for each in past_evictions(node, sampler.now())]
        context = RoundContext(
            sampler, self._guard, self._node_guard(run), run, self._freed, past, self._watching
        )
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
        notes += dict.fromkeys(note for each in settings.values() for note in each.notes)
        return Pressure(
            time=to_datetime(sampler.now()),
            applied=apply,
            complete=not missing and all(each.complete for each in reconcilers),
            notes=tuple(notes),
            nodes=tuple(each.report() for each in reconcilers),
            evictions=tuple(e for each in reconcilers for e in each.evictions),
        )

    async def _lift_where_not_acting(
        self, nodes: Sequence[NodeWithMarks], settings: Mapping[str, PressureSettings], apply: bool
    ) -> bool:
        """Lifts the taints that a dry run or a bad file would strand, and tells if it tried to."""
        acting = {name for name in settings if apply and not settings[name].dry_run}
        dropped = (self.tended & settings.keys()) - acting
        for node in (each for each in nodes if apply and each.name not in acting):
            with suppress(SourceError):  # the node's reconciler reports a damaged annotation
                state, now = marks.state_of(node), self._sampler.now()
                if state and marks.is_marked(node, state) and not marks.is_watched(state, now):
                    dropped.add(node.name)
        markers = await self.lift(dropped) if dropped else []
        self.tended &= acting | {m.node.name for m in markers if m.raced or not m.complete}
        if self._watching:
            self.tended |= {name for name in acting if disks.is_on(settings[name])}
        return bool(dropped)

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
            self._since.setdefault(uid, max(disks.times_of(sample, disk.filesystem)))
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
    """Removes our marks from all nodes. With `leaving`, the record of past evictions goes too."""
    async with Sampler(client, Sampling()) as sampler:
        relief = PressureController(sampler, Rules(), Fraction(0))
        await lift_surely(partial(relief.lift, forget=True, leaving=leaving), say)


async def lift_surely(
    lift: Callable[[], Awaitable[list[NodeMarker]]], say: Callable[[str], None]
) -> None:
    """Calls `lift` again while it loses races for Nodes, and raises SourceError if marks remain."""
    for attempt in range(_TRIES):
        await asyncio.sleep(attempt)
        markers = await lift()
        notes = [(each.node.name, note) for each in markers for note in each.notes]
        for node in (node for node, note in notes if note.code == TAINT_LIFTED):
            say(f"lifted the taint from {node}")
        remaining = {node: note.message for node, note in notes if note.code != TAINT_LIFTED}
        if not remaining:
            return
    raise SourceError(f"marks remain on {some_of(sorted(remaining))}: {remaining[min(remaining)]}")
