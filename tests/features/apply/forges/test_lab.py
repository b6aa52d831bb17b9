"""A real Helm release, from its usage through a pull request on a real Gitea to its new pods."""

import json
import os
import subprocess
import urllib.parse
from pathlib import Path

import pytest

from tests.lab.kubelab.common import Client, wait_for
from tests.support.lab_prometheus import IMAGE
from tests.support.servers import require_program
from trimtab.base.resources import MI, parse_amount

SPACE = "released"
HELD = 48 * MI
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-cache
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: {{ .Values.image }}
          command: [sh, -c, "dd if=/dev/zero bs={{ .Values.cache.size }} count=1 | sleep inf"]
          resources: {{- toYaml .Values.cache.budget | nindent 12 }}
"""
# The chart calls its resources `budget`, and the user's values do not set the memory request yet.
DEFAULTS = f"""\
image: {IMAGE}
replicas: 1
cache:
  size: 8M
  budget:
    requests: {{cpu: 50m, memory: 400Mi}}
"""
VALUES = """\
# Production
replicas: 2
cache:
  size: 48M
  budget:
    requests:
      cpu: 200m # a guess
"""
FILES = {
    "chart/Chart.yaml": "apiVersion: v2\nname: cache\nversion: 1.0.0\n",
    "chart/values.yaml": DEFAULTS,
    "chart/templates/deployment.yaml": DEPLOYMENT,
    "production.yaml": VALUES,
}


@pytest.fixture
def namespace(lab):
    lab.kubectl("create", "namespace", SPACE)
    yield
    lab.kubectl("delete", "namespace", SPACE, "--wait=false")


def has_history(lab):
    """Both pods have four samples of their CPU and their memory."""
    for metric in ("container_cpu_usage_seconds_total", "container_memory_working_set_bytes"):
        series = f'{metric}{{namespace="{SPACE}",container="main"}}'
        query = urllib.parse.quote(f"max by (pod) (count_over_time({series}[10m])) >= 4")
        if len(Client(lab.prometheus).json(f"/api/v1/query?query={query}")["data"]["result"]) < 2:
            return False
    return True


def requests_in_force(lab):
    """Gives the requests that the kubelets report for the pods."""
    pods = json.loads(lab.kubectl("get", "pods", "-n", SPACE, "-o", "json"))["items"]
    staying = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    amounts = (pod["status"]["containerStatuses"][0]["resources"]["requests"] for pod in staying)
    return [{name: parse_amount(name, text) for name, text in each.items()} for each in amounts]


@pytest.mark.usefixtures("namespace")
def test_a_release_gets_its_advised_size_by_a_merged_request(
    lab, gitea, run, tmp_path, monkeypatch
):
    helm, remote = require_program("helm"), gitea.new_repository()
    clone = remote.clone(tmp_path / "deploy")
    clone.push(FILES)
    monkeypatch.chdir(clone.folder)
    monkeypatch.setenv("PATH", str(Path(helm).parent), prepend=os.pathsep)
    monkeypatch.setenv("KUBECONFIG", str(lab.kubeconfig))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GITEA_TOKEN", gitea.token)
    usage = ["-n", SPACE, "--prometheus", lab.prometheus, "--history=10m", "--min-history=20s"]
    propose = ["--files=.", "--values=production.yaml", "--pull-request", "--forge=gitea"]

    def upgrade():
        release = ["shop", "./chart", "-n", SPACE, "-f", "production.yaml"]
        subprocess.run([helm, "upgrade", "--install", *release], check=True, timeout=120)
        lab.kubectl("rollout", "status", "deploy/shop-cache", "-n", SPACE, "--timeout=120s")

    def trimtab(*words):
        done = run(*words)
        assert done.status == 0, done.out + done.err
        return done

    upgrade()
    assert requests_in_force(lab) == [{"cpu": 0.2, "memory": 400 * MI}] * 2
    wait_for("the pods' history", lambda: has_history(lab), 240, 2)
    advice = trimtab("recommend", *usage, "--no-cache", "-o", "json")
    (row,) = advice.report["containers"]
    advised = row["recommended"]["requests"]
    assert advised["cpu"] < 0.2 and HELD < advised["memory"] < 400 * MI

    (saved := tmp_path / "report.json").write_text(advice.out)
    opened = trimtab("apply", "--report", saved, *propose, "--yes")
    (request,) = remote.requests()
    assert request["html_url"] in opened.out and "shop-cache" in request["body"]
    assert clone.git("status", "--porcelain") == ""

    before = clone.git("rev-parse", "HEAD")
    remote.merge(request["number"], delete_branch=True)
    clone.pull("main")
    assert clone.git("diff", "--name-only", before) == "production.yaml"
    values = (clone.folder / "production.yaml").read_text()
    assert values.startswith("# Production\n") and "# a guess\n" in values
    upgrade()
    assert requests_in_force(lab) == [pytest.approx(advised)] * 2

    trimtab("apply", *usage, "--no-cache", *propose, "--yes")
    assert [each["merged"] for each in remote.requests()] == [True]
    assert [each["name"] for each in remote.call("GET", "/branches")] == ["main"]
