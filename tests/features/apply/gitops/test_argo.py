"""What Argo CD's Applications and ApplicationSets deploy."""

import pytest

from tests.features.apply.gitops.argo_apps import HERE, URL, application, application_set
from trimtab.features.apply.logic.gitops.deployments.find import find_deployments
from trimtab.features.apply.logic.gitops.file_cache import FileCache, FolderTooLarge
from trimtab.features.apply.logic.gitops.yaml_edits import as_data
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.readers.manifest_folder import ManifestFolder

CHART = {"chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n"}
GO = "goTemplate: true\n"


@pytest.fixture
def find(folder):
    def find(files):
        cache = FileCache(ManifestFolder(folder.write(CHART | files).root))
        return find_deployments(cache, FileSettings())

    return find


def test_values_are_listed_in_argo_cd_s_order(find):
    helm = """\
helm:
  releaseName: store
  parameters: [{name: e, value: $ARGOCD_APP_NAME}]
  values: "ignored: 1"
  valuesObject: {d: 1}
  ignoreMissingValueFiles: true
  valueFiles: [/envs/**/*.yaml, none.yaml, ../envs/a.yaml]
"""
    files = {f"envs/{name}.yaml": f"{name[-1]}: 1\n" for name in ("a", "z", "sub/c")}
    (release,) = find(files | {"app.yaml": application("eu", "chart", more=helm)}).releases
    assert (release.name, release.namespace, release.destination.name) == ("store", "shop", "eu")
    assert [list(each.values.mapping) for each in release.layers] == [*map(list, "zcad"), []]
    assert [(e.name, e.value.text) for e in release.layers[-1].parameters] == [("e", "eu")]


def test_a_published_chart_takes_values_from_another_source(find):
    sources = f"""\
  sources:
  - repoURL: registry.example.com/charts
    chart: redis
    targetRevision: 1.2.3
    helm: {{valueFiles: [$own/redis.yaml, $other/far/redis.yaml]}}
  - {{repoURL: '{URL}', ref: own}}
  - {{repoURL: 'https://git.example.com/other', ref: other}}
"""
    app = application("eu").partition("  source:")[0] + sources
    (release,) = find({"app.yaml": app, "redis.yaml": "a: 1\n"}).releases
    assert release.chart.repository == "oci://registry.example.com/charts"
    assert [(bool(e.path), e.unread) for e in release.layers] == [(True, False), (False, True)]


DIRECTORIES = (
    f"git: {{repoURL: '{URL}', directories: [{{path: envs/*}}, {{path: envs/old, exclude: true}}]}}"
)
FILES = f"git: {{repoURL: '{URL}', files: [{{path: 'envs/**/config.json'}}]}}"
LIST = "list: {elements: [{env: a, size: s}, {env: b, size: s}]}"
OWN_FILE = f"git: {{repoURL: '{URL}', files: [{{path: 'envs/{{{{.env}}}}/config.json'}}]}}"
OVERRIDE = "list: {elements: [{env: b, size: l}, {env: c, size: l}]}"
ENVS = {f"envs/{e}/config.json": f'{{"cluster": {{"id": "{e}1"}}}}' for e in ("a", "b", "old")}


@pytest.mark.parametrize(
    ("generator", "spec", "template", "names"),
    [
        (LIST, "", "{{ env }}-{{other}}", "a-{{other}} b-{{other}}"),
        (f"{{{LIST}, selector: {{matchLabels: {{env: b}}}}}}", "", "{{env}}", "b"),
        (DIRECTORIES, "", "{{path[0]}}-{{path.basename}}", "envs-a envs-b"),
        (DIRECTORIES, GO, "{{index .path.segments 1 | upper}}", "A B"),
        (FILES, "", "{{cluster.id}}", "a1 b1 old1"),
        (FILES, GO, '{{printf "%s-%s" .cluster.id (default "x" .no)}}', "a1-x b1-x old1-x"),
        (LIST, GO, '{{if eq .env "a" -}} one {{- else}}two{{end}}', "one two"),
        (
            f"matrix: {{generators: [{LIST}, {OWN_FILE}]}}",
            GO,
            "{{.size}}{{.cluster.id}}",
            "sa1 sb1",
        ),
        (f"merge: {{mergeKeys: [env], generators: [{LIST}, {OVERRIDE}]}}", "", "{{size}}", "s l"),
    ],
)
def test_generators_and_templates(find, generator, spec, template, names):
    text = application_set(generator, "chart", f"name: '{template}'", spec=spec)
    releases = find(ENVS | {"set.yaml": text}).releases
    assert [each.destination.name for each in releases] == names.split()


def test_a_template_patch_is_applied(find):
    patch = "templatePatch: |\n  spec: {source: {helm: {valuesObject: {env: '{{.env}}'} } } }\n"
    found = find({"set.yaml": application_set(LIST, "chart", HERE, spec=GO + patch)})
    assert [as_data(e.layers[0].values) for e in found.releases] == [{"env": "a"}, {"env": "b"}]


def test_a_values_file_for_each_cluster_names_that_cluster(find):
    helm = "helm: {ignoreMissingValueFiles: true, valueFiles: ['values-{{name}}.yaml']}\n"
    text = application_set("clusters: {}", "chart", more=helm)
    own, others = find({"set.yaml": text, "chart/values-eu.yaml": "a: 1\n"}).releases
    assert (own.name, own.destination.name, len(own.layers)) == ("shop-eu", "eu", 1)
    assert (bool(others.destination.unknown), others.layers) == (True, ())


def test_applications_that_deploy_each_other_are_followed_once(find):
    apps = {
        "one/app.yaml": application("one", "two", HERE),
        "two/app.yaml": application("two", "one", HERE),
        "two/shop.yaml": application("eu", "chart"),
    }
    found = find(apps)
    assert ([each.name for each in found.releases], found.folders) == (["eu"], [])


def test_expansion_is_bounded(find):
    many = f"list: {{elements: [{', '.join(f'{{n: a{n}}}' for n in range(150))}]}}"
    with pytest.raises(FolderTooLarge, match="over 20,000 Argo CD Applications"):
        find({"set.yaml": application_set(f"matrix: {{generators: [{many}, {many}]}}", "chart")})
