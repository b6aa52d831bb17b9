"""This package sizes the pods of workloads whose Policy has the mode AtCreation or InPlace.

It is built like a controller-runtime controller. `controller` runs the loop on the leader, and
`work_queue` queues a workload when its pods, Policy or forecasts change, or its requeue time comes.
A forecast is what the last sizing pass learned about a container. One reconcile then goes so:

1. `work_queue` takes the most urgent workload, and gathers its inputs from the informers.
2. `reconciler` calls `logic.decisions`. Only if pods may need a change does it read them from the
   API server, and decide again.
3. The decision rolls back harmful reductions, tracks deferred resizes, counts OOM kills, computes
   each container's target size, and plans the resizes and evictions that bring pods to it.
4. `reconciler` writes the Recommendation's `status.automation`, from which the webhook sizes new
   pods. That comes before any step, so that a new leader can carry on from it.
5. It gives the steps to the guard, urgent ones first, and sets the time of the next reconcile.
"""
