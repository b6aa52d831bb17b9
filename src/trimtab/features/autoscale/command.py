"""Defines the commands `trimtab autoscale` and `trimtab autoscale tune`."""

from typing import TYPE_CHECKING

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
from trimtab.features.autoscale.output import SHOW_FORMATS, TUNE_FORMATS, render
from trimtab.usage.sources.options import CacheOptions, PrometheusOptions

if TYPE_CHECKING:
    from trimtab.features.autoscale.model import AutoscaleReport, TuneReport

_SHARED = (
    "selector",
    *ClusterOptions.declared,
    *HpaControllerOptions.declared,
    *PrometheusOptions.declared,
)
_FROM_RECOMMEND = (
    *("demo", "history", "at", "cpu_price", "memory_price", "currency"),
    *("policies", "min_cpu", "max_cpu", "min_change", "limits", "allow_qos_change"),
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
    formats=SHOW_FORMATS,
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
    from trimtab.features.autoscale.workflow.show import autoscale as workflow

    _write(workflow(options), output)


@command(
    AutoscaleOptions,
    formats=TUNE_FORMATS,
    only=(*_SHARED, *TuningOptions.declared, *_FROM_RECOMMEND),
    parent=autoscale,
)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def tune(options: AutoscaleOptions, output: str) -> None:
    """Replay past demand, and propose the request, target and bounds that cost least.

    With no KIND/NAME, it ranks every HPA by what tuning would save. To carry the proposals out,
    use -o patch, or save -o json and give the file to `trimtab apply --report`.
    """
    from trimtab.features.autoscale.workflow.tune import tune as workflow

    with terminal.progress_bar("Reading history") as progress:
        report = workflow(options, progress)
    _write(report, output)


def _write(report: "AutoscaleReport | TuneReport", output: str) -> None:
    terminal.write(render(report, output, width=terminal.width(), color=terminal.colored()))
    finish(report.notes, complete=report.complete, notes_shown=True)
