"""A watch stops in good order when its terminal closes, so that it can lift its taints."""

import subprocess
import sys

import pytest

HANG_UP = """
import asyncio, signal
from trimtab.base.tasks import stop_event

async def main():
    stop = stop_event()
    signal.raise_signal(signal.SIGHUP)
    await asyncio.sleep(0.05)
    print(stop.is_set())

signal.signal(signal.SIGHUP, signal.{})
asyncio.run(main())
"""


@pytest.mark.parametrize(("inherited", "stops"), [("SIG_DFL", True), ("SIG_IGN", False)])
def test_a_hang_up_asks_to_stop_except_under_nohup(inherited, stops):
    command = [sys.executable, "-c", HANG_UP.format(inherited)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, f"{stops}\n")
