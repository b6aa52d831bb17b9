"""Runs one command and measures it, and works out how its cost grows with its input."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from ..fleet.common import FleetError

# Ten times the input may cost this many times as much. Sorting gives about 14, and a square 100.
MAX_GROWTH = 20
_MEASURE = Path(__file__).parents[1] / "measure.py"
_LONGEST_SECONDS = 300
# Two runs of one command may differ by this much, or by this share of their fixed cost.
_NOISE = {"wall": 0.1, "cpu": 0.03, "memory": 4e6}
_NOISY_SHARE = 0.05


class Cost(NamedTuple):
    wall: float  # in seconds
    cpu: float
    memory: float  # the peak, in bytes


class Finished(NamedTuple):
    cost: Cost
    output: str
    log: str  # the standard error


def run(argv: Sequence[object], folder: Path, until: str = "", status: int = 0) -> Finished:
    """Runs a command in `folder` with an empty cache, and raises FleetError if it fails.

    If `until` is given, the command is asked to stop once it has logged that text. Besides 0,
    it may exit with `status`.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        cost, output, log = (Path(scratch, name) for name in ("cost", "output", "log"))
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TRIMTAB_")}
        environment |= {"XDG_CONFIG_HOME": scratch, "KUBECONFIG": os.devnull, "COLUMNS": "200"}
        environment |= dict.fromkeys(("TRIMTAB_CACHE_DIR", "TRIMTAB_DATA_DIR"), scratch)
        with output.open("w") as stdout, log.open("w") as stderr:
            child = subprocess.Popen(
                [sys.executable, _MEASURE, cost, *map(str, argv)],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        deadline = time.monotonic() + _LONGEST_SECONDS
        try:
            while child.poll() is None and time.monotonic() < deadline:
                if until and until in log.read_text():
                    break
                time.sleep(0.02)
        finally:
            for each in psutil.Process(child.pid).children() if child.poll() is None else ():
                each.terminate()
        if child.wait() not in (0, status):
            said = (log.read_text() or output.read_text())[-600:]
            raise FleetError(f"it exited with {child.returncode}: {said.strip()}")
        figures = map(float, cost.read_text().split())
        return Finished(Cost(*figures), output.read_text(), log.read_text())


def growth(costs: Sequence[Cost], sizes: Sequence[int], figure: str) -> float:
    """Returns how many times as much ten times the input costs, beyond the fixed cost.

    The three costs are those of the least, the small and the large input. A cost that is
    proportional to the input gives 10. Where the small input's share is lost in the noise, it is
    taken to be the noise, so that chance cannot fail a case.
    """
    fixed, small, large = (getattr(each, figure) for each in costs)
    more = (sizes[2] - sizes[0]) / max(1, sizes[1] - sizes[0])
    noise = max(_NOISE[figure], _NOISY_SHARE * fixed)
    return 10 * max(0, large - fixed) / max(small - fixed, noise) / max(more, 10)
