"""Google's and Azure's real libraries sign in with made-up credentials at a local endpoint."""

import itertools
import json
import ssl
import sys
import threading

import pytest
import trustme

from tests.support.faults import Relay
from tests.usage.sources.prometheus import clouds, shop
from trimtab.base.errors import InputError
from trimtab.usage.sources.prometheus import settings, sign_in
from trimtab.usage.sources.prometheus.managed import sign_in_for

GOOGLE = "https://monitoring.googleapis.com/v1/projects/p/location/global/prometheus"
AZURE = "https://w-abcd.eastus.prometheus.monitor.azure.com"
SECRET = "made-up-service-account-token"


each_cloud = pytest.mark.parametrize("cloud", ["google", "azure"])


@pytest.fixture(scope="module")
def authority():
    return trustme.CA(key_type=trustme.KeyType.RSA)


@pytest.fixture
def tokens(authority, tmp_path, monkeypatch):
    """A token endpoint, with a Google service account and an Azure workload identity for it."""
    endpoint, context = clouds.TokenEndpoint(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with Relay(None, endpoint.issue) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        url = server.url.replace("http:", "https:")
        key = {"type": "service_account", "project_id": "p", "client_email": "a@p.invalid"}
        key |= {"token_uri": url, "private_key": authority.private_key_pem.bytes().decode()}
        for name, content in {
            "GOOGLE_APPLICATION_CREDENTIALS": json.dumps(key),
            "AZURE_FEDERATED_TOKEN_FILE": SECRET,
            "REQUESTS_CA_BUNDLE": authority.cert_pem.bytes().decode(),
        }.items():
            (tmp_path / name).write_text(content)
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.setenv("AZURE_AUTHORITY_HOST", url)
        monkeypatch.setenv("AZURE_TENANT_ID", "made-up-tenant")
        monkeypatch.setenv("AZURE_CLIENT_ID", "made-up-client")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield endpoint
        server.shutdown()


@each_cloud
def test_a_revoked_token_is_replaced_and_none_is_kept(scan, relay, tokens, cloud, tmp_path, caplog):
    caplog.set_level("DEBUG")
    count = itertools.count()

    def revoking(request):
        if next(count) == 3:
            tokens.revoked.update(tokens.issued)
        return tokens.guard(request)

    report = scan(relay(revoking).url, sign_in=cloud, cache=True, cache_dir=tmp_path / "cache")
    shop.assert_right(report)
    assert len(tokens.issued) == 2
    cached = b"".join(path.read_bytes() for path in tmp_path.glob("cache/**/*") if path.is_file())
    assert cached
    assert "made-up-token" not in f"{report!r}{caplog.text}{cached}"


@each_cloud
def test_a_token_is_renewed_before_it_expires(scan, relay, tokens, cloud, monkeypatch):
    monkeypatch.setattr(sign_in, "_now", lambda real=sign_in._now: real() + late)
    late = 0

    def ageing(request):
        nonlocal late
        late, tokens.lifetime = clouds.HOUR - 60, 2 * clouds.HOUR
        return tokens.guard(request)

    store = relay(ageing)
    shop.assert_right(scan(store.url, sign_in=cloud))
    assert len(tokens.issued) == 2
    assert {request.status for request in store.requests} == {200}


@pytest.mark.parametrize(("cloud", "step"), [("google", "gcloud auth"), ("azure", "az login")])
def test_a_failed_sign_in_gives_the_next_step(scan, relay, tokens, cloud, step, caplog):
    tokens.refuses, store = True, relay()
    reason = shop.why_unread(scan(store.url, sign_in=cloud))
    assert step in reason
    assert not store.requests
    assert not any(secret in reason + caplog.text for secret in (SECRET, "assertion"))


@pytest.mark.parametrize(
    ("cloud", "module"), [("google", "google.auth"), ("azure", "azure.identity")]
)
def test_a_missing_extra_is_named(scan, relay, cloud, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"trimtab\[{cloud}\]"):
        scan(relay().url, sign_in=cloud)


def test_two_ways_to_log_in_are_refused(scan, relay):
    with pytest.raises(InputError, match="keep one"):
        scan(relay().url, sign_in="azure", prometheus_token="abc")


def test_naming_the_service_sends_no_token(scan, relay, tokens):
    shop.assert_right(scan(relay().url, managed_service="google"))
    assert not tokens.issued


@pytest.mark.parametrize(
    ("url", "cloud"),
    [
        (GOOGLE, "google"),
        (AZURE, "azure"),
        (AZURE.replace(".com", ".cn"), "azure"),
        (GOOGLE.replace("https", "http"), None),
        (f"{AZURE}.example.com", None),
        ("https://notprometheus.monitor.azure.com", None),
        ("https://storage.googleapis.com/monitoring.googleapis.com", None),
        ("https://monitoring.googleapis.com@example.com", None),
        ("https://user:password@monitoring.googleapis.com", None),
    ],
)
def test_only_a_services_own_https_host_gets_a_token_unasked(url, cloud):
    assert sign_in_for(url) == cloud


@pytest.mark.parametrize(
    ("given", "signs_in"),
    [
        ({}, True),
        ({"sign_in": "none"}, False),
        ({"prometheus_insecure": True}, False),
        ({"prometheus_token": "abc"}, False),
        ({"prometheus_header": ["Authorization: Bearer abc"]}, False),
    ],
)
def test_the_users_own_choices_stop_a_sign_in_unasked(scan, given, signs_in, monkeypatch):
    """The scan is stopped before it connects, so the host is never contacted."""

    class StoppedError(Exception):
        pass

    def stop(address, routes, login):
        raise StoppedError(type(login.authorizer).__name__)

    monkeypatch.setattr(settings, "BackendLocation", stop)
    with pytest.raises(StoppedError) as stopped:
        scan(AZURE, **given)
    assert (str(stopped.value) == "CloudSignIn") == signs_in
