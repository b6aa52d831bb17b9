"""Argo Rollouts, with a stand-in for their CRD."""

import pytest

from tests.cluster.snapshot.objects import APPS, ARGO, MI, Space, install_crd, rows, said, template
from trimtab import Target

POD = "web-5d8f7c9b6-x2k4p"


@pytest.fixture
def space(api_server):
    install_crd(api_server, ARGO, "Rollout")
    return Space(api_server)


def rollout(space, name="web", source=None, kind="Deployment", **spec):
    spec |= {"replicas": 1}
    if source:
        spec["workloadRef"] = {"apiVersion": APPS, "kind": kind, "name": source}
    made = space.add(ARGO, "Rollout", name, spec)
    space.pod(f"{name}-5d8f7c9b6-x2k4p", space.controller("ReplicaSet", f"{name}-5d8f7c9b6", made))
    return made


def test_a_rollout_with_its_own_template_is_patched_itself(space):
    pods = template({"name": "app", "resources": {"requests": {"cpu": 2, "memory": "1Gi"}}})
    rollout(space, template=pods)
    (workload,) = space.workloads().values()
    assert workload.target == Target(ARGO, "Rollout", "web")
    assert workload.spec.containers[0].resources.requests.cpu == 2


def test_usage_is_the_rollouts_and_the_patch_its_deployments(space, prometheus_with):
    space.controller("Deployment", "base", spec={"replicas": 0}, labels={"team": "shop"})
    rollout(space, source="base")
    space.uses(POD, 0.2, 300)
    url = prometheus_with(space.series).url
    for choice in ({}, {"workloads": "ro/web"}, {"workloads": "deploy/base"}, {"selector": "team"}):
        report = space.recommend(url, **choice)
        assert list(rows(report)) == ["Rollout/web/app"]
    (row,) = report.containers
    assert (row.usage.memory_max, row.replicas) == (300 * MI, 1)
    assert row.target == Target(APPS, "Deployment", "base")
    assert "Deployment/base" in said(row, "change-at")


def test_during_a_migration_the_deployments_pods_and_autoscaler_count(space):
    space.autoscaler("old", space.deployment("base"))
    rollout(space, source="base")
    (workload,) = space.workloads().values()
    assert (workload.replicas, len(workload.pods)) == (2, 2)
    assert [each.name for each in workload.autoscalers] == ["old"]


def test_rollouts_that_share_a_template_get_no_rival_patches(space):
    space.controller("Deployment", "base", spec={"replicas": 0})
    for name in ("blue", "green"):
        rollout(space, name, "base")
    found = space.workloads()
    assert list(found) == ["Rollout/blue", "Rollout/green"]
    assert all(not w.target and "blue, green share" in w.change_at for w in found.values())


@pytest.mark.parametrize(("kind", "source"), [("Deployment", "gone"), ("PodTemplate", "base")])
def test_a_template_that_is_not_read_is_taken_from_the_pods(space, kind, source):
    rollout(space, source=source, kind=kind)
    (workload,) = space.workloads().values()
    assert [each.name for each in workload.spec.containers] == ["app"]
    assert not workload.target and f"{kind}/{source}" in workload.change_at


def test_forbidden_rollouts_are_missed_only_where_there_are_some(space):
    user = space.user("pods", "replicasets")
    assert "rollouts" not in said(space.snapshot(user), "skipped-check")
    rollout(space, template=template())
    assert "`list` on rollouts.argoproj.io" in said(space.snapshot(user), "skipped-check")
    workload = space.workloads(user)["Rollout/web"]
    assert not workload.target and "could not be read" in workload.change_at


def test_a_malformed_rollout_costs_only_itself(space):
    space.deployment("api")
    rollout(space, template={"spec": {"containers": "none"}})
    snapshot = space.snapshot()
    assert f"Rollout {space.name}/web was left out" in said(snapshot, "unreadable-object")
    assert not snapshot.complete and len(snapshot.namespaces[0].workloads) == 2
    space.api.kubectl("delete", "rollouts.argoproj.io", "web", "-n", space.name)
