import contextlib
import functools
import os
import ssl
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from tests.support.servers import oldest_programs, require_program


@pytest.fixture
def use_helm(tmp_path, monkeypatch):
    """Puts a real Helm first on the PATH, for a user whose home is empty."""

    def use(major):
        program = require_program("helm")
        if major == 3:
            with oldest_programs():
                program = require_program("helm")
        for name in [each for each in os.environ if each.startswith(("HELM_", "XDG_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("PATH", f"{Path(program).parent}{os.pathsep}{os.environ['PATH']}")

    return use


@pytest.fixture
def helm4(use_helm):
    use_helm(4)


@pytest.fixture(params=[3, 4], ids=["helm3", "helm4"])
def each_helm(request, use_helm):
    use_helm(request.param)


@contextlib.contextmanager
def serving(folder, scheme, tls=None):
    """Serves `.folder` on loopback at `.url`, and lists the paths asked for in `.seen`."""
    seen = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            seen.append(self.path)

        def guess_type(self, path):
            is_manifest = "/manifests/" in path
            return "application/vnd.oci.image.manifest.v1+json" if is_manifest else "text/plain"

    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as web:
        if tls:
            web.socket = tls.wrap_socket(web.socket, server_side=True)
        web.folder, web.seen, web.url = folder, seen, f"{scheme}://127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        yield web
        web.shutdown()


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served", "http") as web:
        yield web


@pytest.fixture
def registry(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serving(tmp_path / "registry", "oci", tls) as web:
        yield web
