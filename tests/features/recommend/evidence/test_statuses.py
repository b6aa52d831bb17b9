"""A row's status and notes agree with its figures."""

import pytest

import trimtab
from tests.support.builders import codes, container, message, plan, plan_one, workload


@pytest.mark.parametrize("estimate", ["100m 1200Mi", "1150m 100Mi"])
def test_a_row_that_raises_a_request_is_not_oversized(estimate):
    assert plan_one("1 1Gi", estimate).status == "undersized"


def test_a_cut_of_an_init_container_says_why_it_frees_nothing():
    web = workload(container("500m 256Mi", "setup", role="init"), "1 1Gi")
    setup, _ = plan(web, "100m 64Mi", "1 1Gi").rows
    assert (setup.status, setup.recommended.requests.cpu) == ("oversized", 0.1)
    assert "frees no CPU or memory" in message(setup, "no-saving")


def test_a_cut_of_a_workload_without_pods_says_so():
    assert "no pods" in message(plan_one(workload("1 1Gi", replicas=0), "100m 64Mi"), "no-saving")
    assert "no-saving" not in codes(plan_one("1 1Gi", "100m 64Mi"))


@pytest.mark.lab
def test_every_row_of_the_fleet_agrees_with_its_status(fleet):
    window = {"history": f"{fleet.truth['days']}d", "at": fleet.truth["end"], "min_history": "1d"}
    report = trimtab.recommend(kubeconfig=fleet.kubeconfig, prometheus=fleet.prometheus, **window)
    oversized = [row for row in report.containers if row.status == "oversized"]
    assert len(oversized) > 10
    for row in oversized:
        old, new = row.current.requests, row.recommended.requests
        assert new.cpu <= old.cpu and new.memory <= old.memory, row
        assert new != old or codes(row) & {"guaranteed", "hpa", "hpa-floor", "partial-week"}, row
