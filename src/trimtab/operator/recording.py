"""Holds the controller that records usage while there is no Prometheus. A standby runs it too."""

import asyncio
from functools import partial

from trimtab.base.errors import SourceError
from trimtab.base.tasks import together
from trimtab.features.record.workflow import keep_recording
from trimtab.operator.controllers import run_while, wait_until
from trimtab.operator.logs import log
from trimtab.operator.state import OperatorState

_SECONDS_BETWEEN_SEARCHES = 60


async def record(state: OperatorState) -> None:
    sizer, source = state.configuration.sizer(), ""

    async def find_source() -> None:
        nonlocal source
        while True:
            if (found := await sizer.source(state.cluster_cache.snapshot())) != source:
                source = found
                state.metrics.source.clear()
                state.metrics.source.labels(source).set(1)
                log("source", f"the source of history is {source}", "info", source=source)
            await asyncio.sleep(_SECONDS_BETWEEN_SEARCHES)

    def count_run(error: SourceError | None) -> None:
        state.metrics.record_run("recording", ok=not error)

    async def record_while_needed() -> None:
        say = partial(log, "recording", duty="recording")
        while True:
            await wait_until(lambda: source == "recording")
            recording = keep_recording(state.configuration.live, say, on_round=count_run)
            await run_while(lambda: source == "recording", recording)

    await together(find_source(), record_while_needed())
