"""`trimtab record`."""

from typing import Any, cast

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, read_settings
from trimtab.base.cli.flags import Flag
from trimtab.base.option_table import LIVE_DEFAULTS, LiveOptions

_RECORDING = (
    Flag("--interval", "DURATION", "Up to 1m.", defaults=LIVE_DEFAULTS),
    Flag("--duration", "DURATION", "Stop after this long. Default: when interrupted."),
    Flag("--retention", "DURATION", "Delete what is older. Default: as last set, at first 30d."),
    Flag("--max-size", "QUANTITY", "Delete the oldest beyond it. Default: likewise, at first 2Gi."),
    Flag("--data-dir", "DIR", "Where recordings are. Default: ~/.local/share/trimtab."),
    flags.CONFIG,
)


@command(("Recording", _RECORDING), flags.CLUSTER, flags.SOURCE)
def record(**given: Any) -> None:
    """Keep usage history on this machine, for a cluster without Prometheus."""
    from trimtab.features.record import workflow

    options, _ = read_settings(given)
    workflow.record(cast(LiveOptions, options), terminal.warn)
