"""An edit is kept only if a second render shows just the intended change."""

import textwrap

import pytest
import yaml

from tests.features.apply.gitops.folders import (
    NOW,
    THEN,
    conversion,
    converted,
    deployment,
    hpa,
    resized,
)
from tests.features.apply.gitops.test_heap_flags import java
from tests.features.apply.gitops.test_tuned import ROW as TUNED
from tests.features.apply.helm_values.releases import API, VALUES, release, sized_by, under
from tests.features.recommend.output.samples import report, row
from trimtab.base.errors import InputError
from trimtab.features.apply.output.file_changes import diff, summary

SCALED = row(conversions=(conversion(),))
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {{name: keys}}\nstringData:\n  {}\n"
HEAD, METRICS = hpa().split("  metrics:\n")
FROM_VALUES = HEAD + "  metrics: {{ toJson .Values.metrics }}\n"
METRICS = "metrics:\n" + textwrap.dedent(METRICS)


def with_checksum(template):
    annotation = "metadata: {annotations: {checksum: {{ toYaml .Values | sha256sum }} }}"
    return template.replace("  template:\n", f"  template:\n    {annotation}\n")


def test_what_differs_between_any_two_renders_is_tolerated(folder, renders):
    random = (
        "a: {{ randAlphaNum 20 }}\n  b: {{ now | quote }}\n  c: {{ genPrivateKey `ecdsa` | quote }}"
    )
    job = deployment(name="once-{{ randAlpha 8 | lower }}", kind="Job", version="batch/v1")
    plan = folder.write(release(API, SECRET.format(random), job, values=NOW)).plan(row())
    assert [each.after for each in plan.files] == [THEN]
    assert len(renders) == 4


def test_a_side_effect_beside_a_password_is_seen_and_no_value_is_shown(folder):
    lines = "{{ randAlpha 9 }}\n    hunter2{{ .Values.resources.requests.memory | b64enc }}"
    folder.write(release(API, SECRET.format(f"config: |\n    {lines}"), values=NOW))
    plan = folder.plan(row())
    shown = summary(report(row()), plan) + diff(plan)
    assert "also changed stringData.config of Secret keys" in folder.refusal(row())
    assert "hunter2" not in shown


def test_a_checksum_may_change_only_where_pods_restart_anyway(folder):
    assert folder.write(release(with_checksum(API), values=NOW)).apply(row()) == {VALUES: THEN}
    folder.write(release(API, with_checksum(deployment(name="web")), values=NOW))
    assert "of Deployment web, which would restart its pods" in folder.refusal(row())


def test_one_failed_proof_leaves_the_other_workloads_edited(folder):
    derived = "args: [{{ .Values.web.resources.requests.memory | b64enc }}]\n"
    web = deployment(sized_by(".Values.web.resources", more=derived), name="web")
    plan = folder.write(release(API, web, values=NOW + under("web", NOW))).plan(row(), row("web"))
    assert [each.state for each in plan.outcomes] == ["changed", "skipped"]
    assert plan.files[0].after == THEN + under("web", NOW)


def test_a_value_that_is_not_the_reports_is_left(folder):
    reason = folder.write(release(API, values=NOW.replace("1Gi", "2Gi"))).refusal(row())
    assert "is 2Gi in the output of Application shop" in reason


@pytest.mark.parametrize("place", ["chart/templates/hpa.yaml", "hpa.yaml"])
def test_a_utilization_target_without_a_conversion_holds_the_request(folder, place):
    folder.write(release(API, values=NOW) | {place: hpa()})
    assert "the report has no conversion for it" in folder.refusal(row())


def test_an_hpa_in_the_values_is_converted_too(folder):
    folder.write(release(API, FROM_VALUES, values=NOW + METRICS))
    assert folder.apply(SCALED) == {VALUES: THEN + converted(METRICS)}


def test_an_hpa_beside_the_release_is_converted_too_or_neither_changes(folder):
    folder.write(release(deployment(), values=NOW) | {"hpa.yaml": hpa()})
    assert "No value of the chart" in folder.refusal(SCALED)
    folder.write(release(API, values=NOW))
    assert folder.apply(SCALED) == {VALUES: THEN, "hpa.yaml": converted(hpa())}


def test_a_chart_that_offers_only_a_percentage_keeps_its_request(folder):
    scaler = hpa().replace("60 #", "{{ .Values.targetCPU }} #")
    reason = folder.write(release(API, scaler, values=NOW + "targetCPU: 60\n")).refusal(SCALED)
    assert "of HorizontalPodAutoscaler api, which must change with this workload" in reason


def test_a_percentage_gives_way_to_the_charts_list_of_metrics(folder):
    extra = "{{- with .Values.hpa.metrics }}{{ toYaml . | nindent 2 }}{{ end }}\n"
    target = hpa()[hpa().index("  - type: Resource") :].replace("60 #", "{{ . }} #")
    scaler = (
        f"{HEAD}  metrics:\n{extra}{{{{- with .Values.hpa.targetCPU }}}}\n{target}{{{{ end }}}}"
    )
    folder.write(release(API, scaler, values=NOW, defaults="hpa: {targetCPU: 60, metrics: []}"))
    metrics = yaml.safe_load(converted(METRICS))["metrics"][1:]
    changed = yaml.safe_load(folder.apply(SCALED)[VALUES])
    assert changed["hpa"] == {"targetCPU": None, "metrics": metrics}


def test_a_tuned_hpa_gets_its_target_and_bounds(folder):
    bounds = "minReplicas: {{ .Values.min | default 1 }}\n  maxReplicas: {{ .Values.max }}"
    values = f"{NOW}{converted(METRICS)}max: 9\n"
    folder.write(release(API, FROM_VALUES.replace("maxReplicas: 9", bounds), values=values))
    expected = resized(values).replace("600m", "200m").replace("max: 9", "max: 8\nmin: 2")
    assert yaml.safe_load(folder.apply(TUNED)[VALUES]) == yaml.safe_load(expected)


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("{{ .Values.options }}", "options: '-Xms2g -Dp=hunter2 -Xmx2g'\n"),
        ("-Xms{{ .Values.heap }} -Xmx{{ .Values.heap }}", "heap: 2g\n"),
    ],
)
def test_a_heap_flag_changes_with_the_memory(folder, flags, values):
    env = f"env: [{{name: JAVA_OPTS, value: '{flags}'}}]\n"
    folder.write(release(deployment(sized_by(".Values.resources", more=env)), values=NOW + values))
    assert "hunter2" not in diff(folder.plan(java()))
    assert folder.apply(java()) == {VALUES: THEN + values.replace("2g", "200m")}


def test_a_heap_flag_that_the_template_fixes_holds_the_memory(folder):
    env = "env: [{name: JAVA_OPTS, value: -Xms2g -Xmx2g}]\n"
    folder.write(release(deployment(sized_by(".Values.resources", more=env)), values=NOW))
    assert "env.value of container app" in folder.refusal(java())


def test_only_releases_need_helm(folder, monkeypatch):
    folder.write(release(API, values=NOW) | {"web.yaml": deployment(name="web")})
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="helm"):
        folder.plan(row())
    api, web = folder.plan(row(), row("web")).outcomes
    assert "helm" in api.reason and web.state == "changed"


@pytest.mark.parametrize(
    "entry",
    [
        "{name: BUDGET, value: hunter2{{ .Values.resources.requests.memory | b64enc }} }",
        '{{if eq .Values.resources.requests.memory "300Mi" }}{name: BUDGET, value: hunter2}{{end}}',
        '{{if eq .Values.resources.requests.memory "1Gi" }}{name: BUDGET, value: hunter2}{{end}}',
    ],
    ids=["changed", "added", "removed"],
)
@pytest.mark.parametrize("after", ["", "- {name: LAST, value: b}\n"], ids=["last", "middle"])
def test_a_variable_that_an_edit_changes_is_named_without_its_value(folder, entry, after):
    entry = entry.replace("{name:", "\n        - {name:")
    env = f"env:\n- {{name: FIRST, value: a}}\nENTRY\n{after}"
    template = deployment(sized_by(".Values.resources", more=env))
    indent = template.partition("env:")[0].rpartition("\n")[2]
    template = template.replace("ENTRY", entry.replace(" " * 8, indent))
    refusal = folder.write(release(template, values=NOW)).refusal(row())
    assert "also changed the variable BUDGET of container app in Deployment api." in refusal
    assert "hunter2" not in refusal
