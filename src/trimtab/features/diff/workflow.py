"""Reads two reports, and compares them."""

from os import PathLike
from pathlib import Path

from trimtab.base.errors import InputError
from trimtab.base.money import one_currency
from trimtab.base.resources import Amounts
from trimtab.features.diff.logic.comparison import compare
from trimtab.features.diff.model import Diff
from trimtab.features.diff.options import DiffOptions
from trimtab.features.recommend.logic.merging import ReportPart
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.readers.saved_report import read_reports

ReportOrPath = Report | str | PathLike[str]


def diff(before: ReportOrPath, after: ReportOrPath, options: DiffOptions) -> Diff:
    """Compares two reports, each given as a Report or a path. The path - is the standard input."""
    if before == after == "-":
        raise InputError("only one report can come from the standard input; save the other")
    cpu, memory = options.cpu_price, options.memory_price
    if (cpu is None) != (memory is None):
        raise InputError("money takes both --cpu-price and --memory-price; either may be 0")
    stated = {"--cpu-price": cpu and cpu.currency, "--memory-price": memory and memory.currency}
    currency = one_currency({**stated, "--currency": options.currency})
    return compare(
        _load(before, "the first report"),
        _load(after, "the second report"),
        group_by=options.group_by,
        prices=Amounts(cpu.hourly, memory.hourly) if cpu and memory else None,
        currency=currency,
    )


def _load(given: ReportOrPath, origin: str) -> ReportPart:
    if isinstance(given, Report):
        return ReportPart(origin, given)
    first, *others = read_reports(None if given == "-" else Path(given))
    if others:
        raise InputError(
            f"{given} holds {len(others) + 1:,} reports; join them with `trimtab merge -o json`"
        )
    return ReportPart(*first)
