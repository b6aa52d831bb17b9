"""`trimtab undo`, `pause` and `resume`, and what every command that writes shares with them."""

import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import EXIT_NOT_MEASURED, command, read_settings
from trimtab.base.cli.flags import GUARD, Flag
from trimtab.base.errors import InputError

if TYPE_CHECKING:
    from trimtab.features.apply.workflow.undo import Undo

YES = Flag("-y --yes", None, "Do not ask.")
DRY_RUN = Flag("--dry-run", None, "Show the diff and check it with the server, then stop.")

_LIST = click.Option(["--list", "listing"], is_flag=True, help="Show the runs on record, and stop.")
_REASON = click.Option(
    ["--reason"], metavar="TEXT", default="", help="Shown to whoever is stopped."
)
_SCOPE: flags.Group = (
    "Cluster",
    (
        *flags.without(flags.CLUSTER, "all_namespaces")[1],
        Flag("-A --all-namespaces", None, "The whole cluster, as without -n."),
    ),
)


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
    """With the flags that reach the same cluster, and allow as much, as this command's."""
    given = click.get_current_context().params
    pairs = [(f"--{name}", given[name]) for name in ("kubeconfig", "context") if given[name]]
    pairs += [("-n", each) for each in namespaces]
    pairs += [("--unprotect", each) for each in given["unprotect"] or ()]
    return shlex.join(["trimtab", "undo", *(str(word) for pair in pairs for word in pair), run])


def _options(given: dict[str, Any]) -> dict[str, Any]:
    return dict(read_settings(given)[0])


@command(
    ("Undo", (YES, DRY_RUN, _LIST, flags.CONFIG)), flags.CLUSTER, flags.without(GUARD, "cool_down")
)
@click.argument("run", required=False)
def undo(run: str | None, listing: bool, **given: Any) -> None:
    """Restore what the last apply changed, or what RUN did.

    A field that someone has changed since is left alone. A second `undo` goes no further back: name
    an earlier run for that.
    """
    from trimtab.base.output.layout import Terminal
    from trimtab.base.output.text import printable
    from trimtab.features.apply.output.plan import render_plan, render_results, render_runs
    from trimtab.features.apply.workflow import undo as workflow

    options, screen = _options(given), Terminal(terminal.width(), terminal.colored())
    yes, dry_run = bool(options.pop("yes", False)), options.pop("dry_run", False)
    if listing:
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
        if dry_run or not workflow.would_write(preview.results):
            return False
        confirm("Undo these changes?", yes=yes)
        return True

    def waiting(workload: object) -> None:
        terminal.warn(f"{workload}: its HPA is restored once its pods are replaced; waiting")

    outcome = workflow.undo(options, run, agreed, waiting)
    if outcome.carried_out:
        terminal.write("\n" + render_results(outcome.results, screen))
    if outcome.earlier:
        further = undo_command(outcome.earlier.name, given["namespace"] or ())
        terminal.write(f"To go further back: {printable(further)}\n")
    if not workflow.is_complete(outcome.results):
        sys.exit(EXIT_NOT_MEASURED)


@command(("Pause", (_REASON, flags.CONFIG)), _SCOPE)
def pause(reason: str, **given: Any) -> None:
    """Stop every copy of trimtab from changing the cluster, or a namespace."""
    from trimtab.base.output.text import printable
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write(printable(workflow.pause(_options(given), reason)) + "\n")


@command(("Resume", (flags.CONFIG,)), _SCOPE)
def resume(**given: Any) -> None:
    """End a pause."""
    from trimtab.base.output.text import printable
    from trimtab.features.apply.workflow import undo as workflow

    terminal.write("".join(f"{printable(line)}\n" for line in workflow.resume(_options(given))))
