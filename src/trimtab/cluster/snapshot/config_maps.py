"""Reads the ConfigMaps that may set a container's heap, and keeps only their memory flags."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.runtimes.variables import ConfigMaps, config_map_keys, config_map_words
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import schema as api

_CONCURRENT_READS = 16


class _ConfigMap(api.Fields):
    data: dict[str, str] | None = None


async def read_config_maps(
    client: Client, namespaces: Sequence[Namespace]
) -> Mapping[str, ConfigMaps]:
    """Returns, by namespace, the ConfigMaps that matter. Those that are refused are left out."""
    slots = asyncio.Semaphore(_CONCURRENT_READS)
    found: dict[str, dict[str, dict[str, tuple[str, ...]]]] = defaultdict(dict)

    async def read(namespace: str, name: str, keys: set[str]) -> None:
        path = f"/api/v1/namespaces/{namespace}/configmaps/{quote(name, safe='')}"
        try:
            async with slots:
                data = (await client.get(path, _ConfigMap)).data or {}
        except HttpError as error:
            if error.status != 404:
                return
            data = {}  # it is optional, or else no pod can start
        found[namespace][name] = {key: config_map_words(data[key]) for key in keys & data.keys()}

    async def read_namespace(namespace: Namespace) -> None:
        wanted, of_runtimes = _wanted(namespace)
        # A refusal is likely to repeat, so it ends the search among containers of no known runtime.
        first = of_runtimes or sorted(wanted)[:1]
        await together(*(read(namespace.name, name, wanted[name]) for name in first))
        if namespace.name in found:
            rest = wanted.keys() - first
            await together(*(read(namespace.name, name, wanted[name]) for name in rest))

    await together(*(read_namespace(each) for each in namespaces if _wanted(each)[0]))
    return dict(found)


def _wanted(namespace: Namespace) -> tuple[dict[str, set[str]], set[str]]:
    """Returns the keys that matter by ConfigMap, and the ConfigMaps that known runtimes use."""
    keys: dict[str, set[str]] = defaultdict(set)
    of_runtimes = set()
    for workload in namespace.workloads:
        for container in workload.spec.containers:
            for name, key in config_map_keys(container.clues) if container.clues else ():
                keys[name].add(key)
                if container.runtime:
                    of_runtimes.add(name)
    return keys, of_runtimes
