"""`trimtab autoscale` and `trimtab autoscale tune`."""

from functools import partial
from typing import Any, cast

import click

from trimtab.base.cli import commands as base
from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, finish, read_settings
from trimtab.features.autoscale.options import DEFAULTS, SOURCES, AutoscaleOptions

_flag = partial(flags.Flag, defaults=DEFAULTS)


def _only(group: flags.Group, *names: str) -> list[click.Option]:
    return [option for option in group[1] if option.name in names]


_SOURCE = _flag("--source", "SOURCE", "Where to read usage.")
_SOURCE.type = click.Choice(SOURCES, case_sensitive=False)
_OUTPUT: flags.Group = ("Output", (flags.output(("table", "wide", "json", "yaml")), flags.CONFIG))
_USAGE: flags.Group = (
    "Usage",
    (
        flags.Flag("-l --selector", "SELECTOR", "The pods with these labels."),
        flags.Flag("--resource", None, "Measure only this resource.", many=True),
        _SOURCE,
        _flag("--heapster-namespace", "NAME", "Where Heapster's Service is."),
        _flag("--heapster-service", "NAME[:PORT]", "Heapster's Service."),
    ),
)
_CONTROLLER = (
    _flag("--hpa-tolerance", "SHARE", "The controller's tolerance."),
    _flag("--hpa-downscale-window", "DURATION", "Its scale-down stabilisation."),
)
_TUNING: flags.Group = (
    "Tuning",
    (
        _flag("--risk", "SHARE", "The share of time that demand may exceed the ready requests."),
        _flag("--startup", "DURATION", "How long a new pod needs to take load."),
        _flag("--min-request", "QUANTITY", "The smallest CPU request. Default: half a pod's use."),
        _flag("--min-replicas", "N", "The lowest minReplicas. Default: 2, or a budget's need."),
        flags.Flag("--min-history", "DURATION", "With less history, propose nothing."),
    ),
)
_SYNC = _flag("--hpa-sync-period", "DURATION", "How often it decides.")


class _ShowsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = bool(args) and args[0] in self.commands
        return super().parse_args(ctx, args if named else ["show", *args])


@base.trimtab.group(cls=_ShowsByDefault)
def autoscale() -> None:
    """Explain what HPAs will do, and tune them. Changes nothing.

    Without a command, it runs `show`.
    """


@command(_OUTPUT, flags.CLUSTER, _USAGE, ("Controller", _CONTROLLER), flags.STORE, parent=autoscale)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def show(**given: Any) -> None:
    """Show utilisation, and what the HPA will do and why.

    With no KIND/NAME or -l, it lists every HPA with its findings. The word `show` may be left out.
    `trimtab autoscale tune` proposes better settings.
    """
    from trimtab.features.autoscale.output import show as page
    from trimtab.features.autoscale.workflow.show import autoscale as workflow

    options, output = read_settings(given)
    report = workflow(cast(AutoscaleOptions, options))
    chosen = bool(options.get("workloads") or options.get("selector"))
    _write(report, output, page.render, detailed=chosen or output == "wide")


@command(
    *(_OUTPUT, flags.CLUSTER, ("Selection", _only(flags.SELECTION, "selector", "demo"))),
    *(flags.WINDOW, _TUNING, ("Controller", (*_CONTROLLER, _SYNC)), flags.STORE, flags.CACHE),
    parent=autoscale,
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def tune(**given: Any) -> None:
    """Replay past demand, and propose the request, target and bounds that reserve least."""
    from trimtab.features.autoscale.output import tune as page
    from trimtab.features.autoscale.workflow.tune import tune as workflow

    options, output = read_settings(given)
    with terminal.progress_bar("Reading history") as progress:
        report = workflow(cast(AutoscaleOptions, options), progress)
    _write(report, output, page.render)


def _write(report: Any, output: str, render: Any, **more: Any) -> None:
    from trimtab.features.autoscale.output import as_text

    if output in ("json", "yaml"):
        terminal.write(as_text(report, output))
    else:  # also where the config file has a format that only `recommend` knows
        terminal.write(render(report, width=terminal.width(), color=terminal.colored(), **more))
    finish(report.notes, complete=report.complete, notes_shown=True)
