"""Tunnels HTTP to a pod's port. Unlike the service proxy, this passes every header on.

Each connection is one WebSocket, joined to a socket pair inside this process, so nothing listens on
this machine. It needs `get` on `pods/portforward`, and from Kubernetes 1.35 also `create`.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aiohttp

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.connections import DialedSocket, Dialer
from trimtab.cluster.client.failures import HttpError, Unreachable, one_line

# Each message starts with its channel's number, and each channel with the port's two bytes.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2
_SEND_BYTES = 2**15


@asynccontextmanager
async def forward(client: Client, namespace: str, pod: str, port: int) -> AsyncIterator[Dialer]:
    """Opens a tunnel for an HttpClient. A missing pod or RBAC permission raises HttpError."""
    tunnel = _Tunnel(client, namespace, pod, port)
    await tunnel.check()
    try:
        yield tunnel
    finally:
        await tunnel.close()


class _Tunnel:
    """Dials each connection to the pod over a WebSocket of its own."""

    def __init__(self, client: Client, namespace: str, pod: str, port: int) -> None:
        self._client = client
        self._path = f"/api/v1/namespaces/{quote(namespace, '')}/pods/{quote(pod, '')}/portforward"
        self._port = port
        self._name = f"the port-forward to {namespace}/{pod}:{port}"
        self._relays: set[asyncio.Task[None]] = set()

    async def check(self) -> None:
        await (await self._open()).close()

    async def dial(self, host: str, port: int) -> DialedSocket:
        try:
            websocket = await self._open()
        except HttpError as error:
            if error.status == 403:
                raise
            # The caller would take this status for the pod's own answer.
            raise Unreachable(f"{self._name} failed: {error.detail}; try again") from None
        near, far = socket.socketpair()
        far.setblocking(False)
        dialed = DialedSocket(near)
        relay = asyncio.create_task(self._relay(websocket, far, dialed))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        return dialed

    async def close(self) -> None:
        await asyncio.sleep(0)  # a task that is cancelled before it starts never cleans up
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _open(self) -> aiohttp.ClientWebSocketResponse:
        return await self._client.websocket(self._path, [("ports", str(self._port))], _PROTOCOL)

    async def _relay(
        self, websocket: aiohttp.ClientWebSocketResponse, far: socket.socket, dialed: DialedSocket
    ) -> None:
        sending = asyncio.create_task(_send(far, websocket))
        problem: str | None = "it was closed"
        try:
            with suppress(OSError, aiohttp.ClientError):
                problem = await _receive(websocket, far)
        finally:
            if problem:
                dialed.failure = f"{self._name} broke: {problem}; check the pod and its port"
            sending.cancel()
            try:
                await asyncio.wait([sending])
            finally:
                far.close()
                await websocket.close()


async def _send(far: socket.socket, websocket: aiohttp.ClientWebSocketResponse) -> None:
    loop = asyncio.get_running_loop()
    with suppress(OSError, aiohttp.ClientError):
        while data := await loop.sock_recv(far, _SEND_BYTES):
            await websocket.send_bytes(_DATA + data)
    await websocket.close()


async def _receive(websocket: aiohttp.ClientWebSocketResponse, far: socket.socket) -> str | None:
    """Copies the pod's bytes to the socket. Returns why the tunnel broke, or None if it did not."""
    loop = asyncio.get_running_loop()
    to_skip = {_DATA: _PORT_BYTES, _ERROR: _PORT_BYTES}
    while (message := await websocket.receive()).type is aiohttp.WSMsgType.BINARY:
        channel = message.data[:1]
        if channel not in to_skip:
            continue
        payload = memoryview(message.data)[1 + to_skip[channel] :]
        to_skip[channel] = max(0, to_skip[channel] - len(message.data) + 1)
        if payload and channel == _ERROR:
            return one_line(bytes(payload).decode(errors="replace"))
        await loop.sock_sendall(far, payload)
    ended = message.type is aiohttp.WSMsgType.CLOSE and message.data == aiohttp.WSCloseCode.OK
    return None if ended else "the connection to the API server was lost"
