"""Cases for the peer strategies as trimtab's own values: the golden vectors, and seeded ones."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from trimtab.base.resources import Amounts, Resources, parse_amount
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, MINUTE, SECOND, Span
from trimtab.k8s.workloads import Container, OomKill, PodSpec, Workload
from trimtab.sizing.estimates import Subject
from trimtab.usage.samples import LOOKBACK, PodUsage

CRANE_NOW = 1_700_000_040 * SECOND  # a whole minute, so the last point of crane's grid
CRANE_WINDOW = Span(CRANE_NOW + 1 - 7 * DAY, CRANE_NOW + 1)
CRANE_POD = "web-6d4cf56db6-x2k9p"


def load_vectors(name):
    return json.loads((Path(__file__).parents[1] / "vectors" / f"{name}.json").read_bytes())


def subject_for(window, *, containers=None, kills=(), **workload):
    """The first container of the Deployment shop/web."""
    containers = tuple(containers or [Container("app")])
    fields = {"namespace": "shop", "kind": "Deployment", "name": "web"} | workload
    return Subject(Workload(spec=PodSpec(containers), **fields), containers[0], window, kills)


def pod_usage(name, *, cpu=((), ()), memory=((), ()), interval=MINUTE):
    """From (times, values) of each resource. Every CPU rate spans `interval`."""
    times = np.array(cpu[0], np.int64)
    return PodUsage(
        name,
        Rates(times, np.array(cpu[1], float), np.full(len(times), interval, np.int64)),
        Readings(np.array(memory[0], np.int64), np.array(memory[1], float)),
    )


def crane_usage(container, now=CRANE_NOW):
    """One of a crane case's `containers`: a sample a minute up to `now`, so each is one point."""

    def series(values):
        return now - MINUTE * np.arange(len(values))[::-1], values

    return pod_usage(CRANE_POD, cpu=series(container["cpu"]), memory=series(container["memory"]))


def crane_container(container):
    requests = {key: parse_amount(key, text) for key, text in container["requests"].items()}
    return Container(container["name"], Resources(Amounts(**requests)))


def vpa_case(case):
    """The subject and the pods of a VPA case."""
    pods, kills = [], []
    for index, runs in enumerate(case["pods"]):
        series = {"cpu": ([], []), "memory": ([], []), "oom": ([], [])}
        for run in runs:
            times, values = series[run["kind"]]
            times += [(run["start"] + run["step"] * n) * SECOND for n in range(run["count"])]
            values += [run["value"] / (1000 if run["kind"] == "cpu" else 1)] * run["count"]
        name = f"web-{index}"
        pods.append(pod_usage(name, cpu=series["cpu"], memory=series["memory"]))
        kills += [
            OomKill(name, "", "c0", run, time, request=request)
            for run, (time, request) in enumerate(zip(*series["oom"], strict=True))
        ]
    start = 1_700_000_000 * SECOND
    containers = [Container(f"c{n}") for n in range(case["containers"])]
    window = Span(start, start + 8 * DAY)
    return subject_for(window, containers=containers, kills=tuple(kills)), pods


def estimate_of(estimator, pods, window, cuts=()):
    """Feeds the window as a reader does: with the lookback, and without empty stretches."""
    for start, end in pairwise([window.start, *sorted(set(cuts)), window.end]):
        if any(len(pod.cpu.times) or len(pod.memory.times) for pod in _cut(pods, start, end)):
            estimator.add(_cut(pods, start - LOOKBACK, end + MINUTE), Span(start, end))
    return estimator.estimate()


def _cut(pods, start, end):
    def part(series):
        inside = (series.times >= start) & (series.times < end)
        return type(series)(*(column[inside] for column in series))

    return [PodUsage(pod.pod, part(pod.cpu), part(pod.memory)) for pod in pods]


def scraped(seed, span, interval, jitter=2 * SECOND):
    """Three pods that come and go, with missed scrapes, an outage and a restart each.

    Gives their Prometheus series, and the same samples as PodUsage.
    """
    random = np.random.default_rng(seed)
    series, pods = [], []
    for index in range(3):
        start = span.start - span.start % interval + index * (span.length // 5)
        times = np.arange(start, span.end - (2 - index) * (span.length // 5), interval)
        times = (times + random.integers(0, jitter + 1, len(times)))[
            random.random(len(times)) > 0.1
        ]
        outage = random.choice(times)
        times = times[(times <= outage) | (times > outage + 9 * MINUTE)]
        memory = random.integers(2**27, 2**31, len(times)).astype(float)
        used = random.lognormal(-1, 1, len(times)) * interval / SECOND
        name, rates = f"web-{index}", []
        labels = {"namespace": "shop", "pod": name, "container": "app", "job": "kubelet"}
        series.append(("container_memory_working_set_bytes", labels, times, memory))
        for run, part in enumerate(np.array_split(np.arange(len(times)), 2)):
            counter, lengths = 5000 + np.cumsum(used[part]), np.diff(times[part])
            run_labels = labels | {"id": f"run-{run}"}
            series.append(("container_cpu_usage_seconds_total", run_labels, times[part], counter))
            rates.append((times[part][1:], np.diff(counter) / (lengths / SECOND), lengths))
        cpu = Rates(*map(np.concatenate, zip(*rates, strict=True)))
        pods.append(PodUsage(name, cpu, Readings(times, memory)))
    return series, pods


def cuts_of(window, pods):
    """Times to cut a window at: anywhere, and at or just after a sample or the end of a pod."""
    ends = [int(pod.memory.times[-1]) for pod in pods]
    samples = [int(time) for pod in pods for time in pod.memory.times]
    near = st.builds(
        int.__add__,
        st.sampled_from(ends) | st.sampled_from(samples),
        st.sampled_from([0, 1, 40 * SECOND, 2 * MINUTE]),
    )
    anywhere = st.integers(window.start, window.end - 1)
    return st.lists(anywhere | near.filter(window.holds), min_size=1, max_size=30)
