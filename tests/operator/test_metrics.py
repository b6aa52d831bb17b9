"""Tests which series the operator keeps, on more namespaces and workloads than a server holds."""

import pytest
from msgspec.structs import replace

import trimtab
from trimtab.base.notes import Note
from trimtab.base.resources import Amounts, Resources
from trimtab.features.apply.logic.desired import WorkloadName
from trimtab.k8s.crds.automation import AutomationStatus, ContainerAutomation, OomRaises
from trimtab.k8s.workloads import Owner
from trimtab.operator.automation.controller import _set_totals
from trimtab.operator.logic.at_risk import MAX_LISTED, at_risk, left_to_automation, listed
from trimtab.operator.metrics import OperatorMetrics


def status(**container):
    sizes = [Resources()] * 3
    made = ContainerAutomation("app", *sizes, **container)
    return AutomationStatus(1, "InPlace", (made,), saved=Amounts(cpu=0.5))


def test_automation_has_the_same_few_series_for_each_namespace_until_it_goes():
    def series(namespace):
        samples = (each for family in metrics.registry.collect() for each in family.samples)
        return [each for each in samples if each.labels.get("namespace") == namespace]

    metrics = OperatorMetrics()
    big = {WorkloadName("big", Owner("Deployment", f"w{n}")): status() for n in range(500)}
    small = {WorkloadName("small", Owner("Deployment", "w")): status(at_ceiling=("cpu",))}
    for name in ("big", "small"):
        metrics.count_events(name, "rollbacks", 1)
    _set_totals(metrics, big | small)
    value = metrics.registry.get_sample_value
    for name, saved, held in (("big", 250, 0), ("small", 0.5, 1)):
        assert value("trimtab_automation_saved_cpu_cores", {"namespace": name}) == saved
        assert (
            value("trimtab_automation_at_ceiling", {"namespace": name, "resource": "cpu"}) == held
        )
    before = series("big")
    assert len(before) == len(series("small"))

    _set_totals(metrics, big)
    assert (series("big"), series("small")) == (before, [])


def test_one_namespace_cannot_crowd_the_others_out_of_the_workloads_at_risk():
    row = trimtab.recommend(demo=True).containers[0]

    def rows(namespace, name, *states):
        return [replace(row, namespace=namespace, workload=name, status=each) for each in states]

    crowd = [rows("a", f"w{n}", "starved") for n in range(2 * MAX_LISTED)]
    crowded = at_risk([*crowd, rows("a", "z", "starved", "oom-killed")])
    calm = at_risk([rows("b", "fine", "oversized"), rows("b", "api", "ok", "starved"), []])
    named = [(each.workload, each.state) for each in listed([crowded, [], calm])]
    assert len(named) == MAX_LISTED
    assert named[:3] == [("z", "oom-killed"), ("api", "starved"), ("w0", "starved")]


@pytest.mark.parametrize(
    ("found", "left"),
    [
        (status(killed=OomRaises(0, 1, 1)), True),
        (status(killed=OomRaises(0, 1, 3, capped=True)), False),
        (status(at_ceiling=("memory",)), False),
        (replace(status(), stands_back=Note("vpa", "A VPA manages it.")), False),
    ],
)
def test_an_automated_workload_is_at_risk_only_where_automation_cannot_help(found, left):
    assert left_to_automation(found) == left
