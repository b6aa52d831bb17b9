"""Times every command, output format and Python function. See benchmarks/README.md."""

import argparse
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..fleet.common import FleetError
from .cases import CASES, Case, untimed
from .inputs import SIZES, Inputs
from .timing import MAX_GROWTH, Cost, growth, run

_HEADER = (
    "Case",
    "Input",
    "Wall, s",
    "CPU, s",
    "Peak, MB",
    "Fixed CPU, s",
    "Growth: wall, CPU, peak",
)
_TRIES = 3  # for a case that seems to grow too fast; the lowest of each figure counts


def measure(case: Case, inputs: Inputs) -> Cost:
    """Runs a case once, and raises FleetError if it fails or gives the wrong number of rows."""
    finished = run(case.argv(inputs), inputs.folder, case.until, case.status)
    text = finished.output + finished.log
    if case.after:
        text += run(case.after(inputs), inputs.folder).output
    found, expected = case.rows.count(text), case.rows.expected(inputs)
    if found != expected:
        kept = inputs.folder / f"{case.name.replace(' ', '_')}.txt"
        kept.write_text(text)
        raise FleetError(f"it gave {found:,} rows, not {expected:,}; --dir keeps them, in {kept}")
    return finished.cost


def time_case(case: Case, all_inputs: Sequence[Inputs]) -> bool:
    """Prints a case's row of the table, and returns whether it grows no faster than its input."""
    sizes = [case.size(inputs) for inputs in all_inputs]
    runs: list[list[Cost]] = []
    for _ in range(_TRIES):
        runs.append([measure(case, inputs) for inputs in all_inputs])
        costs = [Cost(*map(min, zip(*each, strict=True))) for each in zip(*runs, strict=True)]
        growths = [growth(costs, sizes, figure) for figure in Cost._fields]
        # Wall time is left out, since it also holds the servers' work and the machine's load.
        if linear := max(growths[1:]) <= MAX_GROWTH:
            break
    least, small, large = costs
    _print_row(
        case.name,
        f"{sizes[1]:,} → {sizes[2]:,}",
        f"{small.wall:.2f} → {large.wall:.2f}",
        f"{small.cpu:.2f} → {large.cpu:.2f}",
        f"{small.memory / 1e6:.0f} → {large.memory / 1e6:.0f}",
        f"{least.cpu:.2f}",
        ", ".join(f"{each:.0f}" for each in growths) + ("" if linear else " **too fast**"),
    )
    return linear


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _compile(folder: Path) -> None:
    """Has the inner loops compiled, which only the first run after installing pays for."""
    for words in (["backtest"], ["autoscale", "tune"]):
        run([sys.executable, "-m", "trimtab", *words, "--demo", "--history=3d"], folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for cases' names")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dir", type=Path, help="keep the inputs here, and reuse its fleets")
    args = parser.parse_args()
    if not (cases := [case for case in CASES if args.only.search(case.name)]):
        parser.error("--only matches none of these:\n" + "\n".join(case.name for case in CASES))
    problems = [f"{name} has no case; add one to cases.py" for name in untimed(CASES)]
    with ExitStack() as stack:
        root = args.dir or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder = root.resolve() / f"seed-{args.seed}"
        all_inputs = [Inputs(size, args.seed, folder / size.name, stack) for size in SIZES]
        _compile(folder)
        _print_row(*_HEADER)
        _print_row("---", *["--:"] * (len(_HEADER) - 1))
        for case in cases:
            try:
                if not time_case(case, all_inputs):
                    problems.append(f"{case.name} grows faster than its input")
            except FleetError as error:
                _print_row(case.name, "**failed**", *[""] * (len(_HEADER) - 2))
                problems.append(f"{case.name}: {error}")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
