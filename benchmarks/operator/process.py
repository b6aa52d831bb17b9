"""Runs `trimtab operator` as a child process, and observes its memory, probes and log."""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import aiohttp
import psutil

from trimtab.base.tasks import together

from ..fleet.common import HOST, FleetError
from ..fleet.servers import free_ports
from .manifests import Json


class Operator:
    def __init__(self, child: asyncio.subprocess.Process, port: int, log: Path) -> None:
        self._child, self._url, self._log = child, f"http://{HOST}:{port}", log
        self.pid = child.pid
        self.started = time.monotonic()
        self.ready_after: float | None = None
        self.peak_megabytes = 0.0  # of four samples a second
        self.slowest_probe = 0.0  # seconds, of /healthz once it is ready

    def megabytes(self) -> float:
        """Returns the RSS, with child processes. Shared libraries count once for each."""
        rss = 0
        with contextlib.suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self._child.pid)
            for each in (parent, *parent.children(recursive=True)):
                rss += each.memory_info().rss
        return rss / 1e6

    def logged(self, event: str) -> list[Json]:
        lines = self._log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"{event}"' in line]

    def passes(self) -> list[Json]:
        """Returns the log entries of the full sizing passes from cached Profiles."""
        return [each for each in self.logged("sized") if each["full"] and not each["refresh"]]

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            if self._child.returncode is not None:
                raise FleetError(f"the operator ended:\n{self._log.read_text()[-2000:]}")
            await asyncio.sleep(0.5)

    async def probe(self) -> None:
        while True:
            began, path = time.monotonic(), "/healthz" if self.ready_after else "/readyz"
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with aiohttp.request("GET", self._url + path) as reply:
                    if self.ready_after:
                        self.slowest_probe = max(self.slowest_probe, time.monotonic() - began)
                    elif reply.ok:
                        self.ready_after = time.monotonic() - self.started
            await asyncio.sleep(0.25)

    async def sample_memory(self) -> None:
        while True:
            self.peak_megabytes = max(self.peak_megabytes, self.megabytes())
            await asyncio.sleep(0.25)


@contextlib.asynccontextmanager
async def operator(flags: Sequence[str], log: Path, *command: str) -> AsyncIterator[Operator]:
    (port,) = free_ports(1)
    argv = ["-m", "trimtab", "operator", *command, f"--listen={HOST}:{port}", *flags]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TRIMTAB_")}
    with log.open("wb") as file:  # Linux schedules a session's threads as a group, like a pod's
        child = await asyncio.create_subprocess_exec(
            sys.executable, *argv, stdout=file, stderr=file, env=environment, start_new_session=True
        )
    running = Operator(child, port, log)
    probing = asyncio.create_task(together(running.probe(), running.sample_memory()))
    try:
        yield running
    finally:
        probing.cancel()
        with contextlib.suppress(ProcessLookupError):
            child.terminate()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), 60)
            child.kill()
        await child.wait()
