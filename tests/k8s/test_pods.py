import msgspec
import pytest

from tests.support.builders import container, limit_range, resources, spelled
from tests.support.vectors import load_vectors
from trimtab.base.resources import RESOURCES
from trimtab.k8s.pods import as_admitted, pod_requests, qos_class
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as objects
from trimtab.k8s.workloads import PodSpec


@pytest.mark.parametrize("case", load_vectors("pod_requests")["cases"])
def test_a_pods_request_is_the_schedulers(case):
    requests = pod_requests(convert.pod_spec(msgspec.convert(case["spec"], objects.PodSpec)))
    milli = {r: round(requests[r] * 1000) for r in RESOURCES if requests[r] is not None}
    assert milli == case["milli"]


@pytest.mark.parametrize(
    ("declared", "admitted"),
    [
        ("- -", "100m 64Mi 500m 256Mi"),
        ("- - 2 1Gi", "2 1Gi 2 1Gi"),
        ("50m - - 1Gi", "50m 1Gi 500m 1Gi"),
    ],
)
def test_a_missing_request_takes_the_declared_limit_before_a_default(declared, admitted):
    ranges = [limit_range(defaults="100m 64Mi 500m 256Mi")]
    (only,) = as_admitted(PodSpec((container(declared),)), ranges).containers
    assert spelled(only.resources) == admitted


@pytest.mark.parametrize(
    ("containers", "own", "expected"),
    [
        (["- -"], "- -", "BestEffort"),
        (["0 0"], "- -", "BestEffort"),
        (["- - 1 1Gi"], "- -", "Guaranteed"),
        (["- - 1 1Gi", "- -"], "- -", "Burstable"),
        (["- - - 1Gi"], "- -", "Burstable"),
        (["- -"], "- - 1 1Gi", "Guaranteed"),
        (["100m -"], "- - 1 1Gi", "Burstable"),
    ],
)
def test_qos_classes(containers, own, expected):
    spec = PodSpec(tuple(map(container, containers)), resources(own))
    assert qos_class(as_admitted(spec, ())) == expected
