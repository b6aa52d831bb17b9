"""Defines the commands `trimtab autoscale` and `trimtab autoscale tune`."""

from typing import Any

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish, trimtab
from trimtab.cluster.options import ClusterOptions
from trimtab.features.autoscale.options import (
    AutoscaleOptions,
    HpaControllerOptions,
    ShowOptions,
    TuningOptions,
    UtilizationOptions,
)
from trimtab.usage.sources.options import CacheOptions, PrometheusOptions

_FORMATS = ("table", "wide", "json", "yaml")
_SHARED = (
    "selector",
    *ClusterOptions.declared,
    *HpaControllerOptions.declared,
    *PrometheusOptions.declared,
)


class _ShowsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = bool(args) and args[0] in self.commands
        return super().parse_args(ctx, args if named else ["show", *args])


@trimtab.group(cls=_ShowsByDefault)
def autoscale() -> None:
    """Explain what HPAs will do, and tune them. Changes nothing.

    Without a command, it runs `show`.
    """


@command(
    ShowOptions,
    formats=_FORMATS,
    only=(*_SHARED, *UtilizationOptions.declared),
    without=("hpa_sync_period", *CacheOptions.declared),
    parent=autoscale,
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def show(options: AutoscaleOptions, output: str) -> None:
    """Show utilisation, and what the HPA will do and why.

    With no KIND/NAME or -l, it lists every HPA with its findings. The word `show` may be left out.
    `trimtab autoscale tune` proposes better settings.
    """
    from trimtab.features.autoscale.output import render_report
    from trimtab.features.autoscale.workflow.show import autoscale as workflow

    report = workflow(options)
    chosen = bool(options.workloads or options.selector)
    _write(report, output, render_report, detailed=chosen or output == "wide")


@command(
    AutoscaleOptions,
    formats=_FORMATS,
    only=(*_SHARED, *TuningOptions.declared, "demo", "history", "at"),
    parent=autoscale,
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def tune(options: AutoscaleOptions, output: str) -> None:
    """Replay past demand, and propose the request, target and bounds that reserve least."""
    from trimtab.features.autoscale.output import render_tuning
    from trimtab.features.autoscale.workflow.tune import tune as workflow

    with terminal.progress_bar("Reading history") as progress:
        report = workflow(options, progress)
    _write(report, output, render_tuning)


def _write(report: Any, output: str, render: Any, **more: Any) -> None:
    from trimtab.features.autoscale.output import as_text

    if output in ("json", "yaml"):
        terminal.write(as_text(report, output))
    else:
        terminal.write(render(report, width=terminal.width(), color=terminal.colored(), **more))
    finish(report.notes, complete=report.complete, notes_shown=True)
