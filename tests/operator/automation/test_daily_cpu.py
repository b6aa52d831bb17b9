"""Tests that pods under hourly CPU get the daily figure back, however automation ends."""

import pytest
from msgspec.structs import replace

from tests.operator.automation.fake_cluster import FakeCluster
from tests.support.builders import hpa
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.model import Outcome
from trimtab.k8s.annotations import OPT_OUT
from trimtab.k8s.workloads import SharedMetadata


@pytest.fixture
def at_night(monkeypatch):
    """A cluster whose pod is at 103m, and whose guard then lets only give-back steps through."""
    cluster = FakeCluster(monkeypatch, template="2 1Gi", hourlyCpu=True)
    cluster.sizing_pass("1500m 1Gi", hourly=0.1)
    for _ in range(3):
        cluster.run(3 * MINUTE)
    assert cluster.world.sizes == ["103m 1Gi"]
    cluster.outcome = Outcome.RATE_CAP
    return cluster


def _annotate(cluster, annotations):
    cluster.world.template = replace(cluster.world.template, annotations=annotations)


WAYS_OUT = {
    "opt-out": lambda c: _annotate(c, {OPT_OUT: "true"}),
    "pod's opt-out": lambda c: c.world.change(
        metadata=SharedMetadata("shop", annotations={OPT_OUT: "true"})
    ),
    "bad annotation": lambda c: _annotate(c, {"trimtab.dev/cpu-risk": "much"}),
    "Ignore": lambda c: c.set_policy(mode="Ignore"),
    "invalid policy": lambda c: c.set_policy(mode="InPlace", cpuRisk="much"),
    "invalid cluster policy": lambda c: c.set_policy(
        {"guard": {"coolDown": "much"}}, mode="InPlace", automation={"hourlyCpu": True}
    ),
    "protected": lambda c: c.set_policy(
        {"guard": {"protect": ["team-0"]}}, mode="InPlace", automation={"hourlyCpu": True}
    ),
    "not allowed": lambda c: c.set_policy(None, [], mode="InPlace", automation={"hourlyCpu": True}),
    "vpa": lambda c: c.vpas.update(rival=c.world.template.key),
    "vpas unreadable": lambda c: setattr(c.context, "vpas_known", False),
    "pause": lambda c: setattr(c, "paused", True),
}


@pytest.mark.parametrize("way", WAYS_OUT)
@pytest.mark.parametrize("crashes", [False, True])
def test_every_way_out_gives_the_daily_figure_back(at_night, way, crashes):
    if crashes:
        at_night.change_leader()
    WAYS_OUT[way](at_night)
    at_night.run(MINUTE)
    assert at_night.world.sizes == ["1500m 1Gi"]
    assert not any(each.hourly for each in at_night.queue.statuses().values())


def test_a_pause_holds_the_daily_figure_and_hourly_cpu_resumes_after_it(at_night):
    at_night.paused = True
    at_night.run(MINUTE)
    at_night.sizing_pass("3 1Gi", after=MINUTE, hourly=2.5)
    assert at_night.world.sizes == ["1500m 1Gi"]
    at_night.paused, at_night.outcome = False, Outcome.DONE
    for _ in range(2):
        at_night.sizing_pass("1500m 1Gi", after=31 * MINUTE, hourly=0.1)
    assert at_night.world.sizes == ["103m 1Gi"]


def test_no_cap_delays_a_morning_rise(at_night):
    at_night.sizing_pass("1500m 1Gi", after=MINUTE, hourly=1)
    assert at_night.world.sizes == ["1030m 1Gi"]


def test_a_cap_delays_the_part_of_a_rise_that_is_above_the_daily_figure(at_night):
    at_night.sizing_pass("1500m 1Gi", after=MINUTE, hourly=2.5)
    at_night.run(MINUTE)
    assert at_night.world.sizes == ["1500m 1Gi"]
    at_night.outcome = Outcome.DONE
    at_night.run(3 * MINUTE)
    assert at_night.world.sizes == ["2575m 1Gi"]


def test_a_pause_does_not_let_a_delayed_rise_pass_the_daily_figure(at_night):
    at_night.sizing_pass("1500m 1Gi", after=MINUTE, hourly=2.5)
    at_night.change_leader()
    at_night.paused = True
    at_night.run(MINUTE)
    assert at_night.world.sizes == ["1500m 1Gi"]


def test_a_rise_that_was_stored_but_never_made_is_still_given_back(at_night):
    at_night.give_back_outcome = Outcome.UNREACHABLE
    at_night.sizing_pass("1500m 1Gi", after=MINUTE, hourly=1.5)
    at_night.change_leader()
    at_night.set_policy()
    at_night.give_back_outcome = Outcome.REJECTED
    at_night.run(MINUTE)
    assert [each.stands_back.code for each in at_night.queue.statuses().values()] == [
        "daily-cpu-refused"
    ]
    at_night.give_back_outcome = Outcome.DONE
    at_night.run(MINUTE)
    assert (at_night.world.sizes, at_night.stored["team-0"]) == (["1500m 1Gi"], b"")


def test_under_a_new_hpa_the_way_out_gives_the_templates_request(at_night):
    at_night.world.template = replace(at_night.world.template, autoscalers=hpa("cpu"))
    at_night.set_policy()
    at_night.run(MINUTE)
    assert at_night.world.sizes == ["2 1Gi"]
