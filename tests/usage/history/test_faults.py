"""Runs that are cut short, run side by side or find a bad cache never give a wrong answer."""

import contextlib
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading

from benchmarks.fleet.servers import Servers, free_ports
from benchmarks.fleet.truth import mismatches
from trimtab import SourceError
from trimtab.usage.sources.prometheus import usage

# Dies in the midst of writing its second cache file, when the first is complete.
KILLED_WHILE_SAVING = """
import os, signal
from trimtab import cli
from trimtab.usage.cache import database as cache
write, files = cache._write, []
def write_then_die(database, name, cached):
    write(database, name, cached)
    files.append(name)
    if len(files) == 2:
        database.execute("DELETE FROM parts WHERE number > 1")
        database.commit()
        os.kill(os.getpid(), signal.SIGKILL)
cache._write = write_then_die
cli.main()
"""


def options(fleet, folder, url=None):
    return {
        "kubeconfig": fleet.kubeconfig,
        "prometheus": url or fleet.prometheus,
        "history": f"{fleet.truth['days']}d",
        "at": fleet.truth["end"],
        "cache_dir": folder,
    }


def start(given, program=("-m", "trimtab")):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    command = [sys.executable, *program, "recommend", "-o", "json", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_true(fleet, report):
    assert report["complete"]
    assert mismatches(fleet.truth, report) == []


@contextlib.contextmanager
def relay(port, on_reply):
    """Passes a loopback port on, and shows each part of a reply to `on_reply` first."""

    def pump(source, target, watch):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                watch(data)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def handle(client, *_):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=pump, args=(client, server, len), daemon=True).start()
            pump(server, client, on_reply)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handle) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_a_prometheus_that_dies_leaves_an_incomplete_report_and_a_sound_cache(
    fleet, scan, tmp_path
):
    cache, doomed, [port] = tmp_path / "cache", Servers(tmp_path), free_ports(1)
    for block in (fleet.root / "tsdb").glob("*/meta.json"):
        shutil.copytree(block.parent, tmp_path / "tsdb" / block.parent.name, copy_function=os.link)
    died = threading.Event()

    def die_in_the_second_namespace(data):
        saved = any(cache.glob("*.sqlite"))
        if saved and b"container_cpu_usage" in data and not died.is_set():
            died.set()
            doomed.stop(grace_seconds=0)
            raise ConnectionResetError  # what the kernel had yet to deliver is lost with it

    with contextlib.ExitStack() as stack:
        stack.callback(doomed.stop, grace_seconds=0)
        doomed.prometheus(port)
        url = stack.enter_context(relay(port, die_in_the_second_namespace))
        run = start(options(fleet, cache, url) | {"concurrency": 1})
        output, errors = run.communicate()
        report = json.loads(output)
        assert (run.returncode, report["complete"]) == (3, False)
        assert "incomplete" in errors
        assert "Traceback" not in errors

        rows = report["containers"]
        read = {row["namespace"] for row in rows if row["usage"]["memory_max"]}
        assert len(rows) == len(fleet.truth["containers"])
        assert len(read) == len(list(cache.iterdir())) == 1
        assert not [each for each in mismatches(fleet.truth, report) if each.split("/")[0] in read]
        for row in rows:
            if row["namespace"] not in read:
                assert row["recommended"] == row["current"]

        doomed.prometheus(port)
        assert_true(fleet, scan(**options(fleet, cache, url)))


def test_a_namespace_that_fails_after_its_first_stretch_is_neither_used_nor_cached(
    fleet, scan, tmp_path, monkeypatch
):
    stretches = usage.UsageReader.stretches

    async def only_the_first(*args, **more):
        async for stretch in stretches(*args, **more):
            yield stretch
            raise SourceError("the store went away")

    monkeypatch.setattr(usage, "STRETCH_BYTES", 2**20)
    monkeypatch.setattr(usage.UsageReader, "stretches", only_the_first)
    report = scan(**options(fleet, tmp_path), namespace="shop")
    assert not report["complete"]
    assert {row["usage"]["memory_max"] for row in report["containers"]} == {None}
    assert not list(tmp_path.iterdir())


def test_a_killed_run_leaves_nothing_that_misleads_the_next(fleet, scan, tmp_path):
    run = start(options(fleet, tmp_path), ("-c", KILLED_WHILE_SAVING))
    run.communicate()
    assert run.returncode == -9
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".partial", ".sqlite"]
    assert_true(fleet, scan(**options(fleet, tmp_path)))


def test_two_runs_at_once_share_a_cache(fleet, scan, tmp_path):
    given = options(fleet, tmp_path)
    runs = [start(given), start(given | {"at": given["at"] - 5 * 3600})]
    outputs, errors = zip(*(run.communicate() for run in runs), strict=True)
    assert [run.returncode for run in runs] == [0, 0], errors
    assert_true(fleet, json.loads(outputs[0]))
    assert_true(fleet, scan(**given))


def test_a_damaged_cache_is_noted_and_rebuilt(fleet, scan, tmp_path):
    given = options(fleet, tmp_path) | {"namespace": "shop"}
    wanted = scan(**given)
    [path] = tmp_path.iterdir()
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + bytes(len(data) - len(data) // 2))
    report = scan(**given)
    assert report["containers"] == wanted["containers"]
    assert "cache" in [note["code"] for note in report["notes"]]
    assert scan(**given) == wanted


def test_a_cache_that_cannot_be_written_is_noted(fleet, scan, tmp_path):
    (tmp_path / "file").touch()
    report = scan(**options(fleet, tmp_path / "file"))
    assert_true(fleet, report)
    assert "cache" in [note["code"] for note in report["notes"]]
