"""A reply that a proxy ends early never passes for a whole one."""

import contextlib
import itertools
import socket
import subprocess
import time

import pytest

import trimtab
from benchmarks.fleet.servers import free_ports
from tests.support import faults, history
from tests.support.faults import Reply, frames_of
from tests.support.history import END, MI, container, owners, restarts, scrapes
from trimtab.base.times import HOUR, SECOND
from trimtab.usage.sources.prometheus import replies, retries

pytestmark = pytest.mark.lab

NAMESPACE = "cut-replies"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}
}}
"""


@pytest.fixture(scope="module")
def backend(_servers, api_server):
    """Its frames are so small that each series spans several, and it adds an external label."""
    api_server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    api_server.create(history.manifest(NAMESPACE, "StatefulSet/db"))
    times = scrapes(END - 4 * HOUR, END)
    series = [
        *container(NAMESPACE, "db-0", times, cores=0.2, memory=MI + times % 977, throttled=0.5),
        *owners(NAMESPACE, "db-0", times, "StatefulSet/db"),
        *restarts(NAMESPACE, "db-0", times, {END - HOUR: "OOMKilled"}, limit=64 * MI),
    ]
    flags = ["--storage.remote.read-max-bytes-in-frame=1"]
    config = {"global": {"external_labels": {"replica": "a"}}}
    with _servers.prometheus_with(series, flags, config) as server:
        yield server.url


@pytest.fixture
def run(api_server, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", [0.001] * 5)
    given = {"kubeconfig": api_server.kubeconfig, "namespace": NAMESPACE, "cache": False}
    given |= {"history": "4h", "at": END // SECOND, "read_method": "remote-read"}
    return lambda url, **more: trimtab.recommend(prometheus=url, **given | more)


def cutting(is_cut, frames, **how):
    """Ends the remote reads whose numbers are `is_cut` after this many frames."""
    numbers = itertools.count()

    def answer(request):
        reply = request.forward()
        if request.route != "read" or not is_cut(next(numbers)):
            return reply
        return Reply(200, b"".join(frames_of(reply.body)[:frames]), reply.headers, **how)

    return answer


def test_a_cut_between_any_two_frames_of_any_read_is_retried(backend, run):
    sizes = []

    def measured(request):
        reply = request.forward()
        sizes.extend([len(frames_of(reply.body))] if request.route == "read" else [])
        return reply

    with faults.relay(backend, measured) as relay:
        [wanted] = run(relay.url).containers
        assert wanted.usage.oom_kills == 1 and len(sizes) >= 3 and max(sizes) >= 6
        for number, size in enumerate(sizes):
            for frames in range(size):
                relay.answer = cutting(number.__eq__, frames)
                report = run(relay.url)
                assert (report.complete, *report.containers) == (True, wanted), (number, frames)


@pytest.mark.parametrize("frames", [0, 2])
def test_replies_that_are_always_cut_are_neither_used_nor_cached(backend, run, tmp_path, frames):
    with faults.relay(backend, cutting(lambda _: True, frames)) as relay:
        report = run(relay.url, cache=True, cache_dir=tmp_path)
        assert not report.complete
        assert [row.usage.memory_max for row in report.containers] == [None]
        assert not list(tmp_path.iterdir())
        by_queries = run(relay.url, read_method="auto")
    assert by_queries.containers == run(backend).containers
    assert "ended early" in by_queries.cluster.metrics


@contextlib.contextmanager
def nginx(program, folder, upstream):
    [port] = free_ports(1)
    (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream))
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def test_a_backend_that_dies_behind_nginx_gives_an_incomplete_report(
    backend, run, tmp_path, _servers
):
    """nginx asks in HTTP/1.0, where a closed connection is the normal end of a reply.

    The relay closes it where a test needs that, which killing Prometheus can't be timed to do.
    """
    died = []

    def dies_in_the_usage(request):
        reply = None if died else request.forward()
        if reply and request.route == "read" and history.MEMORY.encode() in reply.body:
            died.append(request)
            return Reply(200, b"".join(frames_of(reply.body)[:3]), reply.headers, sized=False)
        return reply

    program = _servers.require_program("nginx")
    with faults.relay(backend) as relay, nginx(program, tmp_path, relay.url) as url:
        assert run(url).containers == run(backend).containers
        relay.answer = dies_in_the_usage
        report = run(url, read_method="auto")
    assert died and not report.complete
    assert [row.usage.cpu_max for row in report.containers] == [None]


def test_a_json_reply_that_is_cut_anywhere_is_refused():
    body = b'{"status":"success","data":{"resultType":"vector","result":[]}}'
    assert replies.vector(body) == []
    for length in range(len(body)):
        for read in (replies.vector, replies.label_sets, replies.has_result):
            with pytest.raises(trimtab.SourceError):
                read(body[:length])
