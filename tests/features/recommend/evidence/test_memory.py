"""Page cache raises nothing, and a pod's requests cover what the pod holds."""

import numpy as np
import pytest

from tests.features.recommend.evidence.cluster import App, serve
from tests.support import faults
from tests.support.builders import codes, message, spelled
from tests.support.history import MEMORY, MI
from trimtab.base.times import MINUTE

pytestmark = pytest.mark.lab

READER = "100m 512Mi - 2Gi"
VOLUME = {"volumes": [{"name": "model", "emptyDir": {"medium": "Memory"}}]}
FILLED = VOLUME | {"initContainers": [{"name": "fetch", "image": "fetch"}]}
ACTIVE = "total_active_file_bytes"


def nightly(usual, high):
    return lambda days: np.where((days % 1 > 0.1) & (days % 1 < 0.15), high, usual)


def app(namespace, size, memory, spec=None, **others):
    return App(namespace, size, spec=spec or {}).runs().uses(0.09, memory, others=others)


def scraped_twice(app):
    """Adds the working set from the kubelet's resource endpoint, scraped a minute sooner."""
    _, labels, times, values = next(each for each in app.series if each[0] == MEMORY)
    labels = {key: labels[key] for key in ("namespace", "pod", "container")}
    app.series.append(
        (MEMORY, labels | {"metrics_path": "/metrics/resource"}, times - MINUTE, values)
    )
    return app


APPS = [
    scraped_twice(app("scraped-twice", READER, nightly(320, 2040), **{ACTIVE: nightly(20, 1740)})),
    app("rss", READER, 1990, rss=300, cache=1700),
    app("only-cache", READER, 1990, cache=1690),
    app("active-file", READER, 1990, **{ACTIVE: 1690}),
    app("nightly-backup", READER, nightly(320, 2040), rss=300),
    app("guaranteed", "100m 2Gi 100m 2Gi", 2047, rss=300),
    app("database", "100m 4Gi - 4Gi", 1990, rss=300),
    app("nightly-job", READER, 1990, rss=nightly(300, 1200)),
    app("shared-buffers", READER, 1990, rss=100, **{ACTIVE: 790}),
    app("no-cache", READER, 1990, rss=1950),
    app("no-rss", READER, 1990),
    app("filling", READER, lambda days: 1900 + 100 * days, rss=300),
    app("leaking", READER, lambda days: 1900 + 100 * days, rss=lambda days: 1500 + 100 * days),
    app("own-files", READER, 1990, VOLUME, rss=300, pod=1991),
    app("filled", "100m 2Gi - 2Gi", 200, FILLED, pod=1700),
    app("overfilled", "100m 1Gi - 2Gi", 200, FILLED, pod=1700),
    app("restarted", "100m 2Gi - 2Gi", 200, VOLUME, pod=lambda d: np.where(d > -0.2, 1700, 201)),
    app("empty-volume", "100m 2Gi - 2Gi", 200, FILLED, pod=201),
    app("no-pod-cgroup", "100m 2Gi - 2Gi", 200, FILLED),
]


@pytest.fixture(scope="module")
def cluster(_servers, api_server):
    yield from serve(_servers, api_server, APPS)


def memory(row):
    return row.recommended.requests.memory / MI, row.recommended.limits.memory / MI


@pytest.mark.parametrize(
    "namespace",
    ["rss", "only-cache", "active-file", "nightly-backup", "guaranteed", "scraped-twice"],
)
def test_page_cache_raises_neither_a_request_nor_a_limit(cluster, namespace):
    row = cluster.row(namespace, resource="memory")
    assert (row.recommended, row.status) == (row.current, "ok")
    cache = round(row.usage.memory_max / MI) - 300
    assert f"About {cache}Mi of its" in message(row, "page-cache")


def test_a_databases_cache_is_not_cut(cluster):
    request, limit = memory(cluster.row("database", limits="fit"))
    assert 1990 <= request < limit < 4096


@pytest.mark.parametrize("namespace", ["nightly-job", "shared-buffers"])
def test_what_is_not_cache_raises_the_request_as_far_as_it_needs(cluster, namespace):
    row = cluster.row(namespace)
    request, limit = memory(row)
    assert (1200 <= request <= 1500, limit, row.status) == (True, 2048, "starved")
    assert "Without page cache, memory peaks at 1200Mi" in message(row, "starved")


@pytest.mark.parametrize("namespace", ["no-cache", "own-files"])
def test_memory_that_cannot_be_taken_back_is_provided_for(cluster, namespace):
    row = cluster.row(namespace)
    assert (row.status, memory(row)[0] >= 1990) == ("starved", True)


def test_without_rss_a_limit_that_has_held_for_days_stays(cluster):
    row = cluster.row("no-rss")
    assert 1990 <= memory(row)[0] <= memory(row)[1] == 2048
    assert "container_memory_rss" in message(row, "page-cache")


def test_a_leak_is_told_from_a_cache_that_fills(cluster):
    filling, leaking = cluster.row("filling"), cluster.row("leaking")
    assert (memory(filling), "leak" in codes(filling)) == ((512, 2048), False)
    assert "limit of 2Gi in about 5 days" in message(leaking, "leak")
    assert memory(leaking)[0] > 1500


def test_cache_is_read_only_where_it_can_raise_something(cluster):
    def asked_for_rss(namespace):
        with faults.relay(cluster.url) as relay:
            cluster.row(namespace, prometheus=relay.url)
        asked = relay.to("series") + relay.to("query")  # all metrics' names are listed in any case
        return any("container_memory_rss" in each.query for each in asked)

    assert (asked_for_rss("rss"), asked_for_rss("database")) == (True, False)


@pytest.mark.parametrize("namespace", ["filled", "overfilled", "restarted"])
def test_requests_cover_a_memory_backed_volume(cluster, namespace):
    row = cluster.row(namespace, limits="fit")
    request, limit = memory(row)
    assert 1700 <= request <= limit == 2048
    assert "holds 1500Mi more" in message(row, "pod-memory")


def test_an_empty_volume_holds_nothing_back(cluster):
    assert memory(cluster.row("empty-volume"))[0] < 256


def test_memory_stays_if_what_an_init_container_left_cannot_be_seen(cluster):
    row = cluster.row("no-pod-cgroup")
    assert (memory(row), "memory-volume" in codes(row)) == ((2048, 2048), True)


@pytest.mark.parametrize("namespace", ["rss", "filled"])
def test_a_cached_run_gives_the_same(cluster, namespace, tmp_path):
    cold, warm = (cluster.row(namespace, cache=True, cache_dir=tmp_path) for _ in range(2))
    assert (cold, spelled(warm.recommended)) == (warm, spelled(cluster.row(namespace).recommended))
