"""A proposal of `autoscale tune` on a real API server, where the test plays the controllers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from benchmarks.fleet.servers import program
from tests.cluster.snapshot.objects import install_crd
from tests.features.apply.proposals import tune_json, tuned_row
from tests.features.apply.shop import READY, said, url
from tests.features.apply.test_rollout import KEDA, killed, until
from trimtab.features.recommend.output import as_patch
from trimtab.features.recommend.readers.saved_report import read_report

# Today a pod requests one core, under a target of 50%, with 3 to 5 replicas.
SMALLER, LARGER, MIXED = (0.25, 0.2, 4, 20), (2.0, 1.5, 2, 3), (0.8, 0.7, 2, 8)


@pytest.fixture
def meanwhile(monkeypatch):
    monkeypatch.setattr("trimtab.cluster.guard.guard._POLL_SECONDS", 0.03)
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit


def crashing():
    status = killed()
    status["containerStatuses"][0]["restartCount"] = 3
    return status


class Scaled:
    """A Deployment with one pod, its HPA, and a saved proposal for them."""

    def __init__(self, shop, proposal, scaler=None):
        self.shop, self.pods = shop, 0
        self.web, self.pod = shop.deploy()
        self.hpa = scaler or shop.api.patch(url(shop.hpa()), {"spec": {"minReplicas": 3}})
        self.original = self.specs()
        report = shop.recommend()
        (autoscaler,) = shop.seen.namespaces[0].workloads[0].autoscalers
        row = tuned_row(report.containers[0], autoscaler, *proposal)
        shop.file.write_text(tune_json(report, row))

    def specs(self):
        return [self.shop.get(each)["spec"] for each in (self.web, self.hpa)]

    def settings(self):
        spec = self.shop.get(self.hpa)["spec"]
        target = spec["metrics"][0]["resource"]["target"]
        value = target.get("averageValue") or f"{target['averageUtilization']}%"
        return value, spec["minReplicas"], spec["maxReplicas"]

    def roll(self, size, status=READY):
        """Replaces the pod once the template has this size. Gives the HPA's settings until then."""
        until(lambda: self.shop.sizes(self.web) == size)
        self.pods += 1
        old, self.pod = self.pod, self.shop.spawn(self.web, f"new{self.pods}", status)
        during = self.settings()
        self.shop.delete(old)
        self.shop.settle(self.web)
        return during


@pytest.mark.parametrize(
    ("proposal", "size", "during", "after"),
    [
        (SMALLER, "250m 1Gi", ("200m", 4, 20), ("200m", 4, 20)),
        (LARGER, "2 1Gi", ("500m", 3, 5), ("1500m", 2, 3)),
        (MIXED, "800m 1Gi", ("500m", 3, 8), ("700m", 2, 8)),
    ],
)
def test_the_hpa_suits_both_sizes_during_the_rollout_and_the_undo(
    shop, meanwhile, proposal, size, during, after
):
    scaled = Scaled(shop, proposal)
    rolled = meanwhile(scaled.roll, size)
    done = shop.apply()
    assert done.status == 0, done.out + done.err
    assert (rolled.result(), scaled.settings()) == (during, after)
    assert "Nothing to change" in shop.apply().out
    rolled = meanwhile(scaled.roll, "1 1Gi")
    undone = shop.undo()
    assert undone.status == 0, undone.out
    assert (rolled.result(), scaled.specs()) == (during, scaled.original)


def test_a_rollback_restores_both_and_never_sets_the_final_target(shop, meanwhile):
    scaled = Scaled(shop, MIXED)
    seen = meanwhile(lambda: [scaled.roll("800m 1Gi", crashing()), scaled.roll("1 1Gi")])
    done = shop.apply(observe="1m")
    assert done.status == 3 and "rolled-back" in done.out
    assert (seen.result(), scaled.specs()) == ([("500m", 3, 8)] * 2, scaled.original)


def test_a_second_run_finishes_the_hpa_and_is_undone_first(shop):
    scaled = Scaled(shop, LARGER)
    shop.api.patch(url(scaled.web), {"spec": {"paused": True}})
    first = shop.apply()
    assert first.status == 3 and "run this again" in said(first)
    assert (shop.apply().status, scaled.settings()) == (3, ("500m", 3, 5))
    shop.api.patch(url(scaled.web), {"spec": {"paused": None}})
    scaled.roll("2 1Gi")
    assert (shop.apply().status, scaled.settings()) == (0, ("1500m", 2, 3))
    undo_first = ("undo", "-n", shop.name, "--yes", first.out.split()[-1])
    assert "relies on it" in said(shop.run(*undo_first))
    assert shop.sizes(scaled.web) == "2 1Gi"
    assert (shop.undo().status, scaled.settings()) == (0, ("500m", 3, 5))
    assert "undo again once they are replaced" in said(shop.run(*undo_first))
    assert scaled.roll("1 1Gi") == ("500m", 3, 5)
    assert (shop.run(*undo_first).status, scaled.specs()) == (0, scaled.original)


@pytest.mark.parametrize("harmful", [False, True])
def test_a_killed_run_is_finished_or_rolled_back_by_the_next(shop, meanwhile, harmful):
    scaled = Scaled(shop, MIXED)
    argv = [sys.executable, "-m", "trimtab", "apply", "--report", shop.file, "--yes"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        try:
            scaled.roll("800m 1Gi", crashing() if harmful else READY)
        finally:
            first.kill()
    assert scaled.settings() == ("500m", 3, 8)
    if harmful:
        meanwhile(scaled.roll, "1 1Gi")
        assert "rolled-back" in shop.apply(observe="1m").out
        assert scaled.specs() == scaled.original
    else:
        assert (shop.apply(observe="1m").status, scaled.settings()) == (0, ("700m", 2, 8))


@pytest.mark.parametrize(
    ("proposal", "cores", "refusal"),
    [
        pytest.param((0.1, 0.08, 1, 20), "5", "7 replicas", id="a lower target, with old pods"),
        pytest.param((0.1, 0.08, 1, 20), "8", None, id="room for both"),
        pytest.param((1.2, 1.0, 6, 8), "7500m", "6 replicas", id="a higher minimum of larger pods"),
    ],
)
def test_a_rollout_that_a_quota_would_stall_is_not_begun(shop, proposal, cores, refusal):
    scaled = Scaled(shop, proposal)
    hard = {"requests.cpu": cores}
    quota = shop.add("v1", "ResourceQuota", "cpu", {"hard": hard})
    shop.status(quota, {"hard": hard, "used": {"requests.cpu": "1"}})
    done = shop.apply("--dry-run")
    assert done.status == (3 if refusal else 0), done.out + done.err
    assert not refusal or (refusal in said(done) and "ResourceQuota cpu" in said(done))
    assert scaled.specs() == scaled.original


def test_a_proposal_for_the_hpa_alone_replaces_no_pod(shop):
    scaled = Scaled(shop, (1.0, 0.8, 2, 9))
    assert (shop.apply(observe="5m").status, scaled.settings()) == (0, ("800m", 2, 9))
    assert scaled.specs()[0] == scaled.original[0]
    assert "Nothing to change" in shop.apply().out
    assert (shop.undo().status, scaled.specs()) == (0, scaled.original)


def test_an_hpa_that_was_changed_since_the_report_is_left(shop):
    scaled = Scaled(shop, SMALLER)
    for spec, reason in [
        ({"maxReplicas": 7}, "its maximum is 7, not 5"),
        ({"maxReplicas": 5, "behavior": {"scaleUp": {"selectPolicy": "Min"}}}, "the behavior"),
    ]:
        shop.api.patch(url(scaled.hpa), {"spec": spec})
        before, done = scaled.specs(), shop.apply()
        assert done.status == 3 and reason in said(done)
        assert scaled.specs() == before


@pytest.mark.parametrize(
    "trigger",
    [
        {"metricType": "Utilization", "metadata": {"value": "50"}},
        {"metadata": {"type": "AverageValue", "value": "0.5"}},
    ],
)
def test_a_paused_scaled_object_gets_bounds_that_undo_removes(shop, meanwhile, trigger):
    install_crd(shop.api, KEDA, "ScaledObject")
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "cpu"} | trigger]}
    paused = {"autoscaling.keda.sh/paused": "true"}
    scaler = shop.add(KEDA, "ScaledObject", "web", spec, annotations=paused)
    scaled = Scaled(shop, (2.0, 1.5, 2, 50), scaler)
    scaled.settings = lambda: shop.get(scaler)["spec"]
    rolled = meanwhile(scaled.roll, "2 1Gi")
    assert shop.apply().status == 0
    during, after = rolled.result(), scaled.settings()
    assert (during["minReplicaCount"], during.get("maxReplicaCount")) == (2, None)
    assert (after["maxReplicaCount"], after["triggers"][0]["metadata"]["value"]) == (50, "1500m")
    assert "Nothing to change" in shop.apply().out
    meanwhile(scaled.roll, "1 1Gi")
    assert (shop.undo().status, scaled.specs()) == (0, scaled.original)


def test_a_wrong_mode_cluster_or_edit_is_refused_with_its_cause(shop):
    scaled = Scaled(shop, SMALLER)
    done, saved = shop.apply("--mode", "in-place"), shop.file.read_text()
    assert done.status == 2 and "cannot be made in place" in done.err
    for old, new, count, cause in [
        ('"prometheus"', '"demo"', 1, "the report is of the demo"),
        (shop.seen.uid, "other", 1, "from another cluster"),
        ('"max_replicas": 20', '"max_replicas": 9', 1, "proposed.max_replicas is 9, but"),
        ('"max_replicas": 20', '"max_replicas": 3', 2, "max_replicas is 3; give from 4"),
        ('"max_replicas": 20', '"max_replicas": "9"', 2, "write a whole number"),
        ('"average_value": 0.2,', '"average_value": 200,', 1, "above the CPU request of 250m"),
        ('"average_value": 0.2,', '"averageValue": 0.2,', 1, "did you mean 'average_value'"),
        ('"app": 0.25', '"app": 0.3', 1, "proposed.requests.app is 0.3, but"),
        ('"cpu": 0.25', '"cpu": 250', 1, 'write "250m" for millicores'),
        ('"containers"', '"container"', 1, "did you mean 'containers'"),
    ]:
        shop.file.write_text(saved.replace(old, new, count))
        done = shop.apply()
        assert done.status == 2 and cause in " ".join(done.err.split()), done.err
    assert scaled.specs() == scaled.original


def test_the_printed_command_and_documents_keep_the_same_order(shop, meanwhile):
    scaled = Scaled(shop, MIXED)
    text = as_patch.render(read_report(shop.file))
    first, workload, last = yaml.safe_load_all(text)
    assert (first["spec"]["maxReplicas"], workload["kind"]) == (8, "Deployment")
    assert "minReplicas" not in first["spec"] and last["spec"]["minReplicas"] == 2
    (command,) = (line[2:] for line in text.splitlines() if line.startswith("# kubectl"))
    command = command.replace("--context test", "").replace("kubectl ", f"{program('kubectl')} ")
    rolled = meanwhile(scaled.roll, "800m 1Gi")
    subprocess.run(["sh", "-c", command], check=True, timeout=60)
    assert (rolled.result(), scaled.settings()) == (("500m", 3, 8), ("700m", 2, 8))
