"""Patch directives and targets mean what they mean to Kustomize, which is the judge."""

import pytest
import yaml

from tests.features.apply.gitops.folders import (
    NOW,
    Folder,
    container,
    deployment,
    patch,
    resized,
)
from tests.features.apply.gitops.test_kustomize import BASE, SMALL_BASE, TARGET, inline, overlay
from tests.features.recommend.output.samples import row

ENV = "env: [{name: A, value: b}]\n"
REPLACING = container("$patch: replace\n" + NOW)
FOR_ALL = "  target: {kind: Deployment}\n"
WEB = {"base/api.yaml": f"{deployment()}---\n{deployment(name='web')}"}
PREFIXED = {"base/kustomization.yaml": "namePrefix: a\nresources: [api.yaml]\n"}
LAYOUTS = {
    "a placeholder name": BASE | WEB | overlay(inline(patch(container(ENV), name="x")) + FOR_ALL),
    "a placeholder kind and namespace": BASE
    | WEB
    | overlay(inline(patch(container(ENV), kind="A", version="v9", namespace="x")) + FOR_ALL),
    "a name from the base's prefix": BASE
    | PREFIXED
    | {"base/api.yaml": deployment(name="pi")}
    | overlay(),
    "replace on a container": BASE | overlay(inline(deployment(REPLACING))),
    "replace on a container, with no sizes": BASE
    | overlay(inline(deployment(container("$patch: replace\n")))),
    "replace on the object": BASE | overlay(inline(deployment() + "$patch: replace\n")),
    "replace on the list": SMALL_BASE
    | overlay(inline(deployment(container(), "- $patch: replace\n"))),
    "replace on the resources": SMALL_BASE
    | overlay(inline(patch(container(NOW + "  $patch: replace\n")))),
    "a container twice": SMALL_BASE
    | overlay(inline(patch(container(), container(NOW.replace("1000m", "7m"))))),
    "an index from the end": BASE
    | {"base/api.yaml": deployment(container(""), container("", "side"))}
    | overlay(
        inline(
            "- op: add\n  path: /spec/template/spec/containers/-2/resources\n"
            "  value: {requests: {cpu: 1000m, memory: 1Gi}}\n"
        )
        + TARGET
    ),
    "a new kind": BASE
    | {"base/api.yaml": deployment(kind="StatefulSet")}
    | overlay(
        inline("- {op: replace, path: /kind, value: Deployment}\n") + "  target: {name: api}"
    ),
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_the_edit_changes_what_kustomize_builds(tmp_path, kustomize, files):
    old, new = (Folder(tmp_path / name).write(files) for name in ("old", "new"))
    new.apply(row(), at="prod")
    before, after = kustomize([old.root / "prod", new.root / "prod"])
    assert "1000m" in before
    expected = [
        yaml.safe_load(resized(yaml.dump(each))) if each["metadata"]["name"] == "api" else each
        for each in yaml.safe_load_all(before)
    ]
    assert list(yaml.safe_load_all(after)) == expected
