"""No field is lost when cluster state from the first release is decoded and encoded again."""

import json

import msgspec
import pytest

from tests.stored.samples import SAMPLES, assert_whole, read_objects, reencoded
from trimtab.cluster.guard.model import PastMoves
from trimtab.features.pressure.logic.marks import PressureState
from trimtab.k8s.crds.automation import AutomationSpec, AutomationStatus, Sized
from trimtab.k8s.crds.policies import PolicyStatus
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.operator.webhook.review import read_pod, read_request

CLUSTER_POLICY, POLICY, RECOMMENDATION = read_objects("custom-resources.yaml")
[MOVES] = read_objects("rebalance-moves.yaml")
[POD] = read_objects("sized-pod.yaml")


def annotation(item, name):
    return json.loads(item["metadata"]["annotations"][f"trimtab.dev/{name}"])


def samples():
    yield pytest.param(json.loads(MOVES["data"]["state.json"]), PastMoves, id="moves")
    yield pytest.param(annotation(POD, "sized"), Sized, id="sized")
    yield pytest.param(POLICY["spec"]["automation"], AutomationSpec, id="spec.automation")
    for policy in (POLICY, CLUSTER_POLICY):
        yield pytest.param(policy["status"], PolicyStatus, id=policy["kind"])
    recommendation = {key: RECOMMENDATION[key] for key in ("spec", "status")}
    recommendation["metadata"] = {"name": RECOMMENDATION["metadata"]["name"]}
    yield pytest.param(recommendation, RecommendationObject, id="Recommendation")
    for node in read_objects("pressure-nodes.yaml"):
        name = node["metadata"]["name"]
        yield pytest.param(
            annotation(node, "rootfs-pressure"), PressureState, id=f"pressure-{name}"
        )
    lines = (SAMPLES / "automation-statuses.jsonl").read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines, 1):
        yield pytest.param(json.loads(line), AutomationStatus, id=f"status.automation-{number}")


@pytest.mark.parametrize(("sample", "struct"), list(samples()))
def test_it_is_written_back_whole(sample, struct):
    assert_whole(reencoded(sample, struct), sample)


def test_the_webhook_reads_a_sized_pods_original_resources():
    request = {"uid": "1", "namespace": POD["metadata"]["namespace"], "object": POD}
    _, pod = read_pod(read_request(msgspec.json.encode({"request": request})))
    assert pod.written == {"app": annotation(POD, "sized")["containers"]["app"]["original"]}
