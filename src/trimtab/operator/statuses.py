"""Holds the controller that writes the status of each Policy and of the ClusterPolicy."""

import time
from collections import Counter, defaultdict
from typing import get_args

from trimtab.base.times import format_time
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.publishing import Publisher
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.policies import PolicyObject, PolicyStatus
from trimtab.k8s.crds.recommendations import Action
from trimtab.operator.controllers import throttle, wait_until
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.logic.statuses import (
    cluster_status,
    on_this_cluster,
    policy_status,
    status_of,
)
from trimtab.operator.logs import log
from trimtab.operator.policies import Policies
from trimtab.operator.state import EVERYWHERE, OperatorState

_CONDITION_TYPES = ("Sizing", "Rebalance", "Pressure")
_ACTIONS = get_args(Action)
_RETRY_SECONDS = 30


async def report(state: OperatorState) -> None:
    inbox = state.inbox("statuses")
    inbox.add(EVERYWHERE)
    refused: dict[str, float] = {}  # when to try each namespace again
    async with state.client() as client:
        publisher = Publisher(client)
        while True:
            await wait_until(lambda: state.fresh)
            cpu_time, changed = time.thread_time(), inbox.take()
            waiting = {name: due for name, due in refused.items() if due > time.monotonic()}
            changed, refused = changed | refused.keys(), waiting
            for name in state.policy_objects.namespaces():
                if changed & {name, EVERYWHERE} and name not in refused:
                    try:
                        await _report_policies(state, publisher, name)
                    except HttpError as error:  # an admission policy may refuse only this one
                        refused[name] = time.monotonic() + _RETRY_SECONDS
                        log("failed", str(error), "warning", duty="statuses", namespace=name)
                        state.metrics.record_run("statuses", ok=False)
            if policy := state.cluster_policy:
                statuses = {name: state.statuses.get(name) for name in _CONDITION_TYPES}
                ready = Policies(policy, ()).ready(policy)
                status = cluster_status(policy, ready, statuses, format_time(now()))
                await _write(publisher, policy, status)
            _set_metrics(state)
            await throttle(cpu_time)


async def _report_policies(state: OperatorState, publisher: Publisher, namespace: str) -> None:
    """Writes a namespace's Policy statuses, parsing each anew to match its observedGeneration."""
    objects = state.policy_objects.within(namespace).values()
    policies = Policies(state.cluster_policy, objects, state.configuration.allowed)
    workloads = state.cluster_cache.namespace(namespace).workloads
    matches = [policies.matching(each) for each in workloads]
    at_ceiling = defaultdict(list)  # by the governing Policy's name
    for workload, names in zip(workloads, matches, strict=True):
        published = state.published.get(namespace, recommendation_name(workload.key))
        if names and published and published.at_ceiling:
            at_ceiling[names[0]].append(str(workload.key))
    for policy in objects:
        ready, bound = policies.ready(policy), at_ceiling[policy.metadata.name]
        if state.in_place:
            ready = on_this_cluster(policy, ready, state.in_place)
        elif policies.automates(namespace):
            continue  # automation is about to ask the API server, and then wakes this controller
        status = policy_status(policy, ready, matches, format_time(now()), bound)
        await _write(publisher, policy, status)


async def _write(publisher: Publisher, policy: PolicyObject, status: PolicyStatus) -> None:
    old, ready = status_of(policy), status.conditions[0]
    if status == old:
        return
    try:
        await publisher.set_status(policy, status)
    except HttpError as error:
        if error.status not in (404, 409):  # the informer will soon bring the deletion or change
            raise
    if ready.status != "True" and ready not in old.conditions:
        log("invalid-policy", ready.message, "warning", namespace=policy.metadata.namespace)


def _set_metrics(state: OperatorState) -> None:
    policies, metrics, published = state.policies(), state.metrics, state.published
    invalid = bool(policies.cluster.problem)
    valid = bool(state.cluster_policy) and not invalid
    metrics.policies.labels("valid").set(policies.count(valid=True) + valid)
    metrics.policies.labels("invalid").set(policies.count(valid=False) + invalid)
    series: dict[tuple[str, ...], float] = {}
    for namespace in published.namespaces():
        if actions := Counter(each.action for each in published.within(namespace).values()):
            series |= {(namespace, action): actions[action] for action in _ACTIONS}
    metrics.recommendations.replace(series)
