"""Polling, background tasks, and a relay that can cut a client off from the real API server."""

import asyncio
import contextlib
import dataclasses
import time
from urllib.parse import urlsplit


async def until(holds, seconds=90):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def running(thing):
    task = asyncio.create_task(thing.run())
    try:
        yield thing
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


class Wire:
    """Relays TCP. `access` leads through it."""

    def __init__(self, access):
        self.access, self._port = access, urlsplit(access.server).port
        self._ends, self._mute = set(), set()
        self.down = False
        self.on_connect = lambda: None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        url = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.access = dataclasses.replace(self.access, server=url)
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def silence(self):
        """Open connections stay open and carry nothing, as when a load balancer forgets them."""
        self._mute |= self._ends

    def cut(self):
        self.down = True
        for end in self._ends:
            end.transport.abort()

    async def _serve(self, reader, writer):
        self.on_connect()
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if not self.down:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                self._ends |= {writer, far_writer}
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        while data := await reader.read(2**16):
            if writer not in self._mute:
                writer.write(data)
        if writer not in self._mute:
            writer.close()
