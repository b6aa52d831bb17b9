"""A whole report: its order, its totals, and workloads that cannot be sized."""

import math

import pytest
from msgspec import structs

from tests.support.builders import (
    Seen,
    amounts,
    codes,
    kill,
    plan,
    report_of,
    steady,
    workload,
)
from trimtab.features.recommend.logic.report_data import most_urgent_first
from trimtab.features.recommend.logic.savings.totals import WorkloadRequests, totals
from trimtab.features.recommend.model.report import Totals
from trimtab.features.recommend.options import FORMATS
from trimtab.features.recommend.output import render


def test_the_order_is_by_urgency_then_by_what_all_replicas_waste():
    planned = [
        plan(workload("1 1Gi", name="fine"), "1 1Gi"),
        plan(workload("2 1Gi", name="one"), "1 1Gi"),
        plan(workload("1500m 1Gi", name="many", replicas=9), "1 1Gi"),
        plan(workload("100m 1Gi", name="starved"), "1 1Gi"),
        plan(workload("1 1Gi", name="killed"), Seen("1 1Gi", kills=[kill("1Gi")])),
    ]
    order = [row.workload for row in most_urgent_first(r for each in planned for r in each.rows)]
    assert order == ["killed", "starved", "many", "one", "fine"]


def test_totals_keep_what_is_freed_apart_from_what_is_added():
    planned = [plan(workload("2 1Gi", replicas=3), "1 2Gi"), plan(workload("1 4Gi"), "2 3Gi")]
    expected = Totals(*map(amounts, ("7 7Gi", "5 9Gi", "3 1Gi", "1 3Gi")))
    assert totals(list(map(WorkloadRequests.of, planned)), settings_known=True) == expected


def test_a_workload_that_cannot_be_sized_is_left_alone_and_the_rest_are_sized():
    odd = workload("4 4Gi", name="odd", kills=[structs.replace(kill(), limit=math.inf)])
    workloads = [odd, workload(name="no-containers"), workload("4 4Gi")]
    report = report_of(workloads, {"odd/app": [steady("1 1Gi")], "web/app": [steady("1 1Gi")]})
    web, failed = report.containers
    assert (web.workload, web.status) == ("web", "oversized")
    assert (failed.recommended, codes(failed)) == (failed.current, {"error"})
    assert "error" in codes(report)
    assert all("web" in render(report, format) for format in FORMATS)


@pytest.mark.parametrize(
    ("now", "used", "over", "passed"),
    [
        ("1 1Gi", "2 512Mi", "2 1Gi", "500m 1Gi"),
        ("1 1Gi", "500m 2Gi", "1 2Gi", "1 1Gi"),
        ("1 1Gi 1 -", "1 512Mi", "1 1Gi", "500m 1Gi"),
    ],
)
def test_a_row_is_starved_only_if_its_estimate_agrees(now, used, over, passed):
    assert plan(workload(now), Seen(over, used)).rows[0].status == "starved"
    assert plan(workload(now), Seen(passed, used)).rows[0].status != "starved"
