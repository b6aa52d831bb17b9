"""Times the operator's pass that reads new history from a real Prometheus, and checks its rows."""

import argparse
import asyncio
import contextlib
import gc
import math
import multiprocessing
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.features.recommend.model.report import Recommendation
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.snapshot import Snapshot
from trimtab.operator.controllers import wait_until
from trimtab.operator.options import OperatorOptions
from trimtab.operator.sizing.sources import HistorySources
from trimtab.operator.state import OperatorSettings
from trimtab.usage.cache.database import Cache
from trimtab.usage.sources.prometheus.settings import read_backend_settings
from trimtab.usage.sources.prometheus.usage import running_containers

from ..fleet.common import HOST, FleetError
from ..fleet.servers import Servers, free_ports
from . import simulated
from .__main__ import MAX_MEGABYTES, MAX_PASS_SECONDS, Table, run
from .cluster import PODS_PER_NODE, WORKLOADS_PER_NODE, Cluster
from .profiles import PODS, SCRAPE
from .store import Histories

# Of an hour's four passes, this one reads the most: the previous pass left an hour unsettled.
_PAST_THE_HOUR = 20 * MINUTE


async def measure(args: argparse.Namespace, folder: Path, _: str) -> bool:
    async with simulated.serving(folder) as server:
        await server.make(Cluster(args.nodes).at_rest())
        print(f"{args.nodes:,} nodes, {args.nodes * PODS_PER_NODE:,} pods\n", flush=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            job = pool.submit(_as_the_operator, server.kubeconfig, folder, args.nodes)
            return await asyncio.wrap_future(job)


def _as_the_operator(kubeconfig: Path, folder: Path, nodes: int) -> bool:
    """Fills the informers, the store and the cache, and then measures a pass."""
    gc.set_threshold(100_000)  # as the command line does
    (port,) = free_ports(1)
    end = now() // HOUR * HOUR - HOUR + _PAST_THE_HOUR
    given = {"kubeconfig": kubeconfig, "prometheus": f"http://{HOST}:{port}", "at": end // SECOND}
    given |= {"cache_dir": folder / "cache", "data_dir": folder / "data"}
    settings = OperatorSettings(OperatorOptions({name: str(it) for name, it in given.items()}))
    informers = asyncio.run(_synced(settings))
    snapshot, window = informers.snapshot(), settings.request.window(end)
    namespaces, interval = snapshot.namespaces, settings.options.interval
    histories = Histories(Span(window.start - interval, window.end - interval))

    first, last = window.start - _PAST_THE_HOUR, window.end - _PAST_THE_HOUR
    ends = Span(first, first + 2 * HOUR + 10 * MINUTE), Span(last - 80 * MINUTE, window.end)
    _in_parallel(partial(histories.write_block, namespaces, folder / "tsdb", it) for it in ends)
    servers = Servers(folder)
    try:
        store = _Store(servers.prometheus(port), servers)
        _in_parallel([lambda: asyncio.run(_warm_up(settings, snapshot))])
        cache = _cache(settings, snapshot, folder)
        _in_parallel(partial(histories.write_cache, namespaces[n::2], cache) for n in range(2))
        return asyncio.run(_one_pass(settings, snapshot, histories, store, nodes))
    finally:
        servers.stop(0)


async def _synced(settings: OperatorSettings) -> ClusterCache:
    async with Client(settings.access()) as client:
        informers = ClusterCache(client)
        running = asyncio.create_task(informers.run())
        await wait_until(lambda: informers.synced)
        running.cancel()
        return informers


async def _warm_up(settings: OperatorSettings, snapshot: Snapshot) -> None:
    """Sizes the smallest namespace, which compiles the loops and records the choice of store."""
    only, sizing = (
        [min(snapshot.namespaces, key=running_containers).name],
        settings.request.settings,
    )
    async for sized in settings.sizer().size(snapshot, lambda _: sizing, refresh=True, only=only):
        if sized.problem:
            raise FleetError(sized.problem)


def _cache(settings: OperatorSettings, snapshot: Snapshot, folder: Path) -> Cache:
    backend = read_backend_settings(settings.options)
    sources = HistorySources(settings.access(), backend, folder, None, recorded=False)
    return Cache(folder / "cache", sources.identity(snapshot) or "")


def _in_parallel(jobs: Iterable[Callable[[], None]]) -> None:
    """Runs each job in a fork, so that its memory is not counted as the operator's."""
    forks = [multiprocessing.get_context("fork").Process(target=job) for job in jobs]
    for each in forks:
        each.start()
    for each in forks:
        each.join()
    if any(each.exitcode for each in forks):
        raise FleetError("the history could not be written")


class _Store:
    def __init__(self, url: str, servers: Servers) -> None:
        self._url, self.process = url, servers.process("prometheus")

    def totals(self) -> tuple[float, ...]:
        """Returns Prometheus' CPU seconds, and the number and bytes of its API's replies."""
        text = httpx.get(f"{self._url}/metrics", trust_env=False).text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        samples = [each for each in samples if each.labels.get("handler") != "/metrics"]
        size = "prometheus_http_response_size_bytes"
        return tuple(
            sum(
                s.value for s in samples if s.name == name and s.labels.get("handler") != "/metrics"
            )
            for name in ("process_cpu_seconds_total", f"{size}_count", f"{size}_sum")
        )


class _OwnUsage:
    """Samples the memory and CPU time of this process and its children, except the store."""

    def __init__(self, store: _Store) -> None:
        self._store, self._stopped = store, threading.Event()
        self._cpu: dict[int, float] = {}
        self.peak_megabytes = self.first_megabytes = self._sample()
        self._cpu_before = sum(self._cpu.values())
        threading.Thread(target=self._follow, daemon=True).start()

    def stop(self) -> float:
        """Ends the sampling, and returns the CPU seconds that were used."""
        self._stopped.set()
        self._sample()
        return sum(self._cpu.values()) - self._cpu_before

    def _follow(self) -> None:
        while not self._stopped.wait(0.25):
            self.peak_megabytes = max(self.peak_megabytes, self._sample())

    def _sample(self) -> float:
        own, rss = psutil.Process(), 0
        for each in {own, *own.children(recursive=True)} - {self._store.process}:
            with contextlib.suppress(psutil.NoSuchProcess):
                rss += each.memory_info().rss
                self._cpu[each.pid] = sum(each.cpu_times()[:2])
        return rss / 1e6


def _has_old_and_new_samples(row: Recommendation, histories: Histories) -> bool:
    usage, peaks = row.usage, histories.new_peaks(row.workload, row.container)
    return (
        usage.memory_max == peaks.memory
        and math.isclose(usage.cpu_max or 0, peaks.cores, rel_tol=1e-3, abs_tol=1e-3)
        and (usage.cpu_samples or 0) > PODS * (histories.cached.length - DAY) / SCRAPE
    )


async def _one_pass(
    settings: OperatorSettings, snapshot: Snapshot, histories: Histories, store: _Store, nodes: int
) -> bool:
    workloads = right = rows = 0
    before, own, began = store.totals(), _OwnUsage(store), time.monotonic()
    sizer, sizing = settings.sizer(), settings.request.settings
    async for sized in sizer.size(snapshot, lambda _: sizing, refresh=True):
        if problem := sized.problem or sized.warning:
            raise FleetError(f"{sized.namespace.name}: {problem}")
        workloads += len(sized.rows)
        for row in (row for each in sized.rows.values() for row in each):
            rows, right = rows + 1, right + _has_old_and_new_samples(row, histories)
    seconds, cpu = time.monotonic() - began, own.stop()
    store_cpu, requests, size = (new - old for new, old in zip(store.totals(), before, strict=True))

    table, pods = Table(), nodes * PODS_PER_NODE
    table.row(
        "containers sized from both the cached and the new samples",
        f"{right:,} of {rows:,}",
        "all",
        right == rows and workloads == nodes * WORKLOADS_PER_NODE,
    )
    goal = f"under {MAX_PASS_SECONDS} s"
    table.row("a pass that reads new history", f"{seconds:.1f} s", goal, seconds < MAX_PASS_SECONDS)
    for whose, used in (("its", cpu), ("Prometheus'", store_cpu)):
        table.row(f"{whose} CPU", f"{used:.1f} s, or {used / pods * 1e6:.0f} µs a pod")
    table.row("Prometheus' replies", f"{requests:,.0f}, of {size / 1e6:,.0f} MB")
    table.row("memory before the pass", f"{own.first_megabytes:.0f} MB")
    peak = own.peak_megabytes
    table.row("peak memory", f"{peak:.0f} MB", f"under {MAX_MEGABYTES} MB", peak < MAX_MEGABYTES)
    return not table.missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 3 workloads and 30 pods")
    run(measure, parser.parse_args())


if __name__ == "__main__":
    main()
