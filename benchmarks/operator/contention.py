"""Makes a process compete for a core, and reads how long the kernel's scheduler kept it waiting."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from ..fleet.common import FleetError

_BUSY_LOOP = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"


class Scheduled(NamedTuple):
    """The seconds for which a thread has run, and has been ready to run without a core."""

    running: float
    waiting: float

    @staticmethod
    def of(thread_id: int) -> "Scheduled":
        running, waiting, _ = Path(f"/proc/{thread_id}/schedstat").read_text().split()
        return Scheduled(int(running) / 1e9, int(waiting) / 1e9)


@contextlib.contextmanager
def sharing_a_core(pid: int, busy: int) -> Iterator[None]:
    """Confines a process to one core with `busy` processes that never rest.

    The caller, and the processes that it starts meanwhile, keep to the other cores.
    """
    cores = os.sched_getaffinity(0)
    if len(cores) < 2:
        raise FleetError("--busy needs two cores, so that the sender is not held up too")
    shared = {max(cores)}
    with contextlib.ExitStack() as stack:
        for thread in psutil.Process(pid).threads():
            os.sched_setaffinity(thread.id, shared)
        for _ in range(busy):
            rival = subprocess.Popen([sys.executable, "-c", _BUSY_LOOP], start_new_session=True)
            stack.callback(stack.enter_context(rival).kill)
            os.sched_setaffinity(rival.pid, shared)
        os.sched_setaffinity(0, cores - shared)
        stack.callback(os.sched_setaffinity, 0, cores)
        yield
