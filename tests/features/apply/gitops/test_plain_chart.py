"""Runs `apply --files` with the real Helm on charts that no Argo CD or Flux deploys."""

import pytest

from tests.features.apply.gitops.flux_files import chart
from tests.features.apply.gitops.folders import NOW, THEN
from tests.features.apply.helm_rendering.conftest import helm4, use_helm  # noqa: F401
from tests.features.recommend.output.samples import report, row
from trimtab.base.errors import InputError
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.workflow.files import plan_files

pytestmark = pytest.mark.usefixtures("helm4")

# What `helm create` writes.
FULLNAME = (
    "{{ if contains .Chart.Name .Release.Name }}{{ .Release.Name }}"
    "{{ else }}{{ .Release.Name }}-{{ .Chart.Name }}{{ end }}"
)


def changes(folder, *rows, values=(), **settings):
    paths = tuple(f"{folder.root}/{each}" for each in values)
    plan = plan_files(report(*rows), folder.root, FileSettings(values=paths, **settings))
    assert plan.complete, [each.reason for each in plan.outcomes]
    return {each.path.removeprefix(f"{folder.root}/"): each.after for each in plan.files}


@pytest.mark.parametrize(
    ("template", "workload"),
    [(FULLNAME, "shop-web"), (FULLNAME, "web"), (FULLNAME, "web-2"), ("fixed", "fixed")],
    ids=["suffix", "same", "contains", "fixed"],
)
def test_the_release_is_found_from_the_name_of_the_workload(folder, template, workload):
    folder.write(chart(name=template))
    assert changes(folder, row(workload=workload)) == {"charts/web/values.yaml": THEN}


def test_the_release_that_the_report_names_is_used(folder):
    folder.write(chart(name='{{ printf "%s-web" .Release.Name | trunc 16 }}'))
    cut_short = row("a-very-long-name", helm_release="a-very-long-name-indeed")
    assert changes(folder, cut_short) == {"charts/web/values.yaml": THEN}


def test_a_workload_of_another_release_is_not_taken_for_the_charts(folder):
    assert "api" in folder.write(chart()).refusal(row(helm_release="other"))


def test_values_that_two_releases_share_are_left(folder):
    folder.write(chart(name=FULLNAME))
    assert "shared" in folder.refusal(row(workload="a-web"), row(workload="b-web"))


def test_a_chart_with_values_for_several_clusters_needs_the_flag(folder):
    folder.write(chart() | {"charts/web/values-prod.yaml": "", "charts/web/values-qa.yaml": ""})
    assert "--values" in folder.refusal(row())
    changed = changes(folder, row(), values=["charts/web/values-qa.yaml"])
    assert changed == {"charts/web/values-qa.yaml": THEN}


def test_only_the_last_values_file_is_edited(folder):
    folder.write(chart() | {"common.yaml": NOW, "qa.yaml": "a: 1\n"})
    assert changes(folder, row(), values=["common.yaml", "qa.yaml"]) == {"qa.yaml": "a: 1\n" + THEN}


def test_a_subchart_is_sized_from_its_parent(folder):
    files = chart("shop", name="other") | chart("shop/charts/web")
    assert list(changes(folder.write(files), row())) == ["shop/values.yaml"]


def test_a_chart_outside_the_folder_is_named_with_the_flag(folder, tmp_path):
    type(folder)(tmp_path / "elsewhere").write(chart())
    folder.write({"mine.yaml": NOW})
    with pytest.raises(InputError, match="--chart NAME=PATH"):
        changes(folder, row(), values=["mine.yaml"])
    charts = (("web", f"{tmp_path}/elsewhere/charts/web"),)
    assert changes(folder, row(), values=["mine.yaml"], charts=charts) == {"mine.yaml": THEN}


def test_a_release_that_is_named_after_one_chart_is_not_taken_for_anothers(folder):
    folder.write(chart("charts/api") | chart("charts/web"))
    assert changes(folder, row()) == {"charts/api/values.yaml": THEN}


@pytest.mark.parametrize("values", [["../qa.yaml"], ["common.yaml", "../qa.yaml"]])
@pytest.mark.parametrize("own", [NOW, "a: 1\n", ""], ids=["decides", "other", "empty"])
@pytest.mark.parametrize("at", ["charts/web", "../charts/web"], ids=["inside", "outside"])
def test_a_values_file_outside_the_folder_asks_for_a_wider_folder(folder, values, own, at):
    folder.write(chart(at) | {"common.yaml": NOW, "../qa.yaml": own})
    *paths, web = (str((folder.root / each).resolve()) for each in (*values, at))
    settings = FileSettings(values=tuple(paths), charts=(("web", web),))
    with pytest.raises(InputError, match=r"\.\./qa\.yaml.* outside .*; widen --files"):
        plan_files(report(row()), folder.root, settings)


def test_a_values_file_keeps_the_cp1252_bytes_of_its_comment(folder):
    folder.write(chart() | {"prod.yaml": f"# café\n{NOW}".encode("cp1252")})
    changed = changes(folder, row("web"), values=["prod.yaml"])
    assert changed == {"prod.yaml": f"# caf\udce9\n{THEN}"}
