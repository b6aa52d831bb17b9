"""Workloads under Flagger. Its controller does not run here, so its objects are made by hand."""

import pytest

from tests.cluster.snapshot.objects import (
    APPS,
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

CANARY = unlisted("flagger.app/v1beta1", "Canary", "release")
POD = "web-primary-5d8f7c9b6-x2k4p"


@pytest.fixture
def space(api_server):
    return Space(api_server)


def flagged(space):
    """The target, scaled to zero as between canaries, and its primary."""
    target = space.controller("Deployment", "web", spec={"replicas": 0})
    return target, space.deployment("web-primary", owner=CANARY)


def test_the_edited_deployment_is_sized_from_its_primarys_pods(space, prometheus_with):
    target, _ = flagged(space)
    canary = space.controller("ReplicaSet", "web-7b6c5d4f8", target)
    space.pod("web-7b6c5d4f8-k2j4m", canary, labels={"pod-template-hash": "7b6c5d4f8"})
    space.uses(POD, 1.5, 300)
    space.uses("web-primary-6f7d8c9b5-q7w2z", 1.5, 400, hours=1)  # a pod that is gone
    space.uses("web-7b6c5d4f8-k2j4m", 0.15, 100)
    space.uses("web-8c7d6f5b4-z9x8c", 0.15, 900, hours=0.2)  # a canary that was rolled back
    url = prometheus_with(space.series).url
    for choice in ({"workloads": "deploy/web"}, {"workloads": "deploy/web-primary"}, {}):
        report = space.recommend(url, **choice)
        assert list(rows(report)) == ["Deployment/web/app"]
    (row,) = report.containers
    assert row.recommended.requests.cpu >= 1.5
    assert (row.usage.cpu_p50, row.usage.memory_max) == (pytest.approx(1.5, 0.01), 400 * MI)
    assert (row.target, row.replicas) == (Target(APPS, "Deployment", "web"), 1)
    assert report.totals.current.cpu == 1
    assert "Deployment/web-primary" in said(row, "change-at")
    assert "name: web-primary" not in render(report, "patch")
    assert not said(report, "unattributed")


def test_a_daemon_set_is_placed_where_its_primary_runs(space):
    parked = template(container(cpu="2"), nodeSelector={"flagger.app/scale-to-zero": "true"})
    space.controller("DaemonSet", "agent", pods=parked)
    space.pod("agent-primary-x2k4p", space.controller("DaemonSet", "agent-primary", CANARY))
    (workload,) = space.workloads().values()
    assert (workload.target, workload.replicas) == (Target(APPS, "DaemonSet", "agent"), 1)
    assert workload.spec.node_terms == ((),)
    assert workload.spec.containers[0].resources.requests.cpu == 2


@pytest.mark.parametrize("owner", [None, unlisted("example.com/v1", "Canary", "web")])
def test_a_name_alone_does_not_make_a_primary(space, owner):
    space.deployment("web")
    space.deployment("web-primary", owner=owner)
    assert list(space.workloads()) == ["Deployment/web", "Deployment/web-primary"]


def test_a_primary_without_its_target_gets_no_patch(space):
    space.deployment("web-primary", owner=CANARY)
    (workload,) = space.workloads().values()
    assert (workload.name, workload.target) == ("web-primary", None)


def scaler(space, name, scaled, owner):
    target = {key: reference(scaled)[key] for key in ("apiVersion", "kind", "name")}
    spec = {"scaleTargetRef": target, "maxReplicas": 3}
    space.add("autoscaling/v2", "HorizontalPodAutoscaler", name, spec, owner)


def test_only_the_hpa_that_flagger_copies_is_converted(space, prometheus_with):
    target, primary = flagged(space)
    scaler(space, "load", target, None)
    scaler(space, "load-primary", primary, CANARY)
    space.uses(POD, 0.2, 300)
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    assert [each.target.name for each in row.conversions] == ["load"]


def test_the_request_stays_under_flaggers_copy_of_a_scaled_object(space, prometheus_with):
    _, primary = flagged(space)
    copy = unlisted("keda.sh/v1alpha1", "ScaledObject", "load-primary")
    scaler(space, "keda-hpa-load-primary", primary, copy)
    space.uses(POD, 0.2, 300)
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    assert (row.recommended.requests.cpu, row.conversions) == (1, ())
    assert "ScaledObject/load manages it" in said(row, "hpa")


def test_flaggers_paused_scaled_object_is_converted_in_place_of_its_copy(space, prometheus_with):
    _, primary = flagged(space)
    space.scaled_object("load", "web")
    copy = space.scaled_object("load-primary", "web-primary")
    scaler(space, "keda-hpa-load-primary", primary, copy)
    space.uses(POD, 0.2, 300)
    (row,) = space.recommend(prometheus_with(space.series).url).containers
    assert [(e.target.kind, e.target.name) for e in row.conversions] == [("ScaledObject", "load")]
