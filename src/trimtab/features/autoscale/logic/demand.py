"""A workload's total CPU in each five minutes, from its containers' Profiles."""

from collections.abc import Mapping

import numpy as np

from trimtab.base.series import Array
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.usage.profile import SLOT, SlotTotals


def aligned(loads: Mapping[str, SlotTotals | None]) -> tuple[Array, dict[str, Array], Array]:
    """The slots in which every container was seen, each one's cores, and the number of pods."""
    known = {name: _at_once(load) for name, load in loads.items() if load and len(load.slots)}
    if absent := loads.keys() - known.keys():
        raise MetricError(f"container {min(absent)} has no CPU history")
    seen, counts = np.unique(np.concatenate([e.slots for e in known.values()]), return_counts=True)
    slots = seen[counts == len(known)]
    places = {name: load.slots.searchsorted(slots) for name, load in known.items()}
    cores = {name: known[name].cores[at] for name, at in places.items()}
    return slots, cores, np.max([known[name].pods[at] for name, at in places.items()], axis=0)


def _at_once(load: SlotTotals) -> SlotTotals:
    """A Load counts both a pod and its replacement in full, which doubles a rollout's demand.

    Pods that the slots on both sides have too were there throughout, even if scrapes were missed.
    """
    counted = load.pods.astype(float)
    around = np.pad(counted, 1, mode="edge")
    lasting = np.minimum(around[:-2], around[2:])
    pods = np.minimum(counted, np.maximum(lasting, counted * load.observed / SLOT))
    return load._replace(cores=load.cores * pods / counted, pods=pods)
