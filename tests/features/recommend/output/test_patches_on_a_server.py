"""What `-o patch` and `-o crane` print, given to a real API server as a user would."""

import contextlib
import copy
import json
import shlex
import uuid

import pytest
import yaml

from tests.features.recommend.output.samples import report, row
from trimtab.features.recommend.logic.patches import plan_patch
from trimtab.features.recommend.model.report import Cluster
from trimtab.features.recommend.output import render

INIT, MAIN = ["z-setup", "y", "1e3"], ["web", "app", "log"]
ROLLOUT = "argoproj.io/v1alpha1"
BEFORE = {"requests": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"}}
AFTER = {"requests": {"cpu": "250m", "memory": "300Mi", "ephemeral-storage": "1Gi"}}


class Workload:
    """Three init containers, one of them a sidecar, and three containers."""

    def __init__(self, server, kind="Deployment", resources=BEFORE):
        self.server, self.kind, self.name = server, kind, f"w-{uuid.uuid4().hex[:8]}"
        self.version = {"CronJob": "batch/v1", "Rollout": ROLLOUT}.get(kind, "apps/v1")
        given = {} if resources is None else {"resources": resources}
        init, main = ([{"name": n, "image": "i", **given} for n in names] for names in (INIT, MAIN))
        init[1]["restartPolicy"] = "Always"
        pod = {"initContainers": init, "containers": main}
        template = {"metadata": {"labels": {"app": "a"}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
        if kind == "CronJob":
            pod["restartPolicy"] = "Never"
            spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
        metadata = {"name": self.name, "namespace": "default"}
        self.manifest = {"apiVersion": self.version, "kind": kind, "metadata": metadata}
        self.manifest["spec"] = spec
        server.apply(self.manifest)
        self.original = self.pod()

    def pod(self):
        text = self.server.kubectl("get", self.kind, self.name, "-n", "default", "-o", "json")
        spec = json.loads(text)["spec"]
        return spec.get("jobTemplate", {}).get("spec", spec)["template"]["spec"]

    def rows(self, changed, now="1 1Gi", then="250m 300Mi"):
        """In reverse, since a report's order is not the template's."""
        fields = {"namespace": "default", "kind": self.kind, "api_version": self.version}
        roles = ["init", "sidecar", "init", "main", "main", "main"]
        return [
            row(self.name, now, then if name in changed else now, container=name, **fields,
                role=roles[position], position=position)
            for position, name in enumerate(INIT + MAIN)
        ][::-1]  # fmt: skip

    def expected(self, changed, resources=AFTER):
        pod = copy.deepcopy(self.original)
        for container in pod["initContainers"] + pod["containers"]:
            if container["name"] in changed:
                container["resources"] = resources
        return pod

    def patch(self, body, *options):
        self.server.kubectl("patch", self.kind, self.name, "-n", "default", *options, "-p", body)

    def run_commands(self, rows):
        context = self.server.kubectl("config", "current-context").strip()
        cluster = Cluster(source="prometheus", name=context)
        lines = render(report(*rows, cluster=cluster), "patch").splitlines()
        *preparations, last = [shlex.split(x[2:])[1:] for x in lines if x.startswith("# kubectl ")]
        for command in preparations:
            with contextlib.suppress(RuntimeError):
                self.server.kubectl(*command)
        self.server.kubectl(*last)


@pytest.fixture(scope="module")
def with_rollouts(api_server):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    name = "rollouts.argoproj.io"
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": "argoproj.io",
            "scope": "Namespaced",
            "names": {"kind": "Rollout", "plural": "rollouts"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
    api_server.apply(definition)
    api_server.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    return api_server


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("Deployment", ["y"]),
        ("Deployment", ["1e3", "log"]),
        ("StatefulSet", ["app"]),
        ("DaemonSet", ["z-setup", "1e3", "web", "log"]),
        ("CronJob", INIT + MAIN),
    ],
)
def test_the_command_changes_only_the_figures_and_its_undo_restores_them(api_server, kind, changed):
    workload = Workload(api_server, kind)
    rows = workload.rows(changed)
    workload.run_commands(rows)
    assert workload.pod() == workload.expected(changed)
    workload.patch(json.dumps(plan_patch(rows).merge(undo=True)))
    assert workload.pod() == workload.original


def test_undo_removes_a_request_that_was_not_declared(api_server):
    workload = Workload(api_server, resources={"limits": {"memory": "256Mi"}})
    rows = workload.rows(["app"], "- - - 256Mi", "50m 300Mi - 512Mi")
    workload.run_commands(rows)
    after = {"requests": {"cpu": "50m", "memory": "300Mi"}, "limits": {"memory": "512Mi"}}
    assert workload.pod() == workload.expected(["app"], after)
    workload.patch(json.dumps(plan_patch(rows).merge(undo=True)))
    assert workload.pod() == workload.original


def test_the_document_is_its_own_patch_file(api_server, tmp_path):
    workload = Workload(api_server)
    file = tmp_path / "patch.yaml"
    file.write_text(render(report(*workload.rows(["1e3", "app"])), "patch"))
    api_server.kubectl("patch", "-f", file, "--patch-file", file)
    assert workload.pod() == workload.expected(["1e3", "app"])


def test_kustomize_takes_the_whole_output_and_reorders_nothing(api_server, tmp_path):
    workloads = [Workload(api_server), Workload(api_server, "CronJob")]
    changed = ["1e3", "app"]
    rows = [each for workload in workloads for each in workload.rows(changed)]
    text = render(report(*rows, row("elsewhere", target=None)), "patch")
    (tmp_path / "patch.yaml").write_text(text)
    (tmp_path / "base.yaml").write_text("\n---\n".join(json.dumps(w.manifest) for w in workloads))
    kustomization = "resources: [base.yaml]\npatches: [{path: patch.yaml}]\n"
    (tmp_path / "kustomization.yaml").write_text(kustomization)
    api_server.kubectl("apply", "-k", tmp_path)
    assert [each.pod() for each in workloads] == [each.expected(changed) for each in workloads]


def test_cranes_two_patches_go_there_and_back(api_server):
    workload = Workload(api_server)
    status = yaml.safe_load(render(report(*workload.rows(["y", "log"])), "crane"))["status"]
    workload.patch(status["recommendedInfo"])
    assert workload.pod() == workload.expected(["y", "log"])
    workload.patch(status["currentInfo"])
    assert workload.pod() == workload.original


def test_a_custom_resource_is_patched_and_restored_by_a_json_patch(with_rollouts):
    workload = Workload(with_rollouts, "Rollout")
    rows = workload.rows(["y", "log"])
    workload.run_commands(rows)
    assert workload.pod() == workload.expected(["y", "log"])
    workload.patch(json.dumps(plan_patch(rows).operations(undo=True)), "--type=json")
    assert workload.pod() == workload.original


@pytest.mark.parametrize(
    "resources",
    [None, {}, {"limits": {"example.com/gpu": "1"}}, {"requests": {"ephemeral-storage": "1Gi"}}],
)
def test_a_custom_resource_without_requests_gets_them_and_loses_nothing(with_rollouts, resources):
    workload = Workload(with_rollouts, "Rollout", resources)
    workload.run_commands(workload.rows(["app"], now="- -"))
    kept = resources or {}
    requests = kept.get("requests", {}) | {"cpu": "250m", "memory": "300Mi"}
    assert workload.pod() == workload.expected(["app"], kept | {"requests": requests})


def test_a_json_patch_is_refused_once_the_containers_have_moved(with_rollouts):
    workload = Workload(with_rollouts, "Rollout")
    path = "/spec/template/spec/containers"
    move = {"op": "move", "from": f"{path}/2", "path": f"{path}/0"}
    workload.patch(json.dumps([move]), "--type=json")
    moved = workload.pod()
    with pytest.raises(RuntimeError, match=r"rejected|invalid"):
        workload.run_commands(workload.rows(["app"]))
    assert workload.pod() == moved
