"""Where the requests that an HPA divides by are not known, no target is converted."""

from msgspec import structs

from tests.support.builders import hpa, message, plan_one, surroundings, workload


def test_a_workload_without_pods_may_have_a_sidecar_that_only_pods_show():
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 50), pods=()), "100m 1Gi")
    assert (row.recommended, row.conversions) == (row.current, ())
    assert "no pod is running" in message(row, "hpa")
    row = plan_one(workload("1 1Gi", autoscalers=hpa("cpu", 50, "app"), pods=()), "100m 1Gi")
    assert row.conversions[0].average_value == 0.5


def test_an_hpa_on_an_operators_resource_may_measure_another_of_its_workloads():
    helper = workload("200m 1Gi", autoscalers=hpa("cpu", 50), target=None)
    assert plan_one(helper, "20m 1Gi").conversions
    around = surroundings(helper, structs.replace(helper, name="main"))
    row = plan_one(helper, "20m 1Gi", around=around)
    assert (row.recommended, row.conversions) == (row.current, ())
    assert "other workloads" in message(row, "hpa")
