"""Everything before the question: the plan, its dry runs, and earlier changes still to watch."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from trimtab.base.errors import SourceError
from trimtab.base.tasks import run
from trimtab.base.times import HOUR, SECOND
from trimtab.base.values import check_namespace_names
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Refusal, Run
from trimtab.cluster.guard.plan import Outcome, Plan, Ref, Result, Step
from trimtab.features.apply.logic.desired import (
    Intent,
    Left,
    Name,
    Remark,
    Wish,
    check_cluster,
    wishes,
)
from trimtab.features.apply.logic.dry_run import judge_admitted, judge_refused, resulting_pod
from trimtab.features.apply.logic.health import Watch
from trimtab.features.apply.workflow.request import Order
from trimtab.features.apply.workflow.survey import Planned, Survey
from trimtab.k8s.selectors import matches
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Owner

_STILL_OURS = HOUR  # how long a run's changes are watched by the next, if they have not settled


class Unfinished(NamedTuple):
    """What an earlier run changed in one workload."""

    name: Name
    run: Run
    steps: tuple[Step, ...]


class Proposal(NamedTuple):
    plan: Plan
    previews: list[Result]  # one for each of its steps
    remarks: list[Remark]
    wishes: list[Wish]
    unfinished: list[Unfinished]

    @property
    def ready(self) -> list[Step]:
        """As planned: a preview's own step is cut down to what is outstanding."""
        pairs = zip(self.plan.steps, self.previews, strict=True)
        return [step for step, preview in pairs if preview.outcome == Outcome.READY]

    @property
    def complete(self) -> bool:
        shortfall = any(each.shortfall for each in self.remarks)
        return not shortfall and all(each.ok for each in self.previews)


def now() -> int:
    return round(time.time() * SECOND)


def name_of(workload: Ref) -> Name:
    return Name(workload.namespace, Owner(workload.kind, workload.name))


def propose(order: Order) -> Proposal:
    """Changes nothing."""
    return run(_propose(Client(load_access(order.kubeconfig, order.context)), order))


async def _propose(client: Client, order: Order) -> Proposal:
    async with client:
        survey, guard = Survey(client, order), Guard(client, order.rules)
        uid = await survey.reader.cluster_uid()
        check_cluster(order.report.cluster, uid, client.access.server)
        if order.terms.mode == "in-place" and not await survey.reader.can_resize():
            raise SourceError(
                "this cluster cannot resize pods in place, which takes Kubernetes 1.33; use "
                "--mode rollout, or --files DIR"
            )
        wanted = wishes(order.report.containers)
        namespaces = sorted({wish.name.namespace for wish in wanted})
        check_namespace_names(namespaces, "in the report,")  # they go into URLs
        await survey.refresh(namespaces)
        if order.labels:
            found = ((wish, survey.workload(wish.name)) for wish in wanted)
            wanted = [wish for wish, live in found if live and matches(live.labels, order.labels)]
        intents = [await _tried(each, survey, guard) for each in await survey.plan(wanted)]
        plan = Plan(tuple(step for intent in intents for step in intent.steps), uid)
        previews = _all_or_nothing(await guard.preview(plan.steps))
        going = {name_of(each.step.workload) for each in previews if each.ok}
        remarks = [
            remark
            for intent in intents
            for remark in intent.remarks
            if remark.shortfall or intent.name in going or not intent.steps
        ]
        proposal = Proposal(plan, previews, remarks, wanted, [])
        with suppress(SourceError):  # the guard has said so, if it cannot read its own records
            proposal.unfinished.extend(await _unfinished(proposal, survey, guard, order.observe))
        for each in proposal.unfinished:
            message = f"Run {each.run.name} changed it, and that change will be watched now."
            remarks.append(Remark(each.name, "unfinished", message))
        return proposal


async def _tried(planned: Planned, survey: Survey, guard: Guard) -> Intent:
    """Quotas, LimitRanges and most policies judge pods, and so would pass any template."""
    intent, standing = planned
    workload = survey.workload(intent.name)
    if not (intent.steps and standing and workload) or intent.steps[-1].action != "patch":
        return intent
    patch = intent.steps[-1]
    try:
        try:
            pod = await guard.try_pod(workload.namespace, resulting_pod(standing, patch))
        except Refusal as refusal:
            cautions = judge_refused(refusal, surges=workload.surges and standing.progress.rolls)
        else:
            spec = convert.pod_spec(msgspec.convert(pod["spec"], api.PodSpec))
            cautions = judge_admitted(patch, {c.name: c.resources for c in spec.containers})
    except Left as left:
        return Intent(intent.name, (), (Remark(intent.name, left.code, left.message, True),))
    return intent._replace(remarks=(*intent.remarks, *(Remark(intent.name, *c) for c in cautions)))


def _all_or_nothing(previews: Sequence[Result]) -> list[Result]:
    """An HPA is converted only for a template that will follow."""
    refused = {e.step.workload for e in previews if e.step.action == "patch" and not e.ok}
    return [
        Result(each.step, Outcome.SKIPPED, "the change to its workload is refused")
        if each.ok and each.step.workload in refused
        else each
        for each in previews
    ]


async def _unfinished(
    proposal: Proposal, survey: Survey, guard: Guard, observe: int
) -> list[Unfinished]:
    names = {wish.name for wish in proposal.wishes}
    if not names:
        return []
    latest: dict[Name, Unfinished] = {}
    for earlier in await guard.runs(sorted({name.namespace for name in names})):
        steps = defaultdict(list)
        for record in earlier.records if earlier.started > now() - _STILL_OURS else ():
            if not record.undone:
                steps[name_of(record.step.workload)].append(record.step)
        latest |= {n: Unfinished(n, earlier, tuple(steps[n])) for n in steps if n in names}
    taken = {step.target for step in proposal.ready}
    actions = {name_of(step.workload): step.action for step in proposal.ready}
    found = []
    for name, each in latest.items():
        left = tuple(step for step in each.steps if step.target not in taken)
        watch, workload = Watch(left, None, each.run.started, now(), observe), survey.workload(name)
        if not (workload and watch.is_worthwhile) or actions.get(name) == "patch":
            continue
        standings = await survey.reader.read_workloads(survey.namespace(name.namespace), [workload])
        if not (standing := standings.get(name.key)):
            continue
        # Pods that were resized before a kill stand or fall with those that are resized now.
        continued = watch.in_place and name in actions and any(watch.changed(standing))
        if continued or not watch.is_calm(standing):
            found.append(each._replace(steps=left))
    return found
