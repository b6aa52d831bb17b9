"""What holds of the loop whatever happens, over seeded random lives of a workload."""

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


def _world(chance):
    options = {"max_cpu": "2", "max_memory": "2Gi", "min_change": chance.choice(["0%", "10%"])}
    world = World(
        chance.choice(TEMPLATES),
        replicas=2,
        options=options,
        hourly_cpu=chance.random() < 0.5,
        lower_after=chance.choice(["0", "1h"]),
    )
    if chance.random() < 0.3:
        world.template = replace(world.template, autoscalers=hpa(chance.choice(RESOURCES)))
    if chance.random() < 0.3:
        world.around = {"ranges": [limit_range(least="100m 100Mi")]}
    return world


def _happen(world, chance):
    event, thin = chance.random(), chance.random() < 0.2
    if event < 0.15:
        world.kill(chance.randrange(2))
    elif event < 0.3:
        del world.pods[0]
        world.spawn(ready=chance.random() < 0.5)
    elif event < 0.5:
        world.change(chance.randrange(2), ready=True)
    world.full = chance.random() < 0.15
    before = [pod.sizes()["app"] for pod in world.pods]
    estimate = f"{chance.randint(1, 3000)}m {chance.randint(1, 1500)}Mi"
    more = {"hourly": chance.uniform(0, 3), "startup": chance.choice([None, 4])}
    held = world.status and world.held
    world.see(Seen(estimate, history=HOUR if thin else 14 * DAY), **more)
    return before, held if thin else None


@pytest.mark.parametrize("seed", range(25))
def test_bounds_class_and_pins_always_hold_and_the_loop_comes_to_rest(seed):
    chance = random.Random(seed)
    world = _world(chance)
    template, spec = world.template.spec.containers[0].resources, world.template.spec
    for _ in range(10):
        before, held_before_thin = _happen(world, chance)
        assert any(not world.turn(MINUTE) for _ in range(4))
        for pod, old in zip(world.pods, before, strict=True):
            size = pod.sizes()["app"]
            assert qos_class(pod.spec) == qos_class(spec)
            assert not list(refusals(pod.spec, world.around.get("ranges", ()), ()))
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
        for r in RESOURCES if held_before_thin else ():
            step = {"cpu": 0.0011, "memory": MI}[r]  # which may be given up to stay Burstable
            assert world.held.running.requests[r] >= held_before_thin.running.requests[r] - step
