"""Times and amounts are read as other tools print them, and ambiguous ones are refused."""

import numpy as np
import pyarrow as pa
import pytest

import trimtab
from tests.usage.sources.files.test_files import START, csv, refused
from trimtab.base.resources import GI, MI
from trimtab.base.times import HOUR
from trimtab.usage.sources.files import cells, read_usage
from trimtab.usage.sources.files.columns import FileColumn, Heading
from trimtab.usage.sources.files.zones import FileZones

MIDNIGHT = START * 1000  # 2026-03-14T00:00:00Z


def column(name, *texts, file="a.csv"):
    return FileColumn(Heading(name, 0), pa.array(texts), file, "line", np.arange(len(texts)) + 2)


def times(found):
    return (cells.read_times(found, cells.is_day_first(found)) - MIDNIGHT).tolist()


def amounts(name, *texts):
    found = column(name, *texts)
    return cells.read_amounts(found, cells.has_decimal_comma(found)).tolist()


@pytest.mark.parametrize(
    "time",
    [
        *("Sat Mar 14 00:00:00 UTC 2026", "Sat Mar 14 01:00:00 AM CET 2026"),
        *("Fri Mar 13 08:00:00 PM EDT 2026", "Sat Mar 14 03:00:00 +03 2026"),
        *("Sat 14 Mar 00:00:00 GMT 2026", "Sat 14 Mar 2026 09:00:00 AM JST"),
        *("Fri, 13 Mar 2026 19:00:00 -0500", "Sat Mar 14 00:00:00 2026"),
        *("2026-03-14T01:00:00,000000000+01:00", "Saturday, March 14, 2026 12:00:00 AM"),
        "Fri Mar 13 2026 19:00:00 GMT-0500 (Eastern Standard Time)",
        "Sat Mar 14 2026 01:00:00 GMT+0100 (Mitteleuropäische Normalzeit)",
        *("2026-03-14 03:00:00 +0300 +03", "2026-03-14 00:00:00.0001 +0000 UTC m=+0.51"),
        *("2026-03-14 05:30:00 +0530 IST", "2026-03-14T01:00+01:00[Europe/Berlin]"),
        "3/13/2026, 7:00:00 PM GMT-5",
    ],
)
def test_times_are_read_as_other_tools_print_them(time):
    assert times(column("time", time, f"{START}.781")) == [0, 781]


def test_date_pads_a_day_with_a_space():
    assert times(column("time", "Mon Mar  2 00:00:00 UTC 2026")) == [-12 * 24 * HOUR]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ("Sat Mar 14 08:00:00 CST 2026", "line 2: time …zone name…--from-timezone"),
        ("2026-03-14 05:30 IST", "zone name…--from-timezone"),
        ("02-03-2026T10:00", "may have the day or the month first"),
        ("Mon 02/03/2026 10:00", "is not a time"),
        ("2026-03-14 10:00 [Mars/Olympus]", "names an unknown time zone"),
    ],
)
def test_an_ambiguous_time_is_refused(time, message):
    with refused(message):
        times(column("time", time))


@pytest.mark.parametrize(
    ("zone", "time"),
    [
        ("Asia/Shanghai", "Sat Mar 14 08:00:00 CST 2026"),
        ("Asia/Manila", "Sat Mar 14 08:00:00 PST 2026"),
        ("Asia/Kolkata", "14.03.2026 05:30"),
        ("America/New_York", "2026-03-13 20:00:00"),
        ("America/New_York", "2026-03-14T00:00:00Z"),
        ("America/New_York", "2026-03-14 01:00 CET"),
        ("America/New_York", str(START)),
    ],
)
def test_the_given_zone_applies_where_a_time_leaves_its_own_open(zone, time):
    assert times(FileZones(zone).settle(column("time", time))) == [0]


def test_local_times_follow_the_clocks_unless_they_repeat_or_never_were():
    def berlin(*texts):
        return times(FileZones("Europe/Berlin").settle(column("time", *texts)))

    assert np.diff(berlin("2026-03-29 01:59", "2026-03-29 03:00")) == [60_000]
    assert np.diff(berlin("2026-10-25 02:30 CEST", "2026-10-25 02:30 CET")) == [HOUR]
    with refused("line 3: time …came twice…in UTC"):
        berlin("2026-10-25 01:59", "2026-10-25 02:00")
    with refused("was skipped…--from-timezone"):
        berlin("2026-03-29 02:30")
    with refused("--from-timezone 'Berlin' is not a time zone"):
        FileZones("Berlin")


@pytest.mark.parametrize("zoned", [START, str(START), "2026-03-14T00:00:00Z"])
def test_files_with_and_without_a_zone_need_the_zone(zoned):
    files = [column("time", zoned), column("time", "2026-03-14 01:00:00", file="b.csv")]
    for order in (files, files[::-1]):
        with refused("b.csv, line 2: time …has no time zone, unlike…a.csv…--from-timezone"):
            list(map(FileZones().settle, order))
    assert [times(each) for each in map(FileZones("Europe/Berlin").settle, files)] == [[0], [0]]


def test_amounts_are_read_as_dashboards_format_them():
    assert amounts("cpu", "250 m", "5.3 mCPU", "1.5 CPU", "120 µ", "2 vCPU") == pytest.approx(
        [0.25, 0.0053, 1.5, 0.00012, 2]
    )
    memory = amounts("memory", "212 MiB", "1.2 GB", "1.125 GiB", "212 Mil", "1.5 Bil")
    assert memory == [212 * MI, 1.2e9, 1.125 * GI, 212e6, 1.5e9]


@pytest.mark.parametrize("mark", ["undefined", "<nil>", "No data", "\\N", "\u2014", "<NA>"])
@pytest.mark.parametrize("other", ["1", "1000m"])
def test_a_mark_of_a_missing_value_is_not_zero(mark, other):
    assert amounts("cpu", mark, other) == pytest.approx([np.nan, 1], nan_ok=True)


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("cpu", "25.3%", "line 2: cpu '25.3%' is a percentage…export cores"),
        ("memory", "25 %", "is a percentage…export bytes"),
        ("memory", "512 mb", "may be bits or bytes…512Mi"),
    ],
)
def test_an_ambiguous_unit_is_refused(name, cell, message):
    with refused(message):
        amounts(name, cell)


def test_a_heading_that_says_utc_counts_as_a_zone(tmp_path):
    utc, local = tmp_path / "utc.csv", tmp_path / "local.csv"
    utc.write_text(csv(time="2026-03-14 00:00").replace("time", "time (UTC)"))
    local.write_text(csv(time="2026-03-14 01:00", pod="b"))
    with refused("local.csv…has no time zone"):
        read_usage(utc, local)
    assert read_usage(utc, local, timezone="Europe/Berlin").span == (MIDNIGHT, MIDNIGHT + 1)


def test_a_dashboards_hour_that_came_twice_is_named(tmp_path):
    path = tmp_path / "memory.csv"
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"]
    lines = [f"2026-10-25 {clock}:00,{200 + at} MiB\n" for at, clock in enumerate(clocks)]
    path.write_text("".join(['"Time","web-0"\n', *lines]))
    for options in ({}, {"from_timezone": "Europe/Berlin"}):
        with refused("2026-10-25 02:00…clocks went back…in UTC"):
            trimtab.recommend(from_file=f"memory={path}", **options)
