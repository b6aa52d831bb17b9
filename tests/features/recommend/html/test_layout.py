"""What the page says about itself, and that nothing on it is cut or covered, in Chromium."""

from dataclasses import replace

import pytest
from msgspec import structs
from playwright.sync_api import expect

from tests.features.recommend.html.browser import open_row
from tests.features.recommend.output.samples import LONG, report, row
from trimtab.features.recommend.model.report import Shard
from trimtab.features.recommend.model.study import RowEvidence, RowKey, Study
from trimtab.features.recommend.output import backtest

CUT = """() => [...document.querySelectorAll("header *, main *")]
  .filter((each) => each.checkVisibility() && !each.closest(".chart, .unseen, select"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth
    || (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
  .map((each) => each.outerHTML.slice(0, 80))"""
COVERED = """() => document.activeElement.getBoundingClientRect().top
  < document.querySelector("#rows > thead th").getBoundingClientRect().bottom"""


@pytest.mark.parametrize(
    ("fields", "selection"),
    [
        ({}, ""),
        ({"settings": {"namespace": ["shop"]}}, "namespace shop in "),
        (
            {"settings": {"namespace": ["a", "b"], "selector": "tier=web"}},
            "labels tier=web in namespaces a, b in ",
        ),
        ({"settings": {"workloads": ["deploy/api"]}}, "workload deploy/api in "),
        ({"shard": Shard(indexes=(1,), count=4)}, "shard 1/4 in "),
    ],
)
def test_the_title_names_what_was_scanned(show, fields, selection):
    page = show(report(row(), **fields))
    title = f"Recommended requests for {selection}cluster prod-eu"
    assert (page.title(), page.locator("h1").inner_text()) == (title, title)


def test_a_closed_row_shows_that_it_exceeded_its_risk(show, demo):
    rows = [row(verdict) for verdict in ("held", "unclear", "missed")]
    details = {
        RowKey.of(each): RowEvidence(
            comparisons={"cpu": structs.replace(demo.comparisons["cpu"], verdict=each.workload)}
        )
        for each in rows
    }
    page = show(Study(report(*rows), details))
    held, unclear, missed = page.locator(".row").all_inner_texts()
    assert "risk" not in held
    assert "CPU risk exceeded" in unclear
    assert "CPU risk missed" in missed


def test_a_rows_backtest_says_that_it_is_of_earlier_decisions(show, demo):
    expect(open_row(show(demo), "shop/checkout/app")).to_contain_text(backtest.EARLIER_DECISIONS)


def test_no_focused_control_is_under_the_sticky_header(show):
    many = report(*(row(f"api-{index}") for index in range(30)))
    page = show(many, viewport={"width": 900, "height": 500})
    open_row(page, "shop/api-3/app")
    for control in page.locator(".detail :is(button, summary, a):visible, .row button").all()[:9]:
        control.evaluate("each => scrollBy(0, each.getBoundingClientRect().top - 4)")
        control.focus()
        assert not page.evaluate(COVERED), control.inner_text()


def test_nothing_is_cut_on_a_phone(show, demo):
    rows = (*demo.report.containers, row(LONG, namespace=LONG))
    long = replace(demo, report=structs.replace(demo.report, containers=rows))
    page = show(long, viewport={"width": 390, "height": 844})
    open_row(page, "shop/checkout/app")
    assert page.evaluate(CUT) == []


def test_a_chart_logs_no_error(show, demo):
    page, logged = show(demo), []
    page.on("console", lambda message: logged.append(message.text))
    open_row(page, "shop/checkout/app")
    assert logged == []
