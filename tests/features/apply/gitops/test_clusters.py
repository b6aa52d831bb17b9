"""One cluster's figures never reach another."""

import msgspec
import pytest
import yaml

from tests.features.apply.gitops.argo_apps import HERE, application, application_set
from tests.features.apply.gitops.flux_files import chart, sync
from tests.features.apply.gitops.folders import (
    conversion,
    converted,
    deployment,
    hpa,
    of,
    resized,
)
from tests.features.apply.helm_rendering.conftest import helm4, use_helm  # noqa: F401
from tests.features.recommend.output.samples import report, row
from trimtab.base.errors import InputError
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.workflow.files import plan_files

BASE = {"base/kustomization.yaml": "resources: [api.yaml]\n", "base/api.yaml": deployment()}


def overlays(*names):
    return {f"overlays/{name}/kustomization.yaml": "resources: [../../base]\n" for name in names}


FLUX = """\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: shop, namespace: flux-system}
spec:
  path: ./base
  targetNamespace: shop
  sourceRef: {kind: GitRepository, name: flux-system}
"""
PRODUCTION = {
    "argo/eu.yaml": application("prod-eu"),
    "argo/us.yaml": application("prod-us", to="server: https://us.example.com"),
}
THREE = BASE | PRODUCTION | {"clusters/staging/shop.yaml": FLUX}


@pytest.mark.parametrize(
    ("cluster", "file"),
    [
        (of("staging"), "clusters/staging/shop.yaml"),
        (of("arn:aws:eks:eu-west-1:1:cluster/prod-eu"), "argo/eu.yaml"),
        (of("gke_shop_europe-west1_prod-eu"), "argo/eu.yaml"),
        (of("work", "https://US.example.com:443/"), "argo/us.yaml"),
    ],
)
def test_a_base_that_three_clusters_share_is_patched_for_one(folder, kustomize, cluster, file):
    changed = folder.write(THREE).apply(row(), **cluster)
    assert list(changed) == [file]
    spec = yaml.safe_load(changed[file])["spec"]
    patches = spec.get("patches") or spec["source"]["kustomize"]["patches"]
    settings = yaml.dump({"resources": ["../base"], "patches": patches})
    folder.write({"real/kustomization.yaml": settings})
    (built,) = kustomize([folder.root / "real"])
    assert yaml.safe_load(built) == yaml.safe_load(resized(deployment()))


def test_two_workloads_get_one_list_of_patches(folder):
    both = {"base/api.yaml": deployment() + "---\n" + deployment(name="web")}
    changed = folder.write(BASE | PRODUCTION | both).apply(row(), row("web"))
    source = yaml.safe_load(changed["argo/eu.yaml"])["spec"]["source"]
    assert [each["target"]["name"] for each in source["kustomize"]["patches"]] == ["api", "web"]


def test_a_shared_base_stays_if_it_is_all_that_may_be_written(folder):
    refusal = folder.write(BASE | PRODUCTION).refusal(row(), at="base")
    assert "is shared with Application prod-us" in refusal
    assert "Application prod-eu" in refusal


@pytest.mark.parametrize("context", ["work", "prod", "not-prod-eu", "in-cluster"])
def test_nothing_changes_if_the_cluster_cannot_be_told(folder, context):
    refusal = folder.write(BASE | PRODUCTION).refusal(row(), **of(context))
    assert "--cluster-name: prod-eu, us.example.com" in refusal


def test_the_flag_names_the_cluster(folder):
    def plan(name):
        return plan_files(report(row()), folder.root, FileSettings(cluster_name=name))

    folder.write(BASE | PRODUCTION)
    assert [each.name for each in plan("us.example.com").files] == ["argo/us.yaml"]
    with pytest.raises(InputError, match=r"no single cluster named prod-su.*prod-eu"):
        plan("prod-su")


def test_a_folder_does_not_show_which_cluster_the_report_is_of(folder):
    apps = {f"argo/{name}.yaml": application(name, f"overlays/{name}") for name in ("a", "b")}
    folder.write(BASE | overlays("a", "b") | apps)
    assert "goes to cluster a, and the report is of b" in folder.refusal(
        row(), at="overlays/a", **of("b")
    )
    assert "--cluster-name: a, b" in folder.refusal(row(), at="overlays/a")
    changed = folder.apply(row(), at="overlays/a", **of("a"))
    assert list(changed) == ["overlays/a/kustomization.yaml"]


def flagged(folder, name):
    plan = plan_files(report(row(), **of("work")), folder.root, FileSettings(cluster_name=name))
    return [each.name for each in plan.files]


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"app.yaml": application("production")}, "production"),
        ({"app.yaml": application("shop", to="server: https://us.example.com")}, "us.example.com"),
        ({"clusters/production/shop.yaml": FLUX}, "production"),
    ],
)
def test_a_repository_s_only_cluster_takes_no_other_cluster_s_report(folder, files, name):
    staging = of("staging", "https://staging.example.com")
    assert f"--cluster-name: {name}" in folder.write(BASE | files).refusal(row(), **staging)
    assert flagged(folder, name) == ["base/api.yaml"]


@pytest.mark.parametrize(
    "files",
    [
        {"root.yaml": application("root", "argo", HERE), "argo/a.yaml": application("a", to=HERE)},
        {"flux/shop.yaml": FLUX},
        {"cluster/shop.yaml": FLUX, "cluster/flux-system/sync.yaml": sync("./cluster")},
    ],
)
def test_a_repository_that_names_no_cluster_needs_no_flag(folder, files):
    assert folder.write(BASE | files).apply(row()) == {"base/api.yaml": resized(deployment())}


@pytest.mark.usefixtures("helm4")
@pytest.mark.parametrize("source", ["base", "charts/web"])
def test_in_cluster_applications_of_one_source_are_told_apart_by_their_folders(folder, source):
    more = "" if source == "base" else "helm:\n  valuesObject:\n    team: shop\n"
    app = application("api", source, HERE, more)
    folder.write(BASE if source == "base" else chart())
    folder.write({f"apps/{name}/api.yaml": app for name in ("prod", "staging")})
    for at in (".", "apps/prod"):
        assert "--cluster-name: prod, staging" in folder.refusal(row(), at=at, **of("work"))
    assert "--cluster-name" in folder.refusal(row(), at="apps/prod", **of("staging"))
    assert flagged(folder, "prod") == ["apps/prod/api.yaml"]
    assert list(folder.apply(row(), **of("staging"))) == ["apps/staging/api.yaml"]


@pytest.mark.parametrize(("at", "edited"), [(".", ["clusters/staging/shop.yaml"]), ("base", [])])
def test_the_command_keeps_staging_s_figures_out_of_production_s_base(
    folder, run, tmp_path, at, edited
):
    large = deployment().replace("1000m", "2").replace("1Gi", "4Gi")
    before = folder.write(THREE | {"base/api.yaml": large}).contents()
    saved = tmp_path / "staging.json"
    staging = report(row("api", "2 4Gi", "20m 100Mi"), **of("staging"))
    saved.write_bytes(msgspec.json.encode(staging))
    result = run("apply", "--report", saved, "--files", folder.root / at, "--yes")
    after = folder.contents()
    assert [name for name in after if after[name] != before.get(name)] == edited, result
    assert all(b"20m" in after[name] and b"100Mi" in after[name] for name in edited)
    assert (result.status == 0) == bool(edited)
    assert edited or "is shared with" in result.out + result.err


def test_plain_manifests_of_two_clusters_stay(folder):
    apps = {f"argo/{name}.yaml": application(name, "plain") for name in ("prod-eu", "staging")}
    folder.write({"plain/api.yaml": deployment()} | apps)
    assert "is shared with Application staging" in folder.refusal(row())


def test_a_file_with_its_ending_in_capitals_is_not_one_that_argo_cd_deploys(folder):
    files = {"plain/api.yaml": deployment(), "plain/OLD.YAML": deployment()}
    folder.write(files | {"argo/app.yaml": application("prod-eu", "plain")})
    assert folder.apply(row()) == {"plain/api.yaml": resized(deployment())}


def test_each_cluster_s_plain_manifests_are_its_own(folder):
    for name in ("prod-eu", "staging"):
        more = "directory: {recurse: true, exclude: '{old/*,none}'}\n"
        folder.write({f"argo/{name}.yaml": application(name, name, more=more)})
        folder.write({f"{name}/api.yaml": deployment(), f"{name}/scale/hpa.yaml": hpa()})
    folder.write({"prod-eu/old/api.yaml": deployment()})
    assert folder.apply(row(conversions=(conversion(),))) == {
        "prod-eu/api.yaml": resized(deployment()),
        "prod-eu/scale/hpa.yaml": converted(hpa()),
    }


@pytest.mark.parametrize("place", ["clusters/{}/shop.yaml", "argo/{}.yaml"])
def test_clusters_that_each_run_their_own_argo_cd(folder, place):
    apps = {place.format(name): application("shop", to=HERE) for name in ("prod-eu", "staging")}
    folder.write(BASE | apps)
    assert folder.refusal(row(), **of("work"))
    assert list(folder.apply(row())) == [place.format("prod-eu")]


def test_an_application_that_two_roots_deploy_is_shared(folder):
    roots = {f"clusters/{n}/root.yaml": application("root", "argo", HERE) for n in ("prod-eu", "b")}
    folder.write(BASE | roots | {"argo/shop.yaml": application("shop", to=HERE)})
    assert "is shared with" in folder.refusal(row())


def test_an_application_s_prefix_replaces_that_of_the_kustomization(folder):
    more = "kustomize: {namePrefix: eu-}\n"
    own = {"base/kustomization.yaml": "namePrefix: x-\nresources: [api.yaml]\n"}
    folder.write(BASE | own | {"app.yaml": application("prod-eu", more=more)})
    assert list(folder.apply(row("eu-api"))) == ["base/api.yaml"]


def test_the_clusters_of_a_live_generator_are_unknown(folder):
    folder.write(BASE | {"set.yaml": application_set("clusters: {}", "base")})
    assert "a path or a values file of its own" in folder.refusal(row())


def test_a_path_for_each_cluster_settles_a_live_generator(folder):
    apps = {"set.yaml": application_set("clusters: {}", "'overlays/{{name}}'")}
    folder.write(BASE | overlays("prod-eu", "staging") | apps)
    assert list(folder.apply(row())) == ["overlays/prod-eu/kustomization.yaml"]


def test_a_path_for_each_label_may_still_reach_many_clusters(folder):
    apps = {"set.yaml": application_set("clusters: {}", "'overlays/{{metadata.labels.env}}'")}
    assert "does not list" in folder.write(BASE | overlays("prod-eu") | apps).refusal(row())


def test_a_template_for_two_clusters_gets_no_patch(folder):
    generator = "list: {elements: [{name: prod-eu}, {name: staging}]}"
    folder.write(BASE | {"set.yaml": application_set(generator, "base", "name: '{{name}}'")})
    assert "is shared with" in folder.refusal(row())


def test_a_path_in_another_repository_is_not_this_one_s(folder):
    other = application("staging", url="https://git.example.com/other/things")
    remote = {".git/config": '[remote "origin"]\n\turl = git@git.example.com:shop/deploy.git\n'}
    folder.write(BASE | remote | {"a.yaml": application("prod-eu"), "b.yaml": other})
    assert list(folder.apply(row())) == ["base/api.yaml"]


def test_applications_in_a_kustomization_get_their_patch(folder):
    listed = {"argo/kustomization.yaml": "resources: [eu.yaml, us.yaml]\n"}
    assert list(folder.write(BASE | PRODUCTION | listed).apply(row())) == ["argo/eu.yaml"]


def test_a_destination_s_namespace_tells_two_folders_apart(folder):
    other = application("other", "other", HERE).replace("namespace: shop", "namespace: other")
    folder.write({"a.yaml": application("shop", "shop", HERE), "b.yaml": other})
    folder.write({f"{name}/api.yaml": deployment() for name in ("shop", "other")})
    assert list(folder.apply(row())) == ["shop/api.yaml"]
