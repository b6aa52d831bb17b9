"""`recommend`, `explain` and `apply` follow Policies, on a real API server and Prometheus."""

import json

import pytest

from tests.cluster.snapshot.objects import WINDOW, install_crd
from tests.features.apply.shop import said
from tests.support.paths import PROJECT

VERSION = "trimtab.dev/v1"


@pytest.fixture(scope="module", autouse=True)
def crds(api_server):
    files = [f"--filename={each}" for each in (PROJECT / "charts/trimtab/crds").glob("*polic*")]
    api_server.kubectl("apply", "--server-side", *files)
    api_server.kubectl("wait", "--for=condition=Established", *files)


def add_policy(shop, name, **spec):
    metadata = {"namespace": shop.name, "name": name}
    policy = {"apiVersion": VERSION, "kind": "Policy", "metadata": metadata, "spec": spec}
    shop.api._api.send("POST", f"/apis/{VERSION}/namespaces/{shop.name}/policies", policy)


@pytest.fixture
def defaults(api_server):
    path, spec = f"/apis/{VERSION}/clusterpolicies", {"defaults": {"min": {"memory": "700Mi"}}}
    policy = {"apiVersion": VERSION, "kind": "ClusterPolicy", "metadata": {"name": "default"}}
    api_server._api.send("POST", path, policy | {"spec": spec})
    yield
    api_server._api.send("DELETE", f"{path}/default")


def test_the_commands_follow_policies_unless_overridden(shop, prometheus_with, defaults):
    made = {}
    for name in ("web", "plain", "ignored", "invalid"):
        made[name], pod = shop.deploy(name=name)
        shop.uses(pod["metadata"]["name"], 0.1, 100)
    add_policy(shop, "careful", workloads=["deploy/web"], preset="careful", min={"cpu": "500m"})
    add_policy(shop, "no", workloads=["deploy/ignored"], mode="Ignore")
    add_policy(shop, "bad", workloads=["deploy/invalid"], max={"memory": "100Mi"})
    words = ["-n", shop.name, "--prometheus", prometheus_with(shop.series).url, "--no-cache"]
    words += ["--at", WINDOW["at"], "--history=2h", "--min-history=30m"]

    def rows(*more, **variables):
        report = json.loads(shop.run("recommend", *words, "-o", "json", *more, **variables).out)
        return {row["workload"]: row for row in report["containers"]}

    def requests(row):
        amounts = row["recommended"]["requests"]
        return amounts["cpu"], amounts["memory"] / 2**20

    def notes(row):
        return " ".join(each["message"] for each in row["notes"])

    found = rows()
    assert requests(found["web"]) == (0.5, 700)
    assert "Policy careful sets" in notes(found["web"]) and "min.cpu: 500m" in notes(found["web"])
    assert requests(found["plain"])[1] == 700 and "ClusterPolicy" in notes(found["plain"])
    assert requests(found["ignored"]) == requests(found["invalid"]) == (1, 1024)
    assert "mode Ignore" in notes(found["ignored"]) and "bad is invalid" in notes(found["invalid"])

    for overridden in (rows("--min-cpu=300m"), rows(MIN_CPU="300m")):
        assert requests(overridden["web"]) == (0.3, 700)
        assert "--min-cpu overrides" in notes(overridden["web"])
    reader = shop.user("pods", "deployments", "replicasets", "horizontalpodautoscalers")
    for unbound in (rows("--no-policies"), rows("--kubeconfig", reader)):
        assert all(requests(row) < (0.3, 0) for row in unbound.values())
        assert not any("Policy" in notes(row) for row in unbound.values())

    warned = " ".join(shop.run("apply", *words, "--kubeconfig", reader, "--dry-run").err.split())
    assert "`get` on clusterpolicies" in warned and "`list` on policies" in warned
    assert "Skipped the" not in shop.run("apply", *words, "--dry-run").err

    assert "Policy careful sets" in said(shop.run("explain", "deploy/web", *words))
    shop.run("apply", *words, "--mode=rollout", "--observe=0", "--yes")
    assert (shop.sizes(made["web"]), shop.sizes(made["ignored"])) == ("500m 700Mi", "1 1Gi")


@pytest.mark.parametrize("mode", ["in-place", "rollout"])
def test_what_an_active_vpa_manages_is_skipped(shop, mode):
    vpa = "autoscaling.k8s.io/v1"
    approval = {"api-approved.kubernetes.io": "unapproved, test only"}
    install_crd(shop.api, vpa, "VerticalPodAutoscaler", approval)
    made = []
    for name, policy in (("managed", {}), ("advised", {"updateMode": "Off"})):
        made.append(shop.deploy(name=name)[mode == "in-place"])
        spec = {"targetRef": {"kind": "Deployment", "name": name}, "updatePolicy": policy}
        shop.add(vpa, "VerticalPodAutoscaler", name, spec)
    shop.want(dict.fromkeys(("managed", "advised"), "250m 1Gi"))
    done = shop.apply("--mode", mode)
    assert [shop.sizes(each) for each in made] == ["1 1Gi", "250m 1Gi"]
    assert done.status == 0 and "VerticalPodAutoscaler managed manages it" in said(done)
