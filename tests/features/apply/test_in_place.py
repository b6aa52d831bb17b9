"""`--mode in-place` on a real API server. test_lab.py has the kubelet's part."""

import httpx
import pytest

from tests.cluster.guard import proxy as proxies
from tests.cluster.snapshot.objects import Space
from tests.features.apply.shop import HASH, READY, app, said
from tests.features.recommend.logic.manifests import requirements
from tests.support.builders import resources

RESTARTS = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


def test_pods_change_and_the_template_stays(shop):
    web, *pods = shop.deploy(replicas=2)
    shop.want("250m 512Mi")
    done = shop.apply()
    assert done.status == 0 and "will come back at the template's size" in said(done)
    assert [shop.sizes(each) for each in (web, *pods)] == ["1 1Gi", "250m 512Mi", "250m 512Mi"]
    late = shop.spawn(web, "late")
    assert "1 step: 1 done" in shop.apply().out  # within the cool-down, as it is the same change
    assert shop.sizes(late) == "250m 512Mi"


def test_sidecars_are_resized_and_init_containers_are_not(shop):
    starting = [app("1 1Gi", "setup"), app("1 1Gi", "proxy", restartPolicy="Always")]
    _, pod = shop.deploy(pod={"initContainers": starting})
    shop.want("250m 1Gi")
    assert "Init container setup cannot be resized" in said(shop.apply())
    assert shop.sizes(pod) == "1 1Gi, 250m 1Gi, 250m 1Gi"


@pytest.mark.parametrize(
    ("container", "wanted", "result", "reason"),
    [
        (app(resizePolicy=RESTARTS), "250m 2Gi", "250m 1Gi", "resizePolicy would restart it"),
        (app("- -"), "250m 1Gi", "- -", "from BestEffort to Burstable"),
        (app("1 1Gi 1 1Gi"), "250m 2Gi 1 2Gi", "1 2Gi 1 2Gi", "from Guaranteed to Burstable"),
        (app("1 1Gi 2 1Gi"), "2 1Gi 2 1Gi", "1 1Gi 2 1Gi", "from Burstable to Guaranteed"),
        (app("1 1Gi 2 -"), "1 512Mi", "1 512Mi 2 -", "cannot remove a request or a limit"),
        (app("1 1Gi - 2Gi"), "1 512Mi - 1Gi", "1 512Mi - 2Gi", "its use is unknown"),
        (app("1 1Gi 1 1Gi"), "2 512Mi 2 512Mi", "2 1Gi 2 1Gi", "its use is unknown"),
    ],
)
def test_what_cannot_change_in_place_stays_and_the_rest_goes_on(
    shop, container, wanted, result, reason
):
    _, pod = shop.deploy(container)
    shop.want(wanted)
    done = shop.apply()
    assert done.status == 3 and reason in said(done)
    assert shop.sizes(pod) == result and "rejected" not in done.out


@pytest.mark.parametrize(
    ("hpa", "result"),
    [
        ({}, "1 512Mi, 1 512Mi"),
        ({"resource": "memory"}, "250m 1Gi, 250m 1Gi"),
        ({"container": "side"}, "250m 512Mi, 1 512Mi"),
        ({"target": {"type": "AverageValue", "averageValue": "1"}}, "250m 512Mi, 250m 512Mi"),
    ],
)
def test_a_resource_under_a_utilization_target_stays(shop, hpa, result):
    _, pod = shop.deploy(app(), app(name="side"))
    shop.want("250m 512Mi")
    scaler = shop.hpa(**hpa)  # made after the report
    shop.apply()
    assert (shop.sizes(pod), shop.get(scaler)["spec"]) == (result, scaler["spec"])


def test_what_undo_cannot_take_back_is_foretold(shop):
    _, pod = shop.deploy("2 -")
    shop.want("2 1Gi")
    assert "no-undo: Container app gets its first memory request" in said(shop.apply("--dry-run"))
    shop.want("1 -")
    assert "no-undo" not in shop.apply().out and shop.sizes(pod) == "1 -"


def test_a_request_that_an_added_limit_holds_down_does_not_hold_back_the_undo(shop):
    _, pod = shop.deploy("2 1Gi")
    shop.want("500m 512Mi 1 -")
    assert shop.apply().status == 0
    assert (shop.undo().status, shop.sizes(pod)) == (3, "500m 1Gi 1 -")


def test_a_small_edit_is_made_to_a_pod_whose_resize_was_undone(shop):
    _, pod = shop.deploy()
    shop.want("250m 1Gi")
    assert shop.apply().status == shop.undo().status == 0
    shop.want("950m 1Gi")
    assert (shop.apply().status, shop.sizes(pod)) == (0, "950m 1Gi")


@pytest.mark.parametrize(
    ("used", "status", "words", "result"),
    [
        (None, 3, "`list` on pods.metrics.k8s.io", "1 1Gi - 2Gi"),
        (500, 0, "1 step: 1 done", "1 1Gi - 1Gi"),
        (900, 0, "app uses 900Mi, near the limit of 1Gi", "1 1Gi - 1Gi"),
        (1500, 3, "memory-in-use: app uses 1500Mi", "1 1Gi - 2Gi"),
    ],
)
def test_undo_looks_at_use_before_it_lowers_a_limit(shop, monkeypatch, used, status, words, result):
    """There is no kubelet to measure it here."""

    async def measured(client, namespace, nodes):
        return {(name, "app"): used * 2**20 for name in nodes if used}

    monkeypatch.setattr("trimtab.features.apply.workflow.undo.memory_in_use", measured)
    _, pod = shop.deploy("1 1Gi - 1Gi")
    shop.want("1 1Gi - 2Gi")
    shop.apply()
    done = shop.undo()
    assert (done.status, shop.sizes(pod)) == (status, result) and words in said(done)
    assert ("ready:" in done.out) == (used == 900)


def test_a_pod_is_skipped_until_it_runs(shop):
    web, running = shop.deploy()
    pending = shop.spawn(web, "pending", {"phase": "Pending"})
    shop.want("250m 1Gi")
    assert "has not started" in said(shop.apply())
    assert (shop.sizes(running), shop.sizes(pending)) == ("250m 1Gi", "1 1Gi")


def test_a_pod_that_the_webhook_sized_is_skipped_with_that_reason(shop):
    web, _ = shop.deploy()
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": f"web-{HASH}"}}
    note = {"trimtab.dev/sized": '{"version":1,"containers":{"app":{"original":{}}}}'}
    labels = shop.get(web)["spec"]["selector"]["matchLabels"] | {"pod-template-hash": HASH}
    spec = {"containers": [app("500m 1Gi")]}
    shop.pod("sized", owner, spec=spec, status=READY, labels=labels, annotations=note)
    shop.want("250m 1Gi")
    assert "A Policy sized pod sized" in said(shop.apply("--dry-run"))


def test_a_bare_pod_is_resized(shop):
    pod = shop.pod("web", status=READY)
    shop.want("250m 1Gi")
    assert (shop.apply().status, shop.sizes(pod)) == (0, "250m 1Gi")
    assert "Nothing to change" in shop.apply().out


@pytest.mark.parametrize("mode", ["in-place", "rollout"])
def test_a_group_of_bare_pods_is_left_alone(shop, monkeypatch, mode):
    pod = shop.pod("runner", status=READY, labels={"task": "ci"})
    before = shop.get(pod)
    monkeypatch.setattr(shop, "snapshot", lambda: Space.snapshot(shop, job_label="task"))
    shop.recommend({"app": "200m 100Mi"}, group_jobs_by="task")
    done = shop.apply("--mode", mode)
    assert done.status == 0 and "share the label task=ci" in " ".join((done.out + done.err).split())
    assert shop.get(pod) == before


def test_later_reports_follow_a_shrunk_pods_need_but_not_its_noise(shop):
    _, pod = shop.deploy()

    def size_after(used):
        shop.recommend({"web": used}, resource="cpu", strategy="krr")
        assert shop.apply("--cool-down=0").status == 0
        return shop.sizes(pod)

    assert [size_after(f"{cpu} 1Gi") for cpu in ("200m", "210m", "400m", "980m")] == [
        *("200m 1Gi", "200m 1Gi", "400m 1Gi", "1 1Gi")
    ]


@pytest.mark.parametrize(("observe", "status"), [("0", 0), ("1ms", 3)])
def test_a_silent_kubelet_is_not_taken_for_success(shop, monkeypatch, observe, status):
    for name in ("_KUBELET_TIMEOUT", "_BRIEF_TIMEOUT"):
        monkeypatch.setattr(f"trimtab.features.apply.logic.health.{name}", 0)
    _, pod = shop.deploy()
    actual = {"resources": requirements(resources("1 1Gi")), "state": {"running": {}}}
    shop.status(pod, {"containerStatuses": [{"name": "app", **actual}]})
    shop.want("250m 1Gi")
    done = shop.apply(observe=observe)
    assert done.status == status and "has not confirmed the resize" in said(done)


def test_a_cluster_without_the_feature_is_pointed_to_a_rollout(shop, tmp_path):
    """The lab has only one version, so a proxy hides the subresource."""

    def older(request):
        reply = request.forward()
        if request.path != "/api/v1":
            return reply
        served = [each for each in reply.json()["resources"] if each["name"] != "pods/resize"]
        return httpx.Response(200, json={"resources": served})

    web, _ = shop.deploy()
    shop.want("250m 1Gi")
    with proxies.running(shop.api._api.client, tmp_path / "older") as proxy:
        proxy.answer = older
        done = shop.apply("--kubeconfig", proxy.kubeconfig)
        assert done.status == 3 and "use --mode rollout" in done.err
        assert not any(request.writes for request in proxy.requests)
        assert shop.roll("--kubeconfig", proxy.kubeconfig).status == 0
    assert shop.sizes(web) == "250m 1Gi"
