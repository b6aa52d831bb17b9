"""Reads the memory that containers use now, which a lower memory limit must stay above."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from trimtab.base.errors import SourceError
from trimtab.cluster.client.api import Client
from trimtab.usage.live.model import EXPIRY, Kubelet, PodSample
from trimtab.usage.live.sampler import Sampler, Sampling


async def memory_in_use(
    client: Client, namespace: str, pods: Mapping[str, str]
) -> dict[tuple[str, str], float]:
    """Reads the known working sets, in bytes by pod and container. `pods` maps pods to nodes."""
    used: dict[tuple[str, str], float] = {}
    if not pods:
        return used
    async with Sampler(client, Sampling(route="proxy")) as sampler:

        def take(samples: Iterable[PodSample]) -> None:
            oldest = sampler.now() - EXPIRY
            for pod in (each for each in samples if each.namespace == namespace):
                for each in pod.containers:
                    if each.usage and each.usage.memory and each.usage.time > oldest:
                        used[pod.name, each.name] = each.usage.memory

        with suppress(SourceError):
            take(await sampler.pod_metrics(namespace))
        measured = {pod for pod, _ in used}
        nodes = {node for pod, node in pods.items() if node and pod not in measured}
        await sampler.summaries(map(Kubelet, nodes), take=lambda node: take(node.pods))
    return used
