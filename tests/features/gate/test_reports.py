"""The output formats, and summaries read back by `gate init` and --baseline."""

import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec import structs

from tests.features.gate.helpers import budgets, judged, measured, written
from trimtab.base.resources import MI, Amounts
from trimtab.features.gate.model import PERCENTILES
from trimtab.features.gate.output import render
from trimtab.features.gate.readers.files import read_summary

WEB = "web: {cpuConstraint: 100m, memoryConstraint: 1Gi}"
CONTAINERS = (
    measured("a/web", 0.2, 20 * MI),
    measured("b/web", 0.05, 40 * MI),
    measured("c/123", 0, MI),
    measured("n1/kubelet", kind="system"),
)


def test_the_table_shows_counts_limits_and_what_is_unknown():
    summary = judged(CONTAINERS[0], measured("new/web", cpu=None), constraints=WEB)
    assert render(summary, "table").splitlines() == [
        "Namespace shop  Resource  Samples   p50   p90   p99  p100  Allowed",
        "a/web                CPU        1  200m  200m  200m  200m     100m  OVER",
        "                  memory        1  20Mi  20Mi  20Mi  20Mi   1024Mi",
        "new/web              CPU        0     ?     ?     ?     ?        -",
        "                  memory        1  20Mi  20Mi  20Mi  20Mi   1024Mi",
        "",
        "Failed: 1 of 3 limits exceeded over 0s.",
    ]


def test_junit_counts_violations_gaps_and_a_failed_command():
    summary = judged(*CONTAINERS, constraints=WEB, unreached={"n2": "<a> & \x00\x1b"})
    [suite] = ElementTree.fromstring(render(structs.replace(summary, command_status=7), "junit"))
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["6", "2", "1"]
    assert (
        suite.find("testcase/failure").text == "a/web is using 200m of CPU, over its budget of 100m"
    )
    assert r"n2: <a> & \x00\x1b" in suite.find("testcase/error").text


def test_names_and_reasons_stay_text():
    text = "<img src=x> | `[a](b)` \x1b[2J\n# @all"
    summary = judged(
        measured(f"{text}/web", 2, namespace=text), constraints=WEB, unreached={text: text}
    )
    html = MarkdownIt().enable("table").render(render(summary, "markdown"))
    assert not any(tag in html for tag in ("<img", "<a ", "<h1"))
    assert html.count("</td>") == 2 * html.count("</th>") == 18
    assert not any("\x1b" in render(summary, each) for each in ("table", "markdown", "json"))


def test_long_markdown_keeps_the_violations_and_fits_a_comment():
    many = [measured(f"web{n:04}/web", 0.01) for n in range(2000)]
    text = render(judged(*many, measured("zzz/web", 2), constraints=WEB), "markdown")
    assert "| `zzz/web` | CPU |" in text and "3,702 more rows" in text and len(text) < 65_536


def test_nothing_is_an_empty_object_for_clusterloader2():
    assert render(judged(), "clusterloader2") == "{}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_summary_reads_back(encoding):
    text = render(judged(*CONTAINERS, constraints=WEB), "json")
    assert json.loads(text)["version"] == 1
    assert read_summary(written(text.encode(encoding), "summary.json")) == CONTAINERS


@pytest.mark.parametrize("format", ["json", "clusterloader2"])
def test_init_writes_budgets_that_the_same_run_passes(run, format):
    path = written(render(judged(*CONTAINERS), format), "summary.json")
    text = run("gate", "init", path).out
    assert budgets(text) == {
        "a/web": Amounts(0.3, 30 * MI),
        "b/web": Amounts(0.075, 60 * MI),
        "c/123": Amounts(0.01, 8 * MI),
    }
    assert "# kubelet:" in text
    assert judged(*CONTAINERS, constraints=text).verdict == "passed"
    assert budgets(run("gate", "init", path, "--headroom=400%").out)["a/web"].cpu == 1
    assert "like 20%" in run("gate", "init", path, "--headroom=50").refusal


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a summary"),
        ("[]", "is not a summary"),
        ("[" * 100_000, "is not a summary"),
        ("{}", "has no measurements"),
        ('{"version": 1, "containers": []}', "has no measurements"),
        ('{"version": 1, "containers": [{"workload": "web"}]}', "is not a summary"),
        ('{"version": 2}', "upgrade"),
        ('{"99": [{"Name": "a/b", "CPU": 1, "Mem": 1}]}', 'no list "50"'),
        *(
            (json.dumps({p: [{"Name": "a/b", "CPU": cpu, "Mem": 1}] for p in PERCENTILES}), "range")
            for cpu in (float("nan"), float("inf"), -1, 10**400)
        ),
    ],
    ids=lambda value: value[:50],
)
def test_a_wrong_summary_is_refused(run, text, cause):
    assert cause in run("gate", "init", written(text, "summary.json")).refusal
