"""Defines the commands `apply`, `undo`, `pause` and `resume`."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, command, finish, is_typed
from trimtab.base.errors import InputError
from trimtab.base.output.text import printable
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.options import ClusterOptions
from trimtab.features.apply.options import (
    ApplyOptions,
    FileOptions,
    PauseOptions,
    PullRequestOptions,
    UndoOptions,
)
from trimtab.features.recommend.options import ReportOptions
from trimtab.sizing.options import SizingOptions

if TYPE_CHECKING:
    from pathlib import Path

    from trimtab.base.output.layout import Terminal
    from trimtab.cluster.guard.model import Run
    from trimtab.features.apply.workflow.proposal import ApplyProposal
    from trimtab.features.apply.workflow.pull_requests import PullRequestRun
    from trimtab.features.apply.workflow.request import ApplyRequest

# The undo command names up to this many namespaces, since the user may not be allowed to read all.
_MOST_NAMED = 3
# With each of these options, the flags in its list would have no effect.
_OVERRULES = {
    "report": [
        "group_jobs_by",
        "demo",
        "from_file",
        "from_timezone",
        "history",
        "at",
        *SizingOptions.declared,
    ],
    "files": ["mode", "observe", *GuardOptions.declared],
}
# Without each of these options, the flags in its list would have no effect.
_ENABLES = {
    "files": ["pull_request", *FileOptions.declared],
    "pull_request": list(PullRequestOptions.declared),
}


@command(ApplyOptions, without=("warm_up", *ReportOptions.declared))
@click.argument("workloads", nargs=-1, metavar="[KIND/NAME]...")
def apply(options: ApplyOptions) -> None:
    """Carry recommendations out, after showing the diff and asking.

    It needs -n, -A, KIND/NAME or --report. It watches each workload that it changes, and rolls
    back a change that does harm. `trimtab undo` takes a whole run back.
    """
    yes, dry_run = options.yes, options.dry_run
    _refuse_overruled_flags(options)
    if options.pull_request and options.files:
        from trimtab.features.apply.workflow.pull_requests import pull_requests

        # The token is checked first, since reading the history may take minutes.
        with pull_requests(options, options.files) as requests:
            order = _read_request(options)
            complete = _to_pull_requests(order, requests, options)
    elif (order := _read_request(options)).files:
        complete = _to_files(order, order.files, yes=yes, dry_run=dry_run)
    else:
        complete = _to_cluster(order, yes=yes, dry_run=dry_run)
    finish((), complete=order.report.complete, notes_shown=True)
    if not complete:
        sys.exit(EXIT_NOT_MEASURED)


def _read_request(options: ApplyOptions) -> "ApplyRequest":
    from trimtab.features.apply.workflow.request import read_apply_request

    # An -A in a variable or the config file is meant for the commands that only read.
    everywhere = is_typed("all_namespaces")
    with terminal.progress_bar("Reading history") as progress:
        order = read_apply_request(
            options, progress, everywhere=everywhere, mode_typed=is_typed("mode")
        )
    for note in order.report.notes:  # before the question, as they may decide the answer
        terminal.warn(note.message)
    return order


def _refuse_overruled_flags(options: ApplyOptions) -> None:
    def typed_flag(names: Sequence[str]) -> str | None:
        return next((options.declared[name].flag for name in names if is_typed(name)), None)

    for name, overruled in _OVERRULES.items():
        # --min-change also says how far an open pull request's figures may drift.
        unused = [each for each in overruled if not (options.pull_request and each == "min_change")]
        if options.given.get(name) and (flag := typed_flag(unused)):
            raise InputError(f"{flag} has no effect with --{name}; remove one")
    for name, enabled in _ENABLES.items():
        if not options.given.get(name) and (flag := typed_flag(enabled)):
            needed = options.declared[name].flag
            raise InputError(f"{flag} has no effect without {needed}; add that, or remove it")


def _to_pull_requests(
    order: "ApplyRequest", requests: "PullRequestRun", options: ApplyOptions
) -> bool:
    from trimtab.features.apply.output import file_changes
    from trimtab.features.apply.output.pull_requests import description, intention, result

    is_saved = "min_change" in order.report.settings and not is_typed("min_change")
    min_change = order.settings.min_change if is_saved else options.min_change
    steps = requests.steps(order.report, order.file_settings, min_change)
    for step in steps:
        if step.writes:
            click.echo(file_changes.diff(step.plan) + intention(step, requests.base), err=True)
        if step.plan.outcomes and (step.writes or not step.plan.complete):
            terminal.write(description(step, sys.maxsize) + "\n")
        for remark in step.remarks:
            terminal.warn(remark)
    if not (writing := [step for step in steps if step.writes]):
        terminal.write("No pull request was opened or changed.\n")
    elif not options.dry_run:
        confirm("Go ahead?", yes=options.yes)
        requests.check_unchanged(writing)
        for step in writing:
            terminal.write(result(step, requests.carry_out(step).url))
    return all(step.plan.complete and step.action != "hold" for step in steps)


def _to_files(order: "ApplyRequest", folder: "Path", *, yes: bool, dry_run: bool) -> bool:
    from trimtab.features.apply.output import file_changes
    from trimtab.features.apply.workflow.file_writing import recover, write_files
    from trimtab.features.apply.workflow.files import plan_files

    if recover(folder, read_only=dry_run):
        terminal.warn("an earlier run was killed while writing, so its files were restored")
    plan = plan_files(order.report, folder, order.file_settings)
    click.echo(file_changes.diff(plan) + file_changes.headline(plan), err=True)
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
    if dry_run or not (proposal.ready or proposal.unfinished or proposal.kept_fields):
        return proposal.complete
    only_watches = proposal.unfinished and not proposal.ready
    confirm("Watch, and roll back on harm?" if only_watches else "Make these changes?", yes=yes)
    return _carry_out(order, proposal, screen) and proposal.complete


def _carry_out(order: "ApplyRequest", proposal: "ApplyProposal", screen: "Terminal") -> bool:
    from trimtab.base.tasks import interrupted_by_termination
    from trimtab.features.apply.output.plan import render_remarks, render_results
    from trimtab.features.apply.workflow.execution import carry_out

    namespaces = sorted({step.target.namespace for step in proposal.ready})
    undo = ""

    def on_start(run: "Run") -> None:
        nonlocal undo
        if proposal.ready:
            undo = undo_command(run.name, namespaces if len(namespaces) <= _MOST_NAMED else ())
            terminal.warn(f"this is run {run.name}")

    with interrupted_by_termination():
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


if TYPE_CHECKING:
    from trimtab.features.apply.workflow.undo import Undo


def confirm(question: str, *, yes: bool) -> None:
    """Asks the user a yes-or-no question, unless --yes was given, and exits if they decline."""
    if yes:
        return
    if not terminal.is_terminal(sys.stdin):
        raise InputError("there is no terminal to ask on; add --yes to go ahead, or --dry-run")
    click.echo(f"{question} [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        terminal.warn("nothing was changed")
        sys.exit(EXIT_NOT_MEASURED)


def undo_command(run: str, namespaces: Sequence[str]) -> str:
    """Returns the command that undoes a run, with this command's cluster and --unprotect flags."""
    given = click.get_current_context().params
    pairs = [(f"--{name}", given[name]) for name in ("kubeconfig", "context") if given[name]]
    pairs += [("-n", each) for each in namespaces]
    pairs += [("--unprotect", each) for each in given["unprotect"] or ()]
    return shlex.join(["trimtab", "undo", *(str(word) for pair in pairs for word in pair), run])


@command(UndoOptions, without=["cool_down"])
@click.argument("run", required=False)
def undo(options: UndoOptions, run: str | None) -> None:
    """Restore what your last apply changed, or what RUN did.

    A field that someone has changed since is left alone. A second `undo` goes no further back: name
    an earlier run for that, or someone else's. It also works during a pause.
    """
    from trimtab.base.output.layout import Terminal
    from trimtab.features.apply.output.plan import render_plan, render_results, render_runs
    from trimtab.features.apply.workflow import undo as workflow

    screen = Terminal(terminal.width(), terminal.colored())
    if options.listing:
        if run is not None:
            raise InputError("--list shows every run; to see one, use `undo RUN --dry-run`")
        return terminal.write(render_runs(workflow.list_runs(options), screen))

    def agreed(preview: "Undo") -> bool:
        if not preview.run:
            terminal.write("Nothing to undo: no run is on record.\n")
            return False
        name = printable(preview.run.name)
        if not preview.results:
            terminal.write(f"Nothing is left to undo in run {name}.\n")
            return False
        maker = printable(preview.run.user and f", made by {preview.run.user}")
        terminal.write(f"Undoing run {name}{maker}\n\n{render_plan(preview.results, screen)}")
        if options.dry_run or not workflow.would_write(preview.results):
            return False
        confirm("Undo these changes?", yes=options.yes)
        return True

    def waiting(workload: object) -> None:
        terminal.warn(f"{workload}: its HPA is restored once its pods are replaced; waiting")

    outcome = workflow.undo(options, run, agreed, waiting)
    if outcome.carried_out:
        terminal.write("\n" + render_results(outcome.results, screen))
        done = (each.step for each in outcome.results if each.outcome == "done")
        if any((step.action, step.impact) == ("patch", "restart") for step in done):
            terminal.write("Kubernetes now replaces the pods, as `kubectl rollout status` shows.\n")
    if outcome.earlier:
        namespaces = click.get_current_context().params["namespace"] or ()
        further = undo_command(outcome.earlier.name, namespaces)
        terminal.write(f"To go further back: {printable(further)}\n")
    if not workflow.is_complete(outcome.results):
        sys.exit(EXIT_NOT_MEASURED)


@command(PauseOptions)
def pause(options: PauseOptions) -> None:
    """Stop every copy of trimtab from making new changes in the cluster, or a namespace.

    Changes can still be taken back, by `undo` or a rollback, and taints are still lifted.
    """
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write(printable(workflow.pause(options, options.reason or "")) + "\n")


@command(ClusterOptions)
def resume(options: ClusterOptions) -> None:
    """End a pause."""
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write("".join(f"{printable(line)}\n" for line in workflow.resume(options)))
