"""Faults that need particular steps. test_apply.py has those that the real command meets."""

import pytest

from tests.cluster.guard.cluster import evict, rollout
from tests.cluster.guard.proxy import FAULTS, Request, failure

pytestmark = pytest.mark.lab


def test_a_write_that_lands_late_is_recognised(space, proxy):
    web, held = space.deployment(), []

    def delay(request):
        held.append(request)
        if len(held) == 1:
            return failure(504)
        held[0].forward()
        return request.forward()

    proxy.on_write("/deployments/", delay, times=2)
    assert space.apply(rollout(web), via=proxy.kubeconfig) == ["done"]
    assert space.undo() == ["done"]


@pytest.mark.parametrize("name", ["429", "dropped after landing"])
def test_a_pod_is_evicted_once_despite_a_fault(space, proxy, name):
    pdb = space.pdb(allowed=2)
    hit = proxy.on_write("/eviction", FAULTS[name])
    assert space.apply(evict(space.pod("a"), space.deployment()), via=proxy.kubeconfig) == ["done"]
    assert hit and space.get(pdb)["status"]["disruptionsAllowed"] == 1


def test_a_server_that_stays_down_is_not_asked_about_every_step(space, proxy):
    steps = [rollout(space.deployment(name)) for name in "abcde"]
    proxy.answer = lambda r: Request.forward(r) if "/version" in r.path else failure(503)
    assert space.apply(*steps, via=proxy.kubeconfig) == ["unreachable"] * 3 + ["skipped"] * 2
