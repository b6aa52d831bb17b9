"""Runs a gate around a command, for `gate run`."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.workflow.measurement import Measurement
from trimtab.features.gate.workflow.review import Review

_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT")
_FORWARDED = (*_FROM_THE_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_STDERR = 2


def around_command(
    words: Sequence[str], options: GateOptions, review: Review, *, keep_stdout_clean: bool
) -> GateSummary:
    if not shutil.which(words[0]):
        raise InputError(f"{words[0][:80]!r} is not a program that can be run; check its name")
    with Measurement(options, review.constraints) as measurement:
        status = _run(words, _STDERR if keep_stdout_clean else None)
        measured = structs.replace(measurement.finish(), command_status=status)
    return review.judge(measured, measurement.budgets)


def _run(words: Sequence[str], stdout: int | None) -> int:
    """Runs the command, forwards our signals to it, and gives its exit status as a shell would."""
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
