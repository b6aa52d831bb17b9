"""The right answers for a fleet, and the check of a trimtab report against them."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .common import HOUR_MS, Floats, Json
from .model import Usage, Workload

KEY = ("namespace", "kind", "workload", "container")
EXACT = ("memory_max", "oom_kills")
CLOSE = ("cpu_p50", "cpu_p95", "cpu_p99")
STARTUP_MS = 300_000
MIN_THROTTLED = 36


def truth_rows(workload: Workload, ticks: int) -> Iterator[Json]:
    for i, container in enumerate(workload.containers):
        rates: dict[str, list[Floats]] = defaultdict(list)
        for pod in workload.pods:
            usage = pod.usage[i]
            for run in usage.runs:
                span = usage.samples(run.born, run.gone)
                if span.stop - span.start > 1:
                    seconds = np.diff(usage.times[span]) / 1000
                    rates[pod.name].append(np.diff(usage.counter[span]) / seconds)
        by_pod = [np.concatenate(parts) for parts in rates.values()]
        pooled = np.concatenate(by_pod) if by_pod else np.zeros(0)
        levels = {"cpu_p50": 0.5, "cpu_p95": 0.95, "cpu_p99": 0.99, "cpu_max": 1.0}
        reasons = [run.reason for pod in workload.pods for run in pod.usage[i].runs if run.reason]
        yield {
            "namespace": workload.namespace,
            "kind": workload.kind,
            "workload": workload.name,
            "container": container.name,
            "hpa": workload.hpa,
            "requests": container.requests,
            "limits": container.limits,
            **{key: float(np.quantile(pooled, q)) if by_pod else None for key, q in levels.items()},
            "cpu_p95_busiest_pod": max((float(np.quantile(r, 0.95)) for r in by_pod), default=None),
            "cpu_samples": len(pooled),
            **_startup([pod.usage[i] for pod in workload.pods]),
            **_throttling([pod.usage[i] for pod in workload.pods]),
            "hot_leader": workload.led and i == 0,
            "memory_max": int(max(pod.usage[i].memory.max() for pod in workload.pods)),
            "oom_kills": reasons.count("OOMKilled"),
            "restarts": len(reasons),
            "pods": sorted({pod.name for pod in workload.pods}),
            "running_pods": sorted(pod.name for pod in workload.pods if pod.stopped == ticks),
        }


def otel_truth_rows(workload: Workload, ticks: int) -> Iterator[Json]:
    """Yields the truth that OpenTelemetry's receivers and the API server can show.

    The receivers have no throttling, start times or reasons for a restart, so an OOM kill is known
    only from the last state of a container whose pod still exists.
    """
    hidden = ("cpu_startup_", "cpu_steady_", "throttled_")
    for i, row in enumerate(truth_rows(workload, ticks)):
        live = (pod.usage[i].runs for pod in workload.pods if pod.gone == ticks)
        kills = sum(len(runs) > 1 and runs[-2].reason == "OOMKilled" for runs in live)
        yield {key: row[key] for key in row if not key.startswith(hidden)} | {"oom_kills": kills}


def _runs(usage: Usage) -> Iterator[tuple[int, slice]]:
    """When each run started, and which samples are its own."""
    return ((run.started, usage.samples(run.born, run.gone)) for run in usage.runs)


def _startup(pods: list[Usage]) -> Json:
    starting: list[float] = []
    steady_max = None
    for usage in pods:
        for started, span in _runs(usage):
            times = np.append(started, usage.times[span])
            rates = np.diff(usage.counter[span], prepend=0) / (np.diff(times) / 1000)
            if times[1] - started < STARTUP_MS:
                early = times[:-1] - started < STARTUP_MS
                starting += rates[early].tolist()
                steady = rates[~early]
            else:  # it started before the history did
                steady = rates[1:]
            if len(steady):
                steady_max = max(steady_max or 0, float(steady.max()))
    return {
        "cpu_startup_samples": len(starting),
        "cpu_startup_max": max(starting, default=None),
        "cpu_steady_max": steady_max,
    }


def _throttling(pods: list[Usage]) -> Json:
    if "cpu" not in pods[0].container.limits:
        return {"throttled_hours": 0, "throttled_periods": 0}
    worst: dict[int, int] = defaultdict(int)
    for usage in pods:
        first = usage.times[0] // HOUR_MS
        growth = np.zeros(len(usage.times))
        for _, span in _runs(usage):
            growth[span][1:] = np.diff(usage.throttled[span])
        for hour, count in enumerate(np.bincount(usage.times // HOUR_MS - first, growth), first):
            worst[hour] = max(worst[hour], int(count))
    counts = [count for count in worst.values() if count >= MIN_THROTTLED]
    return {"throttled_hours": len(counts), "throttled_periods": sum(counts)}


def mismatches(truth: Json, report: Json) -> list[str]:
    """Where the output of `trimtab recommend -o json` departs from truth.json; empty if nowhere."""
    reported: dict[str, list[Json]] = defaultdict(list)
    for row in report["containers"]:
        reported[_name(row)].append(row)
    problems = []
    for wanted in truth["containers"]:
        name = _name(wanted)
        rows = reported.pop(name, [])
        if len(rows) != 1:
            problems.append(f"{name}: reported {len(rows)} times" if rows else f"{name}: missing")
            continue
        usage = rows[0].get("usage") or {}
        problems += [
            f"{name}: {figure} is {usage.get(figure)}, not {wanted[figure]}"
            for figure in (*EXACT, *CLOSE)
            if not _agrees(figure, usage.get(figure), wanted[figure])
        ]
    return problems + [f"{name}: not in the fleet" for name in reported]


def _name(row: Json) -> str:
    return "/".join(row[part] for part in KEY)


def _agrees(figure: str, found: float | None, wanted: float | None) -> bool:
    if figure in EXACT or found is None or wanted is None:
        return found == wanted
    return abs(found - wanted) <= max(0.01 * wanted, 0.001)
