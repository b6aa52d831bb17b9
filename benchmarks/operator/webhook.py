"""Times the webhook's answers over TLS, while the operator sizes and automates a large cluster."""

import argparse
import asyncio
import contextlib
import gc
import multiprocessing
import random
import ssl
import sys
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np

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
from .manifests import Json
from .process import operator

MAX_P99_SECONDS = 0.020
NAME = "trimtab-webhook"
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_MAX_REVIEWS = 5000


class Answer(NamedTuple):
    due: float  # by time.monotonic, which all processes share
    seconds: float  # since it was due, so that a stall counts for every review that it holds up
    patched: bool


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


def drive(url: str, bundle: str, reviews: Sequence[bytes], rate: float, stop: Path) -> list[Answer]:
    """Sends reviews at a steady rate, however slow the answers, until the file `stop` exists."""

    async def ask(session: aiohttp.ClientSession, body: bytes, due: float) -> Answer:
        async with session.post(url, data=body) as reply:
            patched = b'"patch"' in await reply.read()
        return Answer(due, time.monotonic() - due, patched)

    async def all_of_them() -> list[Answer]:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=bundle))
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:
            began, sent = time.monotonic(), []
            while not stop.exists():
                due, body = began + len(sent) / rate, reviews[len(sent) % len(reviews)]
                await asyncio.sleep(due - time.monotonic())
                sent.append(asyncio.create_task(ask(session, body, due)))
            return await asyncio.gather(*sent)

    gc.disable()  # its own pauses are not the webhook's
    return asyncio.run(all_of_them())


def _report(table: Table, what: str, answers: Sequence[Answer], span: tuple[float, float]) -> None:
    within = [each for each in answers if span[0] <= each.due < span[1]]
    if not within:
        raise FleetError(f"no review fell {what}; give more --nodes, or a higher --rate")
    middle, tail, most = np.percentile([each.seconds * 1000 for each in within], [50, 99, 100])
    patched = sum(each.patched for each in within) / len(within)
    table.row(
        f"{len(within):,} answers {what}, {patched:.0%} with a patch",
        f"median {middle:.1f} ms, p99 {tail:.1f} ms, slowest {most:.0f} ms",
        f"p99 under {MAX_P99_SECONDS * 1000:.0f} ms",
        tail < MAX_P99_SECONDS * 1000,
    )


async def measure(args: argparse.Namespace, folder: Path, prometheus: str) -> bool:
    (port,) = free_ports(1)
    pair = keys.issue(HOST, int(time.time() * 1000))
    url = f"https://{HOST}:{port}{pair.path}"
    reviews: list[bytes] = []
    namespaces: list[str] = []
    async with simulated.serving(folder) as server, contextlib.AsyncExitStack() as stack:
        await server.make(automated(Cluster(args.nodes).at_rest(), reviews, namespaces))
        await server.make(registration(pair, url))
        await _add_policies(server, namespaces)
        gc.freeze()
        cluster = f"--kubeconfig={server.kubeconfig}"
        flags = [cluster, f"--prometheus={prometheus}", f"--cache-dir={folder / 'cache'}"]
        profiles = (sys.executable, "-m", "benchmarks.operator.profiles")
        await call(*profiles, *flags, kubeconfig=server.kubeconfig)

        own = [cluster, f"--listen-tls={HOST}:{port}", f"--secret=kube-system/{NAME}"]
        own.append(f"--configuration={NAME}")
        webhook = await stack.enter_async_context(operator(own, folder / "webhook.log", "webhook"))
        await webhook.until(lambda: webhook.ready_after and webhook.logged("fresh"))
        known = webhook.logged("fresh")[0]["workloads"]

        driver = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        stack.callback((stop := folder / "stop").touch)
        await asyncio.wrap_future(driver.submit(_finish_imports))
        load = (url, keys.bundle([pair]).decode(), reviews, args.rate, stop)
        answers = asyncio.wrap_future(driver.submit(drive, *load))
        await asyncio.sleep(2)
        began = time.monotonic()
        await asyncio.sleep(args.rest)
        spans = {"at rest": (began, time.monotonic())}

        flags += [f"--data-dir={folder / 'data'}", "--allow=automation"]
        async with operator(flags, folder / "operator.log") as leader:
            await leader.until(lambda: leader.logged("leading"))
            began = time.monotonic()
            await leader.until(leader.passes)
            spans["during a sizing pass"] = (began, time.monotonic())

        began, before = time.monotonic(), len(webhook.logged("fresh"))
        server.expire_watches()
        await webhook.until(lambda: len(webhook.logged("fresh")) > before)
        spans["while it lists everything again"] = (began, time.monotonic())
        stop.touch()

        print(f"{args.nodes:,} nodes, {args.rate:g} new pods a second\n")
        table = Table()
        workloads = args.nodes * WORKLOADS_PER_NODE
        table.row("automated Recommendations", f"{known:,}", "all", known == workloads)
        table.row("start, until ready", f"{webhook.ready_after:.0f} s")
        for what, span in spans.items():
            _report(table, what, await answers, span)
        table.row("peak memory", f"{webhook.peak_megabytes:.0f} MB")
    return not table.missed


def _finish_imports() -> None:
    """Does nothing. Once a worker process has run it, that process has finished its imports."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="each has 3 workloads and 30 pods")
    parser.add_argument("--rate", type=float, default=100, help="reviews in a second")
    parser.add_argument("--rest", type=float, default=20, help="seconds without the operator")
    run(measure, parser.parse_args())


if __name__ == "__main__":
    main()
