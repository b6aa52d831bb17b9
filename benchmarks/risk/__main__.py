"""Fit the default strategy's weights, on all of the traces' series or on a part of them."""

import argparse
import json
import sys
from pathlib import Path
from typing import get_args

import pyarrow.parquet as pq

from benchmarks.risk.cases import FILES, busy_rows, draw_cases
from benchmarks.risk.fit import fit
from trimtab.sizing.risk import blend

WEIGHTS = Path(blend.__file__).with_name("weights.json")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.risk", description=__doc__)
    parser.add_argument("traces", type=Path, help=f"a folder with {' and '.join(FILES.values())}")
    parser.add_argument(
        "--hold-out",
        type=Path,
        metavar="DIR",
        help="fit on every other series, and write the rest to this folder to be scored",
    )
    args = parser.parse_args()
    if args.hold_out:
        args.hold_out.mkdir(parents=True, exist_ok=True)
        for name in FILES.values():
            unseen = busy_rows(args.traces / name)[1::2]
            pq.write_table(pq.read_table(args.traces / name).take(unseen), args.hold_out / name)
    models = {}
    for model in get_args(blend.ModelName):
        print(f"fitting {model}", file=sys.stderr)
        cases = draw_cases(args.traces, model)
        weights = fit(cases.only(cases.series % 2 == 0) if args.hold_out else cases, model)
        models[model] = {name: values.tolist() for name, values in weights.items()}
    WEIGHTS.write_text(json.dumps(models, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
