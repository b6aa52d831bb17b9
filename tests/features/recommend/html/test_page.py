"""The page in Chromium."""

import json
import math
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
import yaml
from msgspec import structs
from playwright.sync_api import expect

import trimtab
from tests.features.recommend.html.browser import open_row
from tests.features.recommend.html.studies import multiplied
from tests.features.recommend.output.samples import LONG, report, row, varied, with_heaps
from trimtab.base.notes import Note
from trimtab.base.resources import GI, MI, Amounts
from trimtab.features.recommend.model.report import Cluster, NodeSavings, Savings
from trimtab.features.recommend.model.study import Chart, RowEvidence, RowKey, Study
from trimtab.features.recommend.output import backtest, savings, wording

CHECKOUT = RowKey("shop", "Deployment", "checkout", "app")
TRACES = "chart => Object.fromEntries(chart.data.map(trace => [trace.uid, trace.y]))"
# The contrast of each piece of text with what is behind it, as WCAG defines it.
CONTRASTS = """() => {
  const luminance = (color) => {
    const [r, g, b] = color.match(/[\\d.]+/g).map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (element) => {
    const color = getComputedStyle(element).backgroundColor;
    return color === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : color;
  };
  return [...document.querySelectorAll("header *, main *")]
    .filter((each) => [...each.childNodes].some((node) => node.nodeValue?.trim()))
    .map((each) => {
      const ink = getComputedStyle(each)[each instanceof SVGElement ? "fill" : "color"];
      const ratio = luminance(ink) / luminance(behind(each));
      return [Math.max(ratio, 1 / ratio), each.textContent];
    });
}"""


def workloads(page):
    return page.evaluate(
        "[...document.querySelectorAll('.row th b')]"
        ".filter(name => name.checkVisibility()).map(name => name.textContent)"
    )


def cells(page, name):
    found = page.locator(".row", has=page.get_by_text(name, exact=True)).locator("td")
    return [" ".join(text.split()) for text in found.all_inner_texts()]


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_the_demo_shows_its_totals_and_its_backtest_with_the_losses(show, demo):
    cpu = structs.replace(demo.comparisons["cpu"], verdict="missed", beaten_by=("crane",))
    details = {CHECKOUT: RowEvidence(comparisons={"cpu": cpu})}
    page = show(replace(demo, comparisons={"cpu": cpu}, details=details))
    expect(page.get_by_role("note")).to_have_text(wording.DEMO)
    for _, *figures in wording.totals(demo.report)[1:]:
        for figure in figures:
            expect(page.locator("#totals")).to_contain_text(figure)
    for part in ("#totals", "#backtest"):
        expect(page.locator(part)).to_contain_text("was missed. trimtab lost to crane")
    shown = page.locator("#backtest .ours td").all_inner_texts()
    assert shown == backtest.cells("cpu", cpu.outcomes["trimtab"])
    expect(page.locator("#misses li")).to_contain_text("shop/checkout/app, CPU: over")
    expect(page.locator("#losses li")).to_contain_text("shop/checkout/app, CPU: lost to crane")


@pytest.mark.parametrize(
    ("freed", "headline"),
    [(2, "560 a month less"), (-1, "280 a month more")],
)
def test_savings_stand_with_the_totals(show, freed, headline):
    nodes = NodeSavings(
        total=6, current=5, recommended=5 - freed, freed=freed, allocatable=Amounts(),
        monthly=280.0 * freed,
    )  # fmt: skip
    caveat = Note("any", "Node <b>a</b> is left out.")
    saved = Savings(requests=Amounts(7.25, 18.0 * GI), nodes=nodes, notes=(caveat,))
    whole = report(row(), savings=saved)
    page = show(whole)
    expect(page.locator("#savings .headline:visible")).to_have_text(headline)
    expect(page.locator("#savings .saving:visible")).to_have_text(savings.details(whole))


def test_a_row_opens_on_its_own_usage_and_only_then_loads_the_library(show, demo):
    page = show(demo)
    assert page.evaluate("typeof Plotly") == "undefined"
    detail = open_row(page, "shop/checkout/app")
    found = demo.details[CHECKOUT]
    drawn = detail.locator(".chart").last.evaluate(TRACES)
    assert max(drawn["peak"]) == math.ceil(np.nanmax(found.charts["memory"].peak) / MI)
    (checkout,) = (each for each in demo.report.containers if RowKey.of(each) == CHECKOUT)
    assert drawn["new"][0] == checkout.recommended.requests.memory / MI
    assert drawn["now"][0] == checkout.current.requests.memory / MI
    assert drawn["limit"][0] == checkout.current.limits.memory / MI
    assert found.oom_kills
    expect(detail.locator(".tracekill .point")).to_have_count(len(found.oom_kills))
    assert detail.locator("ol li").count() == len(checkout.notes)
    shown = detail.locator(".ours").last.locator("td").all_inner_texts()
    assert shown == backtest.cells("memory", found.comparisons["memory"].outcomes["trimtab"])
    detail.locator(".chart").first.hover()
    expect(detail.locator(".hovertext")).to_contain_text("UTC: peak")


def test_a_step_without_samples_is_a_gap_and_a_far_request_is_named(show):
    one, usage = row(now="8 1Gi"), np.array([0.1, np.nan, 0.2])
    page = show(Study(report(one), {RowKey.of(one): RowEvidence({"cpu": Chart(usage, usage)})}))
    detail = open_row(page, "shop/api/app")
    drawn = detail.locator(".chart").evaluate(TRACES)
    assert drawn["peak"] == [100, 100, None, None, 200, 200]
    assert "now" not in drawn
    for text in ("request now 8, above the chart", "no usage to chart", "No backtest"):
        expect(detail).to_contain_text(text)


def test_a_report_alone_has_figures_and_says_how_to_get_charts(show):
    page = show(trimtab.render(varied(), "html"))
    expect(page.locator("#backtest")).to_contain_text("trimtab recommend -o html")
    assert cells(page, "shop/cart/app") == [
        *("oom-killed", "3", "100m", "0", "256Mi → 356Mi limit 256Mi → 356Mi", "+300Mi")
    ]
    assert cells(page, "shop/agent/app")[2:4] == ["none → 15m", "+45m"]
    assert cells(page, "shop/api/app")[3] == "\N{MINUS SIGN}5.13 cores"
    assert cells(page, "shop/report/app")[2:4] == ["500m → ?", "?"]
    expect(page.locator("#notes")).to_contain_text("scraped twice")


def test_search_statuses_and_sorting_work_together(show):
    page = show(varied())
    page.get_by_role("button", name="CPU request").click()
    assert workloads(page)[:2] == ["agent", "api"]
    assert workloads(page)[-2:] == ["search", "report"]
    page.get_by_role("button", name="CPU request").click()
    expect(page.locator("[aria-sort=descending]")).to_have_text("CPU request")
    assert workloads(page)[:2] == ["search", LONG]
    assert workloads(page)[-1] == "report"  # unknown, so last both ways
    detail = open_row(page, "shop/cart/app")
    page.get_by_role("button", name="Container").click()
    expect(detail).to_contain_text("Patch for Deployment/cart")
    page.get_by_label("Search containers").fill("SIDECAR api")
    assert workloads(page) == ["api"]
    expect(page.locator(".detail")).to_be_hidden()
    page.get_by_role("button", name="starved 1").click()
    expect(page.locator("#shown")).to_have_text("No container matches.")
    page.get_by_label("Search containers").fill("")
    assert workloads(page) == ["search"]


def test_the_keyboard_alone_finds_a_row_and_copies_the_patch_of_o_patch(show):
    page = show(varied(), permissions=["clipboard-read", "clipboard-write"])
    page.keyboard.type("/api")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.locator(".detail pre").first.wait_for()
    copied = []
    for keys in (["Tab", "Enter"], ["Tab", "Enter", "Tab", "Enter"]):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator(":focus")).to_have_text("Copied")
        copied.append(page.evaluate("navigator.clipboard.readText()"))
    command, document = copied
    assert f"# {command}\n{document}" in trimtab.render(varied(), "patch")
    [patch] = (word for word in shlex.split(command) if word.startswith("{"))
    assert json.loads(patch)["spec"] == yaml.safe_load(document)["spec"]
    page.keyboard.press("Escape")
    expect(page.locator(".detail")).to_have_count(0)
    expect(page.locator(":focus")).to_have_text("shop/api/proxy")
    expect(page.locator(":focus")).to_have_attribute("aria-expanded", "false")


def test_a_patch_is_offered_only_in_a_form_that_is_safe(show):
    rollout = row("canary", "- -", kind="Rollout", api_version="argoproj.io/v1alpha1")
    owned = row("db", target=None, notes={"change-at": "Change it in Postgres/db."})
    page = show(report(rollout, owned, row("new", provisional=True), complete=False))
    expect(page.get_by_role("note")).to_have_text(wording.INCOMPLETE)
    commands = open_row(page, "shop/canary/app").locator("pre").inner_text().split("\n")
    assert ["--type json" in command for command in commands] == [True] * 3
    expect(open_row(page, "shop/db/app").locator("pre")).to_have_count(0)
    cautions = open_row(page, "shop/new/app").locator(".caution")
    expect(cautions).to_contain_text(["INCOMPLETE", "Provisional"])


def test_names_stay_text(show, demo):
    def shown(text):
        one = row(text, kind=text, namespace=text, container=text, notes={"change-at": text})
        whole = report(one, cluster=Cluster(source="file", name=text), notes=(Note(text, text),))
        lost = {"cpu": structs.replace(demo.comparisons["cpu"], verdict="missed")}
        page = show(Study(whole, {RowKey.of(one): RowEvidence(comparisons=lost)}, lost))
        page.locator(".row button").click()
        page.locator(".detail pre").first.wait_for()
        return page, page.evaluate(
            "[...document.querySelectorAll('*')].map(e => [e.tagName, e.getAttributeNames()])"
        )

    text = "</title></script><!--\"'><img/src=x/onerror=alert(1)>{{7*7}}&amp;$(id)"
    page, structure = shown(text)
    assert structure == shown("plain")[1]
    assert page.title().endswith(text)
    for place in ("h1", "#notes", ".detail ol"):
        expect(page.locator(place)).to_contain_text(text)
    expect(page.locator(".row th b")).to_have_text(repr(text))
    assert shlex.split(page.locator(".detail pre").first.inner_text())[4] == text


def test_the_policy_runs_no_other_script(show):
    text = trimtab.render(varied(), "html")
    page = show(text.replace("<main>", "<main><script>window.ran = true</script>"))
    assert page.evaluate("window.ran") is None
    expect(page.locator("#shown")).to_have_text("Showing 11 of 11")


def test_it_is_legible_in_both_themes_on_a_phone_and_on_paper(show, demo):
    rows = (*demo.report.containers, row(LONG))
    incomplete = structs.replace(demo.report, containers=rows, complete=False)
    page = show(replace(demo, report=incomplete), color_scheme="dark")
    open_row(page, "shop/checkout/app")
    backgrounds = set()
    for other in ("Light theme", "Dark theme"):
        backgrounds.add(background(page))
        contrast, text = min(page.evaluate(CONTRASTS))
        assert contrast >= 4.5, text
        page.get_by_role("button", name=other).click()
    assert len(backgrounds) == 2
    page.set_viewport_size({"width": 320, "height": 640})
    expect(page.locator(".chart svg").first).to_have_attribute("width", re.compile(r"^2\d\d$"))
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.emulate_media(media="print")
    assert background(page) == "rgb(255, 255, 255)"
    assert min(page.evaluate(CONTRASTS))[0] >= 4.5


def test_without_scripts_every_row_is_still_there(show):
    many = report(*(row(f"api-{index}") for index in range(60)))
    page = show(many, java_script_enabled=False)
    expect(page.locator(".row:visible")).to_have_count(60)
    expect(page.locator("#search")).to_be_hidden()


@pytest.mark.parametrize("rows", [(), (row(replicas=None),)], ids=["empty", "unknown-pods"])
def test_a_report_with_little_in_it_opens(show, rows):
    page = show(report(*rows, totals=trimtab.Totals()))
    expect(page.locator("main")).to_contain_text("now unknown" if rows else "No containers found")


def test_3000_rows_show_a_page_at_a_time_and_all_can_be_reached(show, demo):
    big = multiplied(demo, 3000)
    page = show(big.report)  # charts would only add to the time; benchmarks/html_report.py has them
    expect(page.locator("#shown")).to_have_text("Showing 50 of 3,000")
    assert len(workloads(page)) == 50
    page.locator("#more").click()
    assert len(workloads(page)) == 250
    checkouts = [each.workload for each in big.report.containers if "checkout" in each.workload]
    page.locator("#search").fill(checkouts[-1])
    page.locator(".row:not([hidden]) button").click()
    expect(page.locator(".detail")).to_contain_text(f"kubectl patch deployment/{checkouts[-1]} ")
    page.locator("#search").fill("checkout")
    assert len(workloads(page)) == 50
    page.emulate_media(media="print")
    assert len(workloads(page)) == len(checkouts) > 50
    expect(page.locator("#summary")).to_contain_text(f"Only {len(checkouts)} shown: checkout")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_heaps_show_in_the_totals_the_row_and_its_detail(show, theme):
    page = show(
        with_heaps("<i>odd</i>"), color_scheme=theme, viewport={"width": 360, "height": 800}
    )
    expect(page.locator("#heaps")).to_contain_text("--resize-heap would free 4.10 GiB more")
    expect(page.locator(".row").first).to_contain_text("JVM heap 2Gi, needs 640Mi, live data 200Mi")
    expect(open_row(page, "shop/orders/app")).to_contain_text("a smaller heap would free 1400Mi")
    expect(open_row(page, "shop/relay/app")).to_contain_text("In <i>odd</i>, 2GiB → 640MiB")
    expect(open_row(page, "shop/front/app")).to_contain_text("Node.js heap of one pod: too small")
    assert page.locator("main i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert min(page.evaluate(CONTRASTS))[0] >= 4.5
    page.get_by_role("searchbox").fill("too small")
    assert workloads(page) == ["front"]
