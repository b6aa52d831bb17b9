"""Runs crane's vectors from samples and OOM kills to the Recommendation of `-o crane`."""

import json

import pytest
import yaml

from tests.support.builders import NOW, codes, report_of, workload
from tests.support.vectors import crane_container, crane_usage, load_vectors
from trimtab.base.resources import MI, RESOURCES, parse_amount
from trimtab.base.times import HOUR
from trimtab.features.recommend.output import render
from trimtab.k8s.workloads import OomKill

CASES = {case["name"]: case for case in load_vectors("crane")["cases"]}
CORRECTED = {
    "flaw: no cpu samples gives 0": ({"memory": "230Mi"}, "Patch"),
    "no memory samples": ({"cpu": "230m"}, "Patch"),
    "flaw: unchanged 200Mi gives Patch": ({"cpu": "200m", "memory": "200Mi"}, "None"),
    "flaw: unchanged whole core gives Patch": ({"cpu": "1", "memory": "300Mi"}, "None"),
    "flaw: its own last answer gives Patch": ({"cpu": "229m", "memory": "241172479"}, "None"),
    "flaw: oom of another workload": ({"cpu": "230m", "memory": "230Mi"}, "Patch"),
    "flaw: old record hides a new one": ({"cpu": "230m", "memory": "1229Mi"}, "Patch"),
}
BELOW_THE_PEAK = ["median", "past the top bucket"]


def run(case, **options):
    """Each OOM record goes to the workload whose pod it names."""
    kills = {("shop", "web"): []}
    for run, record in enumerate(case["oom"]):
        time, request = NOW - record["ageHours"] * HOUR, parse_amount("memory", record["memory"])
        kills.setdefault((record["namespace"], record["pod"].rsplit("-", 2)[0]), []).append(
            OomKill(record["pod"], "", record["container"], run, time, request=request)
        )
    containers = [crane_container(each) for each in case["containers"]]
    workloads = [
        workload(*containers, kind="Deployment", namespace=namespace, name=name, kills=theirs)
        for (namespace, name), theirs in kills.items()
    ]
    usage = {f"web/{each['name']}": [crane_usage(each, NOW)] for each in case["containers"]}
    config = [f"{key}={value}" for key, value in case["config"].items()]
    options = {"min_history": "0", "crane_setting": config, "namespace": "shop"} | options
    return report_of(workloads, usage, strategy="crane", workloads="deploy/web", **options)


def status_of(report):
    return yaml.safe_load(render(report, "crane"))["status"]


def targets(status):
    containers = yaml.safe_load(status["recommendedValue"])["resourceRequest"]["containers"]
    return {each["containerName"]: each["target"] for each in containers}


@pytest.mark.parametrize("name", sorted(CASES.keys() - {*CORRECTED, *BELOW_THE_PEAK}))
def test_the_answer_is_cranes_but_rounded_up(name):
    expected, status = CASES[name]["expect"], status_of(run(CASES[name], min_change="0"))
    assert status["action"] == expected["action"]
    assert list(targets(status)) == list(targets(expected))
    for container, ours in targets(status).items():
        for r, step in zip(RESOURCES, (0.001, MI), strict=True):
            above = parse_amount(r, ours[r]) - parse_amount(r, targets(expected)[container][r])
            assert 0 <= round(above / step, 9) <= 1
    (patched, *_) = json.loads(status["recommendedInfo"])["spec"]["template"]["spec"]["containers"]
    assert patched["resources"] == {"requests": targets(status)["app"]}


@pytest.mark.parametrize("name", CORRECTED)
def test_a_flaw_gives_the_right_answer(name):
    status = status_of(run(CASES[name]))
    assert (targets(status)["app"], status["action"]) == CORRECTED[name]


def test_every_flaw_in_the_vectors_has_its_right_answer():
    assert {name for name in CASES if name.startswith("flaw")} <= CORRECTED.keys()


@pytest.mark.parametrize("name", BELOW_THE_PEAK)
def test_memory_that_crane_would_put_below_the_peak_gets_the_peak(name):
    case = CASES[name]
    (row,), theirs = run(case).containers, targets(case["expect"])["app"]
    assert row.recommended.requests.cpu == pytest.approx(
        parse_amount("cpu", theirs["cpu"]), abs=0.0011
    )
    assert row.estimate.memory == pytest.approx(parse_amount("memory", theirs["memory"]))
    assert 0 <= row.recommended.requests.memory - max(case["containers"][0]["memory"]) < MI
    assert ("crane-clipped" in codes(row)) == (name == "past the top bucket")


def test_one_sample_is_not_enough_history_by_default():
    report = run(CASES["idle container"], min_history="1d")
    assert status_of(report)["action"] == "None"
    assert report.containers[0].coverage < 0.001


def test_oom_history_length_is_honoured():
    case = CASES["oom too old"] | {"config": {"oom-history-length": "200h"}}
    assert targets(status_of(run(case)))["app"]["memory"] == "1229Mi"


def test_a_miss_in_the_specifications_is_reported():
    (row,) = run(CASES["specification, nothing fits"]).containers
    assert "no-specification-fits" in codes(row)
