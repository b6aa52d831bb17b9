"""Downsamples a container's usage Profile for charts, keeping each step's mean and peak."""

import numpy as np

from trimtab.base.resources import Resource
from trimtab.base.series import Floats, Ints
from trimtab.base.times import HOUR, Span
from trimtab.features.recommend.model.study import Chart
from trimtab.usage.profile import SLOT, Profile

STEPS = 168


def charts(profile: Profile, window: Span) -> dict[Resource, Chart]:
    # CPU peaks are kept by the hour, so a step is never shorter.
    steps = min(STEPS, max(1, window.length // HOUR))

    def step_of(times: Ints) -> Ints:
        return np.clip((times - window.start) * steps // window.length, 0, steps - 1)

    def means(times: Ints, values: Floats) -> Floats:
        counts = np.bincount(step_of(times), minlength=steps)
        return np.bincount(step_of(times), values, steps) / np.where(counts, counts, np.nan)

    def highest(times: Ints, values: Floats) -> Floats:
        found = np.full(steps, np.nan)
        np.fmax.at(found, step_of(times), values)
        return found

    found: dict[Resource, Chart] = {}
    load, pooled = profile.load, profile.pooled
    if len(load.slots):
        # All of an hour goes to one step, so that its mean stands under its peak.
        times = load.slots * np.int64(SLOT) // HOUR * HOUR + HOUR // 2
        peaks = highest(pooled.hours * np.int64(HOUR) + HOUR // 2, pooled.peaks)
        found["cpu"] = Chart(means(times, load.cores / load.pods), peaks)
    slots, values = profile.memory_peaks()
    if len(slots):
        times = slots * np.int64(SLOT)
        found["memory"] = Chart(means(times, values), highest(times, values))
    return found
