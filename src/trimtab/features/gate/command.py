"""`trimtab gate`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from trimtab.base import output as reports
from trimtab.base.cli import commands as base
from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, layered_settings
from trimtab.base.errors import InputError
from trimtab.features.gate.options import DEFAULTS, HEADROOM, STATE, GateOptions
from trimtab.features.gate.output import FORMATS, render

if TYPE_CHECKING:
    from trimtab.features.gate.model import GateSummary
    from trimtab.features.gate.workflow.review import Review

_STATUSES = {"failed": base.EXIT_FAILED_CHECK, "incomplete": base.EXIT_NOT_MEASURED}


_flag = partial(flags.Flag, defaults=DEFAULTS)

_CLUSTER: flags.Group = (
    "Cluster",
    (
        *flags.without(flags.CLUSTER, "namespace", "all_namespaces")[1],
        _flag("-n --namespace", "NAME", "Measure its pods. Repeatable.", many=True),
        _flag("-A --all-namespaces", None, "Measure every pod."),
    ),
)
_SAMPLING: flags.Group = (
    "Sampling",
    (
        _flag("--period", "DURATION", "The time between samples."),
        _flag("--master-period", "DURATION", "The same for masters, where it is shorter."),
        *flags.without(flags.SOURCE, "source")[1],
    ),
)
_CLUSTERLOADER2: flags.Group = (
    "As in clusterloader2",
    (
        _flag("--provider", "NAME", "kubemark samples processes over ssh; autopilot is skipped."),
        _flag("--nodes", "N", "The node count, for templates and the mode. Default: counted."),
        _flag("--host", "HOST", "kubemark's [USER@]HOST[:PORT]. Default: the first master."),
        _flag("--ssh-config", "FILE", "In place of ~/.ssh/config."),
    ),
)
_CONSTRAINTS = _flag("--constraints", "FILE", "Budgets by container name.")
_CHECKS: flags.Group = (
    "Checks",
    (
        _CONSTRAINTS,
        _flag("--baseline", "FILE", "Fail on a regression against this earlier summary."),
        _flag("--tolerance", "SHARE", "How far above the baseline is no regression."),
        _flag("--allow-partial", None, "Only warn of unreached nodes and unmatched budgets."),
    ),
)
_OUTPUT: flags.Group = (
    "Output",
    (
        flags.output(FORMATS),
        _flag("--save", "FILE", "Also write the JSON summary here."),
        _flag("--junit", "FILE", "Also write JUnit XML here."),
        _flag("--markdown", "FILE", "Also write Markdown here."),
        flags.CONFIG,
    ),
)
_STATE = _flag("--state", "DIR", f"Where `start` and `gather` meet. Default: {STATE}.")
_MAX_DURATION = _flag("--max-duration", "DURATION", "Stop after this long if never gathered.")
_HEADROOM = _flag("--headroom", "SHARE", f"Room above the 99th percentile. Default: {HEADROOM}.")


@base.trimtab.group()
def gate() -> None:
    """Check what pods use during a run against budgets."""


@command(_CHECKS, _OUTPUT, _CLUSTER, _SAMPLING, _CLUSTERLOADER2, parent=gate)
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def run(words: Sequence[str], **given: Any) -> None:
    """Sample while COMMAND runs, then check the 99th percentiles.

    Exits with 1 on a violation, 2 on a wrong file, 3 if something could not be measured, and with
    the command's status if that failed.
    """
    from trimtab.features.gate.settings import GateValues, read_probing
    from trimtab.features.gate.workflow.process import around_command
    from trimtab.features.gate.workflow.review import Review

    settings = layered_settings(given)
    output, values = _output(settings), GateValues(cast(GateOptions, settings))
    probing, review = read_probing(values), Review(values)
    summary = around_command(words, probing, review, keep_stdout_clean=output != "table")
    sys.exit(_report(summary, output, review))


run.allow_interspersed_args = False  # even without `--`, the command's flags are its own


@command(
    ("Gate", (_CONSTRAINTS, _STATE, _MAX_DURATION, flags.CONFIG)),
    *(_CLUSTER, _SAMPLING, _CLUSTERLOADER2),
    parent=gate,
)
def start(**given: Any) -> None:
    """Start sampling in the background, until `gather`."""
    from trimtab.base.values import as_path
    from trimtab.features.gate.workflow import steps

    settings = layered_settings(given)
    path = as_path(settings.pop("state", STATE))
    summary = steps.start(cast(GateOptions, settings), path, terminal.warn)
    skipped = summary.verdict == "skipped"
    terminal.warn(summary.notes[0].message if skipped else "sampling until `trimtab gate gather`")


@command(("Gate", (_STATE,)), _CHECKS, _OUTPUT, parent=gate)
def gather(**given: Any) -> None:
    """Stop the sampling that `start` began, and check it.

    --constraints replaces the file that `start` read. The exit statuses are those of `run`.
    """
    from trimtab.base.values import as_path
    from trimtab.features.gate.settings import GateValues
    from trimtab.features.gate.workflow import steps
    from trimtab.features.gate.workflow.review import Review
    from trimtab.features.gate.workflow.state import StateFolder

    settings = layered_settings(given)
    output, folder = _output(settings), StateFolder(as_path(settings.pop("state", STATE)))
    review = Review(GateValues(cast(GateOptions, settings)))
    status = _report(steps.gather(folder, review), output, review)
    folder.remove()
    sys.exit(status)


@command(("Options", (_HEADROOM, flags.CONFIG)), parent=gate)
@click.argument("summary", type=click.Path(readable=False))
def init(summary: str, **given: Any) -> None:
    """Print a constraints file that fits a saved SUMMARY, with headroom."""
    from trimtab.features.gate.workflow.proposal import constraints_from

    terminal.write(constraints_from(summary, layered_settings(given).get("headroom", HEADROOM)))


def _output(settings: dict[str, Any]) -> str:
    output = str(settings.pop("output", "table")).strip().lower()
    if output not in (*FORMATS, *reports.FORMATS):  # the config file's may be any command's
        raise InputError(f"--output: {output[:80]!r} is not one of {', '.join(FORMATS)}")
    return output if output in FORMATS else "table"


def _report(summary: "GateSummary", output: str, review: "Review") -> int:
    from trimtab.features.gate.logic.verdict import failure_text

    terminal.write(render(summary, output, width=terminal.width(), color=terminal.colored()))
    for note in (*summary.notes, *summary.gaps):
        terminal.warn(note.message)
    for text in summary.violations:
        terminal.warn(f"ResourceUsageSummary: violation: {text}")
    if summary.violations:
        terminal.warn(failure_text(summary))
    review.save(summary)
    return summary.command_status or _STATUSES.get(summary.verdict, 0)
