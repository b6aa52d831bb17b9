"""A scan copes with other label names, several clusters, external labels and missing owners."""

import numpy as np
import pytest

from tests.support.faults import Reply
from tests.usage.sources.prometheus import shop
from tests.usage.sources.prometheus.shop import (
    END,
    HOUR,
    LIVE_POD,
    MI,
    NAMESPACE,
    STEP,
    assert_right,
    notes,
)
from trimtab import InputError

METHODS = ("remote-read", "query")
ODD = 'a"b\\c.*|(d)},x="\N{GREEK SMALL LETTER ALPHA}&+%20'
TIMES = np.arange(END - HOUR, END + 1, STEP)
SPELLINGS = {
    "old": {"pod": "pod_name", "container": "container_name"},
    "otel": {role: f"k8s_{role}_name" for role in ("namespace", "pod", "container")},
    "cadvisor": {
        "namespace": "container_label_io_kubernetes_pod_namespace",
        "pod": "container_label_io_kubernetes_pod_name",
        "container": "container_label_io_kubernetes_container_name",
    },
    "own": {"pod": "unit", "container": "part"},
}


def everything():
    """Each cluster of this backend is one situation."""
    yield from shop.series(cluster="a")
    yield from shop.series(cluster="b", cores=2)
    yield from shop.series(cluster=ODD, cores=0.3)
    yield from shop.series(cluster="a.", cores=0.4)
    yield from shop.series(cluster="ab", cores=0.5)
    for name, names in SPELLINGS.items():
        yield from shop.series(cluster=name, names=names)
    exported = {role: f"exported_{role}" for role in ("namespace", "pod", "container")}
    scraper = {"namespace": "kube-system", "pod": "scraper-0", "container": "scraper"}
    yield from shop.series(cluster="exported", names=exported, owners=False, **scraper)
    starting = {"cluster": "starting", "namespace": NAMESPACE, "pod": LIVE_POD}
    yield from shop.usage(starting, TIMES, 0, MI)
    yield from shop.usage(starting | {"namespace": "other", "container": "app"}, TIMES, 1, MI)
    yield from shop.series(cluster="no-owners", owners=False)
    stranger = {"cluster": "no-owners", "namespace": NAMESPACE, "pod": "api-x", "container": "app"}
    yield from shop.usage(stranger, TIMES, 5, 5000 * MI)
    yield from shop.series(cluster="renamed", names=SPELLINGS["own"], owners=False)
    pod = {"cluster": "renamed", "namespace": NAMESPACE, "unit": LIVE_POD}
    yield (
        "kube_pod_owner",
        pod | {"owner_kind": "ReplicaSet", "owner_name": LIVE_POD[:-6]},
        TIMES,
        1,
    )
    app, prefix = pod | {"part": "app"}, "kube_pod_container_status_"
    yield f"{prefix}restarts_total", app, TIMES, np.arange(len(TIMES)) >= 60
    yield f"{prefix}last_terminated_reason", app | {"reason": "OOMKilled"}, TIMES[60:], 1


@pytest.fixture(scope="module")
def backend(_servers):
    """Its own external label equals one cluster's, as on a Prometheus that federates others."""
    config = {"global": {"external_labels": {"cluster": "a", "replica": "0"}}}
    with _servers.prometheus_with(everything(), config=config) as server:
        yield server.url


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cluster", ["old", "otel", "cadvisor", "exported"])
def test_usual_label_names_are_detected(scan, backend, cluster, method):
    assert_right(scan(backend, cluster_label=f"cluster={cluster}", read_method=method))


def test_other_names_are_listed_and_can_be_mapped(scan, backend):
    with pytest.raises(InputError, match=r"it has: cluster, namespace, part, unit\. Name them"):
        scan(backend, cluster_label="cluster=own")
    mapping = ["pod=unit", "container=part"]
    assert_right(scan(backend, cluster_label="cluster=own", label_name=mapping))


def test_a_namespace_whose_containers_have_not_started_is_no_error(scan, backend):
    (row,) = scan(backend, cluster_label="cluster=starting").containers
    assert row.usage.memory_max is None


def test_a_mapping_to_a_label_that_is_not_there_is_refused(scan, backend):
    with pytest.raises(InputError, match="it has: cluster, container, namespace, pod"):
        scan(backend, cluster_label="cluster=a", label_name="pod=unit")


def test_a_mapping_also_finds_oom_kills(scan, backend):
    report = scan(
        backend, cluster_label="cluster=renamed", label_name=["pod=unit", "container=part"]
    )
    assert report.containers[0].usage.oom_kills == 1


@pytest.mark.parametrize("method", METHODS)
def test_without_owner_metrics_pods_are_matched_or_named(scan, backend, method):
    report = scan(backend, cluster_label="cluster=no-owners", read_method=method)
    assert_right(report)
    assert "kube-state-metrics" in notes(report)["no-owner-metrics"]
    assert f"{NAMESPACE}/api-x" in notes(report)["unattributed"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("cluster", "cores"), [("a", 0.1), ("b", 2), ("a.", 0.4), (ODD, 0.3)])
def test_one_cluster_is_chosen_by_its_exact_text(scan, backend, cluster, cores, method):
    assert_right(scan(backend, cluster_label=f"cluster={cluster}", read_method=method), cores=cores)


def test_odd_text_stays_text_on_victoria(scan, victoria_with):
    victoria = victoria_with([*shop.series(cluster=ODD), *shop.series(cluster="d", cores=2)])
    assert_right(scan(victoria.url, cluster_label=f"cluster={ODD}"))


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("cluster_label", 'a}or{b"=c'),
        ("cluster_label", "cluster=a\nb"),
        ("cluster_label", "cluster=\udcff"),
        ("label_name", 'pod=pod!="",x'),
        ("tenant", "a\r\nX-Other: b"),
        ("sigv4_region", "eu\nwest"),
    ],
)
def test_text_that_cannot_be_sent_safely_is_refused(scan, relay, option, text):
    watched = relay()
    with pytest.raises(InputError):
        scan(watched.url, **{option: text})
    assert not watched.requests


def test_many_clusters_behind_a_gateway_with_a_prefix_and_tenants(scan, relay):
    prefix = "/select/0/prometheus"

    def gateway(request):
        if request.headers["X-Scope-OrgID"] != "team":
            return Reply(401, b"no org id")
        if request.path not in (f"{prefix}/api/v1/query", f"{prefix}/api/v1/series"):
            return Reply(404)
        return request.forward(prefix)

    url = f"{relay(gateway).url}{prefix}/"
    with pytest.raises(InputError, match=r"several clusters: cluster is one of .*'a'.*'b'"):
        scan(url, tenant="team")
    assert_right(scan(url, tenant="team", cluster_label="cluster=b"), cores=2)
    assert "--tenant" in shop.why_unread(scan(url, cluster_label="cluster=b"))


@pytest.mark.parametrize(
    ("choice", "message"),
    [("cluster=c", "cluster is one of .*'b'"), ("site=a", "no label site, only cluster, ")],
)
def test_a_cluster_that_is_not_there_lists_the_choices(scan, backend, choice, message):
    with pytest.raises(InputError, match=message):
        scan(backend, cluster_label=choice)


def test_clusters_are_cached_apart(scan, backend, tmp_path):
    for cluster, cores in (("a", 0.1), ("b", 2), ("a", 0.1)):
        report = scan(backend, cluster_label=f"cluster={cluster}", cache=True, cache_dir=tmp_path)
        assert_right(report, cores=cores)


def test_a_urls_parameters_are_sent_and_cached_apart(scan, victoria_with, tmp_path):
    victoria = victoria_with([*shop.series(cluster="a"), *shop.series(cluster="b", cores=2)])
    for cluster, cores in (("b", 2), ("a", 0.1)):
        url = f"{victoria.url}?extra_label=cluster={cluster}"
        assert_right(scan(url, cache=True, cache_dir=tmp_path), cores=cores)


def test_external_labels_change_nothing_and_can_be_named(scan, prometheus_with):
    external = {"cluster": "prod", "namespace": NAMESPACE, "prometheus": "monitoring/main"}
    url = prometheus_with(shop.series(), config={"global": {"external_labels": external}}).url
    for method in METHODS:
        assert_right(scan(url, read_method=method))
        assert_right(scan(url, read_method=method, cluster_label="cluster=prod"))
    with pytest.raises(InputError, match="no label cluster"):
        scan(url, cluster_label="cluster=staging")


def test_series_without_the_cluster_label_are_a_cluster_too(scan, prometheus_with):
    url = prometheus_with([*shop.series(), *shop.series(cluster="edge", cores=2)]).url
    with pytest.raises(InputError, match="cluster is one of '', 'edge'"):
        scan(url)
    for method in METHODS:
        assert_right(scan(url, read_method=method, cluster_label="cluster="))


def test_a_cluster_that_ended_before_the_last_hour_is_noticed(scan, prometheus_with):
    labels = {"cluster": "b", "namespace": NAMESPACE, "pod": LIVE_POD, "container": "app"}
    ended = shop.usage(labels, TIMES - 4 * HOUR, 2, MI)
    with pytest.raises(InputError, match="several clusters"):
        scan(prometheus_with([*shop.series(cluster="a"), *ended]).url)
