"""Creates, updates and deletes a namespace's Recommendations to match its sizing and policies."""

from collections.abc import Mapping

from msgspec.structs import replace

from trimtab.base.notes import Note
from trimtab.base.times import format_time
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.guard.publishing import Publisher
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.drift import Published, needs_update
from trimtab.k8s.crds.policies import StatusCondition
from trimtab.k8s.crds.recommendations import ContainerFigures, SizingStatus
from trimtab.k8s.workloads import Workload
from trimtab.operator.logic.advice import advice_for, recommendation_name, reference_to
from trimtab.operator.logic.statuses import condition, rollback_conditions
from trimtab.operator.policies import EffectivePolicy, Policies, with_field_names
from trimtab.operator.sizing.sizer import SizedNamespace

_PER_OBJECT_ERRORS = (400, 409, 413, 422)
_NO_HISTORY = "It is not renewed, since its history cannot be read; the operator's log says why."


async def publish(
    publisher: Publisher,
    sized: SizedNamespace,
    policies: Policies,
    known: Mapping[str, Published],
    *,
    complete: bool,
    stale: bool,
) -> None:
    """Writes the Recommendations that have changed. Raises SourceError if any write fails.

    One whose workload is missing is deleted only if the snapshot is `complete`. `stale` means that
    history has been unreadable for so long that they are marked as not ready.
    """
    workloads = {recommendation_name(each.key): each for each in sized.namespace.workloads}
    refusal, may_create = None, True
    for name in sorted(workloads.keys() | known.keys()):
        try:
            if not (may_create or name in known):
                continue
            if workload := workloads.get(name):
                effective = policies.effective(workload)
                await _publish_one(
                    publisher, sized, workload, effective, known.get(name), stale=stale
                )
            elif complete:
                await publisher.delete(sized.namespace.name, name, known[name])
        except HttpError as error:
            if error.status == 404 or "being terminated" in error.detail:
                continue  # it, or its namespace, is being deleted
            if error.status == 403 and name not in known:  # a quota may limit their count
                may_create = False
            elif error.status not in _PER_OBJECT_ERRORS:
                raise
            refusal = refusal if refusal and error.status == 409 else error
    if refusal:
        raise refusal


async def _publish_one(
    publisher: Publisher,
    sized: SizedNamespace,
    workload: Workload,
    effective: EffectivePolicy,
    old: Published | None,
    *,
    stale: bool,
) -> None:
    where = workload.namespace, recommendation_name(workload.key)
    if effective.problem:
        invalid = _ready(False, "InvalidPolicy", effective.problem)
        if old and old.not_ready != invalid.message:
            await publisher.set_ready(*where, old, invalid)
    elif effective.mode == "Ignore":
        if old and not old.owes_daily_cpu:  # automation needs its status to raise the pods
            await publisher.delete(*where, old)
    elif sized.problem:
        if old and (stale or old.not_ready) and old.not_ready != _NO_HISTORY:
            await publisher.set_ready(*where, old, _ready(False, "NoHistory", _NO_HISTORY))
    elif rows := sized.rows.get(workload.key):
        rolled_back = rollback_conditions(old.automation) if old else ()
        advice = replace(
            advice_for(workload, rows),
            updated=format_time(sized.window.end - 1),
            source=sized.source,
            policy=effective.policy,
            settings=effective.given,
            conditions=(_ready(True, "Sized", "It follows its policy."), *rolled_back),
        )
        if not old:
            await publisher.create(*where, reference_to(workload), _with_field_names(advice))
        elif needs_update(old, reference_to(workload), advice):
            await publisher.update(*where, old, reference_to(workload), _with_field_names(advice))


def _with_field_names(advice: SizingStatus) -> SizingStatus:
    """Rewrites the notes to name a Policy's fields in place of command-line flags."""

    def reworded(each: ContainerFigures) -> ContainerFigures:
        notes = (Note(n.code, with_field_names(n.message, "spec.")) for n in each.notes)
        return replace(each, notes=tuple(notes))

    return replace(advice, containers=tuple(map(reworded, advice.containers)))


def _ready(is_true: bool, reason: str, message: str) -> StatusCondition:
    return replace(
        condition("Ready", is_true, reason, message), last_transition_time=format_time(now())
    )
