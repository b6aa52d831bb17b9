"""Defines the command `trimtab rebalance`."""

from typing import TYPE_CHECKING

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import command, finish
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.usage.sources.options import CacheOptions

if TYPE_CHECKING:
    from trimtab.features.rebalance.model import RebalanceReport

# It resizes no pod, and sends the metrics backend only the single query of --query.
_UNUSED = (
    *("max_resizes", "max_resizes_per_workload", "max_resizes_per_node"),
    *("cluster_label", "label_name", "read_method", "concurrency", "gentle", "compress"),
    *CacheOptions.declared,
)


@command(RebalanceOptions, formats=("table", "json"), without=_UNUSED)
def rebalance(options: RebalanceOptions, output: str) -> None:
    """Move pods off overloaded nodes, or empty underused ones.

    It only shows its plan unless given --apply. It evicts a pod only if the scheduler would put it
    on a node with room. -n and -l choose which pods may go; all pods count as load.
    """
    from trimtab.base.output.as_json import dumps
    from trimtab.base.output.layout import Terminal
    from trimtab.features.rebalance import output as text
    from trimtab.features.rebalance.workflow import cycle

    watch = options.watch

    def show(report: "RebalanceReport") -> bool:
        if output == "json":
            terminal.write(dumps(report, one_line=watch))
        else:
            screen = Terminal(terminal.width(), terminal.colored())
            terminal.write(text.as_table(report, screen) + "\n" * watch)
        return watch and (report.applied or terminal.has_reader())

    report = cycle.rebalance(options, show, terminal.warn)
    finish(report.notes, complete=report.complete, notes_shown=output != "json")
