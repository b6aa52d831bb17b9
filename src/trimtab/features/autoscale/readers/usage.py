"""Reads pods' present usage, from metrics.k8s.io or from a metrics backend."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime

import numpy as np

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import MINUTE, Span, parse_duration, to_millis
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.autoscalers import milli
from trimtab.sizing.hpa.metrics import HpaSample, MetricError, PodState
from trimtab.usage.live.metrics import PATH
from trimtab.usage.profiling.rates import pod_usage
from trimtab.usage.samples import PodUsage
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.naming import CPU, MEMORY, Naming
from trimtab.usage.sources.prometheus.series import Matcher, Piece, Selector, whole_series

Samples = dict[str, HpaSample] | MetricError  # by pod, or why the controller gets none either
UsageSource = Callable[[str, Sequence[PodState]], Awaitable[Samples]]  # given a namespace's pods

FRESH = 5 * MINUTE
_RATE_WINDOW = MINUTE


class _Container(api.Fields):
    name: str
    usage: dict[str, str] | None = None


class _PodMetrics(api.Fields):
    metadata: api.Metadata
    timestamp: datetime
    window: str = "0"
    containers: list[_Container] | None = None


async def from_metrics_api(client: Client, namespace: str, _: Sequence[PodState]) -> Samples:
    try:
        items = await client.list(f"{PATH}/namespaces/{namespace}/pods", _PodMetrics)
        return {item.metadata.name: _sample(item) for item in items}
    except InputError as error:
        raise SourceError(f"metrics.k8s.io gave a wrong figure: {error}") from None
    except HttpError as error:
        if error.status == 404 or error.status >= 500:
            return MetricError(f"metrics.k8s.io answers {error.status}; check metrics-server")
        raise SourceError(
            f"cannot read the usage in {namespace} ({error.status}: {error.detail}); it needs "
            "`list` on pods.metrics.k8s.io, or --source prometheus"
        ) from None


def _sample(item: _PodMetrics) -> HpaSample:
    containers = {
        each.name: {resource: milli(text) for resource, text in (each.usage or {}).items()}
        for each in item.containers or ()
    }
    time, window = to_millis(item.timestamp), parse_duration(item.window)
    return HpaSample(containers, time, window, item.metadata.labels or {})


async def from_store(
    store: Backend, naming: Naming, now: int, namespace: str, pods: Sequence[PodState]
) -> Samples:
    names = naming.usage
    matchers = (
        Matcher(names.namespace, "=", namespace),
        Matcher(names.container, "!=", ""),
        *naming.cluster,
    )
    selectors = [Selector(metric, matchers) for metric in (CPU, MEMORY)]
    pieces: dict[tuple[str | None, ...], list[Piece]] = defaultdict(list)
    for piece in await store.samples(selectors, Span(now - FRESH, now + 1), few=True):
        pieces[tuple(map(piece.labels.get, (names.pod, names.container, "__name__")))].append(piece)

    def usage(pod: str, container: str) -> PodUsage:
        cpu, memory = (list(whole_series(pieces[pod, container, m])) for m in (CPU, MEMORY))
        return pod_usage(pod, "", cpu=cpu, memory=memory)

    return {
        pod.name: _latest(
            {c.name: usage(pod.name, c.name) for c in pod.spec.containers if c.role != "init"}
        )
        for pod in pods
    }


def _latest(containers: dict[str, PodUsage]) -> HpaSample:
    """CPU is the mean of the last minute that has samples."""
    figures: dict[str, dict[str, int]] = {name: {} for name in containers}
    times = []
    for name, usage in containers.items():
        ends, cores, lengths = usage.cpu
        if len(ends):
            recent = ends > ends[-1] - _RATE_WINDOW
            mean = float(np.average(cores[recent], weights=lengths[recent]))
            figures[name]["cpu"] = math.ceil(round(mean * 1000, 6))
            times.append(int(ends[-1]))
        if len(usage.memory.times):
            figures[name]["memory"] = round(usage.memory.values[-1]) * 1000
            times.append(int(usage.memory.times[-1]))
    return HpaSample(figures, min(times, default=0), _RATE_WINDOW)
