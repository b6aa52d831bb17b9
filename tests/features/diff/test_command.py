"""`trimtab diff` reads saved reports, refuses those that do not compare, and keeps names text."""

import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec import structs

import trimtab
from tests.cli.conftest import run  # noqa: F401
from tests.features.diff.reports import PRICES, THEN, diff, report, resized
from tests.support.builders import workload
from trimtab.base.output.layout import width_of
from trimtab.features.diff.output import render

STORED = Path(__file__).parents[2] / "stored/version-1/report.json"
WEB = workload("2 2Gi", replicas=4)


@pytest.fixture
def compare(run, tmp_path):  # noqa: F811
    def compare(before, after, *flags):
        paths = tmp_path / "before.json", tmp_path / "after.json"
        for path, each in zip(paths, (before, after), strict=True):
            path.write_text(each if isinstance(each, str) else trimtab.render(each, "json"))
        return run("diff", *paths, *flags)

    return compare


def test_the_json_gives_each_groups_saving(compare):
    before = report([WEB, workload("1 1Gi", namespace="data")], THEN)
    after = report([resized(WEB, "1 2Gi"), workload("1 1Gi", namespace="data", replicas=3)])
    result = compare(before, after, "--group-by", "namespace", "-o", "json").report
    assert (result["version"], result["saved"]) == (1, {"cpu": 4, "memory": 0, "monthly": None})
    assert {each["name"]: each["saved"]["cpu"] for each in result["groups"]} == {
        "shop": 4,
        "data": 0,
    }


def test_reports_of_the_first_release_compare(compare):
    later = json.loads(STORED.read_text())
    later["containers"][1]["current"]["requests"]["cpu"] = 1.1
    result = compare(STORED.read_text(), json.dumps(later), "-o", "json").report
    assert result["saved"] == {"cpu": 3.6, "memory": 0, "monthly": 78.84}
    assert result["before"]["cpu"] == 8.5
    assert [note["code"] for note in result["notes"]].count("templates-only") == 1


@pytest.mark.parametrize("output", ["table", "markdown", "html"])
def test_the_group_without_a_value_is_named_as_in_a_report(output):
    text = render(diff([WEB], [WEB], group_by="label:team"), output)
    assert "(no label)" in text.replace("\\", "")


@pytest.mark.parametrize(
    ("after", "flags", "cause"),
    [
        (lambda: report([WEB], uid="staging"), (), "different clusters"),
        (lambda: report([WEB], THEN - 1000), (), "wrong order"),
        (lambda: report([WEB], shard="0/2"), (), "1 of 2 shards"),
        (lambda: '{"version": 1, "autoscalers": []}', (), "autoscale tune"),
        (lambda: trimtab.render(report([WEB]), "json") * 2, (), "holds 2 reports"),
        (lambda: report([WEB]), ("--group-by", "annotation:team"), "not made with --group-by"),
        (lambda: report([WEB]), ("--cpu-price", "1"), "both --cpu-price and --memory-price"),
        (lambda: report([WEB], currency="EUR", **PRICES), ("--currency", "USD"), "is in EUR"),
    ],
)
def test_what_does_not_compare_is_refused_with_the_cause(compare, after, flags, cause):
    assert cause in compare(report([WEB], THEN), after(), *flags).refusal


def test_an_incomplete_report_makes_an_incomplete_diff(compare):
    done = compare(report([WEB], THEN), structs.replace(report([WEB]), complete=False))
    assert done.status == 3
    assert "later report is incomplete" in done.out


@pytest.mark.parametrize("team", ["<b>a|b</b> `@all`\n\x1b[2J", "团队" * 15, "t" * 63])
def test_a_teams_name_stays_text_and_tables_fit(team):
    before = report([structs.replace(WEB, name="w" * 50)], THEN)
    after = report([resized(structs.replace(WEB, name="w" * 50), "1 2Gi")], **PRICES)
    rows = tuple(structs.replace(row, group=team) for row in after.containers)
    result = diff(before, structs.replace(after, containers=rows, group_by="annotation:team"))
    table = render(result, "table", width=80)
    assert "\x1b" not in table
    assert max(map(width_of, table.splitlines())) <= 80
    page = MarkdownIt().enable("table").render(render(result, "markdown"))
    assert "<b>" not in page
    assert page.count("<table>") == 4
    assert json.loads(render(result, "json"))["groups"][0]["name"] == team
