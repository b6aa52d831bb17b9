"""Loads a fleet into a folder and serves it."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import victoria
from .api import Api
from .blocks import Tsdb
from .common import DAY, TICK_MS, Json
from .otel import OtelRecorder
from .publisher import Publisher
from .recorder import Recorder
from .servers import Servers
from .simulator import Simulator
from .truth import otel_truth_rows, truth_rows
from .tunnel import POD_IP, POD_PORT

MIN_CONTAINERS = 5  # Enough to reach the first workload in `monitoring`.
RECORDERS: dict[str, type[Recorder | OtelRecorder]] = {"cadvisor": Recorder, "otel": OtelRecorder}


@dataclass(frozen=True)
class Recipe:
    containers: int
    days: int
    seed: int = 1
    traces: Path | None = None
    scrape_seconds: int = 60
    names: str = "cadvisor"  # a key of RECORDERS


def serve(servers: Servers, ports: Sequence[int], recipe: Recipe) -> tuple[Api, str, Json]:
    """Start the folder's fleet, loading it first if it is new: its API, Prometheus and truth."""
    truth_file = servers.root / "truth.json"
    api = servers.kubernetes(*ports[:3])
    if not truth_file.exists():
        truth_file.write_text(json.dumps(_load(recipe, servers.root, api), indent=1))
    prometheus = servers.prometheus(ports[3])
    servers.tunnel(ports[3])
    _publish_prometheus(api)
    return api, prometheus, json.loads(truth_file.read_text())


def serve_victoria(servers: Servers, port: int) -> str:
    """Start a VictoriaMetrics beside a loaded fleet, copying the history the first time."""
    copied = servers.root / "victoria" / "copied"
    if not copied.exists() and not servers.process("victoria-metrics"):
        shutil.rmtree(copied.parent, ignore_errors=True)  # An interrupted copy.
    url = servers.victoria(port)
    if not copied.exists():
        victoria.copy_blocks(servers.root / "tsdb", url)
        copied.touch()
    return url


def _load(recipe: Recipe, root: Path, api: Api) -> Json:
    end = int(time.time() * 1000) // TICK_MS * TICK_MS
    start = end - recipe.days * DAY * TICK_MS
    per_tick = TICK_MS // 1000 // recipe.scrape_seconds
    sim = Simulator(recipe.containers, recipe.days, start, recipe.traces, recipe.seed, per_tick)
    tsdb = Tsdb(root / "tsdb", start, end)
    publisher, recorder = Publisher(api, sim), RECORDERS[recipe.names](tsdb, sim)
    publisher.cluster()
    recorder.cluster()
    rows: list[Json] = []
    for workload in sim.workloads():
        publisher.workload(workload)  # first, so that series carry the uids the API server gave
        recorder.workload(workload)
        shown = otel_truth_rows if recipe.names == "otel" else truth_rows
        rows += shown(workload, sim.ticks)
    tsdb.close()
    return {
        "start": start // 1000,
        "end": end // 1000,
        "days": recipe.days,
        "seed": recipe.seed,
        "scrape_seconds": recipe.scrape_seconds,
        "names": recipe.names,
        "traces": [path.name for path in sim.trace_files],
        "samples": sum(block.samples for block in tsdb.blocks),
        "containers": rows,
    }


def _publish_prometheus(api: Api) -> None:
    """The Service that the Prometheus operator would make.

    The service proxy wants a pod of the same namespace behind each address. Borrowing one of the
    fleet's pods keeps a Prometheus workload out of the reports.
    """
    namespace, name = "monitoring", "prometheus-operated"
    pods = f"/api/v1/namespaces/{namespace}/pods"
    pod = api.send("GET", f"{pods}?limit=1")["items"][0]["metadata"]["name"]
    api.patch(f"{pods}/{pod}/status", {"status": {"podIP": POD_IP, "podIPs": [{"ip": POD_IP}]}})
    metadata = {"namespace": namespace, "name": name, "labels": {"operated-prometheus": "true"}}
    ports = [{"name": "web", "port": POD_PORT}]
    spec = {
        "clusterIP": "None",
        "selector": {"app.kubernetes.io/name": "prometheus"},
        "ports": ports,
    }
    address = {"ip": POD_IP, "targetRef": {"kind": "Pod", "namespace": namespace, "name": pod}}
    subsets = [{"addresses": [address], "ports": ports}]
    api.ensure({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    api.ensure({"apiVersion": "v1", "kind": "Endpoints", "metadata": metadata, "subsets": subsets})
