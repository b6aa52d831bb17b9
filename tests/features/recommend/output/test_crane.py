import json

import pytest
import yaml

from tests.features.recommend.output.samples import report, resources, row, without_data
from tests.support.paths import PROJECT
from trimtab.features.recommend.output import render

VECTORS = json.loads((PROJECT / "tests" / "vectors" / "crane.json").read_text())
CASES = [case for case in VECTORS["cases"] if "error" not in case["expect"]]


def crane(*rows):
    return yaml.safe_load(render(report(*rows), "crane"))


def status_for(case):
    """Our text for crane's own figures."""
    figures = yaml.safe_load(case["expect"]["recommendedValue"])["resourceRequest"]["containers"]
    rows = []
    for position, (container, figure) in enumerate(zip(case["containers"], figures, strict=True)):
        now, then = (
            f"{each.get('cpu', '-')} {each.get('memory', '-')}"
            for each in (container["requests"], figure["target"])
        )
        rows.append(row(now=now, then=then, container=container["name"], position=position))
    return crane(*reversed(rows))["status"]


@pytest.mark.parametrize(
    "case", [case for case in CASES if "flaw" not in case["name"]], ids=lambda case: case["name"]
)
def test_the_text_is_cranes_but_for_null_in_place_of_an_absent_request(case):
    expected = case["expect"] | {
        "currentInfo": case["expect"]["currentInfo"].replace('"0"', "null")
    }
    status = status_for(case)
    assert {key: status[key] for key in expected} == expected


def test_equal_amounts_are_no_action_however_they_are_spelled():
    cases = [case for case in CASES if case["name"].endswith("gives Patch")]
    assert [status_for(case)["action"] for case in cases] == ["None"] * 3


def test_no_data_gives_no_figure():
    status = crane(without_data())["status"]
    assert not {"recommendedValue", "recommendedInfo", "currentInfo"} & status.keys()
    assert status["action"] == "None"
    assert status["conditions"][0]["reason"] == "FailedUpdateRecommendationValue"


def test_an_oom_kill_alone_gives_memory_and_its_raised_limit_but_no_cpu():
    killed = without_data(now="1 32Mi - 32Mi", recommended=resources("1 132Mi - 132Mi"))
    patch = json.loads(crane(killed)["status"]["recommendedInfo"])
    assert patch["spec"]["template"]["spec"]["containers"][0]["resources"] == {
        "requests": {"memory": "132Mi"},
        "limits": {"memory": "132Mi"},
    }


def test_an_injected_container_is_left_out():
    assert "mesh" not in json.dumps(crane(row(), row(container="mesh", role="injected")))


def test_a_workload_without_a_target_has_a_value_but_no_patch():
    status = crane(row(target=None, notes={"change-at": "Ask its operator."}))["status"]
    assert "cpu: 250m" in status["recommendedValue"]
    assert "recommendedInfo" not in status
    assert (status["action"], status["description"]) == ("None", "Ask its operator.")


def test_labels_name_the_target_where_a_label_can():
    label = "analysis.crane.io/recommendation-target-name"
    assert crane(row("api"))["metadata"]["labels"][label] == "api"
    long = crane(row("a" * 64))
    assert label not in long["metadata"]["labels"]
    assert long["spec"]["targetRef"]["name"] == "a" * 64
