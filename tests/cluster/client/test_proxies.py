import asyncio
import json

import pytest
from yarl import URL

from tests.cluster.client.helpers import (
    b64,
    client_for,
    echo,
    fetch,
    in_loop,
    sections,
    server_tls,
    serving,
    serving_bytes,
    trusted,
)
from trimtab.cluster.client.connections import environment_proxy
from trimtab.cluster.client.failures import Unreachable
from trimtab.cluster.client.http import HttpClient

LOGIN = f"Basic {b64(b'ann:hunter2@/')}"
USERINFO = "ann:hunter2%40%2F"


async def splice(reader, writer, url):
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)

    async def copy(source, sink):
        try:
            while data := await source.read(2**16):
                sink.write(data)
        finally:
            sink.close()

    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


def connect_proxy(url):
    """The only way to `hidden.invalid`, which it serves from `url`."""

    async def handle(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        if head.startswith("CONNECT hidden.invalid:443 ") and LOGIN in head:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await splice(reader, writer, url)
        else:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    return handle


def socks_proxy(url):
    async def handle(reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1), await counted()
        writer.write(b"\x05\x02")
        _, name, password = await reader.readexactly(1), await counted(), await counted()
        writer.write(b"\x01\x00" if (name, password) == (b"ann", b"hunter2@/") else b"\x01\x01")
        _, host, _ = await reader.readexactly(4), await counted(), await reader.readexactly(2)
        if host == b"hidden.invalid":
            writer.write(b"\x05\x00\x00\x01" + bytes(6))
            await splice(reader, writer, url)

    return handle


PROXIES = {"http": connect_proxy, "socks5": socks_proxy}


@pytest.mark.parametrize("scheme", PROXIES)
@in_loop
async def test_an_api_server_is_reached_through_its_proxy_url(api_server, tmp_path, scheme):
    cluster, user = sections(api_server.kubeconfig)
    async with serving_bytes(PROXIES[scheme](api_server.server)) as proxy:
        cluster["server"] = "https://hidden.invalid"
        cluster["proxy-url"] = f"{scheme}://{USERINFO}@{proxy}"
        async with client_for(tmp_path, cluster, user) as client:
            with pytest.raises(Unreachable, match="set the TLS server name"):
                await client.get("/api", dict)
        cluster["tls-server-name"] = "127.0.0.1"
        async with client_for(tmp_path, cluster, user) as client:
            assert (await client.get("/api", dict))["versions"] == ["v1"]


@pytest.mark.parametrize("scheme", PROXIES)
@in_loop
async def test_a_refused_proxy_password_is_not_shown(scheme):
    async with (
        serving_bytes(PROXIES[scheme](None)) as proxy,
        HttpClient("https://hidden.invalid", proxy=f"{scheme}://ann:hunter3@{proxy}") as server,
    ):
        with pytest.raises(Unreachable, match=r"through the proxy.*password") as caught:
            await fetch(server)
    assert "hunter3" not in str(caught.value)


@in_loop
async def test_an_https_proxy_from_the_environment_keeps_its_password(tmp_path, monkeypatch):
    async with (
        serving(echo, server_tls("hidden.invalid")) as url,
        serving_bytes(connect_proxy(url), server_tls()) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"https://{USERINFO}@{proxy}")
        async with client_for(tmp_path, trusted("https://hidden.invalid")) as client:
            seen = await client.get("/", dict)
    assert seen["Host"] == "hidden.invalid"
    assert LOGIN not in seen.values()


@in_loop
async def test_every_plain_request_carries_the_proxys_password():
    async with serving(echo) as url:
        proxy = url.replace("//", f"//{USERINFO}@")
        async with HttpClient("http://hidden.invalid", proxy=proxy) as server:
            for _ in range(2):
                assert json.loads(await fetch(server))["Proxy-Authorization"] == LOGIN


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("api.test", "", True),
        ("localhost", "", False),
        ("127.8.0.1", "", False),
        ("[::1]", "", False),
        ("api.test", "a, *", False),
        ("api.corp.test", " CORP.test ,", False),
        ("corp.test", "corp.test", False),
        ("corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", False),
        ("megacorp.test", "corp.test", True),
        ("corp.test", "corp.test:443", False),
        ("corp.test:6443", "corp.test:443", True),
        ("10.1.2.3", "10.0.0.1/8", False),
        ("11.1.2.3", "10.0.0.0/8,2.3", True),
        ("10.1.2.3:6443", "10.1.2.3:6443", False),
        ("[fd00::1]", "10.0.0.0/8,fd00::/8", False),
        ("[fd00::1]", "[fd00:0::1]:443", False),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(host, no_proxy, proxied):
    environment = {"https_proxy": "proxy.test:3128", "no_proxy": no_proxy}
    expected = URL("http://proxy.test:3128") if proxied else None
    assert environment_proxy(URL(f"https://{host}"), environment) == expected


def test_only_the_variable_for_the_scheme_counts_and_upper_case_wins():
    environment = {"HTTP_PROXY": "a.test", "http_proxy": "b.test", "ALL_PROXY": "c.test"}
    assert environment_proxy(URL("http://api.test"), environment) == URL("http://a.test")
    assert environment_proxy(URL("https://api.test"), environment) is None
