"""A diff judges a resize only by the usage that came after it."""

import msgspec
import numpy as np
import pytest
from msgspec import structs

from tests.features.diff.reports import THEN, as_first_released, diff, report, resized, uses
from tests.support.builders import NOW, kill, workload
from trimtab.base.resources import GI
from trimtab.base.times import DAY, HOUR, MINUTE, Span, parse_time
from trimtab.features.diff.model import Exceeded
from trimtab.features.recommend.logic.track_record import track_record
from trimtab.k8s.wire import convert, schema
from trimtab.sizing.estimates import Subject
from trimtab.usage.profile import MemoryDetail, Peaks, Profile, Throttling

WEB = workload("2 2Gi")
CHANGE = NOW - 4 * DAY
CUT = resized(WEB, "500m 1Gi", at=CHANGE)


def reports(after, *pods, before=WEB):
    return report([before], THEN, {"web": pods}), report([after], NOW, {"web": pods})


def test_usage_from_before_a_resize_in_place_does_not_count():
    result = diff(*reports(CUT, uses((CHANGE - 5 * MINUTE, "1 1500Mi"), (NOW, "300m 500Mi"))))
    (risk,) = result.risks
    assert risk.cpu == Exceeded(asked=0.05, low=0, high=0, verdict="held")
    assert risk.memory == Exceeded(asked=0.02, low=0, high=0, verdict="held")
    assert risk.hours == pytest.approx(96, abs=1)
    assert result.regressions == ()


def test_usage_of_the_pods_that_a_rollout_replaced_does_not_count():
    after = workload("500m 1Gi")
    after = structs.replace(after, pods=(structs.replace(after.pods[0], created=CHANGE),))
    old = uses((CHANGE + 5 * HOUR, "1 1500Mi"), pod="web-old")
    (risk,) = diff(*reports(after, old, uses((NOW, "300m 500Mi"), start=CHANGE))).risks
    assert (risk.cpu.high, risk.memory.high) == (0, 0)
    assert risk.hours == pytest.approx(91, abs=1.1)


def test_usage_from_before_the_earlier_report_never_counts():
    undated = resized(WEB, "500m 1Gi")
    (risk,) = diff(*reports(undated, uses((THEN - HOUR, "1 1500Mi"), (NOW, "300m 500Mi")))).risks
    assert (risk.cpu.high, risk.memory.high) == (0, 0)


def test_a_risk_that_came_true_is_measured_and_is_a_regression():
    result = diff(*reports(CUT, uses((NOW - DAY + HOUR, "300m 500Mi"), (NOW, "800m 1500Mi"))))
    (risk,) = result.risks
    assert (risk.cpu.low, risk.cpu.verdict) == (pytest.approx(23 / 96, abs=0.01), "exceeded")
    assert (risk.memory.low, risk.memory.verdict) == (0.25, "exceeded")
    assert [(each.code, each.resized) for each in result.regressions] == [("starved", True)]


def test_a_resize_of_minutes_ago_has_an_unknown_risk():
    after = resized(WEB, "500m 1Gi", at=NOW - MINUTE)
    result = diff(*reports(after, uses((NOW, "1 1500Mi"))))
    assert (result.risks[0].cpu, result.regressions) == (Exceeded(asked=0.05), ())


def test_the_risk_asked_is_the_workloads_own():
    careful = structs.replace(WEB, annotations={"trimtab.dev/cpu-risk": "1%"})
    (risk,) = diff(*reports(CUT, uses((NOW, "300m 500Mi")), before=careful)).risks
    assert risk.cpu.asked == 0.01


def test_without_a_track_record_only_the_maximum_bounds_the_risk():
    usage = uses((THEN, "1 500Mi"), (NOW, "300m 500Mi"))
    result = diff(*map(as_first_released, reports(workload("500m 1Gi"), usage)))
    (risk,) = result.risks
    assert (risk.cpu.verdict, risk.memory.verdict, result.regressions) == ("unknown", "held", ())


@pytest.mark.parametrize(
    ("days_ago", "expected"),
    [([8], []), ([8, 2], ["OOM-killed 1 time."]), ([1] * 7, ["OOM-killed at least 7 times."])],
)
def test_only_oom_kills_since_the_earlier_report_are_new(days_ago, expected):
    kills = [kill(ago=days * DAY, run=run) for run, days in enumerate(days_ago)]
    killed = workload("2 2Gi", kills=kills)
    result = diff(*reports(killed, uses((NOW, "1 1Gi")), before=killed))
    assert [each.message for each in result.regressions] == expected


@pytest.mark.parametrize(("hours_ago", "expected"), [(48, ["throttled"]), (240, [])])
def test_only_throttling_since_the_earlier_report_is_new(hours_ago, expected):
    before, after = reports(WEB, uses((NOW, "1 1Gi")))
    (row,) = after.containers
    hours = np.arange(24) + NOW // HOUR - hours_ago
    throttling = Throttling(hours, np.full(24, 36_000), np.full(24, 30_000))
    profile = Profile(startup=Profile().startup._replace(hours=hours), throttling=throttling)
    app = WEB.spec.containers[0]
    subject = Subject(WEB, app, Span(NOW - 14 * DAY, NOW + 1))
    record = structs.replace(
        row.track_record, throttled=track_record(subject, profile, app, None).throttled
    )
    after = structs.replace(after, containers=(structs.replace(row, track_record=record),))
    assert [each.code for each in diff(before, after).regressions] == expected


def test_a_resize_of_cpu_alone_is_dated_by_the_pods_managed_fields():
    owned = {"f:containers": {'k:{"name":"app"}': {"f:resources": {"f:requests": {"f:cpu": {}}}}}}
    entry = {"subresource": "resize", "time": "2023-11-10T00:00:00Z", "fieldsV1": {"f:spec": owned}}
    item = {
        "metadata": {"name": "web-0", "generation": 2, "managedFields": [entry]},
        "spec": {"containers": [{"name": "app"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    pod = convert.pod(msgspec.json.decode(msgspec.json.encode(item), type=schema.Pod))
    assert pod.resized_at == parse_time(entry["time"])


def test_page_cache_above_the_request_is_no_overrun():
    slots = np.arange(12) + (NOW - DAY) // (5 * MINUTE)
    profile = Profile(memory={"": Peaks(slots, np.full(12, 3.0 * GI))})
    app = WEB.spec.containers[0]

    def days(memory):
        subject = Subject(WEB, app, Span(NOW - 14 * DAY, NOW + 1), memory=memory)
        return set(track_record(subject, profile, app, None).memory_over) - {"-"}

    assert (days(MemoryDetail()), days(MemoryDetail(peak_without_cache=GI))) == ({"1"}, {"0"})
