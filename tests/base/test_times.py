import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.base.errors import InputError
from trimtab.base.times import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Span,
    format_duration,
    format_time,
    parse_duration,
    parse_time,
    to_datetime,
    to_millis,
)

MOMENT = 1_700_000_000 * SECOND


@pytest.mark.parametrize(
    ("text", "duration"),
    [
        ("0", 0),
        ("14d", 14 * DAY),
        ("1h30m", 90 * MINUTE),
        ("1.5h", 90 * MINUTE),
        ("1m500ms", 60_500),
        ("2w", 14 * DAY),
        ("1y", 365 * DAY),
        ("3000us", 3),
        ("3000\u00b5s", 3),
    ],
)
def test_durations_read_as_prometheus_and_go_write_them(text, duration):
    assert parse_duration(text) == duration


@pytest.mark.parametrize("text", ["", "14", "d", "-1h", "1h30", "1 h", "1M", "1,5h", "1.2.3h"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(InputError, match="not a duration"):
        parse_duration(text)


def test_an_absurd_duration_is_refused():
    with pytest.raises(InputError, match="over 100 years"):
        parse_duration("101y")


@given(st.integers(0, 100 * 365 * DAY))
def test_a_printed_duration_reads_back_the_same(duration):
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize(
    ("duration", "text"),
    [
        (0, "0s"),
        (DAY + 2 * HOUR + MINUTE, "1d2h"),
        (DAY + MINUTE, "1d"),
        (90 * SECOND, "1m30s"),
        (48_348, "48s"),
        (348, "348ms"),
    ],
)
def test_two_terms_keep_the_two_largest_units(duration, text):
    assert format_duration(duration, terms=2) == text


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("1700000000", MOMENT),
        ("1700000000.25", MOMENT + 250),
        ("2023-11-14T22:13:20Z", MOMENT),
        ("2023-11-14t22:13:20z", MOMENT),
        ("2023-11-14 23:13:20+01:00", MOMENT),
        ("2023-11-14T22:13:20.123456789Z", MOMENT + 123),
    ],
)
def test_times_are_rfc_3339_or_unix_seconds(text, time):
    assert parse_time(text) == time


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yesterday", "not a time"),
        ("2023-02-30T00:00:00Z", "not a time"),
        ("2023-11-14T22:13:20", "no time zone"),
        ("1700000000000", "in seconds"),
        ("0001-01-01T00:00:00+01:00", "between 1970"),
    ],
)
def test_a_wrong_or_ambiguous_time_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_time(text)


@given(st.integers(0, 2**32 * SECOND))
def test_a_time_survives_conversion_and_printing_drops_only_its_milliseconds(time):
    assert to_millis(to_datetime(time)) == time
    assert parse_time(format_time(time)) == time - time % SECOND


def test_a_span_holds_its_start_but_not_its_end():
    assert [Span(5, 7).holds(time) for time in (4, 5, 6, 7)] == [False, True, True, False]


def test_spans_meet_in_their_overlap_which_may_be_empty():
    assert Span(0, 10).within(Span(5, 20)) == Span(5, 10)
    assert Span(0, 10).within(Span(15, 20)).length == 0
