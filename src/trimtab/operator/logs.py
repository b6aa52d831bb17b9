"""One JSON object a line, on stderr."""

import logging
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

Level = Literal["info", "warning", "error"]

MOST_WAITING_LINES = 1000

_turn = threading.Lock()
_backlog: queue.Queue[str] | None = None


def log(event: str, message: str, level: Level = "info", **facts: object) -> None:
    head = {"time": datetime.now(UTC), "level": level, "event": event, "message": message}
    line = msgspec.json.encode(head | facts).decode()
    if (backlog := _backlog) is None:
        _write(line)
    else:
        with suppress(queue.Full):
            backlog.put_nowait(line)


@contextmanager
def never_waiting() -> Iterator[None]:
    """A thread does the writing. While the log is stuck, lines past a limit are lost."""
    global _backlog
    _backlog = backlog = queue.Queue[str](MOST_WAITING_LINES)
    threading.Thread(target=_write_all, args=[backlog], name="log", daemon=True).start()
    try:
        yield
    finally:
        _backlog = None
        backlog.join()


def _write_all(backlog: queue.Queue[str]) -> None:
    while True:
        _write(backlog.get())
        backlog.task_done()


def _write(line: str) -> None:
    with _turn, suppress(OSError):  # a full disk or a closed pipe must not stop the work
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        package, _, topic = record.name.partition(".")
        event = topic if package == "trimtab" else "library"
        log(event, self.format(record), "warning", logger=record.name)


def relay_libraries() -> None:
    """So that their warnings are JSON too."""
    logging.getLogger().addHandler(_Relay(logging.WARNING))
    logging.captureWarnings(True)
