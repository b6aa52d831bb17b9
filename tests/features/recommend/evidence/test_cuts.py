"""A cut needs a whole week, seen on every running pod. Real API server, real Prometheus."""

import pytest

from tests.features.recommend.evidence.cluster import START, App, serve
from tests.support.builders import codes, message, spelled
from tests.support.history import END
from trimtab.base.times import DAY, HOUR, MINUTE, format_time

pytestmark = pytest.mark.lab

BIG = "2 4Gi"
HALF = "1024m 2080Mi"
SPARE = {"priorityClassName": "spare"}


def three_pods(namespace, **busy):
    """db-0 is idle and always scraped. `busy` says when the other two were."""
    app = App(namespace, BIG).runs("db-0").runs("db-1").runs("db-2").uses(0.05, 400)
    for pod in ("db-1", "db-2") if busy else ():
        app.uses(0.05, 400, pod, **busy)
    return app


def shifts(app, spans, pod=lambda number: "db-0"):
    for number, (start, end) in enumerate(spans):
        app.uses(0.05, 400, pod(number), start=round(start), end=round(end))
    return app


def replica(number):
    return f"db-7d9f8c6b54-x2x4{'bcdfghjklmnpqrs'[number]}"


# END is a midnight. For the workloads that rest at weekends, it ends a Sunday.
WEEKDAYS = [(END - 14 * DAY, END - 9 * DAY), (END - 7 * DAY, END - 2 * DAY)]
DAYTIME = [(END - day * DAY - 8 * HOUR, END - day * DAY) for day in range(13, -1, -1)]
APPS = [
    three_pods("unscraped"),
    three_pods("no-longer-scraped", end=END - 2 * DAY),
    three_pods("scraped-since-today", start=END - 5 * HOUR),
    three_pods("all-scraped", start=START),
    App("new-pod", BIG).runs().runs("db-1", END - 2 * MINUTE).uses(0.05, 400),
    App("sunday", BIG).runs().uses(0.05, 400, start=END - 22 * HOUR),
    App("halved", HALF).runs().uses(0.05, 400, start=END - 22 * HOUR),
    shifts(App("three-recordings", BIG).runs(), DAYTIME[-3:]),
    shifts(App("never-a-night", BIG).runs(), DAYTIME),
    shifts(App("off-at-night", BIG).runs(since=DAYTIME[-1][0]), DAYTIME),
    shifts(App("weekends", BIG, "Deployment"), WEEKDAYS, replica),
    shifts(App("weekends-set", BIG), WEEKDAYS),
    shifts(App("abandoned", BIG, "Deployment"), [(START, END - 2 * DAY)], replica),
    App("pause", "3 12Gi", spec=SPARE, image="registry.example/pause:3.9").runs().uses(0, 0.3),
    App("sleep", "3 12Gi", spec=SPARE).runs().uses(0.0001, 2),
    App("preemptible", "3 12Gi", spec=SPARE).runs().uses(0.3, 900),
    App("bursts", "1200m 1Gi 1200m 1Gi").runs().uses(0.078, 900),
]


@pytest.fixture(scope="module")
def cluster(_servers, api_server):
    spare = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": -10}
    api_server.apply(spare | {"metadata": {"name": "spare"}})
    yield from serve(_servers, api_server, APPS)


def is_full_cut(row):
    return row.recommended.requests.cpu < 0.1 and not row.provisional


@pytest.mark.parametrize("namespace", ["unscraped", "no-longer-scraped"])
def test_nothing_is_lowered_while_running_pods_are_unseen(cluster, namespace):
    row = cluster.row(namespace, min_history="1d")
    assert (row.recommended, row.provisional) == (row.current, True)
    assert "db-1, db-2" in message(row, "unseen-pods")


@pytest.mark.parametrize("namespace", ["all-scraped", "new-pod", "off-at-night"])
def test_a_whole_week_on_every_pod_allows_the_full_cut(cluster, namespace):
    assert is_full_cut(cluster.row(namespace))


@pytest.mark.parametrize(
    "namespace", ["sunday", "three-recordings", "never-a-night", "scraped-since-today"]
)
def test_until_a_week_has_been_seen_at_most_half_goes(cluster, namespace):
    row = cluster.row(namespace)
    assert (spelled(row.recommended), row.provisional, row.status) == (HALF, True, "oversized")
    assert row.estimate.cpu < 0.1
    assert "The full cut will be advised from" in message(row, "partial-week")


def test_the_row_gives_the_day_on_which_the_week_is_whole(cluster):
    day = format_time(END - 22 * HOUR + 7 * DAY)[:10]
    assert day in message(cluster.row("sunday"), "partial-week")


def test_another_run_does_not_halve_it_again(cluster):
    row = cluster.row("halved")
    assert row.recommended == row.current


def test_an_explicit_min_history_is_all_that_is_waited_for(cluster):
    assert is_full_cut(cluster.row("sunday", min_history="12h"))
    assert "thin-history" in codes(cluster.row("sunday", min_history="2d"))


def test_a_window_shorter_than_a_week_says_what_to_change(cluster):
    assert "--history 7d" in message(cluster.row("all-scraped", history="3d"), "partial-week")
    assert is_full_cut(cluster.row("all-scraped", history="7d"))


@pytest.mark.parametrize("namespace", ["weekends", "weekends-set"])
def test_a_workload_that_usually_scales_to_zero_keeps_its_advice(cluster, namespace):
    assert is_full_cut(cluster.row(namespace))


def test_a_workload_that_stopped_for_the_first_time_is_not_lowered(cluster):
    row = cluster.row("abandoned")
    assert (row.recommended, "stale-history" in codes(row)) == (row.current, True)


@pytest.mark.parametrize("namespace", ["pause", "sleep"])
def test_pods_that_hold_capacity_keep_their_requests(cluster, namespace):
    row = cluster.row(namespace)
    assert (row.recommended, row.status, codes(row)) == (row.current, "ok", {"placeholder"})


def test_real_work_of_a_negative_priority_is_sized(cluster):
    assert cluster.row("preemptible").recommended.requests.cpu < 0.5


def test_a_lowered_cpu_limit_leaves_capacity_for_bursts(cluster):
    assert 3 * 0.078 < cluster.row("bursts", limits="fit").recommended.limits.cpu < 1.2
