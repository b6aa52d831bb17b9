"""The mirror against the real API server. Whatever happens, it comes to equal a fresh scan."""

import asyncio
import contextlib
import time

import pytest

from tests.cluster.informers.support import Wire, running, until
from tests.cluster.snapshot.objects import ARGO, BATCH, KRUISE, Space, container, install_crd
from tests.cluster.snapshot.objects import template as pod_template
from tests.cluster.snapshot.objects import unlisted as unlisted_owner
from trimtab.cluster.client.api import Client
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.cluster.informers.informer import Informer
from trimtab.cluster.snapshot.kinds import PODS
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.k8s.wire import schema as api

pytestmark = pytest.mark.lab

POD = "web-5d8f7c9b6-x2k4p"
KILLED = {"name": "app", "restartCount": 1, "lastState": {"terminated": {"reason": "OOMKilled"}}}


@contextlib.asynccontextmanager
async def mirrored(access, **options):
    async with Client(access) as client, running(ClusterCache(client, "team", **options)) as mirror:
        await until(lambda: mirror.fresh)
        yield mirror


async def caught_up(mirror, server):
    async with Client(server.access) as client:
        scanned = await read_snapshot(client, (), "team")
    deadline = time.monotonic() + 90
    while await asyncio.to_thread(mirror.snapshot) != scanned:
        if time.monotonic() > deadline:
            assert mirror.snapshot() == scanned
        await asyncio.sleep(0.02)
    return scanned


def delete_pod(space, name):
    space.api.send("DELETE", f"/api/v1/namespaces/{space.name}/pods/{name}?gracePeriodSeconds=0")


def workloads(mirror, space):
    return {str(each.key): each for each in mirror.namespace(space.name).workloads}


def fill(space):
    space.autoscaler("web", space.deployment("web", container(), container("injected")))
    cron = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pod_template()}}}
    cron["jobTemplate"]["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    nightly = space.add(BATCH, "CronJob", "nightly", cron)
    for name in ("nightly-29000002", "nightly-29000001"):
        space.pod(f"{name}-x2k4p", space.job(name, nightly), phase="Succeeded")
    space.pod("etl-1-x2k4p", space.job("etl-1", labels={"team": "data"}))
    for index in "10":
        labels = {"app": "db", "apps.kubernetes.io/pod-index": index}
        space.pod(f"db-{index}", unlisted_owner(KRUISE, "StatefulSet", "db"), labels=labels)
    space.pod("bare")
    space.add("v1", "LimitRange", "range", {"limits": [{"type": "Pod", "max": {"cpu": "9"}}]})
    space.add("v1", "ResourceQuota", "quota", {"hard": {"requests.cpu": "90"}})


def test_it_equals_a_scan_through_changes(server, monkeypatch):
    monkeypatch.setattr("trimtab.cluster.client.watching.PAGE_SIZE", 2)
    listed, watched = Space(server.api), Space(server.api)
    fill(listed)

    async def main():
        async with mirrored(server.access) as mirror:
            await caught_up(mirror, server)
            untouched = mirror.namespace(listed.name)
            fill(watched)
            node = {"metadata": {"name": "node-1"}, "status": {"allocatable": {"cpu": "4"}}}
            server.api.create({"apiVersion": "v1", "kind": "Node", **node})
            assert (await caught_up(mirror, server)).nodes
            assert mirror.namespace(listed.name) is untouched
            found = workloads(mirror, watched)
            kinds = [each.kind for each in found.values()]
            assert kinds == ["CronJob", "Deployment", "Job", "Pod", "StatefulSet"]
            assert "apps.kubernetes.io/pod-index" in found["StatefulSet/db"].labels
            first, second = found["StatefulSet/db"].pods
            assert first.spec is second.spec and first.metadata is second.metadata

            ignored = {"trimtab.dev/ignore": "true"}
            path = f"/api/v1/namespaces/{watched.name}"
            server.api.patch(path, {"metadata": {"annotations": ignored}})
            server.api.send("DELETE", f"/apis/apps/v1/namespaces/{listed.name}/replicasets")
            delete_pod(listed, "bare")
            await caught_up(mirror, server)
            assert workloads(mirror, watched)["Pod/bare"].annotations == ignored
            assert "Pod/bare" not in workloads(mirror, listed)

    asyncio.run(main())


def pod_informer(client, changed):
    return Informer(client, PODS.path(None), PODS.item, PODS.keep, changed=changed)


def test_it_tells_of_a_pods_life_but_not_of_noise(server):
    space, told = Space(server.api), []
    path = f"/api/v1/namespaces/{space.name}/pods/one"

    def hear(namespace, name, old, new):
        if namespace == space.name:
            told.append(new and (new.uid, new.ready, len(new.oom_kills), new.terminating))

    async def main():
        async with Client(server.access) as client, running(pod_informer(client, hear)) as pods:
            await until(lambda: pods.fresh)
            pod = space.add("v1", "Pod", "one", {"containers": [container()]})
            server.api.patch(path, {"metadata": {"annotations": {"theirs": "noise"}}})
            ready = {"conditions": [{"type": "Ready", "status": "True"}]}
            for status in (ready, {"containerStatuses": [KILLED]}):
                server.api.patch(f"{path}/status", {"status": status})
            delete_pod(space, "one")
            await until(lambda: None in told)
            return pod["metadata"]["uid"]

    uid = asyncio.run(main())
    life = [(False, 0, False), (True, 0, False), (True, 1, False), (True, 1, True)]
    assert told == [*((uid, *each) for each in life), None]


def test_a_crd_comes_and_goes_and_one_of_its_objects_is_unreadable(server, monkeypatch):
    monkeypatch.setattr("trimtab.cluster.client.watching._LONGEST_BACKOFF_SECONDS", 0.3)
    space = Space(server.api)

    async def main():
        async with mirrored(server.access) as mirror:
            install_crd(server.api, ARGO, "Rollout")
            space.add(ARGO, "Rollout", "good", {"template": pod_template()})
            space.add(ARGO, "Rollout", "bad", {"template": pod_template(container(cpu="lots"))})
            scanned = await caught_up(mirror, server)
            assert list(workloads(mirror, space)) == ["Rollout/good"]
            assert f"Rollout {space.name}/bad was left out" in scanned.notes[0].message
            assert not scanned.complete

            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rollouts.argoproj.io"
            server.api.send("DELETE", path)
            await until(lambda: mirror.snapshot().complete and not workloads(mirror, space))
            await until(lambda: mirror.fresh)

    asyncio.run(main())


def test_a_silent_stream_is_replaced_and_a_quiet_one_stays_fresh(server):
    space = Space(server.api)
    path = f"/api/v1/namespaces/{space.name}/pods"

    async def main():
        async with Wire(server.access) as wire, Client(wire.access) as client:
            pods = Informer(client, path, api.Object, lambda pod: True, watch_seconds=1)
            async with running(pods):
                await until(lambda: pods.fresh)
                await asyncio.sleep(1.5)
                await until(lambda: pods.fresh)
                wire.silence()
                space.pod("unheard")
                await until(lambda: not pods.fresh)
                await until(lambda: pods.fresh and pods.get(space.name, "unheard"))
                assert pods.lists == 1

    asyncio.run(main())


def test_a_restart_expires_its_watches_and_what_was_deleted_meanwhile_vanishes(server, monkeypatch):
    """A new API server knows no history from before its start, so it really answers 410."""
    monkeypatch.setattr("trimtab.cluster.client.watching._LONGEST_BACKOFF_SECONDS", 0.5)
    space, told, errors = Space(server.api), [], set()
    space.deployment("web")
    space.pod("gone")

    def hear(kind, namespace):
        if kind == "Pod":
            told.append(sorted(mirror.pods(namespace)))
        errors.add(getattr(mirror.informers["Pod"].error, "status", None))

    async def main():
        nonlocal mirror
        async with Wire(server.access) as wire, Client(wire.access) as client:
            mirror = ClusterCache(client, "team", changed=hear)
            async with running(mirror):
                await until(lambda: mirror.fresh)
                kept = mirror.pods(space.name)[POD]
                told.clear()
                wire.cut()
                delete_pod(space, "gone")
                space.pod("new")
                process = server.process()
                process.kill()
                process.wait()
                await until(lambda: not mirror.fresh)
                assert mirror.synced and mirror.error
                await asyncio.to_thread(server.start)
                wire.down = False
                await until(lambda: mirror.fresh and mirror.informers["Pod"].lists == 2)
                await caught_up(mirror, server)
                assert mirror.pods(space.name)[POD] is kept

    mirror = None
    asyncio.run(main())
    assert told == [["gone", "new", POD], ["new", POD]]
    assert 410 in errors


def test_a_scaled_object_without_an_hpa_is_mirrored_as_an_autoscaler(server):
    space = Space(server.api)
    space.deployment("web")
    space.scaled_object("events", "web")

    async def main():
        async with mirrored(server.access) as mirror:
            await caught_up(mirror, server)
            return workloads(mirror, space)["Deployment/web"].autoscalers

    assert [each.scaled_object for each in asyncio.run(main())] == ["events"]
