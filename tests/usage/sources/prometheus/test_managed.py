"""A scan of a managed store gives the same report as one of a plain Prometheus."""

import asyncio
import itertools

import pytest

from tests.support import history
from tests.support.faults import error
from tests.usage.sources.prometheus import clouds, shop
from tests.usage.sources.prometheus.shop import DAY, END, HOUR, MI
from trimtab.base.times import Span
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.http import HttpClient
from trimtab.usage.sources.prometheus import retries
from trimtab.usage.sources.prometheus.client import Backend, QuerySettings
from trimtab.usage.sources.prometheus.series import Matcher, Selector


@pytest.fixture(scope="module")
def backend(_servers):
    """Two days, with an OOM kill 30 hours ago in a pod that is gone."""
    times = history.scrapes(END - 2 * DAY, END - DAY)
    ends = {END - 30 * HOUR: "OOMKilled"}
    killed = history.restarts(shop.NAMESPACE, shop.OLD_POD, times, ends, limit=800 * MI)
    owners = history.owners(shop.NAMESPACE, shop.OLD_POD, times, "Deployment/api")
    with _servers.prometheus_with([*shop.series(2 * DAY), *killed, *owners]) as server:
        yield server.url


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(("service", "days"), [("azure", 2), ("azure", 33), ("google", 2)])
def test_the_report_is_that_of_a_plain_store(scan, relay, backend, service, days, named):
    plain = scan(backend, history=f"{days}d")
    assert plain.containers[0].usage.oom_kills
    store = relay(getattr(clouds, service))
    report = scan(store.url, history=f"{days}d", **({"managed_service": service} if named else {}))
    assert report.containers == plain.containers
    assert shop.notes(report) == shop.notes(plain)
    if named:
        assert {request.status for request in store.requests} == {200}


def test_a_plain_store_that_refuses_one_selector_is_not_taken_for_azure(backend):
    async def streams():
        async with HttpClient(backend) as server:
            store = Backend(server, QuerySettings("auto", 1, False, 60, False))
            broken = Selector("up", (Matcher("pod", "=~", "("),))
            with pytest.raises(HttpError):
                await store.label_sets([broken], Span(END - HOUR, END))
            return store.streams

    assert asyncio.run(streams())


def test_a_quota_that_is_used_up_is_waited_for(scan, relay, monkeypatch):
    monkeypatch.setattr(retries, "QUOTA_WAITS", (0.001, 0.001))
    count = itertools.count()

    def used_up(request):
        is_refused = request.route == "series" and next(count) <= len(retries.BACKOFF_SECONDS)
        return error(429, "quota") if is_refused else clouds.azure(request)

    assert scan(relay(used_up).url, managed_service="azure", concurrency=1).complete


def test_a_refusal_names_the_role_to_grant(scan, relay):
    report = scan(relay(lambda _: error(403, "no")).url, managed_service="azure")
    assert "Monitoring Data Reader" in shop.why_unread(report)
