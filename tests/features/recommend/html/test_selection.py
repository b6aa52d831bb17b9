"""Narrowing the page to one team, linking to that view and taking its patches, in Chromium."""

import json
import re

import pytest
import yaml
from msgspec import structs
from playwright.sync_api import expect

import trimtab
from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.recommend.html.browser import open_row
from tests.features.recommend.html.test_page import background, workloads
from tests.features.recommend.output.samples import report, row, varied
from trimtab.features.recommend.logic.merging import ReportPart, merge
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.output import savings, wording

PRICES = {"cpu_price": 0.04, "memory_price": 0.005, "currency": "EUR"}


@pytest.fixture(scope="module")
def grouped():
    return trimtab.recommend(demo=True, group_by="namespace", **PRICES)


def shops():
    return report(
        row("web"), row("tools", namespace="workshop"), row("shop-etl", namespace="data"), row("db")
    )


def in_cluster(name, one):
    return structs.replace(one, cluster=Cluster(source="prometheus", name=name, uid=name))


def pick(page, title, value):
    page.get_by_label(title, exact=True).select_option(value)


def totals(page):
    """Returns each resource's now, recommended, freed and added, as the cards show them."""
    cards = page.locator("#totals [data-resource]").all_inner_texts()
    return [re.findall(r"[\d,]+\.\d\d", card)[1:5] for card in cards]


def totals_of(one, part):
    return [line[1:] for line in wording.totals(structs.replace(one, totals=part.totals))[1:]]


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    return started.value.path().read_text()


def test_a_namespace_is_picked_exactly_and_named_in_the_title(show):
    page = show(shops())
    pick(page, "Namespace", "shop")
    assert workloads(page) == ["web", "db"]
    assert page.title() == "Recommended requests for namespace shop in cluster prod-eu"
    expect(page.get_by_role("button", name="oversized 2")).to_be_visible()
    page.get_by_role("button", name="Show all").click()
    assert len(workloads(page)) == 4
    assert page.title() == "Recommended requests for cluster prod-eu"


def test_totals_follow_the_filter_and_equal_each_groups_own(show, grouped):
    page = show(grouped)
    whole = page.locator("#totals").inner_text()
    assert len(grouped.groups) > 1
    for title in ("Group", "Namespace"):  # a namespace's totals are summed by the page itself
        page.get_by_label("Group", exact=True).select_option(index=0)
        for group in grouped.groups:
            pick(page, title, group.name)
            assert totals(page) == totals_of(grouped, group), group.name
            money = f"{savings.money(group.monthly, 'EUR')} a month"
            expect(page.locator("#savings .headline:visible")).to_contain_text(money)
    page.get_by_role("button", name="Show all").click()
    assert page.locator("#totals").inner_text() == whole
    assert totals(page) == totals_of(grouped, grouped)


def test_totals_follow_the_filter_in_a_report_without_its_pods_requests(show):
    init = row("web", "4 1Gi", "2 300Mi", container="migrate", role="init")
    web = row("web", "1 1Gi", "125m 512Mi", position=1, replicas=1)
    page = show(report(structs.replace(init, replicas=1), web, row("etl", namespace="data")))
    pick(page, "Namespace", "shop")
    assert totals(page) == [["4.00", "2.00", "2.00", "0.00"], ["1.00", "0.50", "0.50", "0.00"]]


def test_unknown_totals_are_not_shown_as_zero(show):
    page = show(report(row(replicas=None), row("etl", namespace="data")))
    pick(page, "Namespace", "shop")
    expect(page.locator("#totals")).to_contain_text("now unknown")
    assert "0.00" not in page.locator("#totals").inner_text()


def test_there_is_one_money_figure_with_its_currency_and_what_it_assumes(show, grouped):
    text = show(grouped).locator("#totals").inner_text()
    assert len(re.findall(r"\d EUR", text)) == 1
    assert f"{savings.money(grouped.savings.headline)} EUR" in text
    assert grouped.savings.assumes in text


def test_the_view_and_the_theme_survive_a_reload(show):
    page = show(shops(), color_scheme="light")
    pick(page, "Namespace", "shop")
    page.get_by_role("searchbox").fill("deployment app")
    for button in ("oversized 2", "Container", "Dark theme"):
        page.get_by_role("button", name=button).click()
    open_row(page, "shop/web/app")
    page.get_by_role("link", name="Backtest").click()
    dark, address = background(page), page.url
    page.reload()
    expect(page.locator(".detail")).to_contain_text("Patch for Deployment/web")
    assert (workloads(page), background(page), page.url) == (["db", "web"], dark, address)
    expect(page.get_by_role("searchbox")).to_have_value("deployment app")
    expect(page.locator("[aria-pressed=true]")).to_have_count(1)


def test_a_link_opens_a_row_beyond_the_first_page(show):
    page = show(report(*(row(f"api-{index}") for index in range(80))))
    page.get_by_role("searchbox").fill("api-70")
    link = open_row(page, "shop/api-70/app").get_by_role("link", name="Link to this row")
    address = link.evaluate("link => link.href")
    page.goto("about:blank")
    page.goto(address)
    expect(page.locator(".detail")).to_contain_text("Patch for Deployment/api-70")
    expect(page.locator(".detail")).to_be_in_viewport()


def test_a_link_to_what_the_report_lacks_says_so(show):
    page = show(shops())
    page.evaluate("location.hash = 'namespace=<b>gone</b>&sort=nonsense&theme=%'")
    expect(page.locator("h1")).to_contain_text("namespace <b>gone</b>")
    assert workloads(page) == []
    expect(page.get_by_role("button", name="Download")).to_be_disabled()
    page.evaluate("location.hash = 'row=shop/Deployment/gone/app'")
    expect(page.locator("#missing")).to_contain_text("shop/Deployment/gone/app")
    assert len(workloads(page)) == 4


def test_the_download_is_o_patch_of_the_workloads_shown(show):
    whole = varied()
    page = show(whole)
    assert download(page) == trimtab.render(whole, "patch")
    page.get_by_role("searchbox").fill("sidecar")
    api = tuple(each for each in whole.containers if each.workload == "api")
    assert download(page) == trimtab.render(structs.replace(whole, containers=api), "patch")


def test_clusters_share_a_page_and_each_patch_has_its_own_context(show, run, tmp_path):  # noqa: F811
    files = []
    for name, then in (("eu", "250m 300Mi"), ("us", "700m 300Mi")):
        files.append(tmp_path / f"{name}.json")
        files[-1].write_text(trimtab.render(in_cluster(name, report(row(then=then))), "json"))
    page = show(run("merge", *map(str, files), "-o", "html").out)
    assert len(workloads(page)) == 2
    text = download(page)
    commands = re.findall(r"^# (kubectl .* -p '(.*)'.*)$", text, re.M)
    for (command, patch), document, (name, cpu) in zip(
        commands, yaml.safe_load_all(text), [("eu", "250m"), ("us", "700m")], strict=True
    ):
        assert f"--context {name}" in command and cpu in patch
        assert json.loads(patch)["spec"] == document["spec"]
    assert text.startswith("# These patches are for several clusters")
    pick(page, "Cluster", "us")
    assert page.title() == "Recommended requests for cluster us"
    expect(open_row(page, "us/shop/api/app").locator("pre").first).to_contain_text("--context us")
    assert "--context eu" not in download(page)


def test_a_clusters_totals_are_its_own(show, grouped):
    shop = trimtab.recommend(demo=True, group_by="namespace", namespace=["shop"], **PRICES)
    parts = {"eu": grouped, "us": shop}
    both = merge(ReportPart(name, in_cluster(name, each)) for name, each in parts.items())
    page = show(both)
    assert "parts of 2 clusters" in page.title()
    for name, each in parts.items():
        pick(page, "Cluster", name)
        assert totals(page) == totals_of(each, each)
    assert page.title().endswith("namespace shop in cluster us")


def test_a_groups_name_stays_text_in_the_title_and_the_link(show, grouped):
    text = '</script><img src=x> "R&D" #1 +50%'
    first, *others = grouped.groups
    rows = [
        structs.replace(each, group=text) if each.group == first.name else each
        for each in grouped.containers
    ]
    groups = (structs.replace(first, name=text), *others)
    page = show(structs.replace(grouped, groups=groups, containers=tuple(rows)))
    pick(page, "Group", text)
    page.reload()
    expect(page.locator("h1")).to_contain_text(text)
    assert len(workloads(page)) == sum(each.group == text for each in rows)
    assert page.locator("img").count() == 0
