"""Makes the clusters and files of one size from a seed, each when a case first needs it."""

import asyncio
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from trimtab.base.resources import MI, Amounts
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.operator.webhook import keys
from trimtab.usage.sources.recording.database import recording_path

from ..fleet.api import Api
from ..fleet.build import Recipe, serve
from ..fleet.common import HOST, Json
from ..fleet.servers import Servers, free_ports
from ..fleet.simulator import Simulator
from ..operator import manifests, simulated, webhook
from ..operator.cluster import Cluster, Write
from ..rebalance import manifests as rebalance_manifests
from ..rebalance.clusters import seeded_cluster
from . import files
from .kubelets import Usage, WithKubelets, part_of_requests
from .timing import run

DAYS = 2  # of a fleet's history
COPIES = 8  # of each of the fleet's workloads in a saved report
SHARDS = 3
SERIES_END = 1_800_000_000  # in Unix seconds
_MANIFESTS = {
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet"),
    "batch/v1": ("CronJob",),
    "autoscaling/v2": ("HorizontalPodAutoscaler",),
}


class Size(NamedTuple):
    name: str
    containers: int  # of the fleet
    nodes: int  # of the simulated cluster, each with 30 pods
    uneven_nodes: int  # of the rebalancer's cluster, each with about 8 pods
    steps: int  # of five minutes, in one container's series


# The least input shows the fixed cost of starting. It has just one of everything, such as an HPA.
SIZES = (
    Size("least", 12, 4, 13, 12),
    Size("small", 40, 20, 50, 2016),
    Size("large", 400, 200, 500, 20160),
)


class Fleet(NamedTuple):
    api: Api
    kubeconfig: Path
    prometheus: str
    truth: Json


class SimulatedCluster(NamedTuple):
    kubeconfig: Path
    objects: list[Json]

    def of_kind(self, *kinds: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] in kinds]


class Inputs:
    """The inputs of one size. Its servers run until `stack` is closed."""

    def __init__(self, size: Size, seed: int, folder: Path, stack: ExitStack) -> None:
        self.size, self.seed, self.folder, self._stack = size, seed, folder, stack
        folder.mkdir(parents=True, exist_ok=True)

    def saved(self, name: str, words: Sequence[str]) -> Path:
        """Returns a file with the output of a trimtab command, which runs only the first time."""
        if not (self.folder / name).exists():
            self._write(name, run([sys.executable, "-m", "trimtab", *words], self.folder).output)
        return self.folder / name

    def _write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    # The fleet, on a real API server and Prometheus, and the files that are made from it.

    @cached_property
    def fleet(self) -> Fleet:
        servers = Servers(self.folder / "fleet")
        servers.root.mkdir(exist_ok=True)
        self._stack.callback(servers.stop, grace_seconds=0)
        recipe = Recipe(self.size.containers, DAYS, self.seed)
        api, prometheus, truth = serve(servers, free_ports(4), recipe)
        self._stack.callback(api.client.close)
        return Fleet(api, servers.root / "kubeconfig", prometheus, truth)

    @property
    def history(self) -> Json:
        """The options that read the fleet's history."""
        fleet = self.fleet
        window = {"at": str(fleet.truth["end"]), "history": f"{DAYS}d"}
        return {"kubeconfig": str(fleet.kubeconfig), "prometheus": fleet.prometheus, **window}

    @property
    def scan(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self.history.items()]

    @property
    def report(self) -> Path:
        return self.saved("report.json", ["recommend", *self.scan, "-ojson"])

    @cached_property
    def rows(self) -> list[Json]:
        return json.loads(self.report.read_text())["containers"]

    @cached_property
    def long_reports(self) -> tuple[Path, Path]:
        """Two reports of COPIES times the fleet's rows, from before and after they were applied."""
        before = files.with_copies(json.loads(self.report.read_text()), COPIES)
        return (
            self._write("before.json", json.dumps(before, indent=2)),
            self._write("after.json", json.dumps(files.carried_out(before), indent=2)),
        )

    @property
    def shards(self) -> list[Path]:
        return [
            self.saved(f"{n}.json", ["recommend", *self.scan, f"--shard={n}/{SHARDS}", "-ojson"])
            for n in range(SHARDS)
        ]

    def write_manifests(self) -> Path:
        """Writes the fleet's manifests afresh, and returns their folder."""
        objects = [
            item | {"apiVersion": version, "kind": kind}
            for version, kinds in _MANIFESTS.items()
            for kind in kinds
            for item in self.fleet.api.send("GET", f"/apis/{version}/{kind.lower()}s")["items"]
        ]
        files.write_manifests(self.folder / "manifests", objects)
        return self.folder / "manifests"

    @cached_property
    def recorded(self) -> list[str]:
        """The flags that read a recording of the fleet's present pods."""
        api, truth, folder = self.fleet.api, self.fleet.truth, self.folder / "recorded"
        uid = api.send("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
        path = recording_path(folder, uid, api.server)
        span = Span(truth["start"] * SECOND, truth["end"] * SECOND)
        pods = api.send("GET", "/api/v1/pods")["items"]
        files.write_recording(path, pods, span, lambda *_: Amounts(0.1, 200 * MI), self.seed)
        flags = [flag for flag in self.scan if not flag.startswith("--prometheus")]
        return [*flags, "--recorded", f"--data-dir={folder}"]

    @cached_property
    def usage_file(self) -> Path:
        start = round(time.time() * SECOND) - DAYS * DAY
        simulator = Simulator(self.size.containers, DAYS, start, None, self.seed, per_tick=1)
        files.write_usage(self.folder / "usage.parquet", simulator)
        return self.folder / "usage.parquet"

    @cached_property
    def series_file(self) -> Path:
        span = Span(SERIES_END * SECOND - self.size.steps * 5 * MINUTE, SERIES_END * SECOND)
        files.write_series(self.folder / "series.parquet", span, self.seed)
        return self.folder / "series.parquet"

    # The simulated clusters, for what needs kubelets or metrics.k8s.io.

    @cached_property
    def cluster(self) -> SimulatedCluster:
        """The cluster of the operator's benchmark, with an HPA for each Deployment."""
        objects = [write.item for write in Cluster(self.size.nodes, self.seed).at_rest()]
        objects += [_autoscaler(each) for each in objects if each["kind"] == "Deployment"]
        return self._serve("cluster", objects, part_of_requests(self.seed))

    @cached_property
    def operator_data(self) -> Path:
        """A folder with a recording of the simulated cluster's last two hours."""
        folder, now = self.folder / "operator", round(time.time() * SECOND)
        uid = manifests.metadata("Namespace", "", "kube-system")["uid"]
        pods, usage = self.cluster.of_kind("Pod"), part_of_requests(self.seed)
        span = Span(now - 2 * HOUR, now)
        files.write_recording(recording_path(folder, uid, ""), pods, span, usage, self.seed)
        return folder

    @cached_property
    def webhook_cluster(self) -> SimulatedCluster:
        """The same cluster with every workload automated, and the webhook's certificate."""
        pair = keys.issue(HOST, round(time.time() * SECOND))
        writes = [
            *webhook.automated(Cluster(self.size.nodes, self.seed).at_rest(), [], []),
            *webhook.registration(pair, f"https://{HOST}{pair.path}"),
        ]
        return self._serve("webhook", [each.item for each in writes], part_of_requests(self.seed))

    @cached_property
    def uneven_cluster(self) -> SimulatedCluster:
        """A cluster of the rebalancer's benchmark."""
        cluster = seeded_cluster(self.seed, self.size.uneven_nodes, kind="honest").cluster
        usage = {each.pod.name: each.usage for each in cluster.pods}
        replicas = Counter(each.pod.labels["app"] for each in cluster.pods)
        owners = {
            app: _identified(rebalance_manifests.replica_set(each, replicas[app]))
            for app, each in {each.pod.labels["app"]: each for each in cluster.pods}.items()
        }
        pods = [
            rebalance_manifests.pod(each, owners[each.pod.labels["app"]]["metadata"]["uid"])
            | {"status": rebalance_manifests.running() | {"startTime": manifests.TIME}}
            for each in cluster.pods
        ]
        namespaces = {"kube-system", *(each.pod.namespace for each in cluster.pods)}
        objects = [
            *({"kind": "Namespace", "metadata": {"name": name}} for name in namespaces),
            *(rebalance_manifests.node(each.node) for each in cluster.nodes),
            *owners.values(),
            *pods,
        ]
        return self._serve(
            "uneven", map(_identified, objects), lambda pod, _: usage[pod["metadata"]["name"]]
        )

    def _serve(self, name: str, objects: Iterable[Json], usage: Usage) -> SimulatedCluster:
        folder, objects = self.folder / name, list(objects)
        folder.mkdir(exist_ok=True)
        serving = simulated.serving(folder, WithKubelets)
        server = self._await(serving.__aenter__())
        self._stack.callback(lambda: self._await(serving.__aexit__(None, None, None)))
        self._await(server.make(Write("create", each) for each in objects))
        server.run(objects, usage)
        return SimulatedCluster(server.kubeconfig, objects)

    def _await(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        runner = self._stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(loop.call_soon_threadsafe, loop.stop)
        return loop


def _identified(item: Json) -> Json:
    own = item["metadata"]
    identity = manifests.metadata(item["kind"], own.get("namespace", ""), own["name"])
    return item | {"metadata": identity | own}


def _autoscaler(deployment: Json) -> Json:
    own, replicas = deployment["metadata"], deployment["spec"]["replicas"]
    target = {"type": "Utilization", "averageUtilization": 60}
    return {
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": manifests.metadata("HorizontalPodAutoscaler", own["namespace"], own["name"]),
        "spec": {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": own["name"]},
            "minReplicas": 1,
            "maxReplicas": 2 * replicas,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        },
        "status": {"currentReplicas": replicas, "desiredReplicas": replicas},
    }
