"""The Python API gives what the command line prints."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import msgspec
import numpy as np
import pytest

import trimtab
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import recommend

DOCS = Path(__file__).parents[2] / "docs"
SCHEMA = DOCS / "report.schema.json"


def assert_same(report, printed):
    assert trimtab.render(report, "json") == printed
    assert msgspec.json.decode(printed, type=trimtab.Report).containers == report.containers
    jsonschema.validate(json.loads(printed), json.loads(SCHEMA.read_text()))


def test_a_usage_file_reports_its_progress(usage):
    shares = []
    recommend(RecommendOptions({"from_file": usage}), shares.append)
    assert shares == sorted(shares) and 0 < shares[0] < 0.5 and shares[-1] == 1


def test_the_demo_equals_its_json_which_fits_the_published_schema(run):
    report = trimtab.recommend(demo=True, history=timedelta(days=3), min_change=0.2)
    assert report.containers
    assert_same(
        report, run("recommend", "--demo", "--history=3d", "--min-change=20%", "-ojson").out
    )


def test_so_does_a_file(run, usage):
    report = trimtab.recommend(from_file=usage, namespace=["a", "c"])
    assert_same(report, run("recommend", "--from", usage, "-na", "-nc", "-ojson").out)


def test_so_does_a_cluster_even_from_a_running_event_loop(run, fleet):
    given = {"kubeconfig": fleet.kubeconfig, "prometheus": fleet.prometheus, "history": "2h"}
    given |= {"namespace": "shop", "read_method": "query"}

    async def as_in_a_notebook():
        return trimtab.recommend(**given, at=datetime.fromtimestamp(fleet.truth["end"], UTC))

    report = asyncio.run(as_in_a_notebook())
    assert report.complete and report.containers
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    assert_same(report, run("recommend", *flags, "--at", fleet.truth["end"], "-ojson").out)


def test_the_result_is_typed_and_frozen(usage):
    report = trimtab.recommend(from_file=usage)
    row = report.containers[0]
    assert isinstance(report, trimtab.Report) and isinstance(row, trimtab.Recommendation)
    assert isinstance(row.recommended.requests, trimtab.Amounts)
    assert (row.usage.cpu_max, row.usage.memory_max) == (pytest.approx(0.2), 300 * 2**20)
    assert report.window.end == datetime.fromtimestamp(1_700_000_060, UTC)
    with pytest.raises(AttributeError):
        row.status = "ok"


def test_it_reads_neither_variables_nor_the_config_file(usage, config, monkeypatch):
    config.write_text("history: 1d")
    monkeypatch.setenv("TRIMTAB_HISTORY", "2d")
    assert trimtab.recommend(from_file=usage).settings["history"] == "14d"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"histroy": "1d"}, "'histroy' is not an option"),
        ({"all_namespaces": True}, "'all_namespaces' is not an option"),
        ({"history": 7}, "not a duration"),
        ({"demo": "no"}, "True or False"),
        ({"demo": True, "from_file": "usage.csv"}, "keep one"),
        ({"from_file": "missing.csv"}, "missing.csv"),
    ],
)
def test_a_wrong_option_is_an_input_error(options, cause):
    with pytest.raises(trimtab.InputError, match=cause):
        trimtab.recommend(**options)


def test_a_cluster_that_refuses_is_a_source_error_and_status_3(run, fleet, tmp_path):
    kubeconfig = fleet.api.kubeconfig_for("default", "no-rights")
    with pytest.raises(trimtab.SourceError) as raised:
        trimtab.recommend(kubeconfig=kubeconfig)
    assert run("recommend", "--kubeconfig", kubeconfig) == (3, "", f"trimtab: {raised.value}\n")


def test_size_covers_a_steady_series_and_leaves_the_unknown_unknown():
    cores = np.full(2016, 0.5)
    cores[100:200] = np.nan
    sized = trimtab.size(cores, None, step="5m")
    assert 0.49 <= sized.cpu < 1 and sized.memory is None
    with pytest.raises(trimtab.InputError, match="negative"):
        trimtab.size([-1], None, step="5m")


def test_every_public_name_exists_and_is_documented():
    page = (DOCS / "python.md").read_text()
    for name in trimtab.__all__:
        assert getattr(trimtab, name).__name__ == name
        assert re.search(rf"`(trimtab\.)?{name}\b", page), name


def test_the_documented_examples_run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
        assert capsys.readouterr().out
