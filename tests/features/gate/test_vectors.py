"""clusterloader2's own results, but for the cases that show its flaws."""

import pytest

from tests.features.gate.helpers import budgets, judged, measured
from tests.support.vectors import load_vectors
from trimtab import InputError
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.logic import clusterloader2, templates
from trimtab.features.gate.logic.readings import RunReadings
from trimtab.features.gate.logic.verdict import failure_text
from trimtab.features.gate.output import render
from trimtab.usage.live.model import ContainerSample, NodeSample, PodSample, Reading

VECTORS = load_vectors("usage")
NOW_ACCEPTED = {
    "dns:\n  memoryConstraint: 30Mi\n": Amounts(memory=30 * MI),
    "dns:\n  cpuConstraint: 50m\n": Amounts(cpu=0.05),
}
NOW_REFUSED = {
    "dns:\n": "dns has no limits",
}


@pytest.mark.parametrize("case", VECTORS["percentiles"], ids=lambda case: len(case["cpu"]))
def test_summaries(case):
    readings = RunReadings()
    for time, figures in enumerate(zip(case["cpu"], case["mem"], strict=True)):
        pod = PodSample("shop", "p", (ContainerSample("c", Reading(time, *figures)),))
        readings.add_node(NodeSample("n", pods=(pod,)), lambda _: True)
    assert render(readings.summary(0, 1), "clusterloader2") == case["summary"]


@pytest.mark.parametrize("case", VECTORS["violations"], ids=lambda case: case["constraints"])
def test_violations(case):
    text, expected = case["constraints"], case["expect"]
    if text in NOW_ACCEPTED:
        assert budgets(text) == {"dns": NOW_ACCEPTED[text]}
    elif "nemoryConstraint" in text:  # it loads, with a note
        assert budgets(text) == {}
    elif text in NOW_REFUSED or "error" not in expected:
        cause = NOW_REFUSED.get(text, "")
        with pytest.raises(InputError, match=f"^resource constraints reading error: .*{cause}"):
            budgets(text)
    else:
        containers = (measured(each["Name"], each["CPU"], each["Mem"]) for each in case["p99"])
        summary = judged(*containers, constraints=text)
        assert summary.verdict == ("failed" if expected["error"] else "passed")
        assert not expected["error"] or failure_text(summary) == expected["error"]


@pytest.mark.parametrize("case", VECTORS["templates"], ids=lambda case: case["text"][:40])
def test_templates(case):
    if "output" in case["expect"]:
        assert templates.render(case["text"], case["nodes"]) == case["expect"]["output"]
    else:
        with pytest.raises(InputError, match=r"^line 1: "):
            templates.render(case["text"], case["nodes"])


@pytest.mark.parametrize(
    ("number", "text", "json"),
    [
        (0, "0", "0"),
        (100, "100", "100"),
        (0.0001, "0.0001", "0.0001"),
        (1e-6, "1e-06", "0.000001"),
        (1e6, "1e+06", "1000000"),
        (1e21, "1e+21", "1e+21"),
    ],
)
def test_where_numbers_take_an_exponent(number, text, json):
    assert (clusterloader2.in_text(number), clusterloader2.in_json(number)) == (text, json)
