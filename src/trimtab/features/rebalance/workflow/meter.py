"""Measures the load of nodes and pods, from averaged readings or from a PromQL query."""

import asyncio
import base64
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.resources import RESOURCES, Amounts
from trimtab.base.tasks import ticks
from trimtab.base.times import SECOND
from trimtab.cluster.client.credentials import BearerToken
from trimtab.cluster.client.failures import HttpError
from trimtab.features.rebalance.model import RebalancePolicy
from trimtab.features.rebalance.readers.cluster import Key, RebalanceSnapshot
from trimtab.k8s.snapshot import Node
from trimtab.k8s.wire import schema as api
from trimtab.usage.live import model
from trimtab.usage.live.averages import STEP, Averages
from trimtab.usage.live.feed import Feed, failure_notes
from trimtab.usage.sources.options import PrometheusOptions
from trimtab.usage.sources.prometheus.connection import connect
from trimtab.usage.sources.prometheus.settings import read_backend_settings

_TOKEN_KEY = "prometheusAuthToken"


class NodeReadings(NamedTuple):
    """One node's readings, and the usage of pods that recently left it or arrived."""

    average: Amounts
    latest: Amounts
    departed: Sequence[Amounts]  # of pods that have gone, which both readings may include
    arriving: Sequence[Amounts]  # of new pods, which both readings may lack


def usage_and_reserve(node: Node, figures: NodeReadings, packing: bool) -> tuple[Amounts, Amounts]:
    """Splits a node's load into the usage to act on, and a reserve for what is uncertain.

    Any doubt counts against evicting from the node, and against moving a pod to it.
    """
    usage, reserve = Amounts(), Amounts()
    for resource in RESOURCES:
        average, latest = figures.average[resource], figures.latest[resource]
        if average is None or latest is None:
            continue
        most = max(average, latest)
        least = max(0, min(average, latest) - sum(each[resource] or 0 for each in figures.departed))
        whole = node.allocatable[resource] or 0
        coming = (each[resource] for each in figures.arriving)
        counted = most if packing else least
        usage = usage.replace(resource, counted)
        reserve = reserve.replace(
            resource, most - counted + sum(whole if each is None else each for each in coming)
        )
    return usage, reserve


def _estimates(snapshot: RebalanceSnapshot, usage: Mapping[Key, Amounts]) -> dict[Key, Amounts]:
    """Estimates unmeasured pods' usage as their request or busiest replica's usage, if higher."""
    busiest: dict[str, Amounts] = defaultdict(Amounts)
    for key, amounts in usage.items():
        if owner := snapshot.pods[key].traits.owner:
            busiest[owner] = _greater(busiest[owner], amounts)
    return {
        key: _greater(Amounts.of(pod.traits.requests.get), busiest[pod.traits.owner])
        for key, pod in snapshot.pods.items()
        if key not in usage
    }


def _greater(one: Amounts, other: Amounts) -> Amounts:
    return Amounts.of(lambda r: max((x for x in (one[r], other[r]) if x is not None), default=None))


class _PodSighting(NamedTuple):
    node: str
    usage: Amounts
    time: int


class Meter:
    """Keeps moving averages of the usage of nodes and pods, from one cycle to the next."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._identities: dict[str, model.ObjectIdentity] = {}
        self._nodes: Averages[str] = Averages()
        self._pods: Averages[Key] = Averages()
        self._since: dict[str, int] = {}
        self._latest: dict[str, model.Reading] = {}
        self._present: dict[str, _PodSighting] = {}  # pods, by UID
        self._departed: list[_PodSighting] = []  # with the time at which each was missed
        self._usage: dict[Key, Amounts] = {}
        self._estimates: dict[Key, Amounts] = {}

    async def read(self, snapshot: RebalanceSnapshot, settled_at: Mapping[str, int]) -> list[Note]:
        """Reads node and pod usage, and notes failures. Node averages restart at `settled_at`."""
        self._since = {n: max(self._since.get(n, 0), settled_at.get(n, 0)) for n in snapshot.nodes}
        self._identities = {
            name: model.ObjectIdentity(f"{each.uid} {since}", max(each.created, since))
            for name, each in snapshot.nodes.items()
            for since in [self._since[name]]
        }
        readings: dict[Key, model.Reading] = {}

        def take(sample: model.PodSample) -> None:
            if each := snapshot.pods.get(key := (sample.namespace, sample.name)):
                expected = () if each.pod.terminating else each.pod.spec.containers
                if reading := model.whole_pod(
                    sample, [c.name for c in expected if c.role != "init"]
                ):
                    readings[key] = reading

        failures = {**await self._read_nodes(), **await self._feed.pods((), take)}
        present = {key: (each.pod.uid, each.pod.created) for key, each in snapshot.pods.items()}
        self._pods = self._pods.updated(present, readings)
        self._note_pods(snapshot, self._feed.sampler.now())
        return list(failure_notes(failures))

    def _note_pods(self, snapshot: RebalanceSnapshot, now: int) -> None:
        known = ((key, _amounts(self._pods.usage(key, now))) for key in self._pods)
        self._usage = {key: amounts for key, amounts in known if amounts != Amounts()}
        self._estimates = _estimates(snapshot, self._usage)
        before = self._present
        self._present = {
            each.pod.uid: _PodSighting(each.pod.node, self._usage.get(key, Amounts()), now)
            for key, each in snapshot.pods.items()
        }
        gone = (before[uid] for uid in before.keys() - self._present.keys())
        self._departed += [
            each._replace(time=now) for each in gone if now < each.time + model.EXPIRY
        ]
        self._departed = [e for e in self._departed if not self._was_read(e.node, e.time, now)]

    async def follow(self, duration: int) -> None:
        """Waits for `duration`, and meanwhile adds the nodes' readings to their averages."""
        over = asyncio.Event()
        asyncio.get_running_loop().call_later(duration / SECOND, over.set)
        async for tick in ticks(STEP, over):
            if tick and self._identities:
                await self._poll()

    async def catch_up(self, nodes: Collection[str], since: int) -> None:
        """Waits until each node has a reading from after `since`, or its last one has expired."""
        async for _ in ticks(STEP):
            await self._poll()
            if all(self._was_read(name, since, self._feed.sampler.now()) for name in nodes):
                return

    def _was_read(self, node: str, since: int, now: int) -> bool:
        """Whether the node has a reading after `since`, or no unexpired reading at all."""
        latest = self._latest.get(node)
        return not latest or latest.time > since or now > latest.time + model.EXPIRY

    async def _poll(self) -> None:
        with suppress(SourceError):  # if it lasts, the next `read` raises it
            await self._read_nodes()

    async def _read_nodes(self) -> Mapping[str, str]:
        readings, failures = await self._feed.nodes()
        self._nodes = self._nodes.updated(self._identities, readings)
        self._latest = {name: readings.get(name) or self._latest[name] for name in self._nodes}
        return failures

    def nodes(
        self, snapshot: RebalanceSnapshot, young_since: int, now: int
    ) -> dict[str, NodeReadings]:
        """Returns each node's readings. Pods older than `young_since` count as shown in them."""
        departed, arriving = defaultdict(list), defaultdict(list)
        for each in self._departed:
            departed[each.node].append(each.usage)
        for key, estimate in self._estimates.items():
            pod = snapshot.pods[key].pod
            if not pod.terminating and pod.running_since > young_since:
                arriving[pod.node].append(estimate)
        return {
            name: NodeReadings(
                _amounts(self._nodes.usage(name, now)),
                _amounts(self._latest.get(name)),
                departed[name],
                arriving[name],
            )
            for name in snapshot.nodes
        }

    def pod(self, key: Key, terminating: bool) -> Amounts:
        """Returns a pod's measured usage. Without any, only a terminating pod gets an estimate."""
        estimate = self._estimates.get(key) if terminating else None
        return self._usage.get(key) or estimate or Amounts()


def _amounts(usage: model.LiveUsage | model.Reading | None) -> Amounts:
    return Amounts(usage.cpu, usage.memory) if usage else Amounts()


async def query_loads(
    feed: Feed, options: PrometheusOptions, policy: RebalancePolicy, query: str
) -> tuple[dict[str, float], list[Note]]:
    """Runs the PromQL load query, and returns each node's load and a note on invalid values.

    --prometheus replaces the policy's metrics backend, and the policy's token is then not read.
    """
    client, from_policy = feed.sampler.client, not options.prometheus
    if from_policy and policy.prometheus:
        options = PrometheusOptions({**options.given, "prometheus": policy.prometheus})
    backend = read_backend_settings(options)
    where = backend.where
    if from_policy and policy.prometheus and policy.token_secret and not where.login.authorizer:
        namespace, name = policy.token_secret
        secret = await client.get(f"/api/v1/namespaces/{namespace}/secrets/{name}", api.Secret)
        if not secret.data or _TOKEN_KEY not in secret.data:
            raise SourceError(f"the Secret {namespace}/{name} has no {_TOKEN_KEY}; add that key")
        token = base64.b64decode(secret.data[_TOKEN_KEY]).decode(errors="replace").strip()
        where = replace(where, login=replace(where.login, authorizer=BearerToken(token)))
    async with AsyncExitStack() as stack:
        connection = await connect(stack, client, where, backend.settings, feed.sampler.now())
        try:
            samples = await connection.backend.vector(query)
        except HttpError as error:
            if error.status != 400:
                raise
            raise InputError(f"the query is not valid: {error.detail}") from None
    if samples is None:
        raise InputError("the query must give an instant vector, with one series a node")
    named = [(labels.get("instance", ""), value) for labels, value in samples]
    counts = Counter(name for name, _ in named)
    figures = {name: value for name, value in named if counts[name] == 1 and 0 <= value <= 1}
    odd = [name or "a series without `instance`" for name in counts if name not in figures]
    message = f"The query must give one value from 0 to 1, and does not for {some_of(odd)}."
    return figures, [Note("bad-figure", message)] if odd else []
