"""This package is the entry point. Commands defer their slow imports, so that --help is quick."""

# Importing each of these modules registers its commands.
import trimtab.cli.completion
import trimtab.features.apply.command
import trimtab.features.autoscale.command
import trimtab.features.diff.command
import trimtab.features.doctor.command
import trimtab.features.gate.command
import trimtab.features.pressure.command
import trimtab.features.rebalance.command
import trimtab.features.recommend.command
import trimtab.features.record.command
import trimtab.features.top.command
import trimtab.operator.command  # noqa: F401
from trimtab.base.cli.commands import main

__all__ = ["main"]
