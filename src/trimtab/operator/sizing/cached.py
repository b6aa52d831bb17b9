"""Sizes namespaces from their cached Profiles, in worker processes if there are many workloads."""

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
from trimtab.features.recommend.logic.namespaces import NamespacePlanner, ProfileCallback
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Workload
from trimtab.sizing.settings import Settings
from trimtab.usage.cache.database import Cache
from trimtab.usage.profiling.history import History

Rows = Mapping[Owner, Sequence[Recommendation]]

STALE_AFTER = DAY  # cached Profiles that end longer ago than this are not used
PROCESSES = 2  # each holds about 200 MB while the pass lasts
MIN_WORKLOADS_FOR_POOL = 2000  # a worker process takes some seconds to start


class SizingTask(NamedTuple):
    """One namespace to size. It may be pickled and sent to a worker process."""

    namespace: Namespace
    workloads: Sequence[Workload]
    settings: Mapping[Owner, Settings]
    callback: ProfileCallback | None

    def planner(self, nodes: NodeSizes, window: Span) -> NamespacePlanner:
        return NamespacePlanner(
            self.namespace,
            self.workloads,
            nodes,
            window,
            self.settings,
            self.callback,
            track_records=False,
        )


class SizingResult(NamedTuple):
    rows: Rows
    window: Span
    callback: ProfileCallback | None  # the copy that was called, which may be a worker's


class CachedProfiles(NamedTuple):
    cache: Cache
    nodes: NodeSizes
    window: Span  # the window asked for; the cached one may end earlier

    def size(self, task: SizingTask) -> SizingResult | None:
        """Sizes one namespace, or returns None if its cached Profiles are missing or unusable."""
        with suppress(Exception):  # the caller then reads the source, which reports any error
            found = self.cache.load(task.namespace.name, to_size=True)
            if found and found.window and _is_usable(found.window, self.window):
                rows = rows_of(task.planner(self.nodes, found.window), found.history)
                return SizingResult(rows, found.window, task.callback)
        return None

    async def size_all(
        self, tasks: Sequence[SizingTask]
    ) -> AsyncGenerator[tuple[SizingTask, SizingResult | None]]:
        """Yields each task with the result of `size`, in any order."""

        async def size(task: SizingTask) -> tuple[SizingTask, SizingResult | None]:
            if pool:
                with suppress(BrokenExecutor, OSError):  # a worker may be OOM-killed
                    return task, await asyncio.wrap_future(pool.submit(_size_in_worker, task))
            return task, self.size(task)

        with ExitStack() as stack:
            pool = None
            if sum(len(each.workloads) for each in tasks) >= MIN_WORKLOADS_FOR_POOL:
                with suppress(OSError):  # a pool needs /dev/shm
                    context = multiprocessing.get_context("spawn")  # a fork would copy held locks
                    pool = ProcessPoolExecutor(PROCESSES, context, _start_worker, (self,))
                    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            at_once = 2 * PROCESSES if pool else 1  # so that no process waits for its next task
            async with aclosing(as_finished(map(size, tasks), at_once)) as finished:
                async for each in finished:
                    yield each


def rows_of(planner: NamespacePlanner, history: History) -> Rows:
    planned = (each.rows for each in planner.plan(history) if each.rows)
    return {Owner(rows[0].kind, rows[0].workload): rows for rows in planned}


def _is_usable(cached: Span, wanted: Span) -> bool:
    return cached.length == wanted.length and 0 <= wanted.end - cached.end < STALE_AFTER


_worker_profiles: CachedProfiles  # sent once, since it holds every node


def _start_worker(cached: CachedProfiles) -> None:
    global _worker_profiles
    _worker_profiles = cached
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _size_in_worker(task: SizingTask) -> SizingResult | None:
    return _worker_profiles.size(task)
