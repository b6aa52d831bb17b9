"""Range queries give the same answers as remote read, and take over by themselves."""

import json

import numpy as np
import pytest

import trimtab
from benchmarks.fleet.truth import mismatches
from tests.support.faults import Reply, error
from tests.usage.sources.prometheus import shop
from tests.usage.sources.prometheus.shop import END, HOUR, assert_right, why_unread


def scan_fleet(fleet, url, **options):
    report = trimtab.recommend(
        kubeconfig=fleet.kubeconfig,
        prometheus=url,
        at=fleet.truth["end"],
        history=f"{fleet.truth['days']}d",
        cache=False,
        **options,
    )
    assert report.complete, report.notes
    assert mismatches(fleet.truth, json.loads(trimtab.render(report, "json"))) == []
    return report


def test_the_fleet_on_prometheus_is_the_same_by_either_method(fleet):
    queried = scan_fleet(fleet, fleet.prometheus, read_method="query")
    streamed = scan_fleet(fleet, fleet.prometheus, read_method="remote-read")
    assert queried.containers == streamed.containers


def test_the_fleet_on_victoria_falls_back_by_itself(fleet, victoria_with, _servers):
    victoria = victoria_with([])
    _servers.copy_to_victoria(fleet, victoria)
    report = scan_fleet(fleet, victoria.url)
    assert "range queries since remote read is not offered (400)" in report.cluster.metrics


def test_victorias_staleness_markers_are_not_samples(scan, victoria_with):
    stale = np.array([0x7FF0000000000002], np.uint64).view(np.float64)
    series = [
        (name, labels, np.append(times, times[-1] + 1), np.append(times * 0 + values, stale))
        for name, labels, times, values in shop.series()
    ]
    assert_right(scan(victoria_with(series).url))


def test_a_backend_that_streams_gets_no_range_query(scan, relay):
    watched = relay()
    report = scan(watched.url)
    assert_right(report)
    assert watched.to("read")
    assert not any(request.seconds for request in watched.to("query"))
    assert report.cluster.metrics == watched.url


def after_the_frames(request):
    """How Prometheus and Mimir report an error once the reply has begun."""
    real = request.forward()
    return Reply(
        200, real.body + b"the query exceeded the maximum number of chunks\n", real.headers
    )


@pytest.mark.parametrize(
    ("refuse", "reason"),
    [
        (lambda _: Reply(404, b"404 page not found"), "is not offered (404)"),
        (lambda _: Reply(405), "is not offered (405)"),
        (lambda _: Reply(403), "is not permitted (403)"),
        (lambda _: Reply(200, b"", {"Content-Type": "application/x-protobuf"}), "does not stream"),
        (lambda _: Reply(500, b"no such handler"), "no such handler"),
        (lambda _: Reply(400, b"exceeded sample limit (1)"), "exceeded sample limit"),
        (lambda _: None, "broke before the reply was whole"),
        (after_the_frames, "damaged"),
    ],
)
def test_any_failure_of_remote_read_leads_to_queries(scan, relay, refuse, reason):
    url = relay(lambda r: refuse(r) if r.route == "read" else r.forward()).url
    report = scan(url)
    assert_right(report)
    assert reason in report.cluster.metrics
    assert "try --read-method query" in why_unread(scan(url, read_method="remote-read"))


def test_ranges_that_leave_out_their_first_instant_lose_nothing(scan, relay):
    """As in Prometheus 3 and newer VictoriaMetrics. Short ranges put samples on their edges."""

    def left_open(request):
        if request.seconds > 1000 and request.route == "query":
            return error(422, "too many samples")
        reply = request.forward()
        if request.route != "query":
            return reply
        data, first = json.loads(reply.body)["data"], int(request.param("time")) - request.seconds
        for series in data["result"]:
            series["values"] = [pair for pair in series["values"] if pair[0] > first]
        return reply.with_fields(data=data)

    assert_right(scan(relay(left_open).url, read_method="query"))


def test_whole_and_raw_answers_are_asked_for(scan, relay):
    watched = relay()
    assert_right(scan(watched.url, read_method="query"))
    for request in watched.to("query") + watched.to("series"):
        assert request.param("partial_response") == "false"
        assert request.param("deny_partial_response") == "1"
        assert request.param("max_source_resolution") == "0s"


def test_a_backend_that_refuses_unknown_parameters_is_asked_without_them(scan, relay):
    message = 'Unknown name "partial_response": Cannot bind query parameter.'
    refusal = Reply(400, json.dumps({"error": {"code": 400, "message": message}}).encode())
    strict = relay(lambda r: refusal if r.param("partial_response") else r.forward())
    assert_right(scan(strict.url, read_method="query"))
    assert sum(request.status == 400 for request in strict.requests) <= 3  # begun together


@pytest.mark.parametrize("route", ["query", "series"])
@pytest.mark.parametrize(
    "fields", [{"warnings": ["receive series from \x1b[2Jstore-0: EOF"]}, {"isPartial": True}]
)
def test_a_partial_reply_is_neither_used_nor_cached(scan, relay, tmp_path, route, fields):
    url = relay(lambda r: r.forward().with_fields(**fields if r.route == route else {})).url
    reason = why_unread(scan(url, read_method="query", cache=True, cache_dir=tmp_path))
    assert "partial" in reason
    assert reason.isprintable()
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize("warning", ["No StoreAPIs matched for this query", "PromQL info: a hint"])
def test_a_harmless_warning_is_no_fault(scan, relay, warning):
    url = relay(lambda r: r.forward().with_fields(warnings=[warning])).url
    assert_right(scan(url, read_method="query"))


def test_a_login_page_is_not_taken_for_no_data(scan, relay):
    url = relay(lambda _: Reply(200, b"<html>Sign in</html>")).url
    assert "not Prometheus's JSON" in why_unread(scan(url))


def test_compressed_replies_give_the_same_answer(scan, backend):
    assert_right(scan(backend, read_method="query", compress=True))


@pytest.mark.parametrize("method", ["remote-read", "query"])
def test_short_retention_is_pointed_out(scan, backend, method):
    report = scan(backend, history="14d", read_method=method)
    assert_right(report)
    assert "only 6h of history" in shop.notes(report)["short-retention"]
    assert "short-retention" not in shop.notes(scan(backend, read_method=method))


def test_a_window_without_series_is_said_to_be_empty(scan, backend):
    report = scan(backend, at=(END - 48 * HOUR) / 1000)
    assert not report.complete
    assert "no-usage-metrics" in shop.notes(report)
