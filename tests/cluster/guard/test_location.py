"""Where the state lives, whom the cluster's pause binds, and whose run a bare `undo` takes."""

import asyncio
import json

import pytest
import yaml

from tests.cluster.guard.cluster import rollout
from tests.cluster.guard.proxy import failure
from tests.cluster.guard.test_limits import documented_rules, restarts
from tests.support.paths import PROJECT
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.model import PastMove
from trimtab.cluster.guard.moves import MoveLog

pytestmark = pytest.mark.lab

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def point_at(home):
    """Creates the ClusterRole with which the chart names its namespace."""
    metadata = {"name": "trimtab-state", "labels": {"trimtab.dev/state": "test"}}
    metadata["annotations"] = {"trimtab.dev/state-namespace": home.name}
    home.api.send("POST", f"{RBAC}/clusterroles", {"metadata": metadata})


@pytest.fixture
def autopilot(proxy):
    """A kubeconfig whose writes in kube-system are denied, as by GKE Autopilot's authorizer."""

    def answer(request):
        denied = request.method != "GET" and "/namespaces/kube-system/" in request.path
        return failure(403, "GKE Warden authz: denied") if denied else request.forward()

    proxy.answer = answer
    return proxy.kubeconfig


def log_move(kubeconfig, name):
    """Adds a move to the rebalancer's log, and returns the names of all that it then holds."""
    move = PastMove(id=name, time=1, owner="web", node="a", destination="b", stopped_by=2)

    async def main():
        async with Client(load_access(kubeconfig, None)) as client:
            await MoveLog(client).change(lambda moves: (*moves, move))
            return [each.id for each in await MoveLog(client).read()]

    return asyncio.run(main())


def test_the_clusters_pause_binds_a_user_of_one_namespace(space, run, tmp_path):
    user = space.user(documented_rules()[0], tmp_path)
    assert space.apply(rollout(space.deployment("first")), via=user) == ["done"]
    step = rollout(space.deployment())
    assert run("pause", "--reason", "an incident").status == 0
    [result] = space.results(step, via=user)
    assert result.outcome == "paused" and "an incident" in result.message
    assert run("resume").status == 0
    assert space.apply(step, via=user) == ["done"]


def test_a_pause_that_cannot_bind_everyone_is_set_but_fails(space, run, tmp_path):
    user = space.user(documented_rules()[0], tmp_path)
    space.grant("kube-system", documented_rules()[0][:1])
    done = run("pause", "--kubeconfig", user)
    assert done.status == 3 and "does not stop users" in done.err and "clusterroles" in done.err
    assert space.apply(rollout(space.deployment())) == ["paused"]
    assert run("pause").status == run("pause", "--kubeconfig", user).status == 0


def install_readers(home, group):
    """Creates the chart's ClusterRole, and binds it to a group as `rbac.pauseReaders` does."""
    point_at(home)
    template = (PROJECT / "charts/trimtab/templates/state.yaml").read_text(encoding="utf-8")
    rules = yaml.safe_load(template.partition("\nrules:")[2].partition("\n---")[0])
    home.api.patch(f"{RBAC}/clusterroles/trimtab-state", {"rules": rules})
    binding = {"metadata": {"name": "trimtab-state", "labels": {"trimtab.dev/state": "test"}}}
    binding["roleRef"] = {"kind": "ClusterRole", "name": "trimtab-state"}
    binding["subjects"] = [{"kind": "Group", "name": group}]
    return home.api.send("POST", f"{RBAC}/clusterrolebindings", binding)


@pytest.mark.parametrize("group", ["system:authenticated", "system:serviceaccounts"])
def test_a_pause_binds_the_charts_readers_after_an_uninstall(new_space, run, tmp_path, group):
    home, space = new_space(), new_space()
    charts = install_readers(home, group)
    assert run("pause").status == 0
    for kind in ("clusterrolebindings", "clusterroles"):
        space.api.send("DELETE", f"{RBAC}/{kind}/trimtab-state")
    tenant = space.user(documented_rules()[0], tmp_path)
    assert space.apply(rollout(space.deployment()), via=tenant) == ["paused"]
    ours = space.api.send("GET", f"{RBAC}/clusterrolebindings/trimtab-pause-reader")
    assert ours["subjects"] == charts["subjects"]


def test_the_charts_readers_are_enough_for_a_user_who_may_create_no_role(new_space, run, tmp_path):
    home, space = new_space(), new_space()
    install_readers(home, "system:serviceaccounts")
    user = space.user(documented_rules()[0], tmp_path)
    space.grant(home.name, documented_rules()[0][:1])
    assert run("pause", "--kubeconfig", user).status == 0
    assert space.apply(rollout(space.deployment()), via=user) == ["paused"]


def test_a_namespaces_pause_that_cannot_be_read_refuses_the_step(space, tmp_path):
    config_maps, *others = documented_rules()[0]
    user = space.user(others, tmp_path)
    space.grant("kube-system", [config_maps])
    [result] = space.results(rollout(space.deployment()), via=user)
    assert result.outcome == "forbidden" and "trimtab-pause" in result.message


def test_state_follows_the_chart_and_what_is_in_kube_system_still_counts(new_space, run, autopilot):
    home, space = new_space(), new_space()
    old, new, third = (space.deployment(name) for name in ("old", "new", "third"))
    space.apply(rollout(old))
    log_move(space.kubeconfig, "old")
    run("pause")
    point_at(home)
    assert space.apply(rollout(new), via=autopilot) == ["paused"]
    assert run("resume").status == 0

    capped = {"via": autopilot, "caps": restarts(2)}
    assert space.apply(rollout(new), rollout(third), **capped) == ["done", "rate-cap"]
    assert log_move(autopilot, "new") == ["old", "new"]
    assert run("pause", "--kubeconfig", autopilot).status == 0
    assert [len(space.state(role, home.name)) for role in ("ledger", "run", "pause")] == [1] * 3

    space.api.send("DELETE", f"{RBAC}/clusterroles/trimtab-state")  # as uninstalling does
    assert space.apply(rollout(third)) == ["paused"]
    assert "Resumed" in run("resume", "--kubeconfig", autopilot).out
    for line in run("undo", "--list").out.splitlines()[1:]:
        assert run("undo", line.split()[0], "--yes", "--kubeconfig", autopilot).status == 0
    assert (space.cpu(old), space.cpu(new)) == ("1", "1")


@pytest.mark.parametrize("first", ["pause", "apply", "rebalance"])
def test_with_no_chart_and_no_kube_system_all_copies_share_a_new_namespace(
    new_space, run, autopilot, tmp_path, first
):
    one, two = new_space(), new_space()
    steps = rollout(one.deployment()), rollout(two.deployment())
    one.preview(*steps, via=autopilot)
    assert (
        one.api.send("GET", f"{RBAC}/clusterroles?labelSelector=trimtab.dev/state")["items"] == []
    )
    if first == "pause":
        assert run("pause", "--kubeconfig", autopilot).status == 0
        assert one.apply(steps[0], via=one.user(documented_rules()[0], tmp_path)) == ["paused"]
        assert "Resumed" in run("resume", "--kubeconfig", autopilot).out
    elif first == "rebalance":
        assert log_move(autopilot, "a") == ["a"]
    assert one.apply(steps[0], via=autopilot) == ["done"]
    assert two.apply(steps[1], caps=restarts(1)) == ["rate-cap"]


def test_a_tenant_cannot_pause_the_cluster_or_take_its_state(space, run, autopilot):
    namespaces = "/api/v1/namespaces"
    if not space.api.send("GET", f"{namespaces}?fieldSelector=metadata.name=trimtab")["items"]:
        space.api.send("POST", namespaces, {"metadata": {"name": "trimtab"}})
    space.create("v1", "ConfigMap", "trimtab-cluster-pause", {"namespace": "trimtab"})
    assert space.apply(rollout(space.deployment()), via=autopilot) == ["done"]
    assert space.state("ledger", "trimtab") == space.state("ledger", space.name) == []
    space.api.send("DELETE", f"{namespaces}/trimtab/configmaps/trimtab-cluster-pause")


def rewrite_user(space, namespace, user):
    for item in space.state("run", namespace):
        page = json.loads(item["data"]["state.json"])
        page.pop("user", None)
        page["started"] += 1000 * (namespace != "kube-system")  # the clock has whole seconds
        space.overwrite(item, json.dumps(page | ({"user": user} if user else {})))


@pytest.mark.parametrize("records", ["as written", "without users", "forged"])
def test_a_bare_undo_leaves_a_tenants_later_run_alone(new_space, run, tmp_path, records):
    shop, team = new_space(), new_space()
    ours, theirs = shop.deployment(), team.deployment()
    tenant = team.user(documented_rules()[0], tmp_path)
    shop.apply(rollout(ours)), team.apply(rollout(theirs), via=tenant)
    if records == "without users":
        rewrite_user(shop, "kube-system", None), rewrite_user(team, team.name, None)
    elif records == "forged":
        admin = json.loads(shop.state("run")[0]["data"]["state.json"]).get("user")
        rewrite_user(team, team.name, admin)
    assert run("undo", "--yes").status == 0
    assert (shop.cpu(ours), team.cpu(theirs)) == ("1", "250m")
    if records != "forged":
        assert run("undo", "--yes", "-n", team.name, "--kubeconfig", tenant).status == 0
        assert team.cpu(theirs) == "1"


def test_another_administrators_run_is_undone_only_by_name(space, run):
    web = space.deployment()
    space.apply(rollout(web))
    rewrite_user(space, "kube-system", "ann")
    refused = run("undo", "--yes")
    assert refused.status == 3 and "by ann" in refused.err and space.cpu(web) == "250m"
    [row] = run("undo", "--list").out.splitlines()[1:]
    assert row.split()[0] in refused.err
    assert "by ann" in run("undo", row.split()[0], "--yes").out and space.cpu(web) == "1"


def test_a_failure_to_learn_the_user_changes_nothing(space, proxy):
    proxy.answer = lambda r: failure(503) if "/selfsubjectreviews" in r.path else r.forward()
    assert space.apply(rollout(space.deployment()), via=proxy.kubeconfig) == ["unreachable"]


def test_undo_works_on_a_workload_that_has_opted_out_since(space, run):
    web = space.deployment()
    space.apply(rollout(web))
    space.annotate(web, "trimtab.dev/opt-out", "true")
    assert run("undo", "--yes").status == 0 and space.cpu(web) == "1"
