"""The golden vectors of Kubernetes' Heapster client, with its flaws corrected."""

import math

import pytest

import trimtab
from tests.support.builders import container
from tests.support.vectors import load_vectors
from trimtab.base.errors import InputError, SourceError
from trimtab.base.quantity import Quantity
from trimtab.base.times import parse_time
from trimtab.features.autoscale.logic.assessment import utilization
from trimtab.features.autoscale.readers.usage import as_samples, model_path, newest
from trimtab.k8s.workloads import PodSpec
from trimtab.sizing.hpa.metrics import HpaFlags, PodState

CASES = {case["name"]: case for case in load_vectors("heapster")["cases"]}
CORRECTED = {"flaw: 29 of 100 gives 28": 29, "flaw: 570 of 1000 gives 56": 57}
ERRORS = {
    "request missing": ("missing-request", "container c1 of pod p0 has no CPU request"),
    "all requests zero": ("missing-request", "container c0 of pod p0 has a CPU request of 0"),
    "no pods": ("no-pods", "No pod matches"),
    "pod without points": ("missing-metrics", "no CPU metrics for container c0 of pod p1"),
}
NOW = parse_time("2015-10-01T12:05:00Z")


def pods_of(case):
    form = "{} -" if case["resource"] == "cpu" else "- {}"
    return [
        PodState(
            f"p{n}",
            PodSpec(tuple(container(form.format(r or "-"), f"c{i}") for i, r in enumerate(own))),
        )
        for n, own in enumerate(case["requests"])
    ]


def measure(case, *more):
    resource, pods = case["resource"], pods_of(case)
    readings = newest(case["reply"].encode(), [pod.name for pod in pods])
    return utilization(resource, [*pods, *more], as_samples({resource: readings}), NOW, HpaFlags())


@pytest.mark.parametrize("name", [name for name in CASES if "error" not in CASES[name]["expect"]])
def test_figures(name):
    case, expect = CASES[name], CASES[name]["expect"]
    found, resource = measure(case), case["resource"]
    assert model_path("shop", [pod.name for pod in pods_of(case)], resource) == expect["path"]
    # The original cut its averages short.
    unit = 1000 if resource == "cpu" else 1
    assert math.floor(found.usage * unit) == Quantity.parse(expect["consumption"]).amount * unit
    assert math.floor(found.request * 1000) == Quantity.parse(expect["request"]).milli_value
    if resource == "cpu":
        assert found.percent == CORRECTED.get(name, expect["utilization"])
    assert not found.problems


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_names_the_pod_and_container(name):
    (problem,) = measure(CASES[name]).problems
    assert problem.code == ERRORS[name][0]
    assert ERRORS[name][1] in problem.message


def test_items_that_cannot_be_matched_to_pods_are_refused():
    with pytest.raises(SourceError, match="for 2 pods when asked for 1"):
        measure(CASES["too many items"])
    with pytest.raises(SourceError, match="not Heapster's"):
        newest(b"<html>", ["p0"])


def test_an_unknown_resource_is_refused_before_anything_is_read():
    with pytest.raises(InputError, match="--resource: 'storage'"):
        trimtab.autoscale(source="heapster", resource=CASES["unknown resource"]["resource"])


def test_pods_that_do_not_serve_are_left_out_and_named():
    idle = PodSpec((container(),))
    others = [PodState(phase, idle, phase=phase) for phase in ("Pending", "Succeeded", "Failed")]
    found = measure(CASES["plain"], *others, PodState("going", idle, deleted=True))
    assert (found.percent, found.problems) == (50, ())
    assert set(found.excluded) == {"Pending", "Succeeded", "Failed", "going"}
    assert found.oldest == parse_time("2015-10-01T12:01:00Z")
