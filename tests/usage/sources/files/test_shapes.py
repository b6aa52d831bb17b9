"""Tests that exports of each shape give the figures of one tidy file, or a clear refusal."""

import csv
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

import trimtab
from trimtab.base.cli.config import read_config
from trimtab.base.errors import InputError
from trimtab.base.options import Option
from trimtab.base.values import FILE, UsageFile
from trimtab.features.recommend.options import RecommendOptions
from trimtab.usage.sources.files import read_usage

MI = 2**20
WEB, OTHER_WEB, DB = "web-7c9d6b5f48-x2kqz", "web-7c9d6b5f48-b7wnp", "db-0"
WORKLOADS = {WEB: "deployment/web", OTHER_WEB: "deployment/web", DB: "statefulset/db"}
TIMES = [1772409600 + 900 * step for step in range(3 * 96)]
RESOURCES = ("cpu", "memory")
_random = np.random.default_rng(1)
# By resource, pod and time. One pod starts a day late.
USAGE = {
    resource: {
        pod: {
            time: int(_random.integers(100, 300 * size)) * unit
            for time in TIMES[96 * (pod == OTHER_WEB) :]
        }
        for size, pod in enumerate(WORKLOADS, 1)
    }
    for resource, unit in (("cpu", 1 / 1024), ("memory", MI))
}
SAMPLES = [(pod, time) for pod in WORKLOADS for time in USAGE["cpu"][pod]]
METRICS = {
    "cpu": "node_namespace_pod_container:container_cpu_usage_seconds_total:sum_irate",
    "memory": "container_memory_working_set_bytes",
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, header, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def at(time, form, hours=0):
    return (
        datetime.fromtimestamp(time, UTC)
        .astimezone(timezone(timedelta(hours=hours)))
        .strftime(form)
    )


def tidy():
    header = ["time", "namespace", "workload", "container", "pod", *RESOURCES]
    rows = [
        [time, "shop", WORKLOADS[pod], "app", pod, *(USAGE[r][pod][time] for r in RESOURCES)]
        for pod, time in SAMPLES
    ]
    return save("tidy.csv", header, rows)


def wide(resource, legend, others=(), time=lambda t: t * 1000, cell=str, empty=""):
    """Each of `others` heads a column of values that would change the figures."""
    usage, large = USAGE[resource], cell({"cpu": 9, "memory": 9000 * MI}[resource])
    header = ["Time", *(legend.replace("@", pod) for pod in usage), *others]
    rows = [
        [
            time(t),
            *(cell(s[t]) if t in s else empty for s in usage.values()),
            *[large] * len(others),
        ]
        for t in TIMES
    ]
    return save(f"{resource}.csv", header, rows)


def long(resource, header=("namespace", "pod", "timestamp", "value")):
    rows = [["shop", pod, f"{t}.000", USAGE[resource][pod][t]] for pod, t in SAMPLES]
    return save(f"{resource}.csv", header, rows)


def capitalized(name):
    header, *rows = csv.reader(Path(name).read_text().upper().splitlines())
    return header, rows


def named(write):
    return [f"{resource}={write(resource)}" for resource in RESOURCES]


def grafana_formatted():
    others = ["quota - requests", "limits", "max capacity", "Total"]
    local = {"others": others, "time": lambda t: at(t, "%Y-%m-%d %H:%M:%S")}
    memory = wide("memory", "@", cell=lambda value: f"{value // MI} MiB", **local)
    return [f"cpu={wide('cpu', '@', **local)}", memory]


def grafana_with_metrics():
    def write(resource):
        labels = METRICS[resource] + '{container="%s", namespace="shop", pod="%s"}'
        request = f'kube_pod_container_resource_requests{{container="app", pod="{WEB}"}}'
        others = [labels % ("", WEB), labels % ("POD", WEB), labels % ("", ""), request]
        return wide(resource, labels % ("app", "@"), others)

    return list(map(write, RESOURCES))


def google():
    labels = ".k8s_container.container_name:app.location:l.namespace_name:shop.pod_name:@"
    memory = f"container/memory/used_bytes{labels}.memory_type:"
    form = {
        "time": lambda t: at(t, "%a %b %d %Y %H:%M:%S GMT%z (Eastern Standard Time)", -5),
        "empty": "undefined",
    }
    return [
        wide("cpu", f"container/cpu/core_usage_time{labels}", **form),
        wide("memory", f"{memory}non-evictable", [f"{memory}evictable".replace("@", DB)], **form),
    ]


def prometheus_as_parquet():
    def write(resource):
        as_text = pyarrow.csv.ConvertOptions(column_types={"value": "string"})
        table = pyarrow.csv.read_csv(long(resource), convert_options=as_text)
        pyarrow.parquet.write_table(table, f"{resource}.parquet")
        return f"{resource}.parquet"

    return named(write)


def both_metrics_in_one_file():
    header = ["__name__", "k8s.namespace.name", "k8s.pod.name", "k8s.container.name", "ts", "value"]
    metrics = [*METRICS.items(), ("memory", "container_memory_usage_bytes")]
    rows = [
        [metric, "shop", pod, container, t, USAGE[r][pod][t] * (factor + ("usage_b" in metric))]
        for r, metric in metrics
        for pod, t in SAMPLES
        for container, factor in (("app", 1), ("", 2))
    ]
    return [save("both.csv", header, rows)]


def series_as_rows(resource):
    rows = [[f"shop/{pod}/app", t, USAGE[resource][pod][t]] for pod, t in SAMPLES]
    return save(f"{resource}.csv", ["Series", "Time", "Value"], rows)


def openshift():
    header = ["interval_start", "interval_end", "container_name", "pod", "workload_type"]
    header += ["workload", "namespace"]
    header += [f"{r}_usage_container_{each}" for r in RESOURCES for each in ("avg", "max", "sum")]
    rows = []
    for pod, t in SAMPLES:
        cpu, memory = (USAGE[r][pod][t] for r in RESOURCES)
        times = [at(each, "%Y-%m-%d %H:%M:%S +0000 UTC") for each in (t - 899, t)]
        amounts = [cpu, 2 * cpu, 3 * cpu, memory / 2, memory, 3 * memory]
        rows.append([*times, "app", pod, *WORKLOADS[pod].split("/"), "shop", *amounts])
    return [save("report.csv", header, rows)]


SHAPES = {
    "Grafana, labels": lambda: named(lambda resource: wide(resource, '{pod="@"}')),
    "Grafana, capitals": lambda: named(
        lambda resource: save("a" + resource, *capitalized(wide(resource, '{pod="@"}')))
    ),
    "Grafana, formatted": grafana_formatted,
    "Grafana, metrics": grafana_with_metrics,
    "Grafana, series as rows": lambda: named(series_as_rows),
    "Google": google,
    "Prometheus": lambda: named(long),
    "Prometheus, Parquet": prometheus_as_parquet,
    "Prometheus, two metrics": both_metrics_in_one_file,
    "Headings name the resource": lambda: [
        long(each, ["ns", "pod_name", "Unix Timestamp", METRICS[each]]) for each in RESOURCES
    ],
    "Units on the command line": lambda: [
        "cpu (m)=" + wide("cpu", "@", cell=lambda value: value * 1000),
        "memory_mib=" + wide("memory", "@", cell=lambda value: value // MI),
    ],
    "OpenShift": openshift,
    "One tidy file twice": lambda: named(lambda _: tidy()),
}


def report(files, **options):
    return trimtab.recommend(from_file=files, min_history="1d", **options)


def figures(found):
    rows = [(r.kind, r.workload, r.replicas, r.usage, r.recommended) for r in found.containers]
    return found.window, rows


def notes(found):
    return {note.code: note.message for note in found.notes}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_figures_of_a_tidy_file(shape):
    expected = report(tidy())
    assert all(
        r.recommended.requests.cpu and r.recommended.requests.memory for r in expected.containers
    )
    assert figures(report(SHAPES[shape]())) == figures(expected)


def test_a_selected_workload_has_the_figures_of_a_whole_run():
    window, (_, db) = figures(report(named(long)))
    assert figures(report(named(long), workloads="sts/db")) == (window, [db])


def test_assumed_names_are_stated_and_get_no_patch():
    found = report(grafana_formatted())
    assert "generated names" in notes(found)["no-workload-column"]
    assert "'default'" in notes(found)["no-namespace-column"]
    assert "'all-containers'" in notes(found)["no-container-column"]
    assert "'quota - requests'" in notes(found)["series-left-out"]
    assert [row.target for row in found.containers] == [None, None]
    assert {r.namespace for r in report(grafana_formatted(), namespace="a").containers} == {"a"}
    assert [row.target.kind for row in report(openshift()).containers] == [
        "Deployment",
        "StatefulSet",
    ]


def test_googles_headings_in_capitals_give_the_same_rows():
    heading = "container/cpu/core_usage_time.k8s_container.container_name:app.pod_name:db-0"
    rows = [[time, 0.1 + at % 2] for at, time in enumerate(TIMES)]
    plain, capitals = (
        report([save("a.csv", ["Time", each], rows)]).containers
        for each in (heading, heading.upper())
    )
    assert plain[0].recommended.requests.cpu and capitals == plain


def test_a_resource_that_no_file_has_for_a_pod_is_unknown():
    memory = save("db.csv", ["time", DB], [[t + 7, 200 * MI] for t in TIMES])
    web, db = report([f"cpu={wide('cpu', '@')}", f"memory={memory}"]).containers
    assert web.recommended.requests.cpu
    assert web.recommended.requests.memory is None
    assert db.recommended.requests.memory > 200 * MI


@pytest.mark.parametrize(
    ("prefix", "header", "cells", "message"),
    [
        ("", [WEB], lambda n: [0.1], "--from cpu=a.csv or --from memory=a.csv"),
        ("cpu=", [WEB], lambda n: [n / 100], f"column '{WEB}'…keeps rising…rate"),
        ("", [f'{METRICS["cpu"]}{{pod="a"}}'], lambda n: [n / 100], "keeps rising"),
        ("cpu=", [WEB], lambda n: [40.5 + n % 2], "percent…--from 'cpu (m)=a.csv'"),
        ("cpu=", [WEB], lambda n: ["12%"], f"column '{WEB}'…'12%'"),
        ("memory=", [WEB], lambda n: [212], "--from 'memory (MiB)=a.csv'"),
        ("memory=", [WEB], lambda n: [0.25], "under 64 KiB"),
        ("cpu=", [WEB, WEB], lambda n: [0.1, 0.2], "conflicts…one series for each container"),
        ("cpu=", [f"{WEB} 1", f"{WEB} 2"], lambda n: [0.1, 0.2], "cannot tell which pod"),
        ("", ['container_cpu_usage_seconds_total{pod="a"}'], lambda n: [7 + n // 9], "its rate"),
        ("cpu=", ["Total"], lambda n: [1], "belong to no single pod"),
        ("cpu=", [f'{METRICS["memory"]}{{pod="a"}}'], lambda n: [1], "are not cpu"),
        (
            "",
            ["container/cpu/limit_utilization.k8s_container.pod_name:a"],
            lambda n: [1],
            "percentage",
        ),
        (
            "cpu=",
            ['{cluster="a",pod="a"}', '{cluster="b",pod="b"}'],
            lambda n: [1, 1],
            "several clusters",
        ),
        ("cpu (%)=", [WEB], lambda n: [1], "is not a resource"),
    ],
)
def test_what_could_change_a_figure_is_refused_with_the_fix(prefix, header, cells, message):
    save("a.csv", ["Time", *header], [[t, *cells(n)] for n, t in enumerate(TIMES[:30])])
    with pytest.raises(InputError, match=".*".join(map(re.escape, message.split("…")))):
        report(f"{prefix}a.csv")


def test_two_files_that_disagree_are_both_named():
    files = [save(f"{n}.csv", ["time", "pod", "cpu"], [[TIMES[0], WEB, n]]) for n in (1, 2)]
    with pytest.raises(
        InputError, match=r"2\.csv, line 2: .* conflicts with '1' on line 2 of 1\.csv"
    ):
        report(files)


def test_a_file_whose_name_starts_like_a_resource_is_still_a_file():
    assert len(report(Path(tidy()).rename("cpu=2.csv")).containers) == 2


@pytest.mark.parametrize("value", ["[cpu=a.csv]", "{cpu: a.csv}", "cpu=a.csv"])
def test_paths_in_the_config_file_are_relative_to_it(tmp_path, value):
    config = tmp_path / "settings" / "config.yaml"
    config.parent.mkdir()
    config.write_text(f"from: {value}\n")
    itself = Option(FILE, "")
    itself.flag = "--config"
    given = read_config(str(config), [RecommendOptions.from_file, itself])
    assert RecommendOptions(given).from_file == [(config.parent / "a.csv", "cpu")]


def test_files_that_lack_the_same_name_share_a_note():
    (note,) = (each for each in report(named(long)).notes if each.code == "no-workload-column")
    assert "cpu.csv, memory.csv" in note.message


@pytest.mark.parametrize(
    "other",
    [
        '{pod="web-7c9d6b5f48-zzzzz"}',  # the cgroup of a pod whose containers never started
        f"{WEB}-limit",
        "cpu_request",
        "Unnamed: 0",
        "Value",
        "container/cpu/core_usage_time.k8s_container.ALIGN_DELTA.pod_name:api-0",
    ],
)
def test_a_series_that_is_no_container_s_usage_is_left_out(other):
    found = report("cpu=" + wide("cpu", '{container="app", pod="@"}', [other]))
    assert [(row.workload, row.container) for row in found.containers] == [
        ("web", "app"),
        ("db", "app"),
    ]
    assert other in notes(found)["series-left-out"]


def test_memory_that_includes_the_page_cache_is_noted():
    legend = "container/memory/used_bytes.k8s_container.pod_name:@"
    assert "page-cache" in notes(report(wide("memory", legend)))
    assert "page-cache" not in notes(report(google()))


def test_a_column_in_an_unknown_unit_is_named_and_not_read():
    rows = [[t, DB, 3, 200] for t in TIMES]
    found = report(save("a.csv", ["time", "pod", "cpu_usage_ticks", "memory_usage_mib"], rows))
    assert found.containers[0].recommended.requests.cpu is None
    assert "'cpu_usage_ticks'" in notes(found)["series-left-out"]


def test_only_the_resource_that_the_exports_hold_is_sized():
    found = report(f"cpu={wide('cpu', '@')}")
    assert found.settings["resource"] == ["cpu"]
    assert found.totals.recommended.memory is None
    assert {row.recommended.requests.memory for row in found.containers} == {None}
    assert "--from memory=FILE" in notes(found)["one-resource"]


def test_a_series_with_no_values_is_no_workload():
    rows = [[t, 0.1, "undefined"] for t in TIMES]
    assert len(report("cpu=" + save("a.csv", ["Time", WEB, DB], rows)).containers) == 1


@pytest.mark.parametrize(
    ("names", "cells", "container"),
    [(["NAME"], [DB], "all-containers"), (["POD", "NAME"], [DB, "app"], "app")],
)
def test_the_name_column_of_kubectl_top_is_a_pod_or_its_container(names, cells, container):
    header = ["TIME", *names, "CPU(cores)", "MEMORY(bytes)"]
    (row,) = report(save("a.csv", header, [[t, *cells, "9m", "99Mi"] for t in TIMES])).containers
    assert (row.workload, row.container) == ("db", container)


@pytest.mark.parametrize(
    ("names", "message"), [("group", "no column named pod"), ("pod", "for each container")]
)
def test_rows_that_no_name_tells_apart_are_refused(names, message):
    heading = "value" if names == "group" else "cpu"
    file = save("a.csv", ["time", names, heading], [[TIMES[0], DB, n] for n in (1, 2)])
    with pytest.raises(InputError, match=message):
        report(f"cpu={file}")


@pytest.mark.parametrize("order", [1, -1])
def test_of_several_statistics_the_average_cpu_and_the_highest_memory_are_read(order):
    columns = {
        **{"min_cpu_usage": 0.1, "cpu_usage_avg": 0.2, "cpu_usage_max": 0.9, "cpu_usage_sum": 3},
        **{"min_memory_usage": MI, "memory_usage_avg": 2 * MI, "memory_usage_max": 9 * MI},
    }
    titles, values = zip(*list(columns.items())[::order], strict=True)
    name = save("all.csv", ["time", "pod", *titles], [[time, DB, *values] for time in TIMES])
    [[pod]] = read_usage(Path(name)).usage["default"].values()
    assert (set(pod.cpu.values), set(pod.memory.values)) == ({0.2}, {9 * MI})


def test_a_minimum_is_not_read_as_usage():
    rows = [[time, DB, 0.2, MI] for time in TIMES]
    name = save("least.csv", ["time", "pod", "cpu", "min_memory_usage"], rows)
    assert read_usage(Path(name)).resources == ("cpu",)


def test_files_from_different_clusters_are_not_joined():
    files = [
        save(
            f"{cluster}.csv",
            ["time", "cluster", "pod", "cpu"],
            [[time, cluster, pod, 0.2] for time in TIMES],
        )
        for cluster, pod in (("prod", WEB), ("staging", OTHER_WEB))
    ]
    with pytest.raises(InputError, match=r"several clusters.*prod.*staging"):
        read_usage(*map(Path, files))


def test_a_conflict_between_unix_times_does_not_blame_the_clocks():
    name = save("twice.csv", ["time", "pod", "cpu"], [[TIMES[0], DB, 0.2], [TIMES[0], DB, 0.3]])
    with pytest.raises(InputError, match="conflicts with") as error:
        read_usage(Path(name))
    assert "clocks" not in str(error.value)


@pytest.mark.parametrize(("unit", "size"), [("kilobytes", 1000), ("kibibytes", 1024)])
def test_a_unit_that_a_metric_spells_out_is_applied(unit, size):
    rows = [[time, f"memory_usage_{unit}", DB, 500_000] for time in TIMES]
    name = save("memory.csv", ["time", "__name__", "pod", "value"], rows)
    [[pod]] = read_usage(UsageFile(Path(name), "memory")).usage["default"].values()
    assert set(pod.memory.values) == {500_000 * size}


def test_pod_totals_in_one_file_are_not_added_to_their_containers_in_another():
    apps = save(
        "apps.csv", ["time", "pod", "container", "cpu"], [[t, DB, "app", 0.2] for t in TIMES]
    )
    cpu = save("cpu.csv", ["time", "pod", "cpu"], [[t, DB, 0.2] for t in TIMES])
    memory = save("memory.csv", ["time", "pod", "memory"], [[t, DB, MI] for t in TIMES])
    with pytest.raises(InputError, match="default/db by container in one file and by pod"):
        read_usage(Path(apps), Path(cpu))
    assert len(read_usage(Path(apps), Path(memory)).usage["default"]) == 2
