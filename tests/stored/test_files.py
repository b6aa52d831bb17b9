"""Files that the first release wrote open whole, and still do their job."""

import json
import shutil

import pytest
import yaml

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.stored.samples import SAMPLES, assert_whole, read_json
from trimtab.features.recommend.options import RecommendOptions
from trimtab.operator.sizing.sources import choice_name, load_choice
from trimtab.usage.sources.prometheus.settings import read_backend_settings

CLUSTER_UID = "5f0c1a52-7b1e-4d0a-9c55-2f6d8e3b7a10"
MIMIR = {
    "prometheus": "monitoring/mimir-gateway:80/prometheus",
    "tenant": "platform",
    "cluster_label": ["cluster=prod"],
    "label_name": ["pod=pod_name"],
}


def test_a_report_is_printed_again_whole(run):  # noqa: F811
    assert_whole(run("merge", SAMPLES / "report.json", "-ojson").report, read_json("report.json"))


def test_a_report_is_applied_to_a_manifest(run, tmp_path):  # noqa: F811
    resources = {"requests": {"cpu": "250m", "memory": "384Mi"}, "limits": {"memory": "512Mi"}}
    container = {"name": "app", "image": "app", "resources": resources}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": "shop", "name": "checkout"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    }
    manifest = tmp_path / "checkout.yaml"
    manifest.write_text(yaml.safe_dump(deployment))

    report = f"--report={SAMPLES / 'report.json'}"
    done = run("apply", "deploy/checkout", report, f"--files={tmp_path}", "--yes")

    assert done.status == 0, done.err
    [container] = yaml.safe_load(manifest.read_text())["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {
        "requests": {"cpu": "223m", "memory": "627Mi"},
        "limits": {"memory": "627Mi"},
    }


@pytest.fixture
def gather(run, tmp_path):  # noqa: F811
    """Runs `gate gather` on the state that an earlier `gate start` left."""
    shutil.copy(SAMPLES / "gate-state.json", tmp_path / "gate.json")
    return lambda *flags: run("gate", "gather", f"--state={tmp_path}", "-ojson", *flags)


def test_a_gates_state_gives_the_summary_that_it_gave_then(gather):
    done = gather()
    assert done.status == 1, done.err  # dns-2 is over the usage budget that the state holds
    assert_whole(json.loads(done.out), read_json("gate-summary.json"))


def test_a_gates_summary_serves_as_a_baseline(gather):
    summary = json.loads(gather(f"--baseline={SAMPLES / 'gate-summary.json'}").out)
    limits = {
        (each["name"], each["resource"]): each["limit"]
        for each in summary["comparisons"]
        if each["against"] == "baseline"
    }
    # The default tolerance is 20%. Pods are paired without their endings, against the highest.
    assert limits["dns-2/dns", "cpu"] == pytest.approx(0.3 * 1.2)
    assert limits["dns-2/dns", "memory"] == pytest.approx(20 * 2**20 * 1.2)


@pytest.mark.parametrize(
    ("options", "job_label", "address"),
    [({}, None, "monitoring/prometheus-operated:9090"), (MIMIR, "task", MIMIR["prometheus"])],
    ids=["discovered", "named"],
)
def test_the_operator_finds_the_metrics_backend_that_it_chose(options, job_label, address):
    """The file's name is a hash of the options' repr, so renaming a class can lose the file."""
    name = choice_name(CLUSTER_UID, read_backend_settings(RecommendOptions(options)), job_label)
    choice = load_choice(SAMPLES, name)
    assert choice is not None, f"no sample is named store-{name}.json"
    stored = read_json(f"store-{name}.json")
    assert (choice.address, choice.identity) == (address, stored["identity"])
