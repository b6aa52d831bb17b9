"""`trimtab rebalance`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, finish, read_settings
from trimtab.base.cli.flags import GUARD, Flag
from trimtab.features.rebalance.options import DEFAULTS

if TYPE_CHECKING:
    from trimtab.features.rebalance.model.report import Rebalancing


_flag = partial(Flag, defaults=DEFAULTS)

_RUN = (
    # No Flag, so that neither a variable nor the config file can turn a plan into evictions.
    click.Option(["--apply"], is_flag=True, help="Evict. Without it, only show the plan."),
    Flag("-w --watch", None, "Keep going until interrupted."),
    _flag("--interval", "DURATION", "Between cycles, with --watch."),
    _flag("--smooth", "DURATION", "How long to average usage before evicting."),
    _flag("--settle", "DURATION", "How long a move takes to show in a node's figures."),
    _flag("--wait", "DURATION", "For a replacement to be scheduled, or ready."),
    flags.output(("table", "json")),
    flags.CONFIG,
)
_GOAL = (
    Flag("--high", "SHARES", "Overloaded above any of these. Default: cpu=70%,memory=80%."),
    Flag("--low", "SHARES", "Underused at or below all. Default: --high; 30% with --pack."),
    Flag("--pack", None, "Empty underused nodes, rather than relieve overloaded ones."),
    Flag("--by", None, "What counts as load. Default: usage."),
    Flag("--query", "PROMQL", "Load from 0 to 1, with the node's name in `instance`."),
    Flag("--policy", "FILE", "A DeschedulerPolicy, in place of the five flags above."),
    Flag("--scoring", None, "How your scheduler ranks nodes. Default: least-allocated."),
)
_SELECTION = (
    Flag("-l --selector", "SELECTOR", "Evict only pods with these labels."),
    Flag("--node-selector", "SELECTOR", "Balance only nodes with these labels."),
    Flag("--max-evictions", "N", "The most in one cycle."),
    Flag("--min-ready", "N", "Spare workloads with fewer ready pods. Default: 2."),
    Flag("--allow-local-storage", None, "Also evict pods with an emptyDir or hostPath."),
)


@command(
    ("Run", _RUN),
    ("Goal", _GOAL),
    flags.CLUSTER,
    ("Selection", _SELECTION),
    flags.without(GUARD, "max_resizes", "max_resizes_per_workload", "max_resizes_per_node"),
    flags.SOURCE,
    flags.without(
        flags.STORE,
        *("cluster_label", "label_name", "read_method"),
        *("concurrency", "gentle", "compress"),
    ),
)
def rebalance(**given: Any) -> None:
    """Move pods off overloaded nodes, or empty underused ones.

    It only shows its plan unless given --apply. It evicts a pod only if the scheduler would put it
    on a node with room. -n and -l choose which pods may go; all pods count as load.
    """
    from trimtab.base.output.as_json import dumps
    from trimtab.base.output.layout import Terminal
    from trimtab.features.rebalance import output as text
    from trimtab.features.rebalance.workflow import cycle

    settings, output = read_settings(given)
    watch = bool(settings.get("watch"))

    def show(report: "Rebalancing") -> bool:
        if output == "json":
            terminal.write(dumps(report, one_line=watch))
        else:
            screen = Terminal(terminal.width(), terminal.colored())
            terminal.write(text.as_table(report, screen) + "\n" * watch)
        return watch and (report.applied or terminal.has_reader())

    report = cycle.rebalance(settings, show, terminal.warn)
    finish(report.notes, complete=report.complete, notes_shown=output != "json")
