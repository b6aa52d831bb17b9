"""Times the node collector against a simulated API server: python -m benchmarks.collector

The server is a process of its own on loopback, and replaces some nodes before every round. Only
the API is simulated: each round makes its real requests. Exits with 1 if a target is missed.
To be quick, it runs its 10,000 rounds on 40 nodes and only 50 on 5,000, unless given --full.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import socket
import statistics
import sys
import time
from collections import deque

import psutil
from aiohttp import web

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.usage.live.collector import NodeCollector
from trimtab.usage.live.feed import Feed
from trimtab.usage.live.sampler import Sampler

LONGEST_ROUND_SECONDS = 1
MOST_GROWTH = 0.05  # of RSS and of objects, from the second tenth of the rounds to the last
REPLACED = 0.05  # of the nodes, before each round
LABELS = {f"node.example.com/label-{n}": f"some-value-{n}" for n in range(16)}
# With the labels, this brings a Node's metadata to about 3 kB.
MANAGED = [
    {"manager": "kubelet", "operation": "Update", "fieldsV1": {f"f:{k}": {} for k in LABELS}}
] * 4


def node(number):
    """Builds a Node and its NodeMetrics as JSON, with placeholders for the time and the CPU."""
    common = {"name": f"node-{number}", "labels": LABELS}
    metadata = common | {"uid": f"uid-{number}", "creationTimestamp": "2020-01-01T00:00:00Z"}
    usage = {"cpu": "%dn", "memory": f"{2_000_000 + number}Ki"}
    metrics = {"metadata": common, "timestamp": "%s", "window": "20.04s", "usage": usage}
    listed = {"metadata": metadata | {"managedFields": MANAGED}}
    return json.dumps(listed).encode(), json.dumps(metrics).encode()


def serve(listener, count):
    nodes = deque(map(node, range(count)), maxlen=count)
    made = count

    def listing(items):
        return web.Response(body=b'{"items":[%s]}' % b",".join(items))

    async def list_nodes(_):
        nonlocal made
        first, made = made, made + max(1, int(count * REPLACED))
        nodes.extend(map(node, range(first, made)))
        return listing(listed for listed, _ in nodes)

    async def list_metrics(_):
        now = time.time()
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1e3):03}Z"
        return listing(each % (stamp.encode(), 10**8 + made) for _, each in nodes)

    app = web.Application()
    app.router.add_get("/api/v1/nodes", list_nodes)
    app.router.add_get("/apis/metrics.k8s.io/v1beta1/nodes", list_metrics)
    web.run_app(app, sock=listener, print=None, access_log=None)


async def collect(port, count, rounds):
    """Gives each round's seconds, and the RSS and live Python objects after each tenth of them."""
    seconds, sizes = [0.0] * rounds, []
    async with Client(Access("simulated", f"http://127.0.0.1:{port}")) as client:
        collector = NodeCollector(Feed(Sampler(client), ["metrics-api"]))
        for number in range(rounds):
            started = time.perf_counter()
            await collector.collect()
            held = len(collector.nodes())
            seconds[number] = time.perf_counter() - started
            if collector.error or held != count:
                sys.exit(f"round {number} holds {held} of {count} nodes: {collector.error}")
            if (number + 1) % (rounds // 10) == 0:
                gc.collect()  # the count below leaves out the float that each round adds
                sizes.append(
                    (psutil.Process().memory_info().rss, sys.getallocatedblocks() - number)
                )
    return seconds, sizes


def measure(count, rounds):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(listener, count))
        server.start()
        try:
            seconds, sizes = asyncio.run(collect(listener.getsockname()[1], count, rounds))
        finally:
            server.kill()
            server.join()
    del seconds[0]  # it waited for the server to start
    (early, early_blocks), (late, late_blocks) = sizes[1], sizes[-1]
    print(
        f"{count:,} nodes, {rounds:,} rounds: median {statistics.median(seconds):.3f} s, "
        f"slowest {max(seconds):.3f} s; resident {early / 1e6:.1f} MB, then {late / 1e6:.1f} MB; "
        f"Python objects {early_blocks:,}, then {late_blocks:,}",
        flush=True,
    )
    growth = max(late / early, late_blocks / early_blocks) - 1
    return max(seconds) < LONGEST_ROUND_SECONDS and growth <= MOST_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="all 10,000 rounds at 5,000 nodes")
    runs = [(5000, 10_000)] if parser.parse_args().full else [(40, 10_000), (5000, 50)]
    met = [measure(*run) for run in runs]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
