"""`trimtab autoscale` on a real API server."""

import json
import time

import numpy as np
import pytest
import yaml

import trimtab
from tests.cluster.snapshot.objects import grant
from tests.features.autoscale.stage import APP, Stage, ago, part, resource, supplied
from trimtab.features.autoscale.readers import namespace

pytestmark = pytest.mark.lab

MI = 2**20


@pytest.fixture
def stage(plane):
    stage = Stage(plane)
    yield stage
    stage.clear_hpas()


def findings(report):
    return {each.name: {note.code for note in each.findings} for each in report.autoscalers}


def words(text):
    return " ".join(text.split())


def test_a_workload_is_measured_and_its_hpa_explained(stage, run):
    stage.serving("web", 900, 900, 900, None)
    stage.hpa("scaler", resource("cpu", 50), scales={"name": "web"})
    (entry,) = run("autoscale", "deploy/web", *stage.flags, "-o", "json").report["autoscalers"]
    assert (entry["namespace"], entry["name"]) == (stage.name, "scaler")
    assert entry["utilization"] == {"cpu": 90, "memory": 25}
    assert entry["average_usage"] == {"cpu": 0.9, "memory": 256 * MI}
    assert entry["average_request"] == {"cpu": 1, "memory": 1024 * MI}
    assert (entry["current_replicas"], entry["desired_replicas"]) == (4, 6)
    for chosen in (["hpa/scaler"], ["-l", "app=web"], ["show"]):
        done = run("autoscale", *chosen, *stage.flags, "-o", "yaml")
        assert yaml.safe_load(done.out)["autoscalers"] == [entry]
    text = words(run("autoscale", "deploy/web", *stage.flags).out)
    assert "Without metrics, and counted as idle: web-3. · So it scales from 4 to 6." in text


def test_pods_without_an_hpa_are_measured(stage, run):
    stage.serving("web", 290, 290)
    stage.pod("web", "web-new", phase="Pending")
    for chosen in (["deployment/web"], ["-l", "app in (web)"], ["pod/web-0"]):
        (entry,) = run("autoscale", *chosen, *stage.flags, "-o", "json").report["autoscalers"]
        assert (entry["utilization"]["cpu"], entry["desired_replicas"]) == (29, None)
    assert (
        "Left out of CPU, as starting or ended: web-new"
        in run("autoscale", "-l", "app", *stage.flags).out
    )


def test_a_missing_request_or_metric_is_an_error_that_names_the_container(stage, run):
    stage.serving("silent", 100, None)
    stage.serving("loose", 100, containers=[part(cpu="1")])
    unsampled, loose = (run("autoscale", f"deploy/{n}", *stage.flags) for n in ("silent", "loose"))
    assert (unsampled.status, loose.status) == (3, 3)
    assert "no CPU or memory metrics for container app of pod silent-1" in unsampled.err
    assert "container app of pod loose-0 has no memory request" in loose.err
    assert run("autoscale", "deploy/loose", "--resource", "cpu", *stage.flags).status == 0


def test_an_injected_sidecar_without_a_request_leaves_utilisation_undefined(stage, run):
    stage.deployment("web", 1)
    stage.pod("web", "web-0", {"containers": [APP, part("mesh")]})
    stage.uses("web", "web-0", {name: {"cpu": "900m", "memory": "1Mi"} for name in ("app", "mesh")})
    stage.hpa("web", resource("cpu", 50))
    done = run("autoscale", "deploy/web", *stage.flags, "-o", "json")
    (entry,) = json.loads(done.out)["autoscalers"]
    assert (entry["utilization"]["cpu"], entry["state"], entry["desired_replicas"]) == (
        None,
        "stuck",
        1,
    )
    assert done.status == 3
    assert "container mesh of pod web-0 has no CPU request" in done.err


def test_a_warming_jvm_is_left_out_of_the_sums(stage):
    stage.serving("jvm", 20, 20)
    stage.pod("jvm", "jvm-new", started=40, ready="False", changed=40)
    stage.uses("jvm", "jvm-new", {"app": {"cpu": "2", "memory": "256Mi"}})
    stage.hpa("jvm", resource("cpu", 50))
    (entry,) = stage.report().autoscalers
    assert (entry.average_usage.cpu, entry.utilization.cpu, entry.recommended_replicas) == (
        0.02,
        2,
        1,
    )
    assert "Starting or unready, and left out: jvm-new." in entry.explanation


def rescaled(stage, hpa, size, reason, times, first, last):
    event = {"apiVersion": "v1", "kind": "Event", "reason": "SuccessfulRescale", "count": times}
    event["metadata"] = {"namespace": stage.name, "generateName": "event-"}
    event["involvedObject"] = {"namespace": stage.name, "uid": hpa["metadata"]["uid"]}
    event |= {"firstTimestamp": ago(first), "lastTimestamp": ago(last)}
    stage.plane.create(event | {"message": f"New size: {size}; reason: {reason}"})


def test_the_list_gives_each_hpa_its_findings(stage, run):
    for name, used in {"busy": 900, "idle": 10, "fine": 500, "flappy": 500, "calm": 500}.items():
        stage.serving(name, used, used)
        most = 2 if name == "busy" else 9
        hpa = stage.hpa(
            name, resource("cpu", 50), minReplicas=1 + (name == "idle"), maxReplicas=most
        )
        if first := {"flappy": 3000, "calm": 86400}.get(name):
            rescaled(stage, hpa, 4, "cpu resource utilization above target", 4, first, 900)
            rescaled(stage, hpa, 2, "All metrics below target", 4, first, 300)
    stage.hpa("orphan", resource("cpu", 50))
    assert findings(stage.report()) == {
        **{"busy": {"at-maximum"}, "idle": {"at-minimum"}, "flappy": {"flapping"}},
        **{"orphan": {"cannot-compute"}, "fine": set(), "calm": set()},
    }
    done = run("autoscale", *stage.flags)
    assert done.status == 0
    assert "busy 90% 25% 2 1-2 stuck ! It is pinned at its maximum of 2, and wants 4." in words(
        done.out
    )


def test_recent_rescales_use_up_a_policy(stage):
    stage.serving("web", 900, 900, 900)
    policies = [{"type": "Pods", "value": 2, "periodSeconds": 600}]
    hpa = stage.hpa("web", resource("cpu", 50), behavior={"scaleUp": {"policies": policies}})
    assert stage.report().autoscalers[0].desired_replicas == 5
    rescaled(stage, hpa, 2, "cpu above target", 1, 900, 900)
    rescaled(stage, hpa, 3, "cpu above target", 1, 100, 100)
    assert stage.report().autoscalers[0].desired_replicas == 4


def test_a_forbidden_metric_comes_from_the_status_or_is_unknown(stage):
    current = {"metric": {"name": "queue"}, "current": {"averageValue": "20"}}
    status = {"currentReplicas": 2, "currentMetrics": [{"type": "External", "external": current}]}
    for name in ("told", "untold"):
        stage.serving(name, 100, 100)
        stage.hpa(name, supplied("External", "queue", "10"), status=name == "told" and status)
    rule = {"apiGroups": ["", "apps", "autoscaling", "metrics.k8s.io"], "verbs": ["get", "list"]}
    rule["resources"] = ["pods", "deployments/scale", "horizontalpodautoscalers"]
    grant(stage.plane, stage.name, "viewer", [rule], stage.name)
    report = stage.report(kubeconfig=stage.plane.kubeconfig_for(stage.name, "viewer"))
    told, untold = report.autoscalers
    assert told.desired_replicas == 4
    assert "from the HPA's status" in told.explanation[-1]
    assert (untold.state, untold.desired_replicas) == ("unknown", None)
    assert "metric queue is not in the HPA's status" in untold.findings[0].message
    assert "`list` on events" in report.notes[0].message


@pytest.mark.parametrize(
    ("version", "by_the_hpa", "replicas"),
    [("v1.34.1", False, 3), ("v1.36.0", False, 0), ("v1.36.0", True, 3), (None, False, 0)],
)
def test_a_workload_at_zero_wakes_as_its_release_has_it(
    stage, monkeypatch, version, by_the_hpa, replicas
):
    async def server_version(_):  # the lab has no release as new as 1.36
        return version

    monkeypatch.setattr(namespace, "server_version", server_version)
    stage.external("queue", {}, "30")
    stage.deployment("web", 0)
    marked = {"conditions": [{"type": "ScaledToZero", "status": "True"}]}
    stage.hpa(
        "web", supplied("External", "queue", "10"), minReplicas=0, status=by_the_hpa and marked
    )
    (entry,) = stage.report().autoscalers
    assert entry.desired_replicas == replicas
    assert ("disabled" in {note.code for note in entry.findings}) == (not replicas)


def test_python_renders_what_the_command_prints(stage, run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    stage.serving("web", 900)
    stage.hpa("web", resource("cpu", 50))
    for named in ([], ["deploy/web"]):
        report = stage.report(workloads=named)
        assert isinstance(report, trimtab.AutoscaleReport)
        _, *printed = run("autoscale", *named, *stage.flags).out.splitlines()
        assert trimtab.render(report).splitlines()[1:] == printed  # the heading has the time
    with pytest.raises(trimtab.InputError, match=r"use one of table, wide, json, yaml$"):
        trimtab.render(report, "patch")


def test_tune_ranks_every_hpa_and_says_why_some_are_not_tuned(
    stage, prometheus_with, run, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "80")
    now = int(time.time())
    times, series = np.arange(now - 7200, now, 30), []
    for name, replicas in {"a-small": 4, "b-large": 8, "ignored": 1, "queue": 1}.items():
        stage.serving(name, *[None] * replicas)
        metric = supplied("External", "queue", "10") if name == "queue" else resource("cpu", 20)
        stage.hpa(name, metric, minReplicas=replicas)
        for number in range(replicas):
            pod = f"{name}-5d8f7c9b6-x2k4{'bcdfghjk'[number]}"
            own = {"namespace": stage.name, "pod": pod, "container": "app"}
            series += [
                ("container_cpu_usage_seconds_total", own, times * 1000, (times - times[0]) * 0.25),
                ("container_memory_working_set_bytes", own, times * 1000, 512 * MI),
            ]
    typo = {"metadata": {"annotations": {"trimtab.dev/cpu-risk": "low"}}}
    stage.plane.patch(f"/apis/apps/v1/namespaces/{stage.name}/deployments/ignored", typo)
    stage.hpa("orphan", resource("cpu", 50))
    tune = ["autoscale", "tune", "--prometheus", prometheus_with(series).url, *stage.flags]
    tune += ["--history", "3h", "--min-history", "1h", "--no-cache"]
    tune += ["--cpu-price", "$20/month", "--memory-price", "2/month"]

    report = run(*tune, "-o", "json").report
    first, second = report["autoscalers"]
    assert (first["name"], second["name"]) == ("b-large", "a-small")
    monthly = report["savings"]["monthly"]
    assert report["savings"]["currency"] == first["savings"]["currency"] == "$"
    assert monthly == pytest.approx(first["savings"]["monthly"] + second["savings"]["monthly"])
    reasons = {each["name"]: each["reason"] for each in report["untuned"]}
    assert reasons.keys() == {"ignored", "orphan", "queue"}
    assert "cpu-risk" in reasons["ignored"]
    assert "CPU" in reasons["queue"]
    system = stage.plane.send("GET", "/api/v1/namespaces/kube-system")
    assert report["cluster"]["uid"] == system["metadata"]["uid"]

    text = run(*tune).out
    assert max(map(len, text.splitlines())) <= 80
    assert f"${monthly:,.0f} a month less" in words(text)
    assert "5 workloads: 2 to change, 3 not tuned." in text
    assert text.endswith("trimtab apply --report tune.json\n")
    assert "░" not in text
    assert "░" in run(*tune, "-o", "wide").out
    patches = run(*tune, "-o", "patch").out
    assert "patch horizontalpodautoscaler.autoscaling/b-large" in patches
    assert "patch deployment/b-large" in patches


def test_hpas_that_cannot_be_listed_are_unknown_and_not_absent(stage, run):
    stage.serving("web", 900)
    stage.hpa("web", resource("cpu", 50))
    rule = {"apiGroups": ["", "apps", "metrics.k8s.io"], "verbs": ["list"]}
    grant(
        stage.plane,
        stage.name,
        "blind",
        [rule | {"resources": ["pods", "deployments"]}],
        stage.name,
    )
    user = stage.plane.kubeconfig_for(stage.name, "blind")
    (entry,) = stage.report(kubeconfig=user, workloads="deploy/web").autoscalers
    assert (entry.state, entry.utilization.cpu) == ("unknown", 90)
    assert (
        "1 pod, HPA unknown"
        in run("autoscale", "deploy/web", "--kubeconfig", user, "-n", stage.name).out
    )
    assert "no HPA" not in run("autoscale", "pod/web-0", *stage.flags).out


def test_a_long_name_keeps_the_list_within_80_columns(stage, run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("keda-hpa-payment-processor-worker-europe", "web"):
        stage.serving(name, 900)
        stage.hpa(name, resource("cpu", 50))
    text = run("autoscale", *stage.flags).out
    assert max(map(len, text.splitlines())) <= 80
    assert "worker-europe 90% 25% 1 → 2 1-100 scaling" in words(text)


def test_without_a_metrics_api_every_hpa_is_stuck(stage, run):
    stage.serving("web", 900)
    stage.hpa("web", resource("cpu", 50))
    del stage.plane.adapter.items["metrics.k8s.io", f"{stage.name}/pods"]
    done = run("autoscale", *stage.flags)
    assert (done.status, "stuck" in done.out) == (3, True)
    assert "check metrics-server" in done.err


def test_prometheus_is_a_source_for_the_present_and_the_replay(stage, prometheus_with, run):
    stage.serving("web", None, None, None, None)
    stage.hpa("web", resource("cpu", 20), minReplicas=4)
    stage.serving("other", None)
    now = int(time.time())
    times, series = np.arange(now - 7200, now, 30), []
    for number in range(4):
        labels = {"namespace": stage.name, "pod": f"web-5d8f7c9b6-x2k4{'bcdf'[number]}"}
        for pod in (labels["pod"], f"web-{number}"):
            own = labels | {"pod": pod, "container": "app"}
            series += [
                ("container_cpu_usage_seconds_total", own, times * 1000, (times - times[0]) * 0.25),
                ("container_memory_working_set_bytes", own, times * 1000, 512 * MI),
            ]
    backend = ["--prometheus", prometheus_with(series).url, *stage.flags, "-o", "json"]
    (entry,) = run("autoscale", "--source", "prometheus", *backend).report["autoscalers"]
    assert (entry["utilization"], entry["desired_replicas"]) == ({"cpu": 25, "memory": 50}, 5)

    tune = ["autoscale", "tune", *backend, "--history", "3h", "--min-history", "1h", "--no-cache"]
    (tuned,) = run(*tune).report["autoscalers"]
    assert tuned["demand"][3] == pytest.approx(1)
    assert tuned["proposed"]["core_hours"] < tuned["current"]["core_hours"] / 3
    assert f"Deployment/other in {stage.name} has no HPA" in run(*tune, "deploy/other").refusal
    both = run(*tune, "deploy/web", "deploy/other").report
    assert [each["reason"] for each in both["untuned"]] == ["it has no HPA"]

    rule = {"apiGroups": ["", "apps"], "verbs": ["list"], "resources": ["pods", "deployments"]}
    grant(stage.plane, stage.name, "blind", [rule], stage.name)
    blind = ["--kubeconfig", stage.plane.kubeconfig_for(stage.name, "blind")]
    assert run(*tune, *blind).status == 3
    assert "not every HPA could be listed" in run(*tune, *blind, "deploy/web").err

    stage.hpa("other", resource("cpu", 50))  # the controller may have what the store lacks
    other, _ = run("autoscale", "--source", "prometheus", *backend).report["autoscalers"]
    assert (other["state"], other["desired_replicas"]) == ("unknown", None)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        (["web"], "not KIND/NAME"),
        (["deploy/absent"], "found no deployment/absent"),
        (["-l", "app=absent"], "no pod matches app=absent"),
        (["-l", "a=b", "deploy/web"], "keep one"),
        (["--heapster-service", "../secrets"], "--heapster-service: '../secrets' is not a name"),
        (["--hpa-tolerance", "10"], "--hpa-tolerance"),
        (["tune", "hpa/web"], "name the workload that it scales"),
        (["tune", "--min-replicas", "1.5"], "not a whole number"),
        (["tune", "--min-replicas", "5", "--max-replicas", "3"], "is above --max-replicas"),
    ],
)
def test_wrong_input_is_refused(stage, run, typed, says):
    assert says in run("autoscale", *typed, *stage.flags).refusal
