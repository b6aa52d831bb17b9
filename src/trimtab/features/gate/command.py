"""Defines the commands of `trimtab gate`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import EXIT_FAILED_CHECK, EXIT_NOT_MEASURED, command, trimtab
from trimtab.base.errors import SourceError
from trimtab.features.gate.options import (
    BackgroundOptions,
    CheckOptions,
    GateInitOptions,
    GateOptions,
)
from trimtab.features.gate.output import FORMATS, render

if TYPE_CHECKING:
    from trimtab.features.gate.model import GateSummary
    from trimtab.features.gate.workflow.review import GateReview

_STATUSES = {"failed": EXIT_FAILED_CHECK, "incomplete": EXIT_NOT_MEASURED}


@trimtab.group()
def gate() -> None:
    """Check what pods use during a run against usage budgets."""


@command(GateOptions, formats=FORMATS, without=BackgroundOptions.declared, parent=gate)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def run(options: GateOptions, output: str, words: Sequence[str]) -> None:
    """Sample while COMMAND runs, then check the 99th percentiles.

    Exits with 1 on a violation, 2 on a wrong file, 3 if something could not be measured, and with
    the command's status if that failed.
    """
    from trimtab.features.gate.workflow.review import GateReview
    from trimtab.features.gate.workflow.running import around_command

    review = GateReview(options)
    summary = around_command(words, options, review, keep_stdout_clean=output != "table")
    written = _report(summary, output, review)
    sys.exit(_exit_status(summary, written=written))


run.allow_interspersed_args = False  # even without `--`, the command's flags are its own


@command(
    GateOptions,
    without=CheckOptions.declared.keys() - {"constraints", "within_requests"},
    parent=gate,
)
def start(options: GateOptions) -> None:
    """Start sampling in the background, until `gather`."""
    from trimtab.features.gate.workflow import steps

    summary = steps.start(options, terminal.warn)
    skipped = summary.verdict == "skipped"
    terminal.warn(summary.notes[0].message if skipped else "sampling until `trimtab gate gather`")


@command(GateOptions, formats=FORMATS, only=("state", *CheckOptions.declared), parent=gate)
def gather(options: GateOptions, output: str) -> None:
    """Stop the sampling that `start` began, and check it.

    --constraints replaces the file that `start` read. The exit statuses are those of `run`.
    """
    from trimtab.features.gate.workflow import steps
    from trimtab.features.gate.workflow.review import GateReview
    from trimtab.features.gate.workflow.state import StateFolder

    folder = StateFolder(options.state)
    state = steps.stop(folder)  # first, so that a wrong file leaves no sampler behind
    review = GateReview(options)
    summary = steps.gather(state, review)
    if written := _report(summary, output, review):
        folder.remove()  # otherwise the run can be gathered again
    sys.exit(_exit_status(summary, written=written))


@command(GateInitOptions, parent=gate)
@click.argument("summary", type=click.Path(readable=False))
def init(options: GateInitOptions, summary: str) -> None:
    """Print a constraints file that fits a saved SUMMARY, with headroom."""
    from trimtab.features.gate.workflow.review import constraints_from

    terminal.write(constraints_from(summary, options.headroom))


def _report(summary: "GateSummary", output: str, review: "GateReview") -> bool:
    """Saves and prints the summary, and returns whether every output could be written."""
    from trimtab.features.gate.logic.verdict import failure_text

    problems = review.files.write(summary)
    try:
        terminal.write(render(summary, output, width=terminal.width(), color=terminal.colored()))
    except SourceError as error:
        problems.append(str(error))
    for note in (*summary.notes, *summary.gaps):
        terminal.warn(note.message)
    for text in summary.violations:
        terminal.warn(f"ResourceUsageSummary: violation: {text}")
    if summary.violations:
        terminal.warn(failure_text(summary))
    for problem in problems:
        terminal.warn(problem)
    return not problems


def _exit_status(summary: "GateSummary", *, written: bool) -> int:
    return summary.command_status or _STATUSES.get(
        summary.verdict, 0 if written else EXIT_NOT_MEASURED
    )
