"""What must hold for any pod, whatever its usage and bounds."""

import pytest

from tests.features.recommend.logic.situations import in_use, situation
from tests.support.builders import amounts, codes, settings
from trimtab.base.resources import RESOURCES, SIDES
from trimtab.base.times import DAY
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.pods import pod_total, qos_class

SEEDS = range(1000)


class Case:
    def __init__(self, seed):
        self.seed, self.before = seed, situation(seed)
        self.rows = self.before.plan()
        self.after = self.before.patched(self.rows)
        self.settings = settings(**self.before.options)

    def containers(self):
        """What was seen of each, and its resources in a pod before and after the patch."""
        old, new = (
            [c.resources for c in each.pod.containers] for each in (self.before, self.after)
        )
        return zip(self.before.seen, old, new, strict=True)


@pytest.fixture(scope="module")
def patched():
    return [case for case in map(Case, SEEDS) if plan_patch(case.rows)]


def test_the_seeds_reach_every_kind_of_bound(patched):
    assert len(patched) > len(SEEDS) / 3
    seen = {code for case in patched for row in case.rows for code in codes(row)}
    assert seen >= {
        *("limit-range", "quota", "node-size", "pod-resources", "guaranteed", "best-effort"),
        *("hpa", "thin-history", "oom-floor", "limit-raised", "limit-lowered", "limit-binding"),
    }


def test_the_patch_gives_the_pod_that_the_report_promises(patched):
    for case in patched:
        promised = [row.recommended for row in case.rows]
        assert [new for _, _, new in case.containers()] == promised, case.seed


def test_no_request_is_above_its_limit(patched):
    for case in patched:
        for _, _, new in case.containers():
            for r in RESOURCES:
                assert new.limits[r] is None or new.requests[r] <= new.limits[r], case.seed


def test_what_is_not_managed_stays(patched):
    for case in patched:
        scaled = {each.metrics[0].name for each in case.before.workload.autoscalers if each.owner}
        for (_, old, new), row in zip(case.containers(), case.rows, strict=True):
            for r in RESOURCES:
                managed = r in case.settings.resources
                if not managed or (r in scaled and old.requests[r] and row.role != "init"):
                    assert new.requests[r] == old.requests[r], case.seed
                if not managed or old.limits[r] is None or case.settings.limits == "keep":
                    assert new.limits[r] == old.limits[r], case.seed


def test_a_request_under_an_hpa_moves_only_with_a_conversion(patched):
    converted = 0
    for case in patched:
        scaled = {each.metrics[0].name for each in case.before.workload.autoscalers}
        for (_, old, new), row in zip(case.containers(), case.rows, strict=True):
            moved = {r for r in scaled if old.requests[r] and new.requests[r] != old.requests[r]}
            if row.role != "init":
                assert {each.resource for each in row.conversions} == moved, case.seed
                converted += len(moved)
    assert converted


def test_thin_or_missing_data_lowers_nothing(patched):
    for case in patched:
        for seen, old, new in case.containers():
            for r in RESOURCES:
                if seen.history < DAY or amounts(seen.estimate)[r] is None:
                    assert all((new[s][r] or 0) >= (old[s][r] or 0) for s in SIDES), case.seed
        if all(seen.history < DAY for seen in case.before.seen):
            for r in RESOURCES:
                old, new = (pod_total(x.pod, "requests", r) for x in (case.before, case.after))
                assert (new or 0) >= (old or 0), case.seed


def test_a_new_memory_limit_is_above_every_peak_and_oom_kill(patched):
    for case in patched:
        for seen, old, new in case.containers():
            if new.limits.memory != old.limits.memory:
                sizes = [amounts(seen.used).memory, *(kill.limit for kill in seen.kills)]
                assert new.limits.memory > max(size or 0 for size in sizes), case.seed


def test_a_guaranteed_pod_stays_so_and_keeps_whole_cores(patched):
    for case in patched:
        if qos_class(case.before.pod) == "Guaranteed" and not case.settings.allow_qos_change:
            assert qos_class(case.after.pod) == "Guaranteed", case.seed
            for _, old, new in case.containers():
                if not case.before.pod.resources.limits.cpu and old.requests.cpu % 1 == 0:
                    assert new.requests.cpu % 1 == 0, case.seed


def test_no_increase_outgrows_a_quota_or_the_node(patched):
    for case in patched:
        for quota in case.before.quotas:
            old, new = (
                in_use(quota, [pod.spec for pod in each.workload.pods])
                for each in (case.before, case.after)
            )
            for side in SIDES:
                for r in RESOURCES:
                    if (hard := quota.hard[side][r]) is not None:
                        assert new[side][r] <= max(hard, old[side][r]) + 1e-6, case.seed
        for node in case.before.nodes:
            for r in RESOURCES:
                old, new = (pod_total(x.pod, "requests", r) or 0 for x in (case.before, case.after))
                assert new <= max(old, node.allocatable[r]), case.seed


def test_planning_again_after_the_rollout_changes_nothing(patched):
    for case in patched:
        # --limits fit lowers CPU limits only in a Guaranteed pod, which this may just have become.
        newly = any("qos-change" in codes(row) for row in case.rows)
        # A first request gives a Utilization target the meaning that its conversion needs.
        woken = any("hpa-starts" in codes(row) for row in case.rows)
        if not (woken or (newly and case.settings.limits == "fit")):
            assert plan_patch(case.after.plan()) is None, case.seed
