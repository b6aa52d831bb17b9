"""`trimtab recommend -o html`."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "trimtab", "recommend", "-o", "html"]


def test_it_backtests_with_the_given_warm_up():
    page = subprocess.check_output([*COMMAND, "--demo", "--warm-up", "5d"], encoding="utf-8")
    assert page.startswith("<!doctype html>")
    assert "After the first 5d" in page
    assert 'id="chart-library"' in page


def test_a_terminal_is_told_to_redirect():
    ours, theirs = os.openpty()
    with os.fdopen(ours), os.fdopen(theirs) as terminal:
        done = subprocess.run(
            [*COMMAND, "--demo"], stdout=terminal, stderr=subprocess.PIPE, text=True, timeout=60
        )
    assert done.returncode == 2
    assert "> report.html" in done.stderr
