"""When the loop wakes, what it costs at rest, and what a new leader or a changed Policy finds."""

import asyncio
from functools import partial

import pytest

from tests.operator.automation.fleet import Played
from trimtab.base.resources import MI, Amounts
from trimtab.base.times import HOUR, MINUTE
from trimtab.cluster.guard.plan import Outcome


@pytest.fixture
def play(monkeypatch):
    return partial(Played, monkeypatch)


def settled(played, *seen, **more):
    played.see(*seen, **more)
    for _ in range(3):
        played.run(3 * MINUTE)
    return played


def test_at_rest_a_pass_reads_and_writes_nothing_and_nor_does_a_window_that_opens(play):
    played = settled(play(3, windows=[{"start": "22:00", "end": "22:30"}]), "200m 300Mi")
    assert played.run(MINUTE) == {}
    assert played.see("205m 305Mi", after=15 * MINUTE) == {"turns": 3}
    assert played.run(23 * HOUR + 30 * MINUTE) == {"turns": 3}


def test_an_edit_of_another_policy_gives_it_no_turn(play):
    played = settled(play(), "200m 300Mi")
    played.rule(mode="InPlace", automation={})  # any edit has all of them read anew
    assert played.run() == {}


def test_hourly_pods_get_the_daily_figure_though_no_pass_comes(play):
    played = settled(play(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    assert played.world.sizes == ["103m 1Gi"]
    played.run(HOUR)
    assert played.world.sizes == ["600m 1Gi"]


@pytest.mark.parametrize(
    "policy",
    [
        {},
        {"mode": "AtCreation"},
        {"mode": "InPlace", "automation": {"windows": [{"start": "09:00", "end": "10:00"}]}},
        {"mode": "InPlace", "automation": {"hourlyCpu": True}, "resources": ["memory"]},
    ],
)
def test_pods_get_the_daily_figure_when_the_hourly_mode_ends_once_any_pause_is_over(play, policy):
    played = settled(play(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    played.rule(**policy)
    played.outcome = Outcome.PAUSED
    played.run()
    played.take_over()
    played.run()
    played.outcome = Outcome.DONE
    assert (played.run(MINUTE)["steps"], played.world.sizes) == (1, ["600m 1Gi"])
    assert bool(played.stored["team-0"]) == bool(policy)


def test_turning_the_daily_mode_off_reads_and_changes_no_pod(play):
    played = settled(play(), "600m 1Gi")
    played.rule()
    assert played.run() == {"turns": 1, "writes": 1}


@pytest.mark.parametrize(
    ("then", "after", "size"),
    [(None, MINUTE, "1 1Gi"), (None, 20 * MINUTE, "100m 1Gi"), ("300m 1Gi", MINUTE, "300m 1Gi")],
)
def test_a_new_leader_watches_a_recent_reduction_and_no_other_change(play, then, after, size):
    played = play()
    played.see("100m 1Gi")
    if then:
        played.see(then, after=HOUR)
    played.take_over()
    for restarts in (1, 2):
        played.world.change(0, {"restarts": restarts, "failed": played.now + after}, ready=False)
        played.run(after)
    assert played.world.sizes == [size]


def test_a_new_leader_without_history_answers_a_kill_and_changes_nothing_else(play):
    played = settled(play(template="1 64Mi - 64Mi"), "100m 10Mi", startup=2)
    played.world.outlooks = {}
    played.take_over()
    assert played.run(MINUTE) == {"turns": 1}
    played.world.now = played.now
    played.world.kill()
    played.run(MINUTE)
    assert played.world.sizes == ["100m 164Mi - 164Mi"]
    assert [each.containers[0].startup_cpu for each in played.fleet.statuses()] == [2]


def test_a_new_leader_gives_hourly_pods_the_daily_figure_if_no_history_comes(play):
    played = settled(play(hourlyCpu=True), "600m 1Gi", hourly=0.1)
    played.world.outlooks = {}
    played.take_over()
    assert played.run(29 * MINUTE) == {"turns": 1}
    played.run(MINUTE)
    assert played.world.sizes == ["600m 1Gi"]


def test_a_new_leader_does_not_answer_a_kill_again(play):
    played = settled(play(template="100m 64Mi - 64Mi"), "100m 10Mi")
    played.world.now = played.now
    played.world.kill()
    assert played.run(MINUTE)["steps"] == 1
    played.take_over()
    played.world.spawn()  # while the webhook is down
    played.run(MINUTE)
    assert played.world.sizes == ["100m 164Mi - 164Mi"] * 2
    assert [each.counts.oom_kills for each in played.fleet.statuses()] == [1]


def test_those_that_wait_for_the_cap_are_not_all_read_whenever_it_may_have_room(play):
    played = play(20)
    played.outcome = Outcome.RATE_CAP
    played.see("200m 300Mi")
    assert played.run(MINUTE)["reads"] == 1
    played.outcome = Outcome.DONE
    assert played.run(MINUTE)["steps"] == 20


def test_pods_that_churn_elsewhere_do_not_hold_up_an_increase_for_ever(play):
    played = settled(play(2), "200m 300Mi")
    quiet, churning = played.worlds.values()
    quiet.outlooks = {"app": quiet.outlooks["app"]._replace(daily=Amounts(2, 300 * MI))}
    for turn in range(4):
        churning.change(ready=bool(turn % 2))
        played.fleet.notice(played.worlds)
        asyncio.run(played.fleet.take_turn())
    assert quiet.sizes == ["2 300Mi"]
