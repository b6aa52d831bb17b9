"""Two teams on real kubelets: one is resized in place, and the other only scales."""

import json
import subprocess
import sys

import pytest

from tests.cli.conftest import Done
from tests.features.apply.shop import app
from tests.lab.kubelab.common import wait_for
from tests.support.lab_prometheus import IMAGE
from trimtab.base.resources import GI, parse_amount

TEAMS = {"payments": "diff-payments", "search": "diff-search"}
BY_TEAM = ("--group-by", "label:team")
CORE_HOUR, GIB_HOUR = 0.04, 0.005


def deployment(team, name, replicas, *sizes):
    containers = [
        app(size, f"app-{number}", image=IMAGE, command=["sleep", "inf"])
        for number, size in enumerate(sizes)
    ]
    pod = {"containers": containers, "terminationGracePeriodSeconds": 0}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": TEAMS[team], "name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


class TwoTeams:
    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder

    def trimtab(self, *words):
        argv = [sys.executable, "-m", "trimtab", *map(str, words)]
        done = subprocess.run(argv, capture_output=True, text=True, check=False, timeout=300)
        return Done(done.returncode, done.stdout, done.stderr)

    def report(self, name):
        """Saves a report of both teams, and returns it."""
        done = self.trimtab(
            *("recommend", "--kubeconfig", self.lab.kubeconfig, "-o", "json", *BY_TEAM),
            *(word for namespace in TEAMS.values() for word in ("-n", namespace)),
            *("--prometheus", self.lab.prometheus, "--history=10m", "--min-history=20s"),
            *("--cpu-price", CORE_HOUR, "--memory-price", GIB_HOUR, "--no-cache"),
        )
        (self.folder / name).write_text(done.out)
        return done.report

    def pods(self, team):
        return json.loads(self.lab.kubectl("get", "pods", "-n", TEAMS[team], "-o", "json"))["items"]

    def running(self, team):
        return {e["metadata"]["uid"] for e in self.pods(team) if e["status"]["phase"] == "Running"}

    def reserved(self, team):
        """Sums the requests that the kubelets report as in force."""
        statuses = [each for pod in self.pods(team) for each in pod["status"]["containerStatuses"]]
        return {
            name: sum(parse_amount(name, each["resources"]["requests"][name]) for each in statuses)
            for name in ("cpu", "memory")
        }


@pytest.fixture
def teams(lab, tmp_path):
    for team, namespace in TEAMS.items():
        metadata = {"name": namespace, "labels": {"team": team}}
        lab.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    lab.apply(
        deployment("payments", "api", 2, "70m 96Mi", "40m 64Mi"),
        deployment("payments", "ledger", 1, "90m 128Mi"),
        deployment("search", "index", 3, "50m 64Mi"),
    )
    yield TwoTeams(lab, tmp_path)
    lab.kubectl("delete", "namespace", *TEAMS.values(), "--wait=false")


def all_lowered(report):
    rows = [row for row in report["containers"] if row["namespace"] == TEAMS["payments"]]
    return len(rows) == 3 and all(
        (row["recommended"]["requests"]["cpu"] or 1) < row["current"]["requests"]["cpu"]
        for row in rows
    )


def test_the_team_that_was_resized_gets_the_saving_and_the_team_that_scaled_gets_none(teams):
    lab, before, after = teams.lab, teams.folder / "before.json", teams.folder / "after.json"
    wait_for("the pods", lambda: all(len(teams.running(team)) == 3 for team in TEAMS), 180, 1)
    wait_for("enough history", lambda: all_lowered(teams.report(before.name)), 240, 10)
    then, pods = {team: teams.reserved(team) for team in TEAMS}, teams.running("payments")

    only = ("--kubeconfig", lab.kubeconfig, "-n", TEAMS["payments"])
    applied = teams.trimtab("apply", "--report", before, *only, "--observe", "0", "--yes")
    assert applied.status == 0, applied
    lab.kubectl("scale", "-n", TEAMS["search"], "deployment/index", "--replicas=1")
    wait_for("the scaling", lambda: len(teams.pods("search")) == 1, 120, 1)
    teams.report(after.name)
    assert teams.running("payments") == pods
    gave_up = {
        team: {name: then[team][name] - now for name, now in teams.reserved(team).items()}
        for team in TEAMS
    }
    assert gave_up["payments"]["cpu"] > 0.01 and gave_up["search"]["cpu"] == pytest.approx(0.1)

    diff = teams.trimtab("diff", before, after, *BY_TEAM, "-o", "json").report
    payments, search = diff["groups"]
    assert (payments["name"], search["name"]) == ("payments", "search")
    for name in ("cpu", "memory"):
        assert payments["saved"][name] == pytest.approx(gave_up["payments"][name], abs=1e-9)
        assert search["replicas"][name] == pytest.approx(gave_up["search"][name], abs=1e-9)
        assert search["saved"][name] == payments["replicas"][name] == 0
    hourly = gave_up["payments"]["cpu"] * CORE_HOUR + gave_up["payments"]["memory"] / GI * GIB_HOUR
    assert payments["saved"]["monthly"] == pytest.approx(730 * hourly, abs=0.01)
    assert diff["saved"] == payments["saved"]
