"""`trimtab merge`."""

from typing import Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import check_destination, command, finish, read_settings
from trimtab.base.output import FORMATS
from trimtab.features.recommend import output as reports


@command(("Output", (flags.output(FORMATS), flags.CONFIG)))
@click.argument("reports", nargs=-1, metavar="FILE...", type=click.Path(readable=False))
def merge(**given: Any) -> None:
    """Join the JSON reports of shards, or of several clusters.

    A file may hold several reports, as the logs of a Job do, and - is the standard input.
    """
    from trimtab.features.recommend.workflow import merge as workflow

    files = given.pop("reports")
    _, output = read_settings(given)
    check_destination(output)
    report = workflow.merge(files)
    terminal.write(reports.render(report, output, width=terminal.width(), color=terminal.colored()))
    finish(report.notes, complete=report.complete, notes_shown=output in ("table", "wide"))
