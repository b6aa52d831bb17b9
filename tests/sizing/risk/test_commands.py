"""Runs the `backtest` and `explain` commands on the demo."""

import json
import subprocess
import sys

import pytest


def run(*arguments):
    command = [sys.executable, "-m", "trimtab", *arguments, "--demo"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_table_shows_what_the_json_holds_within_80_columns():
    table, found = run("backtest").stdout, json.loads(run("backtest", "-o", "json").stdout)
    assert max(map(len, table.splitlines())) <= 80
    for comparison in found["comparisons"].values():
        assert list(comparison["outcomes"]) == ["current", "trimtab", "vpa", "krr", "crane"]
        for outcome in comparison["outcomes"].values():
            over = outcome["over"]
            assert over["low"] <= over["value"] <= over["high"]
            assert f"{over['low']:.1%} to {over['high']:.1%}" in table
    assert "not the figure that trimtab recommends now" in " ".join(table.split())
    judged = [each for row in found["containers"] for each in row["comparisons"].values()]
    missed = sum(each["verdict"] == "missed" for each in judged)
    lost = sum(bool(each["beaten_by"]) for each in judged)
    assert f"missed its risk on {missed} of {len(judged)} requests" in table
    assert f"lost to another strategy on {lost} of {len(judged)} requests" in table


def test_explain_charts_the_figures_that_recommend_gives():
    page = run("explain", "deploy/checkout").stdout
    (row,) = json.loads(run("recommend", "deploy/checkout", "-o", "json").stdout)["containers"]
    assert max(map(len, page.splitlines())) <= 80
    assert f"new {row['recommended']['requests']['memory'] / 2**20:.0f}Mi" in page
    assert "x OOM kill" in page
    assert "DAYS OVER" in page
    assert "not the figure that trimtab recommends now" in " ".join(page.split())
    assert ["current", "500m"] in [line.split()[:2] for line in page.splitlines()]
    for note in row["notes"]:
        assert note["message"] in " ".join(page.split())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["explain", "deploy/nothing"], "nothing"),
        (["backtest", "--warm-up", "14d"], "shorter than --history"),
        (["backtest", "--horizon", "1h", "--history", "100d"], "shorten --history"),
    ],
)
def test_wrong_input_is_refused(arguments, said):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
