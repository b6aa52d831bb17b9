"""Tests the comparison of cached memory peaks with those that were read again."""

import tracemalloc

import numpy as np

from trimtab.base.times import Span
from trimtab.k8s.workloads import Owner
from trimtab.usage.profile import SLOT, Peaks, Profile
from trimtab.usage.profiling.history import History, LazyProfiles, overlap_matches
from trimtab.usage.samples import ContainerKey

SLOTS = 4000
LAST = Span((SLOTS - 3) * SLOT, SLOTS * SLOT)
KEYS = [ContainerKey(Owner("Deployment", f"web-{number}"), "app") for number in range(100)]
PEAKS = Peaks(np.arange(SLOTS - 3, SLOTS), np.ones(3))
CACHED = History(
    LazyProfiles(KEYS, lambda _: Profile(memory={"": Peaks(np.arange(SLOTS), np.ones(SLOTS))}))
)


def test_any_container_that_is_missing_added_or_different_is_a_mismatch():
    same = dict.fromkeys(KEYS, PEAKS)
    assert overlap_matches(CACHED, same, LAST)
    assert not overlap_matches(CACHED, dict.fromkeys(KEYS[1:], PEAKS), LAST)
    assert not overlap_matches(CACHED, same | {KEYS[0]._replace(container="new"): PEAKS}, LAST)
    assert not overlap_matches(CACHED, same | {KEYS[9]: PEAKS._replace(values=np.zeros(3))}, LAST)


def test_the_profiles_of_a_large_namespace_are_not_all_held_at_once():
    tracemalloc.start()
    overlap_matches(CACHED, dict.fromkeys(KEYS, PEAKS), LAST)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 10 * SLOTS * 16
