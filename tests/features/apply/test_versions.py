"""In-place resizes by the cluster's version. A proxy plays the versions that cannot run here."""

import httpx
import pytest

from tests.cluster.guard import proxy as proxies
from tests.features.apply.shop import said

BEYOND = (
    'pods "web" is forbidden: node didn\'t have enough allocatable resources: memory, requested: '
    "8589934592, allocatable: 4294967296"
)


@pytest.fixture
def apply_on(shop, tmp_path):
    def apply(version, resize=proxies.Request.forward, *words):
        def answer(request):
            if request.path == "/version":
                return httpx.Response(200, json={"gitVersion": version})
            return resize(request) if "/resize" in request.path else request.forward()

        with proxies.running(shop.api._api.client, tmp_path / "proxy") as proxy:
            proxy.answer = answer
            return shop.apply("--kubeconfig", proxy.kubeconfig, *words), proxy.requests

    return apply


def test_before_1_33_nothing_is_changed(shop, apply_on):
    shop.deploy()
    shop.want("250m 1Gi")
    done, requests = apply_on("v1.32.9-eks-1a2b3c")
    assert done.status == 3 and "runs Kubernetes 1.32" in done.err and "--mode rollout" in done.err
    assert not any(request.writes for request in requests)


@pytest.mark.parametrize(("version", "after"), [("1.33.5", "2Gi"), ("1.34.0", "1Gi")])
def test_a_memory_limit_is_lowered_from_1_34(shop, apply_on, monkeypatch, version, after):
    async def measured(client, namespace, nodes):
        return {(name, "app"): 2**20 for name in nodes}

    monkeypatch.setattr("trimtab.features.apply.workflow.proposal.memory_in_use", measured)
    _, pod = shop.deploy("1 1Gi - 2Gi")
    shop.want("250m 512Mi - 1Gi")
    apply_on(version)
    assert shop.sizes(pod) == f"250m 512Mi - {after}"


@pytest.mark.parametrize(("version", "tried"), [("v1.35.2", False), ("v1.36.0", True)])
def test_a_pod_with_its_own_resources_is_resized_from_1_36(shop, apply_on, version, tried):
    shop.deploy(pod={"resources": {"limits": {"memory": "2Gi"}}})
    shop.want("250m 1Gi")
    done, requests = apply_on(version)
    assert any("/resize" in request.path for request in requests) == tried
    assert ("takes Kubernetes 1.36" in said(done)) != tried


def test_a_resize_beyond_the_node_is_infeasible(shop, apply_on):
    _, pod = shop.deploy()
    shop.want("1 8Gi")
    done, _ = apply_on("v1.36.0", lambda request: proxies.failure(403, BEYOND))
    assert done.status == 3 and "infeasible: " in said(done) and shop.sizes(pod) == "1 1Gi"
