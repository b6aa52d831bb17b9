"""Tests a store that wants a token and serves TLS, as OpenShift's thanos-querier does.

The stand-in takes the place of its kube-rbac-proxy, in front of the real Prometheus.
"""

import ssl
import threading
from types import SimpleNamespace

import httpx
import pytest
import trustme

from tests.support import faults
from trimtab.usage.sources.prometheus import connection
from trimtab.usage.sources.prometheus.discovery import Address

NAMESPACE, SERVICE = "openshift-monitoring", "thanos-querier"


@pytest.fixture
def querier(fleet, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(f"{SERVICE}.{NAMESPACE}.svc", "127.0.0.1").configure_cert(context)
    it = SimpleNamespace(ca=tmp_path / "ca", token=tmp_path / "token", valid="first", bound=True)
    authority.cert_pem.write_to_path(it.ca)
    it.token.write_text(it.valid)

    def answer(request):
        if request.headers.get("Authorization") != f"Bearer {it.valid}":
            return faults.error(401, "Unauthorized")
        if not it.bound:
            return faults.error(403, "Forbidden (resource=prometheuses, subresource=api)")
        return faults.error(404, "not found") if request.route == "read" else request.forward()

    with (
        httpx.Client(base_url=fleet.prometheus, trust_env=False) as upstream,
        faults.Relay(upstream, answer) as server,
    ):
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        it.url, it.requests = server.url.replace("http:", "https:"), server.requests
        yield it
        server.shutdown()


def test_a_named_store_is_read_with_a_token_that_rotates_until_it_refuses(passes, querier):
    wanted = passes(namespace="shop", history="2h").recommended()
    login = {"prometheus": querier.url, "prometheus_token_file": querier.token}
    shop = passes(namespace="shop", history="2h", **login, prometheus_ca=querier.ca)
    assert shop.rows(refresh=True) == wanted

    def refusal(of):
        [sized] = of.size(refresh=True, only=["shop"])
        assert (sized.source, sized.rows) == ("prometheus", {})
        return of.sizer.refusal

    querier.valid = "second"
    assert "401" in refusal(shop)
    querier.token.write_text("second")
    querier.bound = False
    assert "403" in refusal(shop)
    querier.bound = True
    assert shop.rows(refresh=True) == wanted and shop.sizer.refusal is None
    assert "TLS" in refusal(passes(namespace="shop", history="2h", **login))


@pytest.fixture
def found(querier, monkeypatch):
    """Has the search find the stand-in, since no Service's address may be on loopback."""

    async def discover(*_):
        return [Address(NAMESPACE, SERVICE, "9091", "", "https")]

    async def service(*_):
        port = SimpleNamespace(port=httpx.URL(querier.url).port)
        return SimpleNamespace(spec=SimpleNamespace(cluster_ip="127.0.0.1")), port

    monkeypatch.setattr(connection, "_discover", discover)
    monkeypatch.setattr(connection, "_service", service)


def test_a_store_that_the_search_finds_gets_no_token_and_its_refusal_is_kept(
    passes, querier, found
):
    shop = passes(namespace="shop", history="2h", route="direct")
    assert shop.source() == "recording"
    assert "thanos-querier" in shop.sizer.refusal and "401" in shop.sizer.refusal
    assert "openshift.monitoring=true" in shop.sizer.refusal
    assert querier.requests and not any("Authorization" in r.headers for r in querier.requests)
