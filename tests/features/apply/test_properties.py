"""Seeded pods, LimitRanges and quotas, through the command to a real API server."""

import contextlib
import re
from collections import Counter

from msgspec import structs

from benchmarks.fleet.api import ApiError
from tests.cluster.snapshot.objects import reference
from tests.features.apply.shop import READY
from tests.features.recommend.logic.manifests import Place
from tests.features.recommend.logic.situations import in_use, situation
from tests.features.recommend.logic.test_admission_on_a_server import settle, sizes_of
from tests.lab.kubelab.common import wait_for
from tests.support import builders
from trimtab.base.resources import RESOURCES, SIDES, as_quantity

SEEDS = {"rollout": range(100, 130), "in-place": range(150, 180)}
EXCUSES = re.compile("^(not-in-place|memory-in-use|init):", re.MULTILINE)


class Trial:
    """The test is the controller: it makes the pods, and keeps the quota's account."""

    def __init__(self, shop, seed):
        self.shop, self.seed, self.case = shop, seed, situation(seed)
        self.workload = Place.controller(shop, self.case.workload)
        for each in self.case.ranges:
            shop.limit_range(each)
        self.pods = []

    def spawn(self, name):
        template = self.shop.get(self.workload)["spec"]["template"]
        metadata = template["metadata"] | {"ownerReferences": [reference(self.workload)]}
        fields = {"spec": template["spec"], "status": READY | {"phase": "Running"}}
        return self.shop.create("v1", "Pod", name, metadata=metadata, **fields)

    def populate(self):
        self.pods = [self.spawn(f"web-{n}") for n in range(self.case.workload.replicas)]
        for each in self.case.quotas:
            self.shop.quota(each, in_use(each, [self.case.pod] * len(self.pods)))
        for each in self.case.workload.autoscalers:
            scaled = {key: reference(self.workload)[key] for key in ("apiVersion", "kind", "name")}
            target = {"type": "Utilization", "averageUtilization": 70}
            metric = {"name": each.metrics[0].name, "target": target}
            spec = {"scaleTargetRef": scaled, "maxReplicas": 5}
            spec["metrics"] = [{"type": "Resource", "resource": metric}]
            self.shop.add("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)

    def replace(self, old):
        """Gives the sizes of the pod that takes its place."""

        def remove():
            self.shop.delete(old)
            self.recount()

        def admitted():
            with contextlib.suppress(ApiError):  # admission may not have seen the recount yet
                return self.spawn(f"{old['metadata']['name']}-new")

        if not (surges := self.case.workload.surges):
            remove()
        new = wait_for(f"a pod of seed {self.seed}", admitted, 10, 0.02)
        if surges:
            remove()
        return sizes_of(new)

    def recount(self):
        for each in self.case.quotas:
            (live,) = self.shop.snapshot().namespaces[0].workloads
            used = in_use(each, [pod.spec for pod in live.pods])
            amounts = {f"{s}.{r}": as_quantity(r, used[s][r]) for s in SIDES for r in RESOURCES}
            path = f"/api/v1/namespaces/{self.shop.name}/resourcequotas/{each.name}/status"
            self.shop.api.patch(path, {"status": {"used": amounts}})

    def recommend(self):
        """From the objects as the server has them, and the seed's usage."""
        report = self.shop.recommend()
        (namespace,) = self.shop.seen.namespaces
        (live,) = namespace.workloads
        bounds = {"ranges": namespace.limit_ranges, "quotas": namespace.quotas}
        rows = builders.plan(live, *self.case.seen, **bounds, **self.case.options).rows
        sized = {"resource": list(builders.settings(**self.case.options).resources)}
        self.shop.save(structs.replace(report, containers=rows, settings=report.settings | sized))
        return rows

    def apply(self, mode):
        done = self.shop.apply("--mode", mode, "--cool-down=0")
        assert done.status in (0, 3), (self.seed, done.err)
        assert "rejected:" not in done.out, (self.seed, done.out)
        return done


def staged(new_shop, mode):
    """Seeds whose template or first pods the server refuses are dropped."""
    trials, ready = [], []
    for seed in SEEDS[mode]:
        try:
            trials.append(Trial(shop := new_shop(), seed))
        except ApiError:
            continue
    settle(shop.api)
    for trial in trials:
        try:
            trial.populate()
        except ApiError:
            continue
        ready.append(trial)
    settle(shop.api)
    return ready


def test_the_server_takes_every_rollout_and_its_pods_and_then_nothing_is_left(new_shop):
    seen = Counter()
    for trial in staged(new_shop, "rollout"):
        rows = trial.recommend()
        done = trial.apply("rollout")
        if not any(row.target and row.recommended != row.current for row in rows):
            assert "Nothing to change" in done.out, (trial.seed, done.out)
            continue
        assert done.status == 0, (trial.seed, done.out)
        for old in trial.pods:
            assert trial.replace(old) == [row.recommended for row in rows], trial.seed
        trial.recommend()
        assert "Nothing to change" in trial.apply("rollout").out, trial.seed
        seen.update(all=1, ranged=bool(trial.case.ranges), quota=bool(trial.case.quotas))
    assert seen["all"] >= 14 and min(seen.values()) >= 4, seen


def test_the_server_takes_every_resize_and_then_nothing_is_left(new_shop):
    seen = Counter()
    for trial in staged(new_shop, "in-place"):
        shop, rows = trial.shop, trial.recommend()
        done = trial.apply("in-place")
        for before in trial.pods:
            sizes = zip(sizes_of(before), sizes_of(shop.get(before)), rows, strict=True)
            for old, new, row in sizes:
                for side, r in ((side, r) for side in SIDES for r in RESOURCES):
                    assert new[side][r] in (old[side][r], row.recommended[side][r]), trial.seed
                assert new == row.recommended or EXCUSES.search(done.out), trial.seed
        if "Nothing to change" not in done.out:
            trial.recommend()
            assert "Nothing to change" in trial.apply("in-place").out, trial.seed
            seen.update(all=1, ranged=bool(trial.case.ranges), quota=bool(trial.case.quotas))
    assert seen["all"] >= 10 and min(seen.values()) >= 3, seen
