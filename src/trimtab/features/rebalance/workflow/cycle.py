"""Runs one cycle of `rebalance`, or with --watch one cycle after another."""

from collections.abc import Callable

from msgspec.structs import replace

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.base.tasks import run
from trimtab.base.times import DAY, MINUTE, format_duration, to_datetime
from trimtab.cluster.guard.model import Outcome, Refusal, Result
from trimtab.cluster.guard.moves import MoveLog
from trimtab.cluster.lookups import if_forbidden
from trimtab.features.rebalance.model import RebalanceReport
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.rebalance.readers.cluster import NEEDS_WHOLE_CLUSTER, read_cluster
from trimtab.features.rebalance.settings import RebalanceSettings, read_settings
from trimtab.features.rebalance.workflow.evicting import EvictionGuards, Mover, Say, begin
from trimtab.features.rebalance.workflow.meter import Meter
from trimtab.features.rebalance.workflow.proposal import Proposer, RebalanceProposal
from trimtab.usage.live.feed import Feed, open_feed

# These refusals tend to last, so later cycles try other workloads for a while.
_LASTING = (Outcome.NOT_ADMITTED, Outcome.NO_ROOM, Outcome.REJECTED)
_RETRY_AFTER = 10 * MINUTE


def rebalance(
    options: RebalanceOptions, show: Callable[[RebalanceReport], bool], say: Say = lambda text: None
) -> RebalanceReport:
    """Runs one cycle, or with --watch more while `show` returns True. Returns the last report."""
    return run(_rebalance(read_settings(options), show, say))


async def _rebalance(
    settings: RebalanceSettings, show: Callable[[RebalanceReport], bool], say: Say
) -> RebalanceReport:
    async with open_feed(settings.options, ["metrics-api", "kubelets"]) as feed:
        rebalancer = Rebalancer(feed, settings, say)
        report = await rebalancer.cycle()
        going = show(report)
        while going and settings.interval:
            await rebalancer.meter.follow(settings.interval)
            try:
                report = await rebalancer.cycle()
            except (SourceError, InputError) as error:
                say(f"this cycle failed: {error}")
            else:
                going = show(report)
    return report


class Rebalancer:
    """Runs rebalance cycles. Reuse one instance, since it keeps average usage and past refusals."""

    def __init__(self, feed: Feed, settings: RebalanceSettings, say: Say) -> None:
        self._feed, self._settings, self._say = feed, settings, say
        self._guards: EvictionGuards | None = None
        self._refused: list[tuple[int, Result]] = []  # each with the time of its next try
        self.meter = Meter(feed)

    async def cycle(self) -> RebalanceReport:
        """Plans evictions, makes them if --apply is given, and returns the report."""
        if not self._settings.policy.strategies:
            return self._empty_report()
        settings, proposal = self._settings, await self._propose()
        acts = settings.apply and proposal.plan.moves
        if acts and proposal.goal.measure == "usage" and settings.smooth:
            self._say(f"averaging usage for {format_duration(settings.smooth)} before any eviction")
            sources = {move.node for move in proposal.plan.moves}
            halfway = self._feed.sampler.now() + settings.smooth // 2
            del proposal  # a large cluster is kept in memory only once
            await self.meter.follow(settings.smooth)
            await self.meter.catch_up(
                sources, halfway
            )  # older readings may show pods that had left
            proposal = await self._propose()
        report = self._report(proposal)
        if not (settings.apply and proposal.plan.moves):
            return report
        mover = Mover(self._feed.sampler, settings, proposal, self._say)
        await mover.carry_out(await self._todays_guards())
        self._remember(mover.refusals)
        deviations = mover.notes()
        whys = {each.name: each.why for each in report.nodes}
        return replace(
            report,
            complete=report.complete and not deviations,
            nodes=tuple(replace(each, why=whys[each.name]) for each in mover.simulation.outcomes()),
            evictions=tuple(mover.evictions),
            skipped=(*mover.skipped, *report.skipped),
            notes=(*report.notes, *deviations),
        )

    def _remember(self, refusals: list[Result]) -> None:
        until = self._feed.sampler.now() + _RETRY_AFTER
        self._refused += [(until, each) for each in refusals if each.outcome in _LASTING]

    def _refused_lately(self) -> list[Result]:
        now = self._feed.sampler.now()
        self._refused = [(until, each) for until, each in self._refused if now < until]
        return [each for _, each in self._refused]

    async def _todays_guards(self) -> EvictionGuards:
        """Returns the eviction guards. A day's cycles share a run, as `undo` keeps few runs."""
        if not self._guards or self._feed.sampler.now() > self._guards.run.started + DAY:
            self._guards = await begin(self._feed.sampler.client, self._settings.rules)
        return self._guards

    async def _propose(self) -> RebalanceProposal:
        """Returns the plan of the first strategy that has moves, or else the first strategy's."""
        settings, client, notes = self._settings, self._feed.sampler.client, []
        with if_forbidden(NEEDS_WHOLE_CLUSTER):
            await self._feed.sampler.node_identities()  # sets its clock by the API server's
        try:
            past = await MoveLog(client).read()
        except Refusal as refusal:
            if settings.apply or refusal.outcome != Outcome.FORBIDDEN:
                raise SourceError(refusal.message) from None
            past = ()
            notes.append(Note("skipped-check", f"Earlier moves are unknown: {refusal.message}."))
        snapshot = await read_cluster(client, settings.policy.grace_seconds)
        proposer = Proposer(
            self._feed, self.meter, settings, snapshot, past, self._refused_lately()
        )
        first = None
        for strategy in settings.policy.strategies:
            proposal = await proposer.propose(strategy)
            self._remember(proposal.refusals)
            proposal.notes.extend(notes)
            if proposal.plan.moves:
                return proposal
            first = first or proposal
        return first or proposal

    def _empty_report(self) -> RebalanceReport:
        """Returns the report of a DeschedulerPolicy that enables no plugin that we run."""
        return RebalanceReport(
            time=to_datetime(self._feed.sampler.now()),
            mode="spread",
            measure="requests",
            applied=self._settings.apply,
            complete=True,
            low={},
            high={},
            nodes=(),
            evictions=(),
            skipped=(),
            notes=self._settings.policy.notes,
        )

    def _report(self, proposal: RebalanceProposal) -> RebalanceReport:
        plan = proposal.plan
        return RebalanceReport(
            time=to_datetime(self._feed.sampler.now()),
            mode=proposal.goal.mode,
            measure=proposal.goal.measure,
            applied=self._settings.apply,
            complete=proposal.complete,
            low=plan.low,
            high=plan.high,
            nodes=plan.nodes,
            evictions=plan.moves,
            skipped=plan.skipped,
            notes=(*self._settings.policy.notes, *proposal.notes, *plan.notes),
        )
