"""The duty that relieves full disks, and lifts its taints once it is told to stop."""

import asyncio
import time

from trimtab.base.errors import TrimtabError
from trimtab.features.pressure.output.metrics import Metrics
from trimtab.features.pressure.settings import max_tainted_share, read_node_settings
from trimtab.features.pressure.workflow.release import lift_marks
from trimtab.features.pressure.workflow.relief import Relief
from trimtab.operator.features import Feature
from trimtab.operator.logic.findings import of_pressure
from trimtab.operator.policies import ClusterRuling, pressure_options
from trimtab.operator.state import State
from trimtab.usage.live.feed import open_feed
from trimtab.usage.live.schedule import ticks

_SECONDS_BETWEEN_LIFTS = 30


async def relieve(state: State) -> None:
    feature, fence = Feature(state, "pressure"), state.leadership.fence

    async def rounds(ruling: ClusterRuling) -> None:
        options, acts = pressure_options(ruling.spec.pressure), ruling.spec.pressure.mode == "Act"
        state.metrics.registry.register(metrics := Metrics())
        try:
            async with open_feed(state.configuration.live, ["kubelets"], fence) as feed:
                relief = Relief(feed.sampler, ruling.rules, max_tainted_share(options))
                async for _ in ticks(options.refresh):
                    started = time.monotonic()
                    try:
                        result = await relief.round(read_node_settings(options), apply=acts)
                    except TrimtabError as error:
                        feature.failed(error)
                    else:
                        metrics.observe(result)
                        feature.found(of_pressure(result), started, acts=acts, ok=result.complete)
        finally:
            state.metrics.registry.unregister(metrics)

    async def lift(ruling: ClusterRuling) -> None:
        while "pressure" in state.configuration.allowed:
            try:
                async with state.client() as client:
                    return await lift_marks(client, feature.say, leaving=False)
            except TrimtabError as error:
                feature.failed(error)
                await asyncio.sleep(_SECONDS_BETWEEN_LIFTS)

    await feature.follow(rounds, lift)
