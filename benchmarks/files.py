"""Measures the time and memory of `--from`, whole and selected: python -m benchmarks.files"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

NAMESPACES, PODS, STEPS = 10, 2, 2000  # a week at five minutes is 2,016 steps
FORMATS = ("csv", "csv.gz", "parquet")
RUNS = {
    "whole file": ("recommend",),
    "one namespace": ("recommend", "-n", "team-3"),
    "one workload": ("recommend", "deployment/app-3"),
    "explain": ("explain", "deployment/app-3"),
}


def usage(rows: int) -> pa.Table:
    """Makes rows in order of time, as an export has them, so a workload's rows lie far apart."""
    random = np.random.default_rng(1)
    step, series = np.divmod(np.arange(rows), rows // STEPS)
    workload = series // PODS

    def names(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "-")

    size = 1 + workload % 7
    return pa.table(
        {
            "time": pa.array(1_772_409_600 + 300 * step, pa.timestamp("s", "UTC")),
            "namespace": names("team", workload % NAMESPACES),
            "workload": names("app", workload),
            "container": names("main", workload % 3),
            "pod": names("app-5d9f8c7b6", series),
            "cpu": (size * random.lognormal(-3, 0.4, rows)).round(6),
            "memory": (size * random.normal(2e8, 1e7, rows)).astype(np.int64) // 4096 * 4096,
        }
    )


def write(table: pa.Table, path: Path) -> Path:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        with pa.output_stream(path) as stream:
            pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(quoting_style="none"))
    return path


def measure(path: Path, arguments: tuple[str, ...]) -> tuple[float, float]:
    """Runs the command on the file. Returns its CPU seconds, and its peak memory in MB."""
    result = path.with_name("cost")
    command = [sys.executable, "-m", "trimtab", *arguments, "--from", path]
    measuring = [sys.executable, Path(__file__).with_name("measure.py"), result]
    subprocess.run([*measuring, *command], check=True, stdout=subprocess.DEVNULL)
    _, cpu, peak = map(float, result.read_text().split()[:3])
    return cpu, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    options = parser.parse_args()
    print("| Format | Run | CPU s | Peak MB | MB above a tiny file |\n|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in options.formats:
            tiny = write(usage(STEPS), Path(folder, f"tiny.{suffix}"))
            large = write(usage(options.rows), Path(folder, f"large.{suffix}"))
            measure(tiny, ("recommend",))  # in case the inner loops are not compiled yet
            cpu, floor = measure(tiny, ("recommend",))
            print(f"| {suffix} | tiny file | {cpu:.1f} | {floor:.0f} | |")
            for name, arguments in RUNS.items():
                cpu, peak = measure(large, arguments)
                print(f"| {suffix} | {name} | {cpu:.1f} | {peak:.0f} | {peak - floor:.0f} |")


if __name__ == "__main__":
    main()
