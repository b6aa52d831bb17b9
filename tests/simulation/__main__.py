"""Runs many seeded sequences, and prints the first that breaks each invariant."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.sequence import run_sequence


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=2000, help="how many sequences to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--seed", type=int, help="run only this seed, and print its steps")
    parser.add_argument("--jobs", type=int, help="how many processes; default: one for each core")
    options = parser.parse_args()
    if options.seed is not None:
        print(result := run_sequence(options.seed))
        return bool(result.faults)
    counts, failed = Counter(), {}
    with ProcessPoolExecutor(options.jobs) as pool:
        for result in pool.map(run_sequence, range(options.first, options.first + options.seeds)):
            counts += result.counts
            for invariant in {each.invariant for each in result.faults}:
                if invariant not in failed:
                    print(result, end="\n\n", flush=True)
                failed.setdefault(invariant, []).append(result.seed)
    print(f"{options.seeds} sequences:", ", ".join(f"{n} {what}" for what, n in counts.items()))
    for invariant, seeds in failed.items():
        print(f"{invariant} was broken by {len(seeds)} seeds, first by {seeds[:20]}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
