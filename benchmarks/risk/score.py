"""Replay real traces against `trimtab.size` and three established sizing rules.

Every rule sees only the past 14 days and is judged on what came next. Rules are compared at equal
risk: each one's answers are multiplied by the one factor that gives exactly the risk asked for, so
the established rules get a margin tuned in hindsight. docs/risk.md explains the columns.
"""

import argparse
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STEP = timedelta(minutes=5)
HOUR, DAY = 12, 288
MIB = 2**20
MIN_CASES = 200  # fewer say nothing about a 2% risk


@dataclass(frozen=True)
class Case:
    """One decision: the history before it and the usage that followed."""

    series: int
    cpu: Floats
    memory: Floats
    next_cpu: Floats
    next_memory: Floats


@dataclass(frozen=True)
class Task:
    name: str
    resource: str
    horizon: int
    risks: tuple[float, ...]
    days_per_series: int


TASKS = (
    Task("memory, weekly", "memory", 7 * DAY, (0.02, 0.05, 0.10), 3),
    Task("cpu, weekly", "cpu", 7 * DAY, (0.02, 0.05, 0.10), 3),
    Task("memory, daily", "memory", DAY, (0.02, 0.05, 0.10), 8),
    Task("cpu, daily", "cpu", DAY, (0.02, 0.05, 0.10), 8),
    Task("cpu, hourly", "cpu", HOUR, (0.02, 0.05), 2),
)


def weighted_quantile(values: Floats, weights: Floats, q: float) -> float:
    known = np.isfinite(values)
    order = np.argsort(values[known])
    total = np.cumsum(weights[known][order])
    return float(values[known][order][np.searchsorted(total, q * total[-1])])


def decayed_quantile(values: Floats, half_life: float, q: float) -> float:
    return weighted_quantile(values, np.exp2(np.arange(-len(values), 0) / half_life), q)


def krr(history: Floats, resource: str) -> float:
    if resource == "cpu":
        return max(0.01, float(np.nanpercentile(history, 95)))
    return max(100 * MIB, 1.15 * float(np.nanmax(history)))


def vpa(history: Floats, resource: str) -> float:
    if resource == "cpu":
        value, first_bucket, floor = decayed_quantile(history, DAY, 0.9), 0.01, 0.025
    else:
        peaks = np.fmax.reduce(history[len(history) % DAY :].reshape(-1, DAY), axis=1)
        value, first_bucket, floor = decayed_quantile(peaks, 1, 0.9), 1e7, 250 * MIB
    bucket = np.floor(np.log1p(0.05 * value / first_bucket) / np.log(1.05))
    return max(floor, 1.15 * first_bucket * float(1.05 ** (bucket + 1) - 1) / 0.05)


def crane(history: Floats, resource: str) -> float:
    week, bucket = history[-7 * DAY :], 0.1 if resource == "cpu" else 100 * MIB
    return 1.15 * bucket * (weighted_quantile(week, np.maximum(week, 1e-5), 0.99) // bucket + 1)


PEERS = {"krr": krr, "vpa": vpa, "crane": crane}


def cases(path: Path, task: Task, max_series: int) -> Iterator[Case]:
    """Yields evenly spaced days of each series that is not idle and has nearly all its data."""
    table = pq.read_table(path, columns=["cpu", "memory"])
    pairs = [
        (cpu.values.to_numpy().astype(float), memory.values.to_numpy().astype(float))
        for cpu, memory in zip(table["cpu"], table["memory"], strict=True)
    ]
    busy = [(c, m) for c, m in pairs if np.nanmean(c) >= 0.01 and np.nanmean(m) >= 32 * MIB]
    for series, (cpu, memory) in enumerate(busy[:: -(-len(busy) // max_series)]):
        first = 14 if len(cpu) >= 20 * DAY else 5
        last = (len(cpu) - max(DAY, task.horizon)) // DAY
        if last < first:
            continue
        for start in np.unique(np.linspace(first, last, task.days_per_series).astype(int)) * DAY:
            if np.isfinite(cpu[start - 5 * DAY : start]).mean() < 0.8:
                continue
            for now in range(start, start + DAY, task.horizon):
                past, future = slice(max(0, now - 14 * DAY), now), slice(now, now + task.horizon)
                if (
                    np.isfinite(cpu[future]).mean() >= 0.8
                    and np.isfinite(cpu[now - HOUR : now]).any()
                ):
                    yield Case(series, cpu[past], memory[past], cpu[future], memory[future])


def ask(size: Callable[..., Any], case: Case, task: Task, risk: float) -> float:
    # Copies, because a view would keep the future within reach through its base array.
    answer = size(
        case.cpu.copy(),
        case.memory.copy(),
        step=STEP,
        horizon=task.horizon * STEP,
        **{f"{task.resource}_risk": risk},
    )
    return max(float(getattr(answer, task.resource)), 1e-6)


def score(size: Callable[..., Any], sample: list[Case], task: Task) -> dict[str, float]:
    """Returns the reservation as a ratio to each peer's, and the range of realised / asked risk."""
    series = np.unique([case.series for case in sample], return_inverse=True)[1]
    usage = np.array([getattr(case, f"next_{task.resource}") for case in sample])
    demand = usage
    if task.resource == "memory":
        demand = np.fmax.reduce(usage.reshape(len(sample), -1, DAY), axis=2)
    mean_use = np.bincount(series, np.nanmean(usage, axis=1))

    def overshoot(requests: Floats) -> Floats:
        ratios = demand / requests[:, None]
        return ratios[np.isfinite(demand)]

    def reserved(requests: Floats, risk: float) -> float:
        tuned = requests * np.quantile(overshoot(requests), 1 - risk)
        return float(np.exp(np.log(np.maximum(np.bincount(series, tuned), mean_use)).mean()))

    peers = {
        name: np.array([rule(getattr(case, task.resource), task.resource) for case in sample])
        for name, rule in PEERS.items()
    }
    ours = {risk: np.array([ask(size, case, task, risk) for case in sample]) for risk in task.risks}
    ratios = {
        name: float(np.mean([reserved(ours[risk], risk) / reserved(theirs, risk) for risk in ours]))
        for name, theirs in peers.items()
    }
    realised = [float((overshoot(ours[risk]) > 1).mean()) / risk for risk in ours]
    return ratios | {"risk lo": min(realised), "risk hi": max(realised)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="Parquet files of traces")
    parser.add_argument("--sizer", default="trimtab:size", help="module:function to judge")
    parser.add_argument("--max-series", type=int, default=320, help="per file")
    parser.add_argument("--task", choices=[task.name for task in TASKS])
    args = parser.parse_args()
    module, function = args.sizer.split(":")
    size = getattr(importlib.import_module(module), function)

    columns = [f"/{name}" for name in PEERS] + ["risk lo", "risk hi"]
    print(f"{'file':24}{'task':15}{'cases':>7}" + "".join(f"{column:>8}" for column in columns))
    for path in args.files:
        for task in TASKS:
            sample = (
                list(cases(path, task, args.max_series)) if args.task in (None, task.name) else []
            )
            if len(sample) >= MIN_CASES:
                figures = "".join(f"{value:8.2f}" for value in score(size, sample, task).values())
                print(f"{path.stem:24}{task.name:15}{len(sample):7}{figures}", flush=True)


if __name__ == "__main__":
    main()
