"""Checks that passes over a real Prometheus give what `recommend` gives, or say why they can't."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from msgspec import structs

from tests.features.record.shop import steady
from tests.support import builders, faults, history
from trimtab.base.resources import MI
from trimtab.base.times import DAY, HOUR
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.cache import database as cache
from trimtab.usage.cache import spool
from trimtab.usage.sources.prometheus.source import PrometheusSource
from trimtab.usage.sources.recording.database import RecordingWriter, recording_path
from trimtab.usage.sources.recording.model import SeriesKey


def test_refreshed_and_cached_rows_are_those_of_recommend(fleet, passes):
    first = passes()
    wanted = first.recommended()
    assert len(wanted) >= 60 and any(row.usage.oom_kills for row in wanted.values())
    earlier = first.restarted(at=first.options["at"] - 9000)
    assert earlier.source() == "prometheus"
    assert earlier.rows(refresh=True) != wanted
    assert first.rows(refresh=True) == wanted
    # Its login leads nowhere, and its clock has moved on.
    later = first.restarted(at=first.options["at"] + 600, kubeconfig=nobody(fleet))
    assert later.rows(refresh=False) == wanted


def nobody(fleet):
    return fleet.api.kubeconfig_for("shop", "nobody")


def test_the_source_is_asked_only_for_what_is_not_cached(fleet, passes):
    with faults.relay(fleet.prometheus) as relay:
        shop = passes(prometheus=relay.url, namespace="shop", history="5h")
        assert shop.rows(refresh=False) == shop.recommended()
        safer = shop.recommended(cpu_risk="0.1%", min_history="1h")
        relay.requests.clear()
        settings = builders.settings(cpu_risk="0.1%", min_history="1h")
        assert shop.rows(lambda _: settings, refresh=False) == safer != shop.rows(refresh=False)
        assert not relay.requests
        for other in ({"history": "4h"}, {"at": shop.options["at"] - 3600}):
            moved = shop.restarted(**other)
            assert moved.rows(refresh=False) == moved.recommended()


def test_a_workload_that_goes_costs_no_second_reading_and_may_come_back(passes, monkeypatch):
    shop = passes(namespace="shop", history="9h")
    wanted, whole = shop.rows(refresh=True), shop.snapshot
    [namespace] = (each for each in whole.namespaces if each.name == "shop")
    gone, *others = namespace.workloads
    assert any(row.usage.cpu_samples for name, row in wanted.items() if name[1:3] == gone.key)
    fewer = structs.replace(namespace, workloads=tuple(others))
    shop.snapshot = structs.replace(whole, namespaces=(fewer,))
    spans, real = [], PrometheusSource.usage
    monkeypatch.setattr(
        PrometheusSource, "usage", lambda *a, **more: spans.append(a[-1]) or real(*a, **more)
    )
    rows = shop.rows(refresh=True)
    assert 0 < sum(span.length for span in spans) < 3 * HOUR
    assert rows == shop.restarted(cache=False).rows(refresh=True)
    shop.snapshot = whole
    assert shop.rows(refresh=True) == wanted


def test_workloads_of_one_namespace_may_differ_in_strategy(passes):
    shop = passes(namespace="shop", history="5h")
    strategies = ("trimtab", "krr", "vpa", None)
    [workloads] = (each.workloads for each in shop.snapshot.namespaces if each.name == "shop")
    chosen = {each.key: strategies[n % 4] for n, each in enumerate(workloads)}
    assert set(chosen.values()) == set(strategies)

    def settings_for(workload):
        return chosen[workload.key] and builders.settings(strategy=chosen[workload.key])

    wanted = {
        name: row.estimate
        for strategy in strategies[:-1]
        for name, row in shop.recommended(strategy=strategy).items()
        if chosen[name[1:3]] == strategy
    }
    for refresh in (True, False):
        rows = shop.rows(settings_for, refresh=refresh, only=["shop"])
        assert {name: row.estimate for name, row in rows.items()} == wanted


def test_a_namespace_too_large_for_memory_gives_the_same_rows(passes, monkeypatch):
    shop = passes(namespace="shop", history="9h")
    wanted = shop.recommended()
    monkeypatch.setattr("trimtab.usage.sources.prometheus.usage.STRETCH_BYTES", 100_000)
    monkeypatch.setattr(spool, "HELD_BYTES", 100_000)
    monkeypatch.setattr(cache, "HELD_BYTES", 10_000)
    for refresh in (True, True, False):
        assert shop.rows(refresh=refresh) == wanted


def test_damaged_profiles_are_read_again(passes, tmp_path):
    shop = passes(namespace="shop", history="3h", cache_dir=tmp_path)
    wanted = shop.rows(refresh=True)
    [path] = tmp_path.glob("*.sqlite")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE parts SET data = zeroblob(length(data)) WHERE number = 2")
    assert shop.rows(refresh=False) == wanted


def test_a_discovered_backend_is_never_replaced_by_the_recording(fleet, passes, tmp_path):
    shop = passes(namespace="shop", history="2h", data_dir=tmp_path)
    with closing(RecordingWriter(recording_path(tmp_path, shop.snapshot.uid, ""))) as writer:
        samples = steady(10, start=int(shop.options["at"]) * 1000 - HOUR)
        writer.add_samples((SeriesKey("shop", "any", "app"), each) for each in samples)

    def blind():
        [sized] = shop.restarted(kubeconfig=nobody(fleet)).size(refresh=True, only=["shop"])
        return sized

    assert (blind().source, blind().problem) == ("recording", None)
    assert shop.source() == "prometheus"
    after = blind()
    assert (after.source, after.rows) == ("prometheus", {})
    assert "--recorded" in after.problem


@pytest.fixture
def small(passes, prometheus_with):
    """Gives Passes and a Prometheus of their own, with two workloads that share a quota."""
    times = history.scrapes(history.END - 2 * DAY, history.END)
    pods = ("web-0", "db-0")
    backend = prometheus_with(
        series
        for pod in pods
        for series in history.container("shop", pod, times, cores=1, memory=100 * MI)
    )
    workloads = tuple(builders.workload("100m 200Mi", name=pod[:-2], pods=()) for pod in pods)
    namespace = Namespace("shop", workloads, quotas=(builders.quota("1500m -", "200m -"),))
    made = passes(prometheus=backend.url, at=history.END / 1000, history="2d")
    made.snapshot = structs.replace(made.snapshot, namespaces=(namespace,))
    return made, backend


def test_strategies_share_a_quota_and_an_outage_is_a_problem(small):
    shop, backend = small
    wanted = shop.rows(refresh=True)
    each = {"web": builders.settings(), "db": builders.settings(strategy="krr")}
    rows = shop.rows(lambda workload: each[workload.name], refresh=True).values()
    assert all(row.estimate.cpu >= 1 for row in rows)
    assert 1.4 < sum(row.recommended.requests.cpu for row in rows) <= 1.5

    [emptied] = shop.restarted(at=(history.END + 9 * DAY) / 1000).size(refresh=True)
    assert emptied.rows == {} and "scrapes the kubelets" in emptied.problem

    backend.kill()
    [gone] = shop.size(refresh=True)
    assert (gone.source, gone.rows) == ("prometheus", {}) and backend.url in gone.problem
    assert shop.rows(refresh=False) == shop.restarted().rows(refresh=False) == wanted


@pytest.fixture
def small_disk(tmp_path, _servers):
    _servers.require_lab()  # which can mount
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_with_a_full_disk_it_still_sizes_and_never_goes_back(passes, small_disk, monkeypatch):
    shop = passes(namespace="shop", history="5h", cache_dir=small_disk)
    older = shop.restarted(at=shop.options["at"] - 2 * 3600).rows(refresh=True)
    wanted = shop.recommended()
    assert older != wanted
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(4 * MI))
    monkeypatch.setattr(spool, "HELD_BYTES", 0)

    [sized] = shop.size(refresh=True, only=["shop"])
    assert "disk is full" in sized.warning and sized.rows
    assert shop.rows(refresh=False) == wanted

    (small_disk / "filler").unlink()
    [sized] = shop.size(refresh=True, only=["shop"])
    assert sized.warning is None
    assert shop.restarted().rows(refresh=False) == wanted
