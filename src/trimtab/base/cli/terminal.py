"""Writes results to stdout, and progress and warnings to stderr."""

import io
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from trimtab.base.errors import SourceError

_QUIET_SECONDS = 1.0  # shorter work needs no bar


def width() -> int:
    return shutil.get_terminal_size((80, 24)).columns


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def has_reader() -> bool:
    """Says whether anything still reads stdout. `write` points a closed pipe at the null device."""
    nowhere = os.stat(os.devnull)  # noqa: PTH116
    return sys.stdout is not None and not os.path.samestat(os.fstat(sys.stdout.fileno()), nowhere)


def colored() -> bool:
    refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return is_terminal(sys.stdout) and not refused


def write(text: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        _send(sys.stdout, text)
    except BrokenPipeError:
        pass  # a reader such as `head` closed the pipe; warnings and the status still follow
    except OSError as error:
        raise SourceError(f"cannot write the output: {error.strerror}; send it elsewhere") from None


def warn(message: str) -> None:
    lines = ("".join(c if c.isprintable() else "?" for c in line) for line in message.split("\n"))
    with suppress(OSError):
        _send(sys.stderr, "trimtab: " + "\n".join(lines) + "\n")


class Warnings(logging.Handler):
    """Shows logged warnings, such as a long wait for a server, as `warn` does."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(self.format(record))


def _send(stream: TextIO | None, text: str) -> None:
    if stream is None:  # the caller closed it
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise Python's own flush at exit fails again, and replaces the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yields a callback for the share of work done. It shows a bar on a terminal after a second."""
    started = time.monotonic()
    update: Callable[[float], None] | None = None

    def report(share: float) -> None:
        nonlocal update
        if not update and is_terminal(sys.stderr) and time.monotonic() - started > _QUIET_SECONDS:
            update = _show_bar(stack, title)
        if update:
            update(share)

    with ExitStack() as stack:
        yield report


def _show_bar(stack: ExitStack, title: str) -> Callable[[float], None]:
    from rich.console import Console
    from rich.progress import Progress

    bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
    task = bar.add_task(title, total=1)
    return lambda share: bar.update(task, completed=share)
