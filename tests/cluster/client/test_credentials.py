import asyncio
import os
import ssl
import tempfile
from datetime import UTC, datetime

import pytest
from aiohttp import web

from tests.cluster.client.helpers import (
    CA,
    V1,
    Plugin,
    b64,
    client_for,
    in_loop,
    sections,
    server_tls,
    serving,
    trusted,
    user_info,
    username,
)
from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.cluster.client.credentials import ExecPlugin, ExecSection, TokenFile
from trimtab.cluster.client.failures import HttpError

ACCOUNT = "system:serviceaccount:default:"


def token_of(api_server, account):
    return sections(api_server.kubeconfig_for("default", account))[1]["token"]


async def header(authorizer):
    return (await authorizer.authorize("GET", "", {}, None))["Authorization"]


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
@in_loop
async def test_many_refused_requests_share_one_refresh(api_server, tmp_path, version):
    good = token_of(api_server, "ann")
    plugin = Plugin(tmp_path, {"token": "revoked"}, {"token": good}, version=version)
    async with client_for(tmp_path, sections(api_server.kubeconfig)[0], plugin.user) as client:
        names = await asyncio.gather(*(username(client) for _ in range(20)))
    assert names == [f"{ACCOUNT}ann"] * 20
    assert len(plugin.runs) == 2


@in_loop
async def test_a_second_401_is_final(api_server, tmp_path):
    plugin = Plugin(tmp_path, {"token": "revoked"})
    async with client_for(tmp_path, sections(api_server.kubeconfig)[0], plugin.user) as client:
        with pytest.raises(HttpError, match="401: Unauthorized; log in again"):
            await client.get("/api", dict)
    assert len(plugin.runs) == 2


@in_loop
async def test_a_two_second_token_is_replaced_before_it_expires(tmp_path):
    def status(token, expiry):
        stamp = datetime.fromtimestamp(expiry, UTC).isoformat()
        return {"token": token, "expirationTimestamp": stamp}

    plugin = Plugin(tmp_path, status("a", 1002), status("b", 1004))
    now = 1000
    authorizer = ExecPlugin(
        ExecSection(str(plugin.path), V1, interactive_mode="Never"), None, lambda: now
    )
    assert await header(authorizer) == "Bearer a"
    now = 1001
    assert await header(authorizer) == "Bearer a"
    now = 1001.9
    assert await asyncio.gather(*(header(authorizer) for _ in range(9))) == ["Bearer b"] * 9
    assert len(plugin.runs) == 2


@in_loop
async def test_a_token_file_replaced_during_the_run_is_reread(api_server, tmp_path):
    file = tmp_path / "token"
    file.write_text(token_of(api_server, "ann"))
    cluster = sections(api_server.kubeconfig)[0]
    async with client_for(tmp_path, cluster, {"tokenFile": "token"}) as client:
        assert await username(client) == f"{ACCOUNT}ann"
        file.write_text("")
        assert await username(client) == f"{ACCOUNT}ann"
        file.write_text(token_of(api_server, "bob") + "\r\n")
        assert await username(client) == f"{ACCOUNT}bob"


@in_loop
async def test_a_token_file_asks_for_another_attempt_only_if_it_changed(tmp_path):
    (tmp_path / "token").write_text("old")
    authorizer = TokenFile(tmp_path / "token")
    sent = await authorizer.authorize("GET", "", {}, None)
    assert not await authorizer.rejected(sent)
    (tmp_path / "token").write_text("new")
    assert await authorizer.rejected(sent)


@in_loop
async def test_impersonation_carries_every_group_and_extra(api_server, tmp_path):
    cluster, admin = sections(api_server.kubeconfig)
    extra = {"example.com/team": ["a", "b"]}
    user = admin | {"as": "ann", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    async with client_for(tmp_path, cluster, user) as client:
        info = await user_info(client)
    groups = ["x", "y", "system:authenticated"]
    assert info == {"username": "ann", "uid": "7", "groups": groups, "extra": extra}


def asking_for_a_certificate():
    context = server_tls()
    context.verify_mode = ssl.CERT_REQUIRED
    CA.configure_trust(context)
    return context


async def only_ann(request):
    name = request.transport.get_extra_info("peercert")["subjectAltName"][0][1]
    return web.json_response(name, status=200 if name == "ann.test" else 401)


def pair(name):
    leaf = CA.issue_cert(name)
    return leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes()


@in_loop
async def test_a_plugins_new_certificate_gets_a_new_connection(tmp_path):
    statuses = [
        {"clientCertificateData": cert.decode(), "clientKeyData": key.decode()}
        for cert, key in (pair("old.test"), pair("ann.test"))
    ]
    async with (
        serving(only_ann, asking_for_a_certificate()) as url,
        client_for(tmp_path, trusted(url), Plugin(tmp_path, *statuses).user) as client,
    ):
        assert await client.get("/", str) == "ann.test"


@pytest.mark.parametrize("memory_files", [True, False])
@in_loop
async def test_a_client_key_given_as_data_leaves_no_file(tmp_path, monkeypatch, memory_files):
    if not memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cert, key = pair("ann.test")
    (tmp_path / "cert").write_bytes(cert)
    user = {"client-certificate": "cert", "client-key-data": b64(key)}
    async with (
        serving(only_ann, asking_for_a_certificate()) as url,
        client_for(tmp_path, trusted(url), user) as client,
    ):
        assert await client.get("/", str) == "ann.test"
        assert {path.name for path in tmp_path.iterdir()} == {"cert", "config"}


@in_loop
async def test_a_plugin_is_told_what_kubectl_tells_it(api_server, tmp_path):
    plugin = Plugin(
        tmp_path,
        {"token": token_of(api_server, "ann")},
        args=["--audience", "two words"],
        env=[{"name": "PROFILE", "value": "prod"}],
        provideClusterInfo=True,
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = sections(api_server.kubeconfig)[0] | {"extensions": [extension]}
    async with client_for(tmp_path, cluster, plugin.user) as client:
        await username(client)
    api_server.kubectl(f"--kubeconfig={tmp_path / 'config'}", "get", "--raw=/api")
    ours, kubectls = plugin.runs
    assert ours == kubectls
    assert ours[0]["spec"]["cluster"]["config"] == {"audience": "a"}


@pytest.mark.parametrize(
    ("status", "settings", "message"),
    [
        ({"token": "hunter2"}, {"exit_status": 3}, "failed with exit status 3"),
        ({"token": "hunter2"}, {"apiVersion": f"{V1}beta1"}, "make them agree"),
        ({"token": "hunter2" * 2**18}, {}, "over 1 MiB"),
        ({"clientKeyData": "hunter2"}, {}, "a certificate with its key"),
        ({"clientKeyData": "hunter2", "clientCertificateData": "x"}, {}, "in PEM form"),
        ("hunter2", {}, "did not print an ExecCredential"),
        ({}, {"command": "./absent", "installHint": "Get it\n\x1b[1m here"}, r"Get it \[1m here"),
    ],
)
@in_loop
async def test_a_plugins_fault_is_named_without_its_output(tmp_path, status, settings, message):
    user = Plugin(tmp_path, status, **settings).user
    async with (
        serving(only_ann, server_tls()) as url,
        client_for(tmp_path, trusted(url), user) as client,
    ):
        with pytest.raises(TrimtabError, match=message) as caught:
            await client.get("/", str)
    assert "hunter2" not in str(caught.value)


@in_loop
async def test_waiting_requests_share_one_failed_login(tmp_path):
    plugin = Plugin(tmp_path, {}, exit_status=1)
    authorizer = ExecPlugin(ExecSection(str(plugin.path), V1, interactive_mode="Never"), None)
    results = await asyncio.gather(*(header(authorizer) for _ in range(5)), return_exceptions=True)
    assert [type(result) for result in results] == [SourceError] * 5
    assert len(plugin.runs) == 1


@in_loop
async def test_a_plugin_is_interactive_only_on_a_terminal(tmp_path, monkeypatch):
    plugin = Plugin(tmp_path, {"token": "a"})

    async def told(mode, terminal):
        monkeypatch.setattr(os, "isatty", lambda _: terminal)
        await header(ExecPlugin(ExecSection(str(plugin.path), V1, interactive_mode=mode), None))
        return plugin.runs[-1][0]["spec"]

    assert await told("IfAvailable", True) == {"interactive": True}
    assert await told("IfAvailable", False) == {"interactive": False}
    assert await told("Never", True) == {"interactive": False}
    with pytest.raises(InputError, match="needs a terminal"):
        await told("Always", False)
