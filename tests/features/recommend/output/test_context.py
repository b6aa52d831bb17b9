"""Printed kubectl commands run against the cluster that the report is about."""

import html
import re
import shlex

import pytest
from msgspec.structs import replace

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.features.recommend.output.samples import report, row
from tests.features.recommend.output.test_conversions import page_patch
from tests.support.builders import hpa, report_of, steady, workload
from trimtab import render
from trimtab.features.recommend.model.report import Cluster


def commands(one):
    """Returns the words of each command in `-o patch` and on the HTML page."""
    lines = re.findall(r"^# +(kubectl .*)", render(one, "patch"), re.M)
    blocks = re.findall(r"<pre>(kubectl .*?)</pre>", page_patch(one), re.S)
    assert lines and blocks
    lines += [line for block in blocks for line in html.unescape(block).splitlines()]
    return [shlex.split(each) for line in lines for each in line.split(" && ")]


def scaled(**fields):
    web = workload("1 1Gi", autoscalers=hpa("cpu", 20), **fields)
    return report_of([web], {"web/app": [steady("50m 1Gi")]}, min_history="1d")


@pytest.mark.parametrize("context", ["staging", "it's $(mine); <b>", "-x"])
def test_every_command_names_the_context(context):
    custom = report(row(now="- -", kind="Rollout", api_version="argoproj.io/v1alpha1"))
    for each in (report(row()), custom, scaled(), scaled(target=None, change_at="Ask.")):
        for words in commands(replace(each, cluster=Cluster(source="recording", name=context))):
            assert words[words.index("--context") + 1] == context


@pytest.mark.parametrize(
    ("source", "name"), [("demo", "demo"), ("file", "usage.csv"), ("prometheus", "in-cluster")]
)
def test_a_report_that_has_no_context_names_none(source, name):
    one = report(row(), cluster=Cluster(source=source, name=name))
    assert not any("--context" in words for words in commands(one))
    assert "current context" in render(one, "patch") and "current context" in page_patch(one)


def test_a_saved_report_keeps_its_context_and_kubeconfig(run, tmp_path):  # noqa: F811
    cluster = Cluster(source="prometheus", name="default", kubeconfig="/home/me/k3s staging.yaml")
    (tmp_path / "saved.json").write_text(render(report(row(), cluster=cluster), "json"))
    text = run("merge", str(tmp_path / "saved.json"), "-o", "patch").out
    assert text.count(" --kubeconfig '/home/me/k3s staging.yaml' --context default") == 2
