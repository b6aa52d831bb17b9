"""Queues the workloads that changed or are due, and reconciles them in order of priority."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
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
from trimtab.k8s.annotations import opts_out
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner, Pod, PodSpec, Workload
from trimtab.operator.automation.logic.decisions import expiry
from trimtab.operator.automation.logic.forecast import UsageForecast
from trimtab.operator.automation.logic.free_capacity import FreeCapacity
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.pauses import PausedNamespaces
from trimtab.operator.automation.reconciler import PRIORITIES, ReconcileContext, Reconciler
from trimtab.operator.logic.advice import recommendation_name
from trimtab.operator.policies import EffectivePolicy
from trimtab.operator.state import OperatorState

_URGENT, _INCREASE, _DECREASE = PRIORITIES
_FAIR_SHARE = 4  # one reconcile in this many is for increases, however many pods churn
_RETRY = 10 * SECOND
# How long a new leader without history leaves pods at their hourly CPU, which may be hours old.
_HISTORY_TIMEOUT = 2 * MINUTE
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
        self._paused = PausedNamespaces(ctx.client)
        self._reconciles = count(1)
        self._history_due = now() + _HISTORY_TIMEOUT
        self._requeue_times: dict[WorkloadName, int] = {}
        self._nodes: tuple[int, NodeSizes] | None = None
        self._capacity: tuple[int, FreeCapacity] | None = None

    def statuses(self) -> dict[WorkloadName, AutomationStatus]:
        return {name: each.status for name, each in self._reconcilers.items() if each.status}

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
        self.add_changed(await self._paused.poll(self._state.policies().automates, now()))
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
        known = namespace.autoscalers_known, self._context.vpas_known, state.history_loaded
        shared = namespace.limit_ranges, known, self._context.can_resize, name in self._paused.names
        vpas = frozenset(self._vpas.within(name).values())
        for w in namespace.workloads:
            published = state.published.get(name, recommendation_name(w.key))
            if published and (published.automation or policies.automation_of(w)):
                health = map(_health_of, w.pods)
                forecasts = state.forecasts.of(WorkloadName(name, w.key)).values()
                seen = [(each.window, each.daily, each.hourly_cpu) for each in forecasts]
                own = w.spec, w.autoscalers, w.annotations, _has_opted_out_pod(w), published.uid
                rules = policies.effective(w), policies.cluster, policies.allowed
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
        forecasts = state.forecasts.of(name) if state.history_loaded else {}
        automation = policies.automation_of(workload)
        if not reconciler.may_write or (automation and not forecasts and not reconciler.status):
            return None
        if automation and automation.hourly_cpu:
            await self._paused.watch(name.namespace)
        inputs, refusal = self._inputs(workload, namespace, forecasts), None
        hourly = isinstance(inputs, Inputs) and inputs.automation.hourly_cpu
        if not hourly and (refusal := await reconciler.end_hourly_cpu(workload, namespace)):
            self._requeue_times[name] = now() + MINUTE
        if not self._context.vpas_known:
            return None
        if not isinstance(inputs, Inputs):
            await reconciler.stop(inputs or refusal)
            return None
        unsettled = any(p.active and (p.resize_pending or not p.ready) for p in workload.pods)
        try:
            return await reconciler.reconcile(inputs, priority, unsettled=unsettled)
        finally:
            containers = reconciler.status.containers if reconciler.status else ()
            state.forecasts.counted[name] = {each.name: each.outcomes for each in containers}
            deadline = self._history_due if hourly and not forecasts else None
            due = reconciler.due, expiry(inputs, now()), deadline, self._requeue_times.get(name)
            if times := [each for each in due if each]:
                self._requeue_times[name] = min(times)

    def _inputs(
        self, workload: Workload, namespace: Namespace, forecasts: Mapping[str, UsageForecast]
    ) -> Inputs | Note | None:
        """Returns a workload's inputs, a note on its invalid settings, or None if not automated."""
        policies = self._state.policies()
        effective, automation = policies.effective(workload), policies.automation_of(workload)
        if effective.problem or policies.cluster.problem:
            return _INVALID
        if not (automation and effective.settings):
            return None
        try:
            settings = effective.settings.for_workload(workload)
        except InputError as error:
            return Note("bad-annotation", f"Fix its {error}")
        if not self._context.can_resize:
            automation = automation.without_resizes()
        paused = workload.namespace in self._paused.names
        inputs = Inputs(
            workload=workload,
            namespace=namespace,
            nodes=self._node_sizes(),
            settings=settings,
            automation=automation,
            rules=policies.cluster.rules,
            forecasts={} if paused else forecasts,  # so that the daily figure stays as it is
            own_max=_own_max(effective),
            paused=paused,
            version=self._context.version,
            can_resize=self._context.can_resize,
            vpa=self._vpa_of(workload),
            fits_a_node=self._fits_a_node,
        )
        if automation.hourly_cpu and not self._may_stay_hourly(inputs):
            return replace(inputs, automation=replace(automation, hourly_cpu=False))
        return inputs

    def _may_stay_hourly(self, inputs: Inputs) -> bool:
        """Whether automation can go on raising every pod in time, which hourly CPU relies on."""
        return bool(
            (inputs.forecasts or now() < self._history_due)
            and "cpu" in inputs.settings.resources
            and self._context.vpas_known
            and not (inputs.paused or inputs.reason_to_skip())
            and not _has_opted_out_pod(inputs.workload)
        )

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


def _health_of(pod: Pod) -> Hashable:
    failures = pod.oom_kills, pod.explained_since
    return pod.uid, pod.ready, pod.resize_pending, pod.spec, pod.running, failures


def _has_opted_out_pod(workload: Workload) -> bool:
    return any(pod.active and opts_out(pod.metadata.annotations) for pod in workload.pods)


def _own_max(effective: EffectivePolicy) -> Amounts:
    """Returns the `max` that a Policy sets itself. One from the ClusterPolicy lifts no ceiling."""
    own = msgspec.to_builtins(effective.spec).get("max", {})
    most = effective.settings.maximum if effective.settings else Amounts()
    return Amounts.of(lambda r: most[r] if r in own else None)
