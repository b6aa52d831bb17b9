"""Relays loopback connections as one network link would: it limits, delays and counts bytes."""

import asyncio
import contextlib
import json
import math
import threading
import time
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from yarl import URL

from benchmarks.fleet.common import HOST

T = TypeVar("T")

PACKET_BYTES = 2**14
WINDOW_PACKETS = 256  # that one connection may have on their way, like TCP's window
QUEUE_SECONDS = 0.02  # of bytes that may wait for their turn, as in a router


@dataclass
class _Direction:
    """One direction of the link, which all connections share."""

    bytes_per_second: float
    moved: int = 0
    free_at: float = 0

    def send(self, size: int) -> float:
        """Returns the time at which these bytes will have left, after those before them."""
        self.moved += size
        self.free_at = max(self.free_at, time.monotonic()) + size / self.bytes_per_second
        return self.free_at


class Link:
    """A link to servers on loopback. It loses no packets, and has no TCP slow start."""

    def __init__(self, megabits: float = math.inf, round_trip: float = 0) -> None:
        """The link carries `megabits` a second each way, and `round_trip` is in seconds."""
        self._up, self._down = (_Direction(megabits * 1e6 / 8) for _ in range(2))
        self._round_trip = round_trip
        self._servers: list[asyncio.Server] = []

    def __enter__(self) -> Self:
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()

    @property
    def moved(self) -> int:
        """The bytes that have crossed the link so far, in both directions."""
        return self._up.moved + self._down.moved

    def to(self, url: str) -> str:
        """Returns the URL at which a server on loopback is reached over this link."""
        relay = partial(self._relay, URL(url).port)
        self._servers.append(server := self._call(asyncio.start_server(relay, HOST, 0)))
        return str(URL(url).with_port(server.sockets[0].getsockname()[1]))

    def kubeconfig(self, original: Path, copy: Path) -> Path:
        """Copies a fleet's kubeconfig, so that it reaches the API server over this link."""
        config = json.loads(original.read_text())
        for each in config["clusters"]:
            each["cluster"]["server"] = self.to(each["cluster"]["server"])
        copy.touch(0o600)
        copy.write_text(json.dumps(config))
        return copy

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())
            for server in self._servers:
                server.close()

    def _call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _relay(
        self, port: int | None, requests: asyncio.StreamReader, client: asyncio.StreamWriter
    ) -> None:
        ended = OSError, ExceptionGroup, asyncio.CancelledError
        with contextlib.suppress(*ended), contextlib.closing(client):
            await asyncio.sleep(self._round_trip)  # TCP's handshake
            replies, server = await asyncio.open_connection(HOST, port)
            with contextlib.closing(server):
                async with asyncio.TaskGroup() as tasks:
                    for source, direction, sink in (
                        (requests, self._up, server),
                        (replies, self._down, client),
                    ):
                        packets: _Packets = asyncio.Queue(WINDOW_PACKETS)
                        tasks.create_task(_send(source, direction, packets))
                        tasks.create_task(_deliver(packets, self._round_trip / 2, sink))


_Packets = asyncio.Queue[tuple[float, bytes]]  # when each left; an empty one ends the stream


async def _send(source: asyncio.StreamReader, direction: _Direction, packets: _Packets) -> None:
    while True:
        data = await source.read(PACKET_BYTES)
        left = direction.send(len(data))
        await packets.put((left, data))
        if not data:
            return
        await asyncio.sleep(left - QUEUE_SECONDS - time.monotonic())


async def _deliver(packets: _Packets, delay: float, sink: asyncio.StreamWriter) -> None:
    while True:
        left, data = await packets.get()
        await asyncio.sleep(left + delay - time.monotonic())
        if not data:
            sink.write_eof()
            return
        sink.write(data)
        await sink.drain()
