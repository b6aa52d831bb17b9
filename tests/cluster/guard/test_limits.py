"""Caps and cool-downs, as separate copies of trimtab share them through the cluster."""

import json
import re

import pytest
import yaml
from msgspec.structs import replace

from tests.cluster.guard.cluster import convert, evict, outcomes, ref, resize, rollout
from tests.cluster.snapshot.objects import install_crd
from tests.support.paths import PROJECT
from trimtab.base.times import MINUTE
from trimtab.cluster.guard.model import Caps, Change

pytestmark = pytest.mark.lab


def restarts(cluster, workload=10, node=10):
    return {"restart": Caps(cluster, workload, node)}


def test_the_last_place_goes_to_one_of_two_racing_runs(space, proxy):
    space.apply(rollout(space.deployment("first")))
    rival = rollout(space.deployment("rival"))

    def overtake(request):
        space.apply(rival, caps=restarts(2))
        return request.forward()

    proxy.on_write("trimtab-ledger", overtake)
    step = rollout(space.deployment())
    assert space.apply(step, via=proxy.kubeconfig, caps=restarts(2)) == ["rate-cap"]


def test_caps_per_workload_and_node_and_a_preview_that_foresees_them(space):
    web, other = space.deployment(), space.deployment("other")
    steps = [resize(space.pod(f"web-{n}", node=node), web) for n, node in enumerate("aabcd")]
    steps += [resize(space.pod(f"other-{node}", node=node), other) for node in "bde"]
    caps = {"resize": Caps(4, 3, 1)}
    expected = "done node-cap done done workload-cap node-cap done rate-cap"
    assert " ".join(outcomes(space.preview(*steps, caps=caps))) == expected.replace("done", "ready")
    assert " ".join(space.apply(*steps, caps=caps)) == expected


def test_each_impact_has_its_own_caps_and_so_has_undo(space):
    web, other = space.deployment(), space.deployment("other")
    assert space.apply(rollout(web), rollout(other), caps=restarts(1)) == ["done", "rate-cap"]
    assert space.undo(caps=restarts(0)) == ["rate-cap"]
    assert space.undo(caps=restarts(1)) == ["done"]
    steps = resize(space.pod("a"), web), evict(space.pod("b"), web, "emergency")
    assert space.apply(*steps, caps=restarts(1)) == ["done", "done"]


def test_time_is_the_servers_and_a_lax_run_forgets_nothing(space, proxy):
    web, other, third = (space.deployment(name) for name in ("web", "other", "third"))
    space.apply(rollout(web))
    proxy.ahead = 9 * 60
    assert space.apply(rollout(other), via=proxy.kubeconfig, cool_down=0) == ["done"]
    again = rollout(web, old="250m", new="300m")
    [result] = space.results(again, via=proxy.kubeconfig)
    assert result.outcome == "cool-down" and 0 < result.retry_after <= MINUTE
    proxy.ahead = 10 * 60
    assert space.apply(again, via=proxy.kubeconfig) == ["done"]
    assert space.apply(rollout(third), via=proxy.kubeconfig, caps=restarts(3)) == ["rate-cap"]
    proxy.ahead = 60 * 60
    assert space.apply(rollout(third), via=proxy.kubeconfig, caps=restarts(3)) == ["done"]


def test_an_eviction_that_achieved_nothing_is_not_repeated(space):
    web = space.deployment()

    async def loop(guard):
        run = await guard.begin()
        return [(await guard.carry_out(run, [evict(space.pod(n), web)]))[0] for n in "ab"]

    assert outcomes(space.with_guard(loop)) == ["done", "cool-down"]
    assert space.apply(evict(space.pod("c"), web)) == ["cool-down"]


def test_a_change_that_something_reverts_is_not_made_again_at_once(space):
    web = space.deployment()
    space.apply(rollout(web))
    space.set_cpu(web, "1")
    assert space.apply(rollout(web)) == ["cool-down"]


def test_more_pods_may_follow_to_the_same_size_but_not_to_another(space):
    web = space.deployment()
    assert space.apply(resize(space.pod("a"), web)) == ["done"]
    assert space.apply(resize(space.pod("b"), web)) == ["done"]
    assert space.apply(resize(space.pod("c"), web, new="2")) == ["cool-down"]


def test_an_undo_ends_the_cool_down(space):
    step = rollout(space.deployment())
    assert [space.apply(step), space.undo(), space.apply(step)] == [["done"]] * 3


def test_nothing_holds_up_a_rollback_and_a_cool_down_follows_it(space):
    web, other, hpa = space.deployment(replicas=4), space.deployment("other"), space.hpa()

    async def work(guard):
        run = await guard.begin()
        await guard.carry_out(run, [convert(hpa, web), rollout(web), rollout(other)])
        space.pdb(allowed=0)
        space.annotate(web, "karpenter.sh/do-not-disrupt", "true")
        calls = ([ref(web)], None, None)
        rolled = [await guard.roll_back(run, ref(web), targets) for targets in calls]
        assert space.cpu(other) == "250m"
        return [*rolled, await guard.roll_back(run, ref(other))]

    assert list(map(outcomes, space.with_guard(work))) == [["done"], ["done"], [], ["done"]]
    assert space.specs(web, hpa) == [web["spec"], hpa["spec"]]
    [result] = space.results(rollout(other))
    assert result.outcome == "cool-down" and "rolled back" in result.message
    assert space.undo() == []


@pytest.mark.parametrize(
    ("text", "advice"),
    [("", "damaged"), ('{"version": 1}', "damaged"), ('{"version": 2, "entries": 1}', "upgrade")],
)
def test_a_ledger_that_cannot_be_read_refuses(space, text, advice):
    space.apply(rollout(space.deployment("first")))
    space.overwrite(*space.state("ledger"), text)
    web = space.deployment()
    for [result] in (space.preview(rollout(web)), space.results(rollout(web))):
        assert result.outcome == "bad-state" and advice in result.message
    assert space.cpu(web) == "1"
    assert space.state("ledger")[0]["data"]["state.json"] == text


def test_a_run_spans_pages_and_resizes_share_their_writes(space, proxy, monkeypatch):
    monkeypatch.setattr("trimtab.cluster.guard.logic.sequence._BATCH", 4)
    monkeypatch.setattr("trimtab.cluster.guard.records.PAGE_BYTES", 1000)
    web = space.deployment()
    pods = [space.pod(f"web-{n}") for n in range(5)]
    assert space.apply(*(resize(pod, web) for pod in pods), via=proxy.kubeconfig) == ["done"] * 5
    assert sum(each.writes and "configmaps" in each.path for each in proxy.requests) == 4
    assert len(space.state("run")) == 2
    assert space.undo() == ["done"] * 5
    assert {space.cpu(pod) for pod in pods} == {"1"}


def test_old_runs_are_pruned(space, proxy, monkeypatch):
    monkeypatch.setattr("trimtab.cluster.guard.logic.runs._KEPT_RUNS", 2)
    for name in "abc":
        space.apply(rollout(space.deployment(name)))
    assert len(space.state("run")) == 3
    proxy.ahead = 25 * 3600
    space.apply(rollout(space.deployment("d")), via=proxy.kubeconfig)
    assert [each["step"]["target"]["name"] for each in space.stored("run", "records")] == ["c", "d"]


def documented_rules():
    page = (PROJECT / "docs" / "permissions.md").read_text(encoding="utf-8")
    page = page.partition("## Changing workloads")[2].partition("\n## ")[0]
    return [yaml.safe_load(block)["rules"] for block in re.findall("```yaml(.*?)```", page, re.S)]


def test_a_user_of_one_namespace_needs_only_the_documented_permissions(space, run, tmp_path):
    user = space.user(documented_rules()[0], tmp_path)
    web, hpa, other = space.deployment(), space.hpa(), space.deployment("other")
    steps = convert(hpa, web), rollout(web), resize(space.pod("a"), web), rollout(other)
    assert space.apply(*steps, via=user, caps=restarts(1)) == ["done"] * 3 + ["rate-cap"]
    assert space.apply(evict(space.pod("b"), web, "emergency"), via=user) == ["done"]
    assert (len(space.events()), len(space.state("ledger", space.name))) == (4, 1)
    assert space.state("ledger") == []

    for command in ("undo", "pause"):
        done = run(command, "--kubeconfig", user)
        assert done.status == 3 and "name your own namespace with -n" in done.err
    assert run("undo", "--yes", "--kubeconfig", user, "-n", space.name).status == 0
    assert space.specs(web, hpa) == [web["spec"], hpa["spec"]]


def test_a_scaled_object_is_undone_as_an_hpa_is(space, tmp_path):
    install_crd(space.api, "keda.sh/v1alpha1", "ScaledObject")
    keda = {"apiGroups": ["keda.sh"], "resources": ["scaledobjects"], "verbs": ["get", "patch"]}
    user = space.user([*documented_rules()[0], keda], tmp_path)
    spec = {"triggers": [{"type": "cpu", "metricType": "Utilization"}]}
    web, scaled = (
        space.deployment(),
        space.create("keda.sh/v1alpha1", "ScaledObject", "a", spec=spec),
    )
    change = Change(("spec", "triggers", 0, "metricType"), "Utilization", "AverageValue")
    for step in (replace(convert(scaled, web), changes=(change,)), rollout(web)):
        assert space.apply(step, via=user) == ["done"]
    assert [space.undo(which, via=user) for which in (0, 1, 0)] == [["skipped"], ["done"], ["done"]]
    assert space.specs(scaled) == [spec]


@pytest.mark.parametrize("lacking", ["configmaps", "poddisruptionbudgets", "deployments", "events"])
def test_a_missing_permission_is_named(space, tmp_path, lacking):
    rules = [rule for rule in documented_rules()[0] if lacking not in rule["resources"]]
    web = space.deployment()
    [result] = space.results(rollout(web), via=space.user(rules, tmp_path))
    assert f'resource "{lacking}"' in result.message
    expected = ("done", "250m") if lacking == "events" else ("forbidden", "1")
    assert (result.outcome, space.cpu(web)) == expected


def test_a_record_in_a_namespace_cannot_reach_outside_it(new_space, run, tmp_path):
    elsewhere, space = new_space(), new_space()
    theirs = elsewhere.deployment(resources={"requests": {"cpu": "250m"}})
    space.apply(rollout(space.deployment()), via=space.user(documented_rules()[0], tmp_path))
    [item] = space.state("run", space.name)
    page = json.loads(item["data"]["state.json"])
    page["records"][0]["step"]["target"] |= {"namespace": elsewhere.name, "uid": ref(theirs).uid}
    space.overwrite(item, json.dumps(page))
    done = run("undo", "--yes")
    assert done.status == 3 and "trimtab did not write" in done.err
    assert elsewhere.cpu(theirs) == "250m"
