"""The page of a diff, in real Chromium."""

from datetime import UTC, datetime

import msgspec
import pytest
from playwright.sync_api import expect

from tests.cli.conftest import run  # noqa: F401
from tests.features.recommend.html.conftest import browser, demo, show  # noqa: F401
from tests.features.recommend.output.samples import LONG, report, row
from trimtab.base.resources import MI
from trimtab.features.recommend.model.report import Window
from trimtab.sizing.model import TrackRecord, Usage

MARKUP = '"><img src=x onerror=alert(1)></script>{{7*7}}&amp;'
APRIL = Window(datetime(2026, 4, 1, tzinfo=UTC), datetime(2026, 4, 15, tzinfo=UTC))
PRICES = ("--cpu-price", "0.04", "--memory-price", "0.005", "--currency", "EUR")


def reports(team="payments", **fields):
    """One team cuts two workloads and harms one. Another scales, and one comes and one goes."""
    settings = {"strategy": "trimtab", "cpu_risk": 0.05, "memory_risk": 0.02}
    shared = {"settings": settings, "group_by": "annotation:team"}
    killed = Usage(0.1, 0.2, 0.24, 0.6, 20160, 260.0 * MI, 2)
    over = TrackRecord(start=APRIL.start, cpu_minutes="1440", cpu_over="0", memory_over="1")
    before = report(
        row("api", "2 4Gi", group=team),
        row(LONG, "1 1Gi", group=team, namespace="analytics"),
        row("index", group="search"),
        row("legacy"),
        **shared,
    )
    after = report(
        row("api", "1 2Gi", group=team),
        row(LONG, "1 256Mi", group=team, namespace="analytics", usage=killed, track_record=over),
        row("index", group="search", replicas=1),
        row("fresh", "500m 512Mi"),
        window=APRIL,
        **shared | fields,
    )
    return before, after


@pytest.fixture
def page_of(run, show, tmp_path):  # noqa: F811
    def page_of(pair, *flags, status=0, **options):
        files = [tmp_path / "before.json", tmp_path / "after.json"]
        for file, each in zip(files, pair, strict=True):
            file.write_bytes(msgspec.json.encode(each))
        done = run("diff", *files, "-o", "html", *flags)
        assert done.status == status, done.err
        return show(done.out, **options)

    return page_of


def cells(table, name):
    return table.locator("tbody tr", has_text=name).locator("td")


def test_the_page_gives_the_saving_by_cause_and_by_group(page_of):
    page = page_of(reports(), *PRICES)
    expect(page.locator("#totals b")).to_have_text(["3.00", "8.25", "118 EUR"])
    expect(cells(page.locator("#causes"), "replica").first).to_have_text("2.00")
    expect(cells(page.locator("#causes"), "came").first).to_have_text("-1.50")
    groups = page.get_by_role("table", name="Groups")
    expect(cells(groups, "payments").first).to_have_text("3.00")
    expect(cells(groups, "search").first).to_have_text("0.00")
    page.locator("#groups summary").click()
    expect(cells(page.get_by_role("table", name="search"), "replica").first).to_have_text("2.00")
    expect(page.locator("#workloads tbody tr")).to_have_count(5)


def test_a_regression_is_announced_and_an_exceeded_risk_is_marked(page_of):
    page = page_of(reports())
    expect(page.locator(".banner")).to_contain_text("since the earlier report")
    expect(page.locator("#regressions")).to_contain_text("OOM-killed 2 times")
    expect(page.locator(".alarm")).to_have_attribute("data-title", "memory over")
    expect(page.locator("#risks tr", has=page.locator(".alarm"))).to_contain_text(LONG)


def test_a_diff_without_changes_or_prices_has_no_empty_parts(page_of):
    page = page_of([report(row())] * 2)
    expect(page.locator("#totals b")).to_have_text(["0.00", "0.00"])
    expect(page.locator(".banner, #groups, #risks, #workloads")).to_have_count(0)


def test_an_incomplete_report_is_announced(page_of):
    expect(page_of(reports(complete=False), status=3).locator(".grave")).to_be_visible()


def test_a_team_s_name_stays_text(page_of):
    page = page_of(reports(MARKUP))
    expect(page.locator("#groups tbody th").first).to_contain_text(MARKUP)
    expect(page.locator("#groups h3").first).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_only_the_page_s_own_script_runs_and_it_switches_the_theme(page_of):
    page = page_of(reports())
    page.evaluate("""document.body.append(
        Object.assign(document.createElement("script"), { text: "document.title = 'ran'" }))""")
    assert page.title() != "ran"
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 25)")
    assert len(page.content()) < 50_000


@pytest.mark.parametrize("width", [320, 830, 1280])
def test_nothing_is_wider_than_the_screen(page_of, width):
    page = page_of(reports("t" * 200), *PRICES, viewport={"width": width, "height": 800})
    page.locator("#groups summary").click()
    too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
    assert page.locator("html, .card").evaluate_all(too_wide) == []
