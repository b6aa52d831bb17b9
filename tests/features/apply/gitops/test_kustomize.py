"""Overlays: a value is edited in the layer that decides it. `kubectl kustomize` is the judge."""

import textwrap

import pytest
import yaml

from tests.features.apply.gitops.folders import (
    NOW,
    THEN,
    Folder,
    container,
    conversion,
    converted,
    deployment,
    hpa,
    patch,
    resized,
)
from tests.features.recommend.output.samples import row

K = "kustomization.yaml"
BASE = {f"base/{K}": "resources: [api.yaml]\n", "base/api.yaml": deployment()}
SMALL_BASE = BASE | {"base/api.yaml": deployment().replace("1000m", "1m").replace("1Gi", "1Mi")}
AT = "/spec/template/spec/containers/0"
OPERATIONS = (
    f"- op: replace\n  path: {AT}/resources/requests\n  value: {{cpu: 1000m, memory: 1Gi}}\n"
)
TARGET = "  target: {kind: Deployment, name: api}\n"
ENV = patch(container("env: [{name: A, value: b}]\n"))
BY_PATH = "patches:\n- path: p.yaml\n"


def overlay(settings="", files=None, namespace="shop", name="prod"):
    own = {K: f"namespace: {namespace}\nresources: [../base]\n{settings}", **(files or {})}
    return {f"{name}/{file}": text for file, text in own.items()}


def inline(text):
    return "patches:\n- patch: |-\n" + textwrap.indent(text, "    ")


STAGING = overlay(namespace="staging", name="staging")
SCALED_BASE = BASE | {f"base/{K}": "resources: [api.yaml, hpa.yaml]\n", "base/hpa.yaml": hpa()}

# The files, the one that is to change, and the workload's name in the cluster.
LAYOUTS = {
    "a base with one overlay": (BASE | overlay(), "base/api.yaml", "api"),
    "a prefix and a suffix": (
        BASE | overlay("namePrefix: eu-\nnameSuffix: -v2\n"),
        "base/api.yaml",
        "eu-api-v2",
    ),
    "a patch file": (SMALL_BASE | overlay(BY_PATH, {"p.yaml": patch()}), "prod/p.yaml", "api"),
    "patchesStrategicMerge": (
        SMALL_BASE | overlay("patchesStrategicMerge: [p.yaml]\n", {"p.yaml": patch()}),
        "prod/p.yaml",
        "api",
    ),
    "an inline merge": (SMALL_BASE | overlay(inline(patch())), f"prod/{K}", "api"),
    "inline operations": (SMALL_BASE | overlay(inline(OPERATIONS) + TARGET), f"prod/{K}", "api"),
    "patchesJson6902": (
        SMALL_BASE | overlay(f"patchesJson6902:\n- path: p.yaml\n{TARGET}", {"p.yaml": OPERATIONS}),
        "prod/p.yaml",
        "api",
    ),
    "the last of two patches": (
        SMALL_BASE | overlay(f"{BY_PATH}- path: q.yaml\n", {"p.yaml": patch(), "q.yaml": patch()}),
        "prod/q.yaml",
        "api",
    ),
    "a patch for another workload": (
        BASE | overlay(inline(patch()) + "  target: {labelSelector: tier=batch}\n"),
        "base/api.yaml",
        "api",
    ),
    "a patch by pattern": (
        SMALL_BASE | overlay(inline(patch(name="any")) + "  target: {name: 'a.*'}\n"),
        f"prod/{K}",
        "api",
    ),
    "a component": (
        SMALL_BASE
        | overlay("components: [../big]\n")
        | {
            f"big/{K}": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n" + BY_PATH,
            "big/p.yaml": patch(),
        },
        "big/p.yaml",
        "api",
    ),
    "a shared base, and a patch of its own": (
        BASE | STAGING | overlay(BY_PATH, {"p.yaml": patch()}),
        "prod/p.yaml",
        "api",
    ),
}


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize(("files", "deciding", "name"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_deciding_layer_is_edited(folder, files, deciding, name, end):
    files = {path: text.replace("\n", end) for path, text in files.items()}
    assert folder.write(files).apply(row(name)) == {deciding: resized(files[deciding])}


def test_kustomize_agrees_on_every_layout(tmp_path, kustomize):
    folders = [Folder(tmp_path / str(number)) for number in range(len(LAYOUTS))]
    for folder, (files, _, _) in zip(folders, LAYOUTS.values(), strict=True):
        folder.write(files)
    tops = [folder.root / "prod" for folder in folders]
    before = kustomize(tops)
    assert all("1000m" in each for each in before)
    for folder, (_, _, name) in zip(folders, LAYOUTS.values(), strict=True):
        folder.apply(row(name))
    assert kustomize(tops) == [resized(each) for each in before]


@pytest.mark.parametrize("at", [".", "prod"])
def test_a_shared_base_is_overridden_in_the_overlays_own_patch(folder, at):
    folder.write(BASE | STAGING | overlay(BY_PATH, {"p.yaml": ENV}))
    assert folder.apply(row(), at=at) == {"prod/p.yaml": ENV + textwrap.indent(THEN, " " * 8)}


def test_with_no_patch_of_its_own_one_is_suggested_and_then_kept_up(folder, kustomize):
    two = deployment(container(name="first"), container())
    folder.write(SCALED_BASE | {"base/api.yaml": two} | STAGING | overlay("namePrefix: eu-\n"))
    scaled = row("eu-api", position=1, conversions=(conversion("eu-api"),))
    assert f"is shared with staging/{K}" in folder.refusal(scaled)
    tops = [folder.root / "prod", folder.root / "staging"]
    prod, staging = kustomize(tops)

    (outcome,) = folder.plan(scaled).outcomes
    folder.write(overlay(f"namePrefix: eu-\npatches:\n{outcome.suggestion}"))
    assert folder.apply(scaled) == {}
    ahead, app, rest = prod.partition("name: app")
    assert kustomize(tops) == [ahead + app + converted(resized(rest)), staging]
    assert list(folder.apply(row("eu-api", "250m 300Mi", "200m 300Mi"))) == [f"prod/{K}"]


ENDINGS = {
    "none": "images: []\n# the end",
    "null": "patches: # none yet\nimages: []\n",
    "empty": "patches: []\n",
    "indented": "patches:\n  - path: p.yaml # mine\n",
    "inline": inline(ENV) + "\nimages: []\n",
    "inline, with no last line end": inline(ENV).rstrip(),
}


def test_the_overlay_that_is_the_folder_gets_new_patches(tmp_path, kustomize):
    both = {"base/api.yaml": f"{deployment()}---\n{deployment(name='web')}"}
    folders = [
        Folder(tmp_path / str(number)).write(SCALED_BASE | both | overlay(end, {"p.yaml": ENV}))
        for number, end in enumerate(ENDINGS.values())
    ]
    tops = [folder.root / "prod" for folder in folders]
    before = kustomize(tops)
    for folder in folders:
        old = folder.contents()
        changed = folder.apply(row(conversions=(conversion(),)), row("web"), at="prod")
        assert all(name.startswith("prod/") for name in changed)
        lines = iter(changed[f"prod/{K}"].splitlines())
        assert all(
            line in lines
            for line in old[f"prod/{K}"].decode().replace("patches: []", "patches:").splitlines()
        )
    assert kustomize(tops) == [converted(resized(each)) for each in before]


def test_a_base_that_is_deployed_by_itself_gets_no_patch(folder):
    folder.write(BASE | overlay() | {f"canary/{K}": "namespace: canary\nresources: [../prod]\n"})
    assert "Give this cluster an overlay of its own" in folder.refusal(row(), at="prod")
    assert not folder.plan(row(), at="prod").outcomes[0].suggestion


def test_an_hpa_is_converted_in_its_own_layer(folder):
    folder.write(SCALED_BASE | overlay(BY_PATH, {"p.yaml": patch()}))
    assert folder.apply(row(conversions=(conversion(),))) == {
        "base/hpa.yaml": converted(hpa()),
        "prod/p.yaml": resized(patch()),
    }


def test_a_limit_that_the_base_sets_too_is_hidden_with_a_null(folder):
    limited = container(NOW + "  limits:\n    cpu: 2\n")
    files = BASE | {"base/api.yaml": deployment(limited)} | STAGING
    folder.write(files | overlay(BY_PATH, {"p.yaml": patch(limited)}))
    assert folder.apply(row("api", "1 1Gi 2 -", "1 1Gi")) == {
        "prod/p.yaml": patch(limited).replace("cpu: 2", "cpu: null")
    }


def test_the_folder_chooses_between_overlays_for_one_namespace(folder):
    own = {"p.yaml": patch()}
    folder.write(BASE | overlay(BY_PATH, own) | overlay(BY_PATH, own, name="eu"))
    assert f"2 times: eu/{K}, prod/{K}" in folder.refusal(row())
    assert list(folder.apply(row(), at="eu")) == ["eu/p.yaml"]


REPLACEMENT = """\
replacements:
- source: {kind: ConfigMap, name: sizes, fieldPath: data.cpu}
  targets:
  - select: {kind: Deployment}
    fieldPaths: ["spec.template.spec.containers.[name=app].resources.requests.cpu"]
"""
WITH_WEB = BASE | {"base/api.yaml": f"{deployment()}---\n{deployment(name='web')}"}
UNEDITABLE = {
    "a base outside the folder": (
        BASE | {f"eu/prod/{K}": "resources: [../../base]\n"},
        "eu",
        "is outside the folder",
    ),
    "an overlay outside the folder": (BASE | overlay() | STAGING, "base", "shared with ../staging"),
    "a patch for many": (
        WITH_WEB | overlay(inline(patch()) + "  target: {kind: Deployment}\n"),
        ".",
        "is shared with Deployment web",
    ),
    "a replacement": (BASE | overlay(REPLACEMENT), ".", "by a replacement"),
    "a plugin": (
        BASE | overlay("transformers: [t.yaml]\n", {"t.yaml": "apiVersion: x/v1\nkind: Sizer\n"}),
        ".",
        "does not run that transformer",
    ),
    "a missing patch": (BASE | overlay(BY_PATH), ".", "entry 1 of its patches (no such file"),
    "a broken kustomization": (BASE | overlay("patches: ["), ".", "cannot be read (line"),
    "a remote base": (
        {K: "resources: ['https://user:secret@git.invalid/base']\n"},
        ".",
        f"a remote or missing resource of {K}",
    ),
    "a generator": ({K: "generators: [g.yaml]\n"}, ".", "as from a Helm chart"),
    "a deleted workload": (
        BASE | overlay(inline(patch() + "$patch: delete\n")),
        "prod",
        "There is no Deployment api",
    ),
    "a cycle": ({f"a/{K}": "resources: [../b]", f"b/{K}": "resources: [../a]"}, ".", "There is no"),
}


@pytest.mark.parametrize(("files", "at", "reason"), UNEDITABLE.values(), ids=UNEDITABLE)
def test_what_cannot_be_edited_safely_changes_nothing_and_says_why(folder, files, at, reason):
    said = folder.write(files).refusal(row(), at=at)
    assert reason in said
    assert "secret" not in said


def test_a_custom_resource_is_overridden_by_operations(folder, kustomize):
    names = {"kind": "Rollout", "version": "argoproj.io/v1alpha1"}
    image = f"- {{op: replace, path: {AT}/image, value: new}}\n  \n"
    folder.write(BASE | {"base/api.yaml": deployment(**names)} | STAGING)
    folder.write(overlay(inline(image) + "  target: {kind: Rollout}\n"))
    assert list(folder.apply(row(kind="Rollout", api_version=names["version"]))) == [f"prod/{K}"]
    (built,) = yaml.safe_load_all(kustomize([folder.root / "prod"])[0])
    assert (
        built["spec"]
        == yaml.safe_load(resized(deployment()).replace("image: app", "image: new"))["spec"]
    )
