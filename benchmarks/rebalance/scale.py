"""Times planning for 5,000 nodes and 150,000 pods: python -m benchmarks.rebalance.scale"""

import resource
import sys
import time

from msgspec import structs

from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.model import Goal

from .clusters import HIGH, KINDS, LOW, seeded_cluster

NODES, PODS = 5000, 150_000
SECONDS, MEGABYTES = 10, 1000
POD_SIZES = {"honest": 0.218, "noisy": 0.218, "misleading": 0.232, "trapped": 0.275}  # for PODS
SPREAD = Goal(low={"cpu": LOW, "memory": LOW}, high={"cpu": HIGH, "memory": HIGH})
GOALS = {
    "spread": SPREAD,
    "spread by requests": structs.replace(SPREAD, measure="requests"),
    "pack by requests": Goal(
        mode="pack", measure="requests", scoring="MostAllocated", low=SPREAD.low, high={}
    ),
}


def main() -> int:
    print("| Requests | Goal | Pods | Moves | Overloaded | Emptied | Cut short | Wall s | CPU s |")
    print("|---|---|---:|---:|---:|---:|---|---:|---:|")
    slowest = 0.0
    for kind in KINDS:
        cluster = seeded_cluster(1, NODES, pod_size=POD_SIZES[kind], kind=kind).cluster
        assert len(cluster.pods) >= PODS, len(cluster.pods)
        for name, goal in GOALS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            plan = make_plan(cluster, goal)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            slowest = max(slowest, wall)
            before = sum(each.state_before == "over" for each in plan.nodes)
            after = [each.state_after for each in plan.nodes]
            cut = "yes" if any(note.code == "limit" for note in plan.notes) else "no"
            print(
                f"| {kind} | {name} | {len(cluster.pods):,} | {len(plan.moves):,} "
                f"| {before} → {after.count('over')} | {after.count('emptied')} | {cut} "
                f"| {wall:.1f} | {cpu:.1f} |",
                flush=True,
            )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"\nPeak memory, with the clusters themselves: {peak:.0f} MB")
    return int(slowest >= SECONDS or peak >= MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
