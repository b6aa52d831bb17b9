"""The cache is checked in full unless one Prometheus shows that its old samples are unchanged."""

import re
import struct

import cramjam
import httpx
import numpy as np
import pytest

from tests.support import faults, history
from tests.support.history import END, MI, container, owners, restarts, scrapes
from trimtab.base.times import HOUR, MINUTE, SECOND
from trimtab.usage.sources.prometheus.naming import MEMORY
from trimtab.usage.sources.prometheus.remote_read import _message, _varint

pytestmark = pytest.mark.lab

NAMESPACE = "unchanged"
PEAK = END - 12 * HOUR


def application(*, gap=False):
    """A database that peaks, and a pod whose owner only kube-state-metrics knows in each hour."""
    times = scrapes(END - 30 * HOUR, END)
    memory = np.where(abs(times - PEAK) < 5 * MINUTE, 900 * MI, 200 * MI)
    shown = abs(times - PEAK) > (HOUR if gap else -1)
    yield from container(NAMESPACE, "db-0", times[shown], cores=0.3, memory=memory[shown])
    yield from owners(NAMESPACE, "db-0", times, "StatefulSet/db")
    ends = {END - 9 * HOUR: "OOMKilled", END - 20 * MINUTE: "OOMKilled"}
    ends |= dict.fromkeys(range(END - 7 * HOUR, END - 6 * HOUR, 5 * MINUTE), "Error")
    yield from restarts(NAMESPACE, "db-0", times, ends, limit=950 * MI)
    for hour in range(1, 27):
        times = scrapes(END - hour * HOUR + 10 * MINUTE, END - hour * HOUR + 30 * MINUTE)
        yield from container(NAMESPACE, f"odd{hour}", times, cores=0.1, memory=100 * MI)
        yield from owners(NAMESPACE, f"odd{hour}", times, "StatefulSet/db")


@pytest.fixture(scope="module")
def cluster(api_server):
    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    api_server.create(history.manifest(NAMESPACE, "StatefulSet/db"))
    return {"kubeconfig": api_server.kubeconfig, "namespace": NAMESPACE, "history": "24h"}


@pytest.fixture(scope="module")
def whole(_servers):
    with _servers.prometheus_with(application()) as server:
        yield server.url


@pytest.fixture(scope="module")
def gapped(_servers):
    with _servers.prometheus_with(application(gap=True)) as server:
        yield server.url


@pytest.fixture
def rows(scan, cluster):
    def rows(url, earlier=0, **more):
        return scan(**cluster | more, prometheus=url, at=(END - earlier) // SECOND)["containers"]

    return rows


def peak(rows):
    return rows[0]["usage"]["memory_max"]


def longest_seconds(requests):
    """The longest range for which the namespace's own series were listed or counted."""
    own = [each for each in requests if f'namespace="{NAMESPACE}"' in each.param("match[]")]
    counted = (re.search(r"\[(\d+)ms\]", each.param("query")) for each in requests)
    return max([each.seconds for each in own] + [int(m[1]) // SECOND for m in counted if m])


def test_only_the_newest_hours_of_an_unchanged_prometheus_are_checked(rows, scan, whole):
    with faults.relay(whole) as relay:
        rows(relay.url, 150 * MINUTE)
        for earlier in (140 * MINUTE, 70 * MINUTE, 0):
            wanted, incidents = (
                rows(whole, earlier, cache=False),
                scan.histories[NAMESPACE].incidents,
            )
            relay.requests.clear()
            assert rows(relay.url, earlier) == wanted
            assert scan.histories[NAMESPACE].incidents == incidents != ()
            assert longest_seconds(relay.requests) <= 4 * 3600
    assert wanted[0]["usage"]["oom_kills"] == 2


def test_a_longer_window_is_listed_anew(rows, whole):
    rows(whole, history="6h")
    assert rows(whole) == rows(whole, cache=False)


def test_one_replicas_metrics_do_not_vouch_for_the_others_samples(rows, whole, gapped):
    def balanced(request):
        return request.forward(to=whole if request.path == "/metrics" else replica)

    with faults.relay(whole, balanced) as relay:
        replica = gapped
        assert peak(rows(relay.url)) == 200 * MI
        replica = whole
        assert peak(rows(relay.url)) == 900 * MI


def test_a_prometheus_with_remote_read_is_checked_in_full(rows, prometheus_with, whole, gapped):
    def remote(request):
        reply = request.forward(to=behind)
        return faults.Reply(200, reply.body, reply.headers | {"Content-Encoding": "snappy"})

    with faults.relay(whole, remote) as relay:
        config = {"remote_read": [{"url": f"{relay.url}/api/v1/read", "read_recent": True}]}
        front = prometheus_with([("up", {}, [END], 1)], config=config).url
        behind = gapped
        assert peak(rows(front, read_method="query")) == 200 * MI
        behind = whole
        assert peak(rows(front, read_method="query")) == 900 * MI


def remote_write(url, labels, times, values):
    def sample(time, value):  # a double, which `_message` cannot encode, and then an integer
        return _varint(1 << 3 | 1) + struct.pack("<d", value) + _message((2, int(time)))

    names = ((1, _message((1, k.encode()), (2, v.encode()))) for k, v in sorted(labels.items()))
    series = _message(*names, *((2, sample(*each)) for each in zip(times, values, strict=True)))
    body = bytes(cramjam.snappy.compress_raw(_message((1, series))))
    httpx.post(f"{url}/api/v1/write", content=body, trust_env=False).raise_for_status()


def test_samples_that_are_written_out_of_order_are_noticed(rows, prometheus_with):
    config = {"storage": {"tsdb": {"out_of_order_time_window": "2d"}}}
    url = prometheus_with(application(gap=True), ["--web.enable-remote-write-receiver"], config).url
    assert peak(rows(url)) == 200 * MI
    _, labels, times, values = next(each for each in application() if each[0] == MEMORY)
    late = abs(times - PEAK) <= HOUR
    remote_write(url, {"__name__": MEMORY, **labels}, times[late], values[late])
    assert peak(rows(url)) == 900 * MI
