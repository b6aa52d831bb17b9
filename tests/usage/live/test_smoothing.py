import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.vectors import load_vectors
from trimtab.base.times import SECOND
from trimtab.usage.live.averages import STEP, Averages
from trimtab.usage.live.model import EXPIRY, ObjectIdentity, Reading

VECTORS = load_vectors("ewma")
NODE = {"n": ObjectIdentity("uid")}


def after(readings, objects=NODE, averages=None):
    averages = averages or Averages()
    for reading in readings:
        averages = averages.updated(objects, {"n": reading})
    return averages


def last(values, step=STEP):
    """The values are both millicores and bytes."""
    readings = [Reading(n * step, value / 1000, value) for n, value in enumerate(values)]
    return after(readings).usage("n", readings[-1].time)


@pytest.mark.parametrize("case", VECTORS["series"])
def test_the_vectors_differ_only_by_the_rounding_of_each_step(case):
    rounded = 0.0  # the most that the original's roundings can add up to
    for count, expected in enumerate(case["expect"], 1):
        rounded = rounded * 0.9 + 0.5
        usage = last([case["start"], *case["values"][:count]])
        assert usage.cpu * 1000 == pytest.approx(expected, abs=rounded + 0.001)
        assert abs(usage.memory - usage.cpu * 1000) <= 0.501


@pytest.mark.parametrize("case", VECTORS["stalls"])
def test_it_reaches_the_value_that_the_original_stalls_short_of(case):
    usage = last([case["start"], *[case["constant"]] * 250])
    assert usage.memory == case["constant"] != case["settlesAt"]


@given(st.lists(st.tuples(st.integers(0, 10**9), st.integers(1, 5)), min_size=1, max_size=20))
def test_polling_the_same_reading_again_changes_nothing(polls):
    readings = [Reading(n * 15 * SECOND, 1.0, value) for n, (value, _) in enumerate(polls)]
    repeated = [r for r, (_, times) in zip(readings, polls, strict=True) for _ in range(times)]
    now = readings[-1].time
    assert after(repeated).usage("n", now) == after(readings).usage("n", now)


@pytest.mark.parametrize("step", [1, 5, 15, 60])
def test_a_minute_weighs_the_same_at_any_rate_of_readings(step):
    assert last([10**6] + [0] * (60 // step), step * SECOND).memory == round(10**6 * 0.9**12)


def test_a_node_that_goes_is_dropped_and_its_namesake_starts_afresh():
    old = after([Reading(0, 8.0, 800)])
    assert list(old.updated({}, {"n": Reading(STEP, 8.0, 800)})) == []
    namesake = {"n": ObjectIdentity("other", created=2 * STEP)}
    waiting = after([Reading(STEP, 8.0, 800)], namesake, old)
    assert waiting.usage("n", 2 * STEP) is None
    assert after([Reading(3 * STEP, 1.0, 100)], namesake, old).usage("n", 3 * STEP).cpu == 1


def test_a_reading_expires_and_the_next_one_owes_it_nothing():
    averages = after([Reading(0, 8.0, 800)]).updated(NODE, {})
    fresh, stale = averages.usage("n", EXPIRY), averages.usage("n", EXPIRY + 1)
    assert (fresh.cpu, fresh.stale) == (8, False)
    assert (stale.cpu, stale.memory, stale.stale, stale.time) == (None, None, True, fresh.time)
    assert after([Reading(EXPIRY + 1, 1.0, 100)], NODE, averages).usage("n", EXPIRY).cpu == 1


def test_a_missing_resource_is_unknown_and_drags_nothing_down():
    averages = after([Reading(0, 1.0, 100), Reading(STEP, None, 100)])
    assert (averages.usage("n", STEP).cpu, averages.usage("n", STEP).memory) == (None, 100)
    assert after([Reading(2 * STEP, 1.0, 100)], NODE, averages).usage("n", STEP).cpu == 1


def test_a_clock_that_was_far_ahead_does_not_freeze_the_average():
    ahead = after([Reading(10 * EXPIRY, 8.0, 800)])
    assert ahead.usage("n", 0).stale
    assert after([Reading(0, 1.0, 100)], NODE, ahead).usage("n", 0).cpu == 1
