import base64
import json
import os

import pytest

from tests.cluster.client.helpers import (
    CA,
    V1,
    b64,
    client_for,
    echo,
    in_loop,
    server_tls,
    serving,
    trusted,
    write_kubeconfig,
)
from trimtab.base.errors import InputError
from trimtab.cluster.client import kubeconfig
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access

CLUSTER = {"server": "https://cluster.test"}


def list_in_environment(monkeypatch, *paths):
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))


def test_the_flag_wins_over_the_variable_which_wins_over_home(tmp_path, monkeypatch):
    write_kubeconfig(tmp_path / ".kube/config", CLUSTER, name="home")
    monkeypatch.setenv("HOME", str(tmp_path))
    list_in_environment(monkeypatch, write_kubeconfig(tmp_path / "v", CLUSTER, name="variable"))
    flag = write_kubeconfig(tmp_path / "f", CLUSTER, name="flag")
    assert load_access(flag, None).context == "flag"
    assert load_access(None, None).context == "variable"
    list_in_environment(monkeypatch)
    assert load_access(None, None).context == "home"


def test_the_first_file_to_define_a_name_wins_it_whole(tmp_path, monkeypatch):
    first = write_kubeconfig(tmp_path / "a", CLUSTER)
    other = {"server": "https://other.test", "insecure-skip-tls-verify": True}
    second = write_kubeconfig(tmp_path / "b", other, {"token": "t"}, namespace="shop")
    third = write_kubeconfig(tmp_path / "c", other, name="third", namespace="team")
    (tmp_path / "empty").touch()
    list_in_environment(monkeypatch, "", tmp_path / "no", tmp_path / "empty", first, second, third)
    access = load_access(None, None)
    assert (access.context, access.server, access.namespace) == ("main", CLUSTER["server"], None)
    assert not access.tls.insecure
    assert access.authorizer is None
    assert load_access(None, "third").namespace == "team"


def test_a_relative_path_starts_at_the_file_that_holds_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_kubeconfig(tmp_path / "b/config", CLUSTER | {"certificate-authority": "ca.pem"})
    (tmp_path / "a").write_text(
        "users: [{name: main, user: {client-certificate: c.pem, client-key: k.pem}}]"
    )
    list_in_environment(monkeypatch, "a", "b/config")
    tls = load_access(None, None).tls
    assert (tls.ca_file, tls.cert_file) == (tmp_path / "b/ca.pem", tmp_path / "c.pem")


def test_a_broken_file_in_the_list_is_not_skipped(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("clusters: 3")
    list_in_environment(monkeypatch, tmp_path / "a", write_kubeconfig(tmp_path / "b", CLUSTER))
    with pytest.raises(InputError, match=r"not a valid kubeconfig.*clusters"):
        load_access(None, None)


@pytest.mark.parametrize(("word", "meaning"), [("true", True), ("Yes", True), ("off", False)])
def test_booleans_are_read_as_go_reads_them(tmp_path, word, meaning):
    path = write_kubeconfig(tmp_path / "a", CLUSTER | {"insecure-skip-tls-verify": "WORD"})
    path.write_text(path.read_text().replace("WORD", word))
    assert load_access(path, None).tls.insecure is meaning


def test_a_missing_file_or_context_is_named(tmp_path):
    with pytest.raises(InputError, match=r"found no kubeconfig at .*no-kubeconfig"):
        load_access(None, None)
    with pytest.raises(InputError, match=r"cannot read kubeconfig .*absent"):
        load_access(tmp_path / "absent", None)
    with pytest.raises(InputError, match="no context 'prod'; give --context with one of 'main'"):
        load_access(write_kubeconfig(tmp_path / "a", CLUSTER), "prod")


@in_loop
async def test_a_pod_uses_its_service_account_unless_a_context_is_chosen(tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    CA.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text("from-the-pod")
    (tmp_path / "namespace").write_text("team\n")
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    async with serving(echo, server_tls()) as url:
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", url.rpartition(":")[2])
        async with Client(load_access(None, None)) as client:
            assert (await client.get("/", dict))["Authorization"] == "Bearer from-the-pod"
            assert client.access.namespace == "team"
    assert load_access(write_kubeconfig(tmp_path / "a", CLUSTER), None).context == "main"
    with pytest.raises(InputError):
        load_access(None, "prod")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    assert load_access(None, None).server.startswith("https://[fd00::1]:")


def oidc(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    return {"name": "oidc", "config": {"id-token": f"hunter2.{claims}.signature"}}


@pytest.mark.parametrize(
    ("user", "sent"),
    [
        ({"token": "abc\n"}, "Bearer abc"),
        ({"token": "abc", "tokenFile": "absent"}, "Bearer abc"),
        ({"token": "abc", "tokenFile": "token"}, "Bearer filed"),
        ({"token": "abc", "exec": {"command": "absent", "apiVersion": V1}}, "Bearer abc"),
        ({"username": "ann", "password": "pä:ss"}, f"Basic {b64('ann:pä:ss'.encode())}"),
        ({"auth-provider": oidc(2**40)}, f"Bearer {oidc(2**40)['config']['id-token']}"),
    ],
)
@in_loop
async def test_credentials_reach_a_server_behind_a_path_prefix(tmp_path, user, sent):
    (tmp_path / "token").write_text("filed\n")
    async with (
        serving(echo, server_tls()) as url,
        client_for(tmp_path, trusted(f"{url}/k8s/clusters/c-1/"), user) as client,
    ):
        seen = await client.get("/version", dict)
    assert (seen["target"], seen["Authorization"]) == ("/k8s/clusters/c-1/version", sent)


@in_loop
async def test_a_users_token_is_not_sent_over_plain_http(tmp_path):
    async with serving(echo) as url, client_for(tmp_path, {"server": url}, {"token": "t"}) as api:
        assert "Authorization" not in await api.get("/", dict)


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({"server": None}, {}, "no `server`"),
        ({"server": "https://ann:hunter2@"}, {}, "`server` of cluster 'main'"),
        ({"server": "https://ann:12/hunter2@host"}, {}, "percent-encoded"),
        ({"proxy-url": "ftp://ann:hunter2@proxy"}, {}, "`proxy-url` of cluster"),
        ({"certificate-authority": "a", "insecure-skip-tls-verify": True}, {}, "both a CA"),
        ({}, {"client-key-data": "hunter2!"}, "`client-key-data` is not base64"),
        ({}, {"client-certificate": "a"}, "has no key"),
        ({}, {"token": "hunter2\nX-Other: 1"}, "one line"),
        ({}, {"token": ["hunter2"]}, "user.token"),
        ({}, {"token": "hunter2", "password": "hunter2"}, "both a token and a password"),
        ({}, {"tokenFile": "absent"}, "cannot read the token file"),
        ({}, {"as-groups": ["a"]}, "need `as`"),
        ({}, {"auth-provider": oidc(1)}, "id-token is expired"),
        ({}, {"auth-provider": {"name": "gcp"}}, "'gcp' is not supported"),
        ({}, {"exec": {"command": "aws", "apiVersion": f"{V1}alpha1"}}, "update the plugin"),
    ],
)
def test_a_wrong_setting_is_named_without_its_secret(tmp_path, cluster, user, message):
    with pytest.raises(InputError, match=message) as caught:
        load_access(write_kubeconfig(tmp_path / "a", CLUSTER | cluster, user), None)
    assert "hunter2" not in str(caught.value)


def test_no_repr_shows_a_secret(tmp_path):
    cluster = {"server": "https://ann:hunter2@host", "proxy-url": "http://ann:hunter2@proxy"}
    user = {"token": "hunter2", "client-key-data": b64(b"hunter2")}
    access = load_access(write_kubeconfig(tmp_path / "a", cluster, user), None)
    assert access.server == "https://host"
    assert "hunter2" not in repr([access, access.tls, access.authorizer, Client(access)])
