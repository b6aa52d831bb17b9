"""Reads the usage of nodes or pods from whichever source the cluster has and the user may read."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note, some_of
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.fence import Fence
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.usage.live.model import Kubelet, LiveSource, NodeSample, PodSample, Reading
from trimtab.usage.live.options import LiveOptions
from trimtab.usage.live.sampler import Sampler, Sampling

Failures = Mapping[str, str]  # why each node could not be read, by its name

SOURCE_NAMES = {"metrics-api": "metrics.k8s.io", "kubelets": "the kubelets"}
_MOST_REASONS = 5


class Feed:
    """Reads usage from the first of `sources` that works, and keeps to it for consistency."""

    def __init__(self, sampler: Sampler, sources: Sequence[LiveSource]) -> None:
        self.sampler = sampler
        self._sources = sources

    @property
    def source(self) -> LiveSource:
        return self._sources[0]

    async def nodes(self, selector: str = "") -> tuple[dict[str, Reading], Failures]:
        readings: dict[str, Reading] = {}

        def take(node: NodeSample) -> None:
            if node.usage:
                readings[node.name] = node.usage

        async def read(source: LiveSource) -> Failures:
            if source == "kubelets":
                return await self._summaries(await self.sampler.kubelets(selector), take)
            readings.update(await self.sampler.node_metrics(selector))
            return {}

        return readings, await self._first_that_works(read)

    async def pods(
        self,
        namespaces: Sequence[str],
        take: Callable[[PodSample], None],
        *,
        selector: str = "",
        on_nodes: set[str] | None = None,
    ) -> Failures:
        """Calls `take` with each pod's usage, and returns the nodes that could not be read.

        `selector` and `on_nodes` only save work, so other pods may be passed too.
        """

        def take_node(node: NodeSample) -> None:
            for pod in node.pods:
                if not namespaces or pod.namespace in namespaces:
                    take(pod)

        async def read(source: LiveSource) -> Failures:
            if source == "kubelets":
                listed = await self.sampler.kubelets()
                chosen = [each for each in listed if on_nodes is None or each.name in on_nodes]
                return await self._summaries(chosen, take_node)
            for namespace in namespaces or [""]:
                for pod in await self.sampler.pod_metrics(namespace, selector):
                    take(pod)
            return {}

        return await self._first_that_works(read)

    async def _summaries(
        self, kubelets: Sequence[Kubelet], take: Callable[[NodeSample], None]
    ) -> Failures:
        failures = (await self.sampler.summaries(kubelets, take=take)).failures
        if failures and len(failures) == len(kubelets):
            name, reason = next(iter(failures.items()))
            raise SourceError(f"none could be read; {name}: {reason}")
        return failures

    async def _first_that_works(
        self, read: Callable[[LiveSource], Awaitable[Failures]]
    ) -> Failures:
        problems = ""
        for source in self._sources:
            try:
                failures = await read(source)
            except SourceError as error:
                problems += f"\n  {SOURCE_NAMES[source]}: {error}"
            else:
                self._sources = [source]
                return failures
        raise SourceError(f"cannot read usage:{problems}")


def failure_notes(failures: Failures) -> Iterator[Note]:
    by_reason = defaultdict(list)
    for name, reason in failures.items():
        by_reason[reason].append(name)
    groups = list(by_reason.items())
    for reason, names in groups[:_MOST_REASONS]:
        yield Note("node-not-read", f"Could not read {some_of(names)}: {reason}.")
    if rest := [name for _, names in groups[_MOST_REASONS:] for name in names]:
        yield Note("node-not-read", f"Nor could {some_of(rest)} be read.")


@asynccontextmanager
async def open_feed(
    options: LiveOptions, preferred: Sequence[LiveSource], fence: Fence | None = None
) -> AsyncIterator[Feed]:
    """Yields a Feed for the cluster. `--source auto` tries sources in the `preferred` order."""
    source, sampling = options.source, Sampling.of(options)
    access = load_access(options.kubeconfig, options.context)
    async with Client(access, fence) as client, Sampler(client, sampling) as sampler:
        yield Feed(sampler, preferred if source == "auto" else [source])
