"""Runs a real etcd and kube-apiserver behind the same interface as the simulated server."""

import asyncio
import contextlib
import re
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import yaml

from trimtab.k8s.workloads import plural_of

from ..fleet.api import Api
from ..fleet.servers import Servers, free_ports
from .cluster import Write

_CRDS = Path(__file__).parents[2] / "charts" / "trimtab" / "crds"
_WRITES = re.compile(
    r'^apiserver_request_total\{.*\bresource="(\w+)".*'
    r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (.+)$',
    re.MULTILINE,
)


class Real:
    def __init__(self, api: Api, kubeconfig: Path) -> None:
        self._api, self.kubeconfig = api, kubeconfig

    async def make(self, writes: Iterable[Write]) -> None:
        def in_order() -> None:
            with ThreadPoolExecutor(8) as threads:
                for _, alike in groupby(writes, lambda each: (each.verb, each.item["kind"])):
                    list(threads.map(self._make, alike))

        await asyncio.to_thread(in_order)

    async def writes(self) -> Counter[str]:
        """Counts all clients' writes by resource, including the server's to its own Lease."""
        counts: Counter[str] = Counter()
        reply = await asyncio.to_thread(self._api.client.get, "/metrics")
        for resource, count in _WRITES.findall(reply.text):
            counts[resource] += int(float(count))
        return counts

    def _make(self, write: Write) -> None:
        item, own = write.item, write.item["metadata"]
        item = item | {"metadata": {key: own[key] for key in own.keys() - {"uid"}}}
        if write.verb == "create":
            self._api.ensure(item)
            return
        root = "api" if item["apiVersion"] == "v1" else "apis"
        path = f"/{root}/{item['apiVersion']}/namespaces/{own['namespace']}"
        path += f"/{plural_of(item['kind'])}/{own['name']}"
        if write.verb == "status":
            self._api.patch(f"{path}/status", {"status": item["status"]})
        elif write.verb == "replace":
            self._api.send("PUT", path, item)
        else:
            self._api.send("DELETE", f"{path}?gracePeriodSeconds=0")


@contextlib.asynccontextmanager
async def serving(folder: Path) -> AsyncIterator[Real]:
    with tempfile.TemporaryDirectory(dir=folder) as root:
        servers = Servers(Path(root))
        try:
            api = servers.kubernetes(*free_ports(3))
            with contextlib.closing(api.client):
                for path in _CRDS.glob("*.yaml"):
                    api.create(yaml.safe_load(path.read_text()))
                yield Real(api, servers.root / "kubeconfig")
        finally:
            servers.stop(grace_seconds=0)
