"""Time `autoscale tune` beside `recommend` of the same workloads, both with an empty cache."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.compare import Bench, Cost, FailedRun
from benchmarks.fleet.api import Api
from benchmarks.fleet.common import HOST, FleetError, Json

GOAL = 5  # the most that tuning may take, as a multiple of `recommend`
LABEL = "tuning-benchmark"
COMMANDS = {"recommend": ["recommend"], "autoscale tune": ["autoscale", "tune"]}


@contextmanager
def scaled(fleet: Path, truth: Json, count: int) -> Iterator[None]:
    """Label `count` of the fleet's workloads, and give each an HPA, until the block ends."""
    scalable = {
        (row["namespace"], row["kind"], row["workload"]): row["hpa"]
        for row in truth["containers"]
        if row["kind"] in ("Deployment", "StatefulSet")
    }
    unrequested = {
        (row["namespace"], row["kind"], row["workload"])
        for row in truth["containers"]
        if not row["requests"].get("cpu")
    }
    chosen = sorted(scalable.keys() - unrequested)[:count]
    if len(chosen) < count:
        raise FleetError(f"only {len(chosen)} workloads can be scaled; load a larger fleet")
    server = f"https://{HOST}:{int((fleet / 'port').read_text()) + 2}"
    token = (fleet / "tokens.csv").read_text().split(",")[0]
    api = Api(server, fleet / "certs" / "apiserver.crt", token)
    with ExitStack() as undo:
        for namespace, kind, name in chosen:
            path = f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s/{name}"
            api.patch(path, {"metadata": {"labels": {LABEL: "true"}}})
            undo.callback(api.patch, path, {"metadata": {"labels": {LABEL: None}}})
            if not scalable[namespace, kind, name]:
                hpas = f"/apis/autoscaling/v2/namespaces/{namespace}/horizontalpodautoscalers"
                created = api.send("POST", hpas, _hpa(kind, name))
                undo.callback(api.send, "DELETE", f"{hpas}/{created['metadata']['name']}")
        yield


def _hpa(kind: str, name: str) -> Json:
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": name},
        "minReplicas": 2,
        "maxReplicas": 50,
        "metrics": [{"type": "Resource", "resource": cpu}],
    }
    return {"metadata": {"generateName": f"{LABEL}-"}, "spec": spec}


def timed(bench: Bench, command: list[str], *more: str) -> tuple[Cost, Json]:
    shutil.rmtree(bench.store, ignore_errors=True)
    window = ["--history", f"{bench.truth['days']}d", "--at", str(bench.truth["end"])]
    options = ["--prometheus", bench.url, "-l", LABEL, *window, "-o", "json", *more]
    cost, output = bench.run([*bench.trimtab, *command, *options])
    return cost, json.loads(output)


def measure(bench: Bench, hpas: int, runs: int) -> tuple[dict[str, list[Cost]], int]:
    """Return each command's costs, and how many HPAs were tuned. The commands take turns."""
    timed(bench, COMMANDS["autoscale tune"], "--history", "2d")  # compiles the loops
    costs: dict[str, list[Cost]] = {name: [] for name in COMMANDS}
    for _ in range(runs):
        for name, command in COMMANDS.items():
            cost, report = timed(bench, command)
            costs[name].append(cost)
    if (tuned := len(report["autoscalers"])) < 0.95 * hpas:
        raise FailedRun(f"only {tuned} of {hpas} HPAs were tuned: {report['untuned'][:3]}")
    return costs, tuned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True, help="a running fleet")
    parser.add_argument("--hpas", type=int, default=300)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    fleet = args.dir.resolve()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(fleet, [sys.executable, "-m", "trimtab"], Path(scratch))
            with scaled(fleet, bench.truth, args.hpas):
                costs, tuned = measure(bench, args.hpas, args.runs)
    except (FleetError, FailedRun) as error:
        sys.exit(f"tuning_speed: {error}")
    print(f"{tuned} of {args.hpas} HPAs tuned over {bench.truth['days']} days.\n")
    print("| Command | Wall s | Client CPU s | Peak MB |\n|---|--:|--:|--:|")
    walls = {}
    for name, own in costs.items():
        walls[name] = statistics.median(each.wall for each in own)
        cpu = statistics.median(each.cpu for each in own)
        peak = statistics.median(each.peak_bytes for each in own) / 1e6
        print(f"| `{name}` | {walls[name]:.1f} | {cpu:.1f} | {peak:.0f} |")
    ratio = walls["autoscale tune"] / walls["recommend"]
    print(f"\nTuning takes {ratio:.1f} times as long; the goal is at most {GOAL}.")
    sys.exit(ratio > GOAL)


if __name__ == "__main__":
    main()
