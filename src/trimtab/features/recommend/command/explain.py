"""`trimtab explain`."""

from typing import Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, finish, read_settings


@command(
    ("Output", (flags.CONFIG,)),
    *(flags.CLUSTER, flags.SELECTION, flags.WINDOW, flags.BACKTEST, flags.RISK),
    flags.without(flags.SIZING, *flags.PRICES),
    *(flags.STORE, flags.CACHE),
)
@click.argument("workloads", nargs=-1, required=True, metavar="KIND/NAME...")
def explain(**given: Any) -> None:
    """Chart a workload's usage, and show how its figures came about. Changes nothing."""
    from trimtab.features.recommend.output import explain as page
    from trimtab.features.recommend.workflow.study import study

    options, _ = read_settings(given)
    with terminal.progress_bar("Reading history") as progress:
        result = study(options, progress)
    terminal.write(page.render(result, width=terminal.width(), color=terminal.colored()))
    finish(result.report.notes, complete=result.report.complete, notes_shown=True)
