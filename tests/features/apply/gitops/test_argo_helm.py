"""Helm releases that Argo CD deploys, rendered by the real Helm."""

import pytest
import yaml

from tests.features.apply.gitops.argo_apps import HERE, application, application_set
from tests.features.apply.gitops.folders import NOW, THEN, container, deployment, resized
from tests.features.apply.helm_rendering.conftest import helm4, use_helm  # noqa: F401
from tests.features.recommend.output.samples import row

CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    "chart/values.yaml": NOW,
    "chart/templates/api.yaml": deployment(
        container("resources: {{ toJson .Values.resources }}\n")
    ),
}
STAGING = {"staging.yaml": application("staging", "chart")}

pytestmark = pytest.mark.usefixtures("helm4")


def test_a_chart_of_two_clusters_is_overridden_in_one_application(folder):
    folder.write(CHART | STAGING | {"eu.yaml": application("prod-eu", "chart")})
    ((name, text),) = folder.apply(row()).items()
    helm = yaml.safe_load(text)["spec"]["source"]["helm"]
    assert (name, helm) == ("eu.yaml", {"valuesObject": yaml.safe_load(THEN)})


@pytest.mark.parametrize(
    "helm",
    [
        "  values: |\n    resources:\n      requests: {cpu: 1000m, memory: 1Gi}\n",
        "  parameters:\n  - {name: resources.requests.cpu, value: 1000m}\n"
        "  - {name: resources.requests.memory, value: 1Gi}\n",
    ],
)
def test_an_application_s_own_values_are_edited_in_place(folder, helm):
    own = application("prod-eu", "chart", more=f"helm:\n{helm}")
    assert folder.write(CHART | STAGING | {"eu.yaml": own}).apply(row()) == {
        "eu.yaml": resized(own)
    }


def test_only_this_cluster_s_values_file_changes(folder):
    helm = "helm: {ignoreMissingValueFiles: true, valueFiles: ['values-{{name}}.yaml']}\n"
    folder.write(CHART | {"set.yaml": application_set("clusters: {}", "chart", more=helm)})
    assert "does not list" in folder.refusal(row())
    folder.write({f"chart/values-{name}.yaml": "debug: false\n" for name in ("prod-eu", "staging")})
    assert folder.apply(row()) == {"chart/values-prod-eu.yaml": "debug: false\n" + THEN}


def test_a_value_from_a_generator_is_edited_in_its_element(folder):
    size = "cpu: 1000m, memory: 1Gi"
    generator = f"list: {{elements: [{{name: prod-eu, {size}}}, {{name: staging, {size}}}]}}"
    helm = "helm: {valuesObject: {resources: {requests: {cpu: '{{cpu}}', memory: '{{memory}}'}}}}\n"
    text = application_set(generator, "chart", "name: '{{name}}'", helm)
    changed = folder.write(CHART | {"set.yaml": text}).apply(row())
    assert changed == {"set.yaml": text.replace(size, resized(size), 1)}


def test_applications_that_a_chart_renders_are_followed(folder):
    helm = "helm: {valueFiles: ['values-{{ . }}.yaml']}\n"
    each = application("{{ . }}", "chart", more=helm)
    apps = {
        "root.yaml": application("root", "apps", HERE),
        "apps/Chart.yaml": CHART["chart/Chart.yaml"],
        "apps/values.yaml": "clusters: [prod-eu, staging]\n",
        "apps/templates/all.yaml": f"{{{{ range .Values.clusters }}}}\n---\n{each}{{{{ end }}}}\n",
    }
    files = {f"chart/values-{name}.yaml": NOW for name in ("prod-eu", "staging")}
    assert folder.write(CHART | apps | files).apply(row()) == {"chart/values-prod-eu.yaml": THEN}


@pytest.mark.parametrize(("about", "file"), [("", "chart/values.yaml"), ("home: x\n", "eu.yaml")])
def test_a_chart_s_own_values_are_edited_unless_it_is_vendored(folder, about, file):
    files = {"chart/Chart.yaml": CHART["chart/Chart.yaml"] + about}
    folder.write(CHART | files | {"eu.yaml": application("prod-eu", "chart")})
    assert list(folder.apply(row())) == [file]


def test_a_chart_s_defaults_are_shared_with_a_release_that_does_not_list_them(folder):
    apps = {
        "eu.yaml": application("prod-eu", "chart", more="helm:\n  valueFiles: [values.yaml]\n"),
        "staging.yaml": application("staging", "chart", more="helm: {valuesObject: {a: b}}\n"),
    }
    assert list(folder.write(CHART | apps).apply(row())) == ["eu.yaml"]


def test_an_application_that_a_chart_renders_is_given_no_file_and_line(folder):
    apps = {
        "root.yaml": application("root", "apps", HERE),
        "apps/Chart.yaml": CHART["chart/Chart.yaml"],
        "apps/templates/eu.yaml": application("prod-eu", "chart"),
    }
    refusal = folder.write(CHART | STAGING | apps).refusal(row())
    assert "Application prod-eu (the output of chart apps)" in refusal
    assert "templates:" not in refusal
