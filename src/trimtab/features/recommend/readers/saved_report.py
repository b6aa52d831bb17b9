"""A saved `recommend -o json`, which a person may have edited."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import MAXYEAR
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.features.recommend.logic.patches import changes
from trimtab.features.recommend.model.report import REPORT_VERSION, Member, Recommendation, Report
from trimtab.features.recommend.readers.saved_rows import check_keys, explain, read_row, row_name
from trimtab.sizing.model import Conversion

MAX_BYTES = 256 * 2**20  # about 100,000 containers
MAX_DEPTH = 32
MAX_REPORTS = 10_000  # in one file

_AGAIN = "save one with `trimtab recommend -o json > FILE`"
_STDIN = "on standard input"
# A message of ours, with the lines after it that are not JSON.
_MESSAGE = re.compile(r'^trimtab: .*(?:\n(?![{}]| +["{}\]0-9]).*)*', re.MULTILINE)
_HEADLESS = re.compile(r'(?:\A|^\}\r?\n) +["}\]]', re.MULTILINE)
# The end of a report, indented or on one line, that the start of another follows.
_BETWEEN_REPORTS = re.compile(r"^(?:\{.*)?\}[ \t\r]*\n\s*(?=\{)", re.MULTILINE)
_LARGEST = 2**64
_BARE_QUANTITY = re.compile(r":\s*([0-9.]+ ?[A-Za-z]{1,3})\s*,?\s*$")


def read_report(path: Path) -> Report:
    """Its rows are distinct, and no request that it changes is above its limit.

    Rows may have been deleted, and `totals`, `savings` and `status` are as they were saved.
    """
    content = _read(path)
    with _blaming(path):
        report = _report(_decode(content))
        if report.members or any(row.cluster is not None for row in report.containers):
            raise InputError("it is of several clusters; give the report of the one to change")
        return report


def read_reports(path: Path | None) -> Iterator[tuple[str, Report]]:
    """Each report in a file or on the standard input, with a name for messages."""
    content, label = _read(path), str(path or _STDIN)
    with _blaming(label):
        documents = _documents(content.decode(json.detect_encoding(content)))
    for number, document in enumerate(documents, 1):
        origin = f"{number} {'of ' * bool(path)}{label}" if len(documents) > 1 else label
        with _blaming(origin):
            yield f"report {origin}", _report(_decode(document))


def _documents(text: str) -> list[str]:
    """The reports in a log, without trimtab's messages."""
    if re.match(r"\[pod/|\d{4}-\d\d-\d\dT", text):
        raise InputError(
            "its lines have prefixes; use kubectl logs without --prefix or --timestamps"
        )
    if _HEADLESS.search(text):
        raise InputError(
            "a report in it lacks its start; give kubectl logs --tail=-1, or use more shards"
        )
    logged = _MESSAGE.findall(text)
    text = _MESSAGE.sub(lambda found: "\n" * found[0].count("\n"), text)
    if logged and not text.strip():
        raise InputError(f"it has no report, only the message {logged[-1].strip()[:300]!r}")
    starts = [0, *(match.end() for match in _BETWEEN_REPORTS.finditer(text))]
    if len(starts) > MAX_REPORTS:
        raise InputError(f"it holds over {MAX_REPORTS:,} reports; merge them in steps")
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _read(path: Path | None) -> bytes:
    origin = path or _STDIN
    try:
        with path.open("rb") if path else open(0, "rb", closefd=False) as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read report {origin}: {error.strerror}; check the path") from None
    if len(content) > MAX_BYTES:
        size = f"{MAX_BYTES // 2**20} MiB"
        raise InputError(f"report {origin}: it is over {size}; save a few namespaces with -n")
    return content


@contextmanager
def _blaming(origin: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError:  # in its bytes, or in half of a surrogate pair
        raise InputError(f"report {origin}: it is not UTF-8 text; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"report {origin}: {error}") from None


def _decode(content: bytes | str) -> Any:
    too_deep = InputError(f"it nests over {MAX_DEPTH} levels deep; {_AGAIN}")
    try:
        data = json.loads(
            content,
            object_pairs_hook=_mapping,
            parse_float=_number,
            parse_constant=_number,
            parse_int=_whole_number,
        )
    except json.JSONDecodeError as error:
        raise InputError(_syntax(error)) from None
    except RecursionError:
        raise too_deep from None
    level = [data]
    for _ in range(MAX_DEPTH):
        level = [child for each in level for child in _collections_in(each)]
    if level:
        raise too_deep
    return data


def _collections_in(value: Any) -> list[Any]:
    children = value.values() if isinstance(value, dict) else value if type(value) is list else ()
    return [child for child in children if isinstance(child, dict | list)]


class _Doubled(dict[str, Any]):
    """A mapping in which `doubled` is set twice. It is refused once its row is known."""

    doubled: str


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        for key, value in pairs:
            if counts[key] > 1 and value != mapping[key]:
                mapping = _Doubled(mapping)
                mapping.doubled = key
                break
    return mapping


def _number(text: str) -> float:
    if not abs(number := float(text)) < _LARGEST:
        raise InputError(f"{text[:40]} is not a usable number; correct it")
    return number


def _whole_number(text: str) -> int:
    _number(text)
    return int(text)


def _syntax(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    remark = after.startswith(("//", "/*", "#", "```"))
    if not before and not remark:
        return f"it is {'not JSON' if after.strip() else 'empty'}; {_AGAIN}"
    line = before[-80:].rpartition("\n")[2] + after[:80].partition("\n")[0]
    number = error.lineno
    if bare := _BARE_QUANTITY.search(line):
        fix = f'put the quantity in quotes, as in "{bare[1].replace(" ", "")}"'
    elif (before.endswith(",") and after.startswith(("]", "}"))) or "trailing comma" in error.msg:
        fix, number = "remove the comma after the last entry", before.count("\n") + 1
    elif remark:
        fix = "remove the comment or ``` line"
    elif after.startswith(("'", "\u201c", "\u201d", "\u2018")):
        fix = 'use plain " quotes'
    elif after.startswith("\xa0"):
        fix = "replace the no-break spaces with plain ones"
    elif not after:
        fix = f"it ends too early, so close its brackets or {_AGAIN}"
    else:
        fix = "check the commas, quotes and brackets there and on the line above"
    return f"line {number} is not valid JSON ({error.msg}); {fix}"


def _report(data: Any) -> Report:
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is int and version > REPORT_VERSION:
        raise InputError(f"it has version {version}, from a newer trimtab; upgrade trimtab")
    if isinstance(data, dict) and data.keys() & {"version", "containers"}:
        check_keys({**data, "containers": []} if "containers" in data else data, Report)
    if version != REPORT_VERSION or not isinstance(data.get("containers"), list):
        raise InputError(f'it lacks "version": {REPORT_VERSION} or a list "containers"; {_AGAIN}')
    if isinstance(data, _Doubled):
        raise InputError(f"{data.doubled[:80]!r} is set twice; keep one")
    try:
        report = msgspec.convert({**data, "containers": []}, Report)
    except msgspec.ValidationError as error:
        raise InputError(explain(error)) from None
    _check_heading(report)
    for member in report.members:
        _check_heading(member)
    rows = _distinct([read_row(row, index) for index, row in enumerate(data["containers"])])
    return structs.replace(report, containers=_with_needed_conversions(rows))


def _check_heading(report: Report | Member) -> None:
    start, end = report.window.start, report.window.end
    times = (start, *(report.window.seen or ()), end)
    in_order = all(each.tzinfo for each in times) and all(a <= b for a, b in pairwise(times))
    if not (in_order and 1 < end.year < MAXYEAR):
        raise InputError(f"its window has been changed, or lacks a time zone; {_AGAIN}")
    risks = [report.settings.get(key) for key in ("cpu_risk", "memory_risk")]
    if "horizon" in report.settings and not all(isinstance(each, int | float) for each in risks):
        raise InputError(f"its settings have been changed, which resizes nothing; {_AGAIN}")


def _distinct(rows: list[Recommendation]) -> list[Recommendation]:
    """An exact copy is dropped. Two rows that would write to one container are refused."""
    first: dict[object, int] = {}
    kept = []
    for index, row in enumerate(rows):
        keys: list[object] = [(*_workload(row), row.container)]
        if row.target:
            keys.append((row.cluster, row.namespace, row.target, row.container))
        earlier = min(first.setdefault(key, index) for key in keys)
        if earlier == index:
            kept.append(row)
        elif rows[earlier] != row:
            raise InputError(
                f"{row_name(structs.asdict(row), index)} is for the same container as row "
                f"{earlier + 1}, and differs from it; delete one"
            )
    return kept


def _with_needed_conversions(rows: list[Recommendation]) -> tuple[Recommendation, ...]:
    """An HPA is left alone once the edits have taken back every request that it scales on."""
    workloads = defaultdict(list)
    for row in rows:
        workloads[_workload(row)].append(row)

    def needed(conversion: Conversion, of: Recommendation) -> bool:
        return any(
            changes(row, "requests", conversion.resource)
            for row in workloads[_workload(of)]
            if conversion.container in (None, row.container) and row.role != "init"
        )

    return tuple(
        structs.replace(row, conversions=tuple(c for c in row.conversions if needed(c, row)))
        for row in rows
    )


def _workload(row: Recommendation) -> tuple[str | None, str, str, str]:
    return row.cluster, row.namespace, row.kind, row.workload
