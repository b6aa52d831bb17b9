"""A Profile is the same however its history was split, which is what makes the cache exact."""

import numpy as np
import pytest

from tests.support.profiles import WINDOW, assert_same, messy_series, profile_of
from trimtab.base.times import HOUR, Span
from trimtab.usage.profile import Profile

HOURS = [Span(start, start + HOUR) for start in range(*WINDOW, HOUR)]


@pytest.mark.parametrize("seed", range(60))
def test_hours_read_alone_equal_the_hours_of_one_reading(seed):
    series = messy_series(seed)
    whole = profile_of(series)
    parts = [profile_of(series, hour) for hour in HOURS]
    for hour, part in zip(HOURS, parts, strict=True):
        assert_same(whole.cut(hour), part)
    assert_same(Profile.join(parts), whole)


@pytest.mark.parametrize("seed", range(10))
def test_the_order_in_which_series_arrive_does_not_matter(seed):
    series = messy_series(seed)
    shuffled = [series[at] for at in np.random.default_rng(seed).permutation(len(series))]
    assert_same(profile_of(shuffled), profile_of(series))


def test_the_messy_series_fill_every_part_of_a_profile():
    profile = Profile.join([profile_of(messy_series(seed)) for seed in range(3)])
    for hours in (profile.busiest.hours, profile.startup.hours, profile.throttling.hours):
        assert len(hours) > 5
    assert len(profile.duplicated) > 5
    assert 0 < np.isnan(profile.load.top).sum() < len(profile.load.top)
