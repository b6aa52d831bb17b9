import re

import pytest
from rich.cells import cell_len

from tests.features.recommend.output.samples import LONG, report, row, varied, without_data
from trimtab.base.resources import Amounts
from trimtab.features.recommend.model.report import Cluster, Totals
from trimtab.features.recommend.output import render


def words_of(text, start):
    (line,) = [line for line in text.splitlines() if line.startswith(start)]
    return " ".join(line.split())


@pytest.mark.parametrize("format", ["table", "wide"])
def test_no_line_is_wider_than_the_terminal_and_no_name_is_cut(format):
    for width in range(80, 260, 3):
        text = render(varied(), format, width=width)
        assert max(map(cell_len, text.splitlines())) <= width
        assert LONG in text


@pytest.mark.parametrize("format", ["table", "wide"])
@pytest.mark.parametrize("width", [80, 120, 200])
def test_a_limit_change_shows_once_at_any_width(format, width):
    text = render(report(row(now="1 1Gi 2 2Gi", then="1 1Gi 2 3Gi")), format, width=width)
    assert text.count("2Gi → 3Gi") == 1


def test_a_row_holds_both_changes_its_status_and_why_it_was_held():
    text = render(varied(), "table")
    assert words_of(text, "shop/api/app") == "shop/api/app 2 → 290m 8Gi → 1730Mi oversized"
    assert words_of(text, "shop/web/app") == "shop/web/app 1 1Gi → 400Mi oversized (hpa)"
    assert words_of(text, "(hpa)").endswith(": 1")


def test_the_table_explains_urgent_rows_and_wide_explains_all():
    table, wide = (render(varied(), format) for format in ("table", "wide"))
    assert "It wants more." in table
    assert "An HPA scales it" not in table
    for each in varied().containers:
        assert all(note.message in " ".join(wide.split()) for note in each.notes)
    assert "CPU p99 240m" in wide


def test_an_urgent_row_shows_only_its_cause_and_what_holds_it_back():
    codes = ["estimate", "thin-history", "starved", "small-change", "quota", "oom-floor"]
    killed = row(status="oom-killed", notes={code: f"<{code}>" for code in codes})
    assert re.findall("<(.*)>", render(report(killed), "table")) == ["oom-floor", "quota"]


def test_more_room_brings_more_columns():
    assert "CPU P95" not in render(varied(), "table", width=80)
    assert "CPU P95" in render(varied(), "table", width=200)


def test_what_is_unknown_or_provisional_is_marked():
    text = render(report(without_data(), row("new", then="2 1Gi", provisional=True)), "table")
    assert "500m → ? 1Gi → ?" in words_of(text, "shop/idle")
    assert "1 → ~2" in words_of(text, "shop/new")
    assert "? unknown, ~ provisional" in text


def test_a_file_has_unknown_requests_rather_than_none():
    fields = {
        "cluster": Cluster(source="file", name="usage.csv"),
        "totals": Totals(recommended=Amounts(0.25, 2.0**20)),
    }
    text = render(report(row(now="- -", target=None), **fields), "table")
    assert "? → 250m" in text
    assert words_of(text, "Memory, GiB") == "Memory, GiB ? <0.01 ? ?"
    assert "-o patch" not in text


def test_a_change_smaller_than_the_rounding_is_spelled_exactly():
    assert "128M → 123Mi" in render(report(row(now="1 128M", then="1 123Mi")), "table")


def test_rows_that_differ_never_look_alike():
    rows = [
        row("a"),
        row("a", kind="CronJob"),
        row("Deployment/a"),
        row("a/b", container="c"),
        row("b", container="c", namespace="shop/a"),
        row("a "),
        row("a\n"),
        row("a\\n"),
    ]
    lines = render(report(*rows), "table").splitlines()
    assert len({" ".join(line.split()) for line in lines if "250m" in line}) == len(rows)


def test_wide_characters_keep_the_columns_straight():
    lines = render(report(row("注文サービス"), row("orders")), "table").splitlines()
    first, second = (cell_len(line) for line in lines if "250m" in line)
    assert first == second


def test_colour_changes_nothing_but_colour():
    painted = render(varied(), "table", color=True)
    assert "\x1b[" in painted
    assert re.sub(r"\x1b\[[0-9;]*m", "", painted) == render(varied(), "table")


def test_one_long_name_does_not_cost_a_large_report_its_usage_columns():
    rows = [row(LONG, container="metrics-exporter"), *(row(f"w{n}") for n in range(40))]
    text = render(report(*rows), "table", width=120)
    assert "CPU P95" in text
    assert f"shop/{LONG}/metrics-exporter" in text.splitlines()


def test_a_long_tag_is_set_apart_from_its_meaning():
    resized = report(row(notes={"template-differs": "Its pods request less."}))
    assert "\n(differs) its pods' requests" in render(resized, "table")
