"""One JSON object a line, on stderr."""

import logging
import queue
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

import msgspec

Level = Literal["info", "warning", "error"]

MOST_WAITING_LINES = 1000

_turn = threading.Lock()


def log(event: str, message: str, level: Level = "info", **facts: object) -> None:
    _write(_line(event, message, level, facts))


class Backlog:
    """For lines that nothing may wait for. While the log is stuck, those past a limit are lost."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str] = queue.Queue(MOST_WAITING_LINES)
        threading.Thread(target=self._write_all, name="log", daemon=True).start()

    def log(self, event: str, message: str, level: Level = "info", **facts: object) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(_line(event, message, level, facts))

    def finish(self) -> None:
        self._lines.join()

    def _write_all(self) -> None:
        while True:
            _write(self._lines.get())
            self._lines.task_done()


def _line(event: str, message: str, level: Level, facts: dict[str, object]) -> str:
    head = {"time": datetime.now(UTC), "level": level, "event": event, "message": message}
    return msgspec.json.encode(head | facts).decode()


def _write(line: str) -> None:
    with _turn, suppress(OSError):  # a full disk or a closed pipe must not stop the work
        sys.stderr.write(f"{line}\n")
        sys.stderr.flush()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log("library", self.format(record), "warning", logger=record.name)


def relay_libraries() -> None:
    """So that their warnings are JSON too."""
    logging.getLogger().addHandler(_Relay(logging.WARNING))
    logging.captureWarnings(True)
