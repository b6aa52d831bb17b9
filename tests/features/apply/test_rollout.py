"""`--mode rollout` on a real API server, where the test plays the controller and the kubelet."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.cluster.guard import proxy as proxies
from tests.cluster.snapshot.objects import BATCH, install_crd, template
from tests.features.apply.shop import UTILIZATION, app, said, url
from tests.lab.kubelab.common import wait_for

KEDA = "keda.sh/v1alpha1"


@pytest.fixture
def meanwhile():
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit


def until(probe):
    return wait_for("apply", probe, 60, 0.02)


def killed():
    end = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": f"{datetime.now(UTC):%FT%TZ}"}
    state = {"name": "app", "restartCount": 1, "lastState": {"terminated": end}}
    return {"containerStatuses": [state]}


def target_of(shop, hpa):
    return shop.get(hpa)["spec"]["metrics"][0]["resource"]["target"]


def test_the_hpa_is_converted_first_and_undone_last(shop, tmp_path):
    (web, _), hpa = shop.deploy("2 1Gi"), shop.hpa()
    before = shop.get(web)["spec"]
    shop.recommend({"web": "100m 200Mi"})
    with proxies.running(shop.api._api.client, tmp_path / "proxy") as proxy:
        assert shop.roll("--kubeconfig", proxy.kubeconfig).status == 0
        assert target_of(shop, hpa) == {"type": "AverageValue", "averageValue": "1"}
        assert shop.sizes(web).startswith("1100m ")
        assert "Nothing to change" in shop.roll().out
        assert shop.run("undo", "-n", shop.name, "-y", KUBECONFIG=proxy.kubeconfig).status == 0
    changes = (r for r in proxy.requests if r.writes and b"managedFields" not in r.body)
    patched = [r.path.partition("?")[0] for r in changes if r.method == "PATCH"]
    assert patched == [url(hpa), url(web), url(web), url(hpa)]
    assert (shop.get(web)["spec"], target_of(shop, hpa)) == (before, UTILIZATION)


def test_kedas_trigger_is_converted_in_place_of_its_hpa(shop):
    install_crd(shop.api, KEDA, "ScaledObject")
    shop.deploy()
    trigger = {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "50"}}
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [trigger]}
    scaled = shop.add(KEDA, "ScaledObject", "web", spec)
    hpa = shop.hpa(owner=scaled)
    shop.want("600m 1Gi")
    assert shop.roll().status == 0
    converted = trigger | {"metricType": "AverageValue", "metadata": {"value": "500m"}}
    assert (shop.get(scaled)["spec"]["triggers"], target_of(shop, hpa)) == (
        [converted],
        UTILIZATION,
    )


def test_no_hpa_is_converted_for_a_change_that_does_not_need_it_or_is_refused(shop):
    web, _ = shop.deploy()
    held, _ = shop.deploy(name="held", annotations={"karpenter.sh/do-not-disrupt": "true"})
    hpas = [shop.hpa(), shop.hpa("held")]
    shop.want({"web": "1 512Mi", "held": "600m 1Gi"})
    done = shop.roll()
    assert done.status == 3 and "do-not-disrupt" in done.out
    assert (shop.sizes(web), shop.sizes(held)) == ("1 512Mi", "1 1Gi")
    assert [target_of(shop, each) for each in hpas] == [UTILIZATION] * 2


def test_absent_fields_come_and_go(shop):
    pods = template({"name": "app", "image": "none"}, restartPolicy="Never")
    spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": pods}}}
    made = [shop.add(BATCH, "CronJob", "web", spec), shop.controller("DaemonSet", "agent")]
    shop.want({"web": "250m 1Gi - 2Gi", "agent": "250m 1Gi"})
    assert "holds from its next run" in said(shop.roll())
    assert [shop.sizes(each) for each in made] == ["250m 1Gi - 2Gi", "250m 1Gi"]
    assert shop.undo().status == 0
    assert [shop.get(each)["spec"] for each in made] == [each["spec"] for each in made]


def test_a_template_whose_pods_would_be_refused_is_not_written(shop):
    web, _ = shop.deploy()
    strict = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    shop.api.patch(f"/api/v1/namespaces/{shop.name}", {"metadata": strict})
    shop.want("250m 1Gi")
    until(lambda: "would refuse its new pods" in said(shop.roll("--dry-run")))
    assert (shop.roll().status, shop.sizes(web)) == (3, "1 1Gi")


def test_gaps_and_changes_that_wait_are_foretold(shop):
    shop.deploy(spec={"strategy": {"type": "Recreate"}})
    shop.deploy(name="paused", spec={"paused": True})
    shop.controller("StatefulSet", "manual", spec={"updateStrategy": {"type": "OnDelete"}})
    shop.want(dict.fromkeys(("web", "paused", "manual"), "250m 1Gi"))
    text = said(shop.roll("--dry-run"))
    for words in ("all of its pods stop first", "when it is resumed", "does not replace its pods"):
        assert words in text


def test_the_diff_names_the_volumes_that_a_rollout_empties(shop):
    shop.deploy(pod={"volumes": [{"name": "uploads", "emptyDir": {}}]})
    shop.want("250m 1Gi")
    assert "emptyDir uploads" in said(shop.roll("--dry-run"))
    assert "emptyDir" not in said(shop.apply("--dry-run"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_run_says_that_nothing_is_watched(shop, number):
    web, _ = shop.deploy()
    shop.want("250m 1Gi")
    words = ["apply", "--report", shop.file, "--mode", "rollout", "--yes"]
    with subprocess.Popen(
        [sys.executable, "-m", "trimtab", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        until(lambda: shop.sizes(web) == "250m 1Gi")
        process.send_signal(number)
        _, err = process.communicate(timeout=60)
    assert process.returncode == -number
    assert "nothing is watched" in err and "trimtab undo" in err


@pytest.mark.parametrize("observe", ["0", "1ms"])
def test_only_three_workloads_roll_at_a_time(shop, meanwhile, observe):
    made = [shop.deploy(name=name)[0] for name in "abcd"]
    shop.want(dict.fromkeys("abcd", "250m 1Gi"))

    def rolling():
        return [each for each in made if shop.sizes(each) == "250m 1Gi"]

    applying = meanwhile(shop.roll, observe=observe)
    until(lambda: len(rolling()) >= 3)
    time.sleep(0.7)
    first = rolling()
    shop.settle(first[0])
    until(lambda: len(rolling()) == 4)
    for each in made if observe != "0" else ():  # with 0, nothing waits for the last ones
        shop.settle(each)
    assert (len(first), applying.result().status) == (3, 0)


def test_a_failure_is_rolled_back_with_its_hpa_and_stops_the_run(shop, meanwhile, monkeypatch):
    monkeypatch.setattr("trimtab.features.apply.workflow.execution._MOST_CHANGING", {"rollout": 1})
    (first, _), (second, _) = (shop.deploy("1 1Gi - 1Gi", name=name) for name in "ab")
    hpa = shop.hpa("a")
    shop.want(dict.fromkeys("ab", "600m 8Mi - 8Mi"))
    applying = meanwhile(shop.roll, observe="1m")
    until(lambda: "8Mi" in shop.sizes(first))
    victim = shop.spawn(first, "new", killed())
    until(lambda: "8Mi" not in shop.sizes(first))
    while_small_pods_ran = target_of(shop, hpa)
    shop.delete(victim)
    shop.settle(first)
    done = applying.result()
    assert done.status == 3 and "rolled back, because app was OOM-killed at 8Mi" in said(done)
    assert "not begun" in said(done) and shop.get(second)["metadata"]["generation"] == 1
    assert (while_small_pods_ran["type"], target_of(shop, hpa)) == ("AverageValue", UTILIZATION)
    assert "rolled back in the last 10m" in said(shop.roll("deploy/a"))


def test_a_rerun_watches_what_an_earlier_run_left_unsettled(shop):
    web, _ = shop.deploy(app("1 1Gi - 1Gi"))
    shop.want("1 8Mi - 8Mi")
    assert shop.roll().status == 0  # unwatched, as after an interruption
    shop.spawn(web, "new", killed())
    done = shop.roll(observe="1m")
    assert done.status == 3 and "It was rolled back" in said(done)
    assert shop.sizes(web) == "1 1Gi - 1Gi"
    assert "Nothing is left to undo" in shop.undo().out


@pytest.mark.parametrize(("limit", "blamed"), [("4Mi", True), ("512Mi", False)])
def test_a_failed_start_is_put_down_only_to_a_tiny_limit(shop, limit, blamed):
    web, _ = shop.deploy("1 1Gi - 1Gi")
    shop.want(f"1 {limit} - {limit}")
    # A workload that was healthy would be watched until its progress deadline, and rolled back.
    shop.spawn(web, "unready", {"phase": "Pending"})
    shop.roll()
    failed = {"name": "app", "state": {"waiting": {"reason": "CreateContainerError"}}}
    shop.spawn(web, "new", {"phase": "Pending", "containerStatuses": [failed]})
    assert ("too low to start app" in said(shop.roll(observe="1ms"))) == blamed
    assert shop.sizes(web).endswith("1Gi") == blamed


def test_undo_says_which_pod_keeps_a_stateful_set_from_going_back(shop):
    selector = {"selector": {"matchLabels": {"app": "web"}}}
    web = shop.controller("StatefulSet", "web", None, template(labels={"app": "web"}), selector)
    shop.want("250m 1Gi")
    shop.roll()
    shop.pod("web-0", web, labels={"app": "web"})
    assert "delete pod web-0" in said(shop.undo())


def test_a_change_that_someone_reverts_is_not_made_again(shop, meanwhile):
    web, _ = shop.deploy()
    shop.want("250m 1Gi")
    applying = meanwhile(shop.roll, observe="1m")
    until(lambda: shop.sizes(web) == "250m 1Gi")
    shop.api.patch(url(web), {"spec": {"template": web["spec"]["template"]}})
    assert "did not hold" in said(applying.result())
    assert "cool-down" in shop.roll().out and shop.sizes(web) == "1 1Gi"
