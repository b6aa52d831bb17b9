"""Runs `trimtab rebalance --apply` and the baseline on seeded clusters, with the real scheduler."""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict

from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.model import MeasuredCluster

from . import baseline
from .clusters import HIGH, LOW, SeededCluster, loads, seeded_cluster
from .control_plane import ControlPlane, Landing, control_plane

CYCLES = 10
PROBES = 10
# No wait, cap or cool-down holds it back, so that it stops only by its own judgment.
FLAGS = f"""--apply -o json --source metrics-api --smooth 0 --settle 0 --cool-down 0
    --low cpu={LOW:.0%},memory={LOW:.0%} --high cpu={HIGH:.0%},memory={HIGH:.0%} --min-ready 1
    --max-restarts 100000 --max-restarts-per-workload 1000 --max-restarts-per-node 1000""".split()
COLUMNS = {
    "clusters": "Clusters",
    "overloaded": "Overloaded nodes",
    "planted": "Built to be fixable",
    "cleared": "Of those, cleared",
    "excess": "Excess at first",
    "trimtab evictions": "Evictions",
    "trimtab good": "Landed well",
    "trimtab settled": "Settled",
    "trimtab excess": "Excess left",
    "baseline evictions": "Baseline: evictions",
    "baseline good": "Landed well",
    "baseline settled": "Settled",
    "baseline excess": "Excess left",
}


def overloaded(cluster: MeasuredCluster) -> set[str]:
    return {name for name, shares in loads(cluster).items() if max(shares) > HIGH + 1e-9}


def excess(cluster: MeasuredCluster) -> float:
    """Sums the usage above the thresholds, in cores. As on every node, 4 GiB count as one core."""
    shares = loads(cluster)
    return sum(
        max(0, share - HIGH) * measured.node.allocatable.cpu
        for measured in cluster.nodes
        for share in shares[measured.node.name]
    )


def trimtab_cycle(plane: ControlPlane) -> list[Landing]:
    plane.publish()
    command = [sys.executable, "-m", "trimtab", "rebalance", f"--kubeconfig={plane.kubeconfig}"]
    done = subprocess.run([*command, *FLAGS], capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"trimtab exited with {done.returncode}: {done.stderr}", file=sys.stderr)
    report = json.loads(done.stdout)
    if any(each["code"] == "no-usage" for each in (*report["notes"], *report["left"])):
        raise SystemExit("trimtab lacked a reading, so its rest would prove nothing")
    return plane.landings(sum(bool(each["landed"]) for each in report["evictions"]))


def baseline_cycle(plane: ControlPlane) -> list[Landing]:
    victims = baseline.victims(plane.cluster)
    for pod in victims:
        plane.evict(pod)
    return plane.landings(len(victims))


def run_cycles(plane: ControlPlane, name: str, cycle) -> Counter:
    """Runs cycles until none evicts. A pod lands well on another node that is not overloaded."""
    tally = Counter()
    for _ in range(CYCLES):
        if not (landings := cycle(plane)):
            tally[f"{name} settled"] = 1
            break
        over = overloaded(plane.cluster)
        tally[f"{name} evictions"] += len(landings)
        tally[f"{name} good"] += sum(node not in {*over, old.pod.node} for old, node in landings)
    tally[f"{name} excess"] = excess(plane.cluster)
    return tally


def probe(plane: ControlPlane) -> Counter:
    """Evicts pods whatever their load, to see whether the scheduler does as forecast."""
    tally = Counter()
    for attempt in range(PROBES):
        cluster = plane.cluster
        number = attempt * len(cluster.pods) // PROBES
        nodes = [measured.node for measured in cluster.nodes]
        forecast = Scheduler(nodes, cluster.pods, packs=False).forecast(number)
        if len(forecast.nodes):
            plane.evict(cluster.pods[number])
            [landing] = plane.landings(1)
            tally["probes"] += 1
            tally["named"] += len(forecast.nodes)
            tally["foreseen"] += landing.node in {nodes[each].name for each in forecast.nodes}
    return tally


def measure(plane: ControlPlane, given: SeededCluster) -> Counter:
    first = overloaded(given.cluster)
    planted = given.planted & first
    tally = Counter(clusters=1, overloaded=len(first), planted=len(planted))
    tally["excess"] = excess(given.cluster)
    plane.load(given.cluster)
    tally.update(run_cycles(plane, "trimtab", trimtab_cycle))
    tally["cleared"] = len(planted - overloaded(plane.cluster))
    plane.restore()
    tally.update(run_cycles(plane, "baseline", baseline_cycle))
    tally.update(probe(plane))
    return tally


def row(title: object, tally: Counter) -> str:
    return f"| {title} | " + " | ".join(f"{round(tally[key], 1):g}" for key in COLUMNS) + " |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rebalance", description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--nodes", type=int, default=50)
    options = parser.parse_args()
    print("| Requests | " + " | ".join(COLUMNS.values()) + " |\n|---|" + "---:|" * len(COLUMNS))
    kinds, total = defaultdict(Counter), Counter()
    with control_plane() as plane:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            given = seeded_cluster(seed, options.nodes)
            tally = measure(plane, given)
            print(row(f"{given.kind}, seed {seed}", tally), file=sys.stderr, flush=True)
            kinds[given.kind].update(tally)
            total.update(tally)
    for title, tally in (*kinds.items(), ("all", total)):
        print(row(title, tally))
    print(
        f"\nForecasts: {total['foreseen']} of {total['probes']} held, "
        f"naming {total['named'] / total['probes']:.1f} nodes on average."
    )
    targets = {
        "95% land well": total["trimtab good"] >= 0.95 * total["trimtab evictions"] > 0,
        "every cluster settles": total["trimtab settled"] == total["clusters"],
        "every fixable overload is cleared": total["cleared"] == total["planted"],
        "at most half the evictions": total["trimtab evictions"] * 2 <= total["baseline evictions"],
        "no more excess": total["trimtab excess"] <= total["baseline excess"],
    }
    for target, met in targets.items():
        print(f"- {target}: {'met' if met else 'NOT MET'}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
