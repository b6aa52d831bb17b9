"""Decides which workloads a pull request proposes, and whether to open, update or close it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec import structs

from trimtab.base.notes import some_of
from trimtab.base.output.text import count
from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import to_millis
from trimtab.features.apply.logic.pull_requests.records import (
    digest,
    proposed,
    read_record,
    record_of,
    workload_key,
)
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.forge import PullRequest
from trimtab.features.apply.model.pull_requests import (
    BranchTip,
    ProposedWorkload,
    RequestName,
    RequestRecord,
    RequestStep,
)
from trimtab.features.recommend.logic.patches import by_workload, changed_resources, tuned_change
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.sizing.steps import least_change

# With more containers than this, the record might not fit in GitHub's limit on a request's text.
MOST_CONTAINERS = 500

_ASK_AGAIN = "To be asked again, give that request another title."


class RequestContext(NamedTuple):
    """Holds what the decisions for all branches of a run have in common."""

    report: Report
    base: str
    min_change: float
    plan: Callable[[Report], FilePlan]  # plans the edits to the base branch


def decide(
    context: RequestContext,
    name: RequestName,
    namespace: str,
    history: Sequence[PullRequest],
    tip: BranchTip | None,
) -> RequestStep:
    """Decides on one branch. `namespace` is empty if the branch is for all namespaces."""
    request = next((each for each in history if each.state == "open"), None)
    nothing = FilePlan((), ())
    step = RequestStep(
        action="leave",
        name=name,
        history=tuple(history),
        request=request,
        tip=tip,
        report=context.report,
        plan=nothing,
        record=record_of(context.report, nothing),
    )
    if reason := _taken_over(step, context.base):
        return structs.replace(step, remarks=(reason,))
    rows = (row for row in context.report.containers if namespace in ("", row.namespace))
    wanted, remarks = _not_yet_answered(context, step, by_workload(rows))
    plan = context.plan(_only(context.report, wanted)) if wanted else nothing
    old = read_record(request.body) if request else None
    if waiting := _beyond_the_limit(context.report, plan, old):
        plan = context.plan(_only(context.report, wanted - waiting))
        remarks.append(
            f"A request holds {MOST_CONTAINERS} containers, so it leaves out "
            f"{count(len(waiting), 'workload')} for now. --per-namespace makes smaller requests."
        )
    record = record_of(context.report, plan)
    step = structs.replace(step, plan=plan, record=record, remarks=tuple(remarks))
    return _with_action(context, step, old)


def _taken_over(step: RequestStep, base: str) -> str:
    """Says why the branch is now a person's, or returns "" if it is not."""
    if step.request and step.request.base != base:
        return f"Someone has pointed {step.request.url} at another branch, so it is left to them."
    tip = step.tip
    if not tip or tip.is_ours:
        return ""
    if any(each.state == "merged" and each.head_commit == tip.commit for each in step.history):
        return ""
    return (
        f"Someone has pushed to the branch {step.name.branch}, so it is left to them. "
        "trimtab carries on once that branch is merged or deleted."
    )


def _not_yet_answered(
    context: RequestContext, step: RequestStep, workloads: Sequence[Sequence[Recommendation]]
) -> tuple[set[str], list[str]]:
    """Returns the keys of the workloads to propose, and says why others are left out.

    The newest request that has a workload decides on that workload.
    """
    changing = [
        rows for rows in workloads if tuned_change(rows) or any(map(changed_resources, rows))
    ]
    undecided = {workload_key(rows[0]): rows for rows in changing}
    wanted = set(undecided)
    left_out: dict[PullRequest, list[str]] = defaultdict(list)
    for request in sorted(step.history, key=lambda each: each.state != "open"):
        record = read_record(request.body)
        if request.state != "open" and (
            step.name.title.casefold() not in request.title.casefold()
            or (request.state == "closed" and record and record.withdrawn)
        ):
            continue
        earlier = {each.key: each for each in record.workloads} if record else {}
        declines_all = not record and request.state == "closed"
        for key in [key for key in undecided if declines_all or key in earlier]:
            rows = undecided.pop(key)
            if not record or _answers(context, request, record, earlier[key], proposed(rows)):
                wanted.remove(key)
                left_out[request].append(f"{rows[0].namespace}/{rows[0].workload}")
    return wanted, [
        f"Left out, as {request.url} was closed without a merge: {some_of(names)}. {_ASK_AGAIN}"
        if request.state == "closed"
        else f"Left out, as {request.url} was merged and the cluster still has the earlier sizes: "
        f"{some_of(names)}. If it was reverted, that counts as declined. {_ASK_AGAIN}"
        for request, names in left_out.items()
    ]


def _answers(
    context: RequestContext,
    request: PullRequest,
    record: RequestRecord,
    old: ProposedWorkload,
    new: ProposedWorkload,
) -> bool:
    """Says whether the fate of an earlier request still settles the advice for a workload."""
    if request.state == "open" or (request.state == "merged" and old.before != new.before):
        return False
    # Earlier kills drop out of the history, so the count alone may hide a later kill.
    is_later_history = to_millis(context.report.window.start) >= record.until
    before, after = (sum(filter(None, each.memory)) for each in (old, new))
    needs_more = after > (1 + context.min_change) * before
    return new.oom_kills <= (0 if is_later_history or needs_more else old.oom_kills)


def _only(report: Report, keys: Collection[str]) -> Report:
    """Takes the advice away from all other workloads.

    Their rows stay, since the planner learns from them what else a file deploys.
    """
    rows = (
        row
        if workload_key(row) in keys
        else structs.replace(row, recommended=row.current, conversions=(), heap=None)
        for row in report.containers
    )
    return structs.replace(report, containers=tuple(rows))


def _beyond_the_limit(report: Report, plan: FilePlan, old: RequestRecord | None) -> set[str]:
    """Returns the keys of the least urgent workloads, which do not fit in the request."""
    changed = {workload_key(each.rows[0]) for each in plan.outcomes if each.state == "changed"}
    kept = {each.key for each in old.workloads} if old else set()
    workloads = by_workload(row for row in report.containers if workload_key(row) in changed)
    containers, waiting = 0, set()
    for rows in sorted(workloads, key=lambda rows: workload_key(rows[0]) not in kept):
        containers += len(rows)
        if containers > MOST_CONTAINERS:
            waiting.add(workload_key(rows[0]))
    return waiting


def _with_action(
    context: RequestContext, step: RequestStep, old: RequestRecord | None
) -> RequestStep:
    if not step.request:
        return structs.replace(step, action="open" if step.plan.files else "leave")
    if _would_lose_advice(context.report, step, old):
        remark = (
            f"{step.request.url} is left as it is, since it has changes that this run can neither "
            "confirm nor rule out. Use a complete report of the same workloads and resources, or "
            "--per-namespace if each run has its own namespaces. To start afresh, close the "
            "request and give it another title."
        )
        return structs.replace(step, action="hold", remarks=(*step.remarks, remark))
    if not step.plan.files:
        return structs.replace(step, action="close", record=old or step.record)
    if old and step.tip and _is_current(old, step.record, step.tip, context.min_change):
        remark = f"{step.request.url} is up to date, to within --min-change."
        return structs.replace(step, remarks=(*step.remarks, remark))
    return structs.replace(step, action="update")


def _would_lose_advice(report: Report, step: RequestStep, old: RequestRecord | None) -> bool:
    """Says whether rebuilding the open request would drop a change that may still be needed."""
    if not old:
        return not step.plan.files
    if not set(old.resources) <= set(step.record.resources):
        return True
    states = defaultdict(set)
    for outcome in step.plan.outcomes:
        states[workload_key(outcome.rows[0])].add(outcome.state)
    workloads = {workload_key(rows[0]): rows for rows in by_workload(report.containers)}

    def is_accounted_for(workload: ProposedWorkload) -> bool:
        if states[workload.key] & {"changed", "already"}:
            return True
        if not report.complete or states[workload.key] & {"skipped", "absent"}:
            return False
        if rows := workloads.get(workload.key):
            return not any(row.status == "unknown" or row.provisional for row in rows)
        return _would_list(report, workload.namespace)

    return not all(map(is_accounted_for, old.workloads))


def _would_list(report: Report, namespace: str) -> bool:
    """Says whether a report lists every workload of the namespace with this digest."""
    settings = report.settings
    if report.cluster.source == "file" or "namespace" not in settings:
        return False
    if report.shard or settings.get("selector") or settings.get("workloads"):
        return False
    return not settings["namespace"] or namespace in map(digest, settings["namespace"])


def _is_current(old: RequestRecord, new: RequestRecord, tip: BranchTip, min_change: float) -> bool:
    """Says whether the open request matches its branch, still merges, and has drifted little."""
    if old.withdrawn or old.commit != tip.commit or old.files != new.files:
        return False
    earlier = {each.key: each for each in old.workloads}
    return earlier.keys() == {each.key for each in new.workloads} and all(
        _is_close(earlier[each.key], each, min_change) for each in new.workloads
    )


def _is_close(old: ProposedWorkload, new: ProposedWorkload, min_change: float) -> bool:
    def has_drifted(resource: Resource) -> bool:
        before, after = getattr(old, resource), getattr(new, resource)
        return len(before) != len(after) or any(
            a != b
            and (a is None or b is None or abs(b - a) >= least_change(resource, a, min_change))
            for a, b in zip(before, after, strict=True)
        )

    if new.oom_kills > old.oom_kills or old.replicas != new.replicas:
        return False
    return not any(map(has_drifted, RESOURCES))
