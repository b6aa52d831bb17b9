import asyncio
import contextlib
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web

from tests.cluster.client.helpers import in_loop, server_tls, serving, unused_port
from trimtab.base.errors import SourceError
from trimtab.cluster.client import api
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError, Unreachable
from trimtab.cluster.client.kubeconfig import Access, load_access


class Metadata(msgspec.Struct):
    name: str


class Named(msgspec.Struct):
    metadata: Metadata


@pytest.fixture
def waits(monkeypatch):
    asked = []

    async def sleep(seconds):
        asked.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr(api, "asyncio", SimpleNamespace(sleep=sleep))
    return asked


@contextlib.asynccontextmanager
async def scripted(*replies):
    """Yields a client, and the continue token of each request. None cuts a reply short."""
    tokens = []

    async def handle(request):
        tokens.append(request.query.get("continue"))
        if (reply := replies[len(tokens) - 1]) is not None:
            return reply
        request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"items": [')
        request.transport.close()
        return web.Response()

    async with serving(handle) as url, Client(Access("test", url)) as client:
        yield client, tokens


def page(items, token=None, status=200):
    return web.json_response({"items": items, "metadata": {"continue": token}}, status=status)


@in_loop
async def test_a_real_list_is_paged_and_filtered(api_server, monkeypatch):
    monkeypatch.setattr(api, "PAGE_SIZE", 3)
    names = [f"paged-{number}" for number in range(8)]
    metadata = [{"name": name, "labels": {"suite": "paging"}} for name in names]
    api_server.apply(*({"apiVersion": "v1", "kind": "ConfigMap", "metadata": m} for m in metadata))
    path, labels = "/api/v1/configmaps", "suite in (paging, other)"
    async with Client(load_access(api_server.kubeconfig, None)) as client:
        pages = [each async for each in client.pages(path, Named, label_selector=labels)]
        rest = await client.list(
            path, Named, label_selector=labels, field_selector="metadata.name!=paged-0"
        )
        assert await client.list(path, Named, label_selector="suite=none") == []
    assert [len(each) for each in pages] == [3, 3, 2]
    assert [item.metadata.name for item in rest] == names[1:]


@in_loop
async def test_a_real_refusal_names_the_missing_permission_at_once(api_server, waits):
    async with Client(load_access(api_server.kubeconfig_for("default", "nobody"), None)) as client:
        with pytest.raises(HttpError) as caught:
            await client.list("/api/v1/nodes", Named)
    assert (caught.value.status, waits) == (403, [])
    assert 'cannot list resource "nodes"' in caught.value.detail


@in_loop
async def test_an_expired_list_resumes_where_the_server_says():
    replies = page([1], "a"), page(None, "b", 410), page(None, "c"), page([2])
    async with scripted(*replies) as (client, tokens):
        assert await client.list("/", int) == [1, 2]
    assert tokens == [None, "a", "b", "c"]


@in_loop
async def test_a_list_that_cannot_resume_starts_again_and_pages_fail():
    async with scripted(page([1], "a"), page(None, None, 410), page([1, 2])) as (client, _):
        assert await client.list("/", int) == [1, 2]
    async with scripted(page([1], "a"), page(None, None, 410)) as (client, _):
        with pytest.raises(SourceError, match="expired midway"):
            [each async for each in client.pages("/", int)]


@in_loop
async def test_a_server_that_repeats_a_page_cannot_loop_for_ever():
    async with scripted(page([1], "a"), page([1], "a")) as (client, _):
        with pytest.raises(SourceError, match="same page twice"):
            await client.list("/", int)


@in_loop
async def test_transient_faults_repeat_only_the_page_that_failed(waits):
    busy = web.Response(status=429, headers={"Retry-After": "9"})
    replies = page([1], "a"), busy, web.Response(status=503), None, page([2])
    async with scripted(*replies) as (client, tokens):
        assert await client.list("/", int) == [1, 2]
    assert tokens == [None, "a", "a", "a", "a"]
    assert waits[0] == 9
    assert 0 < waits[1] < waits[2]


@in_loop
async def test_retries_end(waits):
    async with scripted(*(web.Response(status=500) for _ in range(9))) as (client, tokens):
        with pytest.raises(HttpError, match="500"):
            await client.get("/", dict)
    assert len(tokens) == 5


@in_loop
async def test_a_refused_first_connection_or_a_tls_failure_is_not_retried(waits):
    async with serving(None, server_tls()) as untrusted:
        for url in (untrusted, f"http://127.0.0.1:{unused_port()}"):
            async with Client(Access("test", url)) as client:
                with pytest.raises(Unreachable):
                    await client.get("/", dict)
    assert waits == []


@in_loop
async def test_a_server_that_answered_before_is_given_time_to_return(waits):
    async def handle(request):
        return page([])

    async with contextlib.AsyncExitStack() as running:
        url = await running.enter_async_context(serving(handle))
        async with Client(Access("test", url)) as client:
            await client.list("/", int)
            await running.aclose()
            with pytest.raises(Unreachable, match="refused"):
                await client.list("/", int)
    assert len(waits) == 4


@pytest.mark.parametrize("body", [b"<html>Sign in", b"", b"{}", b'{"items": ["\xff"]}', b"[]"])
@in_loop
async def test_a_reply_that_is_no_list_is_not_taken_for_an_empty_one(body):
    async with scripted(web.Response(body=body)) as (client, _):
        with pytest.raises(SourceError, match="not the expected JSON"):
            await client.list("/", str)
