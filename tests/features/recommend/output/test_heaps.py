"""Every format shows the heap of a JVM, Go or Node.js container."""

import csv
import io
import json

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from tests.features.recommend.output.samples import heap, report, row, varied, with_heaps
from trimtab.base.resources import GI, MI
from trimtab.features.recommend.model.study import Study
from trimtab.features.recommend.output import explain, heaps, render


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("format", ["table", "wide"])
def test_a_table_shows_each_heap_under_its_row_within_80_columns(format):
    text = render(with_heaps(), format)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\n    JVM heap 2Gi, needs 640Mi, live data 200Mi, could free 1400Mi a pod\n" in text
    assert "\n    Node.js heap too small: 512Mi, needs 900Mi, live data 450Mi\n" in text
    assert "\n    Go heap 2Gi → 640Mi, needs 640Mi, live data 200Mi\n" in text
    assert "\n    JVM heap ?, live data ?\n" in text
    assert text.count("jvm_gc_live_data_size_bytes") == 1
    assert "\n\n--resize-heap would free 4.10 GiB more, in 1 container.\n\n" in text
    assert ("in GOMEMLIMIT, 2GiB → 640MiB" in text) == (format == "wide")


def test_an_urgent_row_gives_the_note_on_its_heap_once():
    killed = row(
        status="oom-killed", heap=heap(live=None), notes={"heap-live-zero": "It lacks a metric."}
    )
    assert render(report(killed), "table").count("It lacks a metric.") == 1


@pytest.mark.parametrize("code", ["heap-unknown", "heap-no-live-data", "heap-over-limit"])
def test_the_table_says_what_keeps_a_heap_from_being_sized_even_if_it_has_figures(code):
    text = render(report(row(heap=heap(), notes={"heap-request": "A.", code: "B."})), "table")
    assert "· B." in text and "· A." not in text


def test_a_heap_that_is_too_small_is_the_cause_of_a_starved_row():
    notes = {"estimate": "A.", "heap-too-small": "B."}
    text = render(report(row(status="starved", heap=heap(too_small=True), notes=notes)), "table")
    assert "· B." in text and "· A." not in text


def test_the_legend_explains_a_mark_that_only_a_heap_has():
    assert "? unknown" in render(report(row(heap=heap(live=None))), "table")


@pytest.mark.parametrize("format", ["table", "wide", "markdown", "csv"])
def test_a_report_without_such_a_service_does_not_mention_heaps(format):
    assert "heap" not in render(varied(), format).lower()


def test_the_total_counts_running_pods_and_says_when_some_are_unknown():
    frees = heap(frees=GI)
    idle = [row(heap=frees, replicas=0), row(heap=frees, role="init")]
    assert heaps.saving(report(*idle)) == ""
    rows = [*idle, row(heap=frees, replicas=2), row(heap=frees, replicas=None)]
    assert "free at least 2.00 GiB more, in 1 container" in heaps.saving(report(*rows))


def test_the_total_keeps_apart_the_heaps_that_the_flag_cannot_rewrite():
    rows = [row(heap=heap(frees=GI)), row(heap=heap(frees=2 * GI, resizable=False))]
    assert heaps.saving(report(*rows)) == (
        "--resize-heap would free 3.00 GiB more, in 1 container. "
        "Heaps changed by hand would free 6.00 GiB more, in 1 container."
    )


def test_live_data_that_may_include_garbage_is_shown_as_an_upper_bound():
    text = render(report(row(heap=heap(runtime="node", live_is_upper_bound=True))), "table")
    assert "live data at most 200Mi" in text and max(map(cell_len, text.splitlines())) <= 80


def test_markdown_lists_heaps_and_flags_one_that_is_too_small_outside_any_fold():
    shown = render(with_heaps(), "markdown").partition("<details>")[0]
    assert "| `shop/orders/app` | JVM | 200Mi | 2Gi | 640Mi | 1400Mi |" in shown
    assert "| Node.js | 450Mi | 512Mi, **too small** | 900Mi |" in shown
    assert "would free 4.10 GiB more" in shown and "GOMEMLIMIT" in shown
    assert "| `shop/front/app` | ok |" in shown


def test_csv_and_json_give_whole_bytes_and_leave_unknown_figures_empty():
    rows = {e["workload"]: e for e in csv.DictReader(io.StringIO(render(with_heaps(), "csv")))}
    assert (rows["orders"]["heap_runtime"], rows["orders"]["heap_live"]) == ("jvm", str(200 * MI))
    assert (rows["front"]["heap_too_small"], rows["legacy"]["heap_live"]) == ("true", "")
    assert rows["relay"]["heap_changes"] == "in GOMEMLIMIT, 2GiB → 640MiB"
    assert rows["cache"]["heap_runtime"] == rows["cache"]["heap_too_small"] == ""
    (data,) = json.loads(render(report(row(heap=heap())), "json"))["containers"]
    assert repr(data["heap"]["live"]) == str(200 * MI)


def test_explain_gives_a_heap_its_own_section():
    text = flat(explain.render(Study(with_heaps()), width=80, color=False))
    assert (
        "JVM heap of one pod live data 200Mi heap 2Gi heap needed 640Mi "
        "a smaller heap would free 1400Mi time collecting, worst hour 0.4%"
    ) in text
    assert "Node.js heap of one pod: too small" in text and "2GiB → 640MiB" in text


def test_text_from_a_spec_or_an_edited_report_stays_text():
    odd = "=1|<b>*x*</b>\x1b[2J"
    made = with_heaps(odd)
    texts = {format: render(made, format) for format in ("wide", "markdown", "csv")}
    texts["explain"] = explain.render(Study(made), width=80, color=False)
    assert not any("\x1b" in text for text in texts.values())
    page = MarkdownIt().enable("table").render(texts["markdown"])
    assert page.count("=1|&lt;b&gt;*x*&lt;/b&gt;") == 2
    assert not any(
        c.startswith("=") for line in csv.reader(io.StringIO(texts["csv"])) for c in line
    )
