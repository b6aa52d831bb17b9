"""Reading a few workloads gives what reading the whole file gives, and keeps little of the rest."""

import random

import numpy as np
import pytest

from trimtab.base.errors import InputError
from trimtab.usage.sources import files
from trimtab.usage.sources.files import read_usage

START = 1_773_446_400
HEADER = "time;namespace;workload;container;pod;cpu;memory_limit;memory"


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(files.csv_rows, "_BLOCK_BYTES", 1024)
    monkeypatch.setattr(files.raw, "BATCH_ROWS", 40)
    monkeypatch.setattr(files.rows, "_THIN_AT", 50)


def lines():
    """`api` has one sample, so it takes its step from the others. `old` ends early."""
    chance = random.Random(1)
    rows = [f"{START};shop;api;app;a;1.250;1Gi;500Mi"]
    for step in range(100):
        for name in ("old", "web") if step < 10 else ("web",):
            cpu, memory = chance.randrange(1, 9), chance.randrange(400, 600)
            rows.append(f"{START + 300 * step};shop;{name};app;a;{cpu};1Gi;{memory}Mi")
    return rows


def outcome(path, wanted):
    try:
        recording = read_usage(path, wanted=wanted)
    except InputError as error:
        return str(error)
    ((pod,),) = (pods for key, pods in recording.usage["shop"].items() if is_api("", key.workload))
    samples = [each.tolist() for each in (*pod.cpu, *pod.memory)]
    snapshot = recording.snapshot
    return recording.span, snapshot.notes, snapshot.namespaces[0].workloads[0], samples


def is_api(_, owner):
    return owner.name == "api"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("30000;shop;web;app;a;1;1Gi;500Mi\n", 1.25),
        ("30000;shop;web;app;a;0,5;1Gi;500Mi\n", 1250),  # which is too many cores
        ("30000;shop;web;app;a;oops;1Gi;500Mi\n", "line 113: cpu 'oops'"),
        ("30000;shop;web;app;a;90;1Gi;500Mi\n", "line 113: cpu '90' looks like millicores"),
        ("30000;shop;tiny;app;a;1;1Gi;500\n", "line 113: memory '500' is under 64 KiB"),
        ("15000;shop;web;app;a;9;1Gi;500Mi\n", "line 113: cpu '9' conflicts"),
        ("15001;shop;web;app;a;1;30Mi;500Mi\n", "line 113: memory_limit '30Mi' is far under"),
        ("30000;shop;web;app;a;1;1Gi;5000000", "line 113: memory '5000000' looks cut off"),
        ("9000000;shop;web;app;a;1;1Gi;500Mi\n", "after the rest of the file"),
    ],
)
def test_the_other_workloads_still_decide_figures_and_errors(tmp_path, ending, expected):
    offset, rest = ending.split(";", 1)
    path = tmp_path / "usage.csv"
    path.write_text("\n".join([HEADER, *lines(), f"{START + int(offset)};{rest}"]))
    selected = outcome(path, is_api)
    assert selected == outcome(path, lambda *_: True)
    if expected == 1.25:
        assert selected[3][1:3] == [[1.25], [300_000]]
        assert "shop/old" in selected[1][0].message
    else:
        assert ("line 2: cpu '1.250' is over" if expected == 1250 else expected) in selected


def test_few_rows_of_the_other_workloads_are_kept(tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text("\n".join([HEADER, *lines(), ""]))
    with files.opening.open_file(path) as raw:
        batches = files.shapes.read_shape(raw, None, "default").batches
        rows = files.rows.read_rows(files.rereading.Rereader(batches), is_api)
    assert np.diff(rows.bounds).max() <= 6
    assert [key.workload.name for key in read_usage(path, wanted=is_api).usage["shop"]] == ["api"]
