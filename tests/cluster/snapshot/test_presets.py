"""A preset among the annotations of a workload, its template and its Namespace."""

import msgspec
import pytest

from trimtab.cluster.snapshot import entries
from trimtab.cluster.snapshot.builder import NamespaceBuilder
from trimtab.k8s.wire.controllers import Controller

PRESET, RISK = {"trimtab.dev/preset": "careful"}, {"trimtab.dev/cpu-risk": "15%"}
OTHER = {"trimtab.dev/opt-out": "true"}


@pytest.mark.parametrize(
    ("own", "template", "namespace", "in_force"),
    [
        (PRESET, {}, RISK | OTHER, PRESET | OTHER),
        (PRESET, RISK, {}, PRESET),
        ({}, PRESET, RISK, PRESET),
        (RISK, {}, PRESET, PRESET | RISK),
        (PRESET | RISK, {}, {}, PRESET | RISK),
    ],
)
def test_it_replaces_only_the_risks_that_it_outranks(own, template, namespace, in_force):
    deployment = {
        "metadata": {"name": "api", "namespace": "shop", "annotations": own},
        "spec": {"template": {"metadata": {"annotations": template}}},
    }
    item = msgspec.convert(deployment, Controller)
    builder = NamespaceBuilder("shop", None)
    builder.add_controller(entries.of_controller("Deployment", item))
    [workload] = builder.build(namespace, autoscalers_known=True).workloads
    assert workload.annotations == in_force
