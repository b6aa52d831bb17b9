"""Builds a workload as objects for a real API server, and as series for a real Prometheus."""

from dataclasses import dataclass, field

import numpy as np

import trimtab
from tests.features.recommend.logic.manifests import requirements
from tests.support import history
from tests.support.builders import resources
from tests.support.history import END, MI
from trimtab.base.times import DAY, MINUTE, format_time

START = END - 14 * DAY
STEP = 2 * MINUTE


@dataclass
class App:
    """The StatefulSet `db`, alone in its namespace. Sizes are written as in support/builders.py."""

    namespace: str
    size: str
    kind: str = "StatefulSet"
    spec: dict = field(default_factory=dict)  # more of the pod's spec
    image: str = "app"
    pods: dict = field(default_factory=dict)  # by name, when each running pod started
    series: list = field(default_factory=list)

    def runs(self, pod="db-0", since=START):
        self.pods[pod] = since
        return self

    def uses(self, cores, memory, pod="db-0", *, start=START, end=END, others=None):
        """Each amount is a number, or a function of the days before END, which are negative.

        `others` has more of cAdvisor's memory metrics by name. The name "pod" is the working set
        of the pod's own cgroup. Memory is in MiB.
        """
        times = history.scrapes(start, end, STEP)

        def at_each(amount):
            return amount((times - END) / DAY) if callable(amount) else np.full(len(times), amount)

        own = history.container(
            self.namespace, pod, times, cores=at_each(cores), memory=at_each(memory) * MI
        )
        labels = own[0][1]
        for metric, amount in (others or {}).items():
            if metric == "pod":
                cgroup = labels | {"container": "", "name": "", "id": f"/kubepods/{pod}"}
                own.append((history.MEMORY, cgroup, times, at_each(amount) * MI))
            else:
                own.append((f"container_memory_{metric}", labels, times, at_each(amount) * MI))
        self.series += own + history.owners(self.namespace, pod, times, f"{self.kind}/db")
        return self

    def publish(self, api):
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        manifest = history.manifest(self.namespace, f"{self.kind}/db")
        container = {"name": "app", "image": self.image}
        spec = {"containers": [container | {"resources": requirements(resources(self.size))}]}
        manifest["spec"]["template"]["spec"] = spec = spec | self.spec
        manifest["spec"]["replicas"] = len(self.pods)
        made = api.create(manifest)
        owner = {"apiVersion": "apps/v1", "kind": self.kind, "name": "db", "controller": True}
        for name, since in self.pods.items():
            metadata = {"namespace": self.namespace, "name": name, "labels": {"app": "db"}}
            metadata["ownerReferences"] = [owner | {"uid": made["metadata"]["uid"]}]
            status = {"phase": "Running", "startTime": format_time(since)}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
            api.create(pod | {"spec": spec, "status": status})


class Cluster:
    def __init__(self, api, url):
        self.api, self.url = api, url

    def row(self, namespace, **options):
        options = {"prometheus": self.url, "at": END / 1000, "cache": False} | options
        report = trimtab.recommend(kubeconfig=self.api.kubeconfig, namespace=namespace, **options)
        assert report.complete, report.notes
        return next(row for row in report.containers if row.container == "app")


def serve(servers, api, apps):
    """Yields the Cluster that holds these Apps."""
    for app in apps:
        app.publish(api)
    with servers.prometheus_with(history.once(s for app in apps for s in app.series)) as store:
        yield Cluster(api, store.url)
