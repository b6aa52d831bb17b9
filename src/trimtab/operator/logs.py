"""Writes the log of the operator and the webhook to stderr, as one JSON object on each line."""

import logging
import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from logging.handlers import QueueHandler
from typing import Literal

import msgspec

from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.informers.informer import InformerGroup

Level = Literal["info", "warning", "error"]

MAX_QUEUED_LINES = 1000
_POLL_SECONDS = 0.1

# A full queue, a full disk or a closed pipe loses the line. Reporting that on stderr could block.
logging.raiseExceptions = False
_handler: logging.Handler = logging.StreamHandler()


def log(event: str, message: str, level: Level = "info", **fields: object) -> None:
    head = {"time": datetime.now(UTC), "level": level, "event": event, "message": message}
    _handler.handle(logging.makeLogRecord({"msg": msgspec.json.encode(head | fields).decode()}))


@contextmanager
def queued_logging() -> Iterator[None]:
    """Writes log lines from a background thread, so that a blocked stderr never blocks `log`.

    That thread polls. If `log` woke it, the kernel could take the core from the caller, who would
    then wait for every other busy process before it went on.
    """
    global _handler
    direct, lines = _handler, queue.Queue[logging.LogRecord](MAX_QUEUED_LINES)
    stopping = threading.Event()

    def write() -> None:
        is_last = False
        while not is_last:
            is_last = stopping.wait(_POLL_SECONDS)
            while not lines.empty():
                direct.handle(lines.get())

    writer = threading.Thread(target=write, name="log", daemon=True)
    writer.start()
    _handler = QueueHandler(lines)
    try:
        yield
    finally:
        _handler = direct
        stopping.set()
        writer.join()


class _Relay(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        package, _, topic = record.name.partition(".")
        event = topic if package == "trimtab" else "library"
        log(event, self.format(record), "warning", logger=record.name)


def relay_libraries() -> None:
    """Sends the warnings of `logging` and `warnings` through `log`, so that they are JSON too."""
    logging.getLogger().addHandler(_Relay(logging.WARNING))
    logging.captureWarnings(True)


class ChangeLogger:
    """Logs the state of the watches, and other problems, only when they change."""

    def __init__(self) -> None:
        self._fresh = False
        self._problems: dict[str, str | None] = {}

    def watches(self, watches: InformerGroup, **fields: object) -> None:
        if self._fresh != watches.fresh:
            self._fresh = not self._fresh
            event, state = ("fresh", "current") if self._fresh else ("stale", "stale")
            log(event, f"the watches are {state}", "info", **fields)
        problem = str(error) if (error := watches.error) else None
        if isinstance(error, HttpError) and error.status == 404:
            problem = f"{error}; install the chart's CustomResourceDefinitions"
        self.problem("watches", problem)

    def problem(self, component: str, problem: str | None) -> None:
        if problem and problem != self._problems.get(component):
            log(f"{component}-failing", problem, "warning")
        self._problems[component] = problem
