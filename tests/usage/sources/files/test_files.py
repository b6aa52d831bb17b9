"""A usage file reads the same however it was saved, or is refused with its cause."""

import gzip
import os
import random
import re
import threading
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.paths import PROJECT
from trimtab.base.errors import InputError
from trimtab.base.resources import GI, MI, Amounts, Resources
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.k8s.workloads import Target
from trimtab.usage.sources import files
from trimtab.usage.sources.files import read_usage

START = 1_773_446_400  # 2026-03-14T00:00:00Z
HEADER = "time,namespace,workload,container,pod,cpu,memory"
CLEAN = f"""{HEADER}
2026-03-14T00:00:00Z,shop,api,app,a,0.25,536870912
2026-03-14T00:01:00Z,shop,api,app,a,1.5,1073741824
"""
CLEAN_ROWS = [(0, 0.25, 512 * MI), (MINUTE, 1.5, GI)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="usage.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_usage(path)

    return read


def csv(**columns):
    """A list gives a column's cells, text all of them, and None leaves it out."""
    count = max((len(cells) for cells in columns.values() if isinstance(cells, list)), default=1)
    usual = [minutes(*range(count)), "shop", "api", "app", "a", "0.25", "512Mi"]
    columns = dict(zip(HEADER.split(","), usual, strict=True)) | columns
    cells = [
        [name, *(each if isinstance(each, list) else [each] * count)]
        for name, each in columns.items()
        if each is not None
    ]
    return "".join(";".join(map(str, row)) + "\n" for row in zip(*cells, strict=True))


def minutes(*offsets):
    return [START + 60 * offset for offset in offsets]


def pods(recording):
    return [pod for keys in recording.usage.values() for each in keys.values() for pod in each]


def workloads(recording):
    return [each for namespace in recording.snapshot.namespaces for each in namespace.workloads]


def rows(recording):
    (pod,) = pods(recording)
    assert pod.cpu.times.tolist() == pod.memory.times.tolist()
    return list(zip(pod.cpu.times - START * 1000, pod.cpu.values, pod.memory.values, strict=True))


def parquet(**columns):
    usual = {
        "time": minutes(0, 1),
        **{name: ["007"] * 2 for name in ("namespace", "workload", "container")},
        **{"cpu": [0.25, 1.5], "memory": [512 * MI, GI]},
    }
    sink = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(usual | columns), sink)
    return sink.getvalue().to_pybytes()


def refused(message):
    return pytest.raises(InputError, match=".*".join(map(re.escape, message.split("…"))))


def test_the_example_holds_two_days_of_two_workloads():
    recording = read_usage(PROJECT / "examples" / "usage.csv")
    web, db = workloads(recording)
    assert recording.span.length == 2 * DAY + 1
    assert [(str(each.key), each.replicas) for each in (web, db)] == [
        ("Deployment/web", 2),
        ("StatefulSet/db", 1),
    ]
    assert web.spec.containers[0].resources == Resources(Amounts(1, GI), Amounts(None, 2 * GI))


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "title": f"Usage, by time\nNamespace,shop\n\n{CLEAN}",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,,,,\n,,\n"),
    "no final line end": CLEAN.strip(),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "another column": CLEAN.replace("\n", ",cpu_throttled\n"),
    "other headings": CLEAN.replace(
        HEADER, "Timestamp,NAMESPACE,Workload,Container,Pod Name,CPU(cores),memory_usage_bytes"
    ),
    "repeated rows": CLEAN + CLEAN.removeprefix(HEADER),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(read, form):
    recording = read(SAVED[form])
    assert rows(recording) == CLEAN_ROWS
    assert recording.span == Span(START * 1000, START * 1000 + MINUTE + 1)


@pytest.mark.parametrize(
    ("ending", "codec"), [("GZ", "gzip"), ("bz2", "bz2"), ("zst", "zstd"), ("lz4", "lz4")]
)
def test_compressed_files_are_read(read, ending, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(CLEAN.encode())
    assert rows(read(sink.getvalue().to_pybytes(), f"usage.csv.{ending}")) == CLEAN_ROWS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("content", [CLEAN.encode(), parquet()], ids=["csv", "parquet"])
def test_a_pipe_is_read(tmp_path, content):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert rows(read_usage(pipe)) == CLEAN_ROWS


INSTANTS = [datetime(2026, 3, 14, tzinfo=UTC) + timedelta(minutes=each) for each in (0, 1)]


@pytest.mark.parametrize(
    "columns",
    [
        {"time": pa.array(INSTANTS, pa.timestamp("ns", "+09:00"))},
        {"time": pa.array(INSTANTS, pa.timestamp("us"))},
        {"time": [each.isoformat() for each in INSTANTS]},
        {"cpu": pa.array([0.25, 1.5], pa.float32()), "pod": [7, 7]},
        {"cpu": pa.array(["250m", "1500m"]).dictionary_encode(), "kind": [None, None]},
        {"memory": pa.array(["512Mi", "1Gi"], pa.large_string()), "labels": [["a"], []]},
    ],
)
def test_parquet_columns_may_have_any_fitting_type(read, columns):
    assert rows(read(parquet(**columns))) == CLEAN_ROWS


def test_a_parquet_null_is_a_missing_sample(read):
    (pod,) = pods(read(parquet(cpu=[float("nan"), 1.5], memory=[GI, None])))
    assert (pod.cpu.values.tolist(), pod.memory.values.tolist()) == ([1.5], [GI])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN.removeprefix(HEADER), "has no header"),
        (CLEAN.replace("shop", "café").encode("latin-1"), "line 2: …is not a Kubernetes name"),
        (CLEAN.replace("time", "when"), "line 1: no column named time"),
        (CLEAN.replace("pod", "cpu (m)"), "'cpu (m)' and 'cpu' both give cpu"),
        (CLEAN.replace("cpu", "cpu (%)"), "unit of column 'cpu (%)'"),
        (CLEAN.replace("time", "time (CET)"), "unit of column 'time (CET)'"),
        (CLEAN.replace("1.5", "1,5"), "line 3: …has 8 cells and the header 7"),
        (CLEAN + "Total,,,,,1.75,\n", "line 4: time 'Total' is not a time"),
        (csv(note=["", '"open', "", ""]), "line 3: a quoted cell runs past"),
        (csv(cpu="", memory=""), "no cpu or memory values"),
        (parquet()[:-20], "whole CSV or Parquet file"),
        (parquet(cpu=[[1], [2]]), "list<"),
        (parquet(cpu=[1, -1]), "row 2: cpu -1 is negative"),
        (parquet(time=[START, None]), "row 2: time None is not a time"),
    ],
    ids=lambda each: each if isinstance(each, str) and "\n" not in each else "",
)
def test_a_broken_table_is_refused_with_its_cause(read, content, message):
    with refused(f"usage.csv…{message}"):
        read(content)


def test_a_missing_or_cut_file_is_refused(read, tmp_path):
    with refused("cannot read…No such file"):
        read_usage(tmp_path / "absent.csv")
    with refused("cannot read"):
        read(gzip.compress(CLEAN.encode())[:-12], "usage.csv.gz")


def test_lines_are_counted_across_titles_blanks_and_blocks(read, monkeypatch):
    monkeypatch.setattr(files.csv_rows, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(files.raw, "BATCH_ROWS", 20)
    chance = random.Random(1)
    lines = ["Title", ""]
    for line in csv(cpu=["0.5"] * 60).splitlines():
        lines += [line, *chance.choices(["", " ", ";;"], k=chance.choice([0, 0, 1, 3, 400]))]
    rows = [at for at, line in enumerate(lines) if "0.5" in line]
    for at in [*rows[::6], rows[-1]]:
        with refused(f"line {at + 1}: cpu 'oops'"):
            read("\n".join([*lines[:at], lines[at].replace("0.5", "oops"), *lines[at + 1 :]]))


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (files.raw, "MAX_BYTES", 2000, "GiB; split it"),
        (files.raw, "MAX_ROWS", 50, "over 50 rows"),
        (files.rows, "MAX_SERIES", 3, "over 3 containers"),
    ],
)
def test_a_file_past_a_limit_is_refused(read, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with refused(message):
        read(gzip.compress(csv(pod=list("abcd") * 25).encode()), "usage.csv.gz")


@pytest.mark.parametrize(
    "time",
    [
        *(f"{START}{zeros}" for zeros in ("", ".0", "000", "000000", "000000000")),
        *("1.7734464e9", "2026-03-14", "2026-03-14 00:00", "2026-03-14t00:00:00.000000001z"),
        *("2026-03-14T05:30:00+05:30", "2026-03-13 20:00:00 -0400 EDT", "2026/3/14 0:00 UTC"),
        *("14.03.2026 00:00", "3/14/2026 12:00:00 AM", "3/13/2026 7:00 PM -05:00"),
        *("14-Mar-2026 00:00", "March 14, 2026, 12:00 am"),
    ],
)
def test_every_spelling_of_an_instant_reads_alike(read, time):
    assert rows(read(csv(time=time)))[0][0] == 0
    assert [row[0] for row in rows(read(csv(time=[time, START + 1.5])))] == [0, 1500]


@pytest.mark.parametrize("times", [["12/03/2026", "13/03/2026"], ["03/12/2026", "03/13/2026"]])
def test_one_date_settles_the_order_of_day_and_month_for_the_column(read, times):
    assert [row[0] for row in rows(read(csv(time=times)))] == [-2 * DAY, -DAY]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/03/2026", "02/03/2026"], "line 2: time '01/03/2026' may have the day or the month"),
        (["13/03/2026", "03/14/2026"], "day first, unlike '03/14/2026' on line 3"),
        (["14/03/26 10:00"], "four-digit year"),
        (["46095.5"], "serial date"),
        (["20260314"], "not between 2000 and 2099"),
        (["20260314120000"], "not between 2000 and 2099"),
        (["inf"], "not between 2000 and 2099"),
        (["2026-02-30T00:00:00Z"], "not a time"),
        (["2026-03-14 25:00"], "not a time"),
        (["2026-03-14 10:00 CST"], "zone name"),
        (["14 Foo 2026"], "not a time"),
        ([START, ""], "line 3: time '' is not a time"),
    ],
)
def test_a_doubtful_time_is_refused(read, times, message):
    with refused(message):
        read(csv(time=times))


@pytest.mark.parametrize(
    ("heading", "cells", "expected"),
    [
        ("cpu", ["9m", "0.009", "9000000n", "9e-3", "0"], [0.009] * 4 + [0]),
        ("cpu", ["0,25", "1,250"], [0.25, 1.25]),
        ("cpu", ["1.250"], [1.25]),
        ("cpu", ["64000m", "32"], [64, 32]),
        ("cpu", ["40.5", "32"], [40.5, 32]),
        ("cpu (m)", ["250", "2000"], [0.25, 2]),
        ("cpu (cores)", ["64", "250m"], [64, 0.25]),
        ("memory", ["1.5Gi", "512 MiB", "1G", "5MB", "1e6"], [1.5 * GI, 512 * MI, 1e9, 5e6, 1e6]),
        ("memory", ["1,048,576", "524,288"], [MI, MI / 2]),
        ("memory", ["1.048.576", "524.288"], [MI, MI / 2]),
        ("memory", ["1\xa0048\xa0576,0", "524 288"], [MI, MI / 2]),
        ("memory", ["1,5Gi"], [1.5 * GI]),
        ("memory", ["0", "4096", "1Mi"], [0, 4096, MI]),
        ("Memory [MiB]", ["512", "1Gi"], [512 * MI, GI]),
        ("memory_mib", ["1,024.5", "2,048"], [1024.5 * MI, 2 * GI]),
    ],
)
def test_amounts_are_read_in_their_unit(read, heading, cells, expected):
    resource = "cpu" if heading.startswith("cpu") else "memory"
    (pod,) = pods(read(csv(**{resource: cells}).replace(resource, heading)))
    assert getattr(pod, resource).values.tolist() == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"memory": ["1Gi", "512m"]}, "line 3: memory '512m' is in thousandths of a byte…512Mi"),
        ({"memory": ["300", "512"]}, "line 3: memory '512' is under 64 KiB"),
        ({"memory": ["1Gi", "512"], "container": ["app", "proxy"]}, "'512' is under 64 KiB"),
        ({"memory": ["0.2", "0.4"]}, "memory '0.2' is under 64 KiB"),
        ({"memory": ["536870912Mi"]}, "over 64 TiB"),
        ({"memory": ["512mi"]}, "not an amount"),
        ({"memory": ["512", "1.024"]}, "'1.024' may be a fraction or thousands"),
        ({"memory_limit": ["1Gi", "512"]}, "memory_limit '512' is under 64 KiB"),
        ({"cpu": ["1,250"]}, "may be a fraction or thousands"),
        ({"cpu": ["0,5", "0.5"]}, "another decimal mark than '0.5' on line 3"),
        ({"cpu": ["1,2,3"]}, "not an amount"),
        ({"cpu": ["512Mi"]}, "not an amount"),
        ({"cpu": ["25%"]}, "is a percentage"),
        ({"cpu": ["#DIV/0!"]}, "not an amount"),
        ({"cpu": ["-1m"]}, "negative"),
        ({"cpu": ["inf"]}, "infinite"),
        ({"cpu": ["1m", "1e999"]}, "infinite"),
        ({"cpu": ["1025.5"]}, "over 1,024 cores"),
        ({"cpu": ["120", "250", "90"]}, "line 3: cpu '250' looks like millicores"),
        ({"cpu": ["250m", "100"]}, "'100' looks like millicores"),
        ({"cpu": ["250.5", "310.2"]}, "'310.2' looks like millicores"),
        ({"cpu_request": ["500"]}, "looks like millicores"),
        ({"cpu": [15.1 * at for at in [*range(20), *range(5)]]}, "keeps rising…export its rate"),
    ],
)
def test_a_doubtful_amount_is_refused(read, columns, message):
    with refused(message):
        read(csv(**columns))


@pytest.mark.parametrize("missing", ["", "NaN", "null", "N/A"])
def test_a_missing_sample_is_left_out_and_not_zero(read, missing):
    (pod,) = pods(read(csv(cpu=["1", "1", missing, "2"], memory=[missing, "1Mi", "1Mi", "1Mi"])))
    assert pod.cpu.values.tolist() == [1, 1, 2]
    assert pod.cpu.lengths.tolist() == [MINUTE] * 3
    assert (pod.memory.times // 1000).tolist() == minutes(1, 2, 3)


def test_a_rate_lasts_since_the_previous_sample_or_the_usual_step(read):
    times = [START + second for second in (0, 30, 62, 90, 120, 3600, 3630)]
    many, lone = pods(read(csv(time=[*times[::-1], START], pod=["a"] * 7 + ["b"])))
    assert (many.cpu.times // 1000).tolist() == times
    assert (many.cpu.lengths // 1000).tolist() == [30, 30, 32, 28, 30, 30, 30]
    assert lone.cpu.lengths.tolist() == [30_000]


def test_rows_for_one_pod_and_time_complete_each_other(read):
    recording = read(csv(time=START, cpu=["250m", "", "0.25"], memory=["", "1Gi", ""]))
    assert rows(recording) == [(0, 0.25, GI)]


def test_conflicting_rows_are_refused_with_both_lines(read):
    with refused("line 4: cpu '3' conflicts with '1' on line 2"):
        read(csv(time=minutes(0, 1, 0), cpu=[1, 2, 3]))
    with refused("add a pod column"):
        read(csv(time=START, pod=None, cpu=[1, 2]))


def test_names_that_look_like_numbers_or_nulls_stay_names(read):
    recording = read(csv(namespace="NA", workload=["007", "7"], container="null", pod="1e3"))
    assert [(key.workload.name, key.container) for key in recording.usage["NA"]] == [
        ("007", "null"),
        ("7", "null"),
    ]
    assert pods(recording)[0].pod == "1e3"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"container": ["app", ""]}, "line 3: container '' is empty"),
        ({"pod": ["a", ""]}, "line 3: pod '' is empty"),
        ({"namespace": ["\x1b[31mshop"]}, r"'\x1b[31mshop' is not a Kubernetes name"),
        ({"namespace": ["shop", "Shop"]}, "'Shop' differs only in case from 'shop' on line 2"),
        ({"workload": "sts/db", "kind": "Deployment"}, "disagrees with the row's kind"),
    ],
)
def test_a_doubtful_name_is_refused(read, columns, message):
    with refused(message):
        read(csv(**columns))


def test_the_kind_comes_from_its_column_or_the_workload_cell(read):
    recording = read(
        csv(
            workload=["a", "sts/b", "b", "cronjob.batch/c", "d", "Job/e"],
            kind=["", "", "statefulset", "CronJob", "Rollout", ""],
        )
    )
    assert {str(each.key): (each.api_version, each.target) for each in workloads(recording)} == {
        "Deployment/a": ("apps/v1", Target("apps/v1", "Deployment", "a")),
        "StatefulSet/b": ("apps/v1", Target("apps/v1", "StatefulSet", "b")),
        "CronJob/c": ("batch/v1", Target("batch/v1", "CronJob", "c")),
        "Rollout/d": (None, None),
        "Job/e": (None, None),
    }
    assert not any(each.settings_known for each in workloads(recording))


def test_the_latest_known_settings_are_current(read):
    content = csv(
        time=minutes(2, 0, 1, 1),
        pod=list("aaab"),
        cpu_request=["", "2", "500m", "250m"],
        memory_request="",
        cpu_limit="0",
        memory_limit=["1Gi", "2Gi", "2Gi", "2Gi"],
    )
    (workload,) = workloads(read(content))
    assert workload.settings_known
    assert workload.spec.containers[0].resources == Resources(Amounts(0.5), Amounts(None, GI))


def test_replicas_are_the_pods_that_report_at_the_end(read):
    lives = {
        ("api", "old"): range(29),
        ("api", "new"): [29],
        ("api", "staggered"): [at + 0.5 for at in range(29)],
        ("gone", "gone"): range(10),
    }
    found = [(*key, time) for key, life in lives.items() for time in minutes(*life)]
    workload, pod, time = map(list, zip(*found, strict=True))
    recording = read(csv(time=time, workload=workload, pod=pod))
    assert [each.replicas for each in workloads(recording)] == [2, 0]


@pytest.mark.parametrize("pod", [None, ""])
def test_without_pods_the_rows_are_one_pod_and_replicas_are_unknown(read, pod):
    recording = read(csv(pod=pod, cpu=["0.25", "1.5"], memory=["512Mi", "1Gi"]))
    assert rows(recording) == CLEAN_ROWS
    assert workloads(recording)[0].replicas is None
