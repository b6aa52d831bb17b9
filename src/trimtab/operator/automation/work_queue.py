"""Queues the workloads that changed or are due, and reconciles them in order of priority."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.resources import Amounts
from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.informers.informer import Informer
from trimtab.features.apply.logic.desired import WorkloadName
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.workloads import Owner, PodSpec, Workload
from trimtab.operator.automation.logic.decisions import expiry
from trimtab.operator.automation.logic.free_capacity import FreeCapacity
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.targets import FRESH
from trimtab.operator.automation.reconciler import PRIORITIES, ReconcileContext, Reconciler
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.policies import EffectivePolicy
from trimtab.operator.state import OperatorState

_URGENT, _INCREASE, _DECREASE = PRIORITIES
_FAIR_SHARE = 4  # one reconcile in this many is for increases, however many pods churn
_RETRY = 10 * SECOND
_HISTORY_TIMEOUT = FRESH // 2  # the previous leader's hourly figure may be that old already
_NODE_SIZES_TTL = 5 * MINUTE
_INVALID = Note("invalid-policy", "Nothing is done until its policy is fixed.")


class _Fingerprint(NamedTuple):
    """A summary of a workload's reconcile inputs, so that an unchanged workload is not queued."""

    pods: int  # a hash
    rest: object


class WorkQueue:
    """Keeps a Reconciler for each automated workload, and chooses which one runs next."""

    def __init__(
        self, state: OperatorState, vpas: Informer[Owner | None], ctx: ReconcileContext
    ) -> None:
        self._state, self._vpas, self._context = state, vpas, ctx
        self._reconcilers: dict[WorkloadName, Reconciler] = {}
        self._fingerprints: dict[str, dict[Owner, _Fingerprint]] = {}  # by namespace
        # Two FIFO queues for each priority: workloads that changed, and those with steps to come.
        self._changed: list[dict[WorkloadName, None]] = [{} for _ in PRIORITIES]
        self._unfinished: list[dict[WorkloadName, None]] = [{} for _ in PRIORITIES]
        self._reconciles = count(1)
        self._history_due = now() + _HISTORY_TIMEOUT
        self._requeue_times: dict[WorkloadName, int] = {}
        self._nodes: tuple[int, NodeSizes] | None = None
        self._capacity: tuple[int, FreeCapacity] | None = None

    def statuses(self) -> Iterator[AutomationStatus]:
        return (each.status for each in self._reconcilers.values() if each.status)

    def add_changed(self, namespaces: Iterable[str]) -> None:
        """Queues the workloads of these namespaces that have changed."""
        state, policies = self._state, self._state.policies()
        for namespace in namespaces:
            before = self._fingerprints.pop(namespace, {})
            statuses = (each.automation for each in state.published.within(namespace).values())
            if not (before or policies.automates(namespace) or any(statuses)):
                continue
            current = dict(self._fingerprints_in(namespace))
            for key in before.keys() - current.keys():
                self._reconcilers.pop(WorkloadName(namespace, key), None)
                state.forecasts.counted.pop(WorkloadName(namespace, key), None)
            for key, new in current.items():
                if (old := before.get(key)) != new:
                    priority = _URGENT if old and old.pods != new.pods else _INCREASE
                    self._changed[priority][WorkloadName(namespace, key)] = None
            if current:
                self._fingerprints[namespace] = current

    def add_due(self) -> None:
        """Queues the workloads whose requeue time has come, at the priority of increases."""
        moment = now()
        for name in [name for name, time in self._requeue_times.items() if time <= moment]:
            del self._requeue_times[name]
            self._changed[_INCREASE][name] = None

    async def reconcile_next(self) -> bool:
        """Reconciles the next workload, or returns False if none is queued. Failures requeue."""
        # At the rate limit, a workload with steps to come keeps its place, and costs nothing.
        capped = self._context.capped_until > now()
        kinds = [self._changed] if capped else [self._changed, self._unfinished]
        queues = {at: [each[at] for each in kinds] for at in PRIORITIES}
        busy = [at for at in PRIORITIES if any(queues[at])]
        if not busy:
            return False
        prefers_increase = next(self._reconciles) % _FAIR_SHARE == 0 and _INCREASE in busy
        priority = _INCREASE if prefers_increase else busy[0]
        name = next(name for queue in queues[priority] for name in queue)
        for queue in (*self._changed, *self._unfinished):
            queue.pop(name, None)
        self._requeue_times.pop(name, None)
        # It may also take less urgent steps, down to the first priority at which another waits.
        priority = next((p for p in PRIORITIES if p >= priority and any(queues[p])), _DECREASE)
        try:
            if (remaining := await self._reconcile(name, priority)) is not None:
                self._unfinished[remaining][name] = None
        except Exception:
            self._requeue_times[name] = now() + _RETRY
            raise
        return True

    def _fingerprints_in(self, name: str) -> Iterator[tuple[Owner, _Fingerprint]]:
        state, policies = self._state, self._state.policies()
        namespace = state.cluster_cache.namespace(name)
        shared = namespace.limit_ranges, namespace.autoscalers_known, state.history_loaded
        vpas = frozenset(self._vpas.within(name).values())
        for w in namespace.workloads:
            published = state.published.get(name, recommendation_name(w.key))
            if published and (published.automation or policies.automation_of(w)):
                health = [
                    (p.uid, p.ready, p.resize_pending, p.spec, p.oom_kills, p.running)
                    for p in w.pods
                ]
                forecasts = state.forecasts.of(WorkloadName(name, w.key)).values()
                seen = [(each.window, each.daily, each.hourly_cpu) for each in forecasts]
                own = w.spec, w.autoscalers, w.annotations, published.uid
                rules = policies.effective(w), policies.cluster
                yield w.key, _Fingerprint(hash(tuple(health)), (own, seen, shared, vpas, rules))

    async def _reconcile(self, name: WorkloadName, priority: int) -> int | None:
        """Gathers a workload's inputs and reconciles it. Returns its remaining steps' priority."""
        state, policies = self._state, self._state.policies()
        namespace = state.cluster_cache.namespace(name.namespace)
        workload = next((each for each in namespace.workloads if each.key == name.key), None)
        published = state.published.get(name.namespace, recommendation_name(name.key))
        if not (workload and published):
            self._reconcilers.pop(name, None)
            return None
        reconciler = self._reconcilers.get(name)
        if not reconciler or reconciler.uid != published.uid:
            reconciler = self._reconcilers[name] = Reconciler(name, published, self._context)
        effective, automation = policies.effective(workload), policies.automation_of(workload)
        forecasts = state.forecasts.of(name) if state.history_loaded else {}
        if not reconciler.may_write or (automation and not forecasts and not reconciler.status):
            return None
        if effective.problem or policies.cluster.problem:
            await reconciler.stop(_INVALID)
            return None
        vpa, managed = (
            self._vpa_of(workload),
            effective.settings.resources if effective.settings else (),
        )
        deadline = self._history_due if not forecasts and now() < self._history_due else None
        # A new leader leaves pods at their hourly CPU while it waits for history, up to a deadline.
        wants_hourly = automation and automation.hourly_cpu and "cpu" in managed
        hourly = wants_hourly and (forecasts or deadline)
        may_resize = "automation" in policies.allowed and not vpa
        if may_resize and not hourly and not await reconciler.end_hourly_cpu(workload, namespace):
            self._requeue_times[name] = now() + MINUTE
            return None
        if not (automation and effective.settings):
            await reconciler.stop(None)
            return None
        try:
            settings = effective.settings.for_workload(workload)
        except InputError as error:
            await reconciler.stop(Note("bad-annotation", f"Fix its {error}"))
            return None
        inputs = Inputs(
            workload=workload,
            namespace=namespace,
            nodes=self._node_sizes(),
            settings=settings,
            automation=automation,
            rules=policies.cluster.rules,
            forecasts=forecasts,
            own_max=_own_max(effective),
            vpa=vpa,
            fits_a_node=self._fits_a_node,
        )
        unsettled = any(p.active and (p.resize_pending or not p.ready) for p in workload.pods)
        try:
            return await reconciler.reconcile(inputs, priority, unsettled=unsettled)
        finally:
            containers = reconciler.status.containers if reconciler.status else ()
            state.forecasts.counted[name] = {each.name: each.outcomes for each in containers}
            due = reconciler.due, expiry(inputs, now()), deadline if hourly else None
            if times := [each for each in due if each]:
                self._requeue_times[name] = min(times)

    def _vpa_of(self, workload: Workload) -> str:
        target = workload.target
        own = workload.key, target and Owner(target.kind, target.name)
        vpas = self._vpas.within(workload.namespace)
        return next((name for name, owner in vpas.items() if owner and owner in own), "")

    def _fits_a_node(self, spec: PodSpec) -> bool:
        """Whether some node has room for the pod. A "no" may rest on a count up to a minute old."""
        counted_at, capacity = self._capacity or (0, None)
        if capacity and now() - counted_at < MINUTE and not capacity.fit(spec):
            return False
        self._capacity = now(), FreeCapacity(self._state.cluster_cache.snapshot())
        return self._capacity[1].fit(spec)

    def _node_sizes(self) -> NodeSizes:
        if not self._nodes or now() - self._nodes[0] > _NODE_SIZES_TTL:
            self._nodes = now(), NodeSizes(self._state.cluster_cache.snapshot())
        return self._nodes[1]


def _own_max(effective: EffectivePolicy) -> Amounts:
    """Returns the `max` that a Policy sets itself. One from the ClusterPolicy lifts no ceiling."""
    own = msgspec.to_builtins(effective.spec).get("max", {})
    most = effective.settings.maximum if effective.settings else Amounts()
    return Amounts.of(lambda r: most[r] if r in own else None)
