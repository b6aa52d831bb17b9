"""Oversized Deployments, and a saved report for the real `trimtab apply` to carry out."""

import json
import time

from tests.cluster.guard.cluster import READY
from tests.cluster.snapshot.objects import container, reference, template
from trimtab.base.times import format_time

HASH = "5d8f7c9b6"


def row(item):
    metadata = item["metadata"]
    now, new = ({"requests": {"cpu": cpu, "memory": 2**30}, "limits": {}} for cpu in (1.0, 0.25))
    return {
        **{"namespace": metadata["namespace"], "kind": "Deployment", "workload": metadata["name"]},
        **{"container": "app", "api_version": "apps/v1", "uid": metadata["uid"], "role": "main"},
        **{"position": 0, "status": "oversized", "replicas": 1, "coverage": 1, "notes": []},
        **{"provisional": False, "declared": now, "current": now, "recommended": new},
        **{"usage": {}, "estimate": {}},
        "target": {"api_version": "apps/v1", "kind": "Deployment", "name": metadata["name"]},
    }


def save_report(path, space, deployments):
    uid = space.api.send("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    end = format_time(round(time.time() + 1) * 1000)
    report = {
        **{"version": 1, "settings": {}, "complete": True, "notes": [], "totals": {}},
        "cluster": {"source": "prometheus", "name": "test", "uid": uid},
        "window": {"start": end, "end": end},
        "containers": [row(item) for item in deployments],
    }
    path.write_text(json.dumps(report))
    return path


def deployment(space, name, *containers):
    return space.deployment(name, template=template(*containers, labels={"app": name}))


def replica_set(space, owner):
    spec = {key: owner["spec"][key] for key in ("selector", "template")}
    name = f"{owner['metadata']['name']}-{HASH}"
    metadata = {"ownerReferences": [reference(owner)]}
    return space.create("apps/v1", "ReplicaSet", name, metadata, spec=spec)


def pod(space, owner, suffix):
    parts = owner["spec"]["template"]
    labels = parts["metadata"]["labels"] | {"pod-template-hash": HASH}
    metadata = {"labels": labels, "ownerReferences": [reference(owner)]}
    spec = {"containers": parts["spec"]["containers"], "nodeName": "one"}
    name = f"{owner['metadata']['name']}-{suffix}"
    return space.create("v1", "Pod", name, metadata, spec=spec, status=READY)


def cpu_of(spec):
    containers = spec.get("template", {"spec": spec})["spec"]["containers"]
    return containers[0]["resources"]["requests"]["cpu"]


class Shop:
    """Two steps: an HPA's conversion and a template's patch, or the resizes of two pods."""

    def __init__(self, space, run, folder, mode):
        self.space, self.run, self.mode = space, run, mode
        web = deployment(space, "web", container())
        owner = replica_set(space, web)
        pods = [pod(space, owner, suffix) for suffix in ("x2k4p", "b7n9q")]
        self.items = [space.hpa(), web] if mode == "rollout" else pods
        report = save_report(folder / "report.json", space, [web])
        self.apply = "apply", "--report", report, "--mode", mode, "--observe", "0", "--yes"

    def is_original(self):
        return self.space.specs(*self.items) == [item["spec"] for item in self.items]

    def check_finished(self):
        first, second = map(self.space.get, self.items)
        assert cpu_of(second["spec"]) == "250m" and second["metadata"]["generation"] == 2
        if self.mode == "in-place":
            assert cpu_of(first["spec"]) == "250m"
        else:
            target = first["spec"]["metrics"][0]["resource"]["target"]
            assert target == {"type": "AverageValue", "averageValue": "500m"}

    def rerun(self):
        done = self.run(*self.apply)
        assert done.status == 0, done
        self.check_finished()

    def undo_every_run(self):
        """As a user would: `undo`, and then what it says to run next."""
        earlier = ""
        while True:
            done = self.run("undo", "--yes", *earlier.split())
            assert done.status == 0, done
            if not (earlier := done.out.partition("To go further back: trimtab undo")[2]):
                break
        assert self.is_original()
