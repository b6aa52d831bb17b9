"""Defines the command `trimtab apply`."""

import sys
from typing import TYPE_CHECKING

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, command, finish, is_typed
from trimtab.base.errors import InputError
from trimtab.cluster.guard.options import GuardOptions
from trimtab.features.apply.command.undo import confirm, undo_command
from trimtab.features.apply.options import ApplyOptions
from trimtab.features.recommend.options import ReportOptions
from trimtab.sizing.options import SizingOptions

if TYPE_CHECKING:
    from pathlib import Path

    from trimtab.base.output.layout import Terminal
    from trimtab.cluster.guard.model import Run
    from trimtab.features.apply.workflow.proposal import ApplyProposal
    from trimtab.features.apply.workflow.request import ApplyRequest

# The undo command names up to this many namespaces, since the user may not be allowed to read all.
_MOST_NAMED = 3
# With each of these options, the flags in its list would have no effect.
_OVERRULES = {
    "report": ["group_jobs_by", "demo", "from_file", "history", "at", *SizingOptions.declared],
    "files": ["mode", "observe", *GuardOptions.declared],
}


@command(ApplyOptions, without=("warm_up", *ReportOptions.declared))
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def apply(options: ApplyOptions) -> None:
    """Carry recommendations out, after showing the diff and asking.

    It needs -n, -A, KIND/NAME or --report. It watches each workload that it changes, and rolls
    back a change that does harm. `trimtab undo` takes a whole run back.
    """
    from trimtab.features.apply.workflow.request import read_apply_request

    yes, dry_run = options.yes, options.dry_run
    _refuse_overruled_flags(options)
    # An -A in a variable or the config file is meant for the commands that only read.
    everywhere = is_typed("all_namespaces")
    with terminal.progress_bar("Reading history") as progress:
        order = read_apply_request(options, progress, everywhere=everywhere)
    for note in order.report.notes:  # before the question, as they may decide the answer
        terminal.warn(note.message)
    if order.files:
        complete = _to_files(order, order.files, yes=yes, dry_run=dry_run)
    else:
        complete = _to_cluster(order, yes=yes, dry_run=dry_run)
    finish((), complete=order.report.complete, notes_shown=True)
    if not complete:
        sys.exit(EXIT_NOT_MEASURED)


def _refuse_overruled_flags(options: ApplyOptions) -> None:
    for name, overruled in _OVERRULES.items():
        if options.given.get(name) and (typed := next(filter(is_typed, overruled), None)):
            flag = options.declared[typed].flag
            raise InputError(f"{flag} has no effect with --{name}; remove one")


def _to_files(order: "ApplyRequest", folder: "Path", *, yes: bool, dry_run: bool) -> bool:
    from trimtab.features.apply.output import file_changes, file_diff
    from trimtab.features.apply.workflow.files import plan_files, write_files

    plan = plan_files(order.report, folder)
    click.echo(file_diff.diff(plan) + file_changes.headline(plan), err=True)
    if plan.files and not dry_run:
        confirm("Write these changes?", yes=yes)
        write_files(plan)
    terminal.write(file_changes.summary(order.report, plan))
    return plan.complete


def _to_cluster(order: "ApplyRequest", *, yes: bool, dry_run: bool) -> bool:
    from trimtab.base.output.layout import Terminal
    from trimtab.features.apply.output.plan import render_heading, render_proposal
    from trimtab.features.apply.workflow.proposal import now, propose

    screen, proposal = Terminal(terminal.width(), terminal.colored()), propose(order)
    terminal.write(render_heading(order.report, now(), screen))
    terminal.write(render_proposal(proposal.previews, proposal.remarks, screen))
    if dry_run or not (proposal.ready or proposal.unfinished):
        return proposal.complete
    confirm("Make these changes?" if proposal.ready else "Watch, and roll back on harm?", yes=yes)
    return _carry_out(order, proposal, screen) and proposal.complete


def _carry_out(order: "ApplyRequest", proposal: "ApplyProposal", screen: "Terminal") -> bool:
    from trimtab.features.apply.output.plan import render_remarks, render_results
    from trimtab.features.apply.workflow.execution import carry_out

    namespaces = sorted({step.target.namespace for step in proposal.ready})
    undo = ""

    def on_start(run: "Run") -> None:
        nonlocal undo
        if proposal.ready:
            undo = undo_command(run.name, namespaces if len(namespaces) <= _MOST_NAMED else ())
            terminal.warn(f"this is run {run.name}")

    try:
        ending = carry_out(order, proposal, on_start, terminal.warn)
    except KeyboardInterrupt:
        back = f", or take it back with: {undo}" if undo else ""
        terminal.warn(f"interrupted, so nothing is watched. Run it again to finish{back}")
        raise
    blocks = [
        render_results(ending.results, screen) if ending.results else "",
        render_remarks(ending.remarks, screen),
        f"To take it back: {undo}\n" if ending.changed else "",
    ]
    terminal.write("".join(f"\n{block}" for block in blocks if block))
    return ending.complete
