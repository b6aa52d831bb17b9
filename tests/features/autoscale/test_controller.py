"""The prediction against the real kube-controller-manager."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.cluster.snapshot.objects import install_crd
from tests.features.autoscale.scenarios import WAYS, Scenario
from tests.features.autoscale.stage import APP, Stage, part, resource, supplied
from trimtab.base.quantity import Quantity
from trimtab.k8s.wire import autoscalers
from trimtab.sizing.hpa.controller import ScaleLimiter
from trimtab.sizing.hpa.metrics import HpaFlags

pytestmark = pytest.mark.lab

SEEDS = range(200)
# Each branch shows in the explanation, so these prove that the scenarios reach them all.
BRANCHES = (
    *("within the tolerance", "which asks for", "once the pods below", "no change once"),
    *("unready, and counted as idle", "unready, and left out", "being deleted, and left out"),
    *("metrics, and counted as idle", "at their whole request", "counted at the target"),
    *("no pod matches", "no ready pod has metrics", "has no CPU request", "no pod-level CPU"),
    *("request nothing", "its API answers 404", "CPU of container", "Memory is", "Metric "),
    *("has no replicas", "goes straight to", "no valid selector", "neither acts"),
    *("The largest proposal", "never scales down while", "With no metric to go by"),
    *("scales up only once", "scales down only once", "at most double", "is disabled"),
    *("scaleUp allows only", "scaleDown allows only", "maxReplicas is", "minReplicas is"),
    "no pod has a container",
)


def stage_rarities(stage):
    stage.serving("noise", *[560] * 25)  # 56 / 50 * 25 is a hair over 28
    stage.hpa("noise", resource("cpu", 50))
    stage.serving("example", 900, 900, 900, None)
    stage.hpa("example", resource("cpu", 50))
    stage.serving("edge", 550, 550)
    stage.hpa("edge", resource("cpu", 50))
    stage.serving("blind", None, None)
    stage.hpa("blind", resource("cpu", 50))
    stage.serving("typo", 900)
    stage.hpa("typo", resource("cpu", 50, "ap"))
    stage.serving("rolling", 900, 900, containers=[APP, part("mesh", cpu="1")])
    stage.pod("rolling", "rolling-old")  # without the container that is measured
    stage.uses("rolling", "rolling-old", {"app": {"cpu": "1"}})
    stage.hpa("rolling", resource("cpu", 70, "mesh"))
    stage.serving("twin-a", 500, 500)
    stage.deployment("twin-b", 2, app="twin-a")
    for name in ("twin-a", "twin-b"):
        stage.hpa(name, resource("cpu", 50))
    stage.hpa("orphan", resource("cpu", 50))
    paths = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    versions = [version | {"subresources": {"scale": paths}}]
    install_crd(stage.plane, "example.com/v1", "Herd", versions=versions)
    stage.add("example.com/v1", "Herd", "herd", {"replicas": 3})
    stage.hpa("herd", resource("cpu", 50), scales={"apiVersion": "example.com/v1", "kind": "Herd"})
    # Its value over the replicas is a division by zero.
    stage.external("idle", {}, "0")
    stage.deployment("idle", 2)
    stage.hpa("idle", supplied("External", "idle", "10"))
    # Before Kubernetes 1.36, this HPA wakes a workload that was scaled to zero by hand.
    stage.external("backlog", {}, "30")
    stage.deployment("asleep", 0)
    stage.hpa("asleep", supplied("External", "backlog", "10"), minReplicas=0)


def conditions(status):
    return {each["type"]: each for each in status.get("conditions", ())}


def first_passes(stage, names):
    """Each HPA's status after the controller's first pass. Twins are known only at the second."""
    found = {}
    since = stage.plane.send("GET", stage.hpas)["metadata"]["resourceVersion"]
    query = {"watch": "1", "resourceVersion": since, "timeoutSeconds": 180}
    watch = stage.plane.client.stream("GET", stage.hpas, params=query, timeout=180)
    with watch as events, stage.plane.controller("2s", "0s"):
        for line in events.iter_lines():
            hpa = json.loads(line)["object"]
            name, status = hpa["metadata"]["name"], hpa["status"]
            if not name.startswith("twin") or "Ambiguous" in json.dumps(status):
                found.setdefault(name, status)
            if found.keys() == names:
                return found
    raise AssertionError(f"no decision for {names - found.keys()}")


def reported_value(status):
    current = autoscalers.source_of(status).current
    text = current.average_value or current.value
    if current.average_utilization is not None or not text:
        return current.average_utilization
    return Quantity.parse(text).milli_value / 1000


def disagreements(entry, status):
    by_type = conditions(status)
    failed = any(
        each["status"] == "False" for key, each in by_type.items() if key != "ScalingLimited"
    )
    codes = {note.code for note in entry.findings}
    # A pass that fails leaves desiredReplicas as it was, which here is unset.
    theirs = status.get("desiredReplicas") or (entry.current_replicas if failed else 0)
    if entry.desired_replicas != theirs:
        yield f"replicas: {entry.desired_replicas}, not {theirs}"
    if failed and not codes & {"cannot-compute", "disabled"}:
        yield "no failure was foreseen"
    words = " ".join(entry.explanation)
    signs = {
        "TooManyReplicas": "maxReplicas is",
        "TooFewReplicas": "minReplicas is",
        "ScaleUpLimit": "double" if "double" in words else "behavior.scaleUp",
        "ScaleDownLimit": "behavior.scaleDown",
        "AmbiguousSelector": "neither acts",
        "InvalidSelector": "no valid selector",
    }
    reasons = {each["reason"] for each in by_type.values()}
    yield from (reason for reason, sign in signs.items() if (reason in reasons) != (sign in words))
    for metric, reported in zip(entry.metrics, status.get("currentMetrics") or (), strict=False):
        value = reported_value(reported)
        # An average over no replicas is a division by zero, which the status shows as noise.
        if metric.value != value and abs(value or 0) < 1e15:
            yield f"{metric.name}: {metric.value}, not {value}"


def test_the_prediction_is_the_controllers_decision(plane):
    stage = Stage(plane)
    with ThreadPoolExecutor(8) as pool:
        staged = pool.map(lambda seed: Scenario(seed).stage(stage, f"seed-{seed}"), SEEDS)
        stage_rarities(stage)
        list(staged)
    entries = {each.name: each for each in stage.report(hpa_downscale_window="0").autoscalers}
    try:
        statuses = first_passes(stage, entries.keys())
    finally:
        stage.clear_hpas()

    wrong = {
        name: (found, entry.explanation, statuses[name])
        for name, entry in entries.items()
        if (found := list(disagreements(entry, statuses[name])))
    }
    assert not wrong
    assert len(entries) > len(SEEDS)
    assert (entries["noise"].desired_replicas, entries["example"].desired_replicas) == (29, 6)
    words = " ".join(line for entry in entries.values() for line in entry.explanation)
    assert not [branch for branch in BRANCHES if branch not in words]
    assert min(Counter(e.state for e in entries.values())[s] for s in ("scaling", "holding")) > 30
    decided = {(m.type, m.target_type) for e in entries.values() for m in e.metrics if m.replicas}
    assert len(decided) == 9


BEAT, PASSES, PACED = 2, 9, 16  # seconds between passes; windows and periods fall between beats
WINDOW = 5


class Script:
    """Lets the controller have one HPA's metric once a beat, and notes what it did with it."""

    def __init__(self, stage, seed):
        self.stage, self.name, random = stage, f"paced-{seed}", Scenario(seed)
        self.recommendations = [
            random.choice([1, 3, 6, 10, 25, 50]) for _ in range(PASSES // 3 + 1)
        ]
        self.recommendations = [
            recommended + random.randrange(3)
            for recommended in self.recommendations
            for _ in range(3)
        ]
        self.times, self.replicas, self.done = [], [], threading.Event()
        # With no replicas in the status, the proposal is the metric's value itself.
        stage.deployment(self.name, 10)
        rules = {way: random.rules([0, 0, 3, 5], [1, 3, 7]) for way in WAYS}
        if seed % 4 == 1:
            del rules["scaleDown"]["stabilizationWindowSeconds"]
        more = {"behavior": rules} if seed % 4 else {}
        metric = supplied("External", self.name, "1")
        hpa = stage.hpa(self.name, metric, minReplicas=5, maxReplicas=40, **more)
        self.autoscaler = autoscalers.autoscaler(msgspec.convert(hpa, autoscalers.Hpa))

    def before_answer(self):
        if self.done.is_set():
            return
        self.replicas.append(self.stage.replicas(self.name))
        if len(self.times) == PASSES:
            self.done.set()
            return
        if self.times:
            time.sleep(max(0, self.times[-1] + BEAT - time.monotonic()))
        self.stage.series("external.metrics.k8s.io", self.name).clear()
        self.stage.external(self.name, {}, str(self.recommendations[len(self.times)]))
        self.times.append(time.monotonic())

    def predictions(self):
        limiter = ScaleLimiter(self.autoscaler, HpaFlags(downscale_window=WINDOW * 1000))
        current, times = self.replicas[0], [round(each * 1000) for each in self.times]
        limiter.record_recommendation(times[0] - 1, current)
        for now, recommended in zip(times, self.recommendations, strict=False):
            limited = limiter.limit(now, current, recommended)
            limiter.record_scale_event(now, limited.replicas - current)
            current = limited.replicas
            yield recommended, limited


def test_windows_and_policies_pace_it_as_they_do_the_controller(plane, monkeypatch):
    stage = Stage(plane)
    scripts = {f"{stage.name}/{s.name}": s for s in (Script(stage, n) for n in range(PACED))}
    monkeypatch.setattr(
        plane.adapter,
        "before_answer",
        lambda path, _: path in scripts and scripts[path].before_answer(),
    )
    try:
        with plane.controller("500ms", f"{WINDOW}s"):
            assert all(script.done.wait(120) for script in scripts.values())
    finally:
        stage.clear_hpas()

    seen = set()
    for script in scripts.values():
        predicted = list(script.predictions())
        assert [limited.replicas for _, limited in predicted] == script.replicas[1:], (
            script.autoscaler
        )
        seen |= {limited.limit for _, limited in predicted}
        seen |= {
            "held up" for recommended, limited in predicted if limited.stabilized > recommended
        }
        seen |= {
            "held down" for recommended, limited in predicted if limited.stabilized < recommended
        }
    assert seen >= {"ScaleUpLimit", "ScaleDownLimit", "TooManyReplicas", "TooFewReplicas"}
    assert seen >= {"held up", "held down"}
