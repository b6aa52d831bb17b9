"""From the series of support/history.py to Profiles without a server, and seeded messy series."""

from itertools import pairwise

import numpy as np

from tests.support import history
from tests.support.history import END, MI, container, counter
from trimtab.base.series import Readings, Scraped, within
from trimtab.base.times import HOUR, MINUTE, SECOND, Span
from trimtab.usage.profiling.rates import pod_usage
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import LOOKAHEAD, LOOKBACK

WINDOW = Span(END - 6 * HOUR, END)
_ARGUMENTS = {
    history.CPU: "cpu",
    history.MEMORY: "memory",
    history.START_TIME: "start_times",
    history.PERIODS: "periods",
    history.THROTTLED: "throttled",
}


def usage_of(series, span=WINDOW):
    """Each pod's usage, from only the samples that a reader of `span` is sent."""
    sent = Span(span.start - LOOKBACK, span.end + LOOKAHEAD)
    pods = {}
    for metric, labels, times, values in series:
        if len((readings := within(Readings(times, values), sent)).times):
            arguments = pods.setdefault(labels["pod"], {"cpu": [], "memory": []})
            arguments.setdefault(_ARGUMENTS[metric], []).append(Scraped(labels, readings))
    return [pod_usage(pod, pod[:-1], **pods[pod]) for pod in sorted(pods)]


def profile_of(series, span=WINDOW):
    return reduce_usage(usage_of(series, span), span)


def assert_same(found, wanted, tolerance=0):
    for field, columns in wanted._asdict().items():
        if isinstance(columns, tuple) and tolerance:
            for ours, theirs in zip(getattr(found, field), columns, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, err_msg=field)
        else:
            np.testing.assert_equal(getattr(found, field), columns, err_msg=field)


def messy_series(seed, namespace="shop", pods=("web-a0", "web-a1", "web-b0")):
    """Pods that restart, pause and are scraped several times, mostly close to whole hours."""
    random = np.random.default_rng(seed)

    def moment():
        hour = random.integers(WINDOW.start // HOUR, WINDOW.end // HOUR + 1) * HOUR
        return int(hour + random.normal(0, 8 * MINUTE))

    series = []
    for pod in pods:
        edges = sorted([moment() for _ in range(random.integers(2, 9))])
        for scraper in range(random.integers(1, 4)):
            every = int(random.choice([5, 15, 30, 60, 120, 300])) * SECOND
            times = np.arange(edges[0], edges[-1], every)
            times += random.integers(0, every) + random.integers(0, every // 4, len(times))
            for _ in range(random.integers(0, 4)):
                gap = moment()
                times = times[(times < gap) | (times > gap + random.integers(1, 25) * MINUTE)]
            labels = {"namespace": namespace, "pod": pod, "service": f"kubelet-{scraper}"}
            series += _messy_runs(random, labels, times, edges)
    return history.once(series)


def _messy_runs(random, labels, times, edges):
    anonymous, lingers, stuck, timed = random.random(4) < (0.3, 0.3, 0.3, 0.7)
    labels = labels | ({"id": "", "name": ""} if anonymous else {})
    lag = random.integers(0, 20 * SECOND)
    for run, (started, stopped) in enumerate(pairwise(edges)):
        linger = 5 * MINUTE if lingers and not anonymous else 0
        own = times[(times > started) & (times <= stopped + linger)]
        if not len(own):
            continue
        cores = random.lognormal(-2, 1, len(own)) * (random.random(len(own)) < 0.9)
        seconds = counter(own, cores * (own <= stopped), random.choice([0.5, 500]))
        if stuck:  # the kubelet answers from its cache
            seconds = seconds[own.searchsorted(own // 15_000 * 15_000)]
        memory = random.integers(MI, 100 * MI, len(own))
        throttled = random.random(len(own)) ** random.choice([1, 2000])
        where = (labels["namespace"], labels["pod"])
        named = {"run": run, "labels": labels}
        yield from container(
            *where, own, seconds=seconds, memory=memory, throttled=throttled, **named
        )
        if timed:
            yield from container(*where, own + lag, started=started, **named)
