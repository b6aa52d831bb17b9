"""The search is not misled by Services that look like a backend. Each is a real Prometheus."""

import contextlib
from urllib.parse import urlsplit

import pytest

from tests.operator.sizing.conftest import Passes
from tests.support import faults
from tests.support.history import END, manifest
from tests.usage.sources.prometheus import database
from tests.usage.sources.prometheus.database import BUSY, IDLE, NODE, assert_busy, create, usage
from trimtab import SourceError
from trimtab.base.tasks import run
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.recommend.options import RecommendOptions
from trimtab.operator.sizing.sources import ChosenBackend, choice_name, save_choice
from trimtab.usage.sources.prometheus.settings import read_backend_settings

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def api(_servers):
    """Its own, since the search sees every Service."""
    with _servers.api_server() as server:
        for name in ("monitoring", "thanos", "infra"):
            server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        yield server


@pytest.fixture(scope="module")
def backends(_servers, api):
    uid, own = database.publish(api, "bank"), database.publish(api, "tenant")
    contents = {
        "true": [*usage("bank", BUSY, uid=uid), *usage("tenant", IDLE, uid=own)],
        "guessing": [*usage("bank", IDLE, node=NODE), *usage("tenant", IDLE, uid=own)],
        "bare": [*usage("bank", BUSY), *usage("tenant", IDLE)],
        "informed": [*usage("bank", IDLE, uid=uid), *usage("tenant", IDLE, uid=own)],
    }
    with contextlib.ExitStack() as stack:
        yield {k: stack.enter_context(_servers.prometheus_with(s)).url for k, s in contents.items()}


@pytest.fixture
def serve(api, backends):
    made = []

    def serve(address, backend):
        namespace, name = address.split("/")
        labels, port = {"store": name}, urlsplit(backends.get(backend, backend)).port
        ready = {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
        spec = {"containers": [{"name": "store", "image": "store"}]}
        create(api, "Pod", namespace, name, labels, spec=spec, status=ready)
        spec = {
            "clusterIP": "None",
            "selector": labels,
            "ports": [{"port": 9090, "targetPort": port}],
        }
        create(api, "Service", namespace, name, spec=spec)
        made.append((namespace, name))

    yield serve
    for namespace, name in made:
        api.kubectl("-n", namespace, "delete", "--wait=false", f"service/{name}", f"pod/{name}")


def scan(api, **options):
    return database.scan(api, route="direct", **{"namespace": ["bank", "tenant"]} | options)


@pytest.mark.parametrize(
    "services",
    [
        {"monitoring/prometheus-operated": "true", "default/my-prometheus": "guessing"},
        {"monitoring/prometheus-operated": "true", "default/my-prometheus": "informed"},
        {"infra/prometheus": "true", "default/prometheus": "guessing"},
        {"monitoring/a-prometheus": "true", "monitoring/prometheus-operated": "true"},
        {"monitoring/prometheus": "true", "thanos/thanos-query": "true"},
        {"monitoring/prometheus": "bare", "default/prometheus": "guessing"},
        {"infra/prometheus": "true", "monitoring/prometheus": "bare"},
    ],
)
def test_the_backend_that_knows_the_cluster_is_chosen(api, serve, services):
    for address, backend in services.items():
        serve(address, backend)
    report = scan(api)
    assert report.cluster.metrics.startswith(next(iter(services)))
    assert_busy(report, "bank")


@pytest.mark.parametrize("home", ["default", "tenant"])
def test_a_lone_service_that_only_guesses_is_refused(api, serve, home):
    serve(f"{home}/prometheus", "guessing")
    with pytest.raises(SourceError, match=f"{home}/prometheus:9090: it does not show"):
        scan(api)


def test_an_impostor_that_passes_for_the_backend_sizes_only_what_it_knows(api, serve, backends):
    """It hides its guesses when asked about several namespaces, as the search does."""

    def hide_guesses(request):
        if request.route == "series" and "kubernetes_namespace" in request.query:
            request.query = request.query.replace("bank", "tenant")
        return request.forward()

    with faults.relay(backends["guessing"], hide_guesses) as impostor:
        serve("default/prometheus", impostor.url)
        report = scan(api)
    assert not report.complete
    peaks = {row.namespace: row.usage.memory_max for row in report.containers}
    assert peaks == {"bank": None, "tenant": IDLE[1]}


def test_backends_that_know_the_cluster_but_disagree_are_refused(api, serve):
    serve("infra/prometheus", "true")
    serve("default/prometheus", "informed")
    with pytest.raises(SourceError, match=r"several stores.*default/prometheus:9090, infra/"):
        scan(api)


def test_a_scan_of_no_running_pods_asks_a_backend_about_other_pods(api, serve):
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "resting"}})
    api.create(manifest("resting", "Deployment/batch"))
    serve("default/prometheus", "guessing")
    with pytest.raises(SourceError, match="it does not show"):
        scan(api, namespace="resting")
    serve("infra/prometheus", "true")
    assert scan(api, namespace="resting").cluster.metrics.startswith("infra/")


def test_a_namespaces_own_backend_may_size_that_namespace(api, serve):
    serve("bank/prometheus", "true")
    assert scan(api, namespace="bank", workloads="StatefulSet/db").complete


@pytest.mark.parametrize(
    "login",
    [
        {"prometheus_token": "made-up"},
        {"prometheus_token_file": "token"},
        {"prometheus_username": "reader", "prometheus_password": "made-up"},
        {"prometheus_header": "X-Gate: made-up"},
        {"prometheus_cert": "token"},
        {"sigv4_region": "eu-west-1"},
    ],
)
def test_credentials_go_to_no_backend_that_was_only_found(
    api, serve, backends, login, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "token").write_text("made-up")
    with faults.relay(backends["true"]) as watched:
        serve("tenant/prometheus", watched.url)
        with pytest.raises(SourceError, match=r"only to a store that you name.*tenant/prometheus"):
            scan(api, **login)
        assert not watched.requests


@pytest.fixture
def operator(api, backends, tmp_path):
    async def read():
        async with Client(load_access(api.kubeconfig, None)) as client:
            return await read_snapshot(client, (), None)

    options = {"kubeconfig": api.kubeconfig, "route": "direct", "at": END / 1000, "history": "6h"}
    return Passes(run(read()), cache_dir=tmp_path, **options)


def test_the_operator_records_until_the_true_backend_appears(operator, serve, tmp_path):
    serve("tenant/prometheus", "guessing")
    assert operator.source() == "recording"
    assert not list(tmp_path.glob("store-*"))
    serve("monitoring/prometheus", "true")
    assert operator.restarted().source() == "prometheus"


def test_the_operator_forgets_an_impostor_that_it_never_checked(operator, serve, tmp_path):
    serve("tenant/prometheus", "guessing")
    name = choice_name(
        operator.snapshot.uid, read_backend_settings(RecommendOptions(operator.options)), None
    )
    save_choice(tmp_path, name, ChosenBackend("tenant/prometheus:9090", "stray"))
    assert {each.source for each in operator.size(refresh=True)} == {"recording"}
    assert operator.restarted().source() == "recording"
