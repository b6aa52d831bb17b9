"""Which container of which pod each row is about."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trimtab.base.errors import InputError
from trimtab.base.series import Ints
from trimtab.k8s.workloads import Owner, plural_of
from trimtab.usage.sources.files.columns import (
    Cells,
    Column,
    Mask,
    Table,
    as_numpy,
    matches,
    reject,
)
from trimtab.usage.sources.files.header import NAMES

MAX_SERIES = 500_000

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,251}[A-Za-z0-9])?"
_PATTERNS = {"workload": f"(?:{_NAME}/)?{_NAME}", "kind": f"(?:{_NAME})?"}
_SHORT_KINDS = {
    **{"Deployment": "deploy", "StatefulSet": "sts", "DaemonSet": "ds", "ReplicaSet": "rs"},
    **{"CronJob": "cj", "Job": "job", "Pod": "po"},
}
_KINDS = {
    spelling: kind
    for kind, short in _SHORT_KINDS.items()
    for spelling in (short, kind.lower(), plural_of(kind))
}


class Series(NamedTuple):
    """One container of one pod."""

    namespace: str
    workload: Owner
    container: str
    pod: str  # empty where the file names no pods


def read_series(table: Table) -> tuple[list[Series], Ints]:
    """The file's series in order, and each row's index among them."""
    columns = {name: table[name] for name in NAMES if name in table}
    if "pod" in columns and columns["pod"].find(".+") is None:
        del columns["pod"]
    for column in columns.values():
        _check_names(column)
    groups, rows = _group_rows(list(columns.values()))
    cells = {name: _cells_at(column, rows) for name, column in columns.items()}
    blank = [""] * len(rows)
    owners = [
        _owner(table["workload"], row, workload, kind)
        for row, workload, kind in zip(
            rows.tolist(), cells["workload"], cells.get("kind", blank), strict=True
        )
    ]
    cells["workload"] = [owner.name for owner in owners]
    cells["kind"] = [owner.kind for owner in owners]
    for name, names in cells.items():
        _check_case(columns.get(name, table["workload"]), rows, names)
    found = list(
        map(Series, cells["namespace"], owners, cells["container"], cells.get("pod", blank))
    )
    index = {each: at for at, each in enumerate(sorted(set(found)))}
    return list(index), np.array([index[each] for each in found])[groups]


def _check_names(column: Column) -> None:
    def check(cells: Cells) -> Mask:
        valid = matches(cells, _PATTERNS.get(column.heading.name, _NAME))
        reject(~valid & matches(cells, ""), "is empty; fill it in or remove the row")
        reject(~valid, "is not a Kubernetes name; use only a-z and 0-9, with - or . between them")
        return valid

    column.parse(check)


def _group_rows(columns: list[Column]) -> tuple[Ints, Ints]:
    """A number for each row that rows with the same cells share, and each number's first row."""
    groups = np.zeros(len(columns[0].cells), np.int64)
    for column in columns:
        names = column.cells.combine_chunks()
        pairs = pa.array(groups * len(names.dictionary) + as_numpy(names.indices))
        groups = as_numpy(pairs.dictionary_encode().indices).astype(np.int64)
        if groups.max() >= MAX_SERIES:
            raise InputError(
                f"{column.file} has over {MAX_SERIES:,} containers, counting each pod's; "
                "split it by namespace"
            )
    # The numbers were given out in order of first appearance.
    return groups, np.searchsorted(np.maximum.accumulate(groups), np.arange(groups.max() + 1))


def _cells_at(column: Column, rows: Ints) -> list[str]:
    return list(column.cells.take(rows).cast(pa.string()).to_pylist())


def _kind(text: str) -> str:
    return _KINDS.get(re.sub(r"\.(apps|batch)$", "", text.lower()), text)


def _owner(column: Column, row: int, workload: str, kind: str) -> Owner:
    prefix, _, name = workload.rpartition("/")
    if prefix and kind and _kind(prefix).lower() != _kind(kind).lower():
        raise column.error(row, f"disagrees with the row's kind, {kind!r}; correct one of them")
    return Owner(_kind(kind or prefix or "Deployment"), name)


def _check_case(column: Column, rows: Ints, names: list[str]) -> None:
    """Two spellings of one name would split its history."""
    seen: dict[str, int] = {}
    for at, name in enumerate(names):
        first = seen.setdefault(name.lower(), at)
        if names[first] != name:
            other = column.cite(rows[first])
            raise column.error(rows[at], f"differs only in case from {other}; spell them alike")
