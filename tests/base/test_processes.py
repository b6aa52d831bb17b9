"""Calls give the same results whichever process makes them, and no worker is left behind."""

import os
import subprocess
import sys
import threading
import time

import loky
import psutil
import pytest

from trimtab.base.processes import SharedCalls

HERE = os.getpid()
KILLED_WHILE_SHARING = """
import loky, os, time
from trimtab.base.processes import SharedCalls
loky.cpu_count = lambda: 2
with SharedCalls(alone_seconds=0) as calls:
    while set(calls.results.values()) <= {os.getpid()}:
        calls.add(time.time(), os.getpid)
        time.sleep(0.02)
    print(*set(calls.results.values()) - {os.getpid()}, flush=True)
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)


def test_a_short_run_starts_no_worker():
    with SharedCalls() as calls:
        for number in range(20):
            calls.add(number, os.getpid)
    assert calls.results == dict.fromkeys(range(20), HERE)


def test_a_long_run_is_shared_with_a_worker_that_ends_with_it():
    added = 0
    with SharedCalls(alone_seconds=0) as calls:
        while set(calls.results.values()) <= {HERE} and added < 6000:
            calls.add(added, os.getpid)
            added += 1
            time.sleep(0.02)
    (worker,) = set(calls.results.values()) - {HERE}
    assert sorted(calls.results) == list(range(added)) and not psutil.pid_exists(worker)


def test_the_calls_of_a_worker_that_dies_are_made_here(tmp_path):
    died, here = tmp_path / "died", HERE

    def double(number):
        if os.getpid() != here:
            died.touch()
            os._exit(1)
        return 2 * number

    added = 0
    with SharedCalls(alone_seconds=0) as calls:
        remaining = 20
        while remaining and added < 6000:
            calls.add(added, double, added)
            added, remaining = added + 1, remaining - died.exists()
            time.sleep(0.02)
    assert died.exists() and calls.results == {number: 2 * number for number in range(added)}


def test_a_failed_call_raises_its_own_error():
    with pytest.raises(ZeroDivisionError), SharedCalls(alone_seconds=0) as calls:
        calls.add("bad", divmod, 1, 0)


def test_a_worker_ends_when_its_parent_is_killed():
    command = [sys.executable, "-c", KILLED_WHILE_SHARING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        worker = int(parent.stdout.readline())
        try:
            parent.communicate(timeout=10)  # the worker holds the pipe open for as long as it runs
        except subprocess.TimeoutExpired:
            os.kill(worker, 9)
            pytest.fail("the worker outlived its parent")


def test_no_thread_is_left_with_calls_that_a_worker_never_took():
    before = set(threading.enumerate())
    with SharedCalls(alone_seconds=0) as calls:
        for number in range(4):
            calls.add(number, len, bytes(10**6))  # more than a pipe holds
        time.sleep(0.03)
    assert len(calls.results) == 4 and set(threading.enumerate()) <= before
