"""Runs `trimtab rebalance --apply` and the baseline on seeded clusters, with the real scheduler."""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict

from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.model.planning import Cluster

from . import baseline
from .clusters import HIGH, LOW, Scene, loads, scene
from .world import Landing, World, control_plane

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


def overloaded(cluster: Cluster) -> set[str]:
    return {name for name, shares in loads(cluster).items() if max(shares) > HIGH + 1e-9}


def excess(cluster: Cluster) -> float:
    """Usage above the thresholds, in cores. As on every node, 4 GiB count as one core."""
    shares = loads(cluster)
    return sum(
        max(0, share - HIGH) * host.node.allocatable.cpu
        for host in cluster.hosts
        for share in shares[host.node.name]
    )


def trimtab_cycle(world: World) -> list[Landing]:
    world.publish()
    command = [sys.executable, "-m", "trimtab", "rebalance", f"--kubeconfig={world.kubeconfig}"]
    done = subprocess.run([*command, *FLAGS], capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"trimtab exited with {done.returncode}: {done.stderr}", file=sys.stderr)
    report = json.loads(done.stdout)
    if any(each["code"] == "no-usage" for each in (*report["notes"], *report["left"])):
        raise SystemExit("trimtab lacked a reading, so its rest would prove nothing")
    return world.landings(sum(bool(each["landed"]) for each in report["evictions"]))


def baseline_cycle(world: World) -> list[Landing]:
    victims = baseline.victims(world.cluster)
    for pod in victims:
        world.evict(pod)
    return world.landings(len(victims))


def contest(world: World, name: str, cycle) -> Counter:
    """A pod lands well on another node that is under its thresholds when the cycle ends."""
    tally = Counter()
    for _ in range(CYCLES):
        if not (landings := cycle(world)):
            tally[f"{name} settled"] = 1
            break
        over = overloaded(world.cluster)
        tally[f"{name} evictions"] += len(landings)
        tally[f"{name} good"] += sum(node not in {*over, old.pod.node} for old, node in landings)
    tally[f"{name} excess"] = excess(world.cluster)
    return tally


def probe(world: World) -> Counter:
    """Evicts pods whatever their load, to see whether the scheduler does as forecast."""
    tally = Counter()
    for turn in range(PROBES):
        cluster = world.cluster
        number = turn * len(cluster.pods) // PROBES
        nodes = [host.node for host in cluster.hosts]
        forecast = Scheduler(nodes, cluster.pods, packs=False).forecast(number)
        if len(forecast.nodes):
            world.evict(cluster.pods[number])
            [landing] = world.landings(1)
            tally["probes"] += 1
            tally["named"] += len(forecast.nodes)
            tally["foreseen"] += landing.node in {nodes[each].name for each in forecast.nodes}
    return tally


def measure(world: World, given: Scene) -> Counter:
    first = overloaded(given.cluster)
    planted = given.planted & first
    tally = Counter(clusters=1, overloaded=len(first), planted=len(planted))
    tally["excess"] = excess(given.cluster)
    world.load(given.cluster)
    tally.update(contest(world, "trimtab", trimtab_cycle))
    tally["cleared"] = len(planted - overloaded(world.cluster))
    world.restore()
    tally.update(contest(world, "baseline", baseline_cycle))
    tally.update(probe(world))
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
    with control_plane() as world:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            given = scene(seed, options.nodes)
            tally = measure(world, given)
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
