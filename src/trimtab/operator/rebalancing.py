"""The duty that rebalances."""

import time
from collections import Counter
from typing import get_args

from trimtab.base.errors import TrimtabError
from trimtab.features.rebalance.model import planning as balance
from trimtab.features.rebalance.workflow.cycle import Rebalancer
from trimtab.operator.features import Feature
from trimtab.operator.logic.findings import of_rebalancing
from trimtab.operator.policies import ClusterRuling, rebalance_settings
from trimtab.operator.state import State
from trimtab.usage.live.feed import open_feed


async def rebalance(state: State) -> None:
    feature, metrics, fence = Feature(state, "rebalance"), state.metrics, state.leadership.fence

    async def cycle(rebalancer: Rebalancer) -> None:
        started = time.monotonic()
        try:
            report = await rebalancer.cycle()
        except TrimtabError as error:
            return feature.failed(error)
        counts = Counter(node.state_before for node in report.nodes)
        for each in get_args(balance.State):
            metrics.nodes.labels(each).set(counts[each])
        metrics.evictions.inc(len(report.evictions) if report.applied else 0)
        feature.found(of_rebalancing(report), started, acts=report.applied, ok=report.complete)

    async def cycles(ruling: ClusterRuling) -> None:
        settings, live = rebalance_settings(ruling.spec), state.configuration.live
        try:
            async with open_feed(live, ["metrics-api", "kubelets"], fence) as feed:
                rebalancer = Rebalancer(feed, settings, feature.say)
                while settings.interval:
                    await cycle(rebalancer)
                    await rebalancer.meter.follow(settings.interval)
        finally:
            metrics.nodes.clear()

    await feature.follow(cycles)
