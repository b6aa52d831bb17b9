"""Generates seeded series at a five-minute step, and the pods that would show them."""

import numpy as np

import trimtab
from tests.support.builders import NOW
from trimtab.base.series import Rates, Readings
from trimtab.base.times import MINUTE
from trimtab.usage.samples import PodUsage

HOUR, DAY = 12, 288
STEP = 5 * MINUTE
GI = 2**30


def noise(days, spread=0.02, seed=0):
    return np.random.default_rng(seed).lognormal(0, spread, int(days * DAY))


def hours_of_day(days):
    return np.arange(int(days * DAY)) % DAY / HOUR


def wild(seed, days=None):
    """Returns a random mix of cycle, trend, shift, bursts, idleness and gaps."""
    random = np.random.default_rng(seed)
    count = int((days or random.choice([0.01, 0.2, 1, 3, 8, 14])) * DAY)
    age = np.arange(count) / DAY
    values = random.lognormal(0, random.choice([0.01, 0.2, 1]), count)
    values *= 1 + random.choice([0, 0.8]) * np.sin(2 * np.pi * (age + random.random()))
    values *= 1 + random.choice([0, 0, 0.1]) * age
    values[random.integers(count) :] *= random.choice([1, 1, 0.3, 3])
    values[random.random(count) < random.choice([0, 0.002, 0.05])] *= 8
    values[random.random(count) < random.choice([0, 0, 0.7])] = 0
    gap = random.integers(count)
    values[gap : gap + random.integers(count // 3 + 1)] = np.nan
    values[0] = 1
    return values


def cpu(values, **options):
    return trimtab.size(values, None, step="5m", **options).cpu


def memory(values, **options):
    return trimtab.size(None, values * GI, step="5m", **options).memory / GI


def pod(cores=(), gibibytes=(), *, name="web-0", step=STEP, **fields):
    """Returns a pod with this usage, whose last sample is at NOW."""

    def known(values):
        values = np.asarray(values, float)
        times = NOW - step * np.arange(len(values))[::-1]
        return times[~np.isnan(values)], values[~np.isnan(values)]

    times, rates = known(cores)
    readings = Readings(*known(np.asarray(gibibytes) * GI))
    return PodUsage(name, Rates(times, rates, np.full(len(times), step)), readings, **fields)
