"""Small servers for faults that a real API server cannot produce, and kubeconfig writers."""

import asyncio
import base64
import contextlib
import functools
import json
import socket
import ssl
import sys

import trustme
import yaml
from aiohttp import web

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import read_body
from trimtab.cluster.client.kubeconfig import load_access

CA = trustme.CA()
V1 = "client.authentication.k8s.io/v1"


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 120))

    return run


def b64(data):
    return base64.b64encode(data).decode()


def server_tls(name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    CA.issue_cert(name).configure_cert(context)
    return context


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def echo(request):
    return web.json_response({"target": request.raw_path, **request.headers})


@contextlib.asynccontextmanager
async def serving(handler, tls=None):
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    try:
        yield f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def serving_bytes(handler, tls=None):
    """Yields HOST:PORT. `handler` gets a reader and a writer."""

    async def closing(reader, writer):
        ended = (OSError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*ended):
            await handler(reader, writer)

    with contextlib.closing(await asyncio.start_server(closing, "127.0.0.1", 0, ssl=tls)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def fetch(endpoint, path="/", method="GET", **options):
    async with endpoint.request(method, path, **options) as response:
        return await read_body(response, 2**28)


def write_kubeconfig(path, cluster, user=None, name="main", **context):
    document = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(document))
    return path


def trusted(url):
    return {"server": url, "certificate-authority-data": b64(CA.cert_pem.bytes())}


def client_for(folder, cluster, user=None):
    return Client(load_access(write_kubeconfig(folder / "config", cluster, user), None))


def sections(kubeconfig):
    """The first cluster and user of a kubeconfig."""
    document = yaml.safe_load(kubeconfig.read_text())
    return document["clusters"][0]["cluster"], document["users"][0]["user"]


async def username(client):
    return (await user_info(client))["username"]


async def user_info(client):
    reply = await fetch(
        client,
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        "POST",
        headers={"Content-Type": "application/json"},
        body=b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}',
    )
    return json.loads(reply)["status"]["userInfo"]


class Plugin:
    """A real program that prints each status in turn, and then the last one for ever."""

    def __init__(self, folder, *statuses, version=V1, exit_status=0, **settings):
        self._log = folder / "runs"
        self._log.touch()
        self.path = folder / "plugin"
        self.path.write_text(f"""#!{sys.executable} -S
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
with open({str(self._log)!r}, "r+") as log:
    run = min(len(log.readlines()), {len(statuses) - 1})
    print(json.dumps([info, sys.argv[1:], os.environ.get("PROFILE")]), file=log)
status = {statuses!r}[run]
print(json.dumps({{"kind": "ExecCredential", "apiVersion": {version!r}, "status": status}}))
sys.exit({exit_status})
""")
        self.path.chmod(0o700)
        spec = {"command": "./plugin", "apiVersion": version, "interactiveMode": "Never"}
        self.user = {"exec": spec | settings}

    @property
    def runs(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]
