"""Series that gave other tools wrong numbers give right ones. Each has its own namespace."""

import contextlib

import numpy as np
import pytest

from tests.support import history, profiles
from tests.support.history import END, MI, container, counter, ended, owners, restarts, scrapes
from trimtab.base.times import HOUR, MINUTE, SECOND, Span
from trimtab.usage.sources.prometheus import usage

START = END - 6 * HOUR
TIMES = scrapes(START, END)
WEB, POD = "StatefulSet/web", "web-0"
NO_ID = {"id": "", "name": ""}
STEADY = {"cores": 0.2, "memory": 100 * MI}
INTERVALS = (5, 15, 120, 300)
RESTART = int(TIMES[180]) - 20 * SECOND  # just before a whole hour, and seen just after it
RUNS = (slice(180), slice(180, None))
HIDDEN = np.append(np.linspace(3.21, 5, 180), 12 + 0.01 * np.arange(180))  # 5, then 12

CASES = {}


def case(name, *workloads):
    def register(build):
        CASES[name] = (workloads or (WEB,), build)
        return build

    return register


def scraped_thrice(label, shift, amounts=STEADY):
    def build(namespace):
        for number in range(3):
            labels = {label: f"scraper-{number}"}
            yield from container(namespace, POD, TIMES + shift * number, labels=labels, **amounts)

    return build


case("by-service")(scraped_thrice("service", 0))
case("by-job")(scraped_thrice("job", 0))
case("by-replica")(scraped_thrice("prometheus_replica", 13_337))
case("memory-only")(scraped_thrice("service", 0, {"memory": 100 * MI}))


@case("cgroups")
def _(namespace):
    for run, (name, cores) in enumerate((("app", 0.2), ("", 0.201), ("POD", 0.001))):
        memory = (100 + run) * MI
        yield from container(namespace, POD, TIMES, name=name, cores=cores, memory=memory, run=run)


@case("reset")
def _(namespace):
    yield from container(namespace, POD, TIMES, seconds=HIDDEN + 35 * (TIMES < RESTART), memory=MI)


@case("new-start")
def _(namespace):
    yield from container(namespace, POD, TIMES, seconds=HIDDEN, memory=MI, labels=NO_ID)
    started = np.where(TIMES < RESTART, START - HOUR, RESTART)
    yield from container(namespace, POD, TIMES + 9 * SECOND, started=started, labels=NO_ID)


@case("new-id")
def _(namespace):
    for run, part in enumerate(RUNS):
        yield from container(namespace, POD, TIMES[part], seconds=HIDDEN[part], memory=MI, run=run)


@case("stale")
def _(namespace):
    for part in RUNS:
        series = container(namespace, POD, TIMES[part], cores=0.01 / 60, memory=MI)
        yield from ended(series, TIMES[part][-1] + SECOND)


@case("name-reused")
def _(namespace):
    for run, part in enumerate(RUNS):
        times, node, uid = TIMES[part], {"instance": f"node-{run}"}, f"uid-{run}"
        amounts = {"seconds": HIDDEN[part], "memory": MI}
        yield from container(namespace, POD, times, run=run, labels=node, **amounts)
        yield from restarts(namespace, POD, times, {times[50]: "OOMKilled"}, uid=uid, limit=64 * MI)


for seconds in INTERVALS:

    @case(f"every-{seconds}")
    def _(namespace, every=seconds * SECOND):
        times = scrapes(START, END, every)
        memory = np.where(np.arange(len(times)) == 1, 1100 * MI, 450 * MI)
        yield from container(namespace, POD, times, cores=0.2, memory=memory, started=START)


@case("gap")
def _(namespace):
    times = np.delete(TIMES, range(100, 280))
    yield from container(namespace, POD, times, **STEADY)
    yield from restarts(namespace, POD, times, {START + 10 * MINUTE: "OOMKilled"}, limit=128 * MI)


@case("state-replicas")
def _(namespace):
    yield from container(namespace, POD, TIMES, **STEADY)
    ends = {START + HOUR: "OOMKilled", START + 2 * HOUR: "Error"}
    for lag in (0, 1):
        late = {time + lag * 90 * SECOND: reason for time, reason in ends.items()}
        labels = {"instance": f"replica-{lag}"}
        yield from restarts(namespace, POD, TIMES + lag * 500, late, labels=labels)


@case("names", "Deployment/api", "Deployment/api-gateway")
@case("names-unowned", "Deployment/api", "Deployment/api-gateway")
def _(namespace):
    for name, cores in (("api", 0.1), ("api-gateway", 2)):
        pod = f"{name}-7d9f8c6b54-x2x4z"
        yield from container(namespace, pod, TIMES, cores=cores, memory=MI)
        if namespace == "history-names":
            yield from owners(namespace, pod, TIMES, f"Deployment/{name}")


@case("ambiguous", "Deployment/api", "DaemonSet/api-7d9f8c6b54")
def _(namespace):
    yield from container(namespace, "api-7d9f8c6b54-x2x4z", TIMES, **STEADY)


@case("throttled")
def _(namespace):
    for number, share in enumerate((0.5, 0.1, 0)):
        seconds = counter(TIMES, 0.2, 3)
        amounts = {"seconds": seconds, "memory": MI, "throttled": share, "started": START}
        yield from container(namespace, f"web-{number}", TIMES, **amounts)


@case("messy")
def _(namespace):
    return profiles.messy_series(3, namespace, ("web-0", "web-1", "web-2"))


@pytest.fixture(scope="module")
def backends(_servers, api_server):
    series = []
    for name, (workloads, build) in CASES.items():
        namespace = f"history-{name}"
        api_server.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
        )
        for workload in workloads:
            api_server.create(history.manifest(namespace, workload))
        series += build(namespace)
        if workloads == (WEB,):
            series += owners(namespace, POD, TIMES, WEB)
    series = history.once(series)
    with contextlib.ExitStack() as stack:
        prometheus = stack.enter_context(_servers.prometheus_with(series))
        victoria = stack.enter_context(_servers.victoria_with(series))
        yield {
            "remote-read": {"prometheus": prometheus.url, "read_method": "remote-read"},
            "query": {"prometheus": prometheus.url, "read_method": "query"},
            "victoria": {"prometheus": victoria.url},
        }


@pytest.fixture(params=["remote-read", "query", "victoria"])
def run(request, backends, api_server, scan):
    def run(*names, complete=True, **more):
        given = {"history": "6h", "at": END // SECOND, "cache": False} | backends[request.param]
        namespaces = [f"history-{name}" for name in names]
        report = scan(kubeconfig=api_server.kubeconfig, namespace=namespaces, **given | more)
        assert report["complete"] is complete
        return report

    return run


def figures(row, *names):
    return pytest.approx([row["usage"][name] for name in names], rel=0.01, abs=1e-4)


def notes(holder):
    return " ".join(note["code"] for note in holder["notes"])


def test_a_kubelet_that_is_scraped_several_times_counts_once(run):
    # A container without CPU usage makes the scan incomplete.
    rows = run("by-service", "by-job", "by-replica", "memory-only", complete=False)["containers"]
    assert [row["usage"]["memory_max"] for row in rows] == [100 * MI] * 4
    assert sorted(row["usage"]["cpu_samples"] or 0 for row in rows) == [0, 359, 359, 359]
    assert all("duplicate" in notes(row) for row in rows)


def test_the_pod_cgroup_and_the_pause_container_are_no_usage(run):
    [row] = run("cgroups")["containers"]
    assert figures(row, "cpu_p50", "cpu_max") == [0.2, 0.2]
    assert (row["usage"]["cpu_samples"], row["usage"]["memory_max"]) == (359, 100 * MI)
    assert "duplicate" not in notes(row)


@pytest.mark.parametrize("name", ["reset", "new-start", "new-id", "stale", "name-reused"])
def test_a_restart_is_never_subtracted_across(run, scan, name):
    [row] = run(name)["containers"]
    assert figures(row, "cpu_max") == [0.01 / 60]
    assert (row["usage"]["cpu_samples"], row["usage"]["memory_max"]) == (358, MI)
    assert "duplicate" not in notes(row)
    assert scan.profile(f"history-{name}", "StatefulSet", "web", "app").busiest.counts.sum() == 353


def test_oom_kills_count_for_each_pod_of_a_name_but_not_for_each_exporter(run):
    rows = run("name-reused", "state-replicas")["containers"]
    kills = {row["namespace"]: row["usage"]["oom_kills"] for row in rows}
    assert kills == {"history-name-reused": 2, "history-state-replicas": 1}


def test_one_high_sample_at_start_up_is_the_peak_at_any_scrape_interval(run):
    rows = run(*(f"every-{seconds}" for seconds in INTERVALS), limits="fit")["containers"]
    assert len(rows) == len(INTERVALS)
    for row in rows:
        assert row["usage"]["memory_max"] == 1100 * MI
        assert (row["recommended"]["limits"]["memory"] or np.inf) > 1100 * MI
        assert figures(row, "cpu_p50", "cpu_max") == [0.2, 0.2]
        assert row["coverage"] == pytest.approx(1, abs=0.02)


def test_a_gap_is_unknown_and_not_idle(run):
    [row] = run("gap")["containers"]
    assert figures(row, "cpu_p50", "cpu_samples", "oom_kills") == [0.2, 178, 1]
    assert row["coverage"] == pytest.approx(0.5, abs=0.01)


def test_an_old_oom_kill_that_shows_again_after_a_gap_is_not_new(run):
    [row] = run("gap", history="4h")["containers"]
    assert row["usage"]["oom_kills"] == 0


@pytest.mark.parametrize("name", ["names", "names-unowned"])
def test_a_name_that_begins_another_keeps_its_own_usage(run, name):
    peaks = {row["workload"]: row["usage"]["cpu_max"] for row in run(name)["containers"]}
    assert peaks == pytest.approx({"api": 0.1, "api-gateway": 2})


def test_a_pod_that_two_workloads_could_own_is_left_out_and_named(run):
    report = run("ambiguous")
    assert [row["usage"]["cpu_max"] for row in report["containers"]] == [None, None]
    assert "unattributed" in notes(report)


def test_periods_are_read_only_for_pods_that_are_throttled(run, scan, monkeypatch):
    read, pod_usage = [], usage.pod_usage

    def noted(pod, revision, **series):
        read.extend(pod for _ in series["periods"])
        return pod_usage(pod, revision, **series)

    monkeypatch.setattr(usage, "pod_usage", noted)
    run("throttled")
    throttling = scan.profile("history-throttled", "StatefulSet", "web", "app").throttling
    assert throttling.periods.tolist() == [35_400] + [36_000] * 5
    assert throttling.throttled.tolist() == [17_700] + [18_000] * 5
    assert read == ["web-0", "web-1"]


def test_the_cache_agrees_wherever_it_ends(run, scan):
    """The last windows start within the gap, and after an OOM kill that shows again later."""
    names = ("messy", "gap", "throttled", "new-start", "by-replica")
    for hours in (Span(0, 3), Span(0.5, 4.2), Span(0.5, 6), Span(2, 6)):
        at = (START + hours.end * HOUR) // SECOND
        window = {"at": at, "history": f"{round(hours.length * 60)}m"}
        wanted, histories = run(*names, **window), dict(scan.histories)
        found = run(*names, **window, cache=True)
        assert found["notes"] == wanted["notes"]
        for cached, read in zip(found["containers"], wanted["containers"], strict=True):
            assert cached == read, hours
        for namespace, known in histories.items():
            for key, profile in known.profiles.items():
                cached = scan.histories[namespace].profiles[key]
                # The two readers of JSON may round a counter's last digit differently.
                profiles.assert_same(cached, profile, tolerance=1e-9)
