"""`trimtab recommend`."""

from typing import TYPE_CHECKING, Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import check_destination, command, finish, read_settings
from trimtab.base.option_table import Options
from trimtab.base.output import FORMATS
from trimtab.features.recommend import output as reports

if TYPE_CHECKING:
    from trimtab.features.recommend.model.report import Report


@command(
    ("Output", (flags.output(FORMATS), flags.CONFIG)),
    *(
        flags.CLUSTER,
        ("Selection", (*flags.SELECTION[1], flags.SHARD)),
        flags.WINDOW,
        flags.RISK,
        flags.SIZING,
    ),
    ("Backtest, for -o html", flags.BACKTEST[1]),
    *(flags.STORE, flags.CACHE),
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def recommend(**given: Any) -> None:
    """Recommend CPU and memory requests for every container. Changes nothing."""
    from trimtab.features.recommend.workflow import recommend as workflow

    options, output = read_settings(given)
    check_destination(output)
    if output == "html":
        _write_page(options)
        return
    with terminal.progress_bar("Reading history") as progress:
        report = workflow.recommend(options, progress)
    if output == "json" and "shard" in options:
        _write_for_a_log(report)
        return
    terminal.write(reports.render(report, output, width=terminal.width(), color=terminal.colored()))
    finish(report.notes, complete=report.complete, notes_shown=output in ("table", "wide"))


def _write_for_a_log(report: "Report") -> None:
    """A pod's log mixes both streams, and warnings that came last could land inside the JSON."""
    try:
        finish(report.notes, complete=report.complete, notes_shown=False)
    finally:
        terminal.write(reports.render(report, "json"))


def _write_page(options: Options) -> None:
    from trimtab.features.recommend.output.html import page
    from trimtab.features.recommend.workflow.study import study

    with terminal.progress_bar("Reading history") as progress:
        result = study(options, progress)
    terminal.write(page.render(result))
    finish(result.report.notes, complete=result.report.complete, notes_shown=False)
