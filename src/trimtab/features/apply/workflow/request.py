"""What `apply` is asked to do: its options, and the report that they select."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.option_table import Options
from trimtab.base.resources import RESOURCES
from trimtab.base.times import DAY, to_millis
from trimtab.base.values import Values, as_duration
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.guard.options import take_rules
from trimtab.features.apply.logic.plans import Mode, Terms
from trimtab.features.apply.options import DEFAULTS, MODES, ApplyOptions
from trimtab.features.recommend.logic.subjects import parse_workload, spells
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.features.recommend.readers.saved_report import read_report
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.workloads import Owner, Requirement


@dataclass(frozen=True)
class Order:
    report: Report
    terms: Terms
    observe: int
    rules: Rules
    labels: tuple[Requirement, ...]  # for a saved report's workloads to match
    kubeconfig: Path | None
    context: str | None
    files: Path | None


class _Values(Values):
    known: ClassVar[type] = ApplyOptions
    defaults: ClassVar[Mapping[str, object]] = DEFAULTS
    page = "apply"


def read_order(
    options: Mapping[str, Any], progress: Callable[[float], None], *, everywhere: bool
) -> Order:
    """`everywhere` is -A."""
    rest = dict(options)
    rules = take_rules(rest)
    own = _Values({key: rest.pop(key, None) for key in ApplyOptions.__annotations__})
    mode, observe = own.one("mode", _as_mode), own.one("observe", _as_observe)
    saved, files, values = own.path("report"), own.path("files"), Values(rest)
    namespaces, names = values.namespaces(), values.each("workloads", parse_workload)
    offline = values.on("demo") or values.path("from_file")
    if offline and not (files or saved):
        raise InputError("--demo and --from describe no cluster to change; add --files DIR")
    if not (namespaces or everywhere or names or saved or offline):
        raise InputError("say what to change: -n NAMESPACE, -A, KIND/NAME or --report FILE")
    labels = values.optional("selector", parse_selector) or ()
    if saved and files and labels:
        raise InputError("a report has no labels for --selector to match; name the workloads")
    if saved:
        report = _selected(read_report(saved), namespaces, names)
    else:
        from trimtab.features.recommend.workflow.recommend import (
            recommend,  # slow, and idle with a saved report
        )

        report, labels = recommend(cast(Options, rest), progress), ()
    if not (namespaces or everywhere):
        _check_unambiguous(report, names)
    return Order(
        report,
        _terms(report, mode, saved=saved is not None),
        observe,
        rules,
        labels,
        values.path("kubeconfig"),
        values.text("context"),
        files,
    )


def _as_mode(text: str) -> Mode:
    if (mode := text.strip().lower()) not in MODES:
        raise InputError(f"{text[:80]!r} is not one of {', '.join(MODES)}")
    return cast(Mode, mode)


def _as_observe(text: str) -> int:
    if (duration := as_duration(text)) > DAY:
        raise InputError("it is over a day; give a shorter time")
    return duration


def _terms(report: Report, mode: Mode, *, saved: bool) -> Terms:
    sized, share = report.settings.get("resource"), report.settings.get("min_change")
    return Terms(
        mode,
        to_millis(report.window.end) if saved else None,
        tuple(each for each in RESOURCES if isinstance(sized, list) and each in sized),
        share if isinstance(share, float) else 0,
    )


def _is_named(row: Recommendation, name: Owner) -> bool:
    keys = [(row.kind, row.workload), *([(row.target.kind, row.target.name)] if row.target else ())]
    return any(spells(name, Owner(*key)) for key in keys)


def _selected(report: Report, namespaces: list[str], names: list[Owner]) -> Report:
    rows = [row for row in report.containers if not namespaces or row.namespace in namespaces]
    if absent := sorted(set(namespaces) - {row.namespace for row in rows}):
        raise InputError(f"the report has nothing in {some_of(absent)}; check -n")
    for name in names:
        if not any(_is_named(row, name) for row in rows):
            raise InputError(f"the report has no {name}; check its kind, name and namespace")
    rows = [row for row in rows if not names or any(_is_named(row, name) for name in names)]
    return structs.replace(report, containers=tuple(rows))


def _check_unambiguous(report: Report, names: list[Owner]) -> None:
    """One name must not reach staging and production alike."""
    for name in names:
        places = sorted({row.namespace for row in report.containers if _is_named(row, name)})
        if len(places) > 1:
            raise InputError(f"there is a {name} in {some_of(places)}; choose with -n, or give -A")
