"""Defines the command `diff`."""

import sys

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish
from trimtab.base.errors import InputError
from trimtab.features.diff.options import FORMATS, DiffOptions
from trimtab.features.diff.output import render


@command(DiffOptions, formats=FORMATS)
@click.argument("before", metavar="BEFORE.json", type=click.Path(readable=False))
@click.argument("after", metavar="AFTER.json", type=click.Path(readable=False))
def diff(options: DiffOptions, output: str, before: str, after: str) -> None:
    """Show what was saved between two JSON reports, and whether the risk held.

    Groups and prices are those of the later report, unless flags give others. One of the files may
    be -, the standard input.
    """
    from trimtab.features.diff import workflow

    if output == "html" and terminal.is_terminal(sys.stdout):
        raise InputError("-o html is for a browser; save it with `-o html > diff.html`")
    result = workflow.diff(before, after, options)
    terminal.write(render(result, output, width=terminal.width(), color=terminal.colored()))
    finish(result.notes, complete=result.complete, notes_shown=output == "table")
