"""Tests the check that some node can take the replacement of an evicted pod."""

import pytest
from msgspec.structs import replace

from tests.support import builders
from trimtab.k8s.snapshot import Namespace, Snapshot, Taint
from trimtab.k8s.workloads import Pod, Toleration
from trimtab.operator.automation.logic.free_capacity import FreeCapacity

GPU = "example.com/gpu"
FULL_DISK = Taint("node.kubernetes.io/disk-pressure", "NoSchedule")


@pytest.mark.parametrize(
    ("size", "pod", "node", "fits"),
    [
        ("1 1Gi", {}, {}, True),
        ("1001m 1Gi", {}, {}, False),
        ("1 1Gi", {"other_requests": ((GPU, 1),)}, {}, True),
        ("1 1Gi", {"other_requests": ((GPU, 2),)}, {}, False),
        ("1 1Gi", {}, {"other_allocatable": {"pods": 1}}, False),
        ("1 1Gi", {}, {"schedulable": False}, False),
        ("1 1Gi", {}, {"taints": (FULL_DISK,)}, False),
        (
            "1 1Gi",
            {"tolerations": (Toleration(operator="Exists"),)},
            {"taints": (FULL_DISK,)},
            True,
        ),
    ],
)
def test_free_capacity_is_what_a_schedulable_nodes_other_pods_leave(size, pod, node, fits):
    spec = replace(builders.workload("3 1Gi").spec, other_requests=((GPU, 1),))
    other = builders.workload("3 1Gi", pods=(Pod("other", spec, node="node"),))
    node = builders.node("4 4Gi", **{"other_allocatable": {"pods": 110, GPU: 2}} | node)
    capacity = FreeCapacity(Snapshot((Namespace("shop", (other,)),), (node,)))
    assert capacity.fit(replace(builders.workload(size).spec, **pod)) == fits
