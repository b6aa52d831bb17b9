"""A scan copes with a backend that refuses large queries, or too many at once."""

import asyncio
import itertools
import time

import pytest

from tests.cluster.client.helpers import unused_port
from tests.support import history
from tests.support.faults import Reply, error
from tests.usage.sources.prometheus import shop
from tests.usage.sources.prometheus.shop import DAY, STEP, assert_right, why_unread
from trimtab.base.times import Span
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.http import HttpClient
from trimtab.usage.sources.prometheus import retries
from trimtab.usage.sources.prometheus.client import Backend, QuerySettings
from trimtab.usage.sources.prometheus.retries import ErrorKind, classify
from trimtab.usage.sources.prometheus.series import Selector

TOO_MANY_SAMPLES = "query processing would load too many samples into memory in query execution"


def refused(relay):
    return [request for request in relay.requests if request.status != 200]


def assert_nothing_resent(relay):
    queries = [request.query for request in refused(relay) if request.route != "read"]
    assert queries
    assert len(set(queries)) == len(queries)


def test_prometheus_with_a_sample_limit(scan, relay, prometheus_with):
    watched = relay(to=prometheus_with(shop.series(), ["--query.max-samples=100"]).url)
    assert_right(scan(watched.url, read_method="query"))
    assert_nothing_resent(watched)
    assert len(refused(watched)) <= 8


def test_victoria_with_a_sample_limit(scan, relay, victoria_with):
    # It counts whole blocks of up to 8,192 samples, so the history must fill several.
    victoria = victoria_with(shop.series(8 * DAY), ["-search.maxSamplesPerQuery=20000"])
    watched = relay(to=victoria.url)
    assert_right(scan(watched.url, history="8d"), 8 * DAY)
    assert_nothing_resent(watched)


def test_a_metric_named_in_victorias_refusal_does_not_make_it_look_busy(victoria_with):
    """The selector is short, since a long one is cut out of the message before it is read."""
    span = Span(shop.END - 6 * shop.HOUR, shop.END)
    times = history.scrapes(span.start, span.end, every=500)
    series = [(history.THROTTLED, {"pod": "a"}, times, 0)]
    victoria = victoria_with(series, ["-search.maxSamplesPerQuery=20000"])

    async def read():
        async with HttpClient(victoria.url) as server:
            store = Backend(server, QuerySettings("query", 1, False, 60, False))
            return await store.samples([Selector(history.THROTTLED)], span, few=True)

    pieces = asyncio.run(read())
    assert len(pieces) > 1
    assert sum(len(piece.decode().times) for piece in pieces) == len(times)


def test_a_cap_of_11000_points(scan, relay, prometheus_with):
    """Prometheus itself caps only stepped queries, which are never sent; a gateway may cap all."""

    def capped(request):
        if request.route == "query" and request.seconds * 1000 / STEP > 11_000:
            return error(400, "exceeded maximum resolution of 11,000 points per timeseries")
        return request.forward()

    real = prometheus_with(shop.series(8 * DAY)).url
    assert_right(scan(real, history="8d", read_method="query"), 8 * DAY)
    gateway = relay(capped, to=real)
    assert_right(scan(gateway.url, history="8d", read_method="query"), 8 * DAY)
    assert_nothing_resent(gateway)


def truncated(request):
    return request.forward().with_fields(data=[], warnings=["results truncated due to limit"])


def broken_off(request):
    return Reply(200, request.forward().body[:60])


@pytest.mark.parametrize(
    ("route", "refuse"),
    [
        ("query", lambda _: error(503, "query timed out in expression evaluation")),
        ("query", lambda _: Reply(504, b"<h1>Gateway Time-out</h1>")),
        ("query", lambda _: Reply(413)),
        ("query", broken_off),
        ("series", lambda _: error(400, "the query time range exceeds the limit")),
        ("series", truncated),
    ],
)
def test_other_ways_of_saying_too_large(scan, relay, route, refuse):
    limited = relay(lambda r: refuse(r) if r.route == route and r.seconds > 7200 else r.forward())
    report = scan(limited.url, read_method="query")
    assert_right(report)
    assert "no-owner-metrics" not in shop.notes(report)


def test_a_limit_that_no_range_meets_is_named(scan, relay, prometheus_with):
    watched = relay(to=prometheus_with(shop.series(), ["--query.max-samples=1"]).url)
    reason = why_unread(scan(watched.url, read_method="query"))
    assert TOO_MANY_SAMPLES in reason
    assert "raise that limit" in reason
    assert_nothing_resent(watched)
    assert len(refused(watched)) < 40


def test_victorias_limit_on_series_is_an_error_and_not_a_short_list(scan, victoria_with):
    victoria = victoria_with(shop.series(), ["-search.maxSeries=1"])
    reason = why_unread(scan(victoria.url))
    assert "number of matching" in reason
    assert "raise that limit" in reason


@pytest.fixture(scope="module")
def namespaces(api_server, scan):
    """Enough namespaces to keep every connection busy."""
    names = [f"many-{number}" for number in range(5)]
    for name in names:
        shop.publish(api_server, name)
    return [shop.NAMESPACE, *names]


def assert_right_among_many(report):
    assert report.complete, report.notes
    (row,) = (row for row in report.containers if row.namespace == shop.NAMESPACE)
    assert (row.usage.cpu_samples, row.usage.memory_max) == (720, shop.PEAK)


def slowly(request):
    time.sleep(0.01)
    return request.forward()


@pytest.mark.parametrize(
    "refusal", [Reply(503), error(503, "too many queries"), error(429, "rate limit exceeded")]
)
def test_a_backend_that_bears_two_small_queries_at_once(scan, relay, namespaces, refusal):
    def fragile(request):
        if request.running > 2:
            return refusal
        too_large = request.route == "query" and request.seconds > 15_000
        return error(422, TOO_MANY_SAMPLES) if too_large else slowly(request)

    backend = relay(fragile)
    assert_right_among_many(scan(backend.url, namespace=namespaces, read_method="query"))
    assert max(request.running for request in backend.requests) <= 4
    assert 1 <= sum(request.status == refusal.status for request in backend.requests) <= 4


def test_a_backend_that_goes_silent_above_two_queries(scan, relay, namespaces):
    backend = relay(lambda r: r.hang(1.2) if r.running > 2 else slowly(r))
    options = {"read_method": "query", "prometheus_timeout": "1s"}
    assert_right_among_many(scan(backend.url, namespace=namespaces, **options))
    assert 1 <= len(refused(backend)) <= 6


@pytest.mark.parametrize(
    ("options", "most"), [({}, 4), ({"concurrency": 2}, 2), ({"gentle": True}, 1)]
)
def test_concurrency_is_bounded(scan, relay, namespaces, options, most):
    backend = relay(slowly)
    assert_right_among_many(scan(backend.url, namespace=namespaces, read_method="query", **options))
    assert max(request.running for request in backend.requests) <= most


def test_going_gently_rests_as_long_as_a_request_took(scan, relay):
    times = []

    def timed(request):
        start, reply = time.monotonic(), slowly(request)
        times.append((start, time.monotonic()))
        return reply

    assert_right(scan(relay(timed).url, gentle=True))
    for (start, end), (following, _) in itertools.pairwise(times):
        assert following - end >= (end - start) * 0.9


def test_retry_after_is_obeyed(scan, relay):
    times = []

    def once_busy(request):
        if request.route == "read":
            times.append(time.monotonic())
            if len(times) == 1:
                return error(429, "slow down", Retry_After="0.5")
        return request.forward()

    assert_right(scan(relay(once_busy).url))
    assert times[1] - times[0] >= 0.5


@pytest.mark.parametrize(
    "fault", [Reply(504), Reply(502), error(422, "rpc error: code = Unavailable"), None]
)
def test_a_bad_moment_neither_ends_the_scan_nor_leaves_it_crawling(scan, relay, fault):
    count = itertools.count()
    backend = relay(lambda r: fault if r.route == "query" and next(count) < 5 else r.forward())
    assert_right(scan(backend.url, read_method="query", concurrency=1))
    assert len(backend.requests) < 70


def test_a_backend_that_stays_down_is_soon_left_alone(scan, relay, namespaces):
    count = itertools.count()
    backend = relay(lambda request: request.forward() if next(count) < 3 else Reply(503))
    assert "503" in why_unread(scan(backend.url, namespace=namespaces, read_method="query"))
    assert len(refused(backend)) < 50


def test_a_backend_that_stays_silent_is_given_up(scan, relay, monkeypatch):
    monkeypatch.setattr(retries, "_TIMEOUTS_TO_GIVE_UP", 2)
    backend = relay(lambda request: request.hang(60))
    assert "stopped answering" in why_unread(scan(backend.url, prometheus_timeout="1s"))
    assert len(backend.requests) <= 4  # three at once, and then one


def test_only_the_namespace_that_failed_is_marked(scan, relay, namespaces):
    def damaged(request):
        bad = request.route == "query" and namespaces[1] in request.query
        return error(500, "a bad block") if bad else request.forward()

    report = scan(relay(damaged).url, namespace=namespaces[:2], read_method="query")
    peaks = {row.namespace: row.usage.memory_max for row in report.containers}
    assert peaks == {shop.NAMESPACE: shop.PEAK, namespaces[1]: None}
    assert not report.complete
    assert f"history of {namespaces[1]} was not read" in shop.notes(report)["not-read"]


def test_a_wrong_port_is_not_retried(scan, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", ["no time to wait for"])
    assert "connection refused" in why_unread(scan(f"http://127.0.0.1:{unused_port()}"))


@pytest.mark.parametrize(
    ("status", "text", "expected"),
    [
        (503, "query timed out in query queue", ErrorKind.BUSY),
        (503, "cannot handle more than 8 concurrent search requests during 10s", ErrorKind.BUSY),
        (429, "too many outstanding requests", ErrorKind.BUSY),
        (400, "Rate exceeded", ErrorKind.BUSY),
        (422, "timeout exceeded during query execution: 30.000 seconds", ErrorKind.TOO_SLOW),
        (500, "context deadline exceeded", ErrorKind.TOO_SLOW),
        (422, "the number of matching timeseries exceeds 30000", ErrorKind.TOO_LARGE),
        (500, "code = ResourceExhausted desc = limit 10 violated (got 12)", ErrorKind.TOO_LARGE),
        (400, "the query exceeded the aggregated chunks size limit", ErrorKind.TOO_LARGE),
        (422, r'query="m{namespace=\"throttler\"}": cannot select more than', ErrorKind.TOO_LARGE),
        (422, "No StoreAPIs available", ErrorKind.TRANSIENT),
        (400, r'cannot parse "m{namespace=\"timeout\"}"', ErrorKind.PERMANENT),
        (422, 'query="cfs_throttled_total{a="b"}[9s]": cannot select more', ErrorKind.TOO_LARGE),
        (422, "too many samples of container_cpu_cfs_throttled_periods_total", ErrorKind.TOO_LARGE),
        (422, '{"cpu.throttled", "k8s.pod.name"="timeout"}: too many', ErrorKind.TOO_LARGE),
        (422, 'm{pod=~"a-.{5}|timeout-.{5}"}: too many samples', ErrorKind.TOO_LARGE),
        (422, "/query?query=m%7Bpod%3D%22throttler%22%7D: too many samples", ErrorKind.TOO_LARGE),
        (422, 'too many samples in "concurrency"', ErrorKind.TOO_LARGE),
        (400, "bad data in namespace rate-limit-queue", ErrorKind.PERMANENT),
        (400, '{"error":{"message":"the query timed out"}}', ErrorKind.TOO_SLOW),
        (429, "throttled: the query cost of 20000 exceeds 15000", ErrorKind.TOO_LARGE),
        (414, "Request-URI Too Large", ErrorKind.PERMANENT),
        (401, "no org id", ErrorKind.PERMANENT),
        (302, "a redirect to /timeout", ErrorKind.PERMANENT),
    ],
)
def test_what_the_backends_errors_mean(status, text, expected):
    assert classify(HttpError(status, text)) is expected
