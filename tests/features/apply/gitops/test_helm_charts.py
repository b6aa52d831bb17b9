"""Runs `apply --files` on Kustomize's `helmCharts`, and checks it with the real Kustomize."""

import subprocess

import pytest
import yaml

from tests.features.apply.gitops.flux_files import SIZES, chart, text
from tests.features.apply.gitops.folders import NOW, container, patch, resized
from tests.features.apply.helm_rendering.conftest import use_helm  # noqa: F401
from tests.features.recommend.output.samples import row
from tests.support.servers import require_program

ENTRY = {"name": "web", "releaseName": "api", "namespace": "shop"}
INLINE, FILE = {"valuesInline": SIZES}, {"valuesFile": "file.yaml"}


@pytest.fixture
def built_requests(use_helm):  # noqa: F811
    use_helm(3)  # The Kustomize in kubectl cannot run Helm 4.

    def build(path):
        command = [require_program("kubectl"), "kustomize", "--enable-helm", path]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        containers = yaml.safe_load(done.stdout)["spec"]["template"]["spec"]["containers"]
        return containers[0]["resources"]["requests"]

    return build


@pytest.mark.parametrize(
    ("entry", "edited"),
    [
        ({}, "kustomization.yaml"),
        (FILE, "file.yaml"),
        (FILE | INLINE, "kustomization.yaml"),
        (FILE | INLINE | {"valuesMerge": "merge"}, "file.yaml"),
        (FILE | {"valuesInline": {"a": 1}, "valuesMerge": "replace"}, "kustomization.yaml"),
        (INLINE | {"additionalValuesFiles": ["file.yaml"]}, "file.yaml"),
    ],
    ids=["none", "file", "override", "merge", "replace", "additional"],
)
def test_the_values_that_kustomize_prefers_are_edited(folder, built_requests, entry, edited):
    config = text(helmGlobals={"chartHome": "vendor"}, helmCharts=[ENTRY | entry])
    folder.write(chart("vendor/web") | {"kustomization.yaml": config, "file.yaml": NOW})
    assert list(folder.apply(row())) == [edited]
    assert built_requests(folder.root) == {"cpu": "250m", "memory": "300Mi"}


def test_a_patch_on_top_of_a_renamed_chart_is_edited(folder, built_requests):
    change = patch(container(), name="pi")
    folder.write(
        chart("base/charts/web")
        | {
            "base/kustomization.yaml": text(helmCharts=[{"name": "web", "releaseName": "pi"}]),
            "prod/kustomization.yaml": text(
                resources=["../base"],
                namespace="shop",
                namePrefix="a",
                patches=[{"path": "p.yaml"}],
            ),
            "prod/p.yaml": change,
        }
    )
    assert folder.apply(row()) == {"prod/p.yaml": resized(change)}
    assert built_requests(folder.root / "prod") == {"cpu": "250m", "memory": "300Mi"}


@pytest.mark.usefixtures("built_requests")
def test_values_that_two_overlays_share_are_left(folder):
    entry = {"name": "web", "releaseName": "api"} | INLINE
    files = {
        f"{n}/kustomization.yaml": text(resources=["../base"], namespace=n) for n in ("shop", "qa")
    }
    folder.write(
        chart("base/charts/web") | files | {"base/kustomization.yaml": text(helmCharts=[entry])}
    )
    assert "shared" in folder.refusal(row())


@pytest.mark.usefixtures("built_requests")
def test_two_charts_of_one_kustomization_share_nothing(folder):
    entries = [ENTRY | INLINE, ENTRY | {"releaseName": "other"}]
    config = text(helmCharts=entries)
    folder.write(chart() | {"kustomization.yaml": config})
    assert folder.apply(row()) == {"kustomization.yaml": resized(config)}


@pytest.mark.usefixtures("built_requests")
def test_a_patch_file_that_two_overlays_share_is_left(folder):
    base = text(helmCharts=[{"name": "web", "releaseName": "api"}], patches=[{"path": "p.yaml"}])
    files = {"base/kustomization.yaml": base, "base/p.yaml": patch(container())}
    for name in ("shop", "qa"):
        files[f"{name}/kustomization.yaml"] = text(resources=["../base"], namespace=name)
    assert "shared" in folder.write(chart("base/charts/web") | files).refusal(row())
