import asyncio
import gzip
import json

import pytest
from aiohttp import web

from tests.cluster.client.helpers import (
    b64,
    echo,
    fetch,
    in_loop,
    serving,
    serving_bytes,
    unused_port,
)
from trimtab.base.errors import InputError
from trimtab.cluster.client.credentials import BearerToken
from trimtab.cluster.client.failures import HttpError, TooLarge, Unreachable
from trimtab.cluster.client.http import HttpClient, read_body


async def refusal(**reply):
    async def handle(request):
        return web.Response(**reply)

    async with serving(handle) as url, HttpClient(url, authorize=BearerToken("hunter2")) as server:
        with pytest.raises(HttpError) as caught:
            await fetch(server)
    return caught.value


@in_loop
async def test_a_signer_sees_the_request_as_it_is_sent():
    class Signer:
        async def authorize(self, method, url, headers, body):
            return {"Signed": f"{method} {url} {headers['tenant']} {body.decode()}"}

    async with (
        serving(echo) as url,
        HttpClient(f"{url}/prom/", headers={"Tenant": "a"}, authorize=Signer()) as server,
    ):
        params = [("match[]", 'a{b=~"c +/"}'), ("match[]", "d")]
        reply = await fetch(
            server, "/s:1/q", "POST", params=params, body=b"x", headers={"tenant": "b"}
        )
    seen = json.loads(reply)
    assert seen["target"] == "/prom/s:1/q?match%5B%5D=a%7Bb%3D~%22c%20%2B%2F%22%7D&match%5B%5D=d"
    assert seen["Signed"] == f"POST {url}{seen['target']} b x"
    assert seen["Accept-Encoding"] == "identity"


@in_loop
async def test_a_password_comes_from_the_url_but_never_from_netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login bob password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with serving(echo) as url:
        async with HttpClient(url) as server:
            assert "Authorization" not in json.loads(await fetch(server))
        async with HttpClient(url.replace("//", "//ann:p%40ss@")) as server:
            assert json.loads(await fetch(server))["Authorization"] == f"Basic {b64(b'ann:p@ss')}"
            assert server.url == url


@pytest.mark.parametrize(
    ("body", "detail"),
    [
        (b'{"kind": "Status", "message": "pods is forbidden"}', "pods is forbidden"),
        (b'{"status": "error", "error": "too many samples"}', "too many samples"),
        (b"two\r\n\x1b[2Jlines\xc2\x9b\n", "two [2Jlines"),
        (b"bad token hunter2", "bad token [hidden]"),
        (b"", "Bad Request"),
        pytest.param(b"x" * 10**6, "x" * 497 + "...", id="long"),
        pytest.param(b'in "%b": cause' % (b'a\\"' * 200), 'in "...": cause', id="long quote"),
    ],
)
@in_loop
async def test_a_refusal_carries_the_servers_message_on_one_line(body, detail):
    error = await refusal(status=400, body=body)
    assert (error.status, error.detail, error.retry_after) == (400, detail, None)
    assert "hunter2" not in repr(error)


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("nan", None)]
)
@in_loop
async def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert (await refusal(status=429, headers={"Retry-After": header})).retry_after == seconds


@in_loop
async def test_a_redirect_is_reported_and_not_followed():
    async with serving(echo) as elsewhere:
        error = await refusal(status=302, headers={"Location": f"{elsewhere}/login?state=private"})
    assert error.status == 302
    assert f"a redirect to {elsewhere}/login, which is not followed" in error.detail


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 4\r\n\r\nhalf",
    ],
)
@in_loop
async def test_a_broken_reply_is_unreachable(reply):
    async def handle(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)

    async with serving_bytes(handle) as address, HttpClient(f"http://{address}") as server:
        with pytest.raises(Unreachable) as caught:
            await fetch(server)
    assert not caught.value.timed_out


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
@in_loop
async def test_silence_times_out_before_or_within_the_body(reply):
    async def handle(reader, writer):
        writer.write(reply)
        await reader.read()

    async with serving_bytes(handle) as address, HttpClient(f"http://{address}") as server:
        with pytest.raises(Unreachable, match="timed out") as caught:
            await fetch(server, timeout=0.1)
    assert caught.value.timed_out


@in_loop
async def test_the_callers_own_errors_pass_through():
    async with serving(echo) as url, HttpClient(url) as server:
        with pytest.raises(TimeoutError):
            async with server.request("GET", "/"), asyncio.timeout(0):
                await asyncio.Event().wait()


@in_loop
async def test_a_closed_port_is_named_without_the_password():
    address = f"127.0.0.1:{unused_port()}"
    async with HttpClient(f"http://ann:hunter2@{address}") as server:
        with pytest.raises(Unreachable, match=f"to http://{address}: connection refused"):
            await fetch(server)


@in_loop
async def test_the_size_limit_counts_decompressed_bytes():
    async def handle(request):
        return web.Response(body=gzip.compress(bytes(10**6)), headers={"Content-Encoding": "gzip"})

    async with serving(handle) as url, HttpClient(url) as server:
        async with server.request("GET", "/") as response:
            assert await read_body(response, 10**6) == bytes(10**6)
        async with server.request("GET", "/") as response:
            with pytest.raises(TooLarge):
                await read_body(response, 10**6 - 1)


@pytest.mark.parametrize("headers", [{"Key": "hunter2\r\nOther: 1"}, {"Key: hunter2": ""}])
def test_a_header_cannot_hold_another(headers):
    with pytest.raises(InputError) as caught:
        HttpClient("http://host.invalid", headers=headers)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["", "host:9090", "http://", "http://a b", "http://a..b", "http://a:x"]
)
def test_a_wrong_url_is_an_input_error(url):
    with pytest.raises(InputError, match="write it as https://HOST:PORT"):
        HttpClient(url)
