"""`trimtab backtest`."""

from typing import Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, finish, read_settings

_FORMATS = ("table", "wide", "json")
# It compares every strategy, and replays requests only.
_UNUSED = {"strategy", "crane_config", "crane_setting", "limits", "allow_qos_change"}
_SIZING = flags.without(flags.SIZING, *_UNUSED, *flags.PRICES)


@command(
    ("Output", (flags.output(_FORMATS), flags.CONFIG)),
    *(flags.CLUSTER, flags.SELECTION, flags.WINDOW, flags.BACKTEST, flags.RISK, _SIZING),
    *(flags.STORE, flags.CACHE),
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def backtest(**given: Any) -> None:
    """Replay trimtab, vpa, krr and crane on your own history. Changes nothing."""
    from trimtab.features.recommend.output import as_json
    from trimtab.features.recommend.output import backtest as table
    from trimtab.features.recommend.workflow import study

    options, output = read_settings(given)
    with terminal.progress_bar("Replaying history") as progress:
        result = study.backtest(options, progress)
    if output == "json":
        terminal.write(as_json.render_backtest(result))
    else:  # also where the config file has a format that only `recommend` knows
        width, color = terminal.width(), terminal.colored()
        terminal.write(table.render(result, width=width, color=color, wide=output == "wide"))
    finish(result.notes, complete=result.complete, notes_shown=output != "json")
