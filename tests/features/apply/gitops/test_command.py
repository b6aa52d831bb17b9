"""`trimtab apply --files`, with no cluster at hand."""

import json

import msgspec
import pytest
import yaml

from tests.features.apply.gitops.folders import conversion, converted, deployment, hpa, resized
from tests.features.recommend.output.samples import report, row
from trimtab.base.resources import parse_amount

FILES = {"api.yaml": deployment(), "hpa.yaml": hpa(), "web.yaml": deployment(name="web")}


@pytest.fixture
def apply(run, folder, tmp_path):
    def apply(*flags, rows=()):
        saved = tmp_path / "report.json"
        saved.write_bytes(msgspec.json.encode(report(row(conversions=(conversion(),)), *rows)))
        return run("apply", "--report", saved, "--files", folder.root, *flags)

    folder.write(FILES)
    return apply


def test_it_writes_only_when_told_to_and_only_once(apply, folder):
    before = folder.contents()
    assert "add --yes" in apply().refusal
    shown = apply("--dry-run")
    assert (shown.status, folder.contents()) == (0, before)
    assert "+            cpu: 250m" in shown.err
    assert shown.out.startswith("## Resource requests")

    assert apply("--yes") == shown
    after = {"api.yaml": resized(deployment()).encode(), "hpa.yaml": converted(hpa()).encode()}
    assert folder.contents() == before | after

    again = apply()
    assert (again.status, folder.contents()) == (0, before | after)
    assert "Changes nothing; 1 already as recommended." in again.out


def test_a_part_that_is_not_done_shows_in_the_exit_status(apply, folder):
    done = apply("--yes", rows=[row("search")])
    assert done.status == 3
    assert "There is no Deployment search" in done.out
    assert folder.contents()["api.yaml"].decode() == resized(deployment())


def test_only_the_named_workloads_change(apply, folder):
    before = folder.contents()
    assert apply("--yes", "deploy/web", rows=[row("web")]).status == 0
    assert folder.contents() == before | {"web.yaml": resized(FILES["web.yaml"]).encode()}


def test_a_bad_row_stops_all_writing(apply, folder):
    before = folder.contents()
    refusal = apply("--yes", rows=[row("web", then="1 2Gi - 1Gi")]).refusal
    assert "row 2 (shop/web/app)" in refusal
    assert folder.contents() == before


def test_a_report_that_recommend_saved_and_a_person_edited(run, folder, tmp_path):
    usage, saved = tmp_path / "usage.csv", tmp_path / "report.json"
    lines = (f"{1_700_000_000 + 900 * n},shop,api,app,0.2,300Mi" for n in range(900))
    usage.write_text("\n".join(["time,namespace,workload,container,cpu,memory", *lines]))
    data = run("recommend", "--from", usage, "-o", "json").report
    requests = data["containers"][0]["recommended"]["requests"]
    requests["memory"] = "0.75Gi"
    saved.write_text(json.dumps(data))

    folder.write({"api.yaml": deployment()})
    assert run("apply", "--report", saved, "--files", folder.root, "--yes").status == 0
    spec = yaml.safe_load(folder.contents()["api.yaml"])["spec"]["template"]["spec"]
    written = spec["containers"][0]["resources"]["requests"]
    assert (parse_amount("cpu", written["cpu"]), written["memory"]) == (requests["cpu"], "768Mi")
