"""A backend that answers with less than it has, and says nothing, does no lasting harm.

Each state of the backend is a real Prometheus, and a relay puts them at one address, one by one.
Every namespace has the same application, and outages of its own.
"""

import contextlib
import random
import re
from typing import NamedTuple

import numpy as np
import pytest

import trimtab
from tests.operator.sizing.conftest import Passes, by_name, snapshot_of
from tests.support import faults, history, profiles
from tests.support.history import END, MI, container, owners, restarts, scrapes
from trimtab.base.times import HOUR, MINUTE, SECOND
from trimtab.usage.sources.prometheus.source import PrometheusSource

pytestmark = pytest.mark.lab

LENGTH = 24  # hours, from START
START = END - LENGTH * HOUR
OLD, NEW = "api-5c6b7f9d84-m8z7w", "api-7d9f8b6c5d-x2k4q"


def at(hours):
    return START + round(hours * HOUR)


def application(namespace):
    """A database that peaks and is OOM-killed, a rollout that crashes, and two brief pods."""

    def runs(pod, workload, first, last, peak=None, **more):
        times = scrapes(at(first), at(last))
        memory = np.where(abs(times - at(peak or -9)) < 2 * MINUTE, 436 * MI, 200 * MI)
        cores = 0.3 + 0.2 * np.sin(times / HOUR)
        yield from container(namespace, pod, times, cores=cores, memory=memory, **more)
        yield from owners(namespace, pod, times, workload)

    everything = scrapes(at(-3), END)
    throttled = 0.5 * (abs(everything - at(8.5)) < 10 * MINUTE)
    yield from runs("db-0", "StatefulSet/db", -3, LENGTH, 8.5, started=at(-3), throttled=throttled)
    yield from runs("db-0", "StatefulSet/db", -3, LENGTH, name="sidecar")
    yield from runs("db-1", "StatefulSet/db", -3, LENGTH)
    yield from restarts(namespace, "db-0", everything, {at(8.6): "OOMKilled"}, limit=440 * MI)
    yield from restarts(namespace, "db-1", everything, {at(-2.5): "OOMKilled"}, limit=440 * MI)
    crashes = dict.fromkeys(range(at(17), at(18), 5 * MINUTE), "Error")
    yield from restarts(namespace, NEW, scrapes(at(11.2), END), crashes)
    yield from runs(OLD, "Deployment/api", -3, 11.3, 11.2)
    yield from runs(NEW, "Deployment/api", 11.2, LENGTH, started=at(11.2))
    for run, hour in enumerate((2, 14)):
        yield from runs(f"batch-{run}", "StatefulSet/batch", hour + 0.2, hour + 0.6, 14.4)


class Hole(NamedTuple):
    first: float = -9
    last: float = 99
    metric: str = ""  # both are patterns
    pod: str = ""

    def hides(self, metric, labels, times):
        named = re.search(self.metric, metric) and re.search(self.pod, labels.get("pod", ""))
        return bool(named) & (times >= at(self.first)) & (times < at(self.last))


NAMED = {
    "oldest-part": Hole(last=16),
    "whole-hours": Hole(7, 10),
    "ten-minutes": Hole(8.42, 8.58),
    "all-but-the-end": Hole(last=23.5),
    "everything": Hole(),
    "one-pod": Hole(6, 9.5, pod="db-0"),
    "a-pod-throughout": Hole(pod="db-0"),
    "the-end-of-a-gone-pod": Hole(11.1, 12, pod=OLD),
    "all-of-a-gone-pod": Hole(pod="batch-1"),
    "usage": Hole(7, 12, metric="^container_"),
    "kube-state-metrics": Hole(7, metric="^kube_"),
    "state-before-an-old-kill-shows": Hole(last=5, metric="^kube_"),
    "state-of-a-crash-loop": Hole(16, 20, metric="^kube_", pod=NEW),
    "memory": Hole(8, 9, metric="working_set"),
    "cpu": Hole(3.3, 9, metric="cpu_usage"),
    "cpu-throughout": Hole(metric="cpu_usage"),
    "throttling": Hole(8, 9, metric="throttled"),
}
OUTAGES = 4


def random_holes(seed):
    draw = random.Random(seed)

    def hole():
        first = draw.choice([-9, draw.randrange(LENGTH), draw.uniform(0, LENGTH)])
        last = draw.choice([max(first, 0) + draw.choice([0.2, 1, 3, 12]), 99])
        metric = draw.choice(["", "", "", "^kube_", "^container_", "working_set", "cpu_usage"])
        return Hole(first, last, metric, draw.choice(["", "", "db-0", "api", OLD, "batch"]))

    return [[hole() for _ in range(draw.randrange(3))] for _ in range(OUTAGES)]


# For each namespace, its holes in each of the outages.
HOLES = {f"outage-{name}": [[hole]] + [[]] * (OUTAGES - 1) for name, hole in NAMED.items()}
HOLES |= {f"outages-{seed}": random_holes(seed) for seed in range(12)}
OF_NAMED, OF_RANDOM = list(HOLES)[: len(NAMED)], list(HOLES)[len(NAMED) :]


def served(outage):
    for namespace, holes in HOLES.items():
        for metric, labels, times, values in history.once(application(namespace)):
            shown = np.ones(len(times), bool)
            for hole in () if outage is None else holes[outage]:
                shown &= ~hole.hides(metric, labels, times)
            yield metric, labels, times[shown], values[shown]


class FlakyBackend:
    """`outage` is the number of the present one, or None while the backend is whole."""

    def __init__(self, stack, urls, kubeconfig):
        self.outage = None
        self.relay = stack.enter_context(
            faults.relay(urls[None], lambda request: request.forward(to=urls[self.outage]))
        )
        self.options = {"kubeconfig": kubeconfig, "prometheus": self.relay.url}
        self.options |= {"history": f"{LENGTH}h", "at": END // SECOND, "min_history": "1h"}

    def rows(self, outage, namespaces, **more):
        self.outage = outage
        report = trimtab.recommend(**self.options | more, namespace=namespaces)
        return by_name(report.containers)


@pytest.fixture(scope="module")
def backend(_servers, api_server):
    for name in HOLES:
        api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        api_server.create(history.manifest(name, "StatefulSet/db", containers=("app", "sidecar")))
        for workload in ("Deployment/api", "StatefulSet/batch"):
            api_server.create(history.manifest(name, workload))
    with contextlib.ExitStack() as stack:
        urls = {
            outage: stack.enter_context(_servers.prometheus_with(served(outage))).url
            for outage in (None, *range(OUTAGES))
        }
        yield FlakyBackend(stack, urls, api_server.kubeconfig)


def differing(found, wanted):
    assert found.keys() == wanted.keys()
    return sorted({name[0] for name in wanted if found[name] != wanted[name]})


def assert_as_uncached(backend, scan, namespaces, **more):
    wanted, fresh = backend.rows(None, namespaces, **more, cache=False), dict(scan.histories)
    assert differing(backend.rows(None, namespaces, **more), wanted) == []
    for namespace, known in fresh.items():
        assert scan.histories[namespace].incidents == known.incidents, namespace
        for key, profile in known.profiles.items():
            profiles.assert_same(scan.histories[namespace].profiles[key], profile, tolerance=1e-9)
    return wanted


@pytest.mark.parametrize("method", ["remote-read", "query"])
def test_a_cached_run_equals_an_uncached_one_once_the_backend_is_back(backend, scan, method):
    during = backend.rows(0, OF_NAMED, read_method=method)
    wanted = assert_as_uncached(backend, scan, OF_NAMED, read_method=method)
    assert {*OF_NAMED} - {*differing(during, wanted)} <= {"outage-state-of-a-crash-loop"}
    assert scan.histories["outage-state-of-a-crash-loop"].incidents
    database = wanted["outage-oldest-part", "StatefulSet", "db", "app"].usage
    assert (database.memory_max, database.oom_kills) == (436 * MI, 1)


@pytest.mark.parametrize("seed", range(2))
def test_a_cached_run_equals_an_uncached_one_after_any_sequence_of_outages(backend, scan, seed):
    draw, end = random.Random(seed), 19.0
    for outage in draw.sample([None, *range(OUTAGES)], 4):
        end += draw.choice([0, 0.4, 1])
        backend.rows(outage, OF_RANDOM, at=at(end) // SECOND, history=draw.choice(["15h", "19h"]))
    assert_as_uncached(backend, scan, OF_RANDOM, at=at(end + 1) // SECOND, history="19h")


def test_what_the_backend_has_lost_is_taken_from_the_cache(backend):
    wanted = backend.rows(None, OF_NAMED)
    for _ in range(2):
        assert_no_lower(backend.rows(0, OF_NAMED), wanted)
    assert differing(backend.rows(None, OF_NAMED), wanted) == []


def assert_no_lower(found, wanted):
    for name, row in wanted.items():
        assert found[name].usage.memory_max == row.usage.memory_max, name
        assert found[name].usage.oom_kills >= row.usage.oom_kills, name
        assert found[name].usage.cpu_samples >= row.usage.cpu_samples - 2, name


def test_gaps_that_are_real_are_not_read_again(backend, monkeypatch):
    backend.rows(0, OF_NAMED)
    spans, real = [], PrometheusSource.usage
    monkeypatch.setattr(
        PrometheusSource, "usage", lambda *a, **more: spans.append(a[-1]) or real(*a, **more)
    )
    backend.rows(0, OF_NAMED)
    assert 0 < max(span.length for span in spans) <= HOUR


def test_the_operators_stored_windows_recover_from_an_outage_and_outlast_one(backend):
    snapshot = snapshot_of(backend.options["kubeconfig"], OF_NAMED)
    operator, backend.outage = Passes(snapshot, **backend.options, namespace=OF_NAMED), None
    wanted = operator.recommended()
    backend.outage = 0
    assert operator.rows(refresh=True) != wanted
    backend.outage = None
    for refresh in (True, False):
        assert differing(operator.rows(refresh=refresh), wanted) == []
    backend.outage = 0
    for refresh in (True, False):
        assert_no_lower(operator.rows(refresh=refresh), wanted)


def test_another_backend_at_the_same_address_replaces_the_cached_hours(backend, prometheus_with):
    namespace, times = OF_NAMED[0], scrapes(at(12), END)
    other = prometheus_with(container(namespace, "db-0", times, cores=1, memory=900 * MI))
    urls = [backend.relay.url]
    with faults.relay(urls[0], lambda request: request.forward(to=urls[-1])) as relay:
        backend.rows(None, [namespace], prometheus=relay.url)
        urls.append(other.url)
        found = backend.rows(None, [namespace], prometheus=relay.url)
    assert found[namespace, "StatefulSet", "db", "app"].usage.cpu_samples == len(times) - 1
