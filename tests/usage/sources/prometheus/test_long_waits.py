"""A scan copes with a backend that asks for a long wait."""

import json
import subprocess
import sys

import pytest

from tests.support.faults import error
from tests.usage.sources.prometheus.shop import END, NAMESPACE, why_unread
from trimtab.usage.sources.prometheus import retries

pytestmark = pytest.mark.lab


def first_line_of(*arguments):
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            return process.stderr.readline()
        finally:
            process.kill()


def test_a_long_wait_is_announced_on_stderr(scan, api_server, relay):
    busy = relay(lambda _: error(429, "slow down", Retry_After="3600"))
    flags = [f"--kubeconfig={api_server.kubeconfig}", f"--prometheus={busy.url}"]
    line = first_line_of(
        "-m", "trimtab", "recommend", "-n", NAMESPACE, f"--at={END // 1000}", *flags
    )
    assert line.startswith("trimtab: the metrics store answered 429 with Retry-After: 3600; wait")


def test_a_long_wait_is_announced_in_the_operators_log():
    program = """
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.failures import announce_wait
from trimtab.operator.logs import relay_libraries
relay_libraries()
announce_wait(15, HttpError(429, "", 3600), "the metrics store")
"""
    assert json.loads(first_line_of("-c", program))["event"] == "waiting"


def test_a_backend_that_asks_for_an_hour_gets_one_more_try(scan, relay, monkeypatch):
    monkeypatch.setattr(retries, "LAST_WAIT_SECONDS", 0.05)
    busy = relay(lambda _: error(429, "slow down", Retry_After="3600"))
    assert "429" in why_unread(scan(busy.url))
    assert len(busy.requests) <= 6  # three at once, twice
