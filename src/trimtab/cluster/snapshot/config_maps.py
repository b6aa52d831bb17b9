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
    """Returns the ConfigMaps that matter, for each namespace that has any.

    A ConfigMap that the user may not read is left out.
    """
    slots = asyncio.Semaphore(_CONCURRENT_READS)
    found: dict[str, dict[str, dict[str, tuple[str, ...]]]] = {}

    async def read(namespace: str, name: str, keys: set[str]) -> None:
        path = f"/api/v1/namespaces/{namespace}/configmaps/{quote(name, safe='')}"
        try:
            async with slots:
                data = (await client.get(path, _ConfigMap)).data or {}
        except HttpError as error:
            if error.status == 403:
                return
            if error.status != 404:
                raise
            data = {}  # it is optional, or else no pod can start
        found[namespace][name] = {key: config_map_words(data[key]) for key in keys & data.keys()}

    async def read_namespace(namespace: Namespace) -> None:
        wanted, of_runtimes = _wanted(namespace)
        if not wanted:
            return
        found[namespace.name] = {}
        # A refusal is likely to repeat, so it ends the search among containers of no known runtime.
        first = of_runtimes or sorted(wanted)[:1]
        await together(*(read(namespace.name, name, wanted[name]) for name in first))
        if found[namespace.name]:
            rest = wanted.keys() - first
            await together(*(read(namespace.name, name, wanted[name]) for name in rest))

    await together(*map(read_namespace, namespaces))
    return found


def unread_config_maps(namespace: Namespace) -> list[str]:
    """Returns the ConfigMaps that leave the heap of a container in this namespace unknown."""
    return sorted(
        {
            name
            for workload in namespace.workloads
            for each in workload.spec.containers
            if each.clues and each.runtime and each.runtime.cause == "config-map"
            for name, _ in config_map_keys(each.clues)
        }
    )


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
