"""Passwords, tokens, certificates and signatures are sent, and are never shown."""

import base64
import hashlib
import hmac
import json
import re
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
import trustme

import trimtab
from tests.support.faults import Reply, error
from tests.usage.sources.prometheus import shop
from tests.usage.sources.prometheus.shop import assert_right, why_unread
from trimtab import InputError

PASSWORD = "made-up-password"
BCRYPT = "$2b$04$zdrgxw3w3uEwpYSRoX2YBeZUB0bbVhHDKTvY4xwBI0U2tdGt5JBC6"
SECRET = "made/up+secret"


@pytest.fixture(scope="module")
def locked(_servers, tmp_path_factory):
    """A Prometheus with a private CA, client certificates, a password and a path prefix."""
    folder, ca = tmp_path_factory.mktemp("locked"), trustme.CA()
    server, client = ca.issue_cert("127.0.0.1", "locked.default.svc"), ca.issue_cert("client")
    files = {
        "ca": ca.cert_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
        "server": server.private_key_and_cert_chain_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(folder / name)
    tls = {
        "cert_file": "server",
        "key_file": "server",
        "client_ca_file": "ca",
        "client_auth_type": "RequireAndVerifyClientCert",
    }
    web = {"tls_server_config": tls, "basic_auth_users": {"reader": BCRYPT}}
    (folder / "web").write_text(json.dumps(web))
    flags = [f"--web.config.file={folder / 'web'}", "--web.route-prefix=/stats/main"]
    with _servers.prometheus_with(shop.series(), flags) as running:
        options = {f"prometheus_{name}": folder / name for name in ("ca", "cert", "key")}
        options |= {"prometheus_username": "reader", "prometheus_password": PASSWORD}
        yield f"{running.url.replace('http', 'https')}/stats/main", options


@pytest.mark.parametrize("ending", ["", "/", "/api/v1/query", "/graph"])
def test_a_locked_prometheus_streams(scan, locked, ending):
    url, options = locked
    report = scan(url + ending, **options)
    assert_right(report)
    assert report.cluster.metrics == url


def test_a_headless_service_is_reached_directly_and_known_by_its_name(scan, locked, api_server):
    url, options = locked
    container = {"name": "store", "image": "store"}
    container["ports"] = [{"name": "web", "containerPort": urlsplit(url).port}]
    ready = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    labels, ports = {"app": "locked"}, [{"port": 443, "targetPort": "web"}]

    def create(kind, name, spec, **more):
        metadata = {"namespace": "default", "name": name, "labels": labels}
        head = {"apiVersion": "v1", "kind": kind, "metadata": metadata}
        api_server.create(head | {"spec": spec} | more)

    create("Pod", "locked", {"containers": [container]}, status=ready)
    for name in ("locked", "impostor"):
        create("Service", name, {"clusterIP": "None", "selector": labels, "ports": ports})
    report = scan("default/locked:443/stats/main", route="direct", **options)
    assert_right(report)
    assert report.cluster.metrics == "default/locked:443/stats/main by cluster network"
    with pytest.raises(trimtab.SourceError, match="certificate"):
        scan("default/impostor:443/stats/main", route="direct", **options)


def test_a_password_in_the_url_and_no_verification(scan, locked):
    url, options = locked
    client = {name: options[name] for name in ("prometheus_cert", "prometheus_key")}
    report = scan(url.replace("//", f"//reader:{PASSWORD}@"), prometheus_insecure=True, **client)
    assert_right(report)
    assert report.cluster.metrics == url


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"prometheus_password": "wrong"}, "denied"),
        ({"prometheus_ca": None}, "certificate authority"),
        ({"prometheus_cert": None, "prometheus_key": None}, "client certificate|broke"),
    ],
)
def test_what_is_missing_is_named(scan, locked, change, cause):
    url, options = locked
    assert re.search(cause, why_unread(scan(url, **options | change)))


def test_a_missing_prefix_is_named(scan, locked):
    url, options = locked
    assert "path prefix" in why_unread(scan(url.removesuffix("/main"), **options))


def test_victoria_with_a_key_in_the_url(scan, victoria_with):
    victoria = victoria_with(shop.series())
    url = f"{victoria.url}/prometheus?authKey={quote(SECRET, safe='')}"
    report = scan(url)
    assert_right(report)
    # Its refusal of remote read quotes the whole URL.
    assert "made" not in why_unread(scan(url, read_method="remote-read"))


def test_headers_and_the_tenant_go_with_every_request(scan, relay):
    watched = relay()
    headers = ["X-Team: a: b", "X-Site=north"]
    assert_right(scan(watched.url, tenant="a|b", prometheus_header=headers, prometheus_token="t"))
    assert watched.to("read")
    for request in watched.requests:
        names = ("X-Scope-OrgID", "THANOS-TENANT", "X-Team", "X-Site", "Authorization")
        sent = [request.headers[name] for name in names]
        assert sent == ["a|b", "a|b", "a: b", "north", "Bearer t"]


def test_a_token_file_that_is_replaced_during_the_scan(scan, relay, tmp_path):
    file = tmp_path / "token"
    file.write_text("first\n")

    def gateway(request):
        if request.route == "read":
            file.write_text("second\n")
        fresh = request.headers["Authorization"] == f"Bearer {file.read_text().strip()}"
        return request.forward() if fresh else Reply(401)

    report = scan(relay(gateway).url, prometheus_token_file=file, read_method="remote-read")
    assert_right(report)


def echo(request):
    """Quotes all that it was sent, as careless gateways do."""
    proof = request.headers.get("Authorization", "")
    decoded = base64.b64decode(proof[6:]).decode() if proof.startswith("Basic") else ""
    secrets = [request.headers[name] for name in ("X-Api-Key", "X-Gate", "X-Amz-Security-Token")]
    query = [pair for pair in request.query.split("&") if "token" in pair]
    return error(
        500, f"cannot accept {proof} {decoded} {secrets} {query} {parse_qsl(*query or '?')}"
    )


@pytest.mark.parametrize("refused", ["read", "series"])
@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("http://{}", {"prometheus_token": SECRET}),
        ("http://{}", {"prometheus_username": "reader", "prometheus_password": SECRET}),
        ("http://{}", {"prometheus_header": f"X-Api-Key: {SECRET}"}),
        ("http://{}", {"prometheus_header": f"X-Gate: {SECRET}"}),
        ("http://{}", {"sigv4_region": "eu-west-1"}),
        (f"http://reader:{quote(SECRET, safe='')}@{{}}", {}),
        (f"http://{{}}?token={quote(SECRET, safe='')}", {}),
    ],
)
def test_no_credential_reaches_a_report_or_the_cache(
    scan, relay, tmp_path, monkeypatch, url, options, refused
):
    monkeypatch.setenv("AWS_SESSION_TOKEN", SECRET)
    gateway = relay(
        lambda request: echo(request) if request.route == refused else request.forward()
    )
    url = url.format(gateway.url.removeprefix("http://"))
    report = scan(url, cache=True, cache_dir=tmp_path, **options)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert bool(files) == report.complete == (refused == "read")
    shown = trimtab.render(report, "json")
    assert "[hidden]" in shown
    written = b"".join(bytes(path) + path.read_bytes() for path in files) + shown.encode()
    basic = base64.b64encode(f"reader:{SECRET}".encode()).decode()
    for form in (SECRET, quote(SECRET, safe=""), basic):
        assert form.encode() not in written


@pytest.mark.parametrize(
    "options",
    [
        {"url": f"http://reader:{SECRET}@store"},
        {"url": f"reader:{SECRET}@store:9090"},
        {"prometheus_header": SECRET},
        {"prometheus_token": f"{SECRET}\nmore"},
        {"prometheus_token": SECRET, "prometheus_username": "reader"},
        {"prometheus_password": SECRET},
    ],
)
def test_no_credential_reaches_an_error(scan, backend, options):
    with pytest.raises(InputError) as raised:
        scan(**{"url": backend} | options)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("status", [200, 403])
@pytest.mark.parametrize(
    ("value", "quoted"),
    [(SECRET, SECRET), (f"Key {SECRET}", SECRET), (f"a=b; c={SECRET}", SECRET), ("zq71", "zq71")],
)
def test_any_headers_value_is_hidden_in_errors_and_warnings(scan, relay, value, quoted, status):
    def gateway(request):
        if status == 200 and request.route == "series":
            return request.forward().with_fields(warnings=[f"{quoted} has expired"])
        return error(403, f"{quoted} has expired")

    reason = why_unread(scan(relay(gateway).url, prometheus_header=f"X-Gate: {value}"))
    assert "[hidden] has expired" in reason


class Amazon:
    """Checks signatures as AWS documents them, without botocore. It has no remote read."""

    prefix = "/workspaces/ws-1"

    def __init__(self, credentials):
        self.file, self.generation = credentials, 0
        self.rotate()

    def rotate(self):
        self.generation += 1
        self.file.write_text(
            "[default]\n"
            f"aws_access_key_id = key-{self.generation}\n"
            f"aws_secret_access_key = secret-{self.generation}\n"
            f"aws_session_token = session-{self.generation}\n"
        )

    def __call__(self, request):
        if not request.headers["Authorization"]:
            return Reply(403, b'{"message": "Missing Authentication Token"}')
        if request.headers["X-Amz-Security-Token"] != f"session-{self.generation}":
            return Reply(403, b'{"message": "The security token is expired"}')
        if not request.headers["Authorization"].endswith(f"Signature={self._signature(request)}"):
            return Reply(403, b'{"message": "The signature does not match"}')
        if request.route == "read":
            self.rotate()
            return Reply(404)
        return request.forward(self.prefix)

    def _signature(self, request):
        def digest(data):
            return hashlib.sha256(data).hexdigest()

        names = re.search("SignedHeaders=([^,]+)", request.headers["Authorization"])[1]
        pairs = sorted((quote(k, ""), quote(v, "")) for k, v in parse_qsl(request.query))
        canonical = (
            request.method,
            quote(request.path),
            "&".join(map("=".join, pairs)),
            "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
            names,
            digest(request.body),
        )
        date = request.headers["X-Amz-Date"]
        scope = (date[:8], "eu-west-1", "aps", "aws4_request")
        text = ("AWS4-HMAC-SHA256", date, "/".join(scope), digest("\n".join(canonical).encode()))
        key = f"AWS4secret-{self.generation}".encode()
        for part in (*scope, "\n".join(text)):
            key = hmac.digest(key, part.encode(), "sha256")
        return key.hex()


@pytest.fixture
def amazon(relay, tmp_path, monkeypatch):
    service = Amazon(tmp_path / "credentials")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(service.file))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    return relay(service)


def test_sigv4_follows_credentials_that_rotate(scan, amazon):
    assert_right(scan(amazon.url + Amazon.prefix, sigv4_region="eu-west-1"))
    tokens = {r.headers["X-Amz-Security-Token"] for r in amazon.requests if r.status == 200}
    assert tokens == {"session-1", "session-2"}


@pytest.mark.parametrize(
    ("region", "cause"), [(None, "Missing Authentication"), ("us-east-2", "does not match")]
)
def test_a_403_is_denied_access_and_never_no_data(scan, amazon, region, cause):
    report = scan(amazon.url + Amazon.prefix, sigv4_region=region)
    assert re.search(f"denied.*403.*{cause}", why_unread(report))
    assert "no-usage-metrics" not in shop.notes(report)
    assert len(amazon.requests) <= 6  # three at once, each signed at most twice
