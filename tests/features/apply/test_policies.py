"""`recommend`, `explain` and `apply` follow Policies, on a real API server and Prometheus."""

import json

import pytest

from tests.cluster.snapshot.objects import WINDOW, grant, install_crd
from tests.features.apply.shop import said, url
from tests.support.paths import PROJECT

VERSION = "trimtab.dev/v1"


@pytest.fixture(scope="module", autouse=True)
def crds(api_server):
    files = [f"--filename={each}" for each in (PROJECT / "charts/trimtab/crds").glob("*.yaml")]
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
        assert not any("Policy sets" in notes(row) for row in unbound.values())

    warned = " ".join(shop.run("apply", *words, "--kubeconfig", reader, "--dry-run").err.split())
    assert "`get` on clusterpolicies" in warned and "`list` on policies" in warned
    assert "Skipped the" not in shop.run("apply", *words, "--dry-run").err

    assert "Policy careful sets" in said(shop.run("explain", "deploy/web", *words))
    shop.run("apply", *words, "--mode=rollout", "--observe=0", "--yes")
    assert (shop.sizes(made["web"]), shop.sizes(made["ignored"])) == ("500m 700Mi", "1 1Gi")


def tenant(shop, *more):
    """A kubeconfig that may resize the namespace's workloads, and use `more` resources there."""
    user = shop.user()
    resources = ["pods", "pods/resize", "deployments", "replicasets", "horizontalpodautoscalers"]
    resources += ["namespaces", "configmaps", "poddisruptionbudgets", *more]
    groups = ["", "apps", "autoscaling", "policy", "keda.sh", "trimtab.dev"]
    verbs = ["list", "get", "create", "update", "patch"]
    rule = {"apiGroups": groups, "resources": resources, "verbs": verbs}
    grant(shop.api, shop.name, user.suffix[1:], [rule], shop.name)
    return user


def publish(shop, workload, ready="True", **status):
    """Writes a Recommendation as the operator does."""
    name, uid = (workload["metadata"][key] for key in ("name", "uid"))
    condition = {"type": "Ready", "status": ready, "reason": "Sized", "message": "As it says."}
    condition["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    body = {
        "apiVersion": VERSION,
        "kind": "Recommendation",
        "metadata": {"name": f"deployment-{name}"},
        "spec": {"workload": {"kind": "Deployment", "name": name, "uid": uid}},
        "status": status | {"conditions": [condition]},
    }
    shop.api._api.send("POST", f"/apis/{VERSION}/namespaces/{shop.name}/recommendations", body)


@pytest.mark.parametrize("readable", [("recommendations", "policies"), ("recommendations",)])
def test_a_tenant_stays_above_a_floor_that_it_cannot_read(
    shop, prometheus_with, defaults, readable, tmp_path
):
    made, floor = {}, {"min": {"memory": "700Mi"}}
    for name in ("web", "new", "unready", "short"):
        made[name], pod = shop.deploy("10m 10Mi" if name == "short" else "1 1Gi", name=name)
        shop.uses(pod["metadata"]["name"], 0.1, 100)
    publish(shop, made["web"], settings=floor)
    publish(shop, made["unready"], "False", settings={})
    user = tenant(shop, "scaledobjects", *readable)
    words = ["-n", shop.name, "--prometheus", prometheus_with(shop.series).url, "--no-cache"]
    words += ["--at", WINDOW["at"], "--history=2h", "--min-history=30m", "--kubeconfig", user]

    (folder := tmp_path / "manifests").mkdir()
    (file := folder / "new.json").write_text(before := json.dumps(made["new"]))
    done = shop.run("apply", "deploy/new", *words, "--files", folder, "--yes")
    assert (done.status, file.read_text()) == (3, before) and "--no-policies" in said(done)

    words += ["--mode=rollout", "--observe=0", "--yes"]
    done = shop.run("apply", *words)
    assert shop.sizes(made["web"]).endswith(" 700Mi"), said(done)
    assert shop.sizes(made["new"]) == shop.sizes(made["unready"]) == "1 1Gi"
    assert shop.sizes(made["short"]) != "10m 10Mi"
    assert done.status == 3 and "--no-policies" in said(done)
    assert shop.run("apply", "deploy/new", *words, "--no-policies").status == 0
    assert shop.sizes(made["new"]) != "1 1Gi"


def test_doctor_asks_for_the_policies(shop):
    shop.deploy()
    done = shop.run("doctor", "-n", shop.name, "--kubeconfig", shop.user("pods"), "-o", "json")
    text = " ".join(line for each in json.loads(done.out)["checks"] for line in each["details"])
    assert "get clusterpolicies.trimtab.dev" in text and "list policies.trimtab.dev" in text
    assert "list recommendations.trimtab.dev" in text


@pytest.mark.parametrize("mode", ["in-place", "rollout"])
def test_a_request_stays_where_a_paused_scaled_object_may_be_hidden(shop, mode):
    names = ("paused", "scaled", "limited")
    made = [shop.deploy("1 1Gi 2 -", name=name)[mode == "in-place"] for name in names]
    shop.scaled_object("events", "paused")
    shop.hpa("scaled", target={"type": "AverageValue", "averageValue": "100m"})
    shop.want({"paused": "250m 1Gi 2 -", "scaled": "250m 1Gi 2 -", "limited": "1 1Gi 3 -"})
    shop.edit(lambda report: report["cluster"].update(server=shop.api.server))
    done = shop.apply("--mode", mode, "--kubeconfig", tenant(shop))
    assert [shop.sizes(each) for each in made] == ["1 1Gi 2 -", "250m 1Gi 2 -", "1 1Gi 3 -"]
    assert done.status == 3 and "`list` on scaledobjects.keda.sh" in said(done)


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


def test_a_vpa_that_cannot_be_listed_is_known_by_its_pods(shop):
    approval = {"api-approved.kubernetes.io": "unapproved, test only"}
    install_crd(shop.api, "autoscaling.k8s.io/v1", "VerticalPodAutoscaler", approval)
    managed, plain = (shop.deploy(name=name)[1] for name in ("managed", "plain"))
    shop.api.patch(url(managed), {"metadata": {"annotations": {"vpaObservedContainers": "app"}}})
    shop.want(dict.fromkeys(("managed", "plain"), "250m 1Gi"))
    shop.edit(lambda report: report["cluster"].update(server=shop.api.server))
    done = shop.apply("--kubeconfig", tenant(shop, "scaledobjects"))
    assert (shop.sizes(managed), shop.sizes(plain)) == ("1 1Gi", "250m 1Gi")
    assert "`list` on verticalpodautoscalers" in said(done)
    assert (shop.apply().status, shop.sizes(managed)) == (0, "250m 1Gi")  # the VPA has gone
