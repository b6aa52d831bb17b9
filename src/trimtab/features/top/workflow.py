"""Runs `top`: reads nodes or pods with their requests, and adds their smoothed usage."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import Amounts, Resource
from trimtab.base.tasks import run, ticks
from trimtab.base.times import SECOND, to_datetime
from trimtab.cluster.scope import NamespaceScope, choose_scope
from trimtab.features.top.model import Top, TopRow
from trimtab.features.top.options import TopOptions
from trimtab.k8s.pods import UNFINISHED, pod_requests, pod_total, reserved_requests
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import PodSpec
from trimtab.usage.live.averages import Averages
from trimtab.usage.live.feed import Feed, failure_notes, open_feed
from trimtab.usage.live.model import ObjectIdentity, PodSample, Reading, whole_pod
from trimtab.usage.live.pods import PodsForbidden, pod_pages

Kind = Literal["nodes", "pods"]
Key = tuple[str, str]  # namespace and name

_REQUESTS_TTL = 30 * SECOND  # adding them up takes a list of every pod


class _Seen(NamedTuple):
    rows: dict[Key, TopRow]
    identities: dict[Key, ObjectIdentity]
    readings: dict[Key, Reading]
    notes: list[Note]


def top(kind: Kind, options: TopOptions, show: Callable[[Top], bool]) -> Top:
    """Passes current usage to `show`, and returns the last result.

    With --watch it repeats while `show` returns True, and a later failed read becomes a note.
    """
    return run(_top(kind, options, show))


async def _top(kind: Kind, options: TopOptions, show: Callable[[Top], bool]) -> Top:
    period, watch = options.refresh, options.watch
    averages: Averages[Key] = Averages()
    seen = None
    async with open_feed(options, ["metrics-api", "kubelets"]) as feed:
        view = _Nodes(feed, options) if kind == "nodes" else await _Pods.open(feed, options)
        async for _ in ticks(period):
            try:
                found = await view.read()
                if not seen:
                    _check_names(kind, options.names, found.rows)
                seen = found
            except SourceError as error:
                if not seen:
                    raise
                note = Note("round-failed", f"The last round failed: {error}")
                seen = seen._replace(readings={}, notes=[note])
            averages = averages.updated(seen.identities, seen.readings)
            result = _result(kind, feed, seen, averages, options.sort_by)
            if not (show(result) and watch):
                break
    return result


def _check_names(kind: Kind, names: Sequence[str], found: Collection[Key]) -> None:
    if missing := sorted(set(names) - {name for _, name in found}):
        raise InputError(f"found no {kind[:-1]} {some_of(missing)}; check the name, -n and -l")


def _result(kind: Kind, feed: Feed, seen: _Seen, averages: Averages[Key], order: str) -> Top:
    now = feed.sampler.now()
    rows = [structs.replace(seen.rows[k], usage=averages.usage(k, now)) for k in sorted(seen.rows)]
    if order != "name":
        rows.sort(key=lambda row: -(getattr(row.usage, order, None) or 0))
    notes = [*seen.notes, *_gaps(kind, rows)]
    complete = all(note.code in ("skipped-check", "none-found") for note in notes)
    return Top(
        kind=kind,
        time=to_datetime(now),
        source=feed.source,
        complete=complete,
        notes=tuple(notes),
        items=tuple(rows),
    )


def _gaps(kind: Kind, rows: Sequence[TopRow]) -> Iterator[Note]:
    if not rows:
        yield Note("none-found", f"No {kind} were found; check -n and -l.")
    if stale := [row.name for row in rows if row.usage and row.usage.stale]:
        yield Note("stale", f"The last reading of {some_of(stale)} is too old to use.")
    # Among many pods there are always new ones without a reading, so only note it if all are.
    unread = [row.name for row in rows if not row.usage]
    if unread and (kind == "nodes" or len(unread) == len(rows)):
        yield Note("no-reading", f"There is no reading of {some_of(unread)}.")


class _Nodes:
    def __init__(self, feed: Feed, options: TopOptions) -> None:
        self._feed = feed
        self._selector, self._names = options.selector or "", options.names
        self._requests: dict[str, Amounts] | None = None
        self._requests_read = 0

    async def read(self) -> _Seen:
        client = self._feed.sampler.client
        seen = _Seen({}, {}, {}, [])
        pages = client.pages("/api/v1/nodes", api.Node, label_selector=self._selector)
        nodes = [convert.node(item) async for page in pages for item in page]
        await self._refresh_requests()
        if self._requests is None:
            message = (
                "Requests are unknown: adding them up needs `list` on pods in every namespace."
            )
            seen.notes.append(Note("skipped-check", message))
        for node in nodes:
            name = node.name
            if self._names and name not in self._names:
                continue
            requests = Amounts() if self._requests is None else self._requests[name]
            seen.identities["", name] = ObjectIdentity(node.uid, node.created)
            seen.rows["", name] = TopRow(
                name=name, usage=None, requests=requests, allocatable=node.allocatable
            )
        readings, failures = await self._feed.nodes(self._selector)
        seen.readings.update({("", name): reading for name, reading in readings.items()})
        seen.notes.extend(
            failure_notes({n: why for n, why in failures.items() if ("", n) in seen.rows})
        )
        return seen

    async def _refresh_requests(self) -> None:
        sampler = self._feed.sampler
        if abs(sampler.now() - self._requests_read) < _REQUESTS_TTL:
            return
        totals: dict[str, Amounts] = defaultdict(lambda: Amounts(0, 0))
        try:
            async for page in pod_pages(sampler.client, (), fields=UNFINISHED):
                for pod in page:
                    totals[pod.node] = _sum(totals[pod.node], reserved_requests(pod))
        except PodsForbidden:
            self._requests = None
        else:
            self._requests = totals
        self._requests_read = sampler.now()


def _sum(one: Amounts, other: Amounts) -> Amounts:
    return Amounts.of(lambda resource: round((one[resource] or 0) + (other[resource] or 0), 6))


class _Pods:
    def __init__(self, feed: Feed, options: TopOptions, scope: NamespaceScope) -> None:
        self._feed = feed
        self._namespaces, self._notes = scope
        self._selector, self._names = options.selector or "", options.names

    @classmethod
    async def open(cls, feed: Feed, options: TopOptions) -> "_Pods":
        client, asked = feed.sampler.client, options.namespaces()
        scope = await choose_scope(client, asked, everywhere=options.all_namespaces)
        return cls(feed, options, scope)

    async def read(self) -> _Seen:
        seen = _Seen({}, {}, {}, [*self._notes])
        running: dict[Key, tuple[str, ...]] = {}
        client, selector = self._feed.sampler.client, self._selector
        async for page in pod_pages(client, self._namespaces, labels=selector, fields=UNFINISHED):
            for pod in page:
                if self._names and pod.name not in self._names:
                    continue
                key = pod.namespace, pod.name
                running[key], seen.identities[key] = (
                    pod.running,
                    ObjectIdentity(pod.uid, pod.created),
                )
                seen.rows[key] = TopRow(
                    name=pod.name,
                    namespace=pod.namespace,
                    node=pod.node or None,
                    usage=None,
                    requests=pod_requests(pod.spec),
                    limits=_limits(pod.spec),
                )

        def take(pod: PodSample) -> None:
            key = (pod.namespace, pod.name)
            if key in running and (reading := whole_pod(pod, running[key])):
                seen.readings[key] = reading

        nodes = {row.node for row in seen.rows.values() if row.node}
        failures = await self._feed.pods(self._namespaces, take, selector=selector, on_nodes=nodes)
        seen.notes.extend(failure_notes(failures))
        return seen


def _limits(spec: PodSpec) -> Amounts:
    """Returns the pod's effective limits. A limit is None if a non-init container lacks it."""

    def limit(resource: Resource) -> float | None:
        each_has = all(c.resources.limits[resource] for c in spec.containers if c.role != "init")
        bounded = each_has or spec.resources.limits[resource]
        return pod_total(spec, "limits", resource) if bounded else None

    return Amounts.of(limit)
