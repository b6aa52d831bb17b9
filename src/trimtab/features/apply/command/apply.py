"""`trimtab apply`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, command, finish, read_settings
from trimtab.base.cli.flags import GUARD, Flag
from trimtab.base.errors import InputError
from trimtab.features.apply.command.undo import DRY_RUN, YES, confirm, undo_command
from trimtab.features.apply.options import DEFAULTS, MODES

if TYPE_CHECKING:
    from trimtab.base.output.layout import Terminal
    from trimtab.cluster.guard.model import Run
    from trimtab.features.apply.workflow.proposal import Proposal
    from trimtab.features.apply.workflow.request import Order

_MOST_NAMED = 3  # namespaces in the way back; one with rights to only those cannot look in all
_MODE = Flag("--mode", "MODE", "Resize pods, or patch templates.", defaults=DEFAULTS)
_MODE.type = click.Choice(MODES, case_sensitive=False)
_OBSERVE = Flag(
    "--observe", "DURATION", "How long to watch each change; 0 for no rollback.", defaults=DEFAULTS
)
_APPLY: flags.Group = (
    "Apply",
    (
        Flag("--report", "FILE", "Apply this saved `recommend -o json`, which may be edited."),
        *(_MODE, _OBSERVE),
        Flag("--files", "DIR", "Write to the manifests in this folder, and not to the cluster."),
        *(YES, DRY_RUN, flags.CONFIG),
    ),
)
_CLUSTER: flags.Group = (
    "Cluster",
    (
        *flags.without(flags.CLUSTER, "all_namespaces")[1],
        Flag("-A --all-namespaces", None, "Every namespace that you may read."),
    ),
)
_SIZING = (flags.WINDOW, flags.RISK, flags.without(flags.SIZING, *flags.PRICES))
# By option: those that it leaves nothing to do for.
_IDLE = {
    "report": [
        *flags.without(flags.SELECTION, "selector")[1],
        *(flag for _, group in _SIZING for flag in group),
    ],
    "files": [_MODE, _OBSERVE, *GUARD[1]],
}


@command(_APPLY, _CLUSTER, flags.SELECTION, GUARD, *_SIZING, flags.STORE, flags.CACHE)
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def apply(**given: Any) -> None:
    """Carry recommendations out, after showing the diff and asking.

    It needs -n, -A, KIND/NAME or --report. It watches each workload that it changes, and rolls
    back a change that does harm. `trimtab undo` takes a whole run back.
    """
    from trimtab.features.apply.workflow.request import read_order

    options: dict[str, Any] = dict(read_settings(given)[0])
    yes, dry_run = (bool(options.pop(name, False)) for name in ("yes", "dry_run"))
    _refuse_idle_flags(options)
    # An -A in a variable or the config file is meant for the commands that only read.
    everywhere = _is_typed("all_namespaces")
    with terminal.progress_bar("Reading history") as progress:
        order = read_order(options, progress, everywhere=everywhere)
    for note in order.report.notes:  # before the question, as they may decide the answer
        terminal.warn(note.message)
    if order.files:
        complete = _to_files(order, order.files, yes=yes, dry_run=dry_run)
    else:
        complete = _to_cluster(order, yes=yes, dry_run=dry_run)
    finish((), complete=order.report.complete, notes_shown=True)
    if not complete:
        sys.exit(EXIT_NOT_MEASURED)


def _is_typed(name: str | None) -> bool:
    source = click.get_current_context().get_parameter_source(str(name))
    return source == click.core.ParameterSource.COMMANDLINE


def _refuse_idle_flags(options: dict[str, Any]) -> None:
    for name, idle in _IDLE.items():
        for flag in idle if options.get(name) else ():
            if _is_typed(flag.name):
                raise InputError(f"{flag.opts[-1]} has no effect with --{name}; remove one")


def _to_files(order: "Order", folder: Path, *, yes: bool, dry_run: bool) -> bool:
    from trimtab.features.apply.output import file_changes, file_diff
    from trimtab.features.apply.workflow.files import plan_files, write_files

    plan = plan_files(order.report, folder)
    click.echo(file_diff.diff(plan) + file_changes.census(plan), err=True)
    if plan.files and not dry_run:
        confirm("Write these changes?", yes=yes)
        write_files(plan)
    terminal.write(file_changes.summary(order.report, plan))
    return plan.complete


def _to_cluster(order: "Order", *, yes: bool, dry_run: bool) -> bool:
    from trimtab.base.output.layout import Terminal
    from trimtab.features.apply.output.workloads import render_heading, render_proposal
    from trimtab.features.apply.workflow.proposal import now, propose

    screen, proposal = Terminal(terminal.width(), terminal.colored()), propose(order)
    terminal.write(render_heading(order.report, now(), screen))
    terminal.write(render_proposal(proposal.previews, proposal.remarks, screen))
    if dry_run or not (proposal.ready or proposal.unfinished):
        return proposal.complete
    confirm("Make these changes?" if proposal.ready else "Watch, and roll back on harm?", yes=yes)
    return _carry_out(order, proposal, screen) and proposal.complete


def _carry_out(order: "Order", proposal: "Proposal", screen: "Terminal") -> bool:
    from trimtab.features.apply.output.plan import render_results
    from trimtab.features.apply.output.workloads import render_remarks
    from trimtab.features.apply.workflow.execution import carry_out

    places = sorted({step.target.namespace for step in proposal.ready})
    way_back = ""

    def begun(run: "Run") -> None:
        nonlocal way_back
        if proposal.ready:
            way_back = undo_command(run.name, places if len(places) <= _MOST_NAMED else ())
            terminal.warn(f"this is run {run.name}")

    try:
        ending = carry_out(order, proposal, begun, terminal.warn)
    except KeyboardInterrupt:
        back = f", or take it back with: {way_back}" if way_back else ""
        terminal.warn(f"interrupted, so nothing is watched. Run it again to finish{back}")
        raise
    blocks = [
        render_results(ending.results, screen) if ending.results else "",
        render_remarks(ending.remarks, screen),
        f"To take it back: {way_back}\n" if ending.changed else "",
    ]
    terminal.write("".join(f"\n{block}" for block in blocks if block))
    return ending.complete
