"""Situations that trip sizing tools up, read from a real API server and Prometheus.

No kubelet runs here, so the samples and the pods' statuses are written by the test.
"""

import time

import numpy as np
import pytest

import trimtab
from tests.features.recommend.logic.manifests import Place, pod_spec
from tests.support import servers
from tests.support.builders import (
    amounts,
    codes,
    container,
    limit_range,
    message,
    quota,
    resources,
    spelled,
    workload,
)
from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY, MINUTE, format_time
from trimtab.features.recommend.logic.patches import by_workload, plan_patch

pytestmark = pytest.mark.lab

NOW = int(time.time()) * 1000


class Workloads:
    """Each workload has a namespace and one pod."""

    def __init__(self, server):
        self.server, self.places, self.series = server, {}, []

    def add(self, name, *containers, uses=(), length=2 * DAY, status=None, pod=None, **fields):
        place = self.places[name] = Place(self.server)
        made = workload(*containers, name=name, **fields)
        spec = pod_spec(made.spec) | (pod or {})
        owner = place.controller(made, pod)
        if made.kind == "CronJob":
            spec["restartPolicy"] = "Never"
            job = {"template": {"spec": spec}}
            owner = place.create("batch/v1", "Job", f"{name}-1", metadata=_of(owner), spec=job)
        place.create("v1", "Pod", f"{name}-0", metadata=_of(owner), spec=spec, status=status)
        times = np.arange(NOW - length, NOW + 1, MINUTE)
        for each, used in zip(made.spec.containers, map(amounts, uses), strict=False):
            labels = {"namespace": place.name, "pod": f"{name}-0", "container": each.name}
            counter = (times - times[0]) / 1000 * used.cpu
            self.series += [
                ("container_cpu_usage_seconds_total", labels, times, counter),
                ("container_memory_working_set_bytes", labels, times, used.memory),
            ]
        return place

    def recommend(self, *names, **options):
        namespaces = [self.places[name].name for name in names]
        access = {"kubeconfig": self.server.kubeconfig, "prometheus": self.prometheus}
        report = trimtab.recommend(**access, namespace=namespaces, at=NOW / 1000, **options)
        assert report.complete
        return report

    def row(self, name, **options):
        """The only row, once the server has accepted its patch and the pod that results."""
        (row,) = self.recommend(name, **options).containers
        if patch := plan_patch([row]):
            self.places[name].pod_after(patch)
        return row


def _of(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return {"ownerReferences": [reference | {k: owner["metadata"][k] for k in ("name", "uid")}]}


def _killed(name, finished):
    ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_time(finished)}
    bare = {"name": name, "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    return [bare | {"state": {"terminated": ended}}]


@pytest.fixture(scope="module")
def workloads(api_server):
    workloads = Workloads(api_server)
    workloads.add("young", "2 2Gi", uses=["100m 100Mi"], length=5 * MINUTE)
    for name, age in (("brief", MINUTE), ("monthly", 25 * DAY)):
        status = {"phase": "Failed", "containerStatuses": _killed("app", NOW - age)}
        workloads.add(name, "500m 32Mi - 32Mi", kind="CronJob", status=status)
    proxy = container("100m 64Mi - 64Mi", "proxy", role="sidecar")
    status = {"initContainerStatuses": _killed("proxy", NOW - MINUTE)}
    workloads.add("meshed", proxy, "500m 1Gi", uses=["20m 20Mi", "100m 200Mi"], status=status)
    bounds = limit_range(most="- 2560Mi", ratio="- 8")
    workloads.add("ranged", "1 256Mi - 2Gi", uses=["500m 2500Mi"]).limit_range(bounds)
    workloads.add("ratio", "1 1Gi - 2Gi", uses=["500m 50Mi"]).limit_range(bounds)
    workloads.add("budgeted", "1 1Gi", uses=["500m 4Gi"]).quota(quota("- 3Gi"), resources("- 1Gi"))
    pool = {"nodeSelector": {"pool": "field-cases"}, "tolerations": [{"operator": "Exists"}]}
    workloads.add("huge", "1 4G", uses=["500m 9G"], pod=pool)
    workloads.add("limited", "1 256Mi 2 512Mi", uses=["100m 600Mi"])
    size = {"cpu": "4", "memory": "7700M"}
    metadata = {"name": "field-cases", "labels": {"pool": "field-cases"}}
    # The taint keeps the node from bounding other tests' pods.
    spec = {"taints": [{"key": "field-cases", "effect": "NoSchedule"}]}
    node = {"metadata": metadata, "spec": spec, "status": {"allocatable": size, "capacity": size}}
    api_server.create({"apiVersion": "v1", "kind": "Node", **node})
    with servers.prometheus_with(workloads.series) as prometheus:
        workloads.prometheus = prometheus.url
        yield workloads
    api_server.kubectl("delete", "node", "field-cases")


def test_five_minutes_of_history_lower_nothing(workloads):
    row = workloads.row("young")
    assert (row.recommended, row.provisional) == (row.current, True)
    assert "Only 5m of history; 1d is needed" in message(row, "thin-history")


@pytest.mark.parametrize("name", ["brief", "monthly"])
def test_a_cron_job_too_short_to_measure_keeps_the_floor_of_its_oom_kill(workloads, name):
    row = workloads.row(name)
    assert (row.kind, row.status) == ("CronJob", "oom-killed")
    assert spelled(row.recommended) == "500m 132Mi - 132Mi"
    assert (row.usage.cpu_p95, row.usage.memory_max) == (None, None)


def test_a_native_sidecar_is_counted_sized_and_patched_as_an_init_container(workloads):
    report = workloads.recommend("meshed")
    assert report.totals.current.cpu == 0.6
    (rows,) = by_workload(report.containers)
    assert [(row.role, row.status) for row in rows] == [
        ("sidecar", "oom-killed"),
        ("main", "oversized"),
    ]
    pod = workloads.places["meshed"].pod_after(plan_patch(rows))["spec"]
    ((proxy,), (app,)) = pod["initContainers"], pod["containers"]
    assert (proxy["restartPolicy"], proxy["resources"]["limits"]) == ("Always", {"memory": "164Mi"})
    assert 100 <= int(app["resources"]["requests"]["cpu"].removesuffix("m")) < 300


def test_a_limit_ranges_maximum_caps_the_limit(workloads):
    row = workloads.row("ranged")
    assert row.recommended.limits.memory == 2560 * MI
    assert "maximum of 2560Mi" in message(row, "limit-range")


def test_a_limit_ranges_ratio_holds_the_request_up(workloads):
    row = workloads.row("ratio", min_history="1d")
    assert (row.recommended.requests.memory, row.recommended.limits.memory) == (256 * MI, 2 * GI)
    assert "ratio of 8" in message(row, "limit-range")


def test_a_quota_caps_the_request(workloads):
    (row,) = workloads.recommend("budgeted").containers
    assert (row.recommended.requests.memory, "quota" in codes(row)) == (3 * GI, True)


def test_a_need_larger_than_any_node_is_capped(workloads):
    row = workloads.row("huge")
    assert 7_690e6 < row.recommended.requests.memory <= 7_700e6
    assert "node-size" in codes(row)


def test_a_cpu_only_policy_leaves_memory_and_both_limits(workloads):
    row = workloads.row("limited", resource="cpu")
    (edit,) = plan_patch([row]).edits
    assert {side: list(fields) for side, fields in edit.new.items()} == {"requests": ["cpu"]}


def test_a_need_above_the_limit_raises_it_or_reports_it_as_binding(workloads):
    raised = workloads.row("limited").recommended
    assert raised.limits.memory >= raised.requests.memory >= 600 * MI
    kept = workloads.row("limited", limits="keep")
    assert kept.recommended.requests.memory == kept.recommended.limits.memory == 512 * MI
    assert "limit-binding" in codes(kept)
