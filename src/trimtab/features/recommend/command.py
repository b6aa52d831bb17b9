"""Defines the commands `recommend`, `explain`, `backtest` and `merge`."""

import gc
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish
from trimtab.base.errors import InputError
from trimtab.features.recommend.options import FORMATS, RecommendOptions, ReportOptions
from trimtab.features.recommend.output import render

if TYPE_CHECKING:
    from trimtab.features.recommend.model.report import Report

# A backtest compares every strategy, and replays only requests.
_NOT_REPLAYED = (
    *("strategy", "crane_config", "crane_setting"),
    *("limits", "allow_qos_change", "resize_heap"),
)


@command(RecommendOptions, formats=FORMATS)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def recommend(options: RecommendOptions, output: str) -> None:
    """Recommend CPU and memory requests for every container. Changes nothing."""
    _prepare_process(options)
    from trimtab.features.recommend.workflow import recommend as workflow

    _check_destination(output)
    if output == "html":
        return _write_page(options)
    with terminal.progress_bar("Reading history") as progress:
        report = workflow.recommend(options, progress)
    if output == "json" and options.shard:
        _write_for_a_log(report)
    else:
        _write(report, output)


@command(RecommendOptions, without=ReportOptions.declared)
@click.argument("workloads", nargs=-1, required=True, metavar="KIND/NAME...")
def explain(options: RecommendOptions) -> None:
    """Chart a workload's usage, and show how its figures came about. Changes nothing."""
    _prepare_process(options)
    from trimtab.features.recommend.output import explain as page
    from trimtab.features.recommend.workflow.study import study

    with terminal.progress_bar("Reading history") as progress:
        result = study(options, progress)
    terminal.write(page.render(result, width=terminal.width(), color=terminal.colored()))
    finish(result.report.notes, complete=result.report.complete, notes_shown=True)


@command(
    RecommendOptions,
    formats=("table", "wide", "json"),
    without=(*ReportOptions.declared, *_NOT_REPLAYED),
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def backtest(options: RecommendOptions, output: str) -> None:
    """Replay trimtab, vpa, krr and crane on your own history. Changes nothing."""
    _prepare_process(options)
    from trimtab.features.recommend.output import as_json
    from trimtab.features.recommend.output import backtest as table
    from trimtab.features.recommend.workflow import study

    with terminal.progress_bar("Replaying history") as progress:
        result = study.backtest(options, progress)
    if output == "json":
        terminal.write(as_json.render_backtest(result))
    else:
        width, color = terminal.width(), terminal.colored()
        terminal.write(table.render(result, width=width, color=color, wide=output == "wide"))
    finish(result.notes, complete=result.complete, notes_shown=output != "json")


@command(ReportOptions, formats=FORMATS, only=["group_by"])
@click.argument("reports", nargs=-1, metavar="FILE...", type=click.Path(readable=False))
def merge(options: ReportOptions, output: str, reports: Sequence[str]) -> None:
    """Join the JSON reports of shards, or of several clusters.

    A file may hold several reports, as the logs of a Job do, and - is the standard input.
    """
    from trimtab.features.recommend.workflow import recommend as workflow

    _check_destination(output)
    _write(workflow.merge(reports, options.group_by), output)


def _prepare_process(options: RecommendOptions) -> None:
    """Tunes the interpreter for one scan. The Python API leaves its caller's settings alone."""
    gc.set_threshold(500_000)  # so that the imports, which leave no garbage, trigger no collection
    if not (options.demo or options.from_file):
        # Half of this import loads the system's certificates, which needs no GIL.
        threading.Thread(target=import_module, args=["aiohttp"]).start()


def _check_destination(output: str) -> None:
    if output == "html" and terminal.is_terminal(sys.stdout):
        raise InputError("-o html is for a browser; save it with `-o html > report.html`")


def _write(report: "Report", output: str) -> None:
    terminal.write(render(report, output, width=terminal.width(), color=terminal.colored()))
    finish(report.notes, complete=report.complete, notes_shown=output in ("table", "wide"))


def _write_for_a_log(report: "Report") -> None:
    """Writes the warnings before the JSON report, so that a pod's log cannot mix the two."""
    from trimtab.features.recommend.output.as_json import render_for_a_log

    try:
        finish(report.notes, complete=report.complete, notes_shown=False)
    finally:
        terminal.write(render_for_a_log(report))


def _write_page(options: RecommendOptions) -> None:
    from trimtab.features.recommend.output.html import page
    from trimtab.features.recommend.workflow.study import study

    with terminal.progress_bar("Reading history") as progress:
        result = study(options, progress)
    terminal.write(page.render(result))
    finish(result.report.notes, complete=result.report.complete, notes_shown=False)
