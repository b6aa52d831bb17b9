"""Tests that runtimes are completed from ConfigMaps and annotations, on a real API server."""

import json

import msgspec
import pytest

from tests.cluster.informers.support import running, until
from tests.cluster.snapshot.objects import MI, Space, container, said, snapshot
from tests.features.doctor.helpers import run_doctor
from trimtab.base.tasks import run
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.informers.cluster_cache import ClusterCache

SETTINGS = {"JAVA_OPTS": "-Dkey=hunter2 -Xmx900m", "heap": "512", "PIN": "hunter2"}
FROM_SETTINGS = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
HEAP = {"name": "HEAP", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "heap"}}}
PODS = {
    "whole": FROM_SETTINGS,
    "prefixed": {"envFrom": [{"prefix": "ES_", "configMapRef": {"name": "settings"}}]},
    "shadowed": {**FROM_SETTINGS, "env": [{"name": "JAVA_OPTS", "value": "-Xmx100m"}]},
    "keyed": {"command": ["node", "--max-old-space-size=$(HEAP)", "a.js"], "env": [HEAP]},
    "absent": {"image": "openjdk", "envFrom": [{"configMapRef": {"name": "optional"}}]},
}


def add_config_map(space, **data):
    metadata = {"namespace": space.name, "name": "settings"}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": SETTINGS | data}
    space.api.create(body)


def replace_config_map(space, **data):
    space.api.kubectl("delete", "configmap", "settings", "-n", space.name)
    add_config_map(space, **data)


@pytest.fixture(scope="module")
def space(api_server):
    space = Space(api_server)
    add_config_map(space)
    for name, fields in PODS.items():
        space.add("v1", "Pod", name, {"containers": [container() | fields]})
    return space


def heaps(namespace):
    runtimes = {each.name: each.spec.containers[0].runtime for each in namespace.workloads}
    return {name: each and (each.heap, each.size) for name, each in runtimes.items()}


def test_a_heap_is_read_from_a_config_map_and_nothing_else_is_kept(space, api_server):
    (namespace,) = snapshot(api_server.kubeconfig, [space.name]).namespaces
    assert heaps(namespace) == {
        "whole": ("fixed", 900 * MI),
        "prefixed": ("fixed", 900 * MI),
        "shadowed": ("fixed", 100 * MI),
        "keyed": ("fixed", 512 * MI),
        "absent": ("default", None),
    }
    assert b"hunter2" not in msgspec.json.encode(namespace.workloads)


def test_a_forbidden_config_map_leaves_the_heap_unknown_and_is_noted(space):
    found = snapshot(space.user("pods"), [space.name])
    assert heaps(found.namespaces[0])["keyed"] == ("unknown", None)
    assert "`get` on configmaps" in said(found, "skipped-check")


def test_doctor_asks_for_just_the_config_maps_that_hide_a_heap(space):
    user = space.user("pods")
    checks = json.loads(run_doctor(user, "-n", space.name, "-o", "json").stdout)["checks"]
    granted = next(each["rbac"] for each in checks if each["name"] == "optional-rights")
    rules = [rule for each in granted["items"] for rule in each.get("rules", ())]
    named = [rule["resourceNames"] for rule in rules if "configmaps" in rule["resources"]]
    assert sorted(name for names in named for name in names) == ["optional", "settings"]


def test_the_operator_reads_the_same_heaps_and_follows_a_change(space, api_server):
    async def read():
        async with (
            Client(load_access(api_server.kubeconfig, None)) as client,
            running(ClusterCache(client)) as cache,
        ):
            await until(lambda: cache.fresh)
            await cache.read_config_maps(client, [space.name])
            before = heaps(cache.namespace(space.name))
            replace_config_map(space, heap="256")
            await cache.read_config_maps(client, [space.name])
            replace_config_map(space)
            return before, heaps(cache.namespace(space.name))

    before, after = run(read())
    assert before == heaps(snapshot(api_server.kubeconfig, [space.name]).namespaces[0])
    assert after["keyed"] == ("fixed", 256 * MI)
