"""Tests how much history it takes to lower a figure, from the samples to the report."""

import numpy as np
import pytest

from tests.support.builders import NOW, codes, container, message, report_of, steady, workload
from trimtab.base.times import DAY, HOUR, MINUTE

SMALL = "100m 100Mi"


def sized(pods, web=None, **options):
    report = report_of([web or workload("4 4Gi")], {"web/app": pods}, **options)
    return next(row for row in report.containers if row.container == "app")


def lowered(row):
    return [r for r in ("cpu", "memory") if row.recommended.requests[r] < row.current.requests[r]]


@pytest.mark.parametrize("strategy", ["trimtab", "crane", "vpa", "krr"])
def test_three_hours_lower_nothing_two_days_half_and_a_week_all(strategy):
    thin = sized([steady(SMALL, 3 * HOUR)], strategy=strategy)
    assert (lowered(thin), thin.provisional, thin.status) == ([], True, "unknown")
    assert "Only 3h of history; 1d is needed" in message(thin, "thin-history")
    days = sized([steady(SMALL)], strategy=strategy)
    assert (lowered(days), days.provisional) == (["cpu", "memory"], True)
    assert days.recommended.requests.cpu >= 2
    enough = sized([steady(SMALL, 7 * DAY)], strategy=strategy)
    assert enough.recommended.requests.cpu < 0.3
    assert (lowered(enough), enough.provisional) == (["cpu", "memory"], False)


def test_thin_history_still_raises():
    assert sized([steady("8 100Mi", HOUR)]).recommended.requests.cpu >= 8


def test_many_pods_do_not_add_up_to_a_longer_history():
    assert lowered(sized([steady(SMALL, HOUR, pod=f"web-{n}") for n in range(30)])) == []


def test_a_gap_is_not_history():
    pods = [steady(SMALL, HOUR, end=NOW - 9 * DAY, pod="old"), steady(SMALL, HOUR)]
    assert lowered(sized(pods)) == []


def test_history_that_ended_days_ago_lowers_nothing():
    row = sized([steady(SMALL, end=NOW - 3 * DAY)])
    assert (lowered(row), "stale-history" in codes(row)) == ([], True)


def test_one_thin_resource_holds_both_unless_it_is_not_managed():
    pods = [steady("100m -")._replace(memory=steady(SMALL, HOUR).memory)]
    assert lowered(sized(pods)) == []
    assert lowered(sized(pods, resource="cpu")) == ["cpu"]


@pytest.mark.parametrize(
    "web",
    [
        workload("4 4Gi", kind="CronJob", batch=True, replicas=0),
        workload(container("4 4Gi", role="init"), container(name="main")),
    ],
)
def test_what_runs_now_and_then_needs_several_runs_over_a_day(web):
    def runs(count, apart):
        ends = NOW - apart * np.arange(count)
        return [steady(SMALL, 4 * MINUTE, end=end, pod=f"run-{end}") for end in ends]

    assert lowered(sized(runs(12, DAY), web)) == ["cpu", "memory"]
    assert lowered(sized(runs(3, DAY), web)) == []
    assert lowered(sized(runs(12, 10 * MINUTE), web)) == []
