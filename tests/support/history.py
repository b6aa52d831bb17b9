"""Builders of the series that cAdvisor and kube-state-metrics export, and of their workloads.

Times are Unix milliseconds. The series suit `prometheus_with` and `victoria_with`:

    pod = "api-7d9f8c6b54-x2x4z"
    times = scrapes(END - 2 * DAY, END)
    series = [
        *container("shop", pod, times, cores=0.2, memory=100 * MI),
        *owners("shop", pod, times, "Deployment/api"),
    ]
"""

import hashlib

import numpy as np

from benchmarks.fleet.blocks import STALE
from trimtab.base.times import DAY, MINUTE, SECOND

MI = 2**20
END = 20_000 * DAY  # a midnight in the past, so that every hour before it may be cached

CPU = "container_cpu_usage_seconds_total"
MEMORY = "container_memory_working_set_bytes"
START_TIME = "container_start_time_seconds"
PERIODS = "container_cpu_cfs_periods_total"
THROTTLED = "container_cpu_cfs_throttled_periods_total"

KUBELET = {
    "job": "kubelet",
    "service": "kubelet",
    "instance": "10.0.0.1:10250",
    "metrics_path": "/metrics/cadvisor",
}
STATE_METRICS = {"job": "kube-state-metrics", "instance": "10.244.0.9:8080"}


def scrapes(start, end, every=MINUTE, offset=7 * SECOND):
    return np.arange(start + offset, end, every)


def counter(times, per_second, first=0.0):
    """Grows from `first`. Each rate holds in the interval that ends at its time."""
    return first + np.cumsum(per_second * np.diff(times, prepend=times[0]) / SECOND)


def container(
    namespace,
    pod,
    times,
    *,
    name="app",
    cores=None,
    seconds=None,
    memory=None,
    started=None,
    throttled=None,
    run=0,
    labels=None,
):
    """cAdvisor's series for one run of a container. Each amount is a number or one per time.

    `seconds` gives the CPU counter itself, in place of `cores`. `throttled` is a share of ten
    periods a second. A new `run` has a new container id. An empty value in `labels` drops a label.
    """
    digest = hashlib.sha256(f"{namespace}/{pod}/{name}/{run}".encode()).hexdigest()
    named = {"namespace": namespace, "pod": pod, "container": name}
    named |= KUBELET | {"id": f"/kubepods/{digest}", "name": digest} | (labels or {})
    values = {
        CPU: seconds if cores is None else counter(times, cores),
        MEMORY: memory,
        START_TIME: None if started is None else np.asarray(started) // SECOND,
        PERIODS: None if throttled is None else counter(times, 10).round(),
        THROTTLED: None if throttled is None else counter(times, 10 * throttled).round(),
    }
    return [_series(metric, named, times, v) for metric, v in values.items() if v is not None]


def owners(namespace, pod, times, workload, *, uid=None, labels=None):
    """The chain from a pod to `workload`, which is KIND/NAME.

    A ReplicaSet or Job is named as the pod, less its last part. `once` merges what pods share.
    """
    kind, name = workload.split("/")
    base = {"namespace": namespace, "owner_is_controller": "true"} | STATE_METRICS | (labels or {})
    own, top = {"pod": pod, "uid": uid or f"uid-{pod}"}, {"owner_kind": kind, "owner_name": name}
    if kind not in ("Deployment", "CronJob"):
        return [_series("kube_pod_owner", base | own | top, times, 1)]
    middle, label = ("ReplicaSet", "replicaset") if kind == "Deployment" else ("Job", "job_name")
    parent = pod.rpartition("-")[0]
    direct = {"owner_kind": middle, "owner_name": parent}
    return [
        _series("kube_pod_owner", base | own | direct, times, 1),
        _series(f"kube_{middle.lower()}_owner", base | {label: parent} | top, times, 1),
    ]


def restarts(namespace, pod, times, ends, *, name="app", limit=None, uid=None, labels=None):
    """A container's status. `ends` maps each restart's time to its reason, like OOMKilled."""
    base = {"namespace": namespace, "pod": pod, "container": name, "uid": uid or f"uid-{pod}"}
    base |= STATE_METRICS | (labels or {})
    counts = np.searchsorted(sorted(ends), times, "right")
    latest = np.array(["", *(ends[time] for time in sorted(ends))])[counts]
    series = [_series("kube_pod_container_status_restarts_total", base, times, counts)]
    for reason in set(ends.values()):
        metric = "kube_pod_container_status_last_terminated_reason"
        series.append(_series(metric, base | {"reason": reason}, times[latest == reason], 1))
    if limit:
        amount = base | {"resource": "memory", "unit": "byte"}
        series.append(_series("kube_pod_container_resource_limits", amount, times, limit))
    return series


def state(metric, namespace, times, values, **labels):
    """Any other series of kube-state-metrics. One of a pod also gets the pod's uid."""
    uid = {"uid": f"uid-{labels['pod']}"} if "pod" in labels else {}
    return [_series(metric, {"namespace": namespace} | STATE_METRICS | uid | labels, times, values)]


def cgroup(metric, namespace, pod, times, values, *, name="app"):
    """Any other series of cAdvisor, for a container's first run."""
    [(_, labels, _, _)] = container(namespace, pod, times, name=name, memory=0)
    return [_series(metric, labels, times, values)]


def ended(series, at):
    """With the staleness marker that Prometheus writes when a series leaves a scrape."""
    return [
        (metric, labels, np.append(times, at), np.concatenate([values, STALE]))
        for metric, labels, times, values in series
    ]


def once(series):
    """Joins series that have the same labels. Where times repeat, the first value counts."""
    parts = {}
    for metric, labels, *columns in series:
        parts.setdefault((metric, frozenset(labels.items())), []).append(columns)
    joined = []
    for (metric, labels), columns in parts.items():
        times, values = map(np.concatenate, zip(*columns, strict=True))
        times, first = np.unique(times, return_index=True)
        joined.append((metric, dict(labels), times, values[first]))
    return joined


def manifest(namespace, workload, *, containers=("app",), resources=None):
    """A Deployment, StatefulSet or DaemonSet, given as KIND/NAME, for `api_server.create`."""
    kind, name = workload.split("/")
    listed = [{"name": each, "image": "app", "resources": resources or {}} for each in containers]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": listed}}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def _series(metric, labels, times, values):
    labels = {label: text for label, text in labels.items() if text}
    return metric, labels, np.asarray(times), np.full(len(times), values, np.float64)
