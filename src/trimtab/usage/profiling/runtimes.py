"""Decides which container a runtime's metrics describe, and sums them up as a RuntimeUsage."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from trimtab.base.grouping import group_by
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.k8s.runtimes.heap import is_unbounded
from trimtab.k8s.runtimes.metrics import COMMON_IN_SIDECARS, ClientLibrary
from trimtab.k8s.runtimes.model import Runtime, RuntimeName
from trimtab.k8s.runtimes.overrides import overridden
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Container, Workload
from trimtab.usage.profile import RuntimeUsage
from trimtab.usage.profiling.history import History, PodPresence
from trimtab.usage.profiling.memory import highest_memory
from trimtab.usage.samples import ContainerKey

COLLECTIONS = "collections"  # the figure that counts how often the live data changed

# These containers serve another container's metrics on their own port.
_PROXY = re.compile(r"istio-proxy|linkerd-proxy|.*(rbac|oauth2?)-proxy.*")
_JMX_EXPORTER = re.compile("jmx|exporter")  # as a sidecar, it reports its own small JVM
_UNTOUCHED = 1.5  # a used heap may exceed the working set, as pages count only once written
NO_LIMIT = 2**60  # Go reports the largest integer if it has no memory limit, or GOGC is off
_NEAR_LIMIT = 0.8  # of Go's limit; a higher goal may have been lowered to stay under it
_WARM_UP = 10 * MINUTE  # a collection before this may have run before the data was loaded
_SHORTEST_SHARE = 5 * MINUTE  # the pauses of a shorter time are spread over this long
_NOTABLY_MORE = 1.1


class ProcessReadings(NamedTuple):
    """What one scrape target reported: its figures in each period, which is at most an hour."""

    library: ClientLibrary
    pod: str
    container: str  # empty if the labels do not say
    periods: Mapping[Span, Mapping[str, float]]  # empty if the store refused the query

    def peak(self, figure: str) -> float | None:
        return _highest(figures.get(figure) for figures in self.periods.values())


def runtime_usage(
    namespace: Namespace, history: History, processes: Iterable[ProcessReadings]
) -> dict[ContainerKey, RuntimeUsage]:
    """Returns the RuntimeUsage of each container that these processes ran in, or may have."""
    workloads = {each.key: each for each in namespace.workloads}
    groups = group_by(
        (each for each in processes if each.pod in history.pods),
        lambda each: (
            history.pods[each.pod].attribution.workload,
            each.library.name,
            each.container,
        ),
    )
    own: dict[ContainerKey, list[ProcessReadings]] = defaultdict(list)
    found: dict[ContainerKey, RuntimeUsage] = {}
    for (owner, _, _), group in groups.items():
        if not owner or owner not in workloads:
            continue
        library = group[0].library
        containers = _possible_containers(workloads[owner], history, group)
        keys = [ContainerKey(owner, each.name) for each in containers]
        if len(keys) == 1:
            own[keys[0]] += group
        elif library.runtime not in COMMON_IN_SIDECARS:
            unknown = RuntimeUsage(library.runtime, None, library.live_metric, "ambiguous")
            found |= dict.fromkeys(keys, unknown)
    pods = group_by(history.pods.values(), lambda presence: presence.attribution.workload)
    for key, group in own.items():
        # A Go program may supervise a JVM in one container, and then the JVM's heap matters.
        by_runtime = group_by(group, lambda each: each.library.runtime)
        main = max(by_runtime, key=lambda r: (r not in COMMON_IN_SIDECARS, _used(by_runtime[r])))
        newest = max(pods[key.workload], key=lambda seen: (seen.spans[-1].end // HOUR, seen.first))
        found[key] = _summary(by_runtime[main], history.pods, newest)
    return found


def bounds_heap(workload: Workload, name: RuntimeName) -> bool:
    """Whether a default, the spec or an annotation may bound this runtime's heap in a workload.

    If not, as in Go without GOMEMLIMIT, the runtime's metrics matter only if they show a ceiling.
    """
    runtimes = (
        overridden(each.runtime or Runtime(name), each, workload.annotations)
        for each in workload.spec.containers
    )
    return any(each.name == name and not is_unbounded(each) for each in runtimes)


def _possible_containers(
    workload: Workload, history: History, processes: Sequence[ProcessReadings]
) -> list[Container]:
    """Lists the containers that may have run these processes, which share their container label.

    That label names the container whose port was scraped, which may only pass the metrics on.
    """
    label, used = processes[0].container, _used(processes)
    runtime: RuntimeName = processes[0].library.runtime
    running = [each for each in workload.spec.containers if each.role != "init"]
    if label and all(each.name != label for each in running):
        return []

    def may_be(container: Container) -> bool:
        if container.runtime and container.runtime.name != runtime:
            return False
        if len(running) == 1:
            return True
        peak, _ = highest_memory(history, ContainerKey(workload.key, container.name))
        return not _PROXY.fullmatch(container.name) and not 0 < peak * _UNTOUCHED < used

    possible = list(filter(may_be, running))
    if named := [each for each in possible if each.name == label]:
        return named
    if runtime in COMMON_IN_SIDECARS:
        # The metrics on a proxy's port may be the proxy's own.
        return [] if label else possible
    if any(_JMX_EXPORTER.search(each.name) for each in possible):
        return possible
    return [each for each in possible if each.runtime] or possible


def _summary(
    processes: Sequence[ProcessReadings], pods: Mapping[str, PodPresence], newest: PodPresence
) -> RuntimeUsage:
    """Sums up one container's processes. `newest` is the pod of its workload that began last."""
    since, revision = newest.spans[-1].end - DAY, newest.attribution.revision
    current = [
        each
        for each in processes
        if pods[each.pod].attribution.revision == revision
        and any(period.end > since for period in each.periods)
    ]
    periods = [(each, *period) for each in processes for period in each.periods.items()]
    library = (current or processes)[0].library
    usage = RuntimeUsage(
        library.runtime,
        live_metric=library.live_metric,
        ceiling=_latest_ceiling(current, pods),
        peak_used=_used(processes) or None,
        peak_committed=_highest(each.peak("committed") for each in processes),
        outside_heap=_highest(_outside_heap(figures) for _, _, figures in periods),
        gc_share=_highest(
            _gc_share(figures, period, pods[each.pod]) for each, period, figures in periods
        ),
    )
    if why := _why_unknown(processes, current):
        return usage._replace(why_unknown=why)
    # Until the old generation is collected in a warm process, all that it holds may be live.
    is_stale = not any(_collected_when_warm(each, pods[each.pod]) for each in current)
    unproven = {each.pod for each in current} if is_stale else set()
    hourly: dict[int, float] = defaultdict(float)
    measured = 0.0
    for each, period, figures in periods:
        live, is_exact = _live(each.library, figures)
        measured = max(measured, live if is_exact else 0)
        if each.pod in unproven and "old" in figures:
            live = max(live, figures["old"] + figures.get("survivors", 0))
        if live:
            hour = (period.end - 1) // HOUR
            hourly[hour] = max(hourly[hour], live)
    return usage._replace(
        live=tuple(sorted(hourly.items())),
        live_is_upper_bound=max(hourly.values()) > measured * _NOTABLY_MORE,
    )


def _why_unknown(
    processes: Sequence[ProcessReadings], current: Sequence[ProcessReadings]
) -> Literal["missing", "zero", "refused"] | None:
    """Says why the live data of the `current` processes is unknown, as older code had its own."""
    if not all(each.periods for each in processes):
        return "refused"
    if any(_live(each.library, f)[0] for each in current for f in each.periods.values()):
        return None
    return "zero" if any(each.peak("live") == 0 for each in current) else "missing"


def _live(library: ClientLibrary, figures: Mapping[str, float]) -> tuple[float, bool]:
    """Returns a period's live data, or 0 if unknown, and False if that is only an upper bound."""
    if "live" in library.metrics:
        old = figures.get("live", 0)  # which is 0 until the old generation is first collected
        return (old + figures.get("survivors", 0) if old > 0 else 0), True
    goal, growth = figures.get("goal", 0), figures.get("growth", -1)
    room = figures.get("ceiling", NO_LIMIT) - (_outside_heap(figures) or 0)
    if 0 < goal < _NEAR_LIMIT * room and 0 <= growth < NO_LIMIT:
        return goal / (1 + growth / 100), True
    # The heap's lows would be closer, but they miss data that lives only during a burst.
    return figures.get("used", 0), False


def _collected_when_warm(process: ProcessReadings, presence: PodPresence) -> bool:
    began = max(presence.first, min(process.periods).start)
    return any(
        figures.get(COLLECTIONS) and period.start >= began + _WARM_UP
        for period, figures in process.periods.items()
    )


def _latest_ceiling(
    processes: Sequence[ProcessReadings], pods: Mapping[str, PodPresence]
) -> float | None:
    """Returns the last ceiling that was reported, by the process that began last."""
    readings = (
        (period.end, min(each.periods).start, pods[each.pod].first, figures["ceiling"])
        for each in processes
        for period, figures in each.periods.items()
        if "ceiling" in figures
    )
    *_, ceiling = max(readings, default=(NO_LIMIT,))
    return ceiling if ceiling < NO_LIMIT else None


def _outside_heap(figures: Mapping[str, float]) -> float | None:
    if "total" in figures and "committed" in figures:
        return max(0, figures["total"] - figures["committed"])
    parts = [figures[each] for each in ("non_heap", "buffers") if each in figures]
    return sum(parts) if parts else None


def _gc_share(figures: Mapping[str, float], period: Span, presence: PodPresence) -> float | None:
    if "pauses" not in figures:
        return None
    ran = sum(span.within(period).length for span in presence.spans)
    return min(1, figures["pauses"] * SECOND / max(ran, _SHORTEST_SHARE))


def _used(processes: Iterable[ProcessReadings]) -> float:
    return _highest(each.peak("used") for each in processes) or 0


def _highest(amounts: Iterable[float | None]) -> float | None:
    return max((each for each in amounts if each is not None), default=None)
