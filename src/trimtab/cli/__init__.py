"""Argument parsing only. Heavy modules are imported inside commands, so that --help is quick."""

# Each of these registers its command.
from trimtab.base.cli.commands import main
from trimtab.cli import completion  # noqa: F401
from trimtab.features.apply.command import apply  # noqa: F401
from trimtab.features.apply.command import undo as guard  # noqa: F401
from trimtab.features.autoscale import command as autoscale  # noqa: F401
from trimtab.features.doctor import command as doctor  # noqa: F401
from trimtab.features.gate import command as gate  # noqa: F401
from trimtab.features.pressure import command as pressure  # noqa: F401
from trimtab.features.rebalance import command as rebalance  # noqa: F401
from trimtab.features.recommend.command import (
    backtest,  # noqa: F401
    explain,  # noqa: F401
    merge,  # noqa: F401
    recommend,  # noqa: F401
)
from trimtab.features.record import command as record  # noqa: F401
from trimtab.features.top import command as top  # noqa: F401
from trimtab.operator import command as operator  # noqa: F401
from trimtab.operator.webhook import command as webhook  # noqa: F401

__all__ = ["main"]
