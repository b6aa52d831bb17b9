"""Files open as people save, join and compress them, and those past a limit are refused."""

import gzip
import re

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.usage.sources.files.test_files import CLEAN, CLEAN_ROWS, HEADER, minutes, refused, rows
from trimtab.base.resources import GI, MI
from trimtab.usage.sources import files
from trimtab.usage.sources.files import read_usage

_, FIRST, SECOND = CLEAN.splitlines()
ONE, TWO = f"{HEADER}\n{FIRST}\n", f"{HEADER}\n{SECOND}\n"
OTHER_COLUMNS = "Memory;node;cpu;Time;namespace;workload;container;pod\n"
OTHER_COLUMNS += "1Gi;n;1.5;2026-03-14T00:01:00Z;shop;api;app;a\n"


def powershell(text):
    quoted = re.sub(r"[^,\n]+", r'"\g<0>"', text)
    whole = f"#TYPE System.Management.Automation.PSCustomObject\n{quoted}"
    return whole.replace("\n", "\r\n").encode("utf-16")


SAVED = {
    "powershell": powershell(CLEAN),
    "powershell, joined": powershell(ONE) + powershell(TWO),
    "powershell, gzip": gzip.compress(powershell(CLEAN)),
    "cp1252 in an ignored column": CLEAN.replace("\n", ",café\n").encode("cp1252"),
    "joined": ONE + TWO,
    "joined with BOMs": f"\ufeff{ONE}\ufeff{TWO}",
    "joined with no line break": ONE.strip() + TWO,
    "joined with a BOM and no line break": f"{ONE.strip()}\ufeff{OTHER_COLUMNS}",
    "joined with other columns": ONE + OTHER_COLUMNS,
    "joined with an empty export": f"{HEADER}\n{OTHER_COLUMNS}{ONE}{HEADER}",
    "joined with titles": f"Usage\n{ONE}Usage\n{TWO}",
    "joined with sep lines": f"sep=;\n{ONE}sep=;\n{TWO}".replace(",", ";"),
    "joined with a sep line and no line break": f"sep=,\n{ONE.strip()}sep=,\n{TWO}",
    "joined gzip": gzip.compress(ONE.encode()) + gzip.compress(OTHER_COLUMNS.encode()),
    "gzip with no suffix": gzip.compress(CLEAN.encode()),
    "a long header": "".join(
        line + "".join(f",{name}{at}" if name else "," for at in range(2000)) + "\n"
        for line, name in ((HEADER, "x" * 400), (FIRST, ""), (SECOND, ""))
    ),
    "a long ignored cell": f"{HEADER},note\n{FIRST},{'x' * 2**20}\n{SECOND},\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_encoded_or_joined(save, form):
    assert rows(read_usage(save(SAVED[form]))) == CLEAN_ROWS


@pytest.mark.parametrize("second", [TWO, OTHER_COLUMNS])
def test_lines_are_counted_across_joined_exports(save, second):
    with refused("line 4: cpu 'oops'"):
        read_usage(save(ONE + second.replace("1.5", "oops")))


def test_a_workload_named_time_is_no_header(save):
    assert rows(read_usage(save(CLEAN.replace("api", "time")))) == CLEAN_ROWS


def test_a_folder_of_parquet_parts_is_one_table(tmp_path):
    with refused("holds no Parquet files"):
        read_usage(tmp_path)
    for time, (_, cpu, memory) in zip(minutes(0, 1), CLEAN_ROWS, strict=True):
        folder = tmp_path / "namespace=shop" / f"minute={time}"
        folder.mkdir(parents=True)
        row = {"time": time, "workload": "api", "container": "app", "cpu": cpu, "memory": memory}
        row |= {"node": "a"} if memory == GI else {"memory": f"{memory // MI}Mi"}
        pyarrow.parquet.write_table(pa.Table.from_pylist([row]), folder / "part-0.snappy.parquet")
        (folder / ".part-0.snappy.parquet.crc").write_text("crc")
    (tmp_path / "_SUCCESS").touch()
    recording = read_usage(tmp_path)
    assert (list(recording.usage), rows(recording)) == (["shop"], CLEAN_ROWS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CLEAN.replace("1.5", "1" * 9_000_000), "line 3: …over 8 MiB"),
        (lambda: CLEAN.replace("pod", "p" * 9_000_000), "line 1: …over 8 MiB"),
        (lambda: CLEAN.replace("pod", "p" * 200_000), "line 1: a heading is over 128 KiB"),
        (lambda: CLEAN.replace("pod", "," * 60_000), "line 1: …over 50,000 columns"),
        (lambda: b"PK\x03\x04" + bytes(99), "is a ZIP archive or an Excel workbook"),
        (lambda: (CLEAN + "café\n").encode("cp1252"), "line 4: …has 1 cells"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(save, make, message):
    with refused(message):
        read_usage(save(make()))


def test_running_out_of_memory_is_explained(save, monkeypatch):
    def allocate(*_):
        return bytes(2**60)

    monkeypatch.setattr(files.timeline, "make_keys", allocate)
    with refused("not enough memory…split it"):
        read_usage(save(CLEAN))
