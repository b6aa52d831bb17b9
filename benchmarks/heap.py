"""Compare a real JVM's throughput under the advised heap with that under its old one."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.fleet.common import FleetError, Json
from tests.support import runtimes, servers
from tests.support.runtimes import NAMESPACE, RuntimeService

GOAL = 0.9  # the least throughput with the advised heap, as a share of that with the old one
BATCH = 10_000  # orders


class Turn(NamedTuple):
    """The orders that a service worked through, per second and per second of its own CPU."""

    per_second: float
    per_cpu_second: float


def take_turn(service: RuntimeService, pod: Json, seconds: float) -> Turn:
    """Keep the service busy for about so long."""
    cpu_before = service.metric("process_cpu_seconds_total", pod)
    start, orders = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        service.work(BATCH, pod)
        orders += BATCH
    cpu = service.metric("process_cpu_seconds_total", pod) - cpu_before
    return Turn(orders / elapsed, orders / cpu)


def resize(service: RuntimeService) -> None:
    """Apply the advice that the service's history under full load leads to."""
    service.scrape()
    with service.under_load(BATCH, pause=0):
        service.wait_for_history()
    done = service.size("apply", "--resize-heap", "--limits=fit", "--observe=5s", "--yes")
    if done.status or runtimes.PRE_TOUCHED in service.logs(service.pod()):
        raise FleetError(f"the heap was not resized: {done.out}{done.err}")


def compare(services: list[RuntimeService], rounds: int, seconds: float) -> list[Turn]:
    """Print a row for each service and give its means. They take turns, after one to warm up."""
    pods = {service: service.pod() for service in services}
    turns: dict[RuntimeService, list[Turn]] = {service: [] for service in services}
    for number in range(1 + rounds):
        for service in services[:: -1 if number % 2 else 1]:
            turns[service].append(take_turn(service, pods[service], seconds))
    print("| JVM | Flags | Request | Limit | Orders a second | Orders a CPU-second |")
    print("|---|---|--:|--:|--:|--:|")
    means = []
    for service, pod in pods.items():
        mean = Turn(*map(statistics.mean, zip(*turns[service][1:], strict=True)))
        container = pod["spec"]["containers"][0]
        flags = next(e["value"] for e in container["env"] if e["name"] == "JAVA_TOOL_OPTIONS")
        sizes = (container["resources"][side]["memory"] for side in ("requests", "limits"))
        cells = (service.name, f"`{flags}`", *sizes, *(f"{each:,.0f}" for each in mean))
        print(f"| {' | '.join(cells)} |")
        means.append(mean)
    return means


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="turns of each JVM")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a turn")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, servers.lab() as lab:
        pods = runtimes.build(Path(folder))
        lab.kubectl("create", "namespace", NAMESPACE)
        zones = {"before": "zone-1", "advised": "zone-2"}
        lab.apply(*(runtimes.pre_touched_jvm(name, pods, zone) for name, zone in zones.items()))
        services = [RuntimeService(lab, name) for name in zones]
        resize(services[1])
        before, advised = compare(services, args.rounds, args.seconds)
    share, cpu_share = (new / old for new, old in zip(advised, before, strict=True))
    print(f"\nThroughput is {share:.0%} of before, and work per CPU-second {cpu_share:.0%}.")
    return int(share < GOAL)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FleetError as error:
        sys.exit(str(error))
