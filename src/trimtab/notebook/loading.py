"""Reads the JSON that any command saved, as the type that the command's function returns."""

import os
from pathlib import Path
from typing import Any

import msgspec

from trimtab.base.documents import read_file
from trimtab.base.errors import InputError
from trimtab.base.text import decode_text
from trimtab.base.values import as_path
from trimtab.features.autoscale.model import AutoscaleReport, TuneReport
from trimtab.features.diff.model import Diff
from trimtab.features.gate.model import GateSummary
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.model.study import Backtest
from trimtab.features.recommend.readers.saved_report import MAX_BYTES, read_reports
from trimtab.notebook.results import SavedResult

# The keys by which each type's JSON is known. All else is read as a report of `recommend`.
_KEYS: dict[type[SavedResult], set[str]] = {
    AutoscaleReport: {"autoscalers", "time"},
    TuneReport: {"autoscalers", "window"},
    Diff: {"saved", "window_before"},
    GateSummary: {"containers", "verdict"},
    Backtest: {"comparisons", "window"},
}


def report_or_path(given: object) -> Report | Path:
    """Checks an argument of `trimtab.diff`, which compares only the reports of `recommend`."""
    return given if isinstance(given, Report) else _path(given, "a Report, or the path of its JSON")


def _path(given: object, wanted: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"a {type(given).__name__} cannot be read here; give {wanted}")
    return as_path(os.fsdecode(given))


def load(given: object) -> SavedResult:
    path = _path(given, "the path of a JSON file")
    text = decode_text(read_file(path, f"report {path}", MAX_BYTES))
    try:
        keys = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return _report(path)  # whose reader accepts a pod's log, and explains what else is wrong
    for result_type, known_by in _KEYS.items():
        if known_by <= keys.keys():
            return _decode(path, text, result_type, keys.get("version"))
    return _report(path)


def _report(path: Path) -> Report:
    reports = [report for _, report in read_reports(path)]
    if len(reports) > 1:
        raise InputError(f"{path} holds {len(reports):,} reports; join them with `trimtab merge`")
    return reports[0]


def _decode(
    path: Path, text: str, result_type: type[SavedResult], version: msgspec.Raw | None
) -> SavedResult:
    defaults: dict[str, Any] = {f.name: f.default for f in msgspec.structs.fields(result_type)}
    try:
        if version and msgspec.json.decode(version, type=int) > defaults["version"]:
            raise InputError(f"report {path}: it is from a newer trimtab; upgrade trimtab")
        return msgspec.json.decode(text, type=result_type)
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error)[:300]
        raise InputError(f"report {path}: {cause}; save it again with `-o json`") from None
