"""Runs `apply --files` with the real Helm on Flux's HelmReleases."""

import pytest

from tests.features.apply.gitops.flux_files import (
    OWN,
    SIZES,
    chart,
    config_map,
    release,
    release_patch,
    sync,
    text,
)
from tests.features.apply.gitops.folders import NOW, THEN, container, deployment, of, patch, resized
from tests.features.apply.helm_rendering.conftest import helm4, use_helm  # noqa: F401
from tests.features.recommend.output.samples import row

pytestmark = pytest.mark.usefixtures("helm4")

SECRET = {"kind": "Secret", "name": "private"}
CONFIG_MAP = {"kind": "ConfigMap", "name": "values"}


def cluster(folder, files, **spec):
    return folder.write(chart() | {"clusters/prod-eu/apps.yaml": sync("./apps", **spec)} | files)


def two_clusters(folder, staging):
    files = {"apps/base/kustomization.yaml": text(resources=["release.yaml"])}
    files["apps/base/release.yaml"] = release(values=SIZES)
    for name, change in (("staging", staging), ("prod", release_patch(interval="1h"))):
        files[f"clusters/{name}/apps.yaml"] = sync(f"./apps/{name}")
        files[f"apps/{name}/patch.yaml"] = change
        files[f"apps/{name}/kustomization.yaml"] = text(
            resources=["../base"], patches=[{"path": "patch.yaml", "target": {"name": "api"}}]
        )
    return folder.write(chart() | files)


@pytest.mark.parametrize(
    "change",
    [
        release_patch(values=SIZES),
        "- {op: add, path: /spec/values/resources, value: {requests: {cpu: 1000m, memory: 1Gi}}}\n",
    ],
    ids=["merge", "json"],
)
def test_the_patch_that_decides_a_value_is_edited(folder, change):
    changed = two_clusters(folder, change).apply(row(), **of("staging"))
    assert changed == {"apps/staging/patch.yaml": resized(change)}


def test_a_base_that_two_clusters_share_is_overridden_in_the_overlay(folder):
    changed = two_clusters(folder, release_patch(interval="5m")).apply(row(), **of("staging"))
    assert changed == {
        "apps/staging/patch.yaml": resized(release_patch(interval="5m", values=SIZES))
    }


def test_a_repository_of_two_clusters_needs_the_name_of_one(folder):
    assert "--cluster-name" in two_clusters(folder, release_patch(values=SIZES)).refusal(row())


def test_values_in_a_config_map_are_edited_in_place(folder):
    values = config_map("values", {"mine": NOW + "host: ${HOST}"})
    files = {"apps/release.yaml": release(valuesFrom=[CONFIG_MAP | {"valuesKey": "mine"}])}
    cluster(folder, files | {"apps/values.yaml": values}, postBuild={"substitute": {"HOST": "a"}})
    assert folder.apply(row()) == {"apps/values.yaml": resized(values)}


def test_the_file_of_a_config_map_generator_is_edited(folder):
    generator = {"name": "values", "files": ["values.yaml=mine.yaml"]}
    files = {
        "apps/kustomization.yaml": text(
            namespace="shop", resources=["release.yaml"], configMapGenerator=[generator]
        ),
        "apps/release.yaml": release(valuesFrom=[SECRET, CONFIG_MAP]),
        "apps/mine.yaml": NOW,
    }
    assert cluster(folder, files).apply(row()) == {"apps/mine.yaml": THEN}


def test_a_secret_that_could_override_a_config_map_is_overridden_inline(folder):
    references = [CONFIG_MAP, SECRET]
    files = {
        "apps/release.yaml": release(valuesFrom=references),
        "apps/values.yaml": config_map("values", {"values.yaml": NOW}),
    }
    expected = resized(release(valuesFrom=references, values=SIZES))
    assert cluster(folder, files).apply(row()) == {"apps/release.yaml": expected}


def test_a_target_path_overrides_inline_values(folder):
    reference = CONFIG_MAP | {"valuesKey": "cpu", "targetPath": "resources.requests.cpu"}
    values = text(
        apiVersion="v1", kind="ConfigMap", metadata={"name": "values"}, data={"cpu": "1000m"}
    )
    own = release(valuesFrom=[reference], values=SIZES).replace("1000m", "7")
    changed = cluster(folder, {"apps/release.yaml": own, "apps/cpu.yaml": values}).apply(row())
    assert changed == {"apps/cpu.yaml": resized(values), "apps/release.yaml": resized(own)}


def test_a_secret_with_a_target_path_matters_only_at_that_path(folder):
    def at(path):
        own = release(valuesFrom=[SECRET | {"targetPath": path}], values=SIZES)
        return cluster(folder, {"apps/release.yaml": own})

    assert "fills it in" in at("resources.requests.cpu").refusal(row())
    assert list(at("password").apply(row())) == ["apps/release.yaml"]


def test_one_of_the_values_files_is_edited(folder):
    files = ["./charts/web/values.yaml", "./charts/web/values-prod.yaml"]
    spec = {"chart": "./charts/web", "sourceRef": OWN, "valuesFiles": files}
    cluster(folder, {"apps/release.yaml": release(chart={"spec": spec}), files[1]: NOW})
    assert folder.apply(row()) == {"charts/web/values-prod.yaml": THEN}


def test_a_variable_is_not_overwritten(folder):
    own = release(values=SIZES).replace("1000m", "${CPU}")
    cluster(folder, {"apps/release.yaml": own}, postBuild={"substitute": {"CPU": "1000m"}})
    assert "postBuild" in folder.refusal(row())


def test_variables_are_substituted_in_plain_manifests_too(folder):
    settings = {"substitute": {"APP": "api", "CPU": "1000m"}}
    named = deployment(name="${APP}", namespace="shop")
    cluster(folder, {"apps/api.yaml": named}, postBuild=settings)
    assert folder.apply(row()) == {"apps/api.yaml": resized(named)}
    folder.write({"apps/api.yaml": named.replace("1000m", "${CPU}")})
    assert "postBuild" in folder.refusal(row())


def with_post_renderer(folder, change):
    patches = [{"target": {"kind": "Deployment"}, "patch": change}]
    own = release(values=SIZES, postRenderers=[{"kustomize": {"patches": patches}}])
    return cluster(folder, {"apps/release.yaml": own})


def test_a_post_renderer_that_leaves_the_sizes_alone_is_no_obstacle(folder):
    change = "- {op: add, path: /spec/template/spec/hostNetwork, value: true}\n"
    assert "cpu: 250m" in with_post_renderer(folder, change).apply(row())["apps/release.yaml"]


def test_values_that_a_post_renderer_overrides_are_left(folder):
    assert "patch" in with_post_renderer(folder, patch(container())).refusal(row())


def test_a_release_that_two_clusters_share_is_named_once(folder):
    files = {f"clusters/{name}/apps.yaml": sync("./apps") for name in ("prod-eu", "staging")}
    refusal = folder.write(chart() | files | {"apps/r.yaml": release(values=SIZES)}).refusal(row())
    assert "is shared with cluster staging" in refusal
    assert refusal.count("HelmRelease api") == 1
