"""Seeded pods, LimitRanges and quotas on a real API server, which has the last word."""

import pytest
from msgspec import structs

from benchmarks.fleet.api import ApiError
from tests.features.recommend.logic.manifests import Place, pod_spec
from tests.features.recommend.logic.situations import in_use, situation
from tests.lab.kubelab.common import wait_for
from tests.support.builders import container, limit_range, plan_one, quota, spelled
from trimtab.base.resources import SIDES, Amounts, Resources, parse_amount
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import qos_class
from trimtab.k8s.workloads import PodSpec

pytestmark = pytest.mark.lab

SEEDS = range(80)


def sizes_of(pod):
    def read(given):
        sides = (given.get(side, {}).items() for side in SIDES)
        return Resources(*(Amounts(**{r: parse_amount(r, q) for r, q in s}) for s in sides))

    containers = [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]
    return [read(each["resources"]) for each in containers]


def settle(server):
    """Admission reads LimitRanges and quotas from caches, which fill in the order of writing.

    A namespace's first may be fetched past the cache, so it is the second that tells.
    """
    ranged, limited = Place(server), Place(server)
    for name, cores in (("first", 9), ("second", 1)):
        ranged.limit_range(limit_range(most=f"{cores} -"), name)
        limited.quota(structs.replace(quota(f"{cores} -"), name=name), Resources())
    probe = pod_spec(PodSpec((container("2 - 2 -"),)))
    wait_for("the LimitRanges", lambda: "maximum cpu" in str(ranged.admit(probe)))
    wait_for("the quotas", lambda: "exceeded quota" in str(limited.admit(probe)))


@pytest.fixture(scope="module")
def staged(api_server):
    """Each quota is as it is when a rollout creates its first pod."""
    places = []
    for seed in SEEDS:
        case, place = situation(seed), Place(api_server)
        try:
            place.controller(case.workload)
        except ApiError:
            continue  # Pod-level resources below the containers' make no valid template.
        for each in case.ranges:
            place.limit_range(each)
        staying = case.workload.pods[0 if case.workload.surges else 1 :]
        for each in case.quotas:
            place.quota(each, in_use(each, [pod.spec for pod in staying]))
        places.append((seed, case, place))
    settle(api_server)
    return places


def test_defaults_refusals_and_classes_are_the_servers(staged):
    refused = 0
    for seed, case, place in staged:
        answer = place.admit(pod_spec(case.workload.spec))
        expected = list(refusals(case.pod, case.ranges, case.quotas))
        if not isinstance(answer, ApiError):
            assert not expected, seed
            assert sizes_of(answer) == [each.resources for each in case.pod.containers], seed
            assert answer["status"]["qosClass"] == qos_class(case.pod), seed
        elif "exceeded quota" not in str(answer):
            assert expected, (seed, answer)
            refused += 1
    assert len(staged) / 10 < refused < len(staged) / 2


def test_the_server_accepts_every_patch_and_the_pod_that_results(staged):
    patches = 0
    for seed, case, place in staged:
        rows = case.plan()
        if patch := plan_patch(rows):
            assert sizes_of(place.pod_after(patch)) == [row.recommended for row in rows], seed
            patches += 1
    assert patches > len(staged) / 3


def test_a_ratio_is_met_in_the_servers_own_arithmetic(api_server):
    bounds = limit_range(ratio="2.007 -")
    place = Place(api_server)
    place.limit_range(bounds)
    exact = place.admit(pod_spec(PodSpec((container("1 - 2007m -"),))))
    assert "ratio" in str(exact)
    row = plan_one("2 - 2007m -", "100m -", ranges=[bounds])
    assert spelled(row.recommended) == "1001m - 2007m -"
    ours = place.admit(pod_spec(PodSpec((container(spelled(row.recommended)),))))
    assert sizes_of(ours) == [row.recommended]
