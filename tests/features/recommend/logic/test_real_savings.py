"""Savings count what the pods reserve now, for the hours that they run, and only real nodes."""

import pytest
from msgspec import structs

from tests.features.recommend.logic.clusters import nodes, row_of, running, scan, uses, with_advice
from tests.support.builders import NOW, codes, hpa, message, resources
from trimtab import render
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.features.recommend.output.savings import sentences
from trimtab.k8s.pods import with_resources

PRICES = {"cpu_price": "0.03", "memory_price": "0", "resource": "cpu", "min_history": "1d"}
IDLE = [uses("100m 900Mi")]


def full_month(report):
    """What cutting one pod of web would save if that pod always ran."""
    row = row_of(report, "web")
    cut = row.current.requests.cpu - row.recommended.requests.cpu
    assert cut > 1
    return cut * 0.03 * 730


@pytest.mark.parametrize("days", [14, 9])
@pytest.mark.parametrize(("replicas", "since"), [(1, 0), (0, 7 * HOUR)])
def test_a_cron_job_saves_for_its_runs_whenever_the_report_is_made(replicas, since, days):
    runs = uses("1 900Mi", lambda ago: ((ago - since) % DAY < 30 * MINUTE) & (ago < days * DAY))
    job = running("8 1Gi", replicas, kind="CronJob", batch=True)
    report = scan([], [job], {"web": [runs]}, **PRICES)
    assert report.savings.monthly == pytest.approx(full_month(report) / 48, rel=0.02)
    assert "running-hours" in codes(report.savings)
    assert " a month less" in sentences(report)[0]


@pytest.mark.parametrize(("replicas", "since"), [(1, 3 * DAY), (0, 12 * HOUR)])
def test_a_workload_that_is_idle_at_weekends_saves_for_five_days_in_seven(replicas, since):
    weekdays = uses("100m 900Mi", lambda ago: (ago - since) % (7 * DAY) < 5 * DAY)
    report = scan([], [running("3 1Gi", replicas)], {"web": [weekdays]}, **PRICES)
    assert report.savings.monthly == pytest.approx(full_month(report) * 5 / 7, rel=0.02)


def test_a_gap_in_the_metrics_is_not_idle_time():
    gap = uses("100m 900Mi", lambda ago: abs(ago - 11 * DAY) > DAY)
    web = running("3 1Gi", 1, marks={"started": NOW - 20 * DAY})
    report = scan([], [web], {"web": [gap]}, **PRICES)
    assert report.savings.monthly == pytest.approx(full_month(report), abs=0.01)


def test_an_hpas_workload_saves_for_its_mean_replicas():
    peak = uses("100m 900Mi", lambda ago: ago % DAY < 6 * HOUR)
    web = running("3 1Gi", 5, autoscalers=hpa("cpu", "100m"))
    report = scan([], [web], {"web": IDLE + [peak] * 4}, **PRICES)
    assert report.savings.monthly == pytest.approx(full_month(report) * 2, rel=0.02)


@pytest.mark.parametrize("fields", [{"kind": "CronJob", "batch": True}, {}])
def test_no_node_is_freed_by_pods_that_happen_to_be_running(fields):
    runs = [uses("100m 900Mi", lambda ago: ago % DAY < 2 * HOUR)] * 8
    report = scan(nodes(), [running("3 1Gi", **fields)], {"web": runs}, **PRICES)
    assert report.savings.requests.cpu > 8
    assert (report.savings.nodes.freed, report.savings.nodes.monthly) == (0, 0)


def test_pods_that_volumes_tie_to_their_nodes_free_none():
    web = running("3 1Gi", pod={"has_other_rules": True})
    savings = scan(nodes(), [web], {"web": IDLE * 8}, **PRICES).savings
    assert (savings.nodes.freed, savings.nodes.monthly) == (0, 0)
    assert "8 of the pods count as staying" in message(savings, "not-modelled")


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": {"eks.amazonaws.com/compute-type": "fargate"}},
        {"labels": {"type": "virtual-kubelet"}},
        {"prefix": "gk3-"},
    ],
)
def test_nodes_that_are_billed_by_the_pod_are_neither_packed_nor_freed(fields):
    made = nodes(**fields)
    web = running("3 1Gi", on=[each.name for each in made])
    alone = scan(made, [web], {"web": IDLE * 8}, **PRICES).savings
    assert alone.monthly > 0
    assert (alone.nodes, codes(alone)) == (None, {"nodes-unknown"})
    mixed = scan(made + nodes(2, prefix="plain"), [web], {"web": IDLE * 8}).savings.nodes
    assert (mixed.total, mixed.freed) == (2, 0)


def test_a_saving_that_a_resize_in_place_has_made_is_not_offered_again():
    workloads, usage = [running("3 1Gi")], {"web": IDLE * 8}
    first = scan(nodes(), workloads, usage, **PRICES)
    again = scan(nodes(), with_advice(workloads, first, in_place=True), usage, **PRICES)
    assert first.savings.monthly > 0
    assert (again.savings.monthly, again.savings.nodes.freed) == (0, 0)
    assert again.totals.current == again.totals.recommended == first.totals.recommended
    row = row_of(again, "web")
    assert (row.recommended, row.target) == (first.containers[0].recommended, workloads[0].target)
    assert "of CPU and its template 3." in message(row, "template-differs")


def test_totals_count_each_pod_at_its_own_size_even_without_advice():
    web = running("1 1Gi", 2)
    grown = structs.replace(web.pods[1], spec=with_resources(web.spec, [resources("3 1Gi")]))
    report = scan([], [structs.replace(web, pods=(web.pods[0], grown))], {})
    assert report.totals.current.cpu == report.totals.recommended.cpu == 4
    assert "request 1 to 3 of CPU" in message(row_of(report, "web"), "template-differs")


def test_the_table_says_that_pods_and_template_differ():
    workloads, usage = [running("3 1Gi")], {"web": IDLE * 8}
    first = scan(nodes(), workloads, usage, **PRICES)
    again = scan(nodes(), with_advice(workloads, first, in_place=True), usage, **PRICES)
    assert ["(differs)" in render(each) for each in (first, again)] == [False, True]


def test_a_saving_of_a_workload_without_pods_does_not_contradict_its_requests():
    weekdays = [uses("100m 900Mi", lambda ago: ago % (7 * DAY) > DAY)]
    report = scan(nodes(), [running("3 1Gi", 0)], {"web": weekdays}, **PRICES)
    assert report.savings.monthly > 0
    assert "Requests stay the same in total." in sentences(report)
    assert "for the hours that their pods ran" in sentences(report)[-1]
