"""Draws a fleet's workloads, pods and usage."""

import math
import uuid
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow.parquet as pq

from .common import DAY, LATEST_SAMPLE_MS, MI, TICK_MS, Floats, Ints
from .model import NODE_CORES, Container, Node, Owner, Pod, Run, Usage, Workload

T = TypeVar("T")

NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
TEAMS = [
    "shop",
    "payments",
    "search",
    "identity",
    "media",
    "billing",
    "analytics",
    "platform",
    "mail",
    "maps",
]
SERVICES = [
    "api",
    "api-gateway",
    "api-v2",
    "web",
    "web-admin",
    "worker",
    "worker-high",
    "cart",
    "checkout",
    "catalog",
    "ledger",
    "notifier",
    "indexer",
    "session-store",
    "pricing",
    "inventory",
    "recommendation-feature-materialiser-backfill-europe",
]
STORES = ["redis", "postgres", "kafka", "api-cache"]
CRONS = (("report", 60), ("cleanup", 360), ("backup", DAY))  # name, period
SIDECARS = ("istio-proxy", "log-shipper", "metrics-exporter")
SYSTEM = (
    ("kube-system", "Deployment", "coredns"),
    ("kube-system", "DaemonSet", "kube-proxy"),
    ("monitoring", "DaemonSet", "node-exporter"),
    ("monitoring", "DaemonSet", "fluent-bit"),
)


class Simulator:
    """Draws workloads, their pods and their usage from one seed."""

    def __init__(
        self, size: int, days: int, start: int, traces: Path | None, seed: int, per_tick: int
    ) -> None:
        """Everything is scraped `per_tick` times a minute."""
        self.rng = np.random.default_rng(seed)
        self.size, self.ticks, self.start = size, days * DAY, start
        self.per_tick = per_tick
        self.clock = start + np.arange(self.ticks + 1) * TICK_MS
        self.trace_files = sorted(traces.glob("*.parquet")) if traces else []
        columns = ["step_s", "cpu", "memory"]
        tables = [pq.read_table(path, columns=columns) for path in self.trace_files]
        # Up to 200 series from each file, so that one large source does not drown the others.
        self.traces = [
            (table, int(row)) for table in tables for row in self.rng.permutation(len(table))[:200]
        ]
        self.nodes = [
            Node(f"node-{i:03}", f"10.0.{i // 250}.{i % 250 + 1}", self.between(0, 40_000))
            for i in range(max(3, size // 25))
        ]

    def between(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def workloads(self) -> Iterator[Workload]:
        rows = 0
        for number, (namespace, kind, name, period) in enumerate(self._names()):
            names = [name.split("-")[0] if self.chance(0.5) else "app"]
            if kind in ("Deployment", "StatefulSet") and self.chance(0.3):
                names += self.rng.choice(SIDECARS, self.pick((1, 1, 2)), replace=False).tolist()
            leaks = number % 25 == 6 and kind != "CronJob"
            containers = [
                self._container(each, small=i > 0 or kind == "DaemonSet", leaks=leaks and i == 0)
                for i, each in enumerate(names[: self.size - rows])
            ]
            if number % 25 == 12:  # a limit that it keeps running into
                tight = math.ceil(np.quantile(containers[0].cpu, 0.6) * 200) / 200
                containers[0].requests["cpu"] = containers[0].limits["cpu"] = tight
            hpa = kind == "Deployment" and number % 16 == 5
            led = number % 25 == 9 and kind != "CronJob" and not hpa
            workload = Workload(namespace, kind, name, containers, hpa, period, led)
            if kind == "CronJob":
                self._schedule_jobs(workload)
            else:
                self._roll_out(workload)
            victim = max(workload.pods, key=lambda pod: pod.stopped - pod.born)
            for pod in workload.pods:
                pod.usage = [
                    self._usage(pod, c, c.leaks and pod is victim, led and pod.slot > 0 and not i)
                    for i, c in enumerate(containers)
                ]
            yield workload
            rows += len(containers)
            if rows == self.size:
                return

    def _names(self) -> Iterator[tuple[str, str, str, int]]:
        yield from ((*entry, 0) for entry in SYSTEM)
        for number in range(self.size):
            lap, team = divmod(number, len(TEAMS))
            namespace = f"{TEAMS[team]}-{lap + 1}" if lap else TEAMS[team]
            for name in SERVICES[:2] + [name for name in SERVICES[2:] if self.chance(0.8)]:
                yield namespace, "Deployment", name, 0
            yield from ((namespace, "StatefulSet", name, 0) for name in STORES if self.chance(0.5))
            yield from ((namespace, "CronJob", *cron) for cron in CRONS if self.chance(0.45))

    def _shapes(self) -> tuple[Floats, Floats]:
        ticks = np.arange(self.ticks)
        for _ in range(20 if self.traces else 0):
            table, row = self.pick(self.traces)
            step = table["step_s"][row].as_py() / 60
            series = [np.asarray(table[name][row].values, np.float64) for name in ("cpu", "memory")]
            # A trace shorter than the history repeats, by whole days to keep its daily rhythm.
            days = max(1, int(len(series[0]) * step // DAY))
            at = (ticks + DAY * self.between(0, max(0, days - self.ticks // DAY))) % (days * DAY)
            known = [np.flatnonzero(np.isfinite(values)) for values in series]
            if all(len(index) for index in known):
                cpu, memory = (
                    np.interp(at, index * step, values[index])
                    for values, index in zip(series, known, strict=True)
                )
                if np.quantile(cpu, 0.95) > 0 and memory.max() > 0:
                    return cpu, memory
        wave = np.sin(2 * np.pi * (ticks / DAY + self.rng.random()))
        drift = np.interp(ticks, ticks[::30], self.rng.lognormal(0, 0.3, len(ticks[::30])))
        return (1 + self.rng.uniform(0.1, 0.8) * wave) * drift, 6 + wave + drift

    def _container(self, name: str, small: bool, leaks: bool) -> Container:
        cpu, memory = self._shapes()
        typical = self.rng.lognormal(math.log(0.03 if small else 0.2), 0.9)
        peak = self.rng.lognormal(math.log((90 if small else 500) * MI), 0.7)
        cpu = np.clip(cpu * typical / np.quantile(cpu, 0.95), 0.001, 16)
        memory = peak * (0.2 + 0.8 * memory / memory.max())
        requests: dict[str, float] = {}
        limits: dict[str, float] = {}
        if leaks or self.chance(0.92):
            requests["cpu"] = math.ceil(typical * self.rng.lognormal(0.9, 0.8) * 20) / 20
            requests["memory"] = 2 ** round(math.log2(peak * self.rng.lognormal(0.5, 0.5)))
            if leaks or self.chance(0.75):
                limits["memory"] = max(requests["memory"], 2 ** math.ceil(math.log2(peak * 1.3)))
            if self.chance(0.35):
                limits["cpu"] = requests["cpu"] * self.pick((1, 2, 4))
        startup = self.rng.uniform(0.5, 2) if not small and self.chance(0.25) else 0.0
        return Container(name, cpu, memory, requests, limits, startup, leaks)

    def _pod(self, owner: Owner, born: int, stopped: int, slot: int = 0) -> Pod:
        suffix = "".join(self.pick(NAME_ALPHABET) for _ in range(5))
        name = f"{owner.name}-"[:58] + suffix
        if owner.kind == "StatefulSet":
            name = f"{owner.name}-{slot}"
        node = self.nodes[slot] if owner.kind == "DaemonSet" else self.pick(self.nodes)
        uid = str(uuid.UUID(bytes=self.rng.bytes(16), version=4))
        return Pod(name, uid, node, owner, born, stopped, stopped, slot)

    def _roll_out(self, workload: Workload) -> None:
        deployment = workload.kind == "Deployment"
        count = self.pick((0, 1, 2, 3, 4, 6, 9, 14) if deployment else (0, 0, 1, 2))
        first = self.between(0, self.ticks - DAY // 2) if self.chance(0.05) else 0
        hours = np.arange(first + 60, self.ticks - 60, 60)
        rollouts = self.rng.choice(hours, min(count, len(hours)), replace=False)
        edges = [first, *sorted((rollouts + self.between(0, 29)).tolist()), self.ticks]
        replicas = 2 if workload.hpa else self.pick((1, 1, 2, 2, 2, 3, 3, 3, 4, 5))
        if workload.kind == "DaemonSet":
            replicas = len(self.nodes)
        if workload.led:
            replicas = max(replicas, 4)
        kept = self.pick((2, 10, 10))  # old ReplicaSets that stay in the API
        if not deployment:
            workload.owners.append(Owner(workload.kind, workload.name, first, self.ticks))
        for revision, (born, until) in enumerate(pairwise(edges)):
            if deployment:
                digits = str(self.between(10**8, 2**32 - 1))
                digest = "".join(NAME_ALPHABET[ord(digit) % 27] for digit in digits)
                gone = min(edges[min(revision + kept + 1, len(edges) - 1)] + 5, self.ticks)
                name, labels = f"{workload.name}-{digest}", {"pod-template-hash": digest}
                workload.owners.append(Owner("ReplicaSet", name, born, gone, labels))
            owner = workload.owners[-1]
            stop = min(until + 2, self.ticks) if deployment else until  # surge pods overlap
            for slot in range(replicas):
                cuts = [born, stop]
                if deployment and until - born > 240 and self.chance(0.1):  # an eviction
                    cuts.insert(1, self.between(born + 60, until - 60))
                workload.pods += [self._pod(owner, a, b, slot) for a, b in pairwise(cuts)]
            if workload.hpa:  # up to three more replicas through each busy part of a day
                for day in range(0, self.ticks, DAY):
                    for extra in range(self.between(1, 3)):
                        a = max(born, day + 480 + 90 * extra)
                        b = min(until, day + 1140 - 90 * extra)
                        if b - a > 5:
                            workload.pods.append(self._pod(owner, a, b))

    def _schedule_jobs(self, workload: Workload) -> None:
        epoch, period = self.start // TICK_MS, workload.period
        usual = self.between(3, 25)
        for born in range(self.between(0, period - 1), self.ticks, period):
            gone = min(born + 3 * period + usual, self.ticks)  # three finished Jobs are kept
            name = f"{workload.name}-{epoch + born}"
            job = Owner("Job", name, born, gone, {"job-name": name})
            pod = self._pod(job, born, min(born + usual + self.between(0, 4), self.ticks))
            pod.gone = gone
            workload.owners.append(job)
            workload.pods.append(pod)

    def scrapes(self, born: int, gone: int, delay: int | Ints) -> Ints:
        """Returns the scrape times between two ticks. `delay` shrinks with the scrape interval."""
        scrapes = np.arange(born * self.per_tick, gone * self.per_tick)
        return self.start + (scrapes * TICK_MS + delay) // self.per_tick

    def cadvisor_times(self, pod: Pod) -> Ints:
        """cAdvisor stamps samples with its own uneven collection times, not the scrape time."""
        jitter = self.rng.integers(0, LATEST_SAMPLE_MS, (pod.stopped - pod.born) * self.per_tick)
        return self.scrapes(pod.born, pod.stopped, pod.node.scrape_offset + jitter)

    def _usage(self, pod: Pod, container: Container, oom: bool, standby: bool) -> Usage:
        span, length = slice(pod.born, pod.stopped), pod.stopped - pod.born
        per_tick, count = self.per_tick, length * self.per_tick
        cores = container.cpu[span].repeat(per_tick) * self.rng.lognormal(0, 0.1)
        cores *= self.rng.lognormal(0, 0.15, count)
        if standby:
            cores *= 0.03
        memory = container.memory[span].repeat(per_tick) * self.rng.uniform(0.92, 1.08)
        memory *= self.rng.lognormal(0, 0.005, count)
        restarts = 0
        if length > 600 and (oom or self.chance(0.06)):
            restarts = self.between(1, 3)
        ends = self.rng.choice(np.arange(120, length - 60, 120), restarts, replace=False)
        in_place = not oom and self.chance(0.5)  # the counter resets within one series
        times = self.cadvisor_times(pod)
        counter, periods, throttled = np.empty((3, count))
        limit = container.limits.get("cpu", NODE_CORES)
        runs: list[Run] = []
        for born, gone in pairwise([0, *sorted(ends.tolist()), length]):
            a, b = born * per_tick, gone * per_tick
            reason = None if gone == length else "OOMKilled" if oom else "Error"
            started = (int(times[a]) // 1000 - 20 // per_tick) * 1000
            seconds = np.diff(times[a:b], prepend=started) / 1000
            if pod.born + a == 0:
                started -= DAY * TICK_MS
            else:
                cores[a : a + 2 * per_tick] += container.startup_cores
                memory[a] *= 0.6
            if reason == "OOMKilled":  # the last scrape falls short of the limit
                last_seen = container.limits["memory"] * self.rng.uniform(0.7, 0.98)
                memory[b - 30 : b] = np.linspace(memory[b - 30], last_seen, 30)
            periods[a:b], throttled[a:b] = _scheduled(cores[a:b] / limit, seconds)
            cores[a:b] = np.minimum(cores[a:b], limit)
            counter[a:b] = np.cumsum(cores[a:b] * seconds).round(6)
            container_id = runs[0].container_id if in_place and runs else self.rng.bytes(32).hex()
            runs.append(Run(pod.born + born, pod.born + gone, container_id, reason, started))
        memory = memory // 4096 * 4096
        return Usage(container, runs, times, cores, counter, memory, periods, throttled, per_tick)


def _scheduled(demand: Floats, seconds: Floats) -> tuple[Floats, Floats]:
    """The counters of periods that ran and were throttled. `demand` is a share of the limit.

    Work comes in bursts, so some periods are throttled while the mean is far below the limit.
    """
    ran = 10 * seconds * np.minimum(1, 0.3 + 2 * demand)
    return np.cumsum(ran).round(), np.cumsum(ran * np.minimum(1, demand / 1.2) ** 5).round()
