"""Waits for an undone template to reach its pods, before their HPA gets its old target back.

A Utilization target is a share of what the live pods request. Over pods that still have the run's
requests, it would scale at the wrong load.
"""

import asyncio
import time
from collections.abc import Callable

from trimtab.cluster.guard.inspection import Inspection
from trimtab.cluster.guard.logic.runs import has_requests_of, is_conversion
from trimtab.cluster.guard.model import Refusal, Run
from trimtab.cluster.guard.plan import Outcome, Ref, Step

_WAIT_SECONDS = 600  # for all of a run's workloads, which roll side by side
_POLL_SECONDS = 2


class Turnover:
    def __init__(self, inspection: Inspection, run: Run, waiting: Callable[[Ref], None]) -> None:
        self._inspection, self._run, self._waiting = inspection, run, waiting
        self._deadline = time.monotonic() + _WAIT_SECONDS

    async def wait_for(self, workload: Ref) -> None:
        for step in (each.step for each in self._run.records):
            if step.workload == workload and step.action == "patch" and await self._lags(step):
                await self._wait_out(step)

    async def _wait_out(self, patch: Step) -> None:
        if patch.impact == "restart":  # otherwise nothing is replacing its pods
            self._waiting(patch.workload)
            while time.monotonic() < self._deadline:
                await asyncio.sleep(_POLL_SECONDS)
                if not await self._lags(patch):
                    return
        message = "some pods still have the run's requests; undo again once they are replaced"
        raise Refusal(Outcome.SKIPPED, message)

    async def _lags(self, patch: Step) -> bool:
        return not is_conversion(patch) and any(
            has_requests_of(pod, patch) for pod in await self._inspection.pods_under(patch)
        )
