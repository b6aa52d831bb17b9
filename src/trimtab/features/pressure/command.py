"""Defines the command `trimtab pressure`."""

import sys
from typing import TYPE_CHECKING

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.pressure.options import PressureOptions

if TYPE_CHECKING:
    from trimtab.features.pressure.model import Pressure

_QUIET_SECONDS = 30  # between tables that say the same
_RATE_LIMITS = GuardOptions.declared.keys() - {"protect", "unprotect"}


@command(PressureOptions, formats=("table", "json"), without=_RATE_LIMITS)
def pressure(options: PressureOptions, output: str) -> None:
    """Relieve nodes whose image filesystem is nearly full.

    It evicts the fewest pods that fill the disk, or none if that would not help. With --watch it
    also taints the node meanwhile. Without --apply it changes nothing.
    """
    from trimtab.base.output.as_json import dumps
    from trimtab.base.output.layout import Terminal
    from trimtab.features.pressure.output import text
    from trimtab.features.pressure.workflow import running

    watch, screen = options.watch, Terminal(terminal.width(), terminal.colored())
    shown: Pressure | None = None

    def show(result: "Pressure") -> bool:
        nonlocal shown
        recent = shown and (result.time - shown.time).total_seconds() < _QUIET_SECONDS
        if output == "json":
            terminal.write(dumps(result, one_line=watch))
        elif not (shown and recent and text.change_key(shown) == text.change_key(result)):
            terminal.write(text.as_table(result, screen, watch=watch) + "\n" * watch)
            shown = result
        # With --apply it goes on even if nothing reads its output, which a service may discard.
        return watch and (
            options.apply or terminal.is_terminal(sys.stdout) or terminal.has_reader()
        )

    if result := running.pressure(options, show, terminal.warn):
        finish(result.notes, complete=result.complete, notes_shown=output != "json")
