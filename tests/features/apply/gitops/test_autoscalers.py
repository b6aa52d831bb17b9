"""A request under a Utilization target changes together with that target, or not at all."""

import pytest

from tests.features.apply.gitops.folders import conversion, converted, deployment, hpa, resized
from tests.features.recommend.output.samples import row
from trimtab.features.recommend.model.report import Cluster
from trimtab.k8s.workloads import Target

SCALED = row(conversions=(conversion(),))
V1 = hpa().partition("  metrics:")[0].replace("/v2", "/v1")
V1 += "  targetCPUUtilizationPercentage: 60\n"
KEDA = """\
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: api}
spec:
  scaleTargetRef: {name: api}
  triggers:
  - type: cpu
"""


def test_the_target_is_converted_with_the_request(folder):
    assert folder.write({"api.yaml": deployment(), "hpa.yaml": hpa()}).apply(SCALED) == {
        "api.yaml": resized(deployment()),
        "hpa.yaml": converted(hpa()),
    }


def test_either_half_done_by_hand_is_finished(folder):
    folder.write({"api.yaml": deployment(), "hpa.yaml": converted(hpa())})
    assert list(folder.apply(SCALED)) == ["api.yaml"]
    assert list(folder.write({"hpa.yaml": hpa()}).apply(SCALED)) == ["hpa.yaml"]


def test_a_containers_own_target(folder):
    own = hpa().replace("type: Resource", "type: ContainerResource")
    own = own.replace("    resource:\n", "    containerResource:\n      container: app\n")
    folder.write({"all.yaml": f"{deployment()}---\n{own}"})
    assert folder.apply(row(conversions=(conversion(container="app"),))) == {
        "all.yaml": f"{resized(deployment())}---\n{converted(own)}"
    }


@pytest.mark.parametrize(
    "trigger",
    [
        '    metricType: Utilization\n    metadata: {value: "60"}\n',
        '    metadata:\n      type: Utilization\n      value: "60"\n',
    ],
)
def test_a_scaled_objects_trigger(folder, trigger):
    folder.write({"api.yaml": deployment(), "keda.yaml": KEDA + trigger})
    keda = conversion(target=Target("keda.sh/v1alpha1", "ScaledObject", "api"), index=0)
    after = trigger.replace("Utilization", "AverageValue").replace("60", "600m")
    assert folder.apply(row(conversions=(keda,)))["keda.yaml"] == KEDA + after


@pytest.mark.parametrize(
    ("scaler", "reason"),
    [
        ("", "There is no HorizontalPodAutoscaler api for namespace shop with its workload"),
        (hpa().replace("60", "80"), "lacks the cluster's CPU target of 60%"),
        (V1, "has no metrics in the form of autoscaling/v2"),
        (f"{hpa()}---\n{hpa()}", "is defined 2 times"),
    ],
    ids=["absent", "different", "v1", "twice"],
)
def test_the_request_stays_if_the_target_cannot_be_converted(folder, scaler, reason):
    assert reason in folder.write({"api.yaml": deployment(), "hpa.yaml": scaler}).refusal(SCALED)


def test_the_target_stays_if_the_request_cannot_be_changed(folder):
    folder.write({"api.yaml": deployment().replace("1Gi", "2Gi"), "hpa.yaml": hpa()})
    assert "but 1Gi in the report" in folder.refusal(SCALED)


@pytest.mark.parametrize("scaler", [hpa(), V1], ids=["v2", "v1"])
def test_a_target_that_the_report_does_not_know_holds_only_its_own_resource(folder, scaler):
    folder.write({"api.yaml": deployment(), "hpa.yaml": scaler})
    assert "the report has no conversion" in folder.refusal(row())
    usage_file = Cluster(source="file", name="usage.csv")
    assert "the report has no conversion" in folder.refusal(row(now="- -"), cluster=usage_file)
    assert list(folder.apply(row(then="1 300Mi"))) == ["api.yaml"]
