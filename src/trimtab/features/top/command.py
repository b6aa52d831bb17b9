"""Defines the command `trimtab top`."""

import os
import shutil
import sys
from typing import TYPE_CHECKING, Literal

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish
from trimtab.base.errors import InputError
from trimtab.features.top.options import TopOptions

if TYPE_CHECKING:
    from trimtab.features.top.model import Top

_KINDS: dict[str, Literal["nodes", "pods"]] = {
    **{"nodes": "nodes", "node": "nodes", "no": "nodes"},
    **{"pods": "pods", "pod": "pods", "po": "pods"},
}
_CLEAR = "\x1b[H\x1b[J"


@command(TopOptions, formats=("table", "json"))
@click.argument("kind", metavar="nodes|pods", shell_complete=lambda *_: ["nodes", "pods"])
@click.argument("names", nargs=-1, metavar="[NAME]...")
def top(options: TopOptions, output: str, kind: str) -> None:
    """Show what nodes or pods use now, beside their requests. Changes nothing."""
    from trimtab.base.output.as_json import dumps
    from trimtab.features.top import output as text
    from trimtab.features.top import workflow

    if kind.lower() not in _KINDS:
        raise InputError(f"{kind[:80]!r} cannot be shown; write `top nodes` or `top pods`")
    watch = options.watch
    redraws = watch and terminal.is_terminal(sys.stdout) and os.environ.get("TERM") != "dumb"

    def show(result: "Top") -> bool:
        if output == "json":
            terminal.write(dumps(result, one_line=watch))
        else:
            height = shutil.get_terminal_size().lines - 1 if redraws else None
            width, color = terminal.width(), terminal.colored()
            table = text.as_table(result, width=width, color=color, height=height)
            terminal.write(_CLEAR + table if redraws else table + "\n" * watch)
        return watch and terminal.has_reader()

    result = workflow.top(_KINDS[kind.lower()], options, show)
    finish(result.notes, complete=result.complete, notes_shown=output != "json")
