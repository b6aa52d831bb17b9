"""On a slow link the backend summarises memory, and the History equals that of a raw read.

The verdict on the link is set here, since a measured one would depend on the machine's speed.
"""

import numpy as np
import pytest

from benchmarks.link import Link
from tests.support.profiles import assert_same
from tests.usage.history.test_fleet import assert_true, options
from tests.usage.sources.prometheus import shop
from tests.usage.sources.prometheus.shop import END, HOUR, LIVE_POD, MI, OLD_POD
from trimtab.base.errors import SourceError
from trimtab.usage.profile import SLOT
from trimtab.usage.sources.prometheus import memory_peaks
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.link import MeteredEndpoint

NAMESPACE = "slow-link"
CPU, MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
SLOTS = np.arange((END - 10 * HOUR) // SLOT, END // SLOT) * SLOT
# Some slots have a sample in their first millisecond, and some in their last.
TIMES = np.sort(np.concatenate([SLOTS[::2], SLOTS[::3] - 1, SLOTS + 100_000, SLOTS + 200_000]))
SIBLING, GAPPY, NO_CPU = (LIVE_POD[:-5] + suffix for suffix in ("bbbbb", "ccccc", "ddddd"))
# The pods of two ReplicaSets, whose names were cut so short that they differ only in the suffix.
TRUNCATED = {"cutbbbbb": LIVE_POD[:-6], "cutccccc": OLD_POD[:-6]}


def odd_series(cluster, memory_delay=0):
    random = np.random.default_rng(0)
    pods = {pod: pod[:-6] for pod in (LIVE_POD, SIBLING, GAPPY, NO_CPU, OLD_POD)} | TRUNCATED
    for pod, owner in pods.items():
        labels = {"cluster": cluster, "namespace": NAMESPACE, "pod": pod}
        times = {SIBLING: np.delete(TIMES, np.s_[90:170]), OLD_POD: TIMES[50:150]}.get(pod, TIMES)
        times = times // SLOT * SLOT + times % SLOT // 2 if memory_delay else times
        yield "kube_pod_owner", labels | {"owner_kind": "ReplicaSet", "owner_name": owner}, times, 1
        for job, own in [("a", times), *([("b", times[99:200] + 7)] if pod == LIVE_POD else [])]:
            scraped = labels | {"container": "app", "job": job}
            if pod != NO_CPU:
                yield CPU, scraped | {"cpu": "total"}, own, (own - own[0]) / 1e4
            own = np.delete(own, np.s_[100:104]) if pod == GAPPY else own
            yield MEMORY, scraped, own + memory_delay, random.integers(100, 900, len(own)) * MI


@pytest.fixture(scope="module")
def kubeconfig(api_server):
    shop.publish(api_server, NAMESPACE)
    return api_server.kubeconfig


@pytest.fixture(scope="module", params=["prometheus_with", "victoria_with"])
def odd(request, _servers, kubeconfig):
    if request.param == "prometheus_with":
        config = {"config": {"global": {"external_labels": {"replica": "0"}}}}
    else:
        config = {}
    series = [*odd_series("alike"), *odd_series("apart", memory_delay=3)]
    with getattr(_servers, request.param)(series, **config) as server:
        yield {
            "kubeconfig": kubeconfig,
            "prometheus": server.url,
            "namespace": NAMESPACE,
            "history": "9h",
            "at": END // 1000 - 437,
        }


@pytest.fixture
def link(monkeypatch):
    def set_verdict(slow):
        monkeypatch.setattr(MeteredEndpoint, "is_distant", slow)
        monkeypatch.setattr(MeteredEndpoint, "is_slow", slow)

    return set_verdict


@pytest.fixture
def summarised(monkeypatch):
    """The pods whose memory came as peaks."""
    pods, rebuild = set(), memory_peaks._rebuild

    def recorded(*args):
        rebuilt, unmatched = rebuild(*args)
        pods.update(piece.labels["pod"] for piece in rebuilt)
        return rebuilt, unmatched

    monkeypatch.setattr(memory_peaks, "_rebuild", recorded)
    return pods


def assert_equal_on_both_links(scan, link, tmp_path, **given):
    link(slow=False)
    report, histories = scan(**given, cache_dir=tmp_path / "fast"), dict(scan.histories)
    link(slow=True)
    assert scan(**given, cache_dir=tmp_path / "slow") == report
    assert report["complete"]
    for namespace, raw in histories.items():
        found = scan.histories[namespace]
        assert found.pods == raw.pods
        assert counts_of(found) == counts_of(raw) != {}
        assert set(found.profiles) == set(raw.profiles) != set()
        for key, profile in raw.profiles.items():
            assert_same(found.profiles[key], profile)
    return report


def counts_of(history):
    series, days = history.samples
    return {
        (series[row], day): hours.tolist()
        for day, table in days.items()
        for row, hours in zip(*table, strict=True)
    }


def test_edges_gaps_and_duplicates_are_read_exactly(odd, scan, link, summarised, tmp_path):
    assert_equal_on_both_links(scan, link, tmp_path, **odd, cluster_label="cluster=alike")
    assert summarised == {LIVE_POD, SIBLING, OLD_POD}


def test_memory_with_timestamps_of_its_own_is_read_raw(odd, scan, link, summarised, tmp_path):
    assert_equal_on_both_links(scan, link, tmp_path, **odd, cluster_label="cluster=apart")
    assert not summarised


def test_a_refused_summary_is_read_raw(odd, scan, link, tmp_path, monkeypatch):
    refused = []

    async def refuse(*args):
        refused.append(args)
        raise SourceError("refused")

    monkeypatch.setattr(Backend, "by_step", refuse)
    assert_equal_on_both_links(scan, link, tmp_path, **odd, cluster_label="cluster=alike")
    assert refused


def test_a_strategy_that_needs_samples_gets_them(odd, scan, link, summarised, tmp_path):
    given = odd | {"cluster_label": "cluster=alike", "strategy": "vpa"}
    assert_equal_on_both_links(scan, link, tmp_path, **given)
    assert not summarised


def test_fewer_bytes_give_the_same_report_and_a_cache_for_any_link(fleet, scan, link, tmp_path):
    with Link() as wire:
        given, moved = options(fleet, prometheus=wire.to(fleet.prometheus)), []
        reports = []
        for slow, cache in ((False, "fast"), (True, "slow"), (False, "slow")):
            link(slow)
            before = wire.moved
            reports.append(scan(**given, cache_dir=tmp_path / cache))
            moved.append(wire.moved - before)
            assert_true(fleet, scan, reports[-1])
    raw, summary, warm = moved
    assert reports[1:] == reports[:-1]
    assert summary < 0.85 * raw
    assert warm < raw / 4
