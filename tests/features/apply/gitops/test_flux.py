"""Checks what trimtab finds in a repository that Flux deploys."""

import pytest

from tests.features.apply.gitops.flux_files import (
    OWN,
    SIZES,
    chart,
    found,
    release,
    release_patch,
    source,
    sync,
    text,
)
from tests.features.apply.gitops.folders import deployment, of
from tests.features.recommend.output.samples import row
from trimtab.features.apply.model.rendering import ChartReference


def places(folder):
    return sorted((e.destination.name, e.namespace, e.name) for e in found(folder).releases)


def test_each_cluster_gets_its_own_release_of_a_shared_base(folder):
    folder.write(
        {
            "clusters/staging/apps.yaml": sync("./apps/staging"),
            "clusters/production/apps.yaml": sync("./apps/production", targetNamespace="sales"),
            "apps/base/kustomization.yaml": text(resources=["release.yaml"]),
            "apps/base/release.yaml": release(),
            "apps/staging/kustomization.yaml": text(resources=["../base"]),
            "apps/production/kustomization.yaml": text(resources=["../base"]),
        }
    )
    assert places(folder) == [("production", "sales", "api"), ("staging", "shop", "api")]


@pytest.mark.parametrize(("path", "name"), [("clusters/prod/eu", "prod/eu"), ("k8s/edge", "edge")])
def test_the_path_of_flux_bootstrap_names_the_cluster(folder, path, name):
    folder.write(
        {
            f"{path}/flux-system/gotk-sync.yaml": sync(f"./{path}", "flux-system"),
            f"{path}/release.yaml": release(),
        }
    )
    assert places(folder) == [(name, "shop", "api")]


def test_a_folder_under_clusters_that_others_include_is_no_cluster(folder):
    folder.write(
        {
            "clusters/base/kustomization.yaml": text(resources=["apps.yaml"]),
            "clusters/base/apps.yaml": sync("./apps"),
            "clusters/prod/kustomization.yaml": text(resources=["../base"]),
            "clusters/test/kustomization.yaml": text(resources=["../base"]),
            "apps/release.yaml": release(),
        }
    )
    assert places(folder) == [("prod", "shop", "api"), ("test", "shop", "api")]


def test_two_kustomizations_of_one_name_are_in_two_clusters(folder):
    files = {f"envs/{name}/apps.yaml": sync("./apps") for name in ("prod", "test")}
    folder.write(files | {"apps/release.yaml": release()})
    assert places(folder) == [("prod", "shop", "api"), ("test", "shop", "api")]


def test_a_kubeconfig_sends_a_folder_or_a_release_to_another_cluster(folder):
    def remote(name):
        return {"kubeConfig": {"secretRef": {"name": f"{name}-kubeconfig"}}}

    folder.write(
        {
            "clusters/hub/all.yaml": sync("./apps", **remote("eu")) + release(**remote("us")),
            "apps/release.yaml": release(),
        }
    )
    assert places(folder) == [("eu", "shop", "api"), ("us", "shop", "api")]


def test_a_path_without_a_kustomization_is_searched_down_to_the_first_one(folder):
    folder.write(
        {
            "clusters/prod/apps.yaml": sync("./apps"),
            "apps/deep/er/one.yml": release("one"),
            "apps/two/kustomization.yaml": text(resources=["two.yaml"], namespace="other"),
            "apps/two/two.yaml": release("two"),
            "apps/two/unlisted.yaml": release("three"),
        }
    )
    deployed = found(folder).folders[-1].resources
    assert deployed == (f"{folder.root}/apps/deep/er/one.yml", f"{folder.root}/apps/two")


def test_a_patch_of_child_kustomizations_reaches_their_releases(folder):
    inner = {"target": {"kind": "HelmRelease"}, "patch": release_patch("_", releaseName="${APP}")}
    outer = {
        "target": {"kind": "Kustomization"},
        "patch": text(kind="Kustomization", spec={"patches": [inner]}),
    }
    folder.write(
        {
            "flux/all.yaml": sync("./apps", patches=[outer]),
            "apps/kustomization.yaml": text(resources=["ks.yaml"]),
            "apps/ks.yaml": sync("./apps/api", "api", postBuild={"substitute": {"APP": "store"}}),
            "apps/api/kustomization.yaml": text(resources=["release.yaml"]),
            "apps/api/release.yaml": release(),
        }
    )
    assert places(folder) == [("", "shop", "store")]


def test_variables_may_come_from_a_config_map_that_a_later_kustomization_deploys(folder):
    settings = {"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
    generator = {"name": "settings", "namespace": "flux-system", "literals": ["TEAM=sales"]}
    folder.write(
        {
            "clusters/prod/all.yaml": sync("./apps", postBuild=settings) + sync("./vars", "vars"),
            "vars/kustomization.yaml": text(configMapGenerator=[generator]),
            "apps/release.yaml": release(
                "${APP:=api}${UNSET}", "${TEAM}", values={"a": "$${A} $B"}
            ),
        }
    )
    assert places(folder) == [("prod", "sales", "api")]
    assert found(folder).releases[0].layers[0].values.at("a").text == "${A} $B"


def test_a_name_from_a_secret_variable_is_uncertain(folder):
    settings = {"substituteFrom": [{"kind": "Secret", "name": "settings"}]}
    folder.write(
        {
            "clusters/prod/all.yaml": sync("./apps", postBuild=settings),
            "apps/all.yaml": release("${APP}") + release(values={"host": "${HOST}"}),
        }
    )
    assert [bool(each.uncertainty) for each in found(folder).releases] == [True, False]


def test_an_artifact_is_traced_to_the_folder_that_it_copies(folder):
    copy = {"from": "@repo/apps/prod/**", "to": "@artifact/prod/"}
    generator = text(
        apiVersion="source.extensions.fluxcd.io/v1beta1",
        kind="ArtifactGenerator",
        spec={"artifacts": [{"name": "apps", "copy": [copy]}]},
    )
    folder.write(
        {
            "clusters/prod/artifacts.yaml": generator,
            "clusters/prod/apps.yaml": sync(
                "./prod", sourceRef={"kind": "ExternalArtifact", "name": "apps"}
            ),
            "apps/prod/release.yaml": release(),
        }
    )
    assert places(folder) == [("prod", "shop", "api")]


def test_kustomizations_that_deploy_each_other_are_followed_once(folder):
    folder.write({"a/ks.yaml": sync("./b", "b"), "b/ks.yaml": sync("./a", "a") + release()})
    assert places(folder) == [("", "shop", "api")]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"targetNamespace": "sales"}, ("sales", "sales-api")),
        ({"targetNamespace": "sales", "releaseName": "store"}, ("sales", "store")),
        # The example in Flux's documentation of the HelmRelease API.
        (
            {
                "targetNamespace": "a-very-lengthy-target-namespace",
                "name": "with-a-nice-object-name",
            },
            (
                "a-very-lengthy-target-namespace",
                "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3",
            ),
        ),
    ],
)
def test_a_release_is_named_as_flux_names_it(folder, spec, expected):
    assert places(folder.write({"release.yaml": release(**spec)})) == [("", *expected)]


def test_each_kind_of_source_gives_its_chart(folder):
    def spec(kind, name, chart="web"):
        return {"chart": chart, "version": "1.x", "sourceRef": {"kind": kind, "name": name}}

    documents = [
        source("HelmRepository", "index", url="https://charts.example.com"),
        source("OCIRepository", "image", url="oci://example.com/a/web", ref={"tag": "1.0.0_b"}),
        source("HelmChart", "built", **spec("HelmRepository", "index")),
        release("a", chart={"spec": spec("HelmRepository", "index")}),
        release("b", chartRef={"kind": "HelmChart", "name": "built"}),
        release("c", chartRef={"kind": "OCIRepository", "name": "image"}),
        release("d", chart={"spec": spec("Bucket", "files", "./charts/web")}),
        release("e", chart={"spec": {"chart": "charts/web", "sourceRef": OWN}}, values=SIZES),
    ]
    folder.write(chart() | {"clusters/prod/all.yaml": "".join(documents)})
    indexed = ChartReference(name="web", repository="https://charts.example.com", version="1.x")
    pushed = ChartReference(name="web", repository="oci://example.com/a", version="1.0.0+b")
    own = ChartReference(name="web", path=f"{folder.root}/charts/web")
    assert [each.chart for each in found(folder).releases] == [indexed, indexed, pushed, own, own]


def test_an_app_that_is_switched_off_does_not_make_a_second_cluster(folder):
    folder.write(
        {
            "clusters/prod/apps.yaml": sync("./apps"),
            "apps/kustomization.yaml": text(resources=["on.yaml"]),
            "apps/on.yaml": release("a"),
            "apps/off.yaml": release("b"),
        }
    )
    assert places(folder) == [("prod", "shop", "a"), ("prod", "shop", "b")]


def test_a_manifest_that_two_clusters_share_is_patched_in_the_kustomization_of_one(folder):
    files = {f"clusters/{name}/apps.yaml": sync("./apps") for name in ("prod", "qa")}
    folder.write(files | {"apps/api.yaml": deployment(namespace="shop")})
    assert list(folder.apply(row(), **of("qa"))) == ["clusters/qa/apps.yaml"]
