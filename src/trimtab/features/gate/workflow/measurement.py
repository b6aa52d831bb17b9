"""Samples on a background thread, so that the caller can run tests or wait for a command."""

import asyncio
import threading
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar

from msgspec import structs

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.base.tasks import together
from trimtab.features.gate.logic.verdict import empty_namespaces
from trimtab.features.gate.model import GateSummary, UsageBudgets
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.readers.files import ConstraintsFile
from trimtab.features.gate.workflow.probes import KubeletProbes, KubemarkProbes, ProbeLoop
from trimtab.usage.live.schedule import ticks

LAST_ROUND_SECONDS = 30

T = TypeVar("T")


class Measurement:
    """Samples during its `with` block. Entering waits for a first reply, so it fails early."""

    def __init__(self, options: GateOptions, constraints: ConstraintsFile | None) -> None:
        self._options, self._constraints = options, constraints
        self._needs_count = bool(constraints and constraints.is_template and not options.nodes)
        self.budgets: UsageBudgets = {}
        if constraints and not self._needs_count:
            self.budgets = constraints.budgets(options.nodes or None)
        self._probes = (KubemarkProbes if options.kubemark else KubeletProbes)(options)
        self._probe_loops: Sequence[ProbeLoop] = ()
        self._tasks: list[asyncio.Task[None]] = []
        self._stack = AsyncExitStack()

    def __enter__(self) -> Self:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._serve, name="trimtab-gate", daemon=True)
        self._thread.start()
        try:
            if not self._options.skipped:
                self._call(self._start())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def so_far(self) -> GateSummary:
        return self._call(self._summary())

    def finish(self) -> GateSummary:
        """Gives the summary after one last round, which catches pods that have just started."""
        self._call(self._last_round())
        return self.so_far()

    def _serve(self) -> None:
        with self._runner:
            self._loop.run_forever()
            self._runner.run(self._shut_down())

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self) -> None:
        probes = self._probes
        self._probe_loops = await probes.open(self._stack, count_nodes=self._needs_count)
        if self._constraints and self._needs_count:
            self.budgets = self._constraints.budgets(probes.node_count)
        self._began = probes.now()
        firsts = [asyncio.Event() for _ in self._probe_loops]
        self._tasks = list(map(asyncio.create_task, map(self._repeat, self._probe_loops, firsts)))
        tried = asyncio.create_task(together(*(each.wait() for each in firsts)))
        answered = asyncio.create_task(probes.answered.wait())
        await asyncio.wait([tried, answered, *self._tasks], return_when=asyncio.FIRST_COMPLETED)
        tried.cancel()
        answered.cancel()
        for task in self._tasks:
            if task.done():
                task.result()
        # Having no node to ask yet is fine: in a large cluster, nodes are chosen by their pods.
        if not probes.answered.is_set() and (unreached := (await self._summary()).unreached):
            node, reason = next(iter(unreached.items()))
            raise SourceError(f"no node answered. {node}: {reason}")

    async def _repeat(self, probe_loop: ProbeLoop, done_once: asyncio.Event) -> None:
        period, round = probe_loop
        async for _ in ticks(period):
            await round()
            done_once.set()

    async def _last_round(self) -> None:
        for task in self._tasks:
            task.cancel()
        for task in self._tasks:
            with suppress(asyncio.CancelledError):
                await task  # raises what ended it early, if anything did
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_ROUND_SECONDS):
                await together(*(round() for _, round in self._probe_loops))

    async def _summary(self) -> GateSummary:
        probes = self._probes
        if self._options.skipped:
            provider = self._options.provider
            text = f'fetching resource usage metrics is not possible for provider "{provider}"'
            return GateSummary(verdict="skipped", containers=(), notes=(Note("skipped", text),))
        summary = probes.readings.summary(self._began, probes.now())
        notes = (*probes.notes.values(), *summary.notes)
        gaps = tuple(empty_namespaces(self._probes.namespaces, summary.containers))
        return structs.replace(summary, node_count=probes.node_count, notes=notes, gaps=gaps)

    async def _shut_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stack.aclose()
