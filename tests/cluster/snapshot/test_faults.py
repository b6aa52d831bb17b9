"""The real API server, behind a relay that adds the faults that it cannot be made to show."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tests.cluster.client.helpers import sections, write_kubeconfig
from tests.cluster.snapshot.objects import ARGO, Space, said, snapshot, unlisted
from trimtab import SourceError, recommend
from trimtab.cluster.client import api as client


@pytest.fixture
def space(api_server, monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", (0,))
    made = Space(api_server)
    made.deployment("api")
    return made


@pytest.fixture
def faulty(api_server, tmp_path):
    """Gives a kubeconfig. `fault` may answer a URL with a status and a body."""
    token = sections(api_server.kubeconfig)[1]["token"]
    headers = {"Authorization": f"Bearer {token}"}
    with contextlib.ExitStack() as stack:
        real = stack.enter_context(
            httpx.Client(base_url=api_server.server, headers=headers, verify=False)
        )

        def start(fault):
            class Relay(BaseHTTPRequestHandler):
                def do_GET(self):
                    reply = real.get(self.path)
                    status, body = fault(httpx.URL(self.path)) or (reply.status_code, None)
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode() if body else reply.content)

                def log_message(self, *_):
                    pass

            class Server(ThreadingHTTPServer):
                request_queue_size = 64

            server = stack.enter_context(Server(("127.0.0.1", 0), Relay))
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            url = f"http://127.0.0.1:{server.server_port}"
            return write_kubeconfig(tmp_path / "config", {"server": url})

        yield start


def answering(status, plural):
    return lambda url: (status, {"message": "broken"}) if url.path.endswith(plural) else None


@pytest.mark.parametrize("status", [404, 500, 503])
def test_a_cluster_without_rollouts_does_not_need_their_api(space, faulty, status):
    found = space.snapshot(faulty(answering(status, "rollouts")))
    assert found.complete and not found.notes and len(found.namespaces[0].workloads) == 1


@pytest.mark.parametrize("everywhere", [False, True])
def test_rollouts_that_fail_are_sized_from_their_pods(space, faulty, everywhere):
    space.pod(
        "web-1-x2k4p", space.controller("ReplicaSet", "web-1", unlisted(ARGO, "Rollout", "web"))
    )
    found = snapshot(faulty(answering(500, "rollouts")), [] if everywhere else [space.name])
    (namespace,) = (each for each in found.namespaces if each.name == space.name)
    assert [str(each.key) for each in namespace.workloads] == ["Deployment/api", "Rollout/web"]
    assert not found.complete and "answered 500 (broken)" in said(found, "skipped-check")


def test_an_unserved_autoscaling_api_is_not_taken_for_no_autoscalers(space, faulty):
    found = space.snapshot(faulty(answering(404, "horizontalpodautoscalers")))
    assert not found.namespaces[0].autoscalers_known
    assert "autoscaling/v2" in said(found, "skipped-check")


def test_any_other_failing_list_ends_the_run(space, faulty):
    with pytest.raises(SourceError, match="resourcequotas answered 500"):
        space.snapshot(faulty(answering(500, "resourcequotas")))


@pytest.mark.parametrize("resumable", [True, False])
def test_an_expired_page_never_loses_or_repeats_a_pod(space, faulty, monkeypatch, resumable):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    owner = space.controller("StatefulSet", "db")
    for number in range(5):
        space.pod(f"db-{number}", owner)
    expired = []

    def expire_once(url):
        if url.path.endswith("pods") and "continue" in url.params and not expired:
            expired.append(url)
            return 410, {"metadata": {"continue": url.params["continue"] if resumable else ""}}

    if resumable:
        pods = space.workloads(faulty(expire_once))["StatefulSet/db"].pods
        assert expired and [pod.name for pod in pods] == [f"db-{n}" for n in range(5)]
    else:
        with pytest.raises(SourceError, match="expired midway; try again"):
            space.snapshot(faulty(expire_once))


def test_a_scans_independent_requests_do_not_wait_for_each_other(space, faulty):
    paths = ("/version", "/api/v1/namespaces", "/api/v1/pods", "/api/v1/services")
    all_sent = threading.Barrier(len(paths), timeout=20)

    def hold(url):
        if url.path in paths and "continue" not in url.params:
            all_sent.wait()
            return 400, {"message": "all were sent"}

    with pytest.raises(SourceError, match="all were sent"):
        recommend(kubeconfig=faulty(hold))
