"""Samples the kubelets or a kubemark master on a background thread, while a gate's run lasts."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, Self, TypeVar

from msgspec import structs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note
from trimtab.base.tasks import ticks, together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.scope import choose_scope
from trimtab.features.gate.logic import scope
from trimtab.features.gate.logic.readings import ContainerReading, RunReadings
from trimtab.features.gate.logic.verdict import empty_namespaces, with_file_notes
from trimtab.features.gate.model import GateSummary, UsageBudgets
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.readers import cluster, kubemark
from trimtab.features.gate.readers.files import ConstraintsFile
from trimtab.features.gate.readers.pods import RunPods
from trimtab.usage.live.model import Kubelet
from trimtab.usage.live.sampler import Sampler, Sampling

ProbeLoop = tuple[int, Callable[[], Coroutine[Any, Any, None]]]  # a period, and the round to repeat


class Probes:
    """The base of the kubelet and kubemark samplers. `open` may raise; failed probes are noted."""

    def __init__(self, options: GateOptions) -> None:
        options.check()
        self._options = options
        self._sampling = Sampling.of(options)
        self._host = options.parse("host", kubemark.parse_master)
        self.namespaces = [] if options.all_namespaces else options.namespaces()  # empty means all
        if not self.namespaces and not options.all_namespaces:
            raise InputError("--namespace is empty; name one, or use --all-namespaces")
        self.readings = RunReadings()
        self.answered = asyncio.Event()
        self.node_count = options.nodes or None  # as in clusterloader2, 0 asks for a count
        self.notes: dict[str, Note] = {}

    async def open(self, stack: AsyncExitStack, *, count_nodes: bool) -> Sequence[ProbeLoop]:
        raise NotImplementedError

    def now(self) -> int:
        return time.time_ns() // 10**6

    async def finish(self) -> None:
        """Reads whatever else is needed at the end of a run, beside the last round."""

    def summary(self, start: int) -> GateSummary:
        summary = self.readings.summary(start, self.now())
        notes = (*self.notes.values(), *summary.notes)
        return structs.replace(summary, node_count=self.node_count, notes=notes)

    async def _connect(self, stack: AsyncExitStack, *, count_nodes: bool) -> Sampler:
        access = load_access(self._options.kubeconfig, self._options.context)
        client = await stack.enter_async_context(Client(access))
        if count_nodes and self.node_count is None:
            with _listing("nodes"):
                self.node_count = await cluster.count_nodes(client)
        return await stack.enter_async_context(Sampler(client, self._sampling))


class KubeletProbes(Probes):
    async def open(self, stack: AsyncExitStack, *, count_nodes: bool) -> Sequence[ProbeLoop]:
        self._sampler = await self._connect(stack, count_nodes=True)  # the mode depends on it
        await self._choose_namespaces()
        self._scope = await self._list_scope()
        self._scope_is_new = True
        self._pods = RunPods(self._sampler.client, self.namespaces, self.now)
        self.readings = RunReadings(self._pods.workload, self._pods.requests)
        self._watch = asyncio.create_task(self._pods.watch())  # ends with the event loop
        await self._pods.begin()
        period, master_period = self._options.period, self._options.master_period
        return (period, self._workers), (min(period, master_period), self._masters)

    def now(self) -> int:
        return self._sampler.now()

    async def finish(self) -> None:
        if self._watch.done():
            self._watch.result()  # raises what ended it
        await self._pods.finish()

    def summary(self, start: int) -> GateSummary:
        summary, blind_spot = super().summary(start), self._pods.blind_spot()
        return structs.replace(
            summary,
            interruptions=tuple(self._pods.interruptions()),
            pods_watched=not blind_spot,
            notes=(*summary.notes, blind_spot) if blind_spot else summary.notes,
        )

    async def _choose_namespaces(self) -> None:
        if self._options.all_namespaces or self._options.given.get("namespace"):
            return
        client, [default] = self._sampler.client, self.namespaces
        chosen = await choose_scope(client, (), everywhere=False, default=default)
        self.namespaces = list(chosen.namespaces)
        self.notes |= {note.code: note for note in chosen.notes}

    async def _list_scope(self) -> scope.GateScope:
        namespaces = self.namespaces
        with _listing("nodes"):
            whole = scope.all_nodes(await self._sampler.kubelets(), namespaces)
        if (self.node_count or 0) <= scope.MOST_NODES_SAMPLED_WHOLE:
            return whole
        message = f"with {self.node_count:,} nodes, daemon pods were sampled only on masters"
        self.notes["node-mode"] = Note("node-mode", message)
        with _listing("pods"):
            pods = await cluster.pod_locations(self._sampler.client, namespaces)
        return scope.masters_and_non_daemons(whole, pods)

    async def _workers(self) -> None:
        try:
            self._scope = self._scope if self._scope_is_new else await self._list_scope()
        except SourceError as error:
            self.notes["listing"] = Note("listing", f"new nodes may have been missed: {error}")
        self._scope_is_new = False
        nodes = sorted(self._scope.workers, key=lambda each: not each.ready)
        with self.readings.round("workers") as used:
            probes = (self._probe(each, used, on_master=False) for each in nodes)
            await together(self._pods.refresh(), *probes)

    async def _masters(self) -> None:
        with self.readings.round("masters") as used:
            await together(*(self._probe(e, used, on_master=True) for e in self._scope.masters))

    async def _probe(self, node: Kubelet, used: list[ContainerReading], *, on_master: bool) -> None:
        self.readings.expect(node.name)
        try:
            sample = await self._sampler.summary(node)
        except SourceError as error:
            self.readings.fail(node.name, str(error))
        else:
            used += self.readings.add_node(
                sample, lambda pod: self._scope.wants(pod, on_master=on_master)
            )
            self.answered.set()


class KubemarkProbes(Probes):
    async def open(self, stack: AsyncExitStack, *, count_nodes: bool) -> Sequence[ProbeLoop]:
        master = self._host
        if not master or (count_nodes and self.node_count is None):
            sampler = await self._connect(stack, count_nodes=count_nodes)
            master = master or await _first_master(sampler)
        self._master = master
        message = "kubemark's CPU is from ps: the average over each process's whole life"
        self.notes["kubemark"] = Note("kubemark", message)
        return [(self._options.period, self._probe)]

    async def _probe(self) -> None:
        host = self._master.host
        self.readings.expect(host)
        try:
            processes = await kubemark.read_processes(self._master, self._options.ssh_config)
        except SourceError as error:
            self.readings.fail(host, str(error))
        else:
            self.readings.add_processes(host, processes)
            self.answered.set()


async def _first_master(sampler: Sampler) -> kubemark.Master:
    with _listing("nodes"):
        nodes = await sampler.kubelets()
    for node in nodes:
        if scope.is_master(node) and node.address:
            return kubemark.parse_master(node.address)
    raise InputError("no Node is labelled as a master; give the master's address with --host")


@contextmanager
def _listing(what: str) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise SourceError(f"listing {what} error: {error}") from None


LAST_ROUND_SECONDS = 30
T = TypeVar("T")


class Measurement:
    """Samples usage during its `with` block. Entering waits for a first reply, to fail early."""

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
        """Samples once more, to catch pods that have just started, and returns the summary."""
        if not self._options.skipped:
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
                await together(self._probes.finish(), *(round() for _, round in self._probe_loops))

    async def _summary(self) -> GateSummary:
        probes = self._probes
        if self._options.skipped:
            provider = self._options.provider
            text = f'fetching resource usage metrics is not possible for provider "{provider}"'
            return GateSummary(verdict="skipped", containers=(), notes=(Note("skipped", text),))
        summary = probes.summary(self._began)
        gaps = tuple(empty_namespaces(self._probes.namespaces, summary.containers))
        summary = structs.replace(summary, gaps=gaps)
        return with_file_notes(summary, self._constraints.notes if self._constraints else ())

    async def _shut_down(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._stack.aclose()
