"""Builders, and a scripted cluster for what the lab cannot play: masters, hangs and 1,001 nodes."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from tests.usage.live import fake
from trimtab.base.resources import MI
from trimtab.features.gate.logic.readings import percentiles
from trimtab.features.gate.logic.verdict import PassCriteria, judge
from trimtab.features.gate.model import GateSummary, Measured
from trimtab.features.gate.readers.files import ConstraintsFile

TRIMTAB = [sys.executable, "-m", "trimtab"]
MASTER = {"node-role.kubernetes.io/control-plane": ""}


def measured(name, cpu=0.1, memory=20 * MI, namespace="shop", kind="container"):
    pod, _, container = name.partition("/")
    figures = (percentiles([] if each is None else [each]) for each in (cpu, memory))
    return Measured(kind, namespace if kind == "container" else "", pod, container, *figures)


def written(text, name="constraints.yaml"):
    path = Path(name)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def budgets(text, nodes=1):
    return ConstraintsFile(written(text)).budgets(nodes)


def judged(*containers, constraints=None, unreached=None, **criteria):
    summary = GateSummary(containers=containers, unreached=unreached or {})
    return judge(summary, PassCriteria(budgets(constraints) if constraints else {}, **criteria))


def codes(notes):
    return [note.code for note in notes]


def names(summary, kind="container"):
    return [f"{e['pod']}/{e['container']}" for e in summary["containers"] if e["kind"] == kind]


def _usage(cores):
    time = datetime.now(UTC).isoformat()
    return {
        "cpu": {"time": time, "usageNanoCores": round(cores * 1e9)},
        "memory": {"time": time, "workingSetBytes": 20 * MI},
    }


class Cluster:
    def __init__(self, api):
        self.api, self.nodes = api, []
        api.replies[fake.NODES] = self.nodes
        for path in (
            "/api/v1/namespaces/kube-system/pods",
            "/api/v1/namespaces/shop/pods",
            fake.PODS,
        ):
            api.replies[path] = {"metadata": {"resourceVersion": "1"}, "items": []}

    def add(self, name, *containers, labels=None, spec=None, conditions=None):
        """Each container is its namespace, pod, name and cores."""

        def summary():
            pods = [
                {
                    "podRef": {"namespace": space, "name": pod},
                    "containers": [{"name": c} | _usage(u)],
                }
                for space, pod, c, u in containers
            ]
            system = [{"name": "kubelet"} | _usage(0.03)]
            return {"node": {"nodeName": name, "systemContainers": system}, "pods": pods}

        self.answer(name, summary)
        conditions = {"Ready": "True"} | (conditions or {})
        node = fake.node(name, conditions=[{"type": k, "status": v} for k, v in conditions.items()])
        node["metadata"]["labels"] = labels or {}
        self.nodes.append(node | {"spec": spec or {}})

    def answer(self, name, reply):
        self.api.replies[fake.summary_path(name)] = reply

    def probes(self, name):
        return self.api.asked.count(fake.summary_path(name))
