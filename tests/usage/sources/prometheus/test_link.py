"""A slow link is told from a fast one, a busy client and a slow backend."""

import pytest

from trimtab.usage.sources.prometheus.link import INTERVAL_SECONDS, Interval, is_slow_link


def at(megabits, seconds=INTERVAL_SECONDS, cpu=0.002):
    return Interval(seconds, cpu, int(megabits * 1e6 / 8 * seconds))


@pytest.mark.parametrize(
    "intervals",
    [
        pytest.param([at(50)] * 8, id="50 Mbit/s"),
        pytest.param([at(2)] * 8, id="2 Mbit/s"),
        pytest.param([at(0), *[at(50)] * 12, at(0)], id="a lost packet"),
        pytest.param([at(1, seconds=0.5), at(500), *[at(50)] * 2] * 4, id="a client busy at times"),
    ],
)
def test_a_steady_trickle_from_afar_is_a_slow_link(intervals):
    assert is_slow_link(0.04, intervals)


@pytest.mark.parametrize(
    ("round_trip", "intervals"),
    [
        pytest.param(0.04, [at(1000)] * 20, id="a distant but fast link"),
        pytest.param(0.001, [at(50)] * 20, id="a slow backend nearby"),
        pytest.param(0.04, [at(0), at(0), at(50)] * 9, id="a distant backend that pauses"),
        pytest.param(0.04, [at(50, cpu=0.05)] * 20, id="a client that compiles"),
        pytest.param(0.04, [at(50, seconds=0.2)] * 20, id="a client that is starved of CPU"),
        pytest.param(0.04, [at(50)] * 3, id="too little to tell"),
    ],
)
def test_nothing_else_is(round_trip, intervals):
    assert not is_slow_link(round_trip, intervals)
