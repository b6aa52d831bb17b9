"""Tests the steps from an estimate to one container's requests, limits and status."""

import pytest

from tests.support.builders import (
    Seen,
    codes,
    hpa,
    kill,
    message,
    plan,
    plan_one,
    spelled,
    surroundings,
    workload,
)

FIT, KEEP = {"limits": "fit"}, {"limits": "keep"}
GUARANTEED = "2 2Gi 2 2Gi"


@pytest.mark.parametrize(
    ("now", "seen", "options", "then", "status", "code"),
    [
        ("1 1Gi 2 2Gi", "200m 300Mi", {}, "200m 300Mi 2 2Gi", "oversized", None),
        ("1 1Gi", "1200m 1Gi", {}, "1200m 1Gi", "undersized", None),
        ("1 1Gi", "2 1Gi", {}, "2 1Gi", "starved", "starved"),
        ("1 1Gi", "950m 1100Mi", {}, "1 1Gi", "ok", "small-change"),
        ("1 1Gi", "950m 1Gi", {"min_change": "0"}, "950m 1Gi", "oversized", None),
        ("1 1Gi", Seen("1 500Mi", "1 1030Mi"), {}, "1 1030Mi", "undersized", "memory-peak"),
        ("1 1Gi", "1m 1Mi", {}, "10m 32Mi", "oversized", "minimum"),
        ("1 1Gi", "1200m 1Gi", {"max_cpu": "1100m"}, "1100m 1Gi", "undersized", "maximum"),
        ("- -", "100m 100M", {}, "100m 96Mi", "unset", "best-effort"),
        ("0 0", "100m 100Mi", {}, "100m 100Mi", "unset", "best-effort"),
        ("1 1Gi", "- -", {}, "1 1Gi", "unknown", "no-data"),
        ("1 1Gi", "200m -", {}, "200m 1Gi", "oversized", "no-data"),
        # Limits
        ("- - - 1Gi", "100m 300Mi", {}, "100m 300Mi - 1Gi", "unset", None),
        ("1 512Mi - 512Mi", "1 600Mi", {}, "1 600Mi - 600Mi", "undersized", "limit-raised"),
        ("1 256Mi - 512Mi", "1 600Mi", KEEP, "1 512Mi - 512Mi", "starved", "limit-binding"),
        ("1 500Mi - 512Mi", "1 600Mi", KEEP, "1 500Mi - 512Mi", "undersized", "limit-binding"),
        ("1 1Gi 2 4Gi", "1 1Gi", FIT, "1 1Gi 2 1Gi", "oversized", "limit-lowered"),
        ("1 1Gi 2 2Gi", "200m 4Gi", {"resource": "cpu"}, "200m 1Gi 2 2Gi", "oversized", None),
        ("1 - - 0", "1 300Mi", {}, "1 0 - 0", "unset", "limit-binding"),
        ("1 1Gi 1 -", Seen("1 1Gi", "1 1000Mi"), {}, "1 1Gi 1 -", "starved", "at-cpu-limit"),
        ("1 1Gi 1 -", Seen("1 1Gi", "1 1000Mi"), {"resource": "memory"}, "1 1Gi 1 -", "ok", None),
        ("1 1Gi 1 2Gi", "1 2Gi", {}, "1 2Gi 1 2Gi", "starved", "qos-change"),
        # Guaranteed pods
        (GUARANTEED, "200m 400Mi", {}, GUARANTEED, "oversized", "guaranteed"),
        ("- - 2 2Gi", "200m 400Mi", {}, GUARANTEED, "oversized", "guaranteed"),
        (GUARANTEED, "200m 400Mi", FIT, "1 400Mi 1 400Mi", "oversized", "limit-lowered"),
        (GUARANTEED, "2300m 2Gi", {}, "3 2Gi 3 2Gi", "undersized", "limit-raised"),
        (GUARANTEED, "2300m 2Gi", {"max_cpu": "2500m"}, GUARANTEED, "undersized", "maximum"),
        (GUARANTEED, "1 1Gi", {"allow_qos_change": True}, "1 1Gi 2 2Gi", "oversized", "qos-change"),
        # Specifications
        ("4 8Gi", "600m 3Gi", {"specification": "default"}, "1 4Gi", "oversized", "specification"),
        (
            "4 8Gi",
            "2 1Gi",
            {"specification": "1c1g"},
            "2 1Gi",
            "oversized",
            "no-specification-fits",
        ),
    ],
)
def test_sizes(now, seen, options, then, status, code):
    row = plan_one(now, seen, **options)
    assert (spelled(row.recommended), row.status) == (then, status)
    assert code is None or code in codes(row)


def test_a_specification_above_the_maximum_is_not_taken():
    row = plan_one("1 1Gi", "2500m 1Gi", specification="default", max_cpu="3")
    assert spelled(row.recommended) == "2500m 1Gi"


@pytest.mark.parametrize("now", ["1 256Mi - 512Mi", "1 512Mi 1 512Mi"])
def test_a_raised_memory_limit_has_headroom_above_the_peak(now):
    row = plan_one(now, Seen("1 500Mi", "500m 800Mi"))
    assert row.recommended.limits.memory == 920 * 2**20


def test_a_raised_memory_limit_clears_an_oom_kill_that_sets_no_floor():
    row = plan_one("1 256Mi - 256Mi", Seen("1 300Mi", kills=[kill("1000Mi")]), oom_protection=False)
    assert spelled(row.recommended) == "1 300Mi - 1150Mi"


def test_a_starved_row_says_what_it_uses():
    assert "800m, above its request of 100m" in message(plan_one("100m 1Gi", "1 1Gi"), "starved")


@pytest.mark.parametrize(("cpu", "status"), [("200m", "oversized"), ("1200m", "undersized")])
def test_a_request_that_an_hpa_scales_on_stays_and_its_status_is_still_told(cpu, status):
    scaled = workload("1 1Gi", autoscalers=hpa("cpu", owner="Kafka/web"))
    row = plan_one(scaled, f"{cpu} 1Gi")
    assert (spelled(row.recommended), row.status) == ("1 1Gi", status)
    assert cpu in message(row, "hpa")


def test_a_first_request_warns_that_it_may_make_an_hpa_scale():
    scaled = workload("- 1Gi", autoscalers=hpa("cpu", owner="Kafka/web"))
    assert "hpa-starts" in codes(plan_one(scaled, "200m 1Gi"))


def test_requests_stay_where_hpas_could_not_be_listed():
    web = workload("1 1Gi")
    (row,) = plan(web, "200m 300Mi", around=surroundings(web, autoscalers_known=False)).rows
    assert row.recommended == row.current
