"""The fixtures give what other tests count on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.fleet.api import ApiError
from tests.support.servers import copy_to_victoria

T0 = 1_700_000_000_000
POD_SPEC = {"containers": [{"name": "app", "image": "localhost/busybox:lab"}]}


def manifest(kind, name, namespace=None, api_version="v1", **rest):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def query(url, expression, seconds):
    reply = httpx.get(f"{url}/api/v1/query", params={"query": expression, "time": seconds})
    return reply.raise_for_status().json()["data"]["result"]


def test_the_api_server_keeps_a_status_and_honours_dry_runs(api_server):
    api_server.apply(manifest("Namespace", "fixture-status"))
    pod = manifest("Pod", "p", "fixture-status", spec=POD_SPEC, status={"phase": "Running"})
    api_server.create(pod, dry_run=True)
    assert api_server.create(pod)["status"]["phase"] == "Running"
    with pytest.raises(ApiError, match="already exists"):
        api_server.create(pod)

    path, change = "/api/v1/namespaces/fixture-status/pods/p", {"metadata": {"labels": {"a": "b"}}}
    assert api_server.patch(path, change, dry_run=True)["metadata"]["labels"] == {"a": "b"}
    assert "labels" not in json.loads(api_server.kubectl("get", "--raw", path))["metadata"]


def test_the_api_server_enforces_limit_ranges_and_quotas(api_server):
    namespace = "fixture-admission"
    api_server.create(manifest("Namespace", namespace))
    ceiling = {"limits": [{"type": "Container", "max": {"cpu": "2"}}]}
    api_server.create(manifest("LimitRange", "ceiling", namespace, spec=ceiling))
    hard = {"hard": {"requests.cpu": "1"}}
    status = hard | {"used": {"requests.cpu": "0"}}
    api_server.create(manifest("ResourceQuota", "quota", namespace, spec=hard, status=status))
    api_server.kubectl("get", "quota", "-n", namespace)  # Lets the admission caches catch up.
    with pytest.raises(ApiError, match=r"exceeded quota.*requested: requests.cpu=2"):
        api_server.create(manifest("Pod", "p", namespace, spec=POD_SPEC), dry_run=True)


def test_a_service_account_has_its_own_identity_and_no_rights(api_server):
    option = f"--kubeconfig={api_server.kubeconfig_for('default', 'fixture')}"
    with pytest.raises(RuntimeError, match='"system:serviceaccount:default:fixture" cannot list'):
        api_server.kubectl(option, "get", "pods")


@pytest.mark.parametrize("factory", ["prometheus_with", "victoria_with"])
@pytest.mark.lab
def test_a_metrics_server_returns_its_samples_until_it_is_killed(factory, request):
    times, values = [T0, T0 + 15_001, T0 + 3 * 86_400_000], [0.25, 7, 2**33 + 1]
    server = request.getfixturevalue(factory)([("probe", {"pod": "é"}, times, values)])
    [series] = query(server.url, "probe[4d]", times[-1] / 1000)
    assert series["metric"] == {"__name__": "probe", "pod": "é"}
    assert [(round(t * 1000), float(v)) for t, v in series["values"]] == list(
        zip(times, values, strict=True)
    )
    server.kill()
    assert not psutil.pid_exists(server.pid)


def test_prometheus_takes_flags_and_a_configuration(prometheus_with):
    flags = ["--web.route-prefix=/inner", "--storage.tsdb.retention.time=2d"]
    server = prometheus_with([], flags, {"global": {"external_labels": {"cluster": "east"}}})
    assert "cluster: east" in httpx.get(f"{server.url}/inner/api/v1/status/config").text


def test_the_small_fleet_holds_the_awkward_cases(fleet):
    rows = fleet.truth["containers"]
    assert {row["kind"] for row in rows} == {"Deployment", "StatefulSet", "DaemonSet", "CronJob"}
    assert any(row["oom_kills"] for row in rows)
    assert any(row["hpa"] for row in rows)


@pytest.mark.parametrize("store", ["prometheus", "victoria"])
def test_the_fleets_series_agree_with_its_truth(store, fleet, request):
    url = fleet.prometheus
    if store == "victoria":
        victoria = request.getfixturevalue("victoria_with")([])
        copy_to_victoria(fleet, victoria)
        url = victoria.url
    found = query(url, "max_over_time(container_memory_working_set_bytes[3d])", fleet.truth["end"])
    for row in fleet.truth["containers"]:
        assert row["memory_max"] == max(
            float(each["value"][1])
            for each in found
            if each["metric"]["namespace"] == row["namespace"]
            and each["metric"]["pod"] in row["pods"]
            and each["metric"].get("container") == row["container"]
        )


def test_the_fleets_api_server_proxies_to_its_prometheus_and_nowhere_else(fleet):
    proxy = "/api/v1/namespaces/monitoring/services/prometheus-operated:9090/proxy"
    reply = fleet.api.kubectl("get", "--raw", f"{proxy}/api/v1/label/__name__/values")
    assert "kube_pod_owner" in json.loads(reply)["data"]
    with pytest.raises(RuntimeError, match=r"proxy error.*403"):
        fleet.api.kubectl("get", "--raw", "/api/v1/nodes/node-000/proxy/healthz")


def test_the_lab_runs_a_real_container(lab):
    spec = {"restartPolicy": "Never", "containers": [POD_SPEC["containers"][0].copy()]}
    spec["containers"][0]["command"] = ["expr", "6", "*", "7"]
    lab.apply(manifest("Pod", "fixture", spec=spec))
    lab.kubectl("wait", "pod/fixture", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
    assert lab.kubectl("logs", "fixture") == "42\n"
    lab.kubectl("delete", "pod/fixture")
    assert httpx.get(f"{lab.prometheus}/-/ready").is_success


@pytest.mark.parametrize(("required", "outcome"), [("", "1 skipped"), ("1", "1 error")])
def test_missing_programs_skip_a_test_unless_the_lab_is_required(required, outcome, tmp_path):
    if any(Path(folder, "kube-apiserver").exists() for folder in ("/usr/bin", "/usr/sbin")):
        pytest.skip("kube-apiserver is installed machine-wide, so it cannot be hidden")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", __file__, "-m", "lab", "-k", "own_identity"],
        env=os.environ | {"TRIMTAB_LAB_BIN": str(tmp_path), "TRIMTAB_REQUIRE_LAB": required},
        capture_output=True,
        text=True,
        check=False,
    )
    assert outcome in done.stdout
    assert "is not installed" in done.stdout


def test_the_oldest_api_server_is_of_the_oldest_version(oldest_api_server):
    assert '"minor": "29"' in oldest_api_server.kubectl("get", "--raw", "/version")
