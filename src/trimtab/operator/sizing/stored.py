"""Sizes namespaces from their stored Profiles. A large pass is shared among processes."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncGenerator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import ExitStack, aclosing, suppress
from typing import NamedTuple

from trimtab.base.tasks import as_finished
from trimtab.base.times import DAY, Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.logic.namespaces import NamespacePlanner, Witness
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Workload
from trimtab.sizing.settings import Settings
from trimtab.usage.cache.database import Cache
from trimtab.usage.profiling.history import History

Rows = Mapping[Owner, Sequence[Recommendation]]

STALE_AFTER = DAY  # stored Profiles that end longer ago are not sized
PROCESSES = 2  # each holds about 200 MB while the pass lasts
WORTH_SHARING = 2000  # workloads; a process takes some seconds to start


class Task(NamedTuple):
    """What is asked of one namespace. It may be copied to another process."""

    namespace: Namespace
    workloads: Sequence[Workload]
    settings: Mapping[Owner, Settings]
    witness: Witness | None

    def planner(self, nodes: NodeSizes, window: Span) -> NamespacePlanner:
        return NamespacePlanner(
            self.namespace, self.workloads, nodes, window, self.settings, self.witness
        )


class Answer(NamedTuple):
    rows: Rows
    window: Span
    witness: Witness | None  # the copy that saw the Profiles


class Stored(NamedTuple):
    cache: Cache
    nodes: NodeSizes
    window: Span  # as wanted

    def size(self, task: Task) -> Answer | None:
        """None where stored Profiles won't do."""
        with suppress(Exception):  # the source may serve, or else tells what is wrong
            found = self.cache.load(task.namespace.name, to_size=True)
            if found and found.window and _serves(found.window, self.window):
                rows = rows_of(task.planner(self.nodes, found.window), found.history)
                return Answer(rows, found.window, task.witness)
        return None

    async def size_all(self, tasks: Sequence[Task]) -> AsyncGenerator[tuple[Task, Answer | None]]:
        """In any order."""

        async def size(task: Task) -> tuple[Task, Answer | None]:
            if pool:
                with suppress(BrokenExecutor, OSError):  # as when one is killed for its memory
                    return task, await asyncio.wrap_future(pool.submit(_size_in_process, task))
            return task, self.size(task)

        with ExitStack() as stack:
            pool = None
            if sum(len(each.workloads) for each in tasks) >= WORTH_SHARING:
                with suppress(OSError):  # without /dev/shm
                    context = multiprocessing.get_context("spawn")  # a fork would copy held locks
                    pool = ProcessPoolExecutor(PROCESSES, context, _begin, (self,))
                    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            at_once = 2 * PROCESSES if pool else 1  # so that no process waits for its next task
            async with aclosing(as_finished(map(size, tasks), at_once)) as finished:
                async for each in finished:
                    yield each


def rows_of(planner: NamespacePlanner, history: History) -> Rows:
    planned = (each.rows for each in planner.plan(history) if each.rows)
    return {Owner(rows[0].kind, rows[0].workload): rows for rows in planned}


def _serves(stored: Span, wanted: Span) -> bool:
    return stored.length == wanted.length and 0 <= wanted.end - stored.end < STALE_AFTER


_of_this_process: Stored  # sent once, since it holds every node


def _begin(stored: Stored) -> None:
    global _of_this_process
    _of_this_process = stored
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _size_in_process(task: Task) -> Answer | None:
    return _of_this_process.size(task)
