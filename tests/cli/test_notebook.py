"""The Python API loads, compares and tabulates every result, as a notebook needs."""

import asyncio
import io
import json
import pkgutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from msgspec import inspect, structs
from rich.pretty import pretty_repr

import trimtab
from trimtab.usage.sources.demo import demo_recording

STORED = Path(__file__).parents[1] / "stored" / "version-1"
START = 1_700_000_100  # a whole five minutes
SAVED = ("Report", "Backtest", "Diff", "TuneReport", "AutoscaleReport", "GateSummary")
RESULTS = (*SAVED, "UsageSeries")


@pytest.fixture(scope="module")
def results():
    """One result of each type, made while an event loop runs."""

    async def as_in_a_notebook():
        demo = {"demo": True, "history": "3d"}
        report = trimtab.recommend(**demo, group_by="namespace", cpu_price=0.03, memory_price=0.004)
        row = report.containers[0]
        fewer = structs.replace(report, containers=report.containers[1:])
        scaling = trimtab.Scaling(namespace="shop", name="web", workload=None, state="unknown")
        return [
            report,
            trimtab.backtest(**demo, horizon="1d", min_history="1h", namespace="shop"),
            trimtab.diff(fewer, report, group_by="namespace"),
            trimtab.tune(**demo),
            trimtab.AutoscaleReport(
                context="test",
                source="metrics.k8s.io",
                time=report.window.end,
                complete=True,
                notes=(),
                autoscalers=(scaling,),
            ),
            trimtab.load(STORED / "gate-summary.json"),
            trimtab.usage_series(
                f"{row.kind}/{row.workload}", row.container, namespace=row.namespace, **demo
            ),
        ]

    return {type(each).__name__: each for each in asyncio.run(as_in_a_notebook())}


@pytest.fixture
def gappy(tmp_path):
    """Two pods with an hour of usage, an hour without samples, and an idle hour."""
    rows = [
        f"{START + 60 * minute},a,web,{pod},app,{cpu if minute < 60 else 0},{memory}"
        for pod, cpu, memory in (("web-1", 0.2, "300Mi"), ("web-2", 0.4, "100Mi"))
        for minute in (*range(60), *range(120, 180))
    ]
    path = tmp_path / "gappy.csv"
    path.write_text("\n".join(["time,namespace,workload,pod,container,cpu,memory", *rows]))
    return path


def name_in(path):
    row = trimtab.recommend(from_file=path).containers[0]
    return f"{row.kind}/{row.workload}"


@pytest.mark.parametrize("name", SAVED)
def test_every_saved_result_loads_as_its_own_type(results, name, tmp_path):
    path, text = tmp_path / "saved.json", trimtab.render(results[name], "json")
    path.write_text(text, encoding="utf-16")  # as PowerShell saves it
    loaded = trimtab.load(str(path))
    assert type(loaded) is type(results[name])
    assert json.loads(trimtab.render(loaded, "json")) == json.loads(text)


def test_a_tuning_of_the_first_release_leaves_unknown_what_it_did_not_save():
    old = trimtab.load(STORED / "tune.json")
    (tuning,) = old.autoscalers
    assert tuning.proposed.core_hours < tuning.current.core_hours
    assert tuning.current.memory_byte_hours is None
    table = " ".join(trimtab.render(old, "table").split())
    assert table.startswith("2d of usage")
    assert "stay the same" not in table
    assert "GiB-hours of memory ? ?" in " ".join(trimtab.render(old, "wide").split())


def test_a_report_of_the_first_release_has_todays_columns(results):
    old = trimtab.to_arrow(trimtab.load(STORED / "report.json"))
    assert old.schema == trimtab.to_arrow(results["Report"]).schema
    assert old["share_pods"].null_count == len(old) > 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("NAME  CPU", "not JSON"),
        ("[" * 100_000, "nest|deep"),
        ('{"version": 2, "comparisons": {}, "window": 1}', "upgrade trimtab"),
        ('{"autoscalers": [], "window": 1}', "window"),
        (2 * ((STORED / "report.json").read_text().strip() + "\n"), "trimtab merge"),
    ],
    ids=["empty", "table", "nested", "newer", "damaged", "several"],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "x.json").write_text(text)
    with pytest.raises(trimtab.InputError, match=cause):
        trimtab.load(path)


def test_a_backtest_equals_the_commands(run, results):
    flags = ("--demo", "--history=3d", "--horizon=1d", "--min-history=1h", "-nshop", "-ojson")
    assert results["Backtest"].comparisons
    assert trimtab.render(results["Backtest"], "json") == run("backtest", *flags).out
    with pytest.raises(trimtab.InputError, match="'strategy' is not an option"):
        trimtab.backtest(demo=True, strategy="vpa")


def test_a_diff_of_reports_or_paths_equals_the_commands(run, results):
    path = STORED / "report.json"
    printed = run("diff", path, path, "-ojson").out
    assert trimtab.render(trimtab.diff(trimtab.load(path), str(path)), "json") == printed
    with pytest.raises(trimtab.InputError, match="TuneReport cannot be read here"):
        trimtab.diff(results["TuneReport"], path)


def test_a_gap_in_usage_is_missing_and_idle_usage_is_zero(gappy):
    usage = trimtab.usage_series(name_in(gappy), from_file=gappy, history="4h")
    steps = {step["time"].timestamp() - START: step for step in trimtab.to_arrow(usage).to_pylist()}
    busy, gap, idle = (list(steps[60 * minute].values())[1:] for minute in (30, 90, 150))
    assert busy == pytest.approx([0.3, 0.6, 2, 300 * 2**20])
    assert gap == [None] * 4
    assert idle == [0, 0, 2, 300 * 2**20]
    assert np.isnan(usage.cpu[usage.time == np.datetime64(START + 90 * 60, "s")]).tolist() == [True]


def test_usage_under_an_hpa_is_as_it_was_measured(results):
    recording = demo_recording()
    for tuning in results["TuneReport"].autoscalers:
        row = tuning.containers[0]
        usage = trimtab.usage_series(
            tuning.workload, row.container, namespace=row.namespace, demo=True, history="1d"
        )
        pods = recording.usage[row.namespace][(row.kind, row.workload), row.container]
        starts = usage.time.astype(np.int64)[1:-1] + 1
        sampled = sum(
            pod.cpu.times.searchsorted(starts + 300_000) > pod.cpu.times.searchsorted(starts)
            for pod in pods
        )
        assert np.mean(usage.pods[1:-1] == sampled) > 0.95
    assert results["TuneReport"].autoscalers


def test_a_series_is_of_exactly_one_container(usage):
    name = name_in(usage)
    with pytest.raises(trimtab.InputError, match="in a, b, c; choose one"):
        trimtab.usage_series(name, from_file=usage)
    with pytest.raises(trimtab.InputError, match="containers: app"):
        trimtab.usage_series(name, "ap", from_file=usage, namespace="a")


def test_a_clusters_series_has_the_reports_peak(fleet):
    given = {"kubeconfig": fleet.kubeconfig, "prometheus": fleet.prometheus, "history": "2h"}
    given |= {"namespace": "shop", "at": datetime.fromtimestamp(fleet.truth["end"], UTC)}
    row = next(row for row in trimtab.recommend(**given).containers if row.usage.memory_max)

    async def as_in_a_notebook():
        return trimtab.usage_series(f"{row.kind}/{row.workload}", row.container, **given)

    usage = asyncio.run(as_in_a_notebook())
    assert usage.complete and np.nanmax(usage.memory) == row.usage.memory_max
    assert 0 < np.nanmax(usage.cpu) <= row.usage.cpu_max * 1.01


def test_a_table_holds_the_results_figures(results):
    report, backtest = results["Report"], results["Backtest"]
    limits = [row.current.limits.cpu for row in report.containers]
    assert None in limits and trimtab.to_arrow(report)["current_limits_cpu"].to_pylist() == limits
    groups = trimtab.to_arrow(report, "groups").to_pydict()
    assert groups["monthly"] == [group.monthly for group in report.groups] != []
    notes = trimtab.to_arrow(report, "containers.notes").to_pylist()
    assert [(each["parent_workload"], each["code"]) for each in notes] == [
        (row.workload, note.code) for row in report.containers for note in row.notes
    ]
    (summary,) = trimtab.to_arrow(backtest, "summary").to_pylist()
    outcome = backtest.comparisons["cpu"].outcomes["vpa"]
    assert summary["comparisons_cpu_outcomes_vpa_over_value"] == outcome.over.value
    assert summary["window_end"] == backtest.window.end


@pytest.mark.parametrize("name", SAVED)
def test_every_part_is_flat_and_has_the_same_columns_when_empty(results, name):
    result = results[name]
    lists = [key for key, value in structs.asdict(result).items() if isinstance(value, tuple)]
    empty = structs.replace(result, **dict.fromkeys(lists, ()))
    with pytest.raises(trimtab.InputError, match="use one of summary") as raised:
        trimtab.to_arrow(result, "rows")
    for part in (None, *str(raised.value).partition("one of ")[2].split(", ")):
        table = trimtab.to_arrow(result, part)
        assert table.schema == trimtab.to_arrow(empty, part).schema
        assert len(set(table.column_names)) == table.num_columns > 0
        assert not any(map(pa.types.is_null, table.schema.types))
        pyarrow.csv.write_csv(table, io.BytesIO())  # which refuses nested columns


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_short_until_it_is_rendered(results, name):
    result = results[name]
    assert repr(result).startswith(name) and len(repr(result)) < 400
    assert len(pretty_repr(result)) < 500
    assert trimtab.render(result).endswith("\n") and json.loads(trimtab.render(result, "json"))
    with pytest.raises(trimtab.InputError, match=r"format.*; use one of table"):
        trimtab.render(result, "xml")


@pytest.mark.parametrize("function", [trimtab.render, trimtab.to_arrow])
def test_what_is_not_a_result_is_refused(function):
    with pytest.raises(trimtab.InputError, match=r"trimtab\.load"):
        function("report.json")


def test_every_type_inside_a_result_is_public():
    def names(info):
        if isinstance(info, inspect.StructType):
            yield info.cls.__name__
        inner = [field.type for field in getattr(info, "fields", ())]
        inner += getattr(info, "types", ())
        inner += [getattr(info, key) for key in ("item_type", "value_type") if hasattr(info, key)]
        for each in inner:
            yield from names(each)

    found = {each for name in SAVED for each in names(inspect.type_info(getattr(trimtab, name)))}
    assert "Rate" in found and found <= set(dir(trimtab))


def test_no_package_hides_a_function_and_the_import_loads_no_library():
    assert not {each.name for each in pkgutil.iter_modules(trimtab.__path__)} & {*trimtab.__all__}
    code = "import sys, trimtab; print(*{'numpy', 'pyarrow', 'msgspec', 'click'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
