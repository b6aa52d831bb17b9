"""Reads and validates the saved JSON of `recommend` or `autoscale tune`, which may be edited."""

import functools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import MAXYEAR
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, inspect, structs

from trimtab.base.errors import InputError
from trimtab.base.grouping import group_by
from trimtab.base.notes import Note
from trimtab.base.resources import (
    MI,
    RESOURCES,
    SIDES,
    Amounts,
    Resource,
    Resources,
    Side,
    as_quantity,
    label,
    parse_amount,
)
from trimtab.base.text import decode_text
from trimtab.features.recommend.logic.patches import (
    REPLICA_FIELDS,
    changed_resources,
    changes,
    tuned_change,
    where_to_change,
)
from trimtab.features.recommend.model.report import (
    REPORT_VERSION,
    Cluster,
    Member,
    Recommendation,
    Report,
    Window,
    tuned_report,
)
from trimtab.features.recommend.readers.saved_tuning import TUNE_AGAIN, check_proposal
from trimtab.k8s.runtimes.substitution import only_resizes
from trimtab.sizing.model import Conversion

MAX_BYTES = 256 * 2**20  # about 90,000 containers, at 3 kB a row with its labels
MAX_DEPTH = 32
MAX_REPORTS = 10_000  # in one file

_AGAIN = "save one with `trimtab recommend -o json > FILE`"
_STDIN = "on standard input"
# Each pattern starts with plain text rather than ^, which makes a search many times as fast.
# A message that trimtab logged, with the lines after it that are not JSON.
_MESSAGE = re.compile(r'trimtab: (?<!.trimtab: ).*(?:\n(?![{}]| +["{}\]0-9]).*)*')
# The end of a report, and then a line from the middle of one.
_MISSING_START = re.compile(r'\n\}\r?\n +(?:["}\]]|\{"namespace")')
_BETWEEN_OBJECTS = re.compile(r"\}[ \t\r]*\n\s*(?=\{)")
_MAX_NUMBER = 2**64
_MAX_AMOUNT: dict[Resource, float] = {"cpu": 4096, "memory": 2**47}  # beyond any node
_EXAMPLES = {"cpu": '"250m", or 0.25 for cores', "memory": '"512Mi", or a number of bytes'}


def read_report(path: Path) -> Report:
    """Reads one cluster's report. It refuses conflicting rows and new requests above limits.

    Rows may have been deleted, so `totals`, `savings` and `status` are as they were saved.
    """
    text = _read(path)
    with _errors_from(path):
        data = _decode(text)
        report = (
            _tuning(data) if isinstance(data, dict) and "autoscalers" in data else _report(data)
        )
        if report.members or any(row.cluster is not None for row in report.containers):
            raise InputError("it is of several clusters; give the report of the one to change")
        return report


def read_reports(path: Path | None) -> Iterator[tuple[str, Report]]:
    """Yields (name for errors, report) for each report in a file, or in stdin if it is None."""
    text, label = _read(path), str(path or _STDIN)
    with _errors_from(label):
        documents = _documents(text)
    for number, document in enumerate(documents, 1):
        origin = f"{number} {'of ' * bool(path)}{label}" if len(documents) > 1 else label
        with _errors_from(origin):
            yield f"report {origin}", _report(_decode(document))


def _documents(text: str) -> list[str]:
    """Splits a pod's log into its reports, and drops the messages that trimtab logged."""
    if re.match(r"\[pod/|\d{4}-\d\d-\d\dT", text):
        raise InputError(
            "its lines have prefixes; use kubectl logs without --prefix or --timestamps"
        )
    if _MISSING_START.search(f"\n}}\n{text}"):
        raise InputError(
            "a report in it lacks its start; give kubectl logs --tail=-1, or use more shards"
        )
    logged = _MESSAGE.findall(text)
    text = _MESSAGE.sub(lambda found: "\n" * found[0].count("\n"), text)
    if logged and not text.strip():
        raise InputError(f"it has no report, only the message {logged[-1].strip()[:300]!r}")
    gaps = _BETWEEN_OBJECTS.finditer(text)
    starts = [0, *(gap.end() for gap in gaps if _ends_report(text, gap.start()))]
    if len(starts) > MAX_REPORTS:
        raise InputError(f"it holds over {MAX_REPORTS:,} reports; merge them in steps")
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _ends_report(text: str, brace: int) -> bool:
    """Tells whether the closing brace at this index is that of an indented or a one-line report."""
    line = text.rfind("\n", 0, brace) + 1
    return line == brace or text[line] == "{"


def _read(path: Path | None) -> str:
    origin = path or _STDIN
    try:
        with path.open("rb") if path else open(0, "rb", closefd=False) as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read report {origin}: {error.strerror}; check the path") from None
    if len(content) > MAX_BYTES:
        size = f"{MAX_BYTES // 2**20} MiB"
        raise InputError(f"report {origin}: it is over {size}; save a few namespaces with -n")
    return decode_text(content)


@contextmanager
def _errors_from(origin: object) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        cause = r"a \u escape in it is half of a surrogate pair"
        raise InputError(f"report {origin}: {cause}; {_AGAIN}") from None
    except InputError as error:
        raise InputError(f"report {origin}: {error}") from None


def _decode(text: str) -> Any:
    """Parses JSON with the standard library, which can report a key that is set twice."""
    too_deep = InputError(f"it nests over {MAX_DEPTH} levels deep; {_AGAIN}")
    try:
        data = json.loads(
            text,
            object_pairs_hook=_mapping,
            parse_float=_number,
            parse_constant=_number,
            parse_int=_whole_number,
        )
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise InputError(f"it is empty; {_AGAIN}") from None
        raise InputError(f"it is not JSON ({error}); correct it there, or {_AGAIN}") from None
    except RecursionError:
        raise too_deep from None
    level = [[data]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for each in level
            for child in (each.values() if isinstance(each, dict) else each)
            if type(child) in _COLLECTIONS
        ]
    if level:
        raise too_deep
    return data


class _WithDuplicateKey(dict[str, Any]):
    """A JSON object that sets a key twice. It is refused later, so the error can name its row."""

    duplicate_key: str


_COLLECTIONS = {dict, _WithDuplicateKey, list}


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        for key, value in pairs:
            if counts[key] > 1 and value != mapping[key]:
                mapping = _WithDuplicateKey(mapping)
                mapping.duplicate_key = key
                break
    return mapping


def _number(text: str) -> float:
    if not abs(number := float(text)) < _MAX_NUMBER:
        raise InputError(f"{text[:40]} is not a usable number; correct it")
    return number


def _whole_number(text: str) -> int:
    _number(text)
    return int(text)


def _version(data: Any) -> Any:
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is int and version > REPORT_VERSION:
        raise InputError(f"it has version {version}, from a newer trimtab; upgrade trimtab")
    return version


class _SavedTuning(Struct, kw_only=True):
    """The parts of the result of `autoscale tune` that `apply` needs."""

    cluster: Cluster
    window: Window
    complete: bool
    notes: tuple[Note, ...]
    autoscalers: list[Any]


def _tuning(data: dict[str, Any]) -> Report:
    if _version(data) != REPORT_VERSION or "time" in data:
        raise InputError(f"it is not a report of `recommend` or of `autoscale tune`; {TUNE_AGAIN}")
    _check_keys(data, _SavedTuning)
    try:
        saved = msgspec.convert(data, _SavedTuning)
    except msgspec.ValidationError as error:
        raise InputError(_describe_invalid(error)) from None
    rows, notes = [], list(saved.notes)
    for number, entry in enumerate(saved.autoscalers, 1):
        if not isinstance(entry, dict):
            raise InputError(f"entry {number} of `autoscalers` is not a {{...}} object; delete it")
        name = json.dumps("/".join(str(entry.get(k, "?"))[:253] for k in ("namespace", "name")))
        try:
            own = _proposal_rows(entry)
            if check_proposal(entry, own):
                rows += own
            else:
                why = " ".join(where_to_change(own)) or "Its rows have no conversion for the HPA."
                notes.append(Note("not-applied", f"HPA {name[1:-1]} and its workload stay. {why}"))
        except InputError as error:
            raise InputError(f"HPA {name[1:-1]}: {error}") from None
    complete = saved.complete and len(notes) == len(saved.notes)
    report = tuned_report(saved.cluster, saved.window, complete, notes, _distinct(rows))
    _check_heading(report)
    return report


class _SavedProposal(Struct):
    """The keys of one HPA's entry that are checked for typing mistakes."""

    current: Any
    proposed: Any
    containers: Any


def _proposal_rows(entry: dict[str, Any]) -> list[Recommendation]:
    _check_keys(entry, _SavedProposal)
    if isinstance(proposed := entry.get("proposed"), _WithDuplicateKey):
        raise InputError(f"'proposed.{proposed.duplicate_key[:80]}' is set twice; keep one")
    if not isinstance(rows := entry.get("containers"), list):
        raise InputError(f'it lacks a list "containers", as from an older trimtab; {TUNE_AGAIN}')
    return list(_with_needed_conversions([_read_row(row, at) for at, row in enumerate(rows)]))


def _report(data: Any) -> Report:
    version = _version(data)
    if isinstance(data, dict) and "autoscalers" in data:
        raise InputError(f"it is from `autoscale` or `autoscale tune`, not `recommend`; {_AGAIN}")
    if isinstance(data, dict) and data.keys() & {"version", "containers"}:
        _check_keys({**data, "containers": []} if "containers" in data else data, Report)
    if version != REPORT_VERSION or not isinstance(data.get("containers"), list):
        raise InputError(f'it lacks "version": {REPORT_VERSION} or a list "containers"; {_AGAIN}')
    if isinstance(data, _WithDuplicateKey):
        raise InputError(f"{data.duplicate_key[:80]!r} is set twice; keep one")
    try:
        report = msgspec.convert({**data, "containers": []}, Report)
    except msgspec.ValidationError as error:
        raise InputError(_describe_invalid(error)) from None
    _check_heading(report)
    for member in report.members:
        _check_heading(member)
    rows = _distinct([_read_row(row, index) for index, row in enumerate(data["containers"])])
    if tuned_change(rows):
        raise InputError(f"it has rows of `autoscale tune` without their proposal; {TUNE_AGAIN}")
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
    """Drops exact copies of a row, and refuses two different rows for one container."""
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
                f"{_row_name(structs.asdict(row), index)} is for the same container as row "
                f"{earlier + 1}, and differs from it; delete one"
            )
    return kept


def _with_needed_conversions(rows: list[Recommendation]) -> tuple[Recommendation, ...]:
    """Drops an HPA conversion if the user's edits reverted every request that it scales on."""
    workloads = group_by(rows, _workload)

    def needed(conversion: Conversion, of: Recommendation) -> bool:
        return conversion.previous is not None or any(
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


def _read_row(data: Any, index: int) -> Recommendation:
    try:
        if not isinstance(data, dict):
            raise InputError("it is not a {...} object; delete it")
        _check_keys(data, Recommendation)
        blank: dict[str, Any] = {"recommended": {}} if "recommended" in data else {}
        row = msgspec.convert(data | blank, Recommendation)
        row = structs.replace(row, recommended=_recommended(data, row))
        _check_limits(row)
        _check_heap(row)
        _check_conversions(row)
    except msgspec.ValidationError as error:
        raise InputError(f"{_row_name(data, index)}: {_describe_invalid(error)}") from None
    except InputError as error:
        raise InputError(f"{_row_name(data, index)}: {error}") from None
    return row


def _row_name(data: Any, index: int) -> str:
    keys = ("namespace", "workload", "container") if isinstance(data, dict) else ()
    name = "/".join(str(data.get(key, "?"))[:253] for key in keys)
    return f"row {index + 1}" + (f" ({json.dumps(name)[1:-1]})" if name else "")


def _describe_invalid(error: msgspec.ValidationError) -> str:
    cause = str(error)[:300].replace("`$.", "`")
    if cause.endswith("average_value`"):
        return f"{cause}; write a number of cores, like 0.25 for 250m"
    if cause.endswith("_replicas`"):
        return f"{cause}; write a whole number, without quotes"
    return f"{cause}; put it back as it was, and edit only `recommended`"


def _check_keys(data: dict[str, Any], schema: type[Struct], at: str = "") -> None:
    """Refuses duplicate and misspelt keys. Other unknown keys may be from a later release."""
    fields = _fields(schema)
    if type(data) is _WithDuplicateKey:
        raise InputError(f"{at + data.duplicate_key[:80]!r} is set twice; keep one")
    if not fields.known.issuperset(data):
        absent = tuple(name for name in fields.names if name not in data)
        for key in (key for key in data if key not in fields.known):
            if meant := _closest_key(key, absent, 0.6) or _closest_key(key, fields.names, 0.9):
                raise InputError(f"unknown key {at + key[:80]!r}; did you mean {meant!r}?")
    for key, inner in fields.nested:
        value = data.get(key)
        for each in value if type(value) is list else (value,):
            if isinstance(each, dict):
                _check_keys(each, inner, f"{at}{key}.")


@functools.lru_cache(maxsize=256)
def _closest_key(key: str, known: tuple[str, ...], cutoff: float) -> str | None:
    return next(iter(get_close_matches(key[:80].strip().lower(), known, 1, cutoff)), None)


class _StructFields(NamedTuple):
    names: tuple[str, ...]
    known: frozenset[str]  # the same names
    nested: tuple[tuple[str, type[Struct]], ...]  # the fields that hold structs


@functools.cache
def _fields(schema: type[Struct]) -> _StructFields:
    info = inspect.type_info(schema)
    assert isinstance(info, inspect.StructType)
    names = tuple(field.name for field in info.fields)
    nested = ((field.name, inner) for field in info.fields if (inner := _struct_in(field.type)))
    return _StructFields(names, frozenset(names), tuple(nested))


def _struct_in(info: inspect.Type) -> type[Struct] | None:
    if isinstance(info, inspect.UnionType):
        return _struct_in(info.types[0])
    if isinstance(info, inspect.VarTupleType):
        return _struct_in(info.item_type)
    return info.cls if isinstance(info, inspect.StructType) else None


def _recommended(data: dict[str, Any], row: Recommendation) -> Resources:
    given = data["recommended"]
    if not isinstance(given, dict):
        raise InputError("`recommended` has no figures; to leave a container alone, delete its row")
    for key in given:
        if key not in SIDES and _closest_key(key, (*SIDES, *RESOURCES), 0.6):
            raise InputError(f"`recommended` takes requests and limits, not {key[:80]!r}; move it")
    return Resources(
        *(_side(row, side, given.get(side, {}), data["current"].get(side, {})) for side in SIDES)
    )


def _side(row: Recommendation, side: Side, given: Any, current: dict[str, Any]) -> Amounts:
    if not isinstance(given, dict):
        raise InputError(f'recommended.{side} must be like {{"cpu": ..., "memory": ...}}; fix it')
    for key in given:
        # A later release that sizes another resource also says what it is now.
        if key not in RESOURCES and key not in current:
            raise InputError(f"recommended.{side} takes cpu and memory, not {key[:80]!r}; fix it")

    def figure(resource: Resource) -> float | None:
        try:
            return _figure(row, side, resource, given)
        except InputError as error:
            raise InputError(f"recommended.{side}.{resource} {error}") from None

    return Amounts.of(figure)


def _figure(
    row: Recommendation, side: Side, resource: Resource, given: dict[str, Any]
) -> float | None:
    now, value = row.current[side][resource], given.get(resource)
    if value is None:
        if now is None or (side == "limits" and resource in given):
            return None
        keep = f'write "{as_quantity(resource, now)}" to keep it'
        if side == "requests":
            raise InputError(f"is missing, and a request is never removed; {keep}")
        raise InputError(f"is missing; {keep}, or null to remove the limit")
    if type(value) in (int, float) and value == now:
        return now
    try:
        amount = parse_amount(resource, str(value).strip())
    except InputError:
        raise _refusal(value, f"not a quantity; write it like {_EXAMPLES[resource]}") from None
    if amount != now and (reason := _why_implausible(row, resource, value, amount)):
        raise _refusal(value, reason)
    # Float noise in a computed figure must not be rounded up.
    return round(value, 3) or amount if resource == "cpu" and type(value) is float else amount


def _refusal(value: Any, reason: str) -> InputError:
    return InputError(f"is {json.dumps(value)[:80]}, {reason}")


def _why_implausible(
    row: Recommendation, resource: Resource, value: Any, amount: float
) -> str | None:
    if amount <= 0:
        return f"which is not above zero; write it like {_EXAMPLES[resource]}"
    if resource == "memory" and amount < MI / 2:
        return f'which is only {amount:,.0f} in bytes; write it with its unit, like "512Mi"'
    if (
        resource == "cpu"
        and str(value).strip()[-1].isdigit()
        and _looks_like_millicores(row, value, amount)
    ):
        cores = f', or "{amount * 1000:.0f}m" if you do mean cores' * (amount <= _MAX_AMOUNT["cpu"])
        return f'which is {amount:g} cores; write "{amount:g}m" for millicores{cores}'
    if amount > _MAX_AMOUNT[resource]:
        return f"which is more than any node has; write it like {_EXAMPLES[resource]}"
    return None


def _looks_like_millicores(row: Recommendation, value: Any, amount: float) -> bool:
    """Tells whether a CPU figure is so far above the row's others that its "m" seems missing.

    trimtab writes cores as floats, so an integer is more suspect.
    """
    known = (row.current.requests.cpu, row.current.limits.cpu, row.estimate.cpu, row.usage.cpu_max)
    least, factor = (100, 10) if type(value) is float else (5, 2)
    return amount >= least and amount > factor * max(each or 0 for each in known)


def _check_conversions(row: Recommendation) -> None:
    for each in row.conversions:
        if each.target.kind not in REPLICA_FIELDS or not (each.previous or each.utilization):
            raise InputError("its `conversions` have lost their old target; put them back")


def _check_heap(row: Recommendation) -> None:
    """Refuses an edit to a row's heap flags, and a new memory limit that its heap cannot fit."""
    if not (heap := row.heap):
        return
    for each in heap.changes:
        place = each.location
        in_spec = place.field != "config-map" and place.index >= 0
        if not (in_spec and only_resizes(each.old, each.new, place.variable)):
            raise InputError("its `heap.changes` do more than resize a heap; put them back")
    limit, least = row.recommended.limits.memory, heap.least_limit
    lowered = limit and limit < (row.current.limits.memory or math.inf)
    if limit and least and (lowered or heap.changes) and limit < math.floor(least):
        raise InputError(
            f"the memory limit of {as_quantity('memory', limit)} is under what the heap plus "
            f'its overhead may need; write at least "{math.ceil(least / MI)}Mi"'
        )


def _check_limits(row: Recommendation) -> None:
    for resource in changed_resources(row):
        request, limit = (row.recommended[side][resource] for side in SIDES)
        if limit is None or (request is not None and request <= limit):
            continue
        name, top = label(resource), as_quantity(resource, limit)
        if request is None:
            raise InputError(f"the {name} limit of {top} would also be its request; set both")
        raise InputError(
            f"the {name} request of {as_quantity(resource, request)} is above its limit of "
            f"{top}; lower the request or raise the limit"
        )
