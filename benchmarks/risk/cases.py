"""Draws training cases from real traces: the history before a decision, and what followed."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from trimtab.base.resources import MI, RESOURCES, Resource
from trimtab.base.series import Floats, Ints
from trimtab.sizing.risk.blend import ModelName
from trimtab.sizing.risk.forecast import prepare
from trimtab.sizing.risk.history import DAY, HOUR
from trimtab.sizing.risk.series import SlotSeries

RISKS = np.array([0.005, 0.02, 0.05, 0.10, 0.20])
VMS, JOBS, FLATTENED = range(3)  # the groups, each of which is held to the risk by itself
FILES = {VMS: "bitbrains_rnd.parquet", JOBS: "google2011_jobs.parquet"}

_DRAWS = {VMS: 70, JOBS: 110, FLATTENED: 12}
_HISTORY = 14 * DAY
_SHORT_HISTORIES = 0.25  # the share of cases whose history is cut short
_POINTS = 32
_EDGES = np.concatenate([[0], np.geomspace(0.002, 1, _POINTS)])  # finest among the highest values


class Cases(NamedTuple):
    """The training cases, as arrays with one row for each case. Amounts are logarithms."""

    forecasts: Floats
    features: Floats
    spread: Floats
    relative_horizon: Floats
    history_days: Floats
    floor: Floats
    demand: Floats  # quantiles of the usage that followed
    demand_shares: Floats  # the share of that usage that each quantile stands for
    group: Ints
    series: Ints

    def only(self, rows: Ints) -> "Cases":
        return Cases(*(column[rows] for column in self))


def _series(path: Path, resource: Resource) -> list[Floats]:
    column = pq.read_table(path, columns=[resource])[resource]
    return [each.values.to_numpy().astype(float) for each in column]


def busy_rows(path: Path) -> list[int]:
    """Returns the rows of a trace file whose series are not idle."""
    means = zip(*(map(np.nanmean, _series(path, each)) for each in RESOURCES), strict=True)
    return [row for row, (cpu, memory) in enumerate(means) if cpu >= 0.01 and memory >= 32 * MI]


def draw_cases(traces: Path, model: ModelName) -> Cases:
    random = np.random.default_rng(0)
    resource: Resource = "memory" if model == "memory_for_days" else "cpu"
    rows = []
    for group, name in FILES.items():
        every = _series(traces / name, resource)
        for series, row in enumerate(busy_rows(traces / name)):
            usage = {group: every[row]}
            if group == VMS:
                # A constant on top makes a VM as flat as many containers are.
                base = np.nanmean(usage[VMS]) * np.exp(random.uniform(0, 3.5))
                usage[FLATTENED] = usage[VMS] + base
            for kind, values in usage.items():
                for past, future in _decisions(values, model, _DRAWS[kind], random):
                    rows.append((*_case(resource, past, future), kind, series))
    *amounts, groups, numbers = zip(*rows, strict=True)
    return Cases._make([*(np.array(each, "f") for each in amounts), *np.array([groups, numbers])])


def _decisions(
    values: Floats, model: ModelName, draws: int, random: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    hourly = model == "cpu_for_hours"
    horizons = np.array([1, 1, 1, 1, 1, 2, 4, 8, 16]) * HOUR
    if not hourly:
        horizons = np.array([1, 1, 1, 3, 7, 7, 7]) * DAY
    for horizon in random.choice(horizons, draws * (2 if hourly else 1)):
        history = _HISTORY
        if random.random() < _SHORT_HISTORIES:
            history = int(np.exp(random.uniform(np.log(HOUR), np.log(_HISTORY))))
        # Short series give what history they have.
        earliest = min(history, max(DAY, (len(values) - horizon) * 4 // 9))
        if earliest >= len(values) - horizon:
            continue
        now = random.integers(earliest, len(values) - horizon)
        past, future = values[max(0, now - history) : now], values[now : now + horizon]
        known = np.isfinite(past)
        if np.isfinite(future).mean() >= 0.8 and known.mean() >= 0.5 and (past[-3:] > 0).any():
            yield past, future


def _case(resource: Resource, past: Floats, future: Floats) -> tuple[Floats | float, ...]:
    slots = np.flatnonzero(np.isfinite(past))
    prepared = prepare(resource, SlotSeries(slots, past[slots]), len(future), RISKS)
    floor = np.max([np.full(len(RISKS), -99.0), *prepared.floors().values()], axis=0)
    if resource == "memory":
        future = np.fmax.reduce(future.reshape(-1, DAY), axis=1)
    descending = np.sort(future[np.isfinite(future)])[::-1]
    count = len(descending)
    if count > _POINTS:
        points = descending[((_EDGES[1:] + _EDGES[:-1]) / 2 * count).astype(int)]
        shares = np.diff(_EDGES)
    else:
        points, shares = np.resize(descending, _POINTS), (np.arange(_POINTS) < count) / count
    demand = np.log(np.maximum(points, 1e-9))
    return (
        *prepared.inputs,
        prepared.relative_horizon,
        prepared.past.length_days,
        floor,
        demand,
        shares,
    )
