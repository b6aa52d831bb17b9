"""`trimtab recommend` with no flags but the namespace, on real kubelets."""

import json
import shlex
import subprocess
import sys
import time

import pytest

from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE, publish_prometheus
from trimtab.base.resources import MI

NAMESPACE = "recommend"
WORKLOADS = {
    "burner": ("while :; do :; done", {"cpu": "20m", "memory": "64Mi"}, {"cpu": "200m"}),
    "hog": ("sleep 3; exec dd if=/dev/zero of=/dev/null bs=64M count=1", {}, {"memory": "32Mi"}),
    "idle": ("sleep inf", {"cpu": "100m", "memory": "256Mi"}, {}),
}
FILL = "dd if=/dev/zero of=/data/file bs=1M count=150 conv=fsync"
# The kernel counts a page as active, and so in the working set, once it is read again. The reading
# is repeated, because a machine that is short of memory may take the cache back before a scrape.
READ = "while :; do cat /data/file /data/file >/dev/null; sleep 5; done"
SMALL = {"cpu": "300m", "memory": "64Mi"}


def deployment(name, script, requests, limits):
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}
    container["resources"] = {"requests": requests, "limits": limits}
    pod = {"terminationGracePeriodSeconds": 0, "containers": [container]}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"namespace": NAMESPACE, "name": name}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def with_volume(name, script, medium, init=None):
    """A Deployment with an emptyDir at /data, which an init container may fill."""
    manifest = deployment(name, script, SMALL, {"memory": "160Mi" if not init else "256Mi"})
    pod = manifest["spec"]["template"]["spec"]
    pod["volumes"] = [{"name": "data", "emptyDir": {"medium": medium}}]
    (main,) = pod["containers"]
    main["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    if init:
        pod["initContainers"] = [main | {"name": "fill", "command": ["sh", "-c", init]}]
    return manifest


def recommend(lab, output):
    command = [sys.executable, "-m", "trimtab", "recommend", "--kubeconfig", lab.kubeconfig]
    command += ["-n", NAMESPACE, "-o", output]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def rows_of(report):
    return {row["workload"]: row for row in report["containers"] if row["role"] == "main"}


@pytest.fixture(scope="module")
def report(lab):
    item = {"type": "Container", "min": {"cpu": "20m"}}
    metadata = {"namespace": NAMESPACE, "name": "bounds"}
    lab.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        {
            "apiVersion": "v1",
            "kind": "LimitRange",
            "metadata": metadata,
            "spec": {"limits": [item]},
        },
        *(deployment(name, *how) for name, how in WORKLOADS.items()),
        with_volume("reader", f"{FILL}; {READ}", ""),
        with_volume("model", "sleep inf", "Memory", init=FILL),
    )
    publish_prometheus(lab)
    deadline = time.monotonic() + 240
    while True:
        time.sleep(10)
        done = recommend(lab, "json")
        rows = rows_of(json.loads(done.stdout)) if done.returncode == 0 else {}
        sampled = all(
            (row["usage"]["cpu_samples"] or 0) >= 3 for n, row in rows.items() if n != "hog"
        )
        cached = rows and (rows["reader"]["usage"]["memory_max"] or 0) > 140 * MI
        if cached and sampled and rows["hog"]["usage"]["oom_kills"]:
            break
        assert time.monotonic() < deadline, done.stderr + done.stdout
    yield json.loads(done.stdout)
    lab.kubectl("delete", "namespace", NAMESPACE, "--wait=false")


def test_prometheus_is_found(report):
    assert "monitoring/prometheus-operated" in report["cluster"]["metrics"]
    assert report["complete"]


def test_the_burner_is_starved_at_its_limit(report):
    row = rows_of(report)["burner"]
    assert row["status"] == "starved"
    # A busy machine may grant it less than its 200m, but hardly as little as its request.
    assert 0.03 < row["usage"]["cpu_p95"] < 0.3
    assert row["recommended"]["requests"]["cpu"] > 0.03


def test_the_killed_container_gets_more_than_the_limit_that_killed_it(report):
    row = rows_of(report)["hog"]
    assert report["containers"][0] == row
    assert row["status"] == "oom-killed"
    assert {side["memory"] for side in row["recommended"].values()} == {132 * MI}


def test_a_minute_of_idling_lowers_nothing(report):
    row = rows_of(report)["idle"]
    assert row["usage"]["cpu_p95"] < 0.02
    assert (row["recommended"], row["provisional"]) == (row["current"], True)


def test_page_cache_raises_nothing(report):
    row = rows_of(report)["reader"]
    assert row["usage"]["memory_max"] > 140 * MI
    assert (row["recommended"], row["status"]) == (row["current"], "unknown")
    assert "page-cache" in [note["code"] for note in row["notes"]]


def test_the_request_covers_what_an_init_container_left_in_memory(report):
    row = rows_of(report)["model"]
    assert row["usage"]["memory_max"] < 16 * MI
    assert 150 * MI <= row["recommended"]["requests"]["memory"] < 200 * MI


def test_the_server_accepts_each_patch_and_its_pod_and_the_oom_kills_stop(lab, report):
    lines = recommend(lab, "patch").stdout.splitlines()
    commands = [shlex.split(line)[2:] for line in lines if line.startswith("# kubectl ")]
    assert sorted(command[1] for command in commands) == [
        f"deployment/{name}" for name in ("burner", "hog", "model")
    ]
    for command in commands:
        patched = json.loads(lab.kubectl(*command, "-o", "json"))
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}}
        pod["spec"] = patched["spec"]["template"]["spec"]
        lab.kubectl("create", "-n", NAMESPACE, "--dry-run=server", "-f", "-", stdin=json.dumps(pod))
    lab.kubectl("rollout", "status", "-n", NAMESPACE, "deployment/burner", "--timeout=120s")
    ends = "jsonpath={.items[*].status.containerStatuses[*]..terminated.reason}"
    wait_for(
        "the hog to finish its work",
        lambda: (
            "Completed" in lab.kubectl("get", "pods", "-n", NAMESPACE, "-l=app=hog", "-o", ends)
        ),
        step=1,
    )
