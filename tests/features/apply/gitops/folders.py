"""Manifests as text, and a folder to run `apply --files` on."""

import textwrap

from tests.features.recommend.output.samples import report
from trimtab.features.apply.workflow.file_writing import write_files
from trimtab.features.apply.workflow.files import plan_files
from trimtab.features.recommend.model.report import Cluster
from trimtab.k8s.workloads import Target
from trimtab.sizing.model import Conversion

# What `samples.row` has by default, now and as recommended.
NOW = "resources:\n  requests:\n    cpu: 1000m\n    memory: 1Gi\n"
THEN = "resources:\n  requests:\n    cpu: 250m\n    memory: 300Mi\n"


def container(resources=NOW, name="app"):
    return f"- name: {name}\n" + textwrap.indent(f"image: app\n{resources}", "  ")


def deployment(*containers, name="api", namespace="", kind="Deployment", version="apps/v1"):
    return (
        f"apiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n"
        + f"  namespace: {namespace}\n" * bool(namespace)
        + "spec:\n  template:\n    spec:\n      containers:\n"
        + textwrap.indent("".join(containers or [container()]), " " * 6)
    )


def patch(*containers, **names):
    return deployment(*containers, **names).replace("        image: app\n", "")


def resized(text):
    return text.replace("1000m", "250m").replace("1Gi", "300Mi")


def hpa(of="api"):
    return f"""\
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {of}
spec:
  scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: {of}}}
  maxReplicas: 9
  metrics:
  - type: Pods
    pods:
      metric: {{name: queue}}
      target: {{type: AverageValue, averageValue: 30}}
  - type: Resource
    resource:
      name: cpu
      target:
        type: Utilization
        averageUtilization: 60 # agreed with the database team
"""


def converted(text):
    text = text.replace("type: Utilization", "type: AverageValue")
    return text.replace("averageUtilization: 60", "averageValue: 600m")


def conversion(name="api", **fields):
    defaults = {
        "target": Target("autoscaling/v2", "HorizontalPodAutoscaler", name),
        "index": 1,
        "resource": "cpu",
        "container": None,
        "utilization": 60,
        "average_value": 0.6,
    }
    return Conversion(**defaults | fields)


def of(name, server=None):
    """The field of a report that says which cluster it is of."""
    return {"cluster": Cluster(source="prometheus", name=name, server=server)}


class Folder:
    """A Git repository, as far as trimtab looks."""

    def __init__(self, root):
        self.root = root
        (root / ".git").mkdir(parents=True)

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def contents(self):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {path.relative_to(self.root).as_posix(): path.read_bytes() for path in files}

    def plan(self, *rows, at=".", **fields):
        return plan_files(report(*rows, **fields), self.root / at)

    def apply(self, *rows, **more):
        """The files that changed. All must be carried out, so that a second run finds nothing."""
        before, plan = self.contents(), self.plan(*rows, **more)
        assert plan.complete, [each.reason for each in plan.outcomes]
        write_files(plan)
        again = self.plan(*rows, **more)
        assert (again.files, again.complete) == ((), True)
        return {
            name: content.decode(errors="surrogateescape")
            for name, content in self.contents().items()
            if content != before.get(name)
        }

    def refusal(self, *rows, **more):
        plan = self.plan(*rows, **more)
        assert (plan.files, plan.complete) == ((), False)
        return " ".join(each.reason for each in plan.outcomes)
