"""A runtime's own metrics are read from a real store, and go to the container they describe."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from tests.operator.sizing.conftest import Passes, snapshot_of
from tests.support import faults, history
from tests.support.history import END, MI
from trimtab.base.times import HOUR, MINUTE
from trimtab.features.recommend.logic.namespaces import NamespacePlanner

pytestmark = pytest.mark.lab

AT = END - 20 * MINUTE  # so that the window begins and ends within an hour
START = END - 6 * HOUR
TIMES = history.scrapes(START, END, MINUTE)
HOURS = (TIMES - AT) / HOUR  # negative within the window
EDEN, SURVIVOR, OLD = "G1 Eden Space", "G1 Survivor Space", "G1 Old Gen"
COLLECTED = 200 - np.arange(len(TIMES)) // 20 % 2  # a gauge that collections keep changing
IN_TURN = np.arange(len(TIMES)) % 2 * 100
PAUSES = (TIMES - START) / 1000 * 0.01 / MI  # 1% of the time; `exports` multiplies by MI


def pools(metric, label, amounts, **labels):
    named = zip((EDEN, SURVIVOR, OLD), amounts, strict=True)
    return [(metric, {label: pool, **labels}, amount) for pool, amount in named]


def micrometer(live=COLLECTED, old=400, heap=2048):
    return [
        *pools("jvm_memory_used_bytes", "id", (300 - IN_TURN, 10, old + IN_TURN), area="heap"),
        *pools("jvm_memory_committed_bytes", "id", (500, 24, 500), area="heap"),
        *pools("jvm_memory_max_bytes", "id", (-1 / MI, -1 / MI, heap), area="heap"),
        ("jvm_memory_used_bytes", {"area": "nonheap", "id": "Metaspace"}, 70),
        ("jvm_memory_committed_bytes", {"area": "nonheap", "id": "Metaspace"}, 80),
        ("jvm_memory_max_bytes", {"area": "nonheap", "id": "Compressed Class Space"}, 1024),
        ("jvm_buffer_memory_used_bytes", {"id": "direct"}, 20),
        ("jvm_gc_pause_seconds_sum", {"cause": "G1 Evacuation Pause"}, PAUSES),
        ("jvm_gc_pause_seconds_sum", {"cause": "System.gc()"}, PAUSES),
        *([] if live is None else [("jvm_gc_live_data_size_bytes", {}, live)]),
    ]


def client_java(name, live=COLLECTED):
    return [
        (name.format("used"), {"area": "heap"}, 710),
        (name.format("committed"), {"area": "heap"}, 1024),
        (name.format("committed"), {"area": "nonheap"}, 80),
        (name.format("max"), {"area": "heap"}, 2048),
        *pools("jvm_memory_pool_collection_used_bytes", "pool", (0, 10, live)),
        ("jvm_buffer_pool_used_bytes", {"pool": "direct"}, 20),
        ("jvm_gc_collection_seconds_sum", {"gc": "ZGC Pauses"}, 2 * PAUSES),
        ("jvm_gc_collection_seconds_sum", {"gc": "ZGC Cycles"}, 30 * PAUSES),
    ]


def opentelemetry():
    pool, heap = "jvm_memory_pool_name", {"jvm_memory_type": "heap"}
    return [
        *pools("jvm_memory_used_bytes", pool, (300, 10, 400), **heap),
        *pools("jvm_memory_committed_bytes", pool, (500, 24, 500), **heap),
        *pools("jvm_memory_used_after_last_gc_bytes", pool, (0, 10, COLLECTED), **heap),
        ("jvm_memory_limit_bytes", {pool: "ZGC Old Generation", **heap}, 2048),
        ("jvm_memory_limit_bytes", {pool: "ZGC Young Generation", **heap}, 2048),
        ("jvm_memory_committed_bytes", {pool: "Metaspace", "jvm_memory_type": "non_heap"}, 100),
        ("jvm_gc_duration_seconds_sum", {"jvm_gc_name": "G1 Young Generation"}, 2 * PAUSES),
    ]


def go(goal=30, gogc=50, limit=2**63 / MI):
    settings = [("go_gc_gogc_percent", {}, (gogc or 0) / MI), ("go_gc_gomemlimit_bytes", {}, limit)]
    return [
        ("go_memstats_heap_inuse_bytes", {}, goal - 1),
        ("go_memstats_heap_sys_bytes", {}, goal + 2),
        ("go_memstats_sys_bytes", {}, goal + 10),
        ("go_memstats_next_gc_bytes", {}, goal),
        *(settings if gogc else []),
    ]


def between(first, last, then, otherwise):
    return np.where((first < HOURS) & (last > HOURS), then, otherwise)


@dataclass
class Service:
    """The Deployment `web`, alone in its namespace. Amounts are in MiB."""

    namespace: str
    containers: dict = field(default_factory=lambda: {"app": 1200})  # their working sets
    series: list = field(default_factory=list)
    annotations: dict = field(default_factory=dict)

    def exports(self, metrics, pod="web-a-1", when=HOURS < 1, **labels):
        """Adds a pod with these metrics. A label that is given as None is left out."""
        times, where = TIMES[when], {"cluster": "ours"}
        own = history.owners(self.namespace, pod, times, "Deployment/web")
        for name, memory in self.containers.items():
            own += history.container(
                self.namespace, pod, times, cores=0.1, memory=memory * MI, name=name
            )
        self.series += [(metric, found | where, *rest) for metric, found, *rest in own]
        target = {"namespace": self.namespace, "pod": pod, "container": "app", "instance": pod}
        target = {name: value for name, value in (target | where | labels).items() if value}
        for metric, more, amount in metrics:
            values = np.broadcast_to(amount * float(MI), TIMES.shape)[when]
            self.series.append((metric, target | more, times, values))
        return self

    def publish(self, api):
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        manifest = history.manifest(self.namespace, "Deployment/web")
        containers = [{"name": name, "image": "app"} for name in self.containers]
        manifest["spec"]["template"]["spec"] = {"containers": containers}
        manifest["metadata"]["annotations"] = self.annotations
        api.create(manifest)


def spelled(namespace, namespace_label, pod_label, /, **labels):
    names = {"namespace": None, "pod": None, "container": None} | labels
    names |= {namespace_label: namespace, pod_label: "web-a-1"}
    service = Service(namespace).exports([])
    for metric, own, times, values in Service(namespace).exports(micrometer()).series:
        if metric.startswith("jvm_"):
            service.series.append(
                (metric, {k: v for k, v in (own | names).items() if v}, times, values)
            )
    return service


COLLECTOR = {"namespace": "monitoring", "pod": "collector", "container": "collector"}
ALIKE = [
    Service("micrometer").exports(micrometer()),
    Service("client-java-1").exports(client_java("jvm_memory_{}_bytes")),
    Service("client-java-0").exports(client_java("jvm_memory_bytes_{}")),
    Service("opentelemetry").exports(opentelemetry()),
    Service("replicas").exports(micrometer()).exports(micrometer(), "web-a-2"),
    Service("two-scrapers").exports(micrometer(), job="a").exports(micrometer(), job="b"),
    Service("other-cluster").exports(micrometer()).exports(micrometer(900), cluster="theirs"),
    Service("no-container", {"app": 1200, "logs": 40}).exports(micrometer(), container=None),
    Service("mesh", {"app": 1200, "istio-proxy": 900}).exports(
        micrometer(), container="istio-proxy"
    ),
    Service("passed-on", {"app": 1200, "nginx": 40}).exports(micrometer(), container="nginx"),
    spelled("annotations", "kubernetes_namespace", "kubernetes_pod_name"),
    spelled("collector", "k8s_namespace_name", "k8s_pod_name", **COLLECTOR),
    spelled("exported", "exported_namespace", "exported_pod", **COLLECTOR),
]
LONG_NAME = "n" * 63
WITH_AGENT = {"app": 1200, "agent": 60}
BOUNDED = {"trimtab.dev/heap": "700Mi"}  # without a bound, a Go program's heap is not read
SERVICES = [
    *ALIKE,
    Service(LONG_NAME).exports(
        opentelemetry(),
        k8s_namespace_name=LONG_NAME,
        k8s_pod_name="web-a-1",
        k8s_container_name="app",
    ),
    Service("plain").exports([]),
    Service("zero").exports(micrometer(0)),
    Service("only-survivors").exports(client_java("jvm_memory_{}_bytes", 0)),
    Service("missing").exports(micrometer(None)),
    Service("new-code")
    .exports(micrometer(), when=HOURS < -2)
    .exports(micrometer(0), "web-b-1", HOURS > -2),
    Service("rolled-out")
    .exports(micrometer(500), when=HOURS < -2)
    .exports(micrometer(heap=1024), "web-b-1", HOURS > -2),
    Service("stale").exports(micrometer(5)),
    Service("last-minutes").exports(
        micrometer(between(-0.05, 0, 600, between(0, 1, 900, COLLECTED)))
    ),
    Service("two-large", {"app": 1200, "db": 1200}).exports(micrometer(), container=None),
    Service("go-unbounded").exports(go()),
    Service("go", annotations=BOUNDED).exports(go()),
    Service("go-at-limit").exports(go(680, 100, 700)),
    Service("go-old-client", annotations=BOUNDED).exports(go(gogc=None)),
    Service("go-sidecar", WITH_AGENT, annotations=BOUNDED).exports(go(), container="agent"),
    Service("go-unlabelled", WITH_AGENT, annotations=BOUNDED).exports(go(), container=None),
    Service("go-each-name", WITH_AGENT, annotations=BOUNDED)
    .exports(go())
    .exports(go(), container="agent"),
    Service("node").exports([("nodejs_heap_size_used_bytes", {}, between(-2, -1.95, 400, 90))]),
]
SERIES = list(history.once(each for service in SERVICES for each in service.series))


@pytest.fixture(scope="module")
def store(_servers, api_server):
    for service in SERVICES:
        service.publish(api_server)
    with _servers.prometheus_with(SERIES) as server:
        yield server.url


@pytest.fixture
def read(scan, store, api_server):
    """Scans a namespace, and returns the RuntimeUsage of its containers by name."""

    def read(namespace, url=store, **options):
        options = {"at": AT / 1000, "history": "5h", "cache": False} | options
        scan(kubeconfig=api_server.kubeconfig, prometheus=url, namespace=namespace, **options)
        details = scan.histories[namespace].memory_details
        return {key.container: each.runtime for key, each in details.items() if each.runtime}

    return read


def assert_usual_jvm(found):
    usage = found.pop("app")
    assert (usage.runtime, usage.live_is_upper_bound, found) == ("jvm", False, {})
    assert [amount / MI for _, amount in usage.live] == [210] * 6
    amounts = usage.ceiling, usage.peak_used, usage.peak_committed, usage.outside_heap
    assert [each / MI for each in amounts] == [2048, 710, 1024, 100]
    assert usage.gc_share == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize("namespace", [each.namespace for each in ALIKE])
def test_one_jvm_reads_the_same_however_it_is_exported_and_scraped(read, namespace):
    assert_usual_jvm(read(namespace))


def test_victoria_metrics_gives_the_same_figures(read, victoria_with):
    assert_usual_jvm(read("micrometer", victoria_with(ALIKE[0].series).url))


@pytest.mark.parametrize(
    ("namespace", "why", "metric"),
    [
        ("zero", "zero", "jvm_gc_live_data_size_bytes"),
        ("new-code", "zero", "jvm_gc_live_data_size_bytes"),
        ("only-survivors", "zero", "jvm_memory_pool_collection_used_bytes"),
        ("missing", "missing", "jvm_gc_live_data_size_bytes"),
        ("two-large", "ambiguous", "jvm_gc_live_data_size_bytes"),
    ],
)
def test_unknown_live_data_comes_with_its_reason(read, namespace, why, metric):
    usage = read(namespace)["app"]
    assert (usage.live, usage.why_unknown, usage.live_metric) == (None, why, metric)


def test_pods_that_are_gone_count_for_live_data_but_not_for_the_ceiling(read):
    usage = read("rolled-out")["app"]
    assert (usage.peak_live / MI, usage.live[-1][1] / MI, usage.ceiling / MI) == (510, 210, 1024)


@pytest.mark.parametrize("length", ["5h", "10m"])
def test_the_windows_last_minutes_count_and_later_ones_do_not(read, length):
    assert read("last-minutes", history=length)["app"].peak_live == 610 * MI


@pytest.mark.parametrize(
    ("namespace", "runtime", "live", "is_bound"),
    [
        ("stale", "jvm", 410, True),
        ("go", "go", 20, False),
        ("go-at-limit", "go", 679, True),
        ("go-old-client", "go", 29, True),
        ("node", "node", 400, True),
    ],
)
def test_live_data_is_never_understated(read, namespace, runtime, live, is_bound):
    usage = read(namespace)["app"]
    assert (usage.runtime, usage.live_is_upper_bound) == (runtime, is_bound)
    assert usage.peak_live == live * MI


def test_go_has_a_ceiling_only_with_a_memory_limit(read):
    free, limited = read("go")["app"], read("go-at-limit")["app"]
    assert (free.ceiling, limited.ceiling, free.outside_heap) == (None, 700 * MI, 8 * MI)


def test_the_hours_of_a_go_program_without_any_bound_are_not_queried(read, store):
    with faults.relay(store) as relay:
        assert read("go-unbounded", relay.url) == {}
    assert not any("go_memstats_next_gc_bytes" in each.query for each in relay.requests)


@pytest.mark.parametrize(
    ("namespace", "containers"),
    [("go-sidecar", ["agent"]), ("go-unlabelled", []), ("go-each-name", []), ("plain", [])],
)
def test_a_go_sidecars_metrics_are_not_taken_for_the_apps(read, namespace, containers):
    assert list(read(namespace)) == containers


def refusing(text, status=400):
    return lambda r: faults.error(status, "no") if text in r.path + r.query else r.forward()


def test_a_refused_query_leaves_the_live_data_unknown(read, store):
    with faults.relay(store, refusing("jvm_gc_live")) as relay:
        usage = read("micrometer", relay.url)["app"]
    assert (usage.runtime, usage.live, usage.why_unknown) == ("jvm", None, "refused")


def test_a_namespace_is_not_sized_if_its_runtimes_cannot_be_listed(scan, store, api_server):
    options = {"kubeconfig": api_server.kubeconfig, "at": AT / 1000, "cache": False}
    with faults.relay(store, refusing("jvm_")) as relay:
        report = scan(prometheus=relay.url, namespace="micrometer", history="5h", **options)
    assert (report["complete"], scan.histories) == (False, {})


def test_the_operators_cached_pass_keeps_the_figures(store, api_server, tmp_path, monkeypatch):
    planned, plan = [], NamespacePlanner.plan
    monkeypatch.setattr(NamespacePlanner, "plan", lambda p, h: planned.append(h) or plan(p, h))
    options = {"kubeconfig": api_server.kubeconfig, "at": AT / 1000, "cache_dir": tmp_path}
    snapshot = snapshot_of(api_server.kubeconfig, ["micrometer"])
    with faults.relay(store) as relay:
        passes = Passes(snapshot, prometheus=relay.url, history="5h", **options)
        passes.rows(refresh=True)
        relay.requests.clear()
        passes.rows(refresh=False)
    assert (len(planned), relay.requests) == (2, [])
    assert_usual_jvm({key.container: v.runtime for key, v in planned[1].memory_details.items()})


def test_queries_fit_the_urls_that_proxies_allow(read, store):
    with faults.relay(store) as relay:
        assert_usual_jvm(read(LONG_NAME, relay.url, cluster_label="cluster=ours"))
    assert max(len(each.query) for each in relay.requests) < 7500


def test_a_gateway_need_not_list_metric_names(read, store):
    with faults.relay(store, refusing("/label/", 404)) as relay:
        assert_usual_jvm(read("micrometer", relay.url))


def test_a_store_that_takes_only_short_ranges_gives_the_same_figures(read, store):
    def limited(request):
        is_long = any(f"[{hours * 3600 + 3}s:1h]" in request.param("query") for hours in (2, 4))
        return faults.error(422, "too many samples") if is_long else request.forward()

    with faults.relay(store, limited) as relay:
        assert_usual_jvm(read("micrometer", relay.url))
    assert any(each.status == 422 for each in relay.requests)


def test_requests_are_few_and_a_store_without_runtimes_gets_one(read, store, prometheus_with):
    def requests(namespace, url):
        with faults.relay(url) as relay:
            read(namespace, relay.url)
        return sum("jvm_" in each.query for each in relay.requests)

    without = prometheus_with(Service("plain").exports([]).series).url
    assert [requests("replicas", store), requests("plain", store)] == [5, 2]
    assert requests("plain", without) == 1
