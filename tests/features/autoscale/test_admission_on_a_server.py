"""Proposals for seeded pods, LimitRanges, quotas and PDBs, checked by a real API server."""

import math
import random

import pytest
from msgspec import convert, structs

from benchmarks.fleet.api import ApiError
from tests.features.autoscale.proposals import advise, cost, daily, loads
from tests.features.recommend.logic.manifests import Place, pod_spec, quantities
from tests.features.recommend.logic.situations import situation
from tests.features.recommend.logic.test_admission_on_a_server import settle, sizes_of
from tests.support.builders import hpa, surroundings
from trimtab.base.resources import RESOURCES, SIDES, Amounts, Resources
from trimtab.features.autoscale.logic.advice import MinAvailablePdb
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import pod_total, with_resources
from trimtab.k8s.wire import quantities as wire
from trimtab.sizing.hpa.metrics import MetricError

pytestmark = pytest.mark.lab


def times(count, pod):
    """What so many of these pods count for in a quota."""
    totals = ([round(count * (pod_total(pod, s, r) or 0), 3) for r in RESOURCES] for s in SIDES)
    return Resources(*(Amounts(*each) for each in totals))


def entries(resources, pods):
    named = quantities(resources.requests, "requests.") | quantities(resources.limits, "limits.")
    return named | {"pods": str(pods), "count/pods": str(pods)}


def propose(seed):
    """Returns a seeded workload with its quota's limits, its PDB's need and its proposal."""
    case, draw = situation(seed), random.Random(seed)
    most, pod = draw.randint(8, 30), case.pod
    scaled = hpa("cpu", draw.choice([30, 50, 70, 120]), min_replicas=6, max_replicas=most)
    surge = draw.choice([0, 1, "25%"]) if case.workload.kind == "Deployment" else 0
    web = structs.replace(case.workload, autoscalers=scaled, max_surge=surge, surges=bool(surge))
    room = entries(times(draw.randint(most, 2 * most), pod), draw.randint(most, 2 * most))
    hard = {key: text for key, text in room.items() if text != "0" and draw.random() < 0.4}
    item = {"metadata": {"name": "budget"}, "spec": {"hard": hard}}
    quotas = [wire.quota(convert(item, wire.ResourceQuota))]
    if any(refusals(pod, case.ranges, quotas)):
        return None
    cores = daily(2, draw.choice([0.02, 0.2]), seed) * draw.choice([0.1, 0.5, 1.5])
    used = {c.name: loads(cores * (c.resources.requests.cpu or 0), 6) for c in pod.containers}
    available, need = draw.choice([(1, 2), (3, 4), ("80%", 5)])
    around = surroundings(web, ranges=case.ranges, quotas=quotas, nodes=case.nodes)
    try:
        pdbs = [MinAvailablePdb("web", (), available)]
        return case, web, hard, need, advise(web, used, pdbs, around=around, **case.options)
    except MetricError:  # a container requests no CPU
        return None


def test_the_server_admits_the_last_pod_of_every_proposal_and_none_is_dearer(api_server):
    staged = []
    for seed in range(150):
        if not (found := propose(seed)):
            continue
        case, web, hard, need, tuning = found
        old, new = tuning.current, tuning.proposed
        if new == old:
            continue
        assert old.overloaded > 0.01 or cost(new) < cost(old), seed
        assert new.overloaded <= 0.01, seed
        assert need <= new.min_replicas <= new.max_replicas, seed
        place = Place(api_server)
        try:
            place.controller(web)
        except ApiError:
            continue  # Pod-level resources below the containers' make no valid template.
        for each in case.ranges:
            place.limit_range(each)
        # The quota is as it is when a rollout at maxReplicas creates its last extra pod.
        surge = math.ceil(new.max_replicas / 4) if web.max_surge == "25%" else web.max_surge
        others = new.max_replicas + surge - 1
        used = entries(
            times(others, with_resources(case.pod, [row.recommended for row in tuning.containers])),
            others,
        )
        status = {"hard": hard, "used": {key: used[key] for key in hard}}
        place.create("v1", "ResourceQuota", "budget", spec={"hard": hard}, status=status)
        staged.append((seed, place, web, tuning))
    settle(api_server)
    for seed, place, web, tuning in staged:
        patch = plan_patch(tuning.containers)
        pod = place.pod_after(patch) if patch and patch.edits else place.admit(pod_spec(web.spec))
        assert not isinstance(pod, ApiError), (seed, pod)
        assert sizes_of(pod) == [row.recommended for row in tuning.containers], seed
    bound = [{note.code for note in tuning.notes} for *_, tuning in staged]
    assert len(staged) > 30
    for code in ("quota", "limit-range", "budget"):
        assert sum(code in each for each in bound) >= 3, code
