"""`trimtab doctor`."""

import sys
from typing import Any

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import EXIT_FAILED_CHECK, command, read_settings

_FORMATS = ("table", "json")
_SELECTION = [flag for flag in flags.SELECTION[1] if flag.name not in ("demo", "from_file")]


@command(
    ("Output", (flags.output(_FORMATS), flags.CONFIG)),
    *(flags.CLUSTER, ("Selection", _SELECTION), flags.WINDOW, flags.STORE),
)
def doctor(**given: Any) -> None:
    """Check that `recommend` can work, and give the fixes. Changes nothing."""
    from trimtab.base.output.as_json import dumps
    from trimtab.features.doctor import output as text
    from trimtab.features.doctor.workflow import checks as workflow

    options, output = read_settings(given)
    diagnosis = workflow.doctor(options)
    if output == "json":
        terminal.write(dumps(diagnosis))
    else:  # also where the config file has a format that only `recommend` knows
        terminal.write(text.as_table(diagnosis, width=terminal.width(), color=terminal.colored()))
    if not diagnosis.ok:
        sys.exit(EXIT_FAILED_CHECK)
