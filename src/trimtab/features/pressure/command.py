"""`trimtab pressure`."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, finish, read_settings
from trimtab.base.cli.flags import GUARD, Flag
from trimtab.base.option_table import LIVE_DEFAULTS
from trimtab.features.pressure.options import DEFAULTS

if TYPE_CHECKING:
    from trimtab.features.pressure.model import Pressure

_QUIET_SECONDS = 30  # between tables that say the same


_flag = partial(Flag, defaults={**LIVE_DEFAULTS, **DEFAULTS})

_RUN = (
    # No Flag, so that no variable or config file turns a look into an eviction.
    click.Option(
        ["--apply"], is_flag=True, help="Taint and evict. Without it, only show the plan."
    ),
    Flag("-w --watch", None, "Go on until interrupted, and serve metrics."),
    _flag("--refresh", "DURATION", "Between readings."),
    _flag("--metrics-address", "ADDRESS", "HOST:PORT, or off."),
    Flag("--node", "NAME", "Only this node. Repeatable.", many=True),
    *(flags.output(("table", "json")), flags.CONFIG),
)
_PRESSURE = (
    Flag("--qos-config", "FILE", "An AdminQoSConfiguration. Its fields override the flags."),
    _flag("--min-free", "AMOUNT", "Less is pressure: 10%, 50Gi, or 0% for never."),
    _flag("--min-inodes-free", "AMOUNT", "The same for inodes."),
    Flag("--min-disk", "QUANTITY", "A smaller filesystem is never under pressure."),
    _flag("--max-age", "DURATION", "Older figures are not acted on."),
    _flag("--hold", "DURATION", "How long the taint outlasts the pressure."),
    _flag("--max-tainted", "PERCENT", "Of the cluster's nodes, but at least one."),
)
_VICTIMS = (
    Flag("--min-pod-use", "AMOUNT", "Spare pods that use fewer bytes."),
    Flag("--min-pod-inodes", "AMOUNT", "The same for inodes."),
    Flag("--reclaimed-use", "AMOUNT", "Reclaimed pods that use more bytes go first."),
    Flag("--reclaimed-inodes", "AMOUNT", "The same for inodes."),
    _flag("--top", "N", "The most to evict from a node at once."),
    Flag("--grace-period", "DURATION", "For victims to stop in. Default: each pod's own."),
    Flag("--skip-label", "KEY", "Spare pods with this label. Repeatable.", many=True),
    Flag("--skip-annotation", "KEY", "The same for an annotation.", many=True),
    *(each for each in GUARD[1] if each.name in ("protect", "unprotect")),
)


@command(
    *(("Run", _RUN), ("Pressure", _PRESSURE), ("Victims", _VICTIMS)),
    flags.without(flags.CLUSTER, "namespace", "all_namespaces"),
    flags.without(flags.SOURCE, "source"),
)
def pressure(apply: bool, **given: Any) -> None:
    """Relieve nodes whose image filesystem is nearly full.

    It taints the node, and evicts the fewest pods that free enough, or nobody where that would not
    help. Without --apply it changes nothing.
    """
    from trimtab.base.output.as_json import dumps
    from trimtab.base.output.layout import Terminal
    from trimtab.features.pressure.output import text
    from trimtab.features.pressure.workflow import running

    options, output = read_settings(given)
    watch, screen = bool(options.get("watch")), Terminal(terminal.width(), terminal.colored())
    shown: Pressure | None = None

    def show(result: "Pressure") -> bool:
        nonlocal shown
        recent = shown and (result.time - shown.time).total_seconds() < _QUIET_SECONDS
        if output == "json":
            terminal.write(dumps(result, one_line=watch))
        elif not (shown and recent and text.gist(shown) == text.gist(result)):
            terminal.write(text.as_table(result, screen, watch=watch) + "\n" * watch)
            shown = result
        # One that acts goes on unread, since a service's output may well be discarded.
        return watch and (apply or terminal.is_terminal(sys.stdout) or terminal.has_reader())

    if result := running.pressure(options, show, terminal.warn, apply=apply):
        finish(result.notes, complete=result.complete, notes_shown=output != "json")
