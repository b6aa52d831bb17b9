"""A Profile keeps start-up, the busiest pod and throttling apart."""

import numpy as np
import pytest

from tests.support.history import END, PERIODS, container, counter, scrapes
from tests.support.profiles import profile_of
from trimtab.base.times import HOUR, MINUTE, SECOND
from trimtab.usage.profile import BUCKET_CORES, bucket_of

START = END - 2 * HOUR
TIMES = scrapes(START, END, offset=30 * SECOND)
SPIKE = np.where(TIMES < START + 3 * MINUTE, 2.0, 0.02)


def samples(histograms):
    return np.repeat(BUCKET_CORES[histograms.buckets], histograms.counts)


def close(values):
    return pytest.approx(values, rel=0.01)


def test_a_bucket_is_within_one_percent_or_a_millicore():
    cores = np.append(0, np.geomspace(1e-6, 1024, 20_000))
    assert BUCKET_CORES[bucket_of(cores)] == pytest.approx(cores, rel=0.01, abs=1e-3)


def test_start_up_is_kept_apart_but_still_pooled():
    seconds = counter(TIMES, SPIKE, first=90)
    profile = profile_of(container("shop", "jvm", TIMES, seconds=seconds, started=START))
    assert samples(profile.startup) == close([0.02] * 3 + [2] * 2 + [3])
    assert samples(profile.busiest) == close([0.02] * 114)
    assert sorted(samples(profile.pooled)) == close([0.02] * 117 + [2] * 2)
    assert profile.busiest.peaks == close([0.02, 0.02])
    assert np.isnan(profile.load.top[0])
    assert profile.load.top[1:] == close(0.02)
    assert profile.load.cores[0] == close(1.01)


def test_an_unknown_start_is_no_start_up():
    profile = profile_of(container("shop", "jvm", TIMES, cores=SPIKE))
    assert not len(profile.startup.hours)
    assert profile.busiest.peaks.max() == close(2)


@pytest.mark.parametrize("count", [1, 4])
def test_a_short_job_is_all_start_up(count):
    seconds = counter(TIMES[:count], 1, first=30)
    profile = profile_of(container("shop", "job", TIMES[:count], seconds=seconds, started=START))
    assert samples(profile.startup) == close([1] * count)
    assert (len(profile.busiest.hours), profile.empty) == (0, False)


def test_a_hot_leader_is_not_hidden_by_idle_or_starting_replicas():
    series = container("shop", "leader", TIMES, cores=0.1)
    series += container("shop", "new", TIMES, cores=SPIKE * 2, started=START)
    for number in range(20):
        series += container("shop", f"idle-{number}", TIMES, cores=0.01)
    profile = profile_of(series)
    assert samples(profile.busiest) == close([0.1] * 119)
    assert profile.load.top == close(0.1)
    assert np.median(samples(profile.pooled)) == close(0.01)


def test_each_hour_has_its_most_throttled_pod():
    early = TIMES < START + HOUR
    series = container("shop", "a", TIMES, cores=1, throttled=np.where(early, 0.5, 0.1))
    series += container("shop", "b", TIMES, cores=1, throttled=0.2)
    series += container("shop", "b", TIMES + 9, cores=1, throttled=0.2, labels={"job": "other"})
    series += container("shop", "brief", TIMES[70:73], cores=1, throttled=1)
    assert [column.tolist() for column in profile_of(series).throttling] == [
        [START // HOUR, START // HOUR + 1],
        [35_400, 36_000],
        [17_700, 7_200],
    ]


def test_throttling_is_empty_where_it_is_slight_or_unknown():
    slight = container("shop", "a", TIMES, cores=1, throttled=0.0005)
    half = [s for s in container("shop", "b", TIMES, cores=1, throttled=0.5) if s[0] != PERIODS]
    assert not len(profile_of(slight + half).throttling.hours)
