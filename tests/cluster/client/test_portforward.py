import asyncio
import contextlib
import json

import psutil
import pytest
from aiohttp import web
from yarl import URL

from tests.cluster.client.helpers import (
    CA,
    client_for,
    echo,
    fetch,
    in_loop,
    sections,
    server_tls,
    serving,
)
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError, Unreachable
from trimtab.cluster.client.http import HttpClient
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.cluster.client.portforward import forward
from trimtab.cluster.client.tls import Tls

SIZE = 30_000_000
SITE = f"""
mkdir -p /tmp/www/cgi-bin && cd /tmp/www && head -c {SIZE} /dev/zero > large
cat > cgi-bin/who <<'END'
#!/bin/sh
printf 'Content-Type: text/plain\\r\\n\\r\\n%s' "$HTTP_AUTHORIZATION"
END
chmod +x cgi-bin/who && exec httpd -f -p 8080
"""


@pytest.fixture(scope="module")
def site(lab):
    container = {
        "name": "site",
        "image": "localhost/busybox:lab",
        "command": ["sh", "-c", SITE],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
    }
    lab.kubectl("create", "namespace", "tunnel")
    lab.kubectl("-n", "tunnel", "wait", "--for=create", "serviceaccount/default")
    metadata = {"namespace": "tunnel", "name": "site"}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    lab.kubectl("-n", "tunnel", "wait", "--for=condition=Ready", "pod/site", "--timeout=90s")
    yield lab
    lab.kubectl("delete", "namespace", "tunnel", "--wait=false")


@contextlib.asynccontextmanager
async def through(client, port=8080, url="http://site.invalid", **options):
    async with (
        client,
        forward(client, "tunnel", "site", port) as tunnel,
        HttpClient(url, tunnel=tunnel, **options) as server,
    ):
        yield server


def admin(lab):
    return Client(load_access(lab.kubeconfig, None))


@in_loop
async def test_a_pod_gets_the_authorization_header_and_nothing_listens_here(site):
    def listeners():
        return [c for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]

    before = listeners()
    async with through(admin(site), headers={"Authorization": "Bearer for-the-pod"}) as server:
        assert await fetch(server, "/cgi-bin/who") == b"Bearer for-the-pod"
        assert listeners() == before


@in_loop
async def test_concurrent_large_replies_arrive_whole_beside_a_stalled_one(site):
    async with through(admin(site)) as server, server.request("GET", "/large"):
        bodies = await asyncio.gather(*(fetch(server, "/large") for _ in range(4)))
    assert [body.count(0) for body in bodies] == [SIZE] * 4


@in_loop
async def test_a_closed_port_in_the_pod_is_unreachable(site):
    async with through(admin(site), port=8081) as server:
        with pytest.raises(Unreachable, match=r"tunnel/site:8081.*refused"):
            await fetch(server)


@in_loop
async def test_a_missing_permission_is_a_403_and_get_with_create_suffices(site, tmp_path):
    verbs = ["--verb=get,create", "--resource=pods/portforward"]
    site.kubectl("-n", "tunnel", "create", "role", "forward", *verbs)
    site.kubectl("-n", "tunnel", "create", "rolebinding", "ann", "--role=forward", "--user=ann")
    cluster, user = sections(site.kubeconfig)
    for section in (cluster, user):
        for key in section.keys() & {"certificate-authority", "client-certificate", "client-key"}:
            section[key] = str(site.kubeconfig.parent / section[key])
    with pytest.raises(HttpError, match='cannot get resource "pods/portforward"') as caught:
        async with through(client_for(tmp_path, cluster, user | {"as": "bob"})):
            pass
    assert caught.value.status == 403
    async with through(client_for(tmp_path, cluster, user | {"as": "ann"})) as server:
        assert len(await fetch(server, "/large")) == SIZE


@contextlib.asynccontextmanager
async def api_server_that(act):
    """`act` takes over each tunnel once its first bytes have come."""

    async def handle(request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        for channel in (b"\0", b"\1"):
            await socket.send_bytes(channel + (8080).to_bytes(2, "little"))
        async for message in socket:
            await act(socket, request.transport, message.data[1:])
            break
        return socket

    async with serving(handle) as url:
        yield Client(Access("test", url))


@pytest.mark.parametrize("ending", ["cut", "error"])
@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nhalf",
    ],
)
@in_loop
async def test_a_tunnel_that_dies_never_looks_like_a_whole_reply(reply, ending):
    async def act(socket, transport, request):
        await socket.send_bytes(b"\0" + reply)
        if ending == "cut":
            transport.close()
        else:
            await socket.send_bytes(b"\1sandbox is gone")
            await socket.close()

    async with api_server_that(act) as client, through(client) as server:
        with pytest.raises(Unreachable, match="was lost" if ending == "cut" else "sandbox is gone"):
            await fetch(server)


@in_loop
async def test_https_is_checked_against_the_urls_host_inside_the_tunnel():
    async def act(socket, transport, hello):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(pod).port)
        writer.write(hello)

        async def replies():
            while data := await reader.read(2**16):
                await socket.send_bytes(b"\0" + data)

        replying = asyncio.create_task(replies())
        with contextlib.closing(writer):
            async for message in socket:
                writer.write(message.data[1:])
        replying.cancel()

    tls = Tls(ca_data=CA.cert_pem.bytes())
    async with serving(echo, server_tls("site.invalid")) as pod, api_server_that(act) as client:
        async with through(client, url="https://site.invalid", tls=tls) as server:
            assert json.loads(await fetch(server))["Host"] == "site.invalid"
        async with through(client, url="https://other.invalid", tls=tls) as server:
            with pytest.raises(Unreachable, match="set the TLS server name"):
                await fetch(server)
