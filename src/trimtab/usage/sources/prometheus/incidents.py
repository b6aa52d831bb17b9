"""Reads the signs of memory shortages and crash loops that docs/signals.md lists.

Most of these series exist for every pod and never change. So one query has the backend name the
pods whose series did, and only theirs are read.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from trimtab.base.series import Scraped
from trimtab.base.tasks import together
from trimtab.base.times import Span
from trimtab.k8s.attribution import NO_OWNER, OwnerLink
from trimtab.k8s.incidents import (
    CRASH_LOOP_RESTARTS,
    EVICTED,
    NOT_A_SIGKILL,
    SIGKILL_EXIT_CODE,
    SIGKILLED,
    job_pods,
)
from trimtab.k8s.workloads import Incident, Owner
from trimtab.usage.cache.verified import Termination
from trimtab.usage.profiling import symptoms
from trimtab.usage.profiling.history import History
from trimtab.usage.profiling.symptoms import Symptom, merged, near, onsets, when, when_set
from trimtab.usage.samples import LOOKAHEAD, LOOKBACK
from trimtab.usage.sources.prometheus.client import Backend
from trimtab.usage.sources.prometheus.cluster_receiver import ClusterReceiver
from trimtab.usage.sources.prometheus.naming import Naming
from trimtab.usage.sources.prometheus.series import (
    NAMES_PER_REQUEST,
    Labels,
    Matcher,
    Selector,
    label_list,
    name_batches,
    whole_series,
)

CONTAINER_PREFIXES = ("kube_pod_container_", "kube_pod_init_container_")
TERMINATED_REASON = "status_terminated_reason"
LAST_REASON = "status_last_terminated_reason"
_RESTARTS = "status_restarts_total"
_EXIT_CODE = "status_last_terminated_exitcode"
_WAITING_REASON = "status_waiting_reason"
_PHASE, _POD_REASON = "kube_pod_status_phase", "kube_pod_status_reason"
_JOB_FAILED, _JOB_FAILURES = "kube_job_failed", "kube_job_status_failed"
_OOM_EVENTS = "container_oom_events_total"
_SWAP = ("container_memory_swap", "container_swap_usage_bytes")
_STALLED = "container_pressure_memory_stalled_seconds_total"
_WAITED = "container_pressure_memory_waiting_seconds_total"
_JOB = "job_name"
_SIGNAL = "trimtab_signal"  # the label in which the query says which signal it found
_NOT_FOR_MEMORY = re.compile("deadline|suspended", re.IGNORECASE)  # of a failed Job's reasons
_GENERATED_ENDING = re.compile(r"(-[0-9]+)*-[a-z0-9]{5}$")
# Their pods restart a container after an OOM kill, and so do not fail because of it.
_RESTARTING_KINDS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


class _Signal(NamedTuple):
    """A metric that can show an incident. `condition` is PromQL, with {} for a range of samples."""

    metric: str
    condition: str = "max_over_time({}) > 0"
    matchers: tuple[Matcher, ...] = ()
    context: tuple[str, ...] = ()  # other metrics that are needed to tell what happened


def _of_containers(prefix: str) -> Iterator[_Signal]:
    reason, code, restarts = (prefix + each for each in (LAST_REASON, _EXIT_CODE, _RESTARTS))
    yield _Signal(restarts, "increase({}) > 0", context=(reason, code))
    yield _Signal(code, f"max_over_time({{}}) >= {SIGKILL_EXIT_CODE}", context=(reason, restarts))
    yield _Signal(prefix + _WAITING_REASON, matchers=(Matcher("reason", "=", "CrashLoopBackOff"),))


_SIGNALS = {
    each.metric: each
    for each in (
        *(signal for prefix in CONTAINER_PREFIXES for signal in _of_containers(prefix)),
        _Signal(_POD_REASON, matchers=(Matcher("reason", "=", "Evicted"),)),
        _Signal(_PHASE, matchers=(Matcher("phase", "=", "Failed"),), context=(_POD_REASON,)),
        _Signal(
            _JOB_FAILED, matchers=(Matcher("condition", "=", "true"),), context=(_JOB_FAILURES,)
        ),
        _Signal(_JOB_FAILURES, context=(_JOB_FAILED,)),
        _Signal(_OOM_EVENTS),
        *(_Signal(name, f"max_over_time({{}}) >= {symptoms.LEAST_SWAP}") for name in _SWAP),
        _Signal(_STALLED, f"increase({{}}) >= {symptoms.LEAST_STALL_SECONDS}"),
        _Signal(_WAITED, f"increase({{}}) >= {symptoms.LEAST_WAIT_SECONDS}"),
    )
}

SEARCHED_METRICS = frozenset(_SIGNALS)

_ByMetric = Mapping[str, list[Scraped]]  # gives an empty list for a metric that is missing


class IncidentReader:
    """Finds one namespace's incidents in a span, in those `metrics` that the backend may have."""

    def __init__(
        self,
        backend: Backend | ClusterReceiver,
        naming: Naming,
        namespace: str,
        span: Span,
        links: frozenset[OwnerLink],
        terminations: Collection[Termination],
        metrics: Collection[str],
    ) -> None:
        self._backend = backend
        self._naming = naming
        self._namespace = namespace
        self._span = span
        self._extended = Span(span.start - symptoms.CONTEXT, span.end + LOOKAHEAD)
        self._owners = {link.child.name: link.parent for link in links if link.child.kind == "Pod"}
        self._terminations = terminations
        self._metrics = metrics

    async def read(self, *, restarts_have_reasons: bool) -> History:
        """Returns the incidents, and the owners of the placeholder names for a Job's pods."""
        found: dict[tuple[str, str, bool], _ByMetric] = {}
        for metrics, names in self._unexplained(
            await self._candidates(restarts_have_reasons)
        ).items():
            for first in range(0, len(names), NAMES_PER_REQUEST):
                await self._read(metrics, names[first : first + NAMES_PER_REQUEST], found)

        incidents, placeholders = [], set()
        for (name, container, is_job), series in found.items():
            pod = job_pods(name) if is_job else name
            own = [
                Incident(time, pod, container, each.kind, each.sign, inferred=each.inferred)
                for each in _symptoms(series, self._kind_of_owner(pod))
                for time in each.hourly(self._span)
            ]
            incidents += own
            if own and is_job:
                placeholders.add(OwnerLink(Owner("Pod", pod), Owner("Job", name)))
        return History(links=frozenset(placeholders), incidents=tuple(sorted(incidents)))

    async def _candidates(self, restarts_have_reasons: bool) -> list[Labels]:
        """Finds the pods and Jobs that may have had an incident, with the metric that suggests it.

        Searching a metric costs the backend about as much as sending a usage metric, so the two
        that nearly every backend has are searched only for the pods in which they can matter.
        """
        pod = self._naming.state.pod
        restarts, reason = (CONTAINER_PREFIXES[0] + each for each in (_RESTARTS, LAST_REASON))
        searched = {
            metric: (signal.condition, self._selector(metric))
            for metric, signal in _SIGNALS.items()
        }
        may_fail = (n for n in self._owners if self._kind_of_owner(n) not in _RESTARTING_KINDS)
        stems = sorted({_GENERATED_ENDING.sub("", name) for name in may_fail})
        if self._owners and not stems:
            del searched[_PHASE]
        elif self._owners and len(stems) <= NAMES_PER_REQUEST:
            which = Matcher(pod, "=~", f"({Matcher.any_of(pod, stems).value}).*")
            searched[_PHASE] = _SIGNALS[_PHASE].condition, self._selector(_PHASE, which)
        searches = [searched]
        if restarts_have_reasons:  # so only a crash loop matters, in the pods that show a reason
            del searched[restarts]
            restarted = {each.pod for each in self._terminations if each.metric == reason}
            crash_loop = f"increase({{}}) > {CRASH_LOOP_RESTARTS - 1}"
            searches += (
                {restarts: (crash_loop, self._selector(restarts, Matcher.any_of(pod, names)))}
                for names in name_batches(restarted)
            )

        def query(search: Mapping[str, tuple[str, Selector]], period: str) -> str:
            terms = [
                (m, condition.format(f"{which}{period}"))
                for m, (condition, which) in search.items()
                if m in self._metrics or m == restarts
            ]
            if search is searched:  # the kubelet forgets the reason if the container is removed
                count, cause = (
                    f"max_over_time({self._selector(m)}[20m])" for m in (restarts, reason)
                )
                terms.append((restarts, f"{count} > 0 unless on ({label_list([pod])}) {cause}"))
            labels = {_SIGNAL, _JOB, "uid", pod, self._naming.usage.pod}
            named = (f'label_replace({q}, "{_SIGNAL}", "{m}", "", "")' for m, q in terms)
            return f"max by ({label_list(sorted(labels))}) ({' or '.join(named)})"

        asked = (
            self._backend.summaries(partial(query, each), self._extended, overlap=LOOKBACK)
            for each in searches
        )
        found = [labels for rows in await together(*asked) for labels, _ in rows]
        if isinstance(self._backend, ClusterReceiver):
            scope = self._selector(restarts).matchers
            changed = await self._backend.restarted(scope, self._extended)
            found += ({**labels, _SIGNAL: restarts} for labels in changed)
        return found

    def _unexplained(self, candidates: Sequence[Labels]) -> dict[tuple[str, ...], list[str]]:
        """Groups suspect pods and Jobs by the metrics to read, skipping explained failures."""
        pod = self._naming.state.pod
        ended = {
            (each.pod, each.uid)
            for each in self._terminations
            if each.metric.endswith(TERMINATED_REASON)
            # A Job's pod that restarts its containers fails only because they did.
            or self._kind_of_owner(each.pod) == "Job"
        }
        failed = {each.get(pod, "") for each in candidates if each.get(_SIGNAL) == _PHASE}
        explained_jobs = {
            self._owners.get(name) for name in failed.union(name for name, _ in ended)
        }
        by_name: dict[tuple[str, str], set[str]] = defaultdict(set)
        for labels in candidates:
            signal = _SIGNALS[labels[_SIGNAL]]
            label = self._name_label(signal.metric)
            name = labels.get(label, "")
            if signal.metric == _PHASE and (name, labels.get("uid")) in ended:
                continue
            if name and not (label == _JOB and Owner("Job", name) in explained_jobs):
                by_name[label, name].update((signal.metric, *signal.context))
        wanted = defaultdict(list)
        for (_, name), metrics in sorted(by_name.items()):
            wanted[tuple(sorted(metrics))].append(name)
        return wanted

    def _kind_of_owner(self, pod: str) -> str:
        return self._owners.get(pod, NO_OWNER).kind

    async def _read(
        self,
        metrics: Sequence[str],
        names: Sequence[str],
        found: dict[tuple[str, str, bool], _ByMetric],
    ) -> None:
        """Reads series into `found`, keyed by pod or Job, container, and whether it is a Job."""
        selectors = [
            self._selector(metric, Matcher.any_of(self._name_label(metric), names))
            for metric in metrics
        ]
        for series in whole_series(await self._backend.samples(selectors, self._extended)):
            metric = series.labels.get("__name__", "")
            label, container = self._name_label(metric), ""
            if metric.startswith(CONTAINER_PREFIXES):
                container = self._naming.state.container_of(series.labels)
            elif _is_cadvisors(metric):
                container = series.labels.get(self._naming.usage.container, "")
            key = (series.labels.get(label, ""), container, label == _JOB)
            found.setdefault(key, defaultdict(list))[metric].append(series)

    def _name_label(self, metric: str) -> str:
        if metric in (_JOB_FAILED, _JOB_FAILURES):
            return _JOB
        return (self._naming.usage if _is_cadvisors(metric) else self._naming.state).pod

    def _selector(self, metric: str, *more: Matcher) -> Selector:
        names = self._naming.usage if _is_cadvisors(metric) else self._naming.state
        matchers = [*self._naming.scope(names, self._namespace), *more]
        if _is_cadvisors(metric):
            matchers += names.only_containers
        if metric in _SIGNALS:
            matchers += _SIGNALS[metric].matchers
        return Selector(metric, tuple(matchers))


def _is_cadvisors(metric: str) -> bool:
    return metric.startswith("container_")


def _symptoms(series: _ByMetric, owner_kind: str) -> Iterator[Symptom]:
    """Yields every symptom in the series of one container, one pod as a whole, or one Job."""
    for prefix in CONTAINER_PREFIXES:
        if any(metric.startswith(prefix) and found for metric, found in series.items()):
            yield from _restart_symptoms(series, prefix)
    yield Symptom(symptoms.oom_events(series[_OOM_EVENTS]), "had a process OOM-killed")
    swap = [each for metric in _SWAP for each in series[metric]]
    yield Symptom(when(swap, lambda used: used >= symptoms.LEAST_SWAP), "had memory swapped out")
    yield Symptom(symptoms.stalls(series[_STALLED]), "stalled while it waited for memory")
    yield Symptom(symptoms.waits(series[_WAITED]), "had threads that waited for memory")
    yield Symptom(onsets(when_set(series[_POD_REASON])), EVICTED, inferred=True)
    if owner_kind not in _RESTARTING_KINDS:
        yield _failed_pod_symptom(series, owner_kind)
    yield _failed_job_symptom(series)


def _restart_symptoms(series: _ByMetric, prefix: str) -> Iterator[Symptom]:
    counts, reasons, codes = (
        series[prefix + each] for each in (_RESTARTS, LAST_REASON, _EXIT_CODE)
    )
    restarts = symptoms.rises(counts)
    crashing = merged([when_set(series[prefix + _WAITING_REASON]), symptoms.crash_loops(counts)])
    yield Symptom(crashing, "was in a crash loop", "crash-loop")

    otherwise = when_set([each for each in reasons if each.labels.get("reason") in NOT_A_SIGKILL])
    sigkilled = when(codes, lambda code: code == SIGKILL_EXIT_CODE)
    sigkilled = sigkilled[~near(sigkilled, otherwise)]
    times = merged([onsets(sigkilled), restarts[near(restarts, sigkilled)]])
    yield Symptom(times, SIGKILLED, inferred=True)

    explained = merged([when_set(reasons), *(each.readings.times for each in codes)])
    sign = f"restarted, {_cannot_be_seen(prefix + LAST_REASON)}"
    yield Symptom(restarts[~near(restarts, explained)], sign, inferred=True)


def _failed_pod_symptom(series: _ByMetric, owner_kind: str) -> Symptom:
    # A pod that a rollout stops is Failed for a moment, if it exits with an error.
    begins = onsets if owner_kind == "Job" else symptoms.lasting_onsets
    times = begins(when_set(series[_PHASE]))
    sign = f"failed, {_cannot_be_seen(CONTAINER_PREFIXES[0] + TERMINATED_REASON)}"
    return Symptom(times[~near(times, when_set(series[_POD_REASON]))], sign, inferred=True)


def _failed_job_symptom(series: _ByMetric) -> Symptom:
    both = [*series[_JOB_FAILED], *series[_JOB_FAILURES]]
    times = onsets(when_set(both))
    known = when_set([s for s in both if _NOT_FOR_MEMORY.search(s.labels.get("reason", ""))])
    sign = f"failed, {_cannot_be_seen(CONTAINER_PREFIXES[0] + TERMINATED_REASON)}"
    return Symptom(times[~near(times, known)], sign, inferred=True)


def _cannot_be_seen(metric: str) -> str:
    return f"and OOM kills cannot be seen: the store has no {metric} for it"
