"""Reports of several clusters."""

import csv
import json

import jsonschema
import pytest
import yaml
from msgspec import structs

from tests.support.paths import PROJECT
from trimtab.base.notes import Note
from trimtab.features.recommend.model.report import Cluster, Savings

SCHEMA = PROJECT / "docs" / "report.schema.json"


def of(report, name, uid=None, **fields):
    cluster = Cluster(
        source="prometheus", name=name, uid=uid or f"uid-{name}", server="https://10.96.0.1"
    )
    return structs.replace(report, cluster=cluster, **fields)


@pytest.fixture
def both(demo, save):
    """Two clusters with the same workloads, one of them in shards."""
    whole, shards = demo
    return save("us.json", of(whole, "us")), save("eu.json", *(of(each, "eu") for each in shards))


def test_figures_add_up_and_each_row_names_its_cluster(demo, both, run):
    whole, report = demo[0], run("merge", *both, "-ojson").report
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
    assert [(row["cluster"], row["container"]) for row in report["containers"]] == [
        (cluster, row.container) for row in whole.containers for cluster in ("eu", "us")
    ]
    assert report["totals"]["freed"]["cpu"] == 2 * whole.totals.freed.cpu
    assert report["savings"]["monthly"] == 2 * whole.savings.monthly
    assert report["savings"]["nodes"]["freed"] == 2 * whole.savings.nodes.freed != 0
    assert [member["cluster"]["uid"] for member in report["members"]] == ["uid-eu", "uid-us"]


def test_every_format_names_the_clusters(demo, both, run):
    count, row = len(demo[0].containers), demo[0].containers[0]
    for output in ("table", "wide", "markdown"):
        text = run("merge", *both, "-o", output).out
        assert "2 clusters: eu, us" in text and "-o patch" not in text
        assert all(f"{name}/{row.namespace}/{row.workload}/" in text for name in ("eu", "us"))
    in_csv = csv.DictReader(run("merge", *both, "-ocsv").out.splitlines())
    in_yaml = yaml.safe_load(run("merge", *both, "-oyaml").out)["containers"]
    for rows in (in_csv, in_yaml):
        assert [each["cluster"] for each in rows] == ["eu", "us"] * count


def test_nothing_makes_patches_of_several_clusters(both, run, save, tmp_path):
    for output in ("patch", "crane"):
        assert "for one cluster" in run("merge", *both, "-o", output).refusal
    report = run("merge", *both, "-ojson").report
    for edited in (report, report | {"members": []}):
        file = save("all.json", json.dumps(edited))
        assert "several clusters" in run("apply", "--report", file).refusal
        assert "several clusters" in run("apply", "--report", file, "--files", tmp_path).refusal


def test_a_merge_of_clusters_takes_another_and_a_late_shard(demo, both, run, save):
    whole, shards = demo
    early = run("merge", both[0], save("early", *(of(each, "eu") for each in shards[1:])), "-ojson")
    assert early.status == 3 and "eu: Missing: shard 0/3" in early.err
    assert json.loads(early.out)["savings"]["nodes"] is None
    asia, late = save("asia", of(whole, "asia")), save("late", of(shards[0], "eu"))
    again = run("merge", save("merged", early.out), asia, late, "-ojson")
    assert again.report == run("merge", *both, asia, "-ojson").report
    assert "overlaps" in run("merge", save("merged", again.out), asia).refusal


def test_one_unknown_part_makes_a_sum_unknown(demo, both, run, save):
    blind = Savings(notes=(Note("nodes-unknown", "No nodes."),))
    file = save("asia", of(demo[0], "asia", savings=blind))
    savings = run("merge", *both, file, "-ojson").report["savings"]
    assert (savings["nodes"], savings["monthly"]) == (None, None)
    assert {"code": "nodes-unknown", "message": "asia: No nodes."} in savings["notes"]


def test_clusters_of_one_name_are_told_apart(demo, run, save):
    file = save("log", *(of(demo[0], "in-cluster", uid) for uid in ("1111", "2222")))
    members = run("merge", file, "-ojson").report["members"]
    assert [each["name"] for each in members] == ["in-cluster@1111", "in-cluster@2222"]


def test_what_does_not_belong_together_is_refused(demo, both, run, save):
    whole = demo[0]
    nameless = Cluster(source="prometheus", name="x", server="https://10.96.0.1")
    for cause, other in {
        "--strategy": of(whole, "asia", settings=whole.settings | {"strategy": "vpa"}),
        "from the demo": whole,
        "no cluster.uid": structs.replace(whole, cluster=nameless),
    }.items():
        assert cause in run("merge", *both, save("other", other)).refusal
