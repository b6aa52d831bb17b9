"""Replies that the real API server gives too rarely to wait for, from a scripted one."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.cluster.informers.support import running, until
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.cluster.informers.informer import Informer
from trimtab.k8s.wire import schema as api

EXPIRED = (410, '{"message": "too old"}')


def page(version, *names, more=None):
    items = [{"metadata": {"name": name}} for name in names]
    metadata = {"resourceVersion": version, "continue": more}
    return 200, json.dumps({"metadata": metadata, "items": items})


def event(type, version, name=""):
    metadata = {"name": name, "resourceVersion": version}
    return json.dumps({"type": type, "object": {"metadata": metadata}}) + "\n"


async def serving(answer, work):
    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with TestServer(app) as server, Client(Access("", str(server.make_url("")))) as client:
        return await work(client)


def play(*replies):
    """Where each request asked to go on from, and the names that are left."""
    asked = []

    async def answer(request):
        asked.append(request.query.get("resourceVersion") or request.query.get("continue", "list"))
        status, text = replies[min(len(asked), len(replies)) - 1]
        return web.Response(status=status, text=text if len(asked) <= len(replies) else "")

    async def work(client):
        async with running(Informer(client, "/things", api.Object, bool)) as things:
            await until(lambda: len(asked) > len(replies))
            return asked[: len(replies) + 1], sorted(things.within(""))

    return asyncio.run(serving(answer, work))


def test_a_watch_goes_on_from_its_bookmark_and_not_from_half_an_event():
    events = event("ADDED", "2", "b") + event("BOOKMARK", "7") + event("DELETED", "8", "a")[:30]
    assert play(page("1", "a"), (200, events)) == (["list", "1", "7"], ["a", "b"])


@pytest.mark.parametrize("failure", [EXPIRED, (200, "<html>\n")])
def test_a_watch_that_cannot_go_on_leads_to_a_list(failure):
    assert play(page("1", "a"), failure, page("5", "b")) == (["list", "1", "list", "5"], ["b"])


def during_a_list(events, *later_pages):
    """A watch gives `events` after the first page. The names that are left in the end."""
    pages, watching = [page("1", "a", more="second"), *later_pages], asyncio.Event()

    async def answer(request):
        if "watch" not in request.query:
            status, text = pages.pop(0)
            return web.Response(status=status, text=text)
        stream = web.StreamResponse()
        await stream.prepare(request)
        await stream.write(b"" if watching.is_set() else events.encode())
        watching.set()
        await asyncio.Future()

    async def work(client):
        async with running(Informer(client, "/things", api.Object, bool)) as things:
            await until(lambda: things.fresh)
            assert not pages
            return sorted(things.within(""))

    return asyncio.run(serving(answer, work))


def test_a_later_page_does_not_bring_back_what_the_watch_has_seen_deleted():
    events = event("DELETED", "2", "c") + event("ADDED", "3", "e")
    names = during_a_list(events, page("1", "b", more="third"), page("1", "c", "d"))
    assert names == ["a", "b", "d", "e"]


def test_a_list_that_expires_midway_starts_again():
    assert during_a_list("", EXPIRED, page("5", "b")) == ["b"]


@pytest.mark.parametrize(("refused", "synced"), [("rollouts", True), ("deployments", False)])
def test_only_a_rare_kind_may_be_forbidden(refused, synced):
    async def answer(request):
        status, text = (403, "forbidden") if request.path.endswith(refused) else page("1")
        return web.Response(status=status, text="" if "watch" in request.query else text)

    async def work(client):
        async with running(ClusterCache(client)) as mirror:
            await until(
                lambda: all(each.synced or each.error for each in mirror.informers.values())
            )
            assert mirror.synced == mirror.snapshot().complete == synced
            assert synced or f"{refused} answered 403" in str(mirror.error)

    asyncio.run(serving(answer, work))
