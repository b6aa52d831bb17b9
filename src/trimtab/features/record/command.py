"""Defines the command `trimtab record`."""

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command
from trimtab.features.record.options import RecordOptions


@command(RecordOptions)
def record(options: RecordOptions) -> None:
    """Keep usage history on this machine, for a cluster without Prometheus."""
    from trimtab.features.record import workflow

    workflow.record(options, terminal.warn)
