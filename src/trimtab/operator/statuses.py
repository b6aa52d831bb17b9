"""The duty that keeps the status of each Policy and of the ClusterPolicy."""

import time
from collections import Counter
from typing import get_args

from trimtab.base.times import format_time
from trimtab.cluster.client.http import HttpError
from trimtab.cluster.guard.publishing import Publisher
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.policies import PolicyObject, PolicyStatus
from trimtab.k8s.crds.recommendations import Action
from trimtab.operator.controllers import rest, until
from trimtab.operator.logic.statuses import cluster_status, policy_status, status_of
from trimtab.operator.logs import log
from trimtab.operator.policies import Policies
from trimtab.operator.state import EVERYWHERE, State

_DUTIES = ("Sizing", "Rebalance", "Pressure")
_RETRY_SECONDS = 30


async def report(state: State) -> None:
    inbox = state.inbox("statuses")
    inbox.add(EVERYWHERE)
    refused: dict[str, float] = {}  # when to try each namespace again
    async with state.client() as client:
        publisher = Publisher(client)
        while True:
            await until(lambda: state.fresh)
            spent, touched = time.thread_time(), inbox.take()
            waiting = {name: due for name, due in refused.items() if due > time.monotonic()}
            touched, refused = touched | refused.keys(), waiting
            for name in state.policy_objects.namespaces():
                if touched & {name, EVERYWHERE} and name not in refused:
                    try:
                        await _report_policies(state, publisher, name)
                    except HttpError as error:  # as by an admission rule of that namespace
                        refused[name] = time.monotonic() + _RETRY_SECONDS
                        log("failed", str(error), "warning", duty="statuses", namespace=name)
                        state.metrics.ran("statuses", ok=False)
            if policy := state.cluster_policy:
                standings = {name: state.standings.get(name) for name in _DUTIES}
                ready = Policies(policy, ()).ready(policy)
                status = cluster_status(policy, ready, standings, format_time(now()))
                await _write(publisher, policy, status)
            _measure(state)
            await rest(spent)


async def _report_policies(state: State, publisher: Publisher, namespace: str) -> None:
    """Resolved here, so that each status is of the very generation that it names."""
    objects = state.policy_objects.within(namespace).values()
    policies = Policies(state.cluster_policy, objects, state.configuration.allowed)
    contests = [policies.claimants(each) for each in state.mirror.namespace(namespace).workloads]
    for policy in objects:
        status = policy_status(policy, policies.ready(policy), contests, format_time(now()))
        await _write(publisher, policy, status)


async def _write(publisher: Publisher, policy: PolicyObject, status: PolicyStatus) -> None:
    old, ready = status_of(policy), status.conditions[0]
    if status == old:
        return
    try:
        await publisher.set_status(policy, status)
    except HttpError as error:
        if error.status not in (404, 409):  # the watch is about to tell of that
            raise
    if ready.status != "True" and ready not in old.conditions:
        log("invalid-policy", ready.message, "warning", namespace=policy.metadata.namespace)


def _measure(state: State) -> None:
    policies, metrics, published = state.policies(), state.metrics, state.published
    invalid = bool(policies.cluster.problem)
    valid = bool(state.cluster_policy) and not invalid
    metrics.policies.labels("valid").set(policies.count(valid=True) + valid)
    metrics.policies.labels("invalid").set(policies.count(valid=False) + invalid)
    spaces = map(published.within, published.namespaces())
    actions = Counter(each.action for space in spaces for each in space.values())
    for action in get_args(Action):
        metrics.recommendations.labels(action).set(actions[action])
