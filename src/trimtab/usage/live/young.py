"""CPU rates of containers that are too young for their kubelet's own to be trusted.

Until cAdvisor has two samples of a container, its rate is the runtime's, over the time since anyone
last asked. Over milliseconds, a 200m limit shows anything from 0 to 400m. So we use the counter.
"""

from collections import OrderedDict

from msgspec import structs

from trimtab.base.times import MINUTE, SECOND
from trimtab.usage.live.model import ContainerSample, NodeSample, PodSample

_YOUNG = 30 * SECOND
_SHORTEST_RATE = 10 * SECOND  # as a kubelet's own
_REMEMBERED = 2 * MINUTE


class YoungRates:
    def __init__(self) -> None:
        # For each run of a container: when we first saw it, and its CPU seconds by time.
        self._runs: OrderedDict[tuple[object, ...], tuple[int, dict[int, float]]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._runs)

    def corrected(self, node: NodeSample, now: int) -> NodeSample:
        while self._runs and now - next(iter(self._runs.values()))[0] > _REMEMBERED:
            self._runs.popitem(last=False)
        pods = (
            structs.replace(p, containers=tuple(self._container(p, c, now) for c in p.containers))
            for p in node.pods
        )
        return structs.replace(node, pods=tuple(pods))

    def _container(self, pod: PodSample, container: ContainerSample, now: int) -> ContainerSample:
        usage, started = container.usage, container.started
        if usage is None or started is None or usage.time - started >= _YOUNG:
            return container
        run = pod.namespace, pod.name, container.name, started
        _, counts = self._runs.setdefault(run, (now, {started: 0.0}))
        seconds = usage.cpu_seconds
        since = max((time for time in counts if usage.time - time >= _SHORTEST_RATE), default=None)
        if seconds is not None:
            counts.setdefault(usage.time, seconds)
        if seconds is None or since is None or seconds < counts[since]:
            # Without the counter too: times are whole seconds, so no rate from it would be right.
            usage = structs.replace(usage, cpu=None, cpu_seconds=None)
        else:
            rate = (seconds - counts[since]) * SECOND / (usage.time - since)
            usage = structs.replace(usage, cpu=rate)
        return structs.replace(container, usage=usage)
