"""Pods without a lasting controller, sized together by a label."""

import asyncio

import numpy as np
import pytest

import trimtab
from tests.cluster.informers.support import running, until
from tests.cluster.snapshot.objects import END, MI, WINDOW, Space, container, rows, said, unlisted
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.informers.cluster_cache import ClusterCache

GROUP = "Pod/task=ci"
CI, ONCE = {"task": "ci"}, {"restartPolicy": "Never"}


@pytest.fixture
def space(api_server):
    return Space(api_server)


def members(space):
    found = space.workloads(job_label="task")
    return {key: sorted(pod.name for pod in each.pods) for key, each in found.items()}


def deleted(space, pod, mebibytes, owner=("<none>", "<none>"), containers=("app",), **labels):
    """Adds the usage of a pod that is gone, and what kube-state-metrics said of it."""
    times = np.arange(END - 7200, END + 1, 30) * 1000
    own = {"namespace": space.name, "pod": pod}
    space.series += [
        ("kube_pod_owner", {**own, "owner_kind": owner[0], "owner_name": owner[1]}, times, 1),
        ("kube_pod_labels", {**own, "label_task": "ci", **labels}, times, 1),
        *(("kube_pod_container_info", {**own, "container": c}, times, 1) for c in containers),
    ]
    space.uses(pod, 0.1, mebibytes)


def test_running_and_finished_runners_make_one_row(space, prometheus_with):
    for number in range(24):
        phase = "Succeeded" if number > 1 else "Running"
        space.pod(f"runner-{number}", phase=phase, spec=ONCE, labels=CI)
        space.uses(f"runner-{number}", 0.1, 100 + number, end=END - number * 120, hours=0.5)
    url = prometheus_with(space.series).url

    report = space.recommend(url, group_jobs_by="task", cpu_price=0.03, memory_price=0.004)
    ((key, row),) = rows(report).items()
    assert key == f"{GROUP}/app" and row.usage.memory_max == 123 * MI
    assert row.target is None and "change what creates them" in said(row, "change-at")
    assert report.totals.current.cpu == 2
    assert "for the hours that their pods ran" in said(report.savings, "running-hours")


def test_deleted_pods_count_for_the_group_that_they_are_like(space, prometheus_with):
    driver = space.pod("driver", spec=ONCE, labels=CI)
    space.pod("exec-1", driver, spec=ONCE, labels=CI)
    space.uses("driver", 0.1, 50)
    space.uses("exec-1", 0.1, 500)
    deleted(space, "old-driver", 60)
    deleted(space, "old-exec", 600, ("Pod", "old-driver"))
    deleted(space, "static", 900, ("Node", "node-1"))
    deleted(space, "web-5d8f7c9b6-x2k4p", 900, ("ReplicaSet", "web-5d8f7c9b6"))
    deleted(space, "database-1", 900, ("Cluster", "database"))
    deleted(space, "other-containers", 900, containers=("app", "docker"))
    deleted(space, "other-task", 900, label_task="lint")
    times = np.arange(END - 600, END + 1, 30) * 1000
    killed = {"namespace": space.name, "pod": "old-exec", "container": "app", "reason": "OOMKilled"}
    space.series.append(("kube_pod_container_status_terminated_reason", killed, times, 1))

    url = prometheus_with(space.series).url
    report = space.recommend(url, group_jobs_by="task")
    found = {k: (r.usage.memory_max / MI, r.usage.oom_kills) for k, r in rows(report).items()}
    assert found == {f"{GROUP}:no-owner/app": (60, 0), f"{GROUP}:of-pod/app": (600, 1)}
    assert not said(report, "job-groups")

    options = {**WINDOW, "cache": True, "kubeconfig": space.api.kubeconfig, "namespace": space.name}
    for _ in ("cold", "warm"):
        cached = trimtab.recommend(prometheus=url, group_jobs_by="task", **options)
        assert cached.containers == report.containers


def test_roles_and_containers_keep_pods_apart(space):
    for name in ("a", "b"):
        run = unlisted("sparkoperator.k8s.io/v1beta2", "SparkApplication", name)
        for role in ("driver", "executor"):
            space.pod(f"{name}-{role}", run, spec=ONCE, labels={**CI, "spark-role": role})
    space.pod("plain", labels={"task": "build"})
    space.pod("dind", None, container(), container("docker"), labels={"task": "build"})
    assert members(space) == {
        "Pod/task=build:app": ["plain"],
        "Pod/task=build:app+docker": ["dind"],
        f"{GROUP}:driver": ["a-driver", "b-driver"],
        f"{GROUP}:executor": ["a-executor", "b-executor"],
    }

    async def as_the_operator_sees_it():
        access = load_access(space.api.kubeconfig, None)
        async with Client(access) as client, running(ClusterCache(client, "task")) as cache:
            await until(lambda: cache.synced)
            return cache.namespace(space.name)

    (scanned,) = space.snapshot(job_label="task").namespaces
    assert asyncio.run(as_the_operator_sees_it()).workloads == scanned.workloads


def test_static_pods_and_pods_of_other_workloads_stay_out(space):
    space.pod("runner", labels=CI)
    space.pod("unlabelled")
    mirror = {"kubernetes.io/config.mirror": "hash"}
    space.pod("etcd-node-1", labels=CI, annotations=mirror)
    space.pod("web-0", space.controller("StatefulSet", "web"), labels=CI)
    space.pod("run-x2k4p", space.job("run", labels=CI), spec=ONCE, labels=CI)
    database = unlisted("postgresql.cnpg.io/v1", "Cluster", "db")
    space.pod("db-1", database, labels=CI)
    space.pod("db-backup", database, spec=ONCE, labels=CI)
    assert members(space) == {
        "Cluster/db": ["db-1", "db-backup"],
        "Job/task=ci": ["run-x2k4p"],
        "Pod/etcd-node-1": ["etcd-node-1"],
        GROUP: ["runner"],
        "Pod/unlabelled": ["unlabelled"],
        "StatefulSet/web": ["web-0"],
    }
