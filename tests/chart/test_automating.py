"""Automation on real kubelets, with the chart's image, rights and admission policies."""

import json

import pytest

from tests.chart.automating import NEED, ROOMY, TIGHT, WEBHOOK, statuses
from tests.chart.pods import SPACE, actual, is_ready, milli, running, sized_note
from tests.chart.scenarios import evictions
from tests.chart.site import CROWDED, EMPTY
from trimtab.base.quantity import Quantity
from trimtab.base.resources import MI


def shares(millicores):
    return millicores * 1024 // 1000


def uid(pod):
    return pod["metadata"]["uid"]


def restarts(pod):
    return pod["status"]["containerStatuses"][0]["restartCount"]


def evicted(site, name):
    return [each for each in evictions(site, SPACE) if each.startswith(f"{name}-")]


def assert_starts_as_its_template(new):
    assert (actual(new.pod), new.shares, sized_note(new.pod)) == (ROOMY, shares(300), None)


def test_a_new_pod_is_sized_and_its_template_is_not(played):
    seen = played("creation")
    assert seen.new.shares == shares(milli(seen.new.pod)) < shares(100)
    assert actual(seen.new.pod)["requests"]["memory"] != "200Mi"
    assert sized_note(seen.new.pod) == {"original": ROOMY}
    assert seen.after["spec"] == seen.before["spec"] and seen.after["metadata"]["generation"] == 1
    assert actual(seen.old.pod) == ROOMY  # AtCreation leaves running pods alone


def test_a_running_pod_follows_its_load_up_and_down(played):
    seen = played("following")
    assert seen.first.shares == shares(300)
    assert max(seen.idle.shares, seen.idle_again.shares) <= shares(20)
    assert seen.busy.shares >= shares(60)
    assert seen.first.run == seen.idle.run == seen.busy.run == seen.idle_again.run
    assert restarts(seen.idle_again.pod) == 0


def test_a_pod_that_is_killed_after_a_while_gets_memory_in_place(installed, played):
    seen = played("slow kill")
    (status,) = seen.last.pod["status"]["containerStatuses"]
    assert status["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert uid(seen.last.pod) == uid(seen.first) and not evicted(installed, "slow")
    assert seen.last.memory_limit == 132 * MI
    assert running(installed, "slow").run == seen.last.run


def test_a_pod_that_is_killed_as_it_starts_is_replaced_by_a_larger_one(installed, played):
    seen = played("quick kill")
    assert evicted(installed, "quick") == [seen.first["metadata"]["name"]]
    assert sized_note(seen.last.pod) == {"original": TIGHT}
    assert (seen.last.memory_limit, restarts(seen.last.pod)) == (132 * MI, 0)
    now = running(installed, "quick")
    assert now.run == seen.last.run and installed.cgroup(now.pod, "memory.usage_in_bytes") > NEED


def test_start_up_cpu_is_given_back_once_the_pod_is_ready(installed, played):
    seen = played("start-up")
    given = round(1000 * sized_note(seen.starting.pod)["startupCpu"])
    assert not is_ready(seen.starting.pod) and seen.starting.shares == shares(given) > shares(100)
    assert seen.ready.run == seen.starting.run and seen.ready.shares <= shares(20)
    lines = map(json.loads, installed.log().splitlines())
    name = seen.ready.pod["metadata"]["name"]
    said = [each["message"] for each in lines if name in each.get("subject", "")]
    assert "gives its start-up CPU back" in said[0]


def test_on_a_full_node_one_pod_moves_and_the_other_grows_in_place(installed, played):
    seen = played("full node")
    assert {(pod["spec"]["nodeName"], has) for pod, has in seen.deferred} == {
        (CROWDED, shares(200))
    }
    (stayed, its_shares), (moved, new_shares) = seen.grown[CROWDED], seen.grown[EMPTY]
    assert its_shares == new_shares == shares(300)
    gone = [pod["metadata"]["name"] for pod, _ in seen.deferred if uid(pod) != uid(stayed)]
    assert evicted(installed, "pair") == gone and len(gone) == 1
    assert restarts(stayed) == 0 and sized_note(moved)
    assert statuses(installed)["pair"]["counts"] == {"deferrals": 1, "evictions": 1}


def test_under_a_utilization_hpa_only_memory_changes(installed, played):
    first = played("hpa")
    now = running(installed, "scaled", lambda pod: actual(pod)["requests"]["memory"] != "200Mi")
    assert (now.run, now.shares, milli(now.pod)) == (first.run, shares(300), 300)
    assert "hpa" in [each["code"] for each in statuses(installed)["scaled"]["notes"]]
    hpa = installed.get("horizontalpodautoscalers", SPACE, "scaled")["status"]
    # Against a request that fitted, this much use would be above the target.
    used = hpa["currentMetrics"][0]["resource"]["current"]["averageValue"]
    assert Quantity.parse(used).milli_value > 1
    assert hpa["desiredReplicas"] == 1 and "lastScaleTime" not in hpa
    assert installed.get("deployments", SPACE, "scaled")["metadata"]["generation"] == 1


def test_with_the_webhook_down_pods_start_as_before(uninstalled):
    seen = uninstalled.webhook_down
    assert f"zz-{WEBHOOK}" in seen.objects and seen.figures["newPod"] != seen.figures["template"]
    assert_starts_as_its_template(seen.new)


@pytest.mark.parametrize("way", ["turned_off", "removed"])
def test_turning_it_off_or_uninstalling_leaves_working_pods_and_no_webhook(uninstalled, way):
    seen = getattr(uninstalled, way)
    assert (seen.had, seen.left) == ([f"zz-{WEBHOOK}", WEBHOOK], [])
    for before, after in zip(seen.before, seen.after, strict=True):
        assert (after.run, after.memory_limit) == (before.run, before.memory_limit)
        assert is_ready(after.pod) and after.shares < shares(100)
    assert_starts_as_its_template(seen.new)


def test_turned_on_again_it_sizes_new_pods(uninstalled):
    assert uninstalled.on_again.shares < shares(100)
