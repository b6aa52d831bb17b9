"""Runs the operator on a large cluster, and prints its memory, its speed and its writes."""

import argparse
import asyncio
import contextlib
import os
import shlex
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from pathlib import Path

from trimtab.base.times import SECOND, parse_duration

from ..fleet.common import HOST, FleetError
from . import real, simulated
from .cluster import PODS_PER_NODE, WORKLOADS_PER_NODE, Cluster
from .process import Operator, operator

MAX_MEGABYTES, MAX_PASS_SECONDS = 1000, 60
MAX_GROWTH = 1.05  # from the second quarter of the churn to the last
_SAMPLES_PER_QUARTER = 25

Server = real.Real | simulated.Simulated
Measuring = Callable[[argparse.Namespace, Path, str], Coroutine[None, None, bool]]


class Table:
    def __init__(self) -> None:
        self.missed = False
        print("| What | Measured | Goal |\n|---|---|---|", flush=True)

    def row(self, what: str, measured: str, goal: str = "", met: bool = True) -> None:
        self.missed |= not met
        print(f"| {what} | {measured} | {goal}{'' if met else ': MISSED'} |", flush=True)

    def peak(self, what: str, process: Operator) -> None:
        peak = process.peak_megabytes
        self.row(what, f"{peak:.0f} MB", f"under {MAX_MEGABYTES} MB", peak < MAX_MEGABYTES)


def describe_writes(writes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {resource}" for resource, count in writes.most_common()) or "none"


async def call(*argv: object, kubeconfig: Path) -> None:
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    child = await asyncio.create_subprocess_exec(*map(str, argv), env=environment)
    if await child.wait():
        raise FleetError(f"{shlex.join(map(str, argv))} failed")


async def first_start(table: Table, server: Server, process: Operator, workloads: int) -> None:
    before = await server.writes()
    await process.until(process.passes)
    took, written = time.monotonic() - process.started, await server.writes() - before
    published = written["recommendations"] == workloads
    table.row("first start, to the last Recommendation", f"{took:.0f} s")
    table.row("its writes", describe_writes(written), "one for each workload", published)
    table.peak("its peak memory", process)


async def at_rest(table: Table, server: Server, process: Operator, seconds: float) -> None:
    before = await server.writes()
    await process.until(lambda: process.ready_after and process.passes())
    table.row("restart, until ready", f"{process.ready_after:.0f} s")
    sized = process.passes()[0]
    table.row(
        f"a full pass over {sized['workloads']:,} workloads, from stored profiles",
        f"{sized['seconds']:.1f} s",
        f"under {MAX_PASS_SECONDS} s",
        sized["seconds"] < MAX_PASS_SECONDS,
    )
    await asyncio.sleep(seconds)
    written = await server.writes() - before
    what = f"writes through the restart, that pass and {seconds:.0f} s of rest"
    table.row(what, describe_writes(written), "only the Lease", set(written) == {"leases"})
    table.row("memory at rest", f"{process.megabytes():.0f} MB")


async def churning(
    table: Table, server: Server, process: Operator, cluster: Cluster, seconds: float, rate: float
) -> None:
    before, began, pods = await server.writes(), time.monotonic(), 0

    async def replace_pods() -> None:
        nonlocal pods
        while time.monotonic() < began + seconds:
            count, writes = cluster.churn()
            pods += count
            await server.make(writes)
            await asyncio.sleep(began + pods / rate - time.monotonic())

    replacing, memory = asyncio.create_task(replace_pods()), []
    for sample in range(1, 4 * _SAMPLES_PER_QUARTER + 1):
        await asyncio.sleep(
            began + seconds * sample / (4 * _SAMPLES_PER_QUARTER) - time.monotonic()
        )
        memory.append(process.megabytes())
    await replacing
    starts = range(0, len(memory), _SAMPLES_PER_QUARTER)
    quarters = [statistics.median(memory[at : at + _SAMPLES_PER_QUARTER]) for at in starts]
    table.row(
        f"memory by quarter of {seconds:.0f} s, in which {pods:,} pods were replaced",
        ", ".join(f"{each:.0f}" for each in quarters) + " MB",
        "flat",
        quarters[3] <= quarters[1] * MAX_GROWTH,
    )
    table.row("writes meanwhile", describe_writes(await server.writes() - before))


async def relisting(table: Table, server: simulated.Simulated, process: Operator) -> None:
    began, before = time.monotonic(), len(process.logged("fresh"))
    server.expire_watches()
    await process.until(lambda: len(process.logged("fresh")) > before)
    took = time.monotonic() - began
    table.row("listing again after every watch expired", f"{took:.0f} s")


async def measure(args: argparse.Namespace, folder: Path, prometheus: str) -> bool:
    cluster, workloads = Cluster(args.nodes), args.nodes * WORKLOADS_PER_NODE
    logs = args.logs or folder
    logs.mkdir(parents=True, exist_ok=True)
    async with (real if args.real else simulated).serving(folder) as server:
        await server.make(cluster.at_rest())
        flags = [f"--kubeconfig={server.kubeconfig}", f"--prometheus={prometheus}"]
        flags.append(f"--cache-dir={folder / 'cache'}")
        profiles = (sys.executable, "-m", "benchmarks.operator.profiles")
        await call(*profiles, *flags, kubeconfig=server.kubeconfig)
        flags += [f"--data-dir={folder / 'data'}", "--lease=kube-system/trimtab"]
        print(
            f"{args.nodes:,} nodes, {workloads:,} workloads, {args.nodes * PODS_PER_NODE:,} pods\n"
        )
        table = Table()
        async with operator(flags, logs / "first.log") as process:
            await first_start(table, server, process, workloads)
        async with operator(flags, logs / "second.log") as process:
            await at_rest(table, server, process, args.rest)
            await churning(table, server, process, cluster, args.churn, args.rate)
            if isinstance(server, simulated.Simulated):
                await relisting(table, server, process)
            table.peak("peak memory since the restart", process)
            table.row("slowest answer of /healthz", f"{process.slowest_probe:.2f} s")
    return not table.missed


def run(measuring: Measuring, args: argparse.Namespace) -> None:
    """Runs a benchmark in a temporary folder, and exits with 1 if it misses a goal."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(socket.socket()) as closed:
        closed.bind((HOST, 0))  # it never listens, so Prometheus is down and the profiles stay
        prometheus = f"http://{HOST}:{closed.getsockname()[1]}"
        try:
            sys.exit(not asyncio.run(measuring(args, Path(folder), prometheus)))
        except FleetError as error:
            sys.exit(str(error))


def main() -> None:
    def seconds(text: str) -> float:
        return parse_duration(text) / SECOND

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 3 workloads and 30 pods")
    parser.add_argument("--real", action="store_true", help="use etcd and kube-apiserver")
    parser.add_argument("--rest", type=seconds, default="1m", help="how long nothing changes")
    parser.add_argument("--churn", type=seconds, default="2m", help="how long pods are replaced")
    parser.add_argument("--rate", type=float, default=100, help="pods replaced in a second")
    parser.add_argument("--logs", type=Path, help="a folder to keep the operator's logs in")
    run(measure, parser.parse_args())


if __name__ == "__main__":
    main()
