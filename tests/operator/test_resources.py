"""Tests the custom resources' schemas on a real API server, with the docs' examples."""

import re
from pathlib import Path

import msgspec
import pytest
import yaml
from msgspec.structs import replace

from tests.operator.conftest import OURS
from tests.support.builders import workload
from trimtab.k8s.crds import policies as model
from trimtab.k8s.crds.drift import published
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.operator.policies import Policies

pytestmark = pytest.mark.lab

HERE = Path(__file__).parent
STORED = list(yaml.safe_load_all((HERE / "version-1.yaml").read_text()))
BLOCKS = re.findall(r"```yaml\n(.*?)```", (HERE / "../../docs/policies.md").read_text(), re.S)


def tried(cluster, item):
    """Creates an object in a dry run that refuses any field that the schema lacks."""
    plural = item["kind"].lower().replace("policy", "policie") + "s"
    scope = "" if item["kind"] == "ClusterPolicy" else "/namespaces/team"
    item = item | {"metadata": {"name": item["metadata"]["name"]}}
    return cluster.api.client.post(
        f"{OURS}{scope}/{plural}?dryRun=All&fieldValidation=Strict", json=item
    )


@pytest.mark.parametrize("item", [*STORED, *map(yaml.safe_load, BLOCKS)], ids=lambda i: i["kind"])
def test_version_1_and_the_examples_are_taken_and_understood(cluster, item):
    cluster.api.send("DELETE", f"{OURS}/clusterpolicies")
    reply = tried(cluster, item)
    assert reply.status_code == 201, reply.text
    if item["kind"] == "Recommendation":
        found = msgspec.json.decode(reply.content, type=RecommendationObject)
        assert msgspec.json.decode(msgspec.json.encode(found.status)) == item["status"]
        assert published(found).digest.figures[0] == 0.255
    else:
        found = msgspec.json.decode(reply.content, type=model.PolicyObject)
        read = Policies(None, [found]) if found.metadata.namespace else Policies(found, [])
        assert read.ready(found).message == "It is in force."


@pytest.mark.parametrize(
    ("kind", "spec", "says"),
    [
        ("ClusterPolicy", {}, "name it default"),
        ("Policy", {"mode": False}, "spec.mode"),
        ("Policy", {"namespaces": ["other"]}, "spec.namespaces"),
        ("Policy", {"workloads": []}, "at least 1"),
        ("Policy", {"horizon": "1 day"}, "write it like 14d"),
        ("Policy", {"selector": {}}, "under matchLabels"),
        ("Policy", {"workloads": ["other/deployment/api"]}, "spec.workloads[0]"),
        (
            "Policy",
            {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
            "need val",
        ),
    ],
)
def test_the_api_server_refuses_what_is_plainly_wrong(cluster, kind, spec, says):
    item = {"apiVersion": "trimtab.dev/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}
    assert says in tried(cluster, item).json()["message"]


def test_numbers_mean_what_their_text_does(cluster):
    def settings(**spec):
        item = {"apiVersion": "trimtab.dev/v1", "kind": "Policy", "metadata": {"name": "x"}}
        reply = tried(cluster, item | {"spec": spec}).raise_for_status()
        found = msgspec.json.decode(reply.content, type=model.PolicyObject)
        ruling = Policies(None, [found]).effective(replace(workload("1 1Gi"), namespace="team"))
        return ruling.problem or ruling.settings

    typed = settings(cpuRisk=0.01, minChange=0, min={"cpu": 0.5}, max={"cpu": 2})
    assert typed == settings(cpuRisk="1%", minChange="0%", min={"cpu": "500m"}, max={"cpu": "2"})
    assert typed.minimum.cpu == 0.5
    assert "spec.cpuRisk: '5' is not a share" in settings(cpuRisk=5)
    assert "`spec.min.cpu`" in settings(min={"cpu": [1]})
