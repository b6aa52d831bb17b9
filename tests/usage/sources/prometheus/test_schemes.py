"""A scan gives the same figures under each exporter's names, alone or mixed."""

import re
from urllib.parse import parse_qsl, urlencode

import numpy as np
import pytest

from tests.support import faults, history
from tests.usage.sources.prometheus import database, shop
from tests.usage.sources.prometheus.shop import (
    END,
    HOUR,
    LIVE_POD,
    MI,
    MINUTE,
    NAMESPACE,
    OLD_POD,
    STEP,
    assert_right,
    notes,
)
from trimtab import InputError
from trimtab.base.cli.config import read_config
from trimtab.base.options import Option
from trimtab.base.tasks import run
from trimtab.base.times import Span
from trimtab.base.values import FILE
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpClient
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.usage.sources.options import PrometheusOptions
from trimtab.usage.sources.prometheus.discovery import Verifier
from trimtab.usage.sources.prometheus.link import MeteredEndpoint
from trimtab.usage.sources.prometheus.live_pods import LivePods

METHODS = ("remote-read", "query")
ROLES = ("namespace", "pod", "container")
UNDERSCORES = {role: f"k8s_{role}_name" for role in ROLES}
DOTS = {role: f"k8s.{role}.name" for role in ROLES}
COLLECTOR = {"namespace": NAMESPACE, "pod": LIVE_POD, "container": "app", "job": "collector"}
OTEL = "container_cpu_time_seconds_total", history.MEMORY, UNDERSCORES
WINDOWS = (
    "windows_container_cpu_usage_seconds_total",
    "windows_container_memory_usage_private_working_set_bytes",
)
GKE = "kubernetes_io:container_cpu_core_usage_time", "kubernetes_io:container_memory_used_bytes"
OWN = "acme=cpu=acme_cpu,cpu-unit=millicores,memory=acme_mem,memory-unit=MiB,pod=unit"
TIMES = np.arange(END - 6 * HOUR, END + 1, STEP)


def named(cpu, memory, names=None, *, pods=(OLD_POD, LIVE_POD), cpu_as=None, **more):
    """The shop's usage under other names. `cpu_as` turns its counter into other values."""
    for metric, labels, times, values in shop.series(owners=False, names=names, **more):
        if labels[(names or {}).get("pod", "pod")] not in pods:
            continue
        if metric == history.MEMORY:
            yield memory, labels, times, values
        elif cpu:
            yield cpu, labels, times, cpu_as(values) if cpu_as else values


def receiver(case, names=UNDERSCORES, *, reason="OOMKilled", pod=OLD_POD, **more):
    """What k8s_cluster says of a container that was restarted once, four hours ago."""
    times, dot = TIMES[: len(TIMES) // 2], names["pod"][3]
    subject = dict(zip(names.values(), (NAMESPACE, pod, "app"), strict=True)) | case | more
    why = {"k8s.container.status.last_terminated_reason".replace(".", dot): reason}
    after = subject | {"container_id": "b"} | (why if reason else {})
    restarts = "k8s.container.restarts".replace(".", dot)
    yield restarts, subject | {"container_id": "a"}, times[times < END - 4 * HOUR], 0
    yield restarts, after, times[times >= END - 4 * HOUR], 1
    yield "k8s.container.memory_limit_bytes".replace(".", dot), subject, times, 800 * MI


def everything():
    """Each value of `case` is one store."""
    yield from named(*OTEL, case="otel")
    yield from named("container_cpu_time", "container_memory_working_set", UNDERSCORES, case="bare")
    yield from named(*OTEL[:2], case="relabelled")
    yield from named(*WINDOWS, case="windows")
    rules = "windows_container_total_runtime", "windows_container_private_working_set_usage"
    yield from named(*rules, case="windows-rules")
    gke = {role: f"{role}_name" for role in ROLES}
    yield from named(*GKE, gke, case="gke", memory_type="non-evictable")
    for metric, labels, times, _ in named(None, GKE[1], gke, case="gke", memory_type="evictable"):
        yield metric, labels, times, 5000 * MI
    yield from named(
        "kubernetes_pod_container_cpu_usage_core_nanoseconds",
        "kubernetes_pod_container_memory_working_set_bytes",
        {"pod": "pod_name", "container": "container_name"},
        cpu_as=lambda seconds: seconds * 1e9,
        case="telegraf",
    )
    yield from named(*OTEL, case="over-time", pods=[LIVE_POD])
    yield from named(history.CPU, history.MEMORY, case="over-time", pods=[OLD_POD], job="kubelet")
    yield from named(*WINDOWS, {r: f"exported_{r}" for r in ROLES}, case="pools", pods=[OLD_POD])
    yield from named(history.CPU, history.MEMORY, case="pools", pods=[LIVE_POD], cluster="prod")
    yield from shop.series(case="twice", id="/kubepods/a")
    yield from named(*OTEL, case="twice", container_id="a", cpu_as=lambda seconds: seconds + 50)
    yield from shop.series(case="same-labels")
    yield from named(*OTEL[:2], case="same-labels", job="collector")
    # The scraper gives the collector's series the labels of the collector's own pod.
    yield from shop.series(case="scraped")
    other = dict(zip(UNDERSCORES.values(), ("other", "big-0", "big"), strict=True))
    for metric in OTEL[:2]:
        yield metric, other | COLLECTOR | {"case": "scraped"}, TIMES, 9000 * MI
        yield metric, {"case": "unpromoted"}, TIMES, MI
        yield metric, COLLECTOR | {"case": "only-the-collector"}, TIMES, MI
    yield "up", COLLECTOR, TIMES, 1
    for metric, labels, times, values in named("acme_cpu", "acme_mem", {"pod": "unit"}, case="own"):
        yield metric, labels, times, 100 if metric == "acme_cpu" else values / MI
    for case, reason in (("killed", "OOMKilled"), ("failed", "Error"), ("unexplained", "")):
        yield from named(*OTEL, case=case)
        yield from receiver({"case": case}, reason=reason)
    yield from named(*OTEL, case="owned", pods=[LIVE_POD])
    for metric, labels, times, values in named(*OTEL, case="owned", pods=[OLD_POD]):
        yield metric, labels | {"k8s_pod_name": "odd"}, times, values
    owners = {"k8s_replicaset_name": "odd-set", "k8s_deployment_name": "api"}
    yield from receiver({"case": "owned"}, reason="Error", pod="odd", **owners)


@pytest.fixture(scope="module")
def backend(_servers):
    with _servers.prometheus_with(everything()) as server:
        yield server.url


@pytest.fixture
def scan_of(scan, backend):
    return lambda case, url=backend, **options: scan(url, cluster_label=f"case={case}", **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "case", ["otel", "bare", "relabelled", "windows", "windows-rules", "gke", "telegraf"]
)
def test_each_scheme_gives_the_same_figures(scan_of, case, method):
    assert_right(scan_of(case, read_method=method))


@pytest.mark.parametrize("case", ["over-time", "pools", "twice", "same-labels", "scraped"])
def test_mixed_schemes_count_each_container_once(scan_of, case, tmp_path):
    for _ in ("cold", "cached"):
        report = scan_of(case, cache=True, cache_dir=tmp_path)
        assert_right(report)
        assert "other-clusters" not in notes(report)


@pytest.mark.parametrize("case", ["unpromoted", "only-the-collector"])
def test_attributes_that_were_not_promoted_are_refused_with_the_fix(scan_of, case):
    with pytest.raises(InputError, match="promote_resource_attributes"):
        scan_of(case)


def test_memory_without_cpu_makes_the_scan_incomplete(scan, prometheus_with):
    report = scan(prometheus_with(named(None, history.MEMORY)).url)
    assert not report.complete
    assert f"no {history.CPU}" in notes(report)["missing-usage"]
    assert f"{NAMESPACE}/api" in notes(report)["missing-usage"]


def test_a_gauge_of_cpu_is_read_and_its_gaps_stay_unknown(scan, prometheus_with):
    labels = dict(zip(UNDERSCORES.values(), (NAMESPACE, LIVE_POD, "app"), strict=True))
    times = np.delete(TIMES, slice(100, 120))
    series = [("container_cpu_usage", labels, times, 0.25), (history.MEMORY, labels, times, MI)]
    (row,) = scan(prometheus_with(series).url).containers
    assert row.usage.cpu_max == pytest.approx(0.25)
    assert row.usage.cpu_samples == pytest.approx(len(times) - 2, abs=1)


def test_a_gauge_of_cpu_beside_its_counter_is_not_a_second_scheme(scan, relay, prometheus_with):
    gauge = named("container_cpu_usage", "unrelated", UNDERSCORES, cpu_as=lambda _: 5)
    watched = relay(to=prometheus_with([*named(*OTEL), *gauge]).url)
    assert_right(scan(watched.url))
    assert not [each for each in watched.to("series") if "working_set%7B" in each.query]


def test_schemes_are_found_where_metric_names_cannot_be_listed(scan_of, relay):
    gateway = relay(lambda r: faults.Reply(404) if "label/" in r.route else r.forward())
    assert_right(scan_of("windows", gateway.url))


def test_detection_costs_a_cadvisor_store_no_request_of_its_own(scan, relay, prometheus_with):
    watched = relay(to=prometheus_with(shop.series()).url)
    assert_right(scan(watched.url))
    (asked,) = (each for each in watched.requests if "container_cpu_time" in each.query)
    assert watched.to("label/__name__/values") == [asked]
    assert len(asked.query) < 6000


def test_a_slow_link_gets_peaks_under_another_scheme(scan, relay, prometheus_with, monkeypatch):
    for name in ("is_slow", "is_distant"):
        monkeypatch.setattr(MeteredEndpoint, name, True)
    watched = relay(to=prometheus_with(named(*WINDOWS, length=12 * HOUR)).url)
    assert_right(scan(watched.url, history="12h"), 12 * HOUR)
    assert watched.to("query_range")


def test_a_users_scheme_is_read_and_is_part_of_the_caches_key(scan_of, tmp_path):
    with pytest.raises(InputError, match="matches --cluster-label"):
        scan_of("own", cache=True, cache_dir=tmp_path)
    for unit, cores in (("millicores", 0.1), ("cores", 100)):
        scheme = OWN.replace("millicores", unit)
        report = scan_of("own", metric_scheme=scheme, cache=True, cache_dir=tmp_path)
        assert_right(report, cores=cores)


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [("acme_mem", "acme_men", "but no acme_men"), ("=acme_", "=acne_", "acne_cpu nor acne_mem")],
)
def test_a_misspelt_metric_of_a_users_scheme_is_named(scan, prometheus_with, right, wrong, said):
    url = prometheus_with(named("acme_cpu", "acme_mem", {"pod": "unit"})).url
    report = scan(url, metric_scheme=OWN.replace(right, wrong))
    assert " ".join(notes(report).values()).count(said) == 1


def test_a_scheme_is_read_from_the_config_file(scan_of, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        "metric-scheme:\n  acme:\n    cpu: acme_cpu\n    cpu-unit: millicores\n"
        "    memory: acme_mem\n    memory_unit: MiB\n    pod: unit\n"
    )

    class Known(PrometheusOptions):
        config = Option(FILE, "")

    assert_right(scan_of("own", **read_config(str(path), Known.declared.values())))


@pytest.mark.parametrize(
    ("scheme", "message"),
    [
        ("acme=cpu=a,memory=b", "needs cpu-unit and memory-unit"),
        (OWN + ",pods=x", "'pods' is not a field"),
        (OWN + ",pod=x", "give pod one value"),
        (OWN.replace("MiB", "MB"), "memory-unit must be one of bytes"),
        (OWN.replace("acme_cpu", "rate(a[5m])"), "bare name"),
        (OWN + ',run=a"b', "not a label's name"),
        (OWN + ",cpu-only=total", "LABEL=VALUE"),
        (OWN.replace("acme=", "gke="), "built-in"),
        (OWN.removeprefix("acme="), "name of your choice"),
    ],
)
def test_a_faulty_scheme_is_refused(scan_of, scheme, message):
    with pytest.raises(InputError, match=message):
        scan_of("own", metric_scheme=scheme)


@pytest.mark.parametrize(("case", "kills"), [("killed", 1), ("failed", 0), ("unexplained", 0)])
def test_k8s_cluster_gives_oom_kills_only_where_it_says_so(scan_of, case, kills, tmp_path):
    for _ in ("cold", "cached"):
        report = scan_of(case, cache=True, cache_dir=tmp_path)
        assert_right(report)
        assert report.containers[0].usage.oom_kills == kills
        assert ("OOM kills cannot be seen" in str(report.containers[0])) == (case == "unexplained")


def test_k8s_cluster_gives_the_owners_that_its_attributes_name(scan_of):
    assert_right(scan_of("owned"))


def test_a_workloads_attributes_are_not_taken_for_clusters(api_server, prometheus_with):
    uid = database.publish(api_server, namespace := "schemes-attributes")
    series = []
    for pod, workload, pod_uid in (("db-0", "db", uid), ("gone-0", "gone", uid[::-1])):
        labels = dict(zip(UNDERSCORES.values(), (namespace, pod, "app"), strict=True))
        labels |= {"k8s_pod_uid": pod_uid, "k8s_statefulset_name": workload, "job": workload}
        times = history.scrapes(database.START, history.END, MINUTE)
        series.append((OTEL[0], labels, times, history.counter(times, database.BUSY[0])))
        series.append((OTEL[1], labels, times, database.BUSY[1]))
    report = database.scan(api_server, prometheus=prometheus_with(series).url, namespace=namespace)
    database.assert_busy(report, namespace)
    assert "other-clusters" not in notes(report)


def dotted_series():
    for cluster, cpu, memory in (
        ("dots", "container.cpu.time", "container.memory.working_set"),
        ("suffixes", "container.cpu.time_seconds_total", "container.memory.working_set_bytes"),
        ("labels", *OTEL[:2]),
    ):
        yield from named(cpu, memory, DOTS, **{"k8s.cluster.name": cluster})
        yield from receiver({"k8s.cluster.name": cluster}, DOTS)


def _undotted(name):
    return name.replace(".", "_DOT_")


@pytest.fixture(scope="module")
def prometheus_3(_servers):
    """A stand-in for Prometheus 3's PromQL, in which a dotted name must be quoted.

    Prometheus 2 can hold such names and serve them by remote read, but cannot parse them. So
    queries go to a second one, which has the same series with the dots spelt out.
    """
    twins = [
        (_undotted(metric), {_undotted(k): v for k, v in labels.items()}, *samples)
        for metric, labels, *samples in dotted_series()
    ]

    def translated(query):
        query = re.sub(r'(?<=__name__=)"[\w.]+"', lambda m: _undotted(m[0]), query)
        return re.sub(r'(?<=[({,])"(k8s\.[\w.]+)"', lambda m: _undotted(m[1]), query)

    with (
        _servers.prometheus_with(dotted_series()) as real,
        _servers.prometheus_with(twins) as twin,
    ):

        def answer(request):
            if request.route == "read":
                return request.forward(to=real.url)
            request.query = urlencode([(k, translated(v)) for k, v in parse_qsl(request.query)])
            reply = request.forward()
            return faults.Reply(reply.status, reply.body.replace(b"_DOT_", b"."), reply.headers)

        with faults.relay(twin.url, answer) as server:
            yield server.url


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cluster", ["dots", "suffixes", "labels"])
def test_dotted_names_are_quoted(scan, prometheus_3, cluster, method, tmp_path):
    options = {"cluster_label": f"k8s.cluster.name={cluster}", "read_method": method}
    for _ in ("cold", "cached"):
        report = scan(prometheus_3, cache=True, cache_dir=tmp_path, **options)
        assert_right(report)
        assert report.containers[0].usage.oom_kills == 1


def test_a_dotted_label_can_be_named(scan, prometheus_3):
    chosen = {"cluster_label": "k8s.cluster.name=dots", "label_name": "pod=k8s.pod.name"}
    assert_right(scan(prometheus_3, **chosen))


def test_the_search_recognises_a_store_under_other_names(scan, api_server, prometheus_3):
    async def verify():
        async with (
            Client(load_access(api_server.kubeconfig, None)) as client,
            HttpClient(prometheus_3) as one,
            HttpClient(prometheus_3) as other,
        ):
            pods = await LivePods.listed(client, [NAMESPACE])
            verifier = Verifier(pods, Span(END - HOUR, END), END, {})
            known = await verifier.verify(one, "monitoring")
            return known.has_usage, await verifier.agree(one, other, known)

    assert run(verify()) == (True, True)


def test_page_cache_is_told_apart_under_opentelemetrys_names(api_server, prometheus_with):
    namespace, sizes = (
        "schemes-cache",
        {"requests": {"memory": "512Mi"}, "limits": {"memory": "2Gi"}},
    )
    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    times, series = history.scrapes(history.END - 72 * HOUR, history.END, 5 * MINUTE), []
    for name, names, cpu, rss in (
        ("cadvisor", ROLES, history.CPU, "container_memory_rss"),
        ("otel", UNDERSCORES.values(), OTEL[0], "container_memory_rss_bytes"),
        ("unknown", UNDERSCORES.values(), OTEL[0], "unrelated"),
    ):
        api_server.create(history.manifest(namespace, f"StatefulSet/{name}", resources=sizes))
        labels = dict(zip(names, (namespace, f"{name}-0", "app"), strict=True))
        amounts = {cpu: history.counter(times, 0.1), history.MEMORY: 1990 * MI, rss: 300 * MI}
        series += ((metric, labels, times, values) for metric, values in amounts.items())
    url = prometheus_with(series).url
    report = database.scan(api_server, prometheus=url, namespace=namespace, history="3d")
    cadvisor, otel, unknown = sorted(report.containers, key=lambda row: row.workload)
    assert otel.recommended == cadvisor.recommended != unknown.recommended
