"""Renders any result with its command's own output, and a usage series, which has no command."""

import msgspec

from trimtab.base.errors import InputError
from trimtab.base.output.as_json import dumps
from trimtab.base.output.layout import Terminal, join_sections
from trimtab.base.output.text import printable
from trimtab.base.resources import Resource, describe
from trimtab.features.autoscale import output as autoscale_output
from trimtab.features.diff.model import Diff
from trimtab.features.diff.output import render as render_diff
from trimtab.features.gate import output as gate_output
from trimtab.features.gate.model import GateSummary
from trimtab.features.recommend import output as recommend_output
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.model.study import Backtest
from trimtab.notebook.model import UsageSeries, UsageStep
from trimtab.notebook.results import Result, check_result

_WIDTH = 80


def render(result: Result, format: str) -> str:
    check_result(result)
    if isinstance(result, Report):
        return recommend_output.render(result, format)
    if isinstance(result, Backtest):
        return _backtest(result, format)
    if isinstance(result, Diff):
        return render_diff(result, format)
    if isinstance(result, UsageSeries):
        return _series(result, format)
    if isinstance(result, GateSummary):
        _check_format(format, gate_output.FORMATS)
        return gate_output.render(result, format)
    return autoscale_output.render(result, format)


def _check_format(format: str, formats: tuple[str, ...]) -> None:
    if format not in formats:
        raise InputError(f"{format!r} is not an output format; use one of {', '.join(formats)}")


def _backtest(result: Backtest, format: str) -> str:
    from trimtab.features.recommend.output import as_json, backtest

    _check_format(format, ("table", "wide", "json"))
    if format == "json":
        return as_json.render_backtest(result)
    return backtest.render(result, width=_WIDTH, color=False, wide=format == "wide")


def _series(series: UsageSeries, format: str) -> str:
    _check_format(format, ("table", "json"))
    if format == "json":
        fields = msgspec.structs.asdict(series).items()
        heading = {name: value for name, value in fields if name not in UsageStep.__struct_fields__}
        heading["cluster"] = msgspec.structs.replace(
            series.cluster, name=printable(series.cluster.name)
        )
        return dumps(heading | {"steps": series.steps()})

    def amount(resource: Resource, value: float | None) -> str:
        return "-" if value is None else describe(resource, value)

    rows = [
        (
            f"{step.time:%Y-%m-%d %H:%M}",
            amount("cpu", step.cpu),
            amount("cpu", step.cpu_total),
            str(step.pods or "-"),
            amount("memory", step.memory),
        )
        for step in series.steps()
    ]
    terminal = Terminal(_WIDTH, color=False)
    table = terminal.table([("TIME (UTC)", "CPU", "CPU TOTAL", "PODS", "MEMORY"), *rows])
    return join_sections([table, terminal.notes(series.notes)])
