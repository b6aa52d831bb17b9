"""This package holds `rebalance`, which evicts pods to relieve overloaded nodes or empty idle ones.

`workflow/cycle.py` is the entry point. A cycle reads the cluster, plans on a simulation of it
(`logic/planner.py`) and, with --apply, evicts one pod at a time (`workflow/evicting.py`).

Whether a pod is evictable is judged by `why_not_evictable` in `logic/evictable.py`, from the
policy and from the facts that `readers/traits.py` gathers, such as an opt-out or a rollout. Then:

1. `workflow/proposal.py` rules out protected namespaces, and pods backing off after a failed move.
2. `logic/simulation.py` counts PDBs and eviction limits, and checks where the pod would land.
3. The guard (`cluster/guard/checks.py`) checks again on the live objects, in a dry run of the
   plan and before each eviction: protected namespaces, pauses, opt-outs and do-not-disrupt
   annotations. It also enforces its rate limits, and the Eviction API enforces the PDBs.
"""
