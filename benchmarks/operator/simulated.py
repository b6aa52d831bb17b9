"""Simulates an API server in memory, with paged lists, watches and compare-and-swap writes.

It validates nothing, knows no selectors, and speaks plain HTTP.
"""

import asyncio
import contextlib
import json
import re
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from trimtab.k8s.workloads import plural_of

from ..fleet.common import HOST
from .cluster import Write
from .manifests import Json

_PATH = re.compile(
    r"/(?:api/v1|apis/(?P<group>[^/]+)/[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/status)?"
)
_NOT_INSTALLED = ("argoproj.io", "keda.sh", "autoscaling.k8s.io", "metrics.k8s.io")
_REMEMBERED_EVENTS = 5000


class _Collection:
    def __init__(self) -> None:
        self.items: dict[tuple[str, str], bytes] = {}
        self.events: deque[tuple[int, bytes]] = deque()
        self.forgotten = 0  # the newest version that a watch can no longer be told of
        self.watchers: set[asyncio.Queue[bytes]] = set()


class Simulated:
    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig
        self._collections: dict[str, _Collection] = defaultdict(_Collection)
        self._version = 0
        self._lists: dict[str, tuple[int, list[bytes]]] = {}  # by the token for their rest
        self._writes: Counter[str] = Counter()

    async def make(self, writes: Iterable[Write]) -> None:
        for verb, item in writes:
            kind = {"create": "ADDED", "delete": "DELETED"}.get(verb, "MODIFIED")
            self._store(plural_of(item["kind"]), kind, item)

    async def writes(self) -> Counter[str]:
        """Counts the writes that came over HTTP, by resource."""
        return self._writes.copy()

    def expire_watches(self) -> None:
        self._version += 1
        for each in self._collections.values():
            each.forgotten = self._version
            for watcher in each.watchers:
                watcher.put_nowait(b"")

    def _store(self, resource: str, kind: str, item: Json) -> bytes:
        self._version += 1
        collection, own = self._collections[resource], item["metadata"]
        text = msgspec.json.encode(
            item | {"metadata": own | {"resourceVersion": str(self._version)}}
        )
        key = (own.get("namespace", ""), own["name"])
        collection.items[key] = text
        if kind == "DELETED":
            del collection.items[key]
        line = b'{"type":"%b","object":%b}\n' % (kind.encode(), text)
        collection.events.append((self._version, line))
        if len(collection.events) > _REMEMBERED_EVENTS:
            collection.forgotten = max(collection.forgotten, collection.events.popleft()[0])
        for watcher in collection.watchers:
            watcher.put_nowait(line)
        return text

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/version":
            return web.json_response({"major": "1", "minor": "34", "gitVersion": "v1.34.0"})
        path = _PATH.fullmatch(request.path)
        if not path or path["group"] in _NOT_INSTALLED:
            return _failure(404)
        resource, namespace, name = path["resource"], path["namespace"] or "", path["name"]
        collection = self._collections[resource]
        if request.method != "GET":
            self._writes[resource] += 1
            return self._write(request.method, resource, namespace, name, await request.json())
        if name:
            text = collection.items.get((namespace, name))
            return web.json_response(body=text) if text else _failure(404)
        if request.query.get("watch"):
            return await self._watch(request, collection)
        return self._page(request, collection, namespace)

    def _page(
        self, request: web.BaseRequest, collection: _Collection, namespace: str
    ) -> web.Response:
        if token := request.query.get("continue"):
            if token not in self._lists:
                return _failure(410)
            version, items = self._lists.pop(token)
        else:
            keys = sorted(key for key in collection.items if namespace in ("", key[0]))
            version, items = self._version, [collection.items[key] for key in keys]
        limit, metadata = int(request.query.get("limit", 10**9)), {"resourceVersion": str(version)}
        if len(items) > limit:
            metadata["continue"] = uuid.uuid4().hex
            self._lists[metadata["continue"]] = version, items[limit:]
        parts = msgspec.json.encode(metadata), b",".join(items[:limit])
        return web.json_response(body=b'{"metadata":%b,"items":[%b]}' % parts)

    async def _watch(self, request: web.BaseRequest, collection: _Collection) -> web.StreamResponse:
        since = int(request.query["resourceVersion"])
        if since < collection.forgotten:
            return _failure(410)
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        for version, line in collection.events:
            if version > since:
                lines.put_nowait(line)
        collection.watchers.add(lines)
        ending = asyncio.get_running_loop().call_later(
            int(request.query["timeoutSeconds"]), lines.put_nowait, b""
        )
        response = web.StreamResponse()
        try:
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                while line := await lines.get():
                    await response.write(line)
        finally:
            ending.cancel()
            collection.watchers.remove(lines)
        return response

    def _write(
        self, method: str, resource: str, namespace: str, name: str | None, body: Any
    ) -> web.Response:
        key = (namespace, name or body["metadata"]["name"])
        text = self._collections[resource].items.get(key)
        if method == "POST":
            if text:
                return _failure(409)
            body["metadata"] |= {"namespace": namespace, "uid": str(uuid.uuid4()), "generation": 1}
            return web.json_response(body=self._store(resource, "ADDED", body), status=201)
        if not text:
            return _failure(404)
        old = msgspec.json.decode(text)
        if method == "DELETE":
            return web.json_response(body=self._store(resource, "DELETED", old))
        version = old["metadata"]["resourceVersion"]
        new = body if method == "PUT" else _patched(old, body)
        if new is None:
            return _failure(422)
        if new["metadata"].get("resourceVersion", version) != version:
            return _failure(409)
        return web.json_response(body=self._store(resource, "MODIFIED", new))


def _patched(item: Json, patch: list[Json]) -> Json | None:
    """Applies a JSON patch whose paths cross no arrays. Returns None if a `test` fails."""
    for step in patch:
        *path, last = (p.replace("~1", "/").replace("~0", "~") for p in step["path"].split("/")[1:])
        holder = item
        for part in path:
            holder = holder[part]
        if step["op"] == "remove":
            del holder[last]
        elif step["op"] != "test" and step["value"] is None:  # as a custom resource's schema does
            holder.pop(last, None)
        elif step["op"] != "test":
            holder[last] = step["value"]
        elif holder.get(last) != step["value"]:
            return None
    return item


def _failure(status: int) -> web.Response:
    return web.json_response({"kind": "Status", "code": status}, status=status)


@contextlib.asynccontextmanager
async def serving(folder: Path, kind: type[Simulated] = Simulated) -> AsyncIterator[Simulated]:
    server = kind(folder / "kubeconfig")
    runner = web.ServerRunner(web.Server(server.answer), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0).start()
        cluster = {"server": f"http://{HOST}:{runner.addresses[0][1]}"}
        config = {
            "current-context": "simulated",
            "clusters": [{"name": "simulated", "cluster": cluster}],
            "contexts": [{"name": "simulated", "context": {"cluster": "simulated"}}],
        }
        server.kubeconfig.write_text(json.dumps(config))
        yield server
    finally:
        await runner.cleanup()
