"""Which workload each pod is given to, and where its change would be made."""

import pytest

from tests.cluster.snapshot.objects import (
    APPS,
    BATCH,
    KRUISE,
    MI,
    Space,
    container,
    reference,
    rows,
    said,
    template,
    unlisted,
)
from trimtab import Target, render

KAFKA = unlisted("kafka.example.com/v1", "Kafka", "main")


@pytest.fixture
def space(api_server):
    return Space(api_server)


def test_an_operators_child_is_sized_but_not_patched(space, prometheus_with):
    space.pod("broker-0", space.controller("StatefulSet", "broker", KAFKA))
    space.uses("broker-0", 0.2, 300)
    report = space.recommend(prometheus_with(space.series).url)
    row = rows(report)["StatefulSet/broker/app"]
    assert row.usage.memory_max == 300 * MI and row.recommended.requests.cpu < 0.5
    assert row.target is None
    assert "Kafka/main (kafka.example.com/v1) owns" in said(row, "change-at")
    assert "kubectl patch statefulset" not in render(report, "patch")


def test_an_autoscaler_of_the_operators_resource_holds_its_child(space):
    space.controller("StatefulSet", "broker", KAFKA)
    space.autoscaler("brokers", KAFKA)
    assert space.workloads()["StatefulSet/broker"].autoscalers[0].name == "brokers"


def test_only_an_owner_that_could_revert_a_patch_prevents_one(space):
    anchor = reference(unlisted("v1", "ConfigMap", "anchor"), controller=False)
    space.controller("Deployment", "anchored", ownerReferences=[anchor])
    space.controller("Deployment", "managed", ownerReferences=[anchor, reference(KAFKA, False)])
    space.controller("Deployment", "addon", labels={"addonmanager.kubernetes.io/mode": "Reconcile"})
    found = space.workloads()
    assert found["Deployment/anchored"].target == Target(APPS, "Deployment", "anchored")
    assert not found["Deployment/managed"].target and not found["Deployment/addon"].target
    assert "Kafka/main" in found["Deployment/managed"].change_at


def test_an_operators_own_pods_describe_it_and_not_its_chores(space):
    chore = template(container("initdb"), restartPolicy="Never")
    space.pod("main-1", KAFKA, container("server"), labels={"team": "data"})
    job = space.job("main-init", KAFKA, chore)
    space.pod("main-init-x2k4p", job, container("initdb"), phase="Succeeded")
    (workload,) = space.workloads().values()
    assert [(c.name, c.injected) for c in workload.spec.containers] == [("server", False)]
    assert (workload.batch, workload.replicas, workload.labels) == (False, 1, {"team": "data"})
    assert "Kafka/main (kafka.example.com/v1) makes these pods" in workload.change_at


def test_pods_of_another_sort_are_named_and_not_taken_for_injected(space):
    driver = space.pod("driver", None, container("driver"))
    space.pod("executor-1", driver, container("executor"))
    workload = space.workloads()["Pod/driver"]
    assert ([c.name for c in workload.spec.containers], workload.replicas) == (["driver"], 1)
    assert "executor of the others are not sized" in workload.change_at


def test_a_job_that_a_deployment_owns_is_not_its_usage(space):
    job = space.job("migrate", space.deployment("api"))
    space.pod("migrate-x2k4p", job, container("migrate"))
    found = space.workloads()
    assert [len(found[key].pods) for key in ("Deployment/api", "Job/migrate")] == [1, 1]


def test_workloads_without_a_controller(space, prometheus_with):
    space.pod("bare")
    mirror = {"kubernetes.io/config.mirror": "abc"}
    space.pod("etcd-node-1", unlisted("v1", "Node", "node-1"), annotations=mirror)
    space.pod("set-x2k4p", space.controller("ReplicaSet", "set"))
    old = {"selector": {"app": "any"}, "template": template()}
    space.pod("old-x2k4p", space.add("v1", "ReplicationController", "old", old))
    for number, pod in enumerate(("bare", "etcd-node-1", "set-x2k4p", "old-x2k4p"), 1):
        space.uses(pod, 0.1, 100 * number)
    found = rows(space.recommend(prometheus_with(space.series).url))
    expected = {
        "Pod/bare/app": (100, False, "create it again"),
        "Pod/etcd-node-1/app": (200, False, "its manifest on node node-1"),
        "ReplicaSet/set/app": (300, True, "then replace its pods"),
        "ReplicationController/old/app": (400, True, "then replace its pods"),
    }
    assert found.keys() == expected.keys()
    for key, (memory, patched, where) in expected.items():
        assert (found[key].usage.memory_max, bool(found[key].target)) == (memory * MI, patched)
        assert where in said(found[key], "change-at")


def test_a_kind_of_another_group_keeps_its_name_and_its_deleted_pods(space, prometheus_with):
    space.pod("web-0", unlisted(KRUISE, "StatefulSet", "web"))
    space.uses("web-0", 0.1, 100)
    space.uses("web-1", 0.1, 200)
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    assert (row.kind, row.api_version, row.target) == ("StatefulSet", KRUISE, None)
    assert row.usage.memory_max == 200 * MI


def test_namesakes_from_two_groups_stay_apart(space, prometheus_with):
    foreign = unlisted(KRUISE, "StatefulSet", "web")
    space.controller("StatefulSet", "web", spec={"replicas": 0})
    space.pod("web-0", foreign)
    space.autoscaler("web", foreign)
    space.uses("web-0", 0.1, 100)
    found = rows(space.recommend(prometheus_with(space.series).url))
    theirs, ours = found["StatefulSet.apps.kruise.io/web/app"], found["StatefulSet/web/app"]
    assert (theirs.usage.memory_max, ours.usage.memory_max) == (100 * MI, None)
    assert theirs.target is None and theirs.conversions[0].target.name == "web"
    assert not space.workloads()["StatefulSet/web"].autoscalers


def test_an_injected_sidecar_is_sized_but_never_patched_in(space, prometheus_with):
    space.deployment("api", container("istio-proxy", "500m"), container())
    space.uses("api-5d8f7c9b6-x2k4p", 0.2, 300)
    space.uses("api-5d8f7c9b6-x2k4p", 0.05, 60, "istio-proxy")
    report = space.recommend(prometheus_with(space.series).url)
    proxy = rows(report)["Deployment/api/istio-proxy"]
    assert (proxy.role, proxy.target) == ("injected", None)
    assert proxy.recommended.requests.cpu < 0.2 and said(proxy, "injected")
    assert "sidecar.istio.io/proxyCPU" in said(report, "injector")
    patch = [line for line in render(report, "patch").splitlines() if not line.startswith("#")]
    assert "name: app" in "".join(patch) and "istio-proxy" not in "".join(patch)


def test_injected_native_sidecars_keep_their_place_in_the_pod(space):
    own = template(initContainers=[container("setup")])
    inits = [container("mesh", restartPolicy="Always"), container("setup")]
    space.pod(
        "db-0", space.controller("StatefulSet", "db", pods=own), spec={"initContainers": inits}
    )
    containers = space.workloads()["StatefulSet/db"].spec.containers
    assert [(c.name, c.role, c.injected) for c in containers] == [
        ("mesh", "sidecar", True),  # so it runs beside `setup`, and their requests add up
        ("setup", "init", False),
        ("app", "main", False),
    ]


def test_a_container_dropped_from_the_template_was_not_injected(space):
    both = (container(), container("legacy"))
    old = space.controller(
        "ReplicaSet", "api-1", space.controller("Deployment", "api"), template(*both)
    )
    space.pod("api-1-x2k4p", old, *both)
    assert [c.name for c in space.workloads()["Deployment/api"].spec.containers] == ["app"]


def test_pod_level_resources_bound_the_containers_and_are_named(space, prometheus_with):
    own = {"requests": {"cpu": "500m", "memory": "1Gi"}}
    pods = template(container(cpu="100m", memory="100Mi"), resources=own)
    for name, owner in (("plain", None), ("owned", KAFKA)):
        space.pod(
            f"{name}-0", space.controller("StatefulSet", name, owner, pods), spec=pods["spec"]
        )
        space.uses(f"{name}-0", 0.9, 200)
    report = space.recommend(prometheus_with(space.series).url)
    assert len(report.containers) == 2 and report.totals.current.cpu == 1
    for row in report.containers:
        assert 0.1 < row.recommended.requests.cpu <= 0.5
        assert "spec.resources decide" in said(row, "pod-resources") + said(row, "change-at")


def test_annotations_are_layered(api_server):
    def marks(layer, *names):
        return {"example.com/other": layer, **{f"trimtab.dev/{name}": layer for name in names}}

    space = Space(api_server, annotations=marks("namespace", "a", "b", "c"))
    pods = template(annotations=marks("template", "a", "b"), restartPolicy="Never")
    schedule = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pods}}}
    space.add(BATCH, "CronJob", "nightly", schedule, annotations=marks("own", "a"))
    space.pod("main-0", KAFKA, annotations=marks("pod", "a"))
    found = space.workloads()
    assert found["CronJob/nightly"].annotations == {
        "trimtab.dev/a": "own",
        "trimtab.dev/b": "template",
        "trimtab.dev/c": "namespace",
    }
    assert list(found["Kafka/main"].annotations.values()) == ["pod", "namespace", "namespace"]
