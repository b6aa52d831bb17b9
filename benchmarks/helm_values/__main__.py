"""Time `apply --files` on Helm releases, beside rendering each release once with `helm`."""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from tests.features.recommend.output.samples import report, row
from trimtab.features.apply.readers.helm.renderer import MAX_PARALLEL

GOAL = 5  # the most that the command may take, as a multiple of rendering each release once
MAX_GROWTH = 1.25  # of the time for one release, from the smallest run to the largest
CHART = Path(__file__).with_name("chart")

APPLICATION = """\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {{name: {name}, namespace: argocd}}
spec:
  destination: {{server: "https://kubernetes.default.svc", namespace: shop}}
  sources:
    - {{repoURL: "https://example.com/shop.git", ref: values}}
    - repoURL: https://charts.example.com
      chart: service
      targetRevision: 1.0.0
      helm:
        valueFiles: [$values/values/{name}.yaml]
"""
VALUES = """\
image: example.com/{name}:1
settings:
  name: {name}
resources:
  requests:
    cpu: {cpu}m
    memory: 1Gi
"""


class Timing(NamedTuple):
    wall: float
    cpu: float


def write_repository(top: Path, names: list[str]) -> dict[str, dict[str, str]]:
    """Write the releases and a report of them. Return the CPU advised for each container."""
    for folder in (".git", "apps", "values"):
        (top / folder).mkdir(parents=True)
    rows, advised = [], {}
    for number, name in enumerate(names):
        cpu, then = 1000 + number, f"{100 + number}m"
        (top / f"apps/{name}.yaml").write_text(APPLICATION.format(name=name))
        (top / f"values/{name}.yaml").write_text(VALUES.format(name=name, cpu=cpu))
        rows += [
            row(name, f"{cpu}m 1Gi", f"{then} 300Mi"),
            row(name, "500m 512Mi", "20m 64Mi", container="proxy", position=1),
            row(f"{name}-cache", "- -", "50m 128Mi", container="cache", status="unset"),
        ]
        advised[name] = {"app": then, "proxy": "20m", "cache": "50m"}
    top.with_name("report.json").write_bytes(msgspec.json.encode(report(*rows)))
    return advised


def run(command: list[object]) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"helm_values: {command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def timed(commands: list[list[object]]) -> tuple[Timing, list[str]]:
    """Run the commands, as many at once as trimtab renders."""

    def clocks() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = clocks()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_PARALLEL)) as pool:
        outputs = list(pool.map(run, commands))
    return Timing(*(end - began for began, end in zip(start, clocks(), strict=True))), outputs


def cpu_requests(manifests: str) -> dict[str, str | None]:
    return {
        container["name"]: container["resources"].get("requests", {}).get("cpu")
        for each in yaml.safe_load_all(manifests)
        if each["kind"] == "Deployment"
        for container in each["spec"]["template"]["spec"]["containers"]
    }


def measure(count: int) -> tuple[Timing, Timing]:
    """Return the time to render each release once, and the time of `apply --files`."""
    with tempfile.TemporaryDirectory() as scratch:
        top, names = Path(scratch, "repository"), [f"web{n}" for n in range(count)]
        advised = write_repository(top, names)
        renders = [["helm", "template", n, CHART, "-f", top / f"values/{n}.yaml"] for n in names]
        files = ["--files", top, "--report", top.with_name("report.json")]
        command = [sys.executable, "-m", "trimtab", "apply", *files, f"--chart=service={CHART}"]
        before, _ = timed(renders)
        applied, _ = timed([[*command, "--yes"]])
        after, rendered = timed(renders)
    if dict(zip(names, map(cpu_requests, rendered), strict=True)) != advised:
        sys.exit("helm_values: the edited releases do not render the advised requests")
    return Timing((before.wall + after.wall) / 2, (before.cpu + after.cpu) / 2), applied


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", type=int, nargs="+", default=[25, 50, 100])
    counts = sorted(parser.parse_args().releases)
    if not shutil.which("helm"):
        sys.exit("helm_values: `helm` is not on the PATH; install it")
    measure(1)  # fills the caches of the disk and of Python's bytecode
    print("| Releases | Rendering once, s | `apply --files`, s | Ratio | Ratio of CPU time |")
    print("|--:|--:|--:|--:|--:|")
    each_release = []
    for count in counts:
        once, applied = measure(count)
        ratio = applied.wall / once.wall
        each_release.append(applied.cpu / count)
        times = (once.wall, applied.wall, ratio, applied.cpu / once.cpu)
        print(f"| {count} | {' | '.join(f'{each:.1f}' for each in times)} |", flush=True)
    growth = each_release[-1] / each_release[0]
    print(f"\n{counts[-1]} releases take {ratio:.1f} times as long; the goal is at most {GOAL}.")
    print(f"Each takes {growth:.2f} times the CPU that each of {counts[0]} takes.")
    sys.exit(ratio > GOAL or growth > MAX_GROWTH)


if __name__ == "__main__":
    main()
