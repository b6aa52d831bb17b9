"""Writes the files that commands read: reports, manifests, a recording and a table of usage."""

import contextlib
import copy
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from trimtab.base.grouping import group_by
from trimtab.base.output.as_yaml import dump
from trimtab.base.times import HOUR, MINUTE, SECOND, Span
from trimtab.usage.sources.recording.database import RecordingWriter, pack

from ..fleet.common import Json
from ..fleet.simulator import Simulator
from .kubelets import Usage

_RECORDING_INTERVAL = 30 * SECOND


def with_copies(report: Json, copies: int) -> Json:
    """Returns a report in which each workload stands `copies` times, under different names."""
    rows = []
    for number in range(copies):
        for row in copy.deepcopy(report["containers"]):
            row["workload"] += f"-{number}"
            for target in filter(None, [row["target"], *(c["target"] for c in row["conversions"])]):
                target["name"] += f"-{number}"
            rows.append(row)
    return report | {"containers": rows}


def carried_out(report: Json) -> Json:
    """Returns the report as it would be once its recommendations were applied."""
    rows = copy.deepcopy(report["containers"])
    for row in rows:
        row |= {"current": row["recommended"], "declared": row["recommended"], "conversions": []}
        row["share"]["current"] = row["share"]["recommended"]
    return report | {"containers": rows}


def write_manifests(folder: Path, objects: Iterable[Json]) -> None:
    """Writes a file for each object, and a kustomization for each namespace."""
    for namespace, found in group_by(objects, lambda each: each["metadata"]["namespace"]).items():
        (folder / namespace).mkdir(parents=True, exist_ok=True)
        names = []
        for each in found:
            own = {key: each["metadata"][key] for key in ("name", "labels")}
            manifest = {key: each[key] for key in ("apiVersion", "kind")}
            names.append(f"{each['kind'].lower()}-{own['name']}.yaml")
            text = dump(manifest | {"metadata": own, "spec": each["spec"]})
            (folder / namespace / names[-1]).write_text(text)
        kustomization = {"namespace": namespace, "resources": names}
        (folder / namespace / "kustomization.yaml").write_text(dump(kustomization))


def write_recording(path: Path, pods: Sequence[Json], span: Span, usage: Usage, seed: int) -> None:
    """Writes a recording of pods. It inserts whole hours, as a recorder would take minutes."""
    path.unlink(missing_ok=True)
    RecordingWriter(path).close()
    draw = np.random.default_rng(seed)
    times = np.arange(span.start, span.end, _RECORDING_INTERVAL)
    hours = np.flatnonzero(np.diff(times // HOUR)) + 1
    started = np.full(len(times), span.start - HOUR)
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for pod, container in ((p, each) for p in pods for each in p["spec"]["containers"]):
            own, used = pod["metadata"], usage(pod, container)
            cores = used.cpu * draw.lognormal(0, 0.2, len(times))
            memory = used.memory * draw.lognormal(0, 0.01, len(times)) // 4096 * 4096
            counter = np.cumsum(cores * _RECORDING_INTERVAL * 1000)
            samples = np.stack([times, cores * 1e9, counter, memory, started], 1).astype(np.int64)
            series = database.execute(
                "INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?)",
                (own["namespace"], own["name"], container["name"], span.start, int(times[-1])),
            ).lastrowid
            database.executemany(
                "INSERT INTO chunks VALUES (?, ?, ?, ?)",
                [(series, int(h[0, 0]), int(h[-1, 0]), pack(h)) for h in np.split(samples, hours)],
            )


def write_usage(path: Path, simulator: Simulator) -> None:
    """Writes a fleet's usage as a Parquet file for --from, with a sample every five minutes."""
    tables = []
    for workload in simulator.workloads():
        for pod, usage in ((p, each) for p in workload.pods for each in p.usage):
            series = {"time": usage.times, "cpu": usage.cores, "memory": usage.memory}
            names = {"namespace": workload.namespace, "kind": workload.kind}
            names |= {"workload": workload.name, "pod": pod.name, "container": usage.container.name}
            columns = {key: values[::5] for key, values in series.items()}
            columns |= {key: pa.repeat(name, len(columns["time"])) for key, name in names.items()}
            tables.append(pa.table(columns))
    pyarrow.parquet.write_table(pa.concat_tables(tables), path)


def write_series(path: Path, span: Span, seed: int) -> None:
    """Writes the usage of one container, of the workload `web`, as a Parquet file for --from."""
    times = np.arange(span.start, span.end, MINUTE)
    cores = np.random.default_rng(seed).lognormal(0, 0.3, len(times))
    names = {"namespace": "shop", "workload": "web", "container": "app"}
    columns = {key: pa.repeat(name, len(times)) for key, name in names.items()}
    columns |= {"time": times, "cpu": cores, "memory": (cores * 2**28).round()}
    pyarrow.parquet.write_table(pa.table(columns), path)
