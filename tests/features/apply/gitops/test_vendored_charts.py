"""A vendored chart's values.yaml stays as it is, whatever deploys the chart."""

import pytest

from tests.features.apply.gitops.argo_apps import HERE, application
from tests.features.apply.gitops.flux_files import chart, text
from tests.features.apply.helm_rendering.conftest import helm4, use_helm  # noqa: F401
from tests.features.recommend.output.samples import row

pytestmark = pytest.mark.usefixtures("helm4")


def test_an_application_that_lists_the_chart_s_values_gets_inline_ones(folder):
    app = application("api", "vendor/web", HERE, "helm:\n  valueFiles: [values.yaml]\n")
    assert list(folder.write(chart("vendor/web") | {"app.yaml": app}).apply(row())) == ["app.yaml"]


def test_a_kustomization_that_lists_the_chart_s_values_leaves_them(folder):
    entry = {"name": "web", "releaseName": "api", "valuesFile": "vendor/web/values.yaml"}
    config = text(helmGlobals={"chartHome": "vendor"}, helmCharts=[entry])
    plan = folder.write(chart("vendor/web") | {"kustomization.yaml": config}).plan(row())
    assert "vendor/web/values.yaml" not in [each.name for each in plan.files]


@pytest.mark.parametrize(
    ("at", "about"), [("vendor/web", ""), ("web", "home: https://a.example\n")]
)
def test_a_plain_chart_needs_values_of_the_user_s_own(folder, at, about):
    files = chart(at)
    files[f"{at}/Chart.yaml"] += about
    assert "--values" in folder.write(files).refusal(row())
