"""A diff credits changed requests with exactly what the pods gave up."""

import random

import pytest
from msgspec import structs

import trimtab
from tests.features.diff.reports import PRICES, THEN, as_first_released, diff, report, resized, uses
from tests.support.builders import NOW, amounts, codes, container, workload
from trimtab.base.resources import GI, Amounts
from trimtab.base.times import HOUR
from trimtab.features.diff.model import Figures
from trimtab.features.recommend.logic.merging import ReportPart, merge

PARTS = ("saved", "replicas", "added", "removed", "unknown")
WEB = workload("2 2Gi", replicas=4)
DB = workload("1 1Gi", name="db", namespace="data")


def cores(result):
    return {part: cpu for part in PARTS if (cpu := getattr(result, part).cpu)}


def test_a_resize_in_place_saves_though_the_template_stays():
    result = diff([WEB], [resized(WEB, "500m 1Gi")], **PRICES)
    assert result.saved == Figures(6, 4 * GI, pytest.approx((6 * 0.03 + 4 * 0.004) * 730))
    assert cores(result) == {"saved": 6}


def test_editing_the_template_to_match_resized_pods_saves_nothing_more():
    result = diff([resized(WEB, "500m 1Gi")], [workload("500m 1Gi", replicas=4)])
    assert (cores(result), result.risks) == ({}, ())


def test_new_pods_at_the_templates_size_do_not_dilute_a_saving():
    grown = resized(workload("2 2Gi", replicas=8), "500m 2Gi", pods=4)
    result = diff([WEB], [grown])
    assert cores(result) == {"saved": 6, "replicas": -8}
    assert "scaled-out" in codes(result)


def test_where_both_changed_the_new_requests_count_for_todays_pods():
    assert cores(diff([WEB], [workload("1 2Gi", replicas=3)])) == {"saved": 3, "replicas": 2}


def test_workloads_that_come_go_or_scale_save_nothing():
    after = [workload("2 2Gi", replicas=0), workload("3 1Gi", name="new")]
    assert cores(diff([WEB, DB], after)) == {"replicas": 8, "added": -3, "removed": 1}


@pytest.mark.parametrize("saved_by", [lambda made: made, as_first_released])
def test_a_pod_counts_as_the_scheduler_counts_it(saved_by):
    def pod(init, app):
        parts = (
            container("100m 1Gi", "proxy", role="sidecar"),
            container(f"{init} 1Gi", "setup", role="init"),
            container(f"{app} 1Gi"),
            container("200m 1Gi", "mesh", injected=True),
        )
        return [workload(*parts, pod={"overhead": amounts("250m 1Gi")})]

    before = saved_by(report(pod(3, 2), THEN))
    assert cores(diff(before, pod(3, 1))) == {}
    assert cores(diff(before, pod(1, 1))) == {"saved": 1.8}


def test_a_change_of_prices_saves_nothing():
    before = report([WEB], THEN, cpu_price="9", memory_price="9")
    assert diff(before, report([WEB], **PRICES)).saved.monthly == 0
    after = report([workload("1 2Gi", replicas=4)], **PRICES)
    assert diff(before, after).saved.monthly == pytest.approx(4 * 0.03 * 730)
    assert diff(before, after, cpu_price="1", memory_price="0").saved.monthly == 4 * 730
    assert diff(before, [WEB]).saved.monthly is None


def test_a_workload_that_went_keeps_its_price_if_the_price_list_is_the_same():
    def listed(made, digest):
        shares = (structs.replace(row.share, prices=Amounts(0.05, 0)) for row in made.containers)
        rows = (structs.replace(r, share=s) for r, s in zip(made.containers, shares, strict=True))
        settings = made.settings | {"price_list": digest}
        return structs.replace(made, containers=tuple(rows), settings=settings)

    before = listed(report([WEB, DB], THEN), "one")
    assert diff(before, listed(report([WEB]), "one")).removed.monthly == pytest.approx(0.05 * 730)
    assert "unpriced" in codes(diff(before, listed(report([WEB]), "another")))


def test_a_jobs_saving_is_priced_for_the_hours_that_it_runs():
    def job(size, end):
        runs = [
            uses((end - n * 24 * HOUR, "1 1Gi"), pod=f"web-{n}", start=end - (n * 24 + 1) * HOUR)
            for n in range(14)
        ]
        return report([workload(size, kind="CronJob", batch=True)], end, {"web": runs}, **PRICES)

    before, after = job("8 2Gi", THEN), job("2 2Gi", NOW)
    assert diff(before, after).saved.monthly == pytest.approx(6 * 0.03 * 730 / 24, rel=0.05)
    assert diff(as_first_released(before), as_first_released(after)).saved.monthly is None


@pytest.mark.parametrize(
    "narrower",
    [
        lambda end: report([WEB, DB], end, namespace=["shop"]),
        lambda end: report([WEB, DB], end, workloads=["sts/web"]),
        lambda end: report([WEB], end, has_every_pod=False),  # as a tenant scans, without -n
        lambda end: report([WEB], end, selector="tier!=db"),
        lambda end: structs.replace(report([WEB], end), complete=False),
    ],
)
def test_a_workload_that_a_report_may_have_missed_is_unknown(narrower):
    result = diff([WEB, DB], narrower(NOW))
    assert cores(result) == {"unknown": 1}
    assert "unknown-workloads" in codes(result)
    assert cores(diff(narrower(THEN), [WEB, DB])) == {"unknown": -1}


def test_a_workload_that_changes_teams_saves_neither_team_anything():
    before, after = ([structs.replace(WEB, labels={"team": name})] for name in "ab")
    result = diff(before, after, group_by="label:team")
    assert [(each.name, cores(each)) for each in result.groups] == [("b", {})]
    assert result.workloads[0].previous_group == "a"


def test_clusters_of_merged_reports_are_matched_by_uid():
    def merged(end, **clusters):
        return merge(ReportPart(uid, report(own, end, uid=uid)) for uid, own in clusters.items())

    before = merged(THEN, eu=[WEB], us=[WEB], asia=[DB])
    result = diff(before, merged(NOW, eu=[WEB], us=[resized(WEB, "1 2Gi")]))
    assert cores(result) == {"saved": 4, "unknown": 1}
    assert [each.cluster for each in result.workloads] == ["us", "asia"]


def some_cluster(rng, end):
    def size():
        return f"{rng.randint(1, 3000)}m {rng.randint(40, 4000)}Mi"

    workloads = [
        workload(
            size(),
            container(size(), "other", role=rng.choice(["main", "init", "sidecar"])),
            name=f"w{number}",
            namespace=f"n{number % 3}",
            kind=("Deployment", "DaemonSet", "CronJob")[number % 3],
            batch=number % 3 == 2,
            replicas=rng.randint(0, 7),
            labels=rng.choice([{}, {"team": "a"}, {"team": "b"}]),
        )
        for number in rng.sample(range(12), 9)
    ]
    workloads = [resized(each, size(), size(), pods=rng.randint(0, 3)) for each in workloads]
    made = report(workloads, end, **PRICES)
    return structs.replace(made, complete=rng.random() < 0.7)


@pytest.mark.parametrize("seed", range(15))
def test_parts_and_groups_add_up(seed):
    rng = random.Random(seed)
    before, after = some_cluster(rng, THEN), some_cluster(rng, NOW)
    result = diff(before, after, group_by="label:team")
    for field in Figures.__struct_fields__:
        for each in (result, *result.groups, *result.workloads):
            change = getattr(each.before, field) - getattr(each.after, field)
            parts = sum(getattr(getattr(each, part), field) for part in PARTS)
            assert parts == pytest.approx(change, abs=1e-5, rel=1e-14)
        for part in ("before", "after", "available", *PARTS):
            groups = sum(getattr(getattr(each, part), field) for each in result.groups)
            assert groups == pytest.approx(getattr(getattr(result, part), field), abs=1e-5)
    assert result.before.cpu == pytest.approx(before.totals.current.cpu)
    assert result.after.memory == pytest.approx(after.totals.current.memory)


@pytest.mark.parametrize("seed", range(8))
def test_a_reports_diff_with_itself_is_zero(seed):
    made = trimtab.recommend(demo=True, **PRICES) if seed == 0 else None
    made = made or some_cluster(random.Random(seed), NOW)
    result = diff(made, made)
    assert {getattr(result, part) for part in PARTS} == {Figures(0, 0, 0)}
    assert result.workloads == result.regressions == result.risks == ()
    assert result.available.cpu == pytest.approx(made.savings.requests.cpu)
    assert result.available.monthly == pytest.approx(made.savings.monthly, abs=0.05)
