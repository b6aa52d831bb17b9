"""Summing a report by namespace, label or annotation, in a scan and in `merge`."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from msgspec import structs

import trimtab
from tests.features.diff.reports import as_first_released
from tests.features.diff.reports import report as report_of
from tests.support.builders import WINDOW, container, workload
from trimtab.base.output.layout import width_of
from trimtab.base.resources import Amounts, Resources
from trimtab.features.recommend.logic.groups import with_groups
from trimtab.features.recommend.logic.merging import ReportPart, merge
from trimtab.features.recommend.logic.report_data import ReportData, assemble_report
from trimtab.features.recommend.logic.savings.totals import WorkloadRequests
from trimtab.features.recommend.logic.selection import shard_of
from trimtab.features.recommend.model.report import Cluster, Shard
from trimtab.k8s.workloads import Owner

PRICES = {"cpu_price": 0.03, "memory_price": 0.004}
OLD_SHARDS = Path(__file__).with_name("version-1.jsonl")


def data(report):
    return json.loads(trimtab.render(report, "json"))


def names(report):
    return [group["name"] for group in report["groups"]]


def said(report):
    return " ".join(note["message"] for note in report["notes"] if note["code"] == "groups")


def assert_adds_up(report):
    for field, total in report["totals"].items():
        for resource, amount in total.items():
            parts = [group["totals"][field][resource] for group in report["groups"]]
            assert round(sum(parts), 3) == amount, (field, resource)
    monthly = [group["monthly"] for group in report["groups"]]
    assert round(sum(monthly), 2) == report["savings"]["monthly"]
    assert monthly == sorted(monthly, reverse=True)


def in_cluster(report, name):
    return structs.replace(report, cluster=Cluster(source="demo", name=name))


def as_released(report):
    """The JSON of a report without the keys that the first release lacked."""
    saved = data(report)
    for row in saved["containers"]:
        del row["share"], row["labels"], row["group"]
    del saved["groups"], saved["group_by"]
    return json.dumps(saved)


@pytest.fixture(scope="module")
def teams():
    return trimtab.recommend(demo=True, history="2d", group_by=" Label: team", **PRICES)


def test_the_demo_has_teams_and_an_unlabelled_workload(teams):
    report = data(teams)
    assert set(names(report)) == {"storefront", "analytics", "platform", "payments", None}
    assert (report["group_by"], said(report)) == ("label:team", "")
    assert {row["workload"] for row in report["containers"] if not row["group"]} == {"logs"}
    assert_adds_up(report)


def test_a_group_is_what_a_scan_of_its_workloads_alone_gives(teams):
    alone = trimtab.recommend(demo=True, history="2d", selector="team=storefront", **PRICES)
    group = next(each for each in teams.groups if each.name == "storefront")
    assert group.totals == alone.totals
    assert group.monthly == pytest.approx(alone.savings.monthly, abs=0.011)


@pytest.mark.parametrize("text", ["team", "label:", "namespace:x", "label:a=b", "label:a,b"])
def test_a_wrong_grouping_is_refused(run, text):
    assert "like label:team" in run("recommend", "--demo", "--group-by", text).refusal


def test_a_label_that_nothing_has_is_pointed_out(demo, run, save):
    report = run("merge", save("all", demo[0]), "--group-by=label:tea", "-ojson").report
    assert names(report) == [None] and "has the label tea;" in said(report)


def random_scans(seed, template):
    """Returns one scan of random workloads, and its shards. Pods' averages are uneven."""
    draw = random.Random(seed)
    rows, requests = [], []

    def size():
        return trimtab.Amounts(draw.randint(1, 4000) / 1000, draw.randint(1, 2**32))

    for number in range(draw.randint(1, 40)):
        namespace, pods = f"space-{draw.randrange(8)}", draw.choice([0, 1, 3, 7, 50])
        team = draw.choice(["", *(f"team={each}" for each in "abcdefg")])
        for position in range(draw.randint(1, 3)):
            own = {"namespace": namespace, "workload": f"w{number}", "position": position}
            rows.append(structs.replace(template, **own, container=f"c{position}", labels=team))
        now = size()
        reserved = draw.choice([None, trimtab.Amounts(now.cpu / 7, now.memory / 11)])
        sizes = now, draw.choice([now, size()]), reserved
        key = namespace, Owner(template.kind, f"w{number}")
        requests.append(WorkloadRequests(key, pods, *sizes, draw.choice([None, draw.random()])))

    def scan(shard):
        def held(namespace):
            return not shard or shard_of(namespace, shard.count) in shard.indexes

        figures = ReportData(
            window=WINDOW,
            latest_end=WINDOW.end,
            prices=trimtab.Amounts(*PRICES.values()),
            settings_known=True,
            complete=True,
            notes=(),
            unread=(),
            unattributed=(),
            oldest=None,
            requests=tuple(each for each in requests if held(each.key[0])),
            placement=None,
        )
        own = [row for row in rows if held(row.namespace)]
        return assemble_report(figures, own, Cluster(source="demo", name="c"), PRICES, shard)

    count = draw.randint(2, 5)
    shards = [scan(Shard(indexes=(index,), count=count)) for index in range(count)]
    return scan(None), draw.sample(shards, count)


@pytest.mark.parametrize("by", ["namespace", "label:team"])
def test_groups_add_up_and_merged_shards_give_the_groups_of_one_scan(demo, by):
    for seed in range(40):
        whole, shards = random_scans(seed, demo[0].containers[0])
        whole = with_groups(whole, by)
        assert_adds_up(data(whole))
        assert not any("do not account" in note.message for note in whole.notes)
        assert merge((ReportPart("", each) for each in shards), by) == whole
        assert merge(ReportPart("", with_groups(each, by)) for each in shards) == whole
        other = in_cluster(random_scans(-seed - 1, demo[0].containers[0])[0], "other")
        assert_adds_up(data(merge([ReportPart("", whole), ReportPart("", other)], by)))


def test_shards_made_without_the_flag_are_grouped_by_label(demo, teams, run, save):
    merged = run("merge", save("log", *demo[1]), "--group-by", "label:team", "-ojson")
    assert merged.report == data(teams)


def test_a_team_is_summed_over_clusters(teams, run, save):
    both = save("both", in_cluster(teams, "eu"), in_cluster(teams, "us"))
    report = run("merge", both, "-ojson").report
    assert [each["monthly"] for each in report["groups"]] == [2 * g.monthly for g in teams.groups]
    again = run("merge", save("again", json.dumps(report)), "--group-by=namespace", "-ojson").report
    assert set(names(again)) == {"shop", "data", "ops"}
    assert_adds_up(again)
    assert run("merge", both, "-ohtml").out.lower().startswith("<!doctype html")


def test_released_shards_are_grouped_by_namespace_but_have_no_labels(run):
    report = run("merge", OLD_SHARDS, "--group-by=namespace", "-ojson").report
    assert None not in names(report)
    assert_adds_up(report)
    assert "has no labels" in run("merge", OLD_SHARDS, "--group-by=label:team").refusal


def test_a_released_report_is_grouped_from_its_containers(demo, run, save):
    exact = {each.name: each.totals for each in with_groups(demo[0], "namespace").groups}
    report = run(
        "merge", save("old", as_released(demo[0])), "--group-by=namespace", "-ojson"
    ).report
    assert_adds_up(report)
    for group in report["groups"]:
        assert group["totals"]["freed"]["cpu"] == (
            (group["name"] and exact[group["name"]].freed.cpu) or 0
        )


def test_deleted_rows_are_not_charged_to_another_team(teams, run, save):
    kept = tuple(row for row in teams.containers if row.group != "analytics")
    report = run("merge", save("cut", structs.replace(teams, containers=kept)), "-ojson").report
    assert_adds_up(report)
    assert "rows were deleted" in said(report)
    assert report["groups"][0]["totals"] == data(teams)["groups"][0]["totals"]


def test_an_annotation_needs_the_flag_at_the_scan(demo, run, save):
    refusal = run("merge", save("plain.json", demo[0]), "--group-by=annotation:owner").refusal
    assert "plain.json was not made with --group-by annotation:owner" in refusal


def test_a_file_is_grouped_by_namespace_and_says_that_it_has_no_labels(run):
    given = ("recommend", "--from", Path(__file__).parents[4] / "examples/usage.csv", "-ojson")
    report = run(*given, "--group-by=namespace").report
    assert set(names(report)) == {row["namespace"] for row in report["containers"]}
    report = run(*given, "--group-by=label:team").report
    assert [each["totals"] for each in report["groups"]] == [report["totals"]]
    assert "no labels" in said(report)


def test_team_names_stay_text(teams):
    values = ["\x1b[2J\n", "=1+1;@x", "a|b`[x](y) @bob", "(no annotation)", "支払い" * 20, None]
    by_workload = dict(
        zip(sorted({r.workload for r in teams.containers}), values * 2, strict=False)
    )
    rows = tuple(structs.replace(r, group=by_workload[r.workload]) for r in teams.containers)
    report = with_groups(structs.replace(teams, containers=rows), "annotation:owner")
    assert set(names(data(report))) == set(values)

    table = trimtab.render(report)
    assert "\x1b" not in table and "\n'(no annotation)' " in table and "\n(no annotation) " in table
    assert [line for line in table.splitlines() if width_of(line) > 80] == ["支払い" * 20]
    assert "| `'a\\x7cb\\x60[x](y) @bob'` |" in trimtab.render(report, "markdown")
    lines = list(csv.DictReader(io.StringIO(trimtab.render(report, "csv"))))
    assert {"'=1+1;'@x", "\\x1b[2J\\n", ""} < {line["group"] for line in lines}
    assert [float(line["monthly"]) for line in lines] == [g.monthly for g in report.groups]


def test_an_older_reports_groups_claim_no_saving_on_injected_containers():
    web = workload("2 2Gi", container("1 1Gi", "mesh", injected=True), replicas=4)
    old = as_first_released(report_of([web], **PRICES))
    small = Resources(Amounts(0.1, 2**27))
    rows = (
        structs.replace(row, recommended=small) if row.role == "injected" else row
        for row in old.containers
    )
    (group,) = with_groups(structs.replace(old, containers=tuple(rows)), "namespace").groups
    assert (group.name, group.totals, group.monthly) == ("shop", old.totals, 0)


def test_the_heading_of_the_groups_money_names_the_currency(teams):
    in_euros = structs.replace(teams, savings=structs.replace(teams.savings, currency="EUR"))
    for output in ("table", "markdown"):
        assert "worth a month (EUR)" in trimtab.render(in_euros, output).replace("\\", "")
        assert "worth a month" in trimtab.render(teams, output)
