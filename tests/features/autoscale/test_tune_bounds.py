"""`trimtab autoscale tune` reads its bounds from a real API server, and history from Prometheus."""

import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.features.autoscale.stage import Stage, resource
from tests.lab.kubelab.common import wait_for

pytestmark = pytest.mark.lab

CRDS = Path(__file__).parents[3] / "charts/trimtab/crds"
NAMES = ("plain", "annotated", "governed", "ignored")


@pytest.fixture
def stage(plane):
    stage = Stage(plane)
    crds = [yaml.safe_load(path.read_text()) for path in CRDS.glob("*.yaml")]
    plane.create(next(each for each in crds if each["spec"]["names"]["kind"] == "Policy"))
    wait_for("the CRD", lambda: "trimtab.dev" in str(plane.send("GET", "/apis")))
    yield stage
    stage.clear_hpas()
    plane.send(
        "DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/policies.trimtab.dev"
    )


def test_limit_ranges_quotas_annotations_and_policies_bound_a_proposal(stage, prometheus_with, run):
    now = int(time.time())
    times, series = np.arange(now - 7200, now, 30), []
    for name in NAMES:
        stage.serving(name, None, None)
        stage.hpa(name, resource("cpu", 50), minReplicas=2)
        metadata = {"labels": {"app": name}}
        if name == "annotated":
            metadata["annotations"] = {
                "trimtab.dev/max-replicas": "7",
                "trimtab.dev/cpu-risk": "0.1%",
            }
        stage.plane.patch(
            f"/apis/apps/v1/namespaces/{stage.name}/deployments/{name}", {"metadata": metadata}
        )
        for suffix in "bc":
            own = {
                "namespace": stage.name,
                "pod": f"{name}-5d8f7c9b6-x2k4{suffix}",
                "container": "app",
            }
            series += [
                ("container_cpu_usage_seconds_total", own, times * 1000, (times - times[0]) * 0.05),
                ("container_memory_working_set_bytes", own, times * 1000, 2**29),
            ]
    stage.add(
        "v1", "LimitRange", "floor", {"limits": [{"type": "Container", "min": {"cpu": "250m"}}]}
    )
    stage.add("v1", "ResourceQuota", "count", {"hard": {"pods": "36"}})
    for name, spec in {"governed": {"min": {"cpu": "400m"}}, "ignored": {"mode": "Ignore"}}.items():
        stage.add(
            "trimtab.dev/v1", "Policy", name, spec | {"selector": {"matchLabels": {"app": name}}}
        )
    tune = ["autoscale", "tune", "--prometheus", prometheus_with(series).url, *stage.flags]
    tune += ["--history", "3h", "--min-history", "1h", "--no-cache", "-o", "json"]

    def proposals(*flags):
        tunings = run(*tune, *flags).report["autoscalers"]
        return {
            each["name"]: (new["request"], new["max_replicas"], {n["code"] for n in each["notes"]})
            for each in tunings
            for new in [each["proposed"]]
        }

    found = proposals()
    # The 8 staged pods have no owner, so 28 are left: 22 replicas, and 6 more in a rollout.
    assert {name: each[:2] for name, each in found.items()} == {
        "plain": (0.25, 22),
        "annotated": (0.25, 7),
        "governed": (0.4, 22),
    }
    assert found["plain"][2] >= {"limit-range", "quota"}
    assert found["annotated"][2] >= {"max-replicas", "risk"}
    assert found["governed"][2] >= {"policy", "minimum"}
    assert proposals("--min-cpu", "300m", "--max-replicas", "9")["governed"][:2] == (0.3, 9)
