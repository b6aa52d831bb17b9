"""Runs the example alerts and the dashboard's queries in the real promtool."""

import json
import subprocess

import pytest
import yaml

from tests.chart.helm import CHART
from tests.support.servers import require_program

pytestmark = pytest.mark.lab

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
# Series and their values for each minute, as the leader would give them for two namespaces.
OF_NAMESPACES = {
    'requests_cpu_cores{figure="current",': "{0}x90",
    'requests_memory_bytes{figure="current",': "{0}x90",
    'recommendations{action="Patch",': "{0}x90",
    "automation_saved_cpu_cores{": "{0}x90",
    "automation_saved_memory_bytes{": "{0}x90",
    'automation_at_ceiling{resource="cpu",': "{0}x90",
    'automation_events_total{kind="rollbacks",': "0x60 {0}x30",
}
OF_THE_CLUSTER = [
    "trimtab_leader{",
    'trimtab_history_source{source="recording",',
    'trimtab_duty_last_success_timestamp_seconds{duty="sizing",',
    'trimtab_duty_duration_seconds{duty="sizing",',
    'trimtab_duty_runs_total{duty="sizing",result="ok",',
    "trimtab_unsized_namespaces{",
    'trimtab_policies{state="invalid",',
    'trimtab_rebalance_nodes{state="hot",',
    "trimtab_rebalance_evictions_total{",
    'trimtab_recommendation_writes_total{verb="create",',
    'trimtab_pressure_tainted{node="a",',
    'trimtab_pressure_free{node="a",measure="bytes",',
    'trimtab_pressure_total{node="a",measure="bytes",',
    'trimtab_pressure_evictions_total{node="a",dry_run="false",',
    "process_resident_memory_bytes{",
    "process_cpu_seconds_total{",
]
TARGET = 'job="trimtab",instance="a"'


def check(folder, series, expected):
    """Has promtool check that each query gives its number, after 80 minutes of these series."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "80m", "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in expected.items()
        ],
    }
    (folder / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    subprocess.run([require_program("promtool"), "test", "rules", folder / "test.yaml"], check=True)


def queries(namespace, *, picked):
    """Returns the queries that do, or do not, follow the picker, with the variables filled in."""
    found = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    return [
        each.replace("$job", "trimtab").replace("$namespace", namespace)
        for each in found
        if ("$namespace" in each) == picked
    ]


def test_the_alerts_fire_in_trouble_and_name_it():
    tests = CHART.parents[1] / "tests/chart/alerts.yaml"
    subprocess.run([require_program("promtool"), "test", "rules", tests], check=True)


def test_every_panel_of_the_whole_cluster_has_data(tmp_path):
    series = {f'{each}{TARGET},namespace="trimtab"}}': "1x90" for each in OF_THE_CLUSTER}
    check(tmp_path, series, {f"count({each})": 1 for each in queries("", picked=False)})


@pytest.mark.parametrize(
    ("label", "choice", "total"),
    [
        ("namespace", "All", 3),
        ("namespace", "shop", 2),
        ("namespace", "(shop|data)", 3),
        ('namespace="trimtab",exported_namespace', "All", 3),  # scraped without honor_labels
    ],
)
def test_the_panels_sum_the_namespaces_that_are_picked(tmp_path, label, choice, total):
    series = {}
    for namespace, amount in (("data", 1), ("shop", 2)):
        labels = f'{TARGET},{label}="{namespace}"}}'
        for name, values in OF_NAMESPACES.items():
            series[f"trimtab_{name}{labels}"] = values.format(amount)
        for each in range(amount):
            series[f'trimtab_workload_at_risk{{workload="{namespace}-{each}",{labels}'] = "1x90"
    # Just after a change of leader, Prometheus still has the gauges of the former one.
    gauges = {name: values for name, values in series.items() if "_total" not in name}
    series |= {name.replace('instance="a"', 'instance="b"'): v for name, v in gauges.items()}

    (picker,) = (each for each in DASHBOARD["templating"]["list"] if each["name"] == "namespace")
    found = queries(picker["allValue"] if choice == "All" else choice, picked=True)
    assert len(found) == len(OF_NAMESPACES) + 1
    check(tmp_path, series, {f"round(sum({each}))": total for each in found})
