"""A usage file that was cut off or has a wrongly dated row is refused. Joined exports are read."""

import io

import pyarrow.csv
import pyarrow.parquet
import pytest

import trimtab
from tests.support.paths import PROJECT
from trimtab.base.errors import InputError
from trimtab.base.resources import GI
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.usage.sources.files import read_usage

END = 1_773_446_400_000
USUAL = {"namespace": "shop", "workload": "api", "container": "app", "pod": "api-a"}
USUAL |= {"cpu": "120m", "memory": "209715200"}


def samples(length=2 * DAY, step=HOUR, end=END, **cells):
    """The last of `cells` becomes the file's last column."""
    others = {name: cell for name, cell in USUAL.items() if name not in cells}
    return [{"time": time} | others | cells for time in range(end - length, end + 1, step)]


def text(rows):
    return "".join(",".join(map(str, each)) + "\n" for each in (rows[0], *map(dict.values, rows)))


def as_parquet(content):
    sink = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(content.encode())), sink)
    return sink.getvalue()


def replicas(path):
    namespaces = read_usage(path).snapshot.namespaces
    return {f"{w.namespace}/{w.name}": w.replicas for each in namespaces for w in each.workloads}


@pytest.mark.parametrize("at", [7, 48])
@pytest.mark.parametrize(
    ("whole", "wrong"),
    [
        ({"memory_request": GI, "memory_limit": 4 * GI}, {"memory_limit": 42949672}),
        ({"cpu_request": "2", "cpu_limit": "16"}, {"cpu_limit": "1"}),
        ({"memory_limit": "1Gi", "memory_request": "512Mi"}, {"memory_request": "512Gi"}),
        ({"memory_limit": 4 * GI}, {"memory_limit": 30_000_000}),  # far under what it used
    ],
)
def test_an_impossible_row_is_refused_by_its_number(save, at, whole, wrong):
    rows = samples(**whole)
    rows[at] |= wrong
    with pytest.raises(InputError, match=rf"line {at + 2}: \w+_limit .* is (far )?under"):
        trimtab.recommend(from_file=save(text(rows)))
    with pytest.raises(InputError, match=rf"row {at + 1}: \w+_limit .* is (far )?under"):
        trimtab.recommend(from_file=save(as_parquet(text(rows))))


@pytest.mark.parametrize(
    ("last_cell", "lost"),
    [
        ({"memory_limit": "4Gi"}, 1),
        ({"memory_limit": "4000000000"}, 1),
        ({"memory_request": "1073741824"}, 2),
        ({"cpu_request": "12"}, 1),
        ({"cpu_limit": "2.5"}, 2),
        ({"cpu": "12m"}, 1),
        ({"cpu": "120m"}, 3),
        ({"memory": "209715200"}, 1),
        ({"memory": "200Mi"}, 2),
        ({"pod": "api-abcde"}, 2),
        ({"container": "app"}, 1),
        ({"workload": "api"}, 1),
    ],
)
def test_a_file_that_ends_in_the_middle_of_a_cell_is_refused(save, last_cell, lost):
    unterminated = text(samples(**last_cell)).rstrip()
    assert replicas(save(unterminated)) == {"shop/api": 1}
    with pytest.raises(InputError, match=r"line 50: .* cut off"):
        read_usage(save(unterminated[:-lost]))


def test_a_cut_number_of_bytes_is_noticed_after_the_file_was_saved_again(save):
    content = text(samples(memory_limit=4 * GI))[:-2] + "\n"
    for saved in (content, as_parquet(content)):
        with pytest.raises(InputError, match=r"memory_limit '?429496729'? .* cut off"):
            read_usage(save(saved))


def test_no_cut_in_the_examples_last_row_changes_a_setting(save):
    content = (PROJECT / "examples" / "usage.csv").read_text()
    lines = content.splitlines(keepends=True)
    start, last = "".join([lines[0], *lines[-12:-1]]), lines[-1]
    whole = read_usage(save(start + last)).snapshot
    for length in range(1, len(last)):
        try:
            found = read_usage(save(start + last[:length])).snapshot
        except InputError as error:
            assert "line 13" in str(error)
        else:
            assert found == whole


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize(
    ("before", "last"),
    [
        ({"memory_limit": "4Gi"}, {"memory_limit": "400Mi"}),
        ({"memory_request": "1Gi", "memory_limit": "1Gi"}, {"memory_limit": "0"}),
        ({"memory_request": "1Gi", "memory_limit": "1Gi"}, {"memory_limit": ""}),
        ({"memory_limit": "64Mi"}, {}),  # today's limit, repeated beside older usage
        ({"cpu": "950m"}, {"cpu": "1"}),
        ({"cpu": "950m"}, {"cpu": "0"}),
        ({"cpu": "0.25"}, {"cpu": "0.2"}),
        ({"cpu": "0.25"}, {"cpu": "3"}),
        ({"pod": "api-1"}, {"pod": "api-10"}),
    ],
)
def test_a_last_row_may_differ_from_the_others(save, before, last, ending):
    rows = samples(**before)
    rows[-1] |= last
    assert replicas(save(text(rows).rstrip() + ending)) == {"shop/api": 1}


def test_a_line_break_shows_that_a_shorter_last_setting_is_meant(save):
    rows = samples(memory_limit=4_000_000_000)
    rows[-1] |= {"memory_limit": 400_000_000}
    (row,) = trimtab.recommend(from_file=save(text(rows))).containers
    assert row.current.limits.memory == 400_000_000


@pytest.mark.parametrize("length", [3 * HOUR, 14 * DAY])
@pytest.mark.parametrize("shift", [30 * DAY, -30 * DAY, 365 * DAY, 17 * DAY])
@pytest.mark.parametrize("outliers", [1, 3])
def test_a_row_dated_far_from_the_rest_is_named(save, length, shift, outliers):
    rows = samples(length, 5 * MINUTE)
    for row in rows[5 : 5 + outliers]:
        row["time"] += shift
    side = "after" if shift > 0 else "before"
    with pytest.raises(InputError, match=rf"line [789]: time .* {side} the rest"):
        trimtab.recommend(from_file=save(text(rows)))


def test_one_outlier_does_not_hide_another(save):
    rows = samples()
    rows[5]["time"] += 30 * DAY
    rows[9]["time"] -= 300 * DAY
    with pytest.raises(InputError, match=r"line (7|11): time"):
        read_usage(save(text(rows)))


@pytest.mark.parametrize(
    "parts",
    [
        [(14 * DAY, DAY, 0)],
        [(70 * DAY, 7 * DAY, 0)],
        [(2 * MINUTE, MINUTE, days) for days in (0, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14)],
        [(2 * HOUR, MINUTE, 0), (5 * DAY, MINUTE, 3)],  # an outage that has just ended
        [(8 * HOUR, MINUTE, 0), (8 * HOUR, MINUTE, 30)],
    ],
)
def test_sparse_or_interrupted_usage_is_no_outlier(save, parts):
    rows = [row for length, step, days in parts for row in samples(length, step, END - days * DAY)]
    assert replicas(save(text(rows))) == {"shop/api": 1}


@pytest.mark.parametrize("apart", [10 * MINUTE, 9 * HOUR])
@pytest.mark.parametrize("other", [{"namespace": "data"}, {"workload": "db"}])
def test_exports_of_different_times_all_count(save, apart, other):
    rows = samples(step=2 * MINUTE, cpu_request="1")
    for pod in ("a", "b"):
        rows += samples(step=2 * MINUTE, end=END - apart, pod=pod, cpu_request="2", **other)
    rows = [{name: row[name] for name in rows[0]} for row in rows]
    report = trimtab.recommend(from_file=save(text(rows)))
    assert sorted(row.replicas for row in report.containers) == [1, 2]
    assert report.totals.current.cpu == 5


def test_a_workload_that_ended_days_ago_is_named_as_left_out_of_the_totals(save):
    rows = samples(5 * DAY) + [row | {"workload": "old"} for row in samples(end=END - 3 * DAY)]
    report = trimtab.recommend(from_file=save(text(rows)))
    assert {row.workload: row.replicas for row in report.containers} == {"api": 1, "old": 0}
    assert [note.code for note in report.notes if "shop/old" in note.message] == ["ended-early"]


def test_a_finished_job_has_no_pods(save):
    job = [row | {"workload": "job/once"} for row in samples(step=MINUTE, end=END - HOUR)]
    assert replicas(save(text(samples(step=MINUTE) + job))) == {"shop/api": 1, "shop/once": 0}


def test_a_row_dated_some_hours_late_costs_no_replica(save):
    rows = [row | {"pod": pod} for row in samples(step=10 * MINUTE) for pod in "abc"]
    rows[-4]["time"] += 5 * HOUR
    assert replicas(save(text(rows))) == {"shop/api": 3}
