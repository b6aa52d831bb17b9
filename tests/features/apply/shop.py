"""A namespace on a real API server with no controllers, and the reports that apply reads.

Sizes are written as "CPU MEMORY [CPU-LIMIT MEMORY-LIMIT]", with - for none.
"""

import json
import os
import time
import uuid
from pathlib import Path

from tests.cluster.snapshot.objects import APPS, Space, template
from tests.features.recommend.logic.manifests import Place, requirements
from tests.features.recommend.logic.test_admission_on_a_server import sizes_of
from tests.support.builders import resources, spelled, steady
from trimtab.base.times import DAY, SECOND, Span
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output import render
from trimtab.features.recommend.workflow.recommend import from_recording
from trimtab.features.recommend.workflow.request import read_request
from trimtab.usage.samples import ContainerKey, Recording

HASH = "5d8f7c9b6"
READY = {"conditions": [{"type": "Ready", "status": "True"}]}
UTILIZATION = {"type": "Utilization", "averageUtilization": 50}


def app(size="1 1Gi", name="app", **more):
    return {"name": name, "image": "none", "resources": requirements(resources(size)), **more}


def url(item):
    metadata, version = item["metadata"], item["apiVersion"]
    root = f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{metadata['namespace']}"
    return f"{root}/{item['kind'].lower()}s/{metadata['name']}"


def said(done):
    """Its output, however it was wrapped."""
    return " ".join(done.out.split())


def edited(report, sizes):
    """As a person would. `sizes` are by workload, or by workload/container."""
    for row in report["containers"]:
        name = row["workload"]
        if size := sizes.get(f"{name}/{row['container']}") or sizes.get(name):
            given, none = requirements(resources(size)), {"cpu": None, "memory": None}
            row["recommended"] = {side: none | given.get(side, {}) for side in row["current"]}
    return report


class Shop(Space):
    def __init__(self, api, run, folder):
        super().__init__(api, f"apply-{uuid.uuid4().hex[:8]}")
        self.run, self.file, self.server = run, folder / f"{self.name}.json", api

    create, limit_range, quota = Place.create, Place.limit_range, Place.quota

    def snapshot(self):
        self.seen = super().snapshot(Path(os.environ["KUBECONFIG"]))
        return self.seen

    def get(self, item):
        return self.api._api.send("GET", url(item))

    def delete(self, item):
        self.api._api.send("DELETE", f"{url(item)}?gracePeriodSeconds=0")

    def status(self, item, status):
        return self.api.patch(f"{url(item)}/status", {"status": status})

    def deploy(self, *containers, name="web", replicas=1, spec=None, pod=None, **metadata):
        """A Deployment whose pods are ready, and whose rollout has finished. Gives it and them."""
        containers = [app(each) if isinstance(each, str) else each for each in containers]
        pods = template(*containers or [app()], labels={"app": name}, **pod or {})
        own = {"selector": {"matchLabels": {"app": name}}, "replicas": replicas}
        deployment = self.controller("Deployment", name, None, pods, own | (spec or {}), **metadata)
        self.controller("ReplicaSet", f"{name}-{HASH}", deployment, pods, own)
        self.settle(deployment)
        return deployment, *(self.spawn(deployment, f"old{n}") for n in range(replicas))

    def spawn(self, deployment, suffix, status=READY):
        """A pod of its present template."""
        name, pods = deployment["metadata"]["name"], self.get(deployment)["spec"]["template"]
        owner = {"apiVersion": APPS, "kind": "ReplicaSet", "metadata": {"name": f"{name}-{HASH}"}}
        labels = pods["metadata"]["labels"] | {"pod-template-hash": HASH}
        pod = f"{name}-{HASH}-{suffix}"
        return self.pod(pod, owner, spec=pods["spec"], status=status, labels=labels)

    def settle(self, deployment):
        live = self.get(deployment)
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")
        status = dict.fromkeys(counts, live["spec"]["replicas"])
        self.status(live, status | {"observedGeneration": live["metadata"]["generation"]})

    def hpa(self, name="web", resource="cpu", target=UTILIZATION, container=None, **metadata):
        metric = {"type": "Resource", "resource": {"name": resource, "target": target}}
        if container:
            source = metric["resource"] | {"container": container}
            metric = {"type": "ContainerResource", "containerResource": source}
        scaled = {"apiVersion": APPS, "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": scaled, "maxReplicas": 5, "metrics": [metric]}
        return self.add("autoscaling/v2", "HorizontalPodAutoscaler", name, spec, **metadata)

    def sizes(self, item):
        """Of a pod or a template, init containers first."""
        spec = self.get(item)["spec"]
        spec = spec.get("jobTemplate", {"spec": spec})["spec"]
        return ", ".join(map(spelled, sizes_of(spec.get("template", {"spec": spec}))))

    def recommend(self, used=None, **options):
        """Saves the report for two days of steady use, which is by workload or by container."""
        snapshot, end = self.snapshot(), (int(time.time()) + 1) * SECOND
        usage = {
            ContainerKey(workload.key, each.name): [steady(amounts, end=end)]
            for workload in snapshot.namespaces[0].workloads
            for each in workload.spec.containers
            if (amounts := (used or {}).get(each.name) or (used or {}).get(workload.name))
        }
        recording = Recording(snapshot, {self.name: usage}, Span(end - 2 * DAY, end + 1))
        cluster = Cluster(source="prometheus", name="test", uid=snapshot.uid)
        options = {"min_history": "1d"} | options  # so that two days allow the full cut
        return self.save(
            from_recording(recording, cluster, read_request(RecommendOptions(options)))
        )

    def save(self, report):
        self.file.write_text(render(report, "json"))
        return report

    def want(self, sizes):
        """Saves a report that has been edited to these sizes; one alone is for `web`."""
        self.recommend()
        self.edit(lambda report: edited(report, {"web": sizes} if type(sizes) is str else sizes))

    def edit(self, change):
        report = json.loads(self.file.read_text())
        change(report)
        self.file.write_text(json.dumps(report))

    def apply(self, *words, observe="0", yes=True):
        words += ("--yes",) * yes
        done = self.run("apply", "--report", self.file, "--observe", observe, *words)
        assert "Traceback" not in done.err, done.err
        return done

    def roll(self, *words, **more):
        return self.apply("--mode", "rollout", *words, **more)

    def undo(self):
        return self.run("undo", "-n", self.name, "--yes")
