"""Tests automation's invariants over seeded random sequences of events."""

import random

import pytest
from msgspec.structs import replace

from tests.operator.automation.world import World
from tests.support.builders import Seen, hpa, limit_range
from trimtab.base.resources import MI, RESOURCES
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.k8s.admission import refusals
from trimtab.k8s.pods import qos_class

TEMPLATES = ["500m 256Mi", "500m 256Mi 500m 256Mi", "250m 256Mi 500m 256Mi", "500m 128Mi - 512Mi"]


def _world(rng):
    options = {"max_cpu": "2", "max_memory": "2Gi", "min_change": rng.choice(["0%", "10%"])}
    world = World(
        rng.choice(TEMPLATES),
        replicas=2,
        options=options,
        hourly_cpu=rng.random() < 0.5,
        lower_after=rng.choice(["0", "1h"]),
    )
    if rng.random() < 0.3:
        world.template = replace(world.template, autoscalers=hpa(rng.choice(RESOURCES)))
    if rng.random() < 0.3:
        world.surroundings = {"ranges": [limit_range(least="100m 100Mi")]}
    return world


def _random_event(world, rng):
    event, thin = rng.random(), rng.random() < 0.2
    if event < 0.15:
        world.oom_kill(rng.randrange(2))
    elif event < 0.3:
        del world.pods[0]
        world.spawn(ready=rng.random() < 0.5)
    elif event < 0.5:
        world.change(rng.randrange(2), ready=True)
    world.full = rng.random() < 0.15
    before = [pod.sizes()["app"] for pod in world.pods]
    estimate = f"{rng.randint(1, 3000)}m {rng.randint(1, 1500)}Mi"
    more = {"hourly": rng.uniform(0, 3), "startup": rng.choice([None, 4])}
    state = world.status and world.state
    world.sizing_pass(Seen(estimate, history=HOUR if thin else 14 * DAY), **more)
    return before, state if thin else None


@pytest.mark.parametrize("seed", range(25))
def test_bounds_qos_class_and_hpa_requests_always_hold_and_the_loop_settles(seed):
    rng = random.Random(seed)
    world = _world(rng)
    template, spec = world.template.spec.containers[0].resources, world.template.spec
    for _ in range(10):
        before, state_before_thin = _random_event(world, rng)
        assert any(not world.reconcile(MINUTE) for _ in range(4))
        for pod, old in zip(world.pods, before, strict=True):
            size = pod.sizes()["app"]
            assert qos_class(pod.spec) == qos_class(spec)
            assert not list(refusals(pod.spec, world.surroundings.get("ranges", ()), ()))
            assert 0.01 <= size.requests.cpu <= 2 and 32 * MI <= size.requests.memory <= 2048 * MI
            for r in RESOURCES:
                assert (size.limits[r] is None) == (template.limits[r] is None)
                assert (size.limits[r] or 0) >= (template.limits[r] or 0)
            if pod.containers["app"].actual.limits.memory:
                assert pod.containers["app"].actual.limits.memory >= template.limits.memory
            for r in (
                metric.name for each in world.template.autoscalers for metric in each.metrics
            ):
                assert size.requests[r] == old.requests[r] == template.requests[r]
        for r in RESOURCES if state_before_thin else ():
            step = {"cpu": 0.0011, "memory": MI}[r]  # which may be given up to stay Burstable
            assert world.state.running.requests[r] >= state_before_thin.running.requests[r] - step
