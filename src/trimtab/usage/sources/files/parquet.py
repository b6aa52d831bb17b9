"""Reads a Parquet file, or a folder of them as Spark and Hive write it, as one raw table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from trimtab.base.errors import InputError
from trimtab.usage.sources.files import raw
from trimtab.usage.sources.files.raw import Blocks, JoinedHeadings, RawTable

_BUFFER_BYTES = 2**17
_BATCH_CELLS = 2**20
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

# By file: the cells that its folders' names give, as `namespace=shop` does.
Parts = dict[Path, dict[str, str]]


def parquet_parts(folder: Path) -> Parts:
    """Lists a folder's data files, without markers and checksums such as `_SUCCESS`."""
    parts: Parts = {}
    for file in sorted(folder.rglob("*")):
        names = file.relative_to(folder).parts
        if not file.is_file() or any(name.startswith(("_", ".")) for name in names):
            continue
        with file.open("rb") as stream:
            is_parquet = stream.read(4) == b"PAR1"
        if is_parquet or file.suffix.lower() == ".parquet":
            pairs = (unquote(name).split("=", 1) for name in names[:-1] if "=" in name)
            parts[file] = {key: "" if value == _HIVE_NULL else value for key, value in pairs}
        elif ".csv" in file.name.lower():
            raise InputError(f"{folder} is a folder with CSV files; give each with its own --from")
    if not parts:
        raise InputError(f"the folder {folder} holds no Parquet files; give the path of a file")
    return parts


def parquet_table(path: Path, parts: Parts) -> RawTable:
    """Joins Parquet files. Rows are numbered through all of them, in the order of their names."""
    headings, positions, rows = JoinedHeadings(), {}, 0
    for part, partitions in parts.items():
        with raw.explaining_errors(part if path.is_dir() else path), _open(part) as file:
            rows += file.metadata.num_rows
            names = file.schema_arrow.names
        raw.check_size(path, 0, rows)
        names += [name for name in partitions if name not in names]
        positions[part] = {key: names[at] for key, at in headings.add(names, str(path)).items()}

    def blocks(wanted: Sequence[int]) -> Blocks:
        first, size = 1, min(raw.BATCH_ROWS, _BATCH_CELLS // max(1, len(wanted)))
        for part, partitions in parts.items():
            names = [positions[part].get(each, "") for each in wanted]
            with raw.explaining_errors(part if path.is_dir() else path), _open(part) as file:
                stored = set(file.schema_arrow.names).intersection(names)
                for batch in file.iter_batches(size, columns=list(stored), use_threads=False):
                    columns = [
                        batch.column(name)
                        if name in stored
                        else pa.repeat(partitions.get(name, ""), len(batch))
                        for name in names
                    ]
                    yield columns, np.arange(first, first + len(batch))
                    first += len(batch)

    return RawTable(path, headings.texts, str(path), "row", blocks)


def _open(part: Path) -> Any:
    from pyarrow.parquet import ParquetFile  # takes 18 MB, which a CSV file can do without

    return ParquetFile(pa.OSFile(os.fsencode(part)), buffer_size=_BUFFER_BYTES, pre_buffer=False)
