"""Times planning for 5,000 nodes and 150,000 pods: python -m benchmarks.rebalance.scale

A plan that is cut short is carried out as forecast, and planned again. Compare the last round with
the one plan of --unlimited to see what the limit on forecasts costs.
"""

import argparse
import resource
import sys
import time

from msgspec import structs

from trimtab.features.rebalance.logic import reasons, simulation
from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.model import Goal, MeasuredCluster, RebalancePlan

from .clusters import HIGH, KINDS, LOW, changed, seeded_cluster, with_pods

NODES, PODS = 5000, 150_000
SECONDS, MEGABYTES = 10, 1000
ROUNDS = 5
POD_SIZES = {"honest": 0.218, "noisy": 0.218, "misleading": 0.232, "trapped": 0.275}  # for PODS
SPREAD = Goal(low={"cpu": LOW, "memory": LOW}, high={"cpu": HIGH, "memory": HIGH})
GOALS = {
    "spread": SPREAD,
    "spread by requests": structs.replace(SPREAD, measure="requests"),
    "pack by requests": Goal(
        mode="pack", measure="requests", scoring="MostAllocated", low=SPREAD.low, high={}
    ),
}


def carried_out(cluster: MeasuredCluster, plan: RebalancePlan) -> MeasuredCluster:
    nodes = {(move.namespace, move.pod): move.destination for move in plan.moves}
    pods = [
        changed(each, node=node)
        if (node := nodes.get((each.pod.namespace, each.pod.name)))
        else each
        for each in cluster.pods
    ]
    return with_pods(cluster, pods)


def plan_in_rounds(cluster: MeasuredCluster, goal: Goal, title: str) -> float:
    """Prints a row for each round. Returns the seconds that the slowest one took."""
    slowest = 0.0
    for number in range(1, ROUNDS + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        plan = make_plan(cluster, goal)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        slowest = max(slowest, wall)
        before = sum(each.state_before == "over" for each in plan.nodes)
        after = [each.state_after for each in plan.nodes]
        cut = reasons.CUT_SHORT in plan.notes
        print(
            f"| {title} | {number} | {len(plan.moves):,} | {before} → {after.count('over')} "
            f"| {after.count('emptied')} | {'yes' if cut else 'no'} | {wall:.1f} | {cpu:.1f} |",
            flush=True,
        )
        if not cut or not plan.moves:
            break
        cluster = carried_out(cluster, plan)
    return slowest


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--goals", nargs="+", choices=GOALS, default=GOALS)
    parser.add_argument("--unlimited", action="store_true", help="lift the limit on forecasts")
    options = parser.parse_args()
    if options.unlimited:
        simulation.EFFORT = sys.maxsize
    print("| Requests | Goal | Round | Moves | Overloaded | Emptied | Cut short | Wall s | CPU s |")
    print("|---|---|---:|---:|---:|---:|---|---:|---:|")
    slowest = 0.0
    for kind in options.requests:
        cluster = seeded_cluster(1, NODES, pod_size=POD_SIZES[kind], kind=kind).cluster
        assert len(cluster.pods) >= PODS, len(cluster.pods)
        for name in options.goals:
            slowest = max(slowest, plan_in_rounds(cluster, GOALS[name], f"{kind} | {name}"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"\nPeak memory, with the clusters themselves: {peak:.0f} MB")
    return int((slowest >= SECONDS and not options.unlimited) or peak >= MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
