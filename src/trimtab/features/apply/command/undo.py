"""Defines the commands `undo`, `pause` and `resume`, and the prompt that `apply` shares."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, command
from trimtab.base.errors import InputError
from trimtab.cluster.options import ClusterOptions
from trimtab.features.apply.options import PauseOptions, UndoOptions

if TYPE_CHECKING:
    from trimtab.features.apply.workflow.undo import Undo


def confirm(question: str, *, yes: bool) -> None:
    """Exits unless the user agrees."""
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
    """Restore what the last apply changed, or what RUN did.

    A field that someone has changed since is left alone. A second `undo` goes no further back: name
    an earlier run for that.
    """
    from trimtab.base.output.layout import Terminal
    from trimtab.base.output.text import printable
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
        terminal.write(f"Undoing run {name}\n\n{render_plan(preview.results, screen)}")
        if options.dry_run or not workflow.would_write(preview.results):
            return False
        confirm("Undo these changes?", yes=options.yes)
        return True

    def waiting(workload: object) -> None:
        terminal.warn(f"{workload}: its HPA is restored once its pods are replaced; waiting")

    outcome = workflow.undo(options, run, agreed, waiting)
    if outcome.carried_out:
        terminal.write("\n" + render_results(outcome.results, screen))
    if outcome.earlier:
        namespaces = click.get_current_context().params["namespace"] or ()
        further = undo_command(outcome.earlier.name, namespaces)
        terminal.write(f"To go further back: {printable(further)}\n")
    if not workflow.is_complete(outcome.results):
        sys.exit(EXIT_NOT_MEASURED)


@command(PauseOptions)
def pause(options: PauseOptions) -> None:
    """Stop every copy of trimtab from changing the cluster, or a namespace."""
    from trimtab.base.output.text import printable
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write(printable(workflow.pause(options, options.reason or "")) + "\n")


@command(ClusterOptions)
def resume(options: ClusterOptions) -> None:
    """End a pause."""
    from trimtab.base.output.text import printable
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write("".join(f"{printable(line)}\n" for line in workflow.resume(options)))
