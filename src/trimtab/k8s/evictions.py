"""Says what is lost for good when a pod is evicted, by the rules of `kubectl drain`."""

from collections.abc import Collection
from typing import Literal

from trimtab.k8s.workloads import Pod

# The harm that an eviction may do only if the user has allowed it.
Loss = Literal["bare-pod", "empty-dir", "last-replica"]


def lost_by_eviction(pod: Pod, allowed: Collection[Loss] = ()) -> dict[Loss, str]:
    """Returns what evicting the pod would destroy, other than `allowed`, each with a reason.

    A pod that has finished loses nothing. Only the guard can tell whether it is the last replica.
    """
    losses: dict[Loss, str] = {}
    if pod.metadata.reference is None:
        losses["bare-pod"] = "it has no controller to replace it"
    if pod.node and (volumes := pod.metadata.empty_dirs):  # without a node it has no data yet
        losses["empty-dir"] = f"the data in its emptyDir {', '.join(volumes)} would be lost"
    return {loss: why for loss, why in losses.items() if pod.active and loss not in allowed}
