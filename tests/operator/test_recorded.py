"""Tests an operator that has no Prometheus, and a volume of 20 MiB."""

import contextlib
import os
import subprocess

import httpx
import pytest

from tests.operator.conftest import OURS
from tests.operator.replicas import LEASE, Replica, eventually

pytestmark = pytest.mark.lab


@pytest.fixture
def volume(tmp_path):
    (folder := tmp_path / "volume").mkdir()
    if os.geteuid():
        pytest.skip("mounting a tmpfs needs root")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", folder], check=True)


def test_it_acts_only_once_it_has_recorded_and_outlasts_a_full_disk(cluster, volume, tmp_path):
    stage, has_metrics = cluster.stage, False
    stage.workload("recorded", "a", 0.3)
    cluster.api.client.delete(LEASE)
    cluster.cluster_policy(rebalance={"mode": "Report"}, pressure={"mode": "Report"})
    flags = [f"--{name}-dir={volume / name}" for name in ("cache", "data")]
    flags += ["--record-interval=1s", "--allow=rebalance-report"]

    def answer(request):
        absent = "metrics.k8s.io" in request.path and not has_metrics
        return httpx.Response(404, json={}) if absent else stage.answer(request)

    def rounds(result):
        return replica.metric("duty_runs_total", duty="recording", result=result) or 0

    def samples():
        advice = cluster.advice("shop", "recorded")
        return advice and advice["containers"][0].get("usage", {}).get("memoryMax")

    with contextlib.closing(Replica(cluster, tmp_path / "alone", *flags)) as replica:
        replica.proxy.answer = answer
        eventually(lambda: cluster.reason("Sizing") == "NoHistory")
        eventually(lambda: "History" in cluster.status()["Rebalance"]["message"])
        assert "pressure.allow=report" in cluster.status()["Pressure"]["message"]
        assert not [each for each in replica.proxy.requests if "configmaps" in each.path]

        has_metrics = True
        assert eventually(samples) == "1Mi"
        assert cluster.advice("shop", "recorded")["source"] == "recording"
        eventually(lambda: cluster.reason("Rebalance") == "Reporting")

        failures = rounds("failed")
        with (volume / "ballast").open("wb", buffering=0) as ballast:

            def is_full():
                with contextlib.suppress(OSError):
                    while ballast.write(bytes(4096)):
                        pass
                return rounds("failed") > failures and replica.metric("store_writable") == 0

            eventually(is_full)
        cluster.api.send("DELETE", f"{OURS}/namespaces/shop/recommendations")
        eventually(samples)
        assert replica.get("/healthz").is_success

        (volume / "ballast").unlink()
        successes = rounds("ok")
        eventually(lambda: rounds("ok") > successes and replica.metric("store_writable") == 1)
        assert not replica.logged("failed", level="error")
    cluster.api.send("DELETE", "/api/v1/namespaces/shop/pods?gracePeriodSeconds=0")
    cluster.api.send("DELETE", "/apis/apps/v1/namespaces/shop/deployments")
    cluster.api.client.delete(LEASE)
