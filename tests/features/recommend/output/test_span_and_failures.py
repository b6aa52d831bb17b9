"""What a report says of the run as a whole: the history that it saw, and what it could not size."""

import json

import pytest
from click.testing import CliRunner

import trimtab
import trimtab.cli
from tests.support.builders import NOW, report_of, steady, workload
from tests.support.paths import PROJECT
from trimtab.base.cli.commands import trimtab as command
from trimtab.base.times import DAY, HOUR
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.output import file_changes
from trimtab.features.recommend.logic import namespaces
from trimtab.features.recommend.output import as_json, wording
from trimtab.features.recommend.workflow.recommend import merge

EXAMPLE = str(PROJECT / "examples" / "usage.csv")
TWO_DAYS = "2d of usage to 2026-03-04 00:00 UTC"


def run(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def saved(folder, name, *arguments):
    path = folder / f"{name}.json"
    path.write_text(run("recommend", "-o", "json", *arguments).stdout)
    return path


@pytest.mark.parametrize(
    "arguments",
    [
        *(["recommend", "-o", each] for each in ("table", "markdown", "html", "patch")),
        ["explain", "deploy/web"],
        ["backtest"],
    ],
)
def test_headings_give_the_span_that_the_file_holds(arguments):
    text = run(*arguments, "--from", EXAMPLE).stdout
    assert TWO_DAYS in text
    assert "14d of usage" not in text and "retention" not in text


def test_the_span_survives_saving_and_merging_shards(tmp_path):
    shards = [saved(tmp_path, n, "--from", EXAMPLE, "--shard", f"{n}/2") for n in (0, 1)]
    merged = merge(list(map(str, shards)))
    assert merged.window == trimtab.recommend(from_file=EXAMPLE).window
    assert f"Based on {TWO_DAYS}" in file_changes.summary(merged, FilePlan((), ()))


def test_a_report_saved_without_the_span_gives_what_its_rows_cover(tmp_path):
    path = saved(tmp_path, "old", "--from", EXAMPLE)
    data = json.loads(path.read_text())
    data["window"] = {key: data["window"][key] for key in ("start", "end")}
    path.write_text(json.dumps(data))
    assert f"about {TWO_DAYS}" in run("merge", path).stdout


def test_the_span_ends_at_the_last_sample_and_is_that_of_the_selected_workloads():
    both = [workload("1 1Gi"), workload("1 1Gi", name="new")]
    usage = {
        "web/app": [steady("100m 100Mi", 14 * DAY)],
        "new/app": [steady("100m 100Mi", 5 * HOUR, end=NOW - DAY, pod="new-0")],
    }
    assert wording.history(report_of(both, usage)) == "14d of usage to 2023-11-14 22:14 UTC"
    young = report_of(both, usage, workloads="sts/new")
    assert wording.history(young) == "5h of usage to 2023-11-13 22:14 UTC"


def test_a_long_gap_and_an_empty_window_are_not_called_usage():
    ends = [steady("100m 100Mi", DAY, end=end) for end in (NOW - 13 * DAY, NOW)]
    gappy = report_of([workload("1 1Gi")], {"web/app": ends})
    assert wording.history(gappy).startswith("about 2d of usage within the 14d to")
    empty = report_of([workload("1 1Gi")], {})
    assert wording.history(empty).startswith("no usage seen in the 14d to")


def test_merged_namespaces_give_the_span_of_both(tmp_path):
    paths = []
    for name, days in (("a", 1), ("b", 3)):
        usage = {"web/app": [steady("100m 100Mi", days * DAY)]}
        report = report_of([workload("1 1Gi", namespace=name)], usage, namespace=name)
        paths.append(tmp_path / name)
        paths[-1].write_text(as_json.render(report))
    assert wording.history(merge(list(map(str, paths)))).startswith("3d of usage to")


@pytest.fixture(params=["gather_evidence", "plan_workload"])
def db_cannot_be_sized(request, monkeypatch):
    """No known input makes sizing fail, so the failure is put in."""
    real = getattr(namespaces, request.param)

    def failing(first, *more, **named):
        if getattr(first, "workload", first).name == "db":
            raise ZeroDivisionError("odd")
        return real(first, *more, **named)

    monkeypatch.setattr(namespaces, request.param, failing)


def test_a_workload_that_cannot_be_sized_makes_the_report_incomplete(db_cannot_be_sized):
    done = run("recommend", "--from", EXAMPLE, "-o", "json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["complete"]) == (3, False)
    assert "Could not size synthetic/db" in done.stderr
    sized = {row["workload"]: row["estimate"]["cpu"] is not None for row in report["containers"]}
    assert sized == {"web": True, "db": False}
    assert run("backtest", "--from", EXAMPLE).exit_code == 3


def test_such_a_shard_makes_the_merged_report_incomplete(db_cannot_be_sized, tmp_path):
    shards = [saved(tmp_path, n, "--from", EXAMPLE, "--shard", f"{n}/2") for n in (0, 1)]
    assert sorted(json.loads(each.read_text())["complete"] for each in shards) == [False, True]
    done = run("merge", *shards)
    assert done.exit_code == 3 and "INCOMPLETE" in done.stdout
