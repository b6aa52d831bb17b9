"""`recommend` gives the known answers of a fleet that is published under OpenTelemetry's names."""

import json

import pytest

import trimtab
from benchmarks.fleet.build import Recipe
from benchmarks.fleet.truth import mismatches
from tests.features.doctor.helpers import diagnose, text_of, with_status

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def otel_fleet(_servers):
    with _servers.fleet(Recipe(containers=12, days=1, names="otel")) as running:
        yield running


def test_the_report_matches_the_truth(otel_fleet):
    truth = otel_fleet.truth
    assert any(row["restarts"] for row in truth["containers"])
    report = trimtab.recommend(kubeconfig=otel_fleet.kubeconfig, history="1d", at=truth["end"])
    assert report.complete
    assert mismatches(truth, json.loads(trimtab.render(report, "json"))) == []


def test_doctor_names_the_scheme_and_finds_every_container(otel_fleet):
    checks = diagnose(otel_fleet.kubeconfig, "--history", "1d", "--at", otel_fleet.truth["end"])
    assert not with_status(checks, "failed")
    assert {"schemes", "usage-metrics", "coverage", "duplicates"} <= with_status(checks, "ok")
    assert "opentelemetry" in checks["schemes"]["message"]
    assert "container_cpu_time_seconds_total" in text_of(checks["usage-metrics"])
