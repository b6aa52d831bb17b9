"""Implements `trimtab.size`, which estimates requests from arrays of CPU and memory usage."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from trimtab.base.errors import InputError
from trimtab.base.resources import Amounts
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, Span, format_duration
from trimtab.base.values import POSITIVE_DURATION, Duration, as_text
from trimtab.features.recommend.workflow.request import MAX_HISTORY
from trimtab.sizing.risk.estimator import EstimateTask, estimate_amounts
from trimtab.sizing.risk.series import SeriesReader
from trimtab.sizing.settings import PARSERS, PRESETS
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import PodUsage

_NOW = MAX_HISTORY + DAY  # any midnight that is late enough for the longest history
_MOST = 1e18


def size(
    cpu: ArrayLike | None, memory: ArrayLike | None, step: Duration, **risks: object
) -> Amounts:
    parsers, chosen = {"step": POSITIVE_DURATION.parse, **PARSERS}, {}
    for name, value in {"step": step, **risks}.items():
        try:
            chosen[name] = parsers[name](as_text(value))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    spacing = chosen.pop("step")
    times, cores = _readings("cpu", cpu, spacing)
    pod = PodUsage(
        "", Rates(times, cores, np.full(len(times), spacing)), _readings("memory", memory, spacing)
    )
    profile = reduce_usage([pod], Span(0, _NOW))
    series = SeriesReader(profile, batch=False).series(profile)
    risk = replace(PRESETS["balanced"], **chosen)
    return estimate_amounts([EstimateTask(profile, series, risk, _NOW, None)])[0]


def _readings(name: str, given: ArrayLike | None, step: int) -> Readings:
    try:
        values = np.ma.filled(np.ma.asarray([] if given is None else given, np.float64), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, with NaN where one is missing") from None
    if values.ndim != 1:
        raise InputError(f"{name} must be one series: give a flat array, oldest first")
    if len(values) * step > MAX_HISTORY:
        raise InputError(f"{name} covers over {format_duration(MAX_HISTORY)}; give its newest part")
    known = np.flatnonzero(~np.isnan(values))
    if not ((values[known] >= 0) & (values[known] <= _MOST)).all():
        raise InputError(f"{name} holds a negative or impossibly large value; write NaN for it")
    return Readings(_NOW - 1 - (len(values) - 1 - known) * step, values[known])
