"""Pull requests that edit the values of a Helm release, with the real helm."""

import os
from pathlib import Path

import pytest

from tests.features.apply.gitops.folders import NOW, THEN, container, deployment
from tests.features.apply.pull_requests.conftest import git
from tests.features.recommend.output.samples import row
from tests.support.servers import require_program

TEMPLATE = deployment(
    container("resources: {{ toJson .Values.resources }}\n"), name="{{ .Release.Name }}"
)
CHART = {
    "charts/cart/Chart.yaml": "apiVersion: v2\nname: cart\nversion: 1.0.0\n",
    "charts/cart/values.yaml": "resources: {}\n",
    "charts/cart/templates/cart.yaml": TEMPLATE,
    "deploy/prod/cart.yaml": NOW,
}
APPLICATION = """\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: cart}
spec:
  destination: {server: "https://kubernetes.default.svc", namespace: shop}
  source:
    repoURL: URL
    path: charts/cart
    helm: {valueFiles: [../../deploy/prod/cart.yaml]}
"""


@pytest.mark.parametrize("deployer", ["argo", "helm"])
def test_the_values_on_the_base_branch_are_edited_once(project, monkeypatch, deployer):
    monkeypatch.setenv("PATH", str(Path(require_program("helm")).parent), prepend=os.pathsep)
    project.push(CHART)
    flags = ["--yes"]
    if deployer == "argo":
        url = git(project.checkout, "config", "remote.origin.url")
        project.push({"deploy/prod/application.yaml": APPLICATION.replace("URL", url)})
    else:
        git(project.checkout, "pull", "-q")
        flags += ["--values", project.checkout / "deploy/prod/cart.yaml"]
        flags += ["--chart", f"cart={project.checkout}/charts/cart"]
    done = project.apply(row("cart"), flags=flags)
    assert done.status == 0, done.out + done.err
    assert (project.edited(), project.proposed("cart")) == (["cart"], THEN)
    project.forge.merge(1)
    with project.unchanged():
        assert project.apply(row("cart", then="400m 300Mi"), flags=flags).status == 0
