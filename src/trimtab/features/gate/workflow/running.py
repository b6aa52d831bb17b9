"""Runs a gate around a block of Python (`trimtab.gate`) or around a command (`gate run`)."""

import os
import shutil
import signal
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import structs

from trimtab.base.errors import InputError, SourceError, TrimtabError
from trimtab.features.gate.logic.verdict import failure_text
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.workflow.measurement import Measurement
from trimtab.features.gate.workflow.review import GateReview

_EXPECTED = ("unchecked", "node-mode", "kubemark")  # notes that follow from the options alone


class BudgetError(TrimtabError, AssertionError):
    """A usage budget or the baseline was exceeded. Test runners count it as a failure."""


class Gate:
    """Holds the result of a block. `summary` is set when the block ends, even if it fails."""

    summary: GateSummary | None = None


@contextmanager
def around_block(keywords: Mapping[str, object]) -> Iterator[Gate]:
    options = GateOptions.from_keywords(keywords, "gate")
    review, gate = GateReview(options), Gate()
    with Measurement(options, review.constraints) as measurement:

        def conclude(measured: GateSummary) -> tuple[GateSummary, list[str]]:
            gate.summary = review.judge(measured, measurement.budgets)
            return gate.summary, review.files.write(gate.summary)

        try:
            yield gate
        except BaseException:
            with suppress(TrimtabError):  # the block's own exception comes first
                conclude(measurement.so_far())  # with no last round, so that Ctrl-C is quick
            raise
        summary, unwritten = conclude(measurement.finish())
    problems = [*(gap.message for gap in summary.gaps), *unwritten]
    if summary.verdict == "failed":
        raise BudgetError("\n".join([failure_text(summary), *problems]))
    if summary.verdict == "incomplete" or unwritten:
        raise SourceError("\n".join(problems))
    for note in (*summary.gaps, *(n for n in summary.notes if n.code not in _EXPECTED)):
        warnings.warn(f"trimtab: {note.message}", stacklevel=3)


_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_FORWARDED = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_STDERR = 2


def around_command(
    words: Sequence[str], options: GateOptions, review: GateReview, *, keep_stdout_clean: bool
) -> GateSummary:
    if not shutil.which(words[0]):
        raise InputError(f"{words[0][:80]!r} is not a program that can be run; check its name")
    with Measurement(options, review.constraints) as measurement:
        status = _run(words, _STDERR if keep_stdout_clean else None)
        measured = structs.replace(measurement.finish(), command_status=status)
    return review.judge(measured, measurement.budgets)


def _run(words: Sequence[str], stdout: int | None) -> int:
    """Runs the command, forwards signals to it, and returns its exit status as a shell would."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if not child:
            early.append(number)
        elif not (signal.Signals(number).name in _FROM_THE_KEYBOARD and _in_foreground()):
            child.send_signal(number)  # a terminal sends keyboard signals to the child itself

    numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
    previous: dict[int, Any] = {
        number: signal.signal(number, forward)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        # Descriptors that we were handed, such as make's, stay open. Our own are not inherited.
        child = subprocess.Popen(words, stdout=stdout, close_fds=False)
        for number in early:
            child.send_signal(number)
        status = child.wait()
    except OSError as error:
        raise InputError(f"cannot run {words[0][:80]!r}: {error.strerror}; check it") from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
