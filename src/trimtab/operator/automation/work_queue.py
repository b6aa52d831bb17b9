"""Which automated workload has its turn next. Only one that something has happened to has any."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.times import MINUTE, SECOND
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.cluster.informers.informer import Informer
from trimtab.features.apply.logic.desired import Name
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.crds.drift import Published
from trimtab.k8s.workloads import Owner, PodSpec, Workload
from trimtab.operator.automation.forecasts import Outlooks
from trimtab.operator.automation.logic.decisions import expiry
from trimtab.operator.automation.logic.free_capacity import FreeCapacity
from trimtab.operator.automation.logic.inputs import Case
from trimtab.operator.automation.logic.targets import FRESH
from trimtab.operator.automation.reconciler import FALLING, PRESSING, RISING, Crew, Pilot
from trimtab.operator.logic.advice import name_of
from trimtab.operator.policies import Policies

_LANES = (PRESSING, RISING, FALLING)
_FAIR_SHARE = 4  # one turn in so many is for increases, however many pods churn
_RETRY = 10 * SECOND
_HISTORY_PATIENCE = FRESH // 2  # the last leader's figure for the hour may be as old again
_NODES_KEPT = 5 * MINUTE
_INVALID = Note("invalid-policy", "Nothing is done until its policy is mended.")


@dataclass(frozen=True)
class View:
    """The cluster, as the operator keeps it."""

    mirror: ClusterCache
    policies: Callable[[], Policies]
    published: Informer[Published]
    resizers: Informer[Owner | None]  # what each VPA manages
    outlooks: Outlooks
    has_history: Callable[[], bool]


class _Shape(NamedTuple):
    """What a turn depends on."""

    pods: int  # a hash
    rest: object


class Fleet:
    def __init__(self, view: View, crew: Crew) -> None:
        self._view, self._crew = view, crew
        self._pilots: dict[Name, Pilot] = {}
        self._shapes: dict[str, dict[Owner, _Shape]] = {}  # by namespace
        # By lane, each in order of arrival: those with something new, and those with steps left.
        self._news: list[dict[Name, None]] = [{} for _ in _LANES]
        self._left: list[dict[Name, None]] = [{} for _ in _LANES]
        self._turns = count(1)
        self._history_due = now() + _HISTORY_PATIENCE
        self._alarms: dict[Name, int] = {}  # when it has a turn, even if nothing happens to it
        self._nodes: tuple[int, NodeSizes] | None = None
        self._capacity: tuple[int, FreeCapacity] | None = None

    def statuses(self) -> Iterator[AutomationStatus]:
        return (each.status for each in self._pilots.values() if each.status)

    def notice(self, namespaces: Iterable[str]) -> None:
        """Queues those of their workloads that have changed."""
        view, policies = self._view, self._view.policies()
        for namespace in namespaces:
            before = self._shapes.pop(namespace, {})
            if not (before or policies.automates(namespace) or self._has_state(namespace)):
                continue
            shapes = dict(self._shapes_in(namespace, policies))
            for key in before.keys() - shapes.keys():
                self._pilots.pop(Name(namespace, key), None)
                view.outlooks.counted.pop(Name(namespace, key), None)
            for key, shape in shapes.items():
                if (old := before.get(key)) != shape:
                    lane = PRESSING if old and old.pods != shape.pods else RISING
                    self._news[lane][Name(namespace, key)] = None
            if shapes:
                self._shapes[namespace] = shapes

    def wake(self) -> None:
        """Queues those whose time has come."""
        moment = now()
        for name in [name for name, time in self._alarms.items() if time <= moment]:
            del self._alarms[name]
            self._news[RISING][name] = None  # a kill or a start changes the pods, and goes first

    async def take_turn(self) -> bool:
        """False if none is waiting. One that raises is tried again later."""
        # One with steps left waits in its place while the cap is reached, and costs nothing.
        capped = self._crew.capped_until > now()
        lanes = {at: [self._news[at], *([] if capped else [self._left[at]])] for at in _LANES}
        busy = [at for at in _LANES if any(lanes[at])]
        if not busy:
            return False
        lane = RISING if next(self._turns) % _FAIR_SHARE == 0 and RISING in busy else busy[0]
        name = next(name for queue in lanes[lane] for name in queue)
        for queue in (*self._news, *self._left):
            queue.pop(name, None)
        self._alarms.pop(name, None)
        while lane < FALLING and not any(lanes[lane]):
            lane += 1  # nobody is ahead of its other steps
        try:
            if (left := await self._turn(name, lane)) is not None:
                self._left[left][name] = None
        except Exception:
            self._alarms[name] = now() + _RETRY
            raise
        return True

    def _has_state(self, namespace: str) -> bool:
        return any(each.automation for each in self._view.published.within(namespace).values())

    def _shapes_in(self, name: str, policies: Policies) -> Iterator[tuple[Owner, _Shape]]:
        view = self._view
        namespace = view.mirror.namespace(name)
        around = namespace.limit_ranges, namespace.autoscalers_known, view.has_history()
        resized = frozenset(view.resizers.within(name).values())
        for w in namespace.workloads:
            published = view.published.get(name, name_of(w.key))
            if published and (published.automation or policies.terms(w)):
                health = [
                    (p.uid, p.ready, p.resize_pending, p.spec, p.oom_kills, p.running)
                    for p in w.pods
                ]
                outlooks = view.outlooks.of(Name(name, w.key)).values()
                seen = [(each.window, each.daily, each.hourly_cpu) for each in outlooks]
                own = w.spec, w.autoscalers, w.annotations, published.uid
                rules = policies.ruling(w), policies.cluster
                yield w.key, _Shape(hash(tuple(health)), (own, seen, around, resized, rules))

    async def _turn(self, name: Name, lane: int) -> int | None:
        view, policies = self._view, self._view.policies()
        namespace = view.mirror.namespace(name.namespace)
        workload = next((each for each in namespace.workloads if each.key == name.key), None)
        published = view.published.get(name.namespace, name_of(name.key))
        if not (workload and published):
            self._pilots.pop(name, None)
            return None
        pilot = self._pilots.get(name)
        if not pilot or pilot.uid != published.uid:
            pilot = self._pilots[name] = Pilot(name, published, self._crew)
        ruling, terms = policies.ruling(workload), policies.terms(workload)
        outlooks = view.outlooks.of(name) if view.has_history() else {}
        if not pilot.is_ours or (terms and not outlooks and not pilot.status):
            return None
        if ruling.problem or policies.cluster.problem:
            await pilot.leave(_INVALID)
            return None
        vpa, managed = self._vpa_of(workload), ruling.settings.resources if ruling.settings else ()
        awaited = self._history_due if not outlooks and now() < self._history_due else None
        follows = terms and terms.hourly_cpu and "cpu" in managed and (outlooks or awaited)
        may_resize = "automation" in policies.allowed and not vpa
        if may_resize and not follows and not await pilot.end_hourly_cpu(workload, namespace):
            self._alarms[name] = now() + MINUTE
            return None
        if not (terms and ruling.settings):
            await pilot.leave(None)
            return None
        try:
            settings = ruling.settings.for_workload(workload)
        except InputError as error:
            await pilot.leave(Note("bad-annotation", f"Mend its {error}"))
            return None
        case = Case(
            workload=workload,
            namespace=namespace,
            nodes=self._node_sizes(),
            settings=settings,
            terms=terms,
            rules=policies.cluster.rules,
            outlooks=outlooks,
            vpa=vpa,
            has_room=self._has_room,
        )
        unsettled = any(p.active and (p.resize_pending or not p.ready) for p in workload.pods)
        try:
            return await pilot.turn(case, lane, unsettled=unsettled)
        finally:
            containers = pilot.status.containers if pilot.status else ()
            view.outlooks.counted[name] = {each.name: each.outcomes for each in containers}
            alarms = pilot.due, expiry(case, now()), awaited if follows else None
            if times := [each for each in alarms if each]:
                self._alarms[name] = min(times)

    def _vpa_of(self, workload: Workload) -> str:
        target = workload.target
        own = workload.key, target and Owner(target.kind, target.name)
        resizers = self._view.resizers.within(workload.namespace)
        return next((name for name, owner in resizers.items() if owner and owner in own), "")

    def _has_room(self, spec: PodSpec) -> bool:
        """Counting takes every pod of the cluster, so a recent count may say no."""
        if (
            self._capacity
            and now() - self._capacity[0] < MINUTE
            and not self._capacity[1].fit(spec)
        ):
            return False
        self._capacity = now(), FreeCapacity(self._view.mirror.snapshot())
        return self._capacity[1].fit(spec)

    def _node_sizes(self) -> NodeSizes:
        if not self._nodes or now() - self._nodes[0] > _NODES_KEPT:
            self._nodes = now(), NodeSizes(self._view.mirror.snapshot())
        return self._nodes[1]
