"""Times the webhook's answers over TLS, while the operator sizes and automates a large cluster."""

import argparse
import asyncio
import contextlib
import gc
import multiprocessing
import os
import random
import ssl
import sys
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np
import psutil

from trimtab.base.resources import Amounts, Resources
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.registration import KEYS
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, AutomationStatus, ContainerAutomation
from trimtab.k8s.crds.policies import GROUP_VERSION
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.operator.webhook import keys

from ..fleet.common import HOST, FleetError
from ..fleet.servers import free_ports
from . import manifests, simulated
from .__main__ import Table, call, run
from .cluster import WORKLOADS_PER_NODE, Cluster, Write
from .contention import Scheduled, sharing_a_core
from .manifests import Json
from .process import operator

MAX_P99_SECONDS, MAX_CONTENDED_P99_SECONDS = 0.020, 0.050
NAME = "trimtab-webhook"
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_MAX_REVIEWS = 5000
_WRITES_PER_SECOND = 100


class Answer(NamedTuple):
    due: float  # by time.monotonic, which all processes share
    seconds: float  # since it was due, so that a stall counts for every review that it holds up
    patched: bool
    late: float  # of `seconds`, before the sender sent it
    unscheduled: float  # of `seconds`, in which the thread that answers waited for a core


def _object(kind: str, namespace: str, name: str, **fields: object) -> Write:
    own = manifests.metadata(kind, namespace, name)
    return Write("create", {"kind": kind, "metadata": own, **fields})


def _recommendation(workload: Json) -> Write:
    """Makes a Recommendation for the webhook to use until the operator writes its own."""
    own, spec = workload["metadata"], workload["spec"]["template"]["spec"]
    figures = []
    for each in convert.pod_spec(msgspec.convert(spec, api.PodSpec)).containers:
        old = each.resources
        new = Resources(Amounts(0.05, old.requests.memory), old.limits)
        figures.append(ContainerAutomation(each.name, old, new, new))
    automation = AutomationStatus(AUTOMATION_VERSION, "AtCreation", tuple(figures))
    about = {"apiVersion": "apps/v1", "kind": workload["kind"], "name": own["name"]}
    return _object(
        "Recommendation",
        own["namespace"],
        f"{workload['kind'].lower()}-{own['name']}",
        spec={"workload": about | {"uid": own["uid"]}},
        status={"policy": "all", "automation": msgspec.to_builtins(automation)},
    )


def _review(pod: Json) -> bytes:
    own = {key: pod["metadata"][key] for key in pod["metadata"].keys() - {"name", "uid"}}
    request = {"uid": "1", "operation": "CREATE", "resource": {"resource": "pods"}}
    request |= {"namespace": own["namespace"], "object": {"metadata": own, "spec": pod["spec"]}}
    return msgspec.json.encode({"request": request})


def automated(
    writes: Iterable[Write], reviews: list[bytes], namespaces: list[str]
) -> Iterator[Write]:
    draw, pods = random.Random(1), 0
    for write in writes:
        yield write
        item = write.item
        if item["kind"] in _WORKLOADS:
            yield _recommendation(item)
        elif item["kind"] == "Namespace":
            namespaces.append(item["metadata"]["name"])
        elif item["kind"] == "Pod":
            pods += 1
            if len(reviews) < _MAX_REVIEWS:
                reviews.append(_review(item))
            elif (place := draw.randrange(pods)) < _MAX_REVIEWS:
                reviews[place] = _review(item)
    draw.shuffle(reviews)


def registration(pair: keys.KeyPair, url: str) -> list[Write]:
    address = {"url": url, "caBundle": b64encode(keys.bundle([pair])).decode()}
    return [
        _object(
            "Secret", "kube-system", NAME, data={KEYS: b64encode(keys.encode([pair])).decode()}
        ),
        _object("MutatingWebhookConfiguration", "", NAME, webhooks=[{"clientConfig": address}]),
    ]


async def _add_policies(server: simulated.Simulated, namespaces: Sequence[str]) -> None:
    ours = f"{load_access(server.kubeconfig, None).server}".rstrip("/") + f"/apis/{GROUP_VERSION}"
    policy = {"metadata": {"name": "all"}, "spec": {"mode": "AtCreation"}}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        for name in namespaces:
            (await session.post(f"{ours}/namespaces/{name}/policies", json=policy)).release()


def drive(
    url: str, bundle: str, reviews: Sequence[bytes], rate: float, stop: Path, pid: int
) -> list[Answer]:
    """Sends reviews at a steady rate, however slow the answers, until the file `stop` exists."""

    async def ask(session: aiohttp.ClientSession, body: bytes, due: float) -> Answer:
        late, waited = time.monotonic() - due, Scheduled.of(pid).waiting
        async with session.post(url, data=body) as reply:
            patched = b'"patch"' in await reply.read()
        return Answer(
            due, time.monotonic() - due, patched, late, Scheduled.of(pid).waiting - waited
        )

    async def all_of_them() -> list[Answer]:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=bundle))
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
            began, sent = time.monotonic(), []
            while not stop.exists():
                due, body = began + len(sent) / rate, reviews[len(sent) % len(reviews)]
                await asyncio.sleep(due - time.monotonic())
                sent.append(asyncio.create_task(ask(session, body, due)))
            return await asyncio.gather(*sent)

    os.setsid()  # so that it does not share its turns on a core with the API server
    gc.disable()  # its own pauses are not the webhook's
    return asyncio.run(all_of_them())


class _Phases:
    """Notes when each part of the benchmark ran, and how much CPU the webhook used in it."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._found: dict[str, tuple[float, float, float]] = {}

    @contextlib.contextmanager
    def __call__(self, what: str) -> Iterator[None]:
        began, used = time.monotonic(), sum(self._process.cpu_times()[:2])
        yield
        self._found[what] = began, time.monotonic(), sum(self._process.cpu_times()[:2]) - used

    def report(self, table: Table, answers: Sequence[Answer], goal: float) -> None:
        for what, (began, ended, cpu) in self._found.items():
            within = [each for each in answers if began <= each.due < ended]
            if not within:
                raise FleetError(f"no review fell {what}; give more --nodes, or a higher --rate")
            _, seconds, patched, late, unscheduled = np.array(within).T
            middle, tail, most = np.percentile(seconds * 1000, [50, 99, 100])
            table.row(
                f"{len(within):,} answers {what}, {patched.mean():.0%} with a patch",
                f"median {middle:.1f} ms, p99 {tail:.1f} ms, slowest {most:.0f} ms",
                f"p99 under {goal * 1000:.0f} ms",
                tail < goal * 1000,
            )
            parts = np.percentile([late, unscheduled, seconds - late - unscheduled], 99, axis=1)
            table.row(
                "their p99 of the sender's lateness, of waiting for a core, and of the rest",
                ", ".join(f"{each * 1000:.1f}" for each in parts) + " ms",
            )
            table.row("the webhook's CPU meanwhile", f"{cpu / (ended - began) * 1000:.0f}m")


async def _beside_the_operator(
    phase: _Phases, kubeconfig: Path, flags: list[str], folder: Path
) -> None:
    await call(sys.executable, "-m", "benchmarks.operator.profiles", *flags, kubeconfig=kubeconfig)
    flags = [*flags, f"--data-dir={folder / 'data'}", "--allow=automation"]
    async with operator(flags, folder / "operator.log") as leader:
        await leader.until(lambda: leader.logged("leading"))
        with phase("during a sizing pass"):
            await leader.until(leader.passes)


async def _rewrite(server: simulated.Simulated, writes: Sequence[Write], seconds: float) -> None:
    """Writes Recommendations again, as fast as the operator does in its first pass."""
    began = time.monotonic()
    for number, write in enumerate(islice(cycle(writes), int(seconds * _WRITES_PER_SECOND))):
        await asyncio.sleep(began + number / _WRITES_PER_SECOND - time.monotonic())
        await server.make([Write("replace", write.item)])


async def measure(args: argparse.Namespace, folder: Path, prometheus: str) -> bool:
    (port,) = free_ports(1)
    pair = keys.issue(HOST, int(time.time() * 1000))
    url = f"https://{HOST}:{port}{pair.path}"
    reviews: list[bytes] = []
    namespaces: list[str] = []
    recommendations: list[Write] = []
    async with simulated.serving(folder) as server, contextlib.AsyncExitStack() as stack:
        for write in automated(Cluster(args.nodes).at_rest(), reviews, namespaces):
            recommendations += [write] * (write.item["kind"] == "Recommendation")
            if not (args.busy and write.item["kind"] == "Pod"):  # only the operator lists pods
                await server.make([write])
        await server.make(registration(pair, url))
        await _add_policies(server, namespaces)
        gc.freeze()

        cluster = f"--kubeconfig={server.kubeconfig}"
        own = [cluster, f"--listen-tls={HOST}:{port}", f"--secret=kube-system/{NAME}"]
        own.append(f"--configuration={NAME}")
        webhook = await stack.enter_async_context(operator(own, folder / "webhook.log", "webhook"))
        await webhook.until(lambda: webhook.ready_after and webhook.logged("fresh"))
        known, phase = webhook.logged("fresh")[0]["workloads"], _Phases(webhook.pid)
        if args.busy:
            stack.enter_context(sharing_a_core(webhook.pid, args.busy))

        driver = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        stack.callback((stop := folder / "stop").touch)
        await asyncio.wrap_future(driver.submit(_finish_imports))
        load = (url, keys.bundle([pair]).decode(), reviews, args.rate, stop, webhook.pid)
        answers = asyncio.wrap_future(driver.submit(drive, *load))
        await asyncio.sleep(2)
        with phase("at rest"):
            await asyncio.sleep(args.rest)

        if args.busy:
            with phase("while Recommendations are written"):
                await _rewrite(server, recommendations, args.rest)
        else:
            flags = [cluster, f"--prometheus={prometheus}", f"--cache-dir={folder / 'cache'}"]
            await _beside_the_operator(phase, server.kubeconfig, flags, folder)

        before = len(webhook.logged("fresh"))
        with phase("while it lists everything again"):
            server.expire_watches()
            await webhook.until(lambda: len(webhook.logged("fresh")) > before)
        stop.touch()

        print(f"{args.nodes:,} nodes, {args.rate:g} new pods a second\n")
        table = Table()
        workloads = args.nodes * WORKLOADS_PER_NODE
        table.row("automated Recommendations", f"{known:,}", "all", known == workloads)
        table.row("start, until ready", f"{webhook.ready_after:.0f} s")
        phase.report(
            table, await answers, MAX_CONTENDED_P99_SECONDS if args.busy else MAX_P99_SECONDS
        )
        slowest = max(each.seconds for each in await answers) * 1000
        table.row(
            "slowest answer, with the first ones, which open connections", f"{slowest:.0f} ms"
        )
        table.row("peak memory", f"{webhook.peak_megabytes:.0f} MB")
    return not table.missed


def _finish_imports() -> None:
    """Does nothing. Once a worker process has run it, that process has finished its imports."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 3 workloads and 30 pods")
    parser.add_argument("--rate", type=float, default=100, help="reviews in a second")
    parser.add_argument("--rest", type=float, default=20, help="seconds without the operator")
    parser.add_argument(
        "--busy",
        type=int,
        default=0,
        help="busy processes on the webhook's core, in place of the operator",
    )
    run(measure, parser.parse_args())


if __name__ == "__main__":
    main()
