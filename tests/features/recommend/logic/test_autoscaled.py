"""Sizing under an HPA."""

import pytest
from msgspec import structs

from tests.support.builders import (
    Seen,
    codes,
    container,
    hpa,
    message,
    plan,
    plan_one,
    spelled,
    workload,
)
from trimtab.base.resources import MI
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.autoscaling import Metric, Trigger

MESH = container("500m 100Mi", "mesh", role="sidecar")


def test_a_new_request_depends_on_the_equal_average_value():
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 40)), "600m 300Mi")
    (conversion,) = row.conversions
    assert spelled(row.recommended) == "600m 300Mi"
    assert (conversion.resource, conversion.utilization, conversion.average_value) == (
        "cpu",
        40,
        0.4,
    )
    assert "from 40% to the equal AverageValue, 400m per pod" in message(row, "hpa-convert")


def test_a_request_that_stays_needs_no_conversion():
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 90)), "100m 300Mi")
    assert (spelled(row.recommended), row.conversions) == ("1 300Mi", ())


def test_a_quiet_pod_keeps_what_it_would_use_once_scaled_and_the_plan_settles():
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 50)), "20m 1Gi")
    assert (spelled(row.recommended), "hpa-floor" in codes(row)) == ("550m 1Gi", True)
    again = plan_one(workload("550m 1Gi", autoscalers=hpa("cpu", "500m")), "20m 1Gi")
    assert plan_patch([again]) is None


def test_a_target_above_the_request_raises_nothing():
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 300)), "20m 1Gi")
    assert row.recommended == row.current


def test_sidecars_count_in_the_target_and_share_the_floor_by_use():
    setup = container("4 1Gi", "setup", role="init")
    web = workload(setup, MESH, "1500m 1Gi", autoscalers=hpa("cpu", 50))
    first, mesh, app = plan(web, "100m 1Gi", "20m 100Mi", "180m 1Gi").rows
    assert [row.recommended.requests.cpu for row in (first, mesh, app)] == [0.1, 0.11, 0.99]
    assert (first.conversions, mesh.conversions) == ((), app.conversions)
    assert app.conversions[0].average_value == 1


def test_a_container_target_ties_only_its_container():
    web = workload(MESH, "1 1Gi", autoscalers=hpa("cpu", 50, "app"))
    mesh, app = plan(web, "20m 100Mi", "20m 1Gi").rows
    assert (mesh.recommended.requests.cpu, mesh.conversions) == (0.02, ())
    assert (app.conversions[0].container, app.conversions[0].average_value) == ("app", 0.5)


def test_a_memory_target_is_converted_and_no_limit_comes_down_to_it():
    web = workload(
        "1 1000Mi - 2Gi", autoscalers=hpa("cpu", "1", None, Metric("memory", "Utilization", 60))
    )
    row = plan_one(web, "1 100Mi", limits="fit")
    assert spelled(row.recommended) == "1 660Mi - 2Gi"
    assert [(each.index, each.average_value) for each in row.conversions] == [(1, 600 * MI)]


def test_the_target_follows_the_live_pods_and_waits_for_a_rollout():
    resized, web = workload("2 1Gi"), workload("1 1Gi", autoscalers=hpa("cpu", 25))
    row = plan_one(structs.replace(web, pods=resized.pods), "100m 1Gi")
    assert row.conversions[0].average_value == 0.5
    row = plan_one(structs.replace(web, pods=web.pods + resized.pods), "100m 1Gi")
    assert (row.recommended, "during a rollout" in message(row, "hpa")) == (row.current, True)


def test_an_injected_sidecar_without_a_request_is_named_and_never_patched():
    web = workload("1 1Gi", container(name="mesh", injected=True), autoscalers=hpa())
    app, mesh = rows = plan(web, "100m 300Mi", "20m 50Mi").rows
    assert "container mesh of pod web-0 has no CPU request" in message(app, "hpa")
    assert (spelled(app.recommended), app.conversions, mesh.conversions) == ("1 300Mi", (), ())
    assert "mesh" not in str(plan_patch(rows).merge(placeholders=True))


@pytest.mark.parametrize(
    ("triggers", "why"),
    [
        (None, "`list` on scaledobjects"),
        ((Trigger(0, "cpu", None, "60", False),), "no single trigger"),
    ],
)
def test_keda_holds_the_request_unless_its_trigger_is_known(triggers, why):
    scaled = hpa(owner="ScaledObject/web", scaled_object="web", triggers=triggers)
    row = plan_one(workload("1 1Gi", autoscalers=scaled), Seen("100m 1Gi"))
    assert (row.recommended, why in message(row, "hpa")) == (row.current, True)
