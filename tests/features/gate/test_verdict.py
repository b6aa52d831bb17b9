"""From readings to a verdict, with the flaws of clusterloader2 that lie on that way."""

import json

import pytest

from tests.features.gate.helpers import codes, judged, measured
from trimtab.base.resources import MI
from trimtab.features.gate.logic.readings import RunReadings
from trimtab.features.gate.logic.scope import is_master
from trimtab.features.gate.output import render
from trimtab.usage.live.model import ContainerSample, Kubelet, NodeSample, PodSample, Reading

DNS = "dns: {cpuConstraint: 1, memoryConstraint: 1Gi}\n"


def add(readings, node, time, cpu=0.1, memory=MI, pod="p", namespace="shop"):
    sample = PodSample(namespace, pod, (ContainerSample("c", Reading(time, cpu, memory)),))
    readings.expect(node)
    readings.add_node(NodeSample(node, pods=(sample,)), lambda _: True)


def test_a_node_without_samples_is_named_and_wipes_nothing():
    readings = RunReadings()
    add(readings, "a", 1)
    readings.fail("b", "refused")
    readings.expect("c")
    summary = readings.summary(0, 1)
    assert [each.name for each in summary.containers] == ["p/c"]
    assert summary.unreached == {"b": "refused", "c": "the run ended before it answered"}


@pytest.mark.parametrize(("failures", "unreached"), [(2, False), (3, True)])
def test_a_node_that_missed_most_probes_is_unreached_but_keeps_its_samples(failures, unreached):
    readings = RunReadings()
    for time in (1, 2):
        add(readings, "a", time)
    for _ in range(failures):
        readings.fail("a", "refused")
    summary = readings.summary(0, 1)
    assert summary.containers[0].cpu.samples == 2
    assert bool(summary.unreached) == unreached
    assert codes(summary.notes) == ([] if unreached else ["missed-probes"])


def test_a_missing_figure_is_not_a_zero():
    readings = RunReadings()
    for time, cpu, memory in ((1, None, 5), (2, None, 6), (3, 0.4, None), (4, -1, 2**64)):
        add(readings, "a", time, cpu, memory)
    [each] = readings.summary(0, 1).containers
    assert (each.cpu.samples, each.cpu.p50, each.memory.samples, each.memory.p50) == (1, 0.4, 2, 5)


def test_a_container_that_never_had_a_reading_is_named():
    readings = RunReadings()
    for pod in ("late", "never"):
        add(readings, "a", 1, None, None, pod)
    add(readings, "a", 2, pod="late")
    [note] = readings.summary(0, 1).notes
    assert "listed never/c with no usage" in note.message


def test_a_pod_that_moves_has_its_samples_pooled():
    readings = RunReadings()
    add(readings, "a", 9, cpu=0.1)
    add(readings, "b", 5, cpu=0.9)  # by a slower clock
    [each] = readings.summary(0, 1).containers
    assert (each.cpu.samples, each.cpu.p50, each.cpu.p99) == (2, 0.1, 0.9)


def test_a_repeated_reading_counts_once_and_one_from_before_the_run_is_pointed_out():
    readings = RunReadings()
    for _ in range(3):
        add(readings, "a", 5)
    assert readings.summary(0, 9).containers[0].cpu.samples == 1
    assert [codes(readings.summary(start, 9).notes) for start in (5, 6)] == [[], ["early-readings"]]


def test_namesakes_in_two_namespaces_stay_apart():
    readings = RunReadings()
    add(readings, "a", 1, cpu=0.1, namespace="x")
    add(readings, "a", 1, cpu=2, namespace="y")
    summary = judged(*readings.summary(0, 1).containers, constraints="c: {cpuConstraint: 1}")
    assert summary.violations == ["container p.y/c is using 2/1 CPU"]
    entries = json.loads(render(summary, "clusterloader2"))["99"]
    assert [(each["Name"], each["CPU"]) for each in entries] == [("p.x/c", 0.1), ("p.y/c", 2)]


def test_masters_are_known_by_their_labels_and_not_their_names():
    assert not is_master(Kubelet("web-master"))
    for role in ("master", "control-plane"):
        assert is_master(Kubelet("a", labels={f"node-role.kubernetes.io/{role}": ""}))


@pytest.mark.parametrize("allow_partial", [False, True])
@pytest.mark.parametrize("constraints", [None, DNS])
@pytest.mark.parametrize("containers", [(), (measured("n1/kubelet", kind="system"),)])
def test_an_empty_measurement_never_passes(containers, constraints, allow_partial):
    summary = judged(*containers, constraints=constraints, allow_partial=allow_partial)
    assert (summary.verdict, summary.gaps[0].code) == ("incomplete", "no-data")


def test_a_budget_for_the_kubelet_needs_no_pod():
    kubelet = measured("n1/kubelet", kind="system")
    assert judged(kubelet, constraints="kubelet: {cpuConstraint: 1}").verdict == "passed"


@pytest.mark.parametrize(("allowed", "verdict"), [(False, "incomplete"), (True, "passed")])
def test_a_budget_that_matches_nothing_is_reported(allowed, verdict):
    text = DNS + "wbe: {cpuConstraint: 1}"
    summary = judged(measured("a/dns"), measured("b/web"), constraints=text, allow_partial=allowed)
    assert summary.verdict == verdict
    assert [gap.message for gap in summary.gaps] == [
        "the budget of wbe matches no container; did you mean web?"
    ]


def test_a_file_that_matches_nothing_at_all_cannot_be_waved_through():
    assert judged(measured("a/web"), constraints=DNS, allow_partial=True).verdict == "incomplete"


def test_a_limit_with_no_readings_is_not_met():
    assert judged(measured("a/dns", cpu=None), constraints=DNS).verdict == "incomplete"
    summary = judged(measured("a/dns", cpu=None), measured("b/dns"), constraints=DNS)
    assert (summary.verdict, codes(summary.notes)) == ("passed", ["no-readings"])


def test_a_violation_outweighs_a_gap():
    summary = judged(measured("a/dns", cpu=2), constraints=DNS, unreached={"n2": "refused"})
    assert (summary.verdict, codes(summary.gaps)) == ("failed", ["unreached"])


@pytest.mark.parametrize(
    ("before", "now", "verdict"),
    [
        ((0.5, 100), (0.6, 120), "passed"),
        ((0.5, 100), (0.61, 100), "failed"),
        ((0.5, 100), (0.5, 121), "failed"),
        ((0.001, 1), (0.009, 4), "passed"),  # noise
        ((0, 1), (0.02, 1), "failed"),
    ],
)
def test_a_regression_passes_both_the_tolerance_and_the_noise(before, now, verdict):
    baseline = [measured("web-6d4cf56db6-x2k9p/app", before[0], before[1] * MI, "pr-1")]
    current = measured("web-7b9f8c7d5-qq4zt/app", now[0], now[1] * MI, "pr-2")
    assert judged(current, baseline=baseline).verdict == verdict


def test_a_large_namesake_does_not_hide_a_regression():
    baseline = [measured("db-0/app", 4), measured("web-6d4cf56db6-x2k9p/app", 0.1)]
    now = measured("db-0/app", 4), measured("web-7b9f8c7d5-qq4zt/app", 0.3)
    assert judged(*now, baseline=baseline).violations == [
        "container web-7b9f8c7d5-qq4zt/app is using 300m of CPU, up from 100m in the baseline"
    ]


def test_a_baseline_of_something_else_does_not_pass():
    summary = judged(measured("a/web"), baseline=[measured("a/dns")], allow_partial=True)
    assert summary.verdict == "incomplete"
    assert codes(summary.notes) == ["not-in-baseline", "only-in-baseline"]
