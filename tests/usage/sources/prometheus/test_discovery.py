"""The search recognises the Services of the usual charts and operators, and ranks them."""

import msgspec
import pytest

import trimtab
from trimtab import InputError, SourceError
from trimtab.k8s.wire.schema import Service
from trimtab.usage.sources.prometheus.discovery import Address, candidates


def service(name, ports, app="", component="", namespace="monitoring"):
    labels = {"app.kubernetes.io/name": app, "app.kubernetes.io/component": component}
    metadata = {"namespace": namespace, "name": name, "labels": labels}
    spec = {"ports": [{"name": key, "port": port} for key, port in ports.items()]}
    return {"metadata": metadata, "spec": spec | {"selector": {"app": name}}}


def found(services, tenant=""):
    return [str(each) for each in candidates(msgspec.convert(services, list[Service]), tenant)]


def mimir(release, component, ports):
    return service(f"{release}-mimir-{component}", ports, "mimir", component)


def victoria(component, port):
    chart = "victoria-metrics-cluster"
    return service(f"vm-{chart}-{component}", {"http": port}, chart, component)


def openshift(name, ports, app, component, namespace="openshift-monitoring"):
    return service(name, ports, app, component, namespace)


INSTALLS = {
    "kube-prometheus-stack": (
        [
            service("kps-kube-prometheus-stack-alertmanager", {"http-web": 9093}),
            service("kps-kube-prometheus-stack-operator", {"https": 443}),
            service("kps-kube-prometheus-stack-prometheus", {"reloader": 8080, "http-web": 9090}),
            service("kps-kube-prometheus-stack-thanos-discovery", {"grpc": 10901}),
            service("kps-prometheus-node-exporter", {"metrics": 9100}, "prometheus-node-exporter"),
            service("kps-grafana", {"http-web": 80}, "grafana"),
            service("prometheus-operated", {"http-web": 9090}),
        ],
        ["kps-kube-prometheus-stack-prometheus:9090", "prometheus-operated:9090"],
    ),
    "prometheus": (
        [
            service("grafana-agents-server", {"http": 80}, "prometheus", "server"),
            service("prometheus-prometheus-pushgateway", {"http": 9091}, "prometheus-pushgateway"),
            service("prometheus-alertmanager-headless", {"http": 9093}, "prometheus"),
        ],
        ["grafana-agents-server:80"],
    ),
    "prometheus on another port": ([service("prometheus", {"web": 9091})], ["prometheus:9091"]),
    "thanos": (
        [
            service("t-thanos-query", {"grpc": 10901, "http": 9090}, "thanos", "query"),
            service("t-thanos-query-grpc", {"grpc": 10901}, "thanos", "query"),
            service("t-thanos-query-frontend", {"http": 9090}, "thanos", "query-frontend"),
            service("t-thanos-storegateway", {"http": 9090}, "thanos", "storegateway"),
        ],
        ["t-thanos-query:9090", "t-thanos-query-frontend:9090"],
    ),
    "mimir-distributed": (
        [
            mimir("grafana", "gateway", {"http-metrics": 80, "legacy-http-metrics": 8080}),
            mimir("grafana", "query-frontend", {"http-metrics": 8080, "grpc": 9095}),
            mimir("grafana", "store-gateway", {"http-metrics": 8080}),
            mimir("grafana", "ruler-query-frontend", {"http-metrics": 8080}),
            mimir("grafana", "querier", {"http-metrics": 8080}),
            service("grafana-mimir-gossip-ring", {"gossip-ring": 7946}, "mimir"),
        ],
        ["grafana-mimir-gateway:80/prometheus", "grafana-mimir-query-frontend:8080/prometheus"],
    ),
    "victoria-metrics-single": (
        [service("vm-server", {"http": 8428}, "victoria-metrics-single", "server")],
        ["vm-server:8428"],
    ),
    "victoria-metrics-cluster": (
        [victoria("vmselect", 8481), victoria("vminsert", 8480), victoria("vmstorage", 8482)],
        ["vm-victoria-metrics-cluster-vmselect:8481/select/0/prometheus"],
    ),
    "victoria-metrics-k8s-stack": (
        [
            service("vmsingle-vmks", {"http": 8428}, "vmsingle", "monitoring"),
            service("vmagent-vmks", {"http": 8429}, "vmagent", "monitoring"),
            service("vmks-victoria-metrics-operator", {"http": 8080}),
        ],
        ["vmsingle-vmks:8428"],
    ),
    "openshift": (
        [
            openshift("prometheus-k8s", {"metrics": 9092, "web": 9091}, "prometheus", "prometheus"),
            openshift("thanos-querier", {"web": 9091, "tenancy": 9092}, "thanos-query", "layer"),
            openshift("prometheus-k8s-thanos-sidecar", {"proxy": 10902}, "prometheus", ""),
            service(
                "prometheus-operated", {"web": 9090}, namespace="openshift-user-workload-monitoring"
            ),
        ],
        ["https:prometheus-k8s:9091", "https:thanos-querier:9091"],
    ),
}


@pytest.mark.parametrize("install", INSTALLS)
def test_the_usual_installs(install):
    services, expected = INSTALLS[install]
    addresses = found(services)
    assert [address.partition("/")[2] for address in addresses] == expected
    assert [str(Address.parse(address)) for address in addresses] == addresses


def test_victorias_tenant_goes_into_the_path():
    services = [victoria("vmselect", 8481)]
    assert found(services, "42:7")[0].endswith("/select/42:7/prometheus")
    assert found(services, "../0") == []


@pytest.mark.parametrize("text", ["localhost:9090", "a/b", "a/b:80/../c", "a/b:80/c?d"])
def test_what_is_no_address(text):
    with pytest.raises(InputError, match="neither a URL nor a Service"):
        Address.parse(text)


@pytest.fixture
def decoy(fleet):
    """A Service that ranks before the fleet's, and leads nowhere."""
    manifest = service("prometheus", {"web": 9090}, namespace="default")
    fleet.api.create({"apiVersion": "v1", "kind": "Service", **manifest})
    yield
    fleet.api.kubectl("-n", "default", "delete", "service", "prometheus")


def test_a_backend_that_does_not_answer_is_passed_over(fleet, decoy):
    window = {"at": fleet.truth["end"], "history": "1h"}
    report = trimtab.recommend(kubeconfig=fleet.kubeconfig, cache=False, **window)
    assert report.cluster.metrics == "monitoring/prometheus-operated:9090 by service proxy"
    assert report.complete
    assert any(row.usage.memory_max for row in report.containers)


@pytest.mark.parametrize("login", [{"prometheus_token": "t"}, {"prometheus_header": "Api-Key: k"}])
def test_credentials_are_not_offered_around(fleet, decoy, login):
    with pytest.raises(SourceError, match=r"only to a store that you name.*monitoring/"):
        trimtab.recommend(kubeconfig=fleet.kubeconfig, **login)


def test_each_route_that_failed_is_listed(fleet, decoy):
    with pytest.raises(
        SourceError, match=r"(?s)service proxy: [45]0.*port-forward: .*no ready pod"
    ):
        trimtab.recommend(kubeconfig=fleet.kubeconfig, prometheus="default/prometheus:9090")
