"""The installed commands, as a shell, a pipe and a terminal meet them."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path
from subprocess import PIPE

import pytest

from benchmarks.fleet.servers import program
from tests.support import faults

pytestmark = pytest.mark.usefixtures("installed")

BAR, HIDE_CURSOR, SHOW_CURSOR = b"Reading history", b"\x1b[?25l", b"\x1b[?25h"


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def scan(fleet, url):
    window = ["--history=2h", f"--at={fleet.truth['end']}", "--no-cache", "--read-method=query"]
    cluster = [f"--kubeconfig={fleet.kubeconfig}", f"--prometheus={url}", "--concurrency=1"]
    return ["recommend", "-ojson", *window, *cluster]


def refuse(request):
    return faults.error(403, "no entry")


@contextlib.contextmanager
def on_a_terminal(words, stream):
    """Gives the process, and what the terminal has shown of `stream` so far."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""}
    streams = {"stdout": PIPE, "stderr": PIPE, stream: theirs}
    process, shown = subprocess.Popen(["trimtab", *words], env=environment, **streams), bytearray()
    os.close(theirs)

    def read():
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown.extend(data)

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield process, shown
    finally:
        process.kill()
        reader.join()


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "trimtab", "recommend", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in loaded
    assert not loaded & {"aiohttp", "msgspec", "numba", "numpy", "pyarrow", "rich", "yaml"}


def test_both_commands_are_installed():
    assert output_of("trimtab", "--version").split()[-1] == version("trimtab")
    assert output_of("kubectl-trimtab", "--version").split()[-1] == version("trimtab")


def test_kubectl_runs_it_as_a_plugin(fleet, run, usage):
    words = ["recommend", "--from", usage, "-n", "b", "-o", "csv"]
    assert output_of(program("kubectl"), "trimtab", *words) == run(*words).out.replace("\r", "")


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("rec", ["recommend", "record"]),
        ("recommend --hist", ["--history"]),
        ("recommend -o js", ["json"]),
        ("recommend --strategy k", ["krr"]),
    ],
)
def test_bash_completes_commands_flags_and_values(line, wanted):
    script = f"""eval "$(trimtab completion bash)"
        COMP_WORDS=(trimtab {line}); COMP_CWORD={len(line.split())}
        _trimtab_completion trimtab; echo "${{COMPREPLY[@]}}" """
    assert output_of("bash", "-c", script).split() == wanted


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_their_own_script(run, shell):
    assert f"_TRIMTAB_COMPLETE={shell}_complete" in run("completion", shell).out


def test_results_go_to_stdout_and_warnings_to_stderr(run, usage):
    done = run("recommend", "--from", usage, "-n", "nowhere", "-ojson")
    assert done.report["notes"]
    assert done.err.splitlines() == [f"trimtab: {n['message']}" for n in done.report["notes"]]


def test_only_a_terminal_gets_colour(run, usage):
    assert "\x1b" not in run("recommend", "--from", usage).out
    with on_a_terminal(["recommend", "--from", usage], "stdout") as (process, shown):
        assert process.wait() == 0
    assert b"\x1b[" in shown


def test_a_store_that_refuses_is_status_3_but_a_failed_check_is_1(run, fleet):
    with faults.relay(fleet.prometheus, refuse) as relay:
        done = run(*scan(fleet, relay.url))
        checked = run("doctor", "--kubeconfig", fleet.kubeconfig, "--prometheus", relay.url)
    assert (done.status, checked.status) == (3, 1)
    assert "403" in done.err and "Traceback" not in done.err


@pytest.mark.parametrize("words", [["recomend"], ["recommend", "--histroy=1d"], ["recommend"]])
def test_wrong_usage_or_no_kubeconfig_is_status_2(run, words):
    assert run(*words).refusal


def test_a_fault_of_our_own_is_not_taken_for_a_failed_check(run, monkeypatch):
    monkeypatch.setattr("trimtab.features.recommend.workflow.recommend.recommend", lambda *_: 1 / 0)
    done = run("recommend")
    assert done.status == 3
    assert "report it" in done.err and "ZeroDivisionError" in done.err


def test_a_closed_pipe_changes_neither_the_status_nor_stderr(run, usage):
    words = ["recommend", "--from", usage, "-ojson"]
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(["trimtab", *words], stdout=writer, stderr=PIPE, text=True)
    both = subprocess.run(["trimtab", "recommend", "--history=7"], stdout=writer, stderr=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, run(*words).err)
    assert both.returncode == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(["trimtab", "completion", "zsh"], stdout=full, stderr=PIPE, text=True)
    assert done.returncode == 3
    [line] = done.stderr.splitlines()
    assert "cannot write the output: No space left" in line


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_long_scan_shows_a_bar_and_restores_the_terminal(fleet, interrupt):
    slow = threading.Event()

    def answer(request):
        if not slow.is_set():
            slow.set()
            time.sleep(1.1)
        elif interrupt and BAR in shown:
            process.send_signal(signal.SIGINT)
            return request.hang(30)
        return request.forward()

    with (
        faults.relay(fleet.prometheus, answer) as relay,
        on_a_terminal(scan(fleet, relay.url), "stderr") as (process, shown),
    ):
        out, _ = process.communicate(timeout=120)
    assert BAR in shown and b"Traceback" not in shown
    assert shown.rindex(SHOW_CURSOR) > shown.rindex(HIDE_CURSOR)
    if interrupt:
        assert (process.returncode, out) == (-signal.SIGINT, b"")
    else:
        assert process.returncode == 0 and json.loads(out)["complete"]
