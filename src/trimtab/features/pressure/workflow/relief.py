"""One round over the nodes: read each disk, judge it, and visit those that need something."""

from collections.abc import Sequence
from fractions import Fraction

from msgspec.structs import replace

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.times import to_datetime
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Rules, Run
from trimtab.cluster.guard.nodes import NodeGuard
from trimtab.features.pressure.logic import disks, explaining, marks
from trimtab.features.pressure.logic.growth import Trends, with_growth
from trimtab.features.pressure.model import Eviction, NodeDisk, NodeWithMarks, Pressure, Settings
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.pressure.readers import read_nodes
from trimtab.features.pressure.settings import SettingsByLabels, read_node_settings
from trimtab.features.pressure.workflow.churn import Churn
from trimtab.features.pressure.workflow.visit import Means, Visit
from trimtab.usage.live.model import NodeSample
from trimtab.usage.live.sampler import Sampler

_NONE_WATCHED = Note(
    "none-watched",
    "No node has a threshold. A --qos-config must select it, and set enableRootfsPressureEviction.",
)


class Relief:
    """Keep one from round to round. What must outlive it is on the Nodes."""

    def __init__(
        self, sampler: Sampler, rules: Rules, most_tainted: Fraction, names: Sequence[str] = ()
    ) -> None:
        self._sampler, self._most_tainted, self._names = sampler, most_tainted, set(names)
        # A second replica that fills a disk cannot wait for a cool-down. The caps still hold.
        self._guard = Guard(sampler.client, replace(rules, cool_down=0))
        self._run: Run | None = None
        self._trends: dict[str, Trends] = {}
        self._churn = Churn(sampler)
        self._since: dict[str, int] = {}  # the first reading that showed the present shortfall
        self.unfinished: set[str] = set()  # nodes where a later round has more to do

    async def round(self, policy: SettingsByLabels, *, apply: bool) -> Pressure:
        return await self._round(policy, apply=apply, leaving=False)

    async def lift(self, *, leaving: bool = False) -> Pressure:
        """Takes our marks off every node with no hold, and reads no disk."""
        nothing = PressureOptions({"min_free": "0%", "min_inodes_free": "0%", "hold": "0s"})
        return await self._round(read_node_settings(nothing), apply=True, leaving=leaving)

    async def _round(self, policy: SettingsByLabels, *, apply: bool, leaving: bool) -> Pressure:
        sampler, first = self._sampler, self._run is None
        found = await read_nodes(sampler, min(self._names) if len(self._names) == 1 else "")
        found = [pair for pair in found if not self._names or pair[1].name in self._names]
        missing = sorted(self._names - {kubelet.name for _, kubelet in found})
        if missing and first:
            raise InputError(f"found no node {some_of(missing)}; check the name and --context")
        self._run = self._run or await self._guard.begin()
        node_guard = NodeGuard(sampler.client, self._run, self._most_tainted, leaving=leaving)
        means = Means(sampler, self._guard, node_guard, self._run, self._churn)
        settings = {host.name: policy(host.labels) for host, _ in found}
        watched = (kubelet for _, kubelet in found if disks.is_on(settings[kubelet.name]))
        read = await sampler.summaries(watched, disks=True)
        samples = {each.name: each for each in read.nodes}

        visits = []
        for host, _ in sorted(found, key=lambda pair: pair[1].name):
            name = host.name
            sample = samples.get(name, NodeSample(name))
            visit = self._visit(means, host, sample, settings[name], apply)
            await self._tend(visit, read.failures.get(name))
            visits.append(visit)
        self._remember(visits)
        notes = [Note("no-node", f"There is no node {some_of(missing)}.")] if missing else []
        if settings and not any(map(disks.is_on, settings.values())):
            notes.append(_NONE_WATCHED)
        evictions: list[Eviction] = [each for visit in visits for each in visit.evictions]
        return Pressure(
            time=to_datetime(sampler.now()),
            applied=apply,
            complete=not missing and all(each.complete for each in visits),
            notes=tuple(notes),
            nodes=tuple(each.report() for each in visits),
            evictions=tuple(evictions),
        )

    def _visit(
        self, means: Means, host: NodeWithMarks, sample: NodeSample, settings: Settings, apply: bool
    ) -> Visit:
        uid = host.uid
        node: NodeDisk = disks.judge(sample, settings, self._sampler.now())
        node, self._trends[uid] = with_growth(node, self._trends.get(uid, {}))
        if node.verdict in ("pressure", "ok"):
            self._churn.observe(node)
        if node.verdict == "pressure":
            self._since.setdefault(uid, max(disks.times_of(sample)))
        visit = Visit(means, host, sample, node, settings, apply and not settings.dry_run)
        if apply and settings.dry_run and (node.verdict == "pressure" or marks.is_tainted(host)):
            visit.notes.append(explaining.DRY_RUN)
        return visit

    async def _tend(self, visit: Visit, failure: str | None) -> None:
        """What is not known changes nothing: no pod goes, and no taint is set or lifted."""
        try:
            if failure:
                visit.fail(Note("node-not-read", f"Could not read it: {failure}."))
            elif visit.node.verdict in ("stale", "unknown"):
                visit.fail(explaining.unjudged(visit.node, self._sampler.now()))
            elif visit.node.verdict == "pressure":
                await visit.relieve(self._since[visit.host.uid])
            else:
                await visit.release()
        except SourceError as error:
            visit.fail(Note("not-tended", f"Could not go on: {error}."))

    def _remember(self, visits: Sequence[Visit]) -> None:
        self._trends = {v.host.uid: self._trends[v.host.uid] for v in visits}
        self._churn.keep({v.node.name for v in visits})
        short = (v for v in visits if v.node.verdict == "pressure" and not v.awaits_eviction)
        self._since = {v.host.uid: self._since[v.host.uid] for v in short}
        self.unfinished &= {v.node.name for v in visits if v.awaits_eviction and not v.evictions}
        self.unfinished |= {v.node.name for v in visits if v.has_more}
