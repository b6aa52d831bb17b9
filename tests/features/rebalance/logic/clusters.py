"""Small clusters, written in shares of a node that has 10 cores and 10 GiB."""

from trimtab.base.notes import Note
from trimtab.base.resources import GI, RESOURCES, Amounts
from trimtab.features.rebalance.logic.planner import make_plan
from trimtab.features.rebalance.logic.simulation import Simulation
from trimtab.features.rebalance.model import (
    EvictionCandidate,
    Goal,
    MeasuredCluster,
    MeasuredNode,
    PodTraits,
)
from trimtab.k8s.scheduling.interpod import ZONE
from trimtab.k8s.snapshot import Node
from trimtab.k8s.workloads import HOSTNAME, Pod, PodSpec, PodTerm, Requirement, SharedMetadata

LIMITS = {"cpu": 0.7, "memory": 0.7}


def node(name, zone="a", labels=(), slots=110, other=(), **fields):
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **dict(labels)}
    other = {"pods": slots, **dict(other)}
    return Node(name, Amounts(10, 10 * GI), labels, other_allocatable=other, **fields)


def pod(name, on, cpu, memory=0.01, asks=None, app=None, rules=(), **fields):
    """It asks for what it uses, or for the share `asks` of both resources."""
    asked = (cpu, memory) if asks is None else (asks, asks)
    given = {
        "requests": {"cpu": asked[0] * 10, "memory": asked[1] * 10 * GI},
        "usage": Amounts(cpu * 10, memory * 10 * GI),
        **dict(rules),
        **fields,
    }

    def take(struct):
        return {key: given.pop(key) for key in given.keys() & set(struct.__struct_fields__)}

    others = tuple(each for each in given["requests"].items() if each[0] not in RESOURCES)
    spec = PodSpec((), other_requests=others, **take(PodSpec))
    metadata = SharedMetadata(given.pop("namespace", "shop"), {"app": app or name})
    made = Pod(name, spec, node=on, metadata=metadata, **take(Pod))
    return EvictionCandidate(made, PodTraits(**take(PodTraits)), **given)


def fixed(on, cpu, memory=0.01, **fields):
    """Load that cannot move."""
    return pod(f"fixed-{on}", on, cpu, memory, stays_with_node=True, **fields)


def cluster(nodes, *pods, allowed=()):
    """A node uses what its pods use. A MeasuredNode is taken as it is."""

    def measured(each):
        if isinstance(each, MeasuredNode):
            return each
        each = node(each) if isinstance(each, str) else each
        usages = [one.usage for one in pods if one.pod.node == each.name]
        return MeasuredNode(
            each, Amounts.of(lambda resource: sum(u[resource] or 0 for u in usages))
        )

    return MeasuredCluster(tuple(map(measured, nodes)), pods, dict(allowed))


def goal(**fields):
    return Goal(**{"low": LIMITS, "high": LIMITS} | fields)


def planned(nodes, *pods, allowed=(), **fields):
    return make_plan(cluster(nodes, *pods, allowed=allowed), goal(**fields))


def moves(plan):
    return [(move.pod, move.destination) for move in plan.moves]


def why(plan, name):
    return next(Note(each.code, each.reason) for each in plan.skipped if each.pod == name)


def landings(nodes, *pods, **fields):
    """Gives every node that the scheduler may choose for the plan's first move."""
    given, wanted = cluster(nodes, *pods), goal(**fields)
    simulation, first = Simulation(given, wanted), make_plan(given, wanted).moves[0]
    number = [each.pod.name for each in simulation.pods].index(first.pod)
    return [simulation.names[each] for each in simulation.judge(number).landings]


def having(key, *values):
    return (Requirement(key, "In", values),)


def term(app, key=HOSTNAME, namespaces=("shop",)):
    return PodTerm(having("app", app), namespaces, key)
