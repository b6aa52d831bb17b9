"""What one step does on a real API server, and each reason to refuse it."""

import threading

import pytest
from msgspec.structs import replace

from tests.cluster.guard.cluster import (
    CPU,
    IN_TEMPLATE,
    RESOURCES,
    convert,
    evict,
    outcomes,
    ref,
    resize,
    rollout,
    template,
    url,
)
from tests.cluster.guard.proxy import failure
from tests.cluster.snapshot.objects import ARGO, install_crd
from trimtab.cluster.guard.model import Change, Refusal

pytestmark = pytest.mark.lab


def test_a_step_is_booked_recorded_made_and_told_in_that_order(space, proxy):
    web = space.deployment()
    assert space.apply(rollout(web), via=proxy.kubeconfig) == ["done"]
    ledger, record, change, release, event = (each for each in proxy.requests if each.writes)
    assert b"trimtab-ledger" in ledger.body and b"trimtab-run-" in record.body
    assert b"/metadata/managedFields" in release.body
    assert url(web) in change.path and "/events" in event.path
    assert space.cpu(web) == "250m"
    [event] = space.events()
    assert (event["reason"], event["involvedObject"]["uid"]) == ("TrimtabPatched", ref(web).uid)
    assert "requests.cpu 1 -> 250m" in event["message"]


def test_a_preview_writes_nothing(space, proxy):
    web, pods = space.deployment(), [space.pod("a"), space.pod("b")]
    steps = rollout(web), resize(pods[0], web), evict(pods[1], web, "emergency")
    assert outcomes(space.preview(*steps, via=proxy.kubeconfig)) == ["ready"] * 3
    assert [each for each in proxy.requests if each.writes] == []
    assert [space.get(each) for each in (web, *pods)] == [web, *pods]
    assert space.state("ledger") == []


def test_quantities_compare_by_value_so_a_repeat_changes_nothing(space):
    web, hpa = space.deployment(), space.hpa()
    steps = convert(hpa, web), rollout(web, old="1000m", new="0.5")
    assert space.apply(*steps) == ["done", "done"]
    assert space.cpu(web) == "500m"
    assert space.apply(*steps) == ["already-done", "already-done"]
    assert len(space.events()) == len(space.stored("ledger", "entries")) == 2


def test_an_object_must_be_the_planned_one_with_the_planned_values(space):
    changed, replaced = space.deployment("changed"), space.deployment("replaced")
    space.set_cpu(changed, "2")
    space.api.send("DELETE", url(replaced))
    again = space.deployment("replaced")
    assert space.apply(rollout(changed), rollout(replaced)) == ["changed-since", "gone"]
    assert (space.cpu(changed), space.cpu(again)) == ("2", "1")


@pytest.mark.parametrize("kind", ["template", "pod", "eviction"])
def test_a_change_just_before_the_write_is_not_overwritten(space, proxy, kind):
    web, pod = space.deployment(), space.pod("a")

    def meddle(request):
        if kind == "template":
            space.set_cpu(web, "2")
        elif kind == "pod":
            container = {"name": "app", "resources": {"requests": {"cpu": "2"}}}
            space.api.patch(f"{url(pod)}/resize", {"spec": {"containers": [container]}})
        else:
            space.api.send("DELETE", url(pod), {"gracePeriodSeconds": 0})
            space.pod("a")
        return request.forward()

    step = {"template": rollout(web), "pod": resize(pod, web), "eviction": evict(pod, web)}[kind]
    proxy.on_write(f"{space.name}/{step.target.resource}", meddle)
    expected = "gone" if kind == "eviction" else "changed-since"
    assert space.apply(step, via=proxy.kubeconfig) == [expected]
    assert kind == "eviction" or space.cpu(web if kind == "template" else pod) == "2"
    assert "deletionTimestamp" not in space.get(pod)["metadata"]
    assert space.stored("run", "records") == space.stored("ledger", "entries") == []


@pytest.mark.parametrize(("key", "outcome"), [("other", "done"), ("opt-out", "opted-out")])
def test_a_conflict_leads_to_a_fresh_look(space, proxy, key, outcome):
    web = space.deployment()

    def meddle(request):
        space.annotate(web, f"trimtab.dev/{key}", "true")
        return request.forward()

    proxy.on_write("/deployments/", meddle)
    assert space.apply(rollout(web), via=proxy.kubeconfig) == [outcome]


def test_a_refusal_holds_back_the_rest_of_its_workload_only(space):
    web, other, hpa = space.deployment(), space.deployment("other"), space.hpa()
    space.annotate(hpa, "trimtab.dev/opt-out", "true")
    steps = convert(hpa, web), rollout(web), rollout(other)
    assert space.apply(*steps) == ["opted-out", "skipped", "done"]
    pods = space.pod("a"), space.pod("b")
    steps = resize(pods[0], web, old="3"), resize(pods[1], web)
    assert space.apply(*steps) == ["changed-since", "done"]


def test_the_server_may_reject_a_step_or_drop_its_change(space):
    web = space.deployment(resources={"requests": {"cpu": "1"}, "limits": {"cpu": "1"}})
    [result] = space.results(rollout(web, new="2"))
    assert result.outcome == "rejected" and "less than or equal to cpu limit" in result.message
    [result] = space.results(rollout(web, Change(("spec", "noSuchField"), new=1)))
    assert result.outcome == "rejected" and "would drop" in result.message
    assert space.state("ledger") == []


def test_a_cluster_without_in_place_resize(space, proxy):
    proxy.answer = lambda r: failure(404) if "/resize" in r.path else r.forward()
    [result] = space.results(resize(space.pod("a"), space.deployment()), via=proxy.kubeconfig)
    assert result.outcome == "rejected" and "use a rollout" in result.message


def test_a_pod_can_be_tried_against_a_limit_range(space):
    space.create(
        "v1", "LimitRange", "most", spec={"limits": [{"type": "Container", "max": {"cpu": "2"}}]}
    )

    def tried(cpu):
        pod = template("web", {"limits": {"cpu": cpu}})
        pod["metadata"]["generateName"] = "web-"
        return space.with_guard(lambda guard: guard.try_pod(space.name, pod))

    assert tried("1")["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "2"}
    with pytest.raises(Refusal, match="maximum cpu usage") as refused:
        tried("3")
    assert refused.value.outcome == "rejected"
    assert space.api.send("GET", f"/api/v1/namespaces/{space.name}/pods")["items"] == []


def test_protected_namespaces(space):
    step = rollout(space.deployment())
    system = replace(step, target=replace(step.target, namespace="kube-system"))
    assert space.apply(system) == ["protected-namespace"]
    assert space.apply(step, protected=frozenset({space.name})) == ["protected-namespace"]


@pytest.mark.parametrize("holder", ["namespace", "workload", "template", "pod"])
def test_the_opt_out(space, holder):
    annotations = {"trimtab.dev/opt-out": "yes"} if holder == "template" else None
    web, pod = space.deployment(template=template("web", None, annotations)), space.pod("a")
    if item := {"namespace": space.itself, "workload": web, "pod": pod}.get(holder):
        space.annotate(item, "trimtab.dev/opt-out", "true")
    assert space.apply(resize(pod, web)) == ["opted-out"]
    if item:
        space.annotate(item, "trimtab.dev/opt-out", "false")
        assert space.apply(resize(pod, web)) == ["done"]


@pytest.mark.parametrize(
    "annotations",
    [
        {"karpenter.sh/do-not-disrupt": "true"},
        {"karpenter.sh/do-not-disrupt": "30m"},
        {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
    ],
)
def test_do_not_disrupt_stops_restarts_but_not_resizes(space, annotations):
    web, pod = space.deployment(), space.pod("a", annotations=annotations)
    for step in (rollout(web), evict(pod, web, "emergency"), resize(pod, web, impact="restart")):
        assert space.apply(step) == ["do-not-disrupt"]
    assert space.apply(resize(pod, web), rollout(space.deployment("other"))) == ["done", "done"]


def test_an_eviction_obeys_a_real_pdb_and_never_deletes(space, proxy):
    web, pods = space.deployment(), [space.pod("a"), space.pod("b")]
    pdb = space.pdb(allowed=1)
    done, refused = space.results(*(evict(p, web) for p in pods), via=proxy.kubeconfig, cool_down=0)
    assert (done.outcome, refused.outcome) == ("done", "disruption-budget")
    assert refused.retry_after
    assert ["deletionTimestamp" in space.get(pod)["metadata"] for pod in pods] == [True, False]
    assert space.get(pdb)["status"]["disruptionsAllowed"] == 0
    assert "DELETE" not in {each.method for each in proxy.requests}


def test_a_pod_under_two_pdbs_is_not_evicted(space):
    space.pdb(2), space.pdb(2, name="second")
    assert space.apply(evict(space.pod("a"), space.deployment())) == ["disruption-budget"]


@pytest.mark.parametrize(
    ("spec", "allowed", "outcome"),
    [
        ({"replicas": 1}, 0, "done"),  # it surges
        ({"replicas": 4}, 0, "disruption-budget"),
        ({"replicas": 4}, 1, "done"),
        ({"replicas": 8}, 1, "disruption-budget"),
        ({"replicas": 2, "strategy": {"type": "Recreate"}}, 1, "disruption-budget"),
    ],
)
def test_a_rollout_must_fit_the_pdb(space, spec, allowed, outcome):
    space.pdb(allowed), space.pdb(0, app="other", name="other")
    assert space.apply(rollout(space.deployment(**spec))) == [outcome]


def test_a_borrowed_template_is_judged_by_the_workload_that_runs_it(space):
    install_crd(space.api, ARGO, "Rollout")
    web, pdb = space.deployment(replicas=0), space.pdb(allowed=0)
    spec = {"replicas": 4, "workloadRef": {"kind": "Deployment", "name": "web"}}
    step = replace(rollout(web), workload=ref(space.create(ARGO, "Rollout", "web", spec=spec)))
    assert space.apply(step) == ["disruption-budget"]
    space.api.patch(f"{url(pdb)}/status", {"status": {"disruptionsAllowed": 1}})
    assert space.apply(step) == ["done"]


def test_restarts_count_against_a_pdb_until_its_status_can_show_them(space, proxy):
    web = space.deployment()
    space.pdb(allowed=1)
    first, second = (resize(space.pod(name), web, impact="restart") for name in "ab")
    unready = resize(space.pod("c", status={"phase": "Running"}), web, impact="restart")
    assert outcomes(space.preview(first, second)) == ["ready", "ready"]
    assert space.apply(first, second, unready) == ["done", "disruption-budget", "done"]
    proxy.ahead = 31
    assert space.apply(second, via=proxy.kubeconfig) == ["done"]


def test_undo_restores_absent_fields_and_their_parents(space):
    web = space.deployment(resources={})
    changes = Change(CPU, new="0.25"), Change((*IN_TEMPLATE, "limits", "memory"), new="1024Mi")
    assert space.apply(rollout(web, *changes)) == ["done"]
    assert space.cpu(web) == "250m"
    assert space.undo() == ["done"]
    assert space.specs(web) == [web["spec"]]
    assert [event["reason"] for event in space.events()].count("TrimtabUndone") == 1


@pytest.mark.parametrize("back", ["undo", "rollback"])
def test_a_request_that_a_pod_cannot_lose_does_not_hold_back_the_rest(space, back):
    web, pod = space.deployment(), space.pod("a")
    step, added = resize(pod, web), Change(("spec", *RESOURCES, "requests", "memory"), new="1Gi")

    async def work(guard):
        run = await guard.begin()
        await guard.carry_out(run, [replace(step, changes=(*step.changes, added))])
        if back == "rollback":
            return await guard.roll_back(run, ref(web))
        runs = await guard.runs()
        return await guard.undo(runs[-1], runs)

    restored, kept = space.with_guard(work)
    assert (restored.outcome, space.cpu(pod)) == ("done", "1")
    assert kept.outcome == "rejected" and "replace the pod" in kept.message
    assert space.undo() == ["already-done", "rejected"]
    space.api.send("DELETE", url(pod))
    assert [space.undo(), space.undo()] == [["gone", "gone"], []]


def test_undo_leaves_the_hpa_converted_while_the_requests_differ(space):
    web, hpa = space.deployment(), space.hpa()
    space.apply(convert(hpa, web), rollout(web))
    space.set_cpu(web, "3")
    assert space.undo() == ["changed-since", "skipped"]
    space.set_cpu(web, "250m")
    assert space.undo() == ["done", "done"]
    assert space.specs(web, hpa) == [web["spec"], hpa["spec"]]


def test_undo_leaves_a_conversion_that_a_later_run_relies_on(space):
    web, hpa = space.deployment(), space.hpa()
    space.apply(convert(hpa, web)), space.apply(rollout(web))
    assert [space.undo(0), space.undo(1), space.undo(0)] == [["skipped"], ["done"], ["done"]]


def test_a_pdb_holds_up_an_undo_only_while_its_pods_are_well(space):
    web = space.deployment(replicas=4)
    space.apply(rollout(web))
    pdb = space.pdb(allowed=0)
    assert space.undo() == ["disruption-budget"]
    space.api.patch(f"{url(pdb)}/status", {"status": {"currentHealthy": 3}})
    assert space.undo() == ["done"]


def test_a_preview_tries_workloads_side_by_side_and_reads_the_ledger_once(space, proxy):
    steps = [rollout(space.deployment(f"web-{number}")) for number in range(5)]
    last_began = threading.Event()

    def answer(request):
        if "dryRun" in request.path and "/web-4" in request.path:
            last_began.set()
        if "dryRun" in request.path and "/web-1" in request.path and not last_began.wait(10):
            return failure(403, "it was tried alone")
        return request.forward()

    proxy.answer = answer
    assert outcomes(space.preview(*steps, via=proxy.kubeconfig)) == ["ready"] * 5
    assert [each.path for each in proxy.requests].count("/version") == 1
