"""Finding the value that sets a figure, by rendering with the real Helm."""

import json

import pytest
import yaml

from tests.features.apply.gitops.folders import NOW, THEN, container, deployment, resized
from tests.features.apply.helm_values.releases import (
    API,
    VALUES,
    application,
    chart,
    release,
    sized_by,
    under,
)
from tests.features.recommend.output.samples import row

UNSET = row(now="- -")
OWN_OR_GLOBAL = "(.Values.{}).resources | default .Values.global.resources"
TWO = [deployment(sized_by(OWN_OR_GLOBAL.format(e)), name=e) for e in ("api", "web")]


def figures(cpu, memory):
    return container(f'resources:\n  requests:\n    cpu: "{cpu}"\n    memory: "{memory}"\n')


@pytest.mark.parametrize("major", [3, 4])
def test_only_the_figures_change_in_three_renders(folder, renders, use_helm, major):
    use_helm(major)
    values = f"# Ours.\nother: {{cpu: 1000m}}\n{NOW.replace('1Gi', '1Gi # measured')}"
    plan = folder.write(release(API, values=values)).plan(row())
    assert [each.after for each in plan.files] == [resized(values).replace("250m}", "1000m}")]
    assert len(renders) == 3


def test_a_release_without_the_workloads_is_rendered_once(folder, renders):
    named = deployment(sized_by(".Values.resources"), name="'{{ .Release.Name }}'")
    files = release(named, values=NOW) | {"apps/b.yaml": application("b.yaml", name="b")}
    assert folder.write(files | {"b.yaml": NOW}).plan(row("shop")).complete
    assert renders.count("b") == 1


@pytest.mark.parametrize(
    ("expression", "defaults", "written"),
    [
        (".Values.resources", "resources: {}\n", THEN),
        ("(.Values.server).resources", "server:\n  # resources: {}\n", under("server", THEN)),
        (".Values.podResources", "", THEN.replace("resources", "podResources")),
        ('get .Values.a.b "resources"', "a: {b: {c: 1}}", under("a", under("b", THEN))),
    ],
)
def test_a_key_that_is_not_set_yet_is_added(folder, expression, defaults, written):
    files = release(deployment(sized_by(expression)), values="# Ours.\n", defaults=defaults)
    assert folder.write(files).apply(UNSET) == {VALUES: f"# Ours.\n{written}"}


def test_a_default_is_overridden_and_the_chart_is_left_alone(folder):
    defaults = NOW + "  limits: {ephemeral-storage: 1Gi}\n"
    assert folder.write(release(API, defaults=defaults)).apply(row()) == {VALUES: THEN}


@pytest.mark.parametrize(
    ("cpu", "memory", "before", "after"),
    [
        ("{{ .Values.cpuRequest }}", "{{ .Values.mem }}", "1000m 1Gi", "250m 300Mi"),
        ("{{ .Values.cpuRequest }}m", "{{ .Values.mem }}Mi", "1000 1024", "250 300"),
    ],
)
def test_keys_with_unusual_names_and_units(folder, cpu, memory, before, after):
    text = "cpuRequest: {}\nmem: {}\nmemo: 1Gi\n"
    files = release(deployment(figures(cpu, memory)), values=text.format(*before.split()))
    assert folder.write(files).apply(row()) == {VALUES: text.format(*after.split())}


def test_a_key_whose_name_says_nothing(folder):
    template = deployment(figures("{{ .Values.speed }}", "{{ .Values.room }}"))
    files = release(template, values="speed: 1\nroom: 1Gi\n")
    assert folder.write(files).apply(row()) == {VALUES: "speed: 250m\nroom: 300Mi\n"}


def test_a_subchart_is_edited_under_its_alias(folder):
    needs = "dependencies:\n- {name: db, version: 1.0.0, alias: store}\n"
    files = release(more=needs) | chart(API, defaults=NOW, at="chart/charts/db")
    assert folder.write(files).apply(row()) == {VALUES: under("store", THEN)}


def test_a_library_chart_that_has_no_defaults(folder):
    loop = "{{- range $name, $c := .Values.controllers.main.containers }}\n"
    body = deployment(loop + sized_by("$c.resources", "{{ $name }}") + "{{- end }}\n")
    library = chart(at="chart/charts/common", more="type: library\n")
    library["chart/charts/common/templates/_all.tpl"] = f'{{{{ define "all" }}}}{body}{{{{ end }}}}'
    values = "controllers:\n  main:\n    containers:\n      app:\n{}      proxy:\n        tag: b\n"
    files = release('{{ include "all" . }}', values=values.format("        tag: a\n")) | library
    changed = yaml.safe_load(folder.write(files).apply(UNSET)[VALUES])
    containers = changed["controllers"]["main"]["containers"]
    assert containers == {"app": {"tag": "a"} | yaml.safe_load(THEN), "proxy": {"tag": "b"}}


def test_a_preset_is_written_out(folder):
    preset = {
        "requests": {"cpu": "1", "memory": "1Gi", "ephemeral-storage": "50Mi"},
        "limits": {"cpu": "2", "ephemeral-storage": "2Gi"},
    }
    template = deployment(
        sized_by(f".Values.resources | default (fromJson `{json.dumps(preset)}`)")
    )
    folder.write(release(template, defaults="resourcesPreset: large\nresources: {}\n"))
    preset["requests"]["memory"] = "300Mi"
    changed = folder.apply(row(now="1 1Gi 2 -", then="1 300Mi 2 -"))
    assert yaml.safe_load(changed[VALUES]) == {"resources": preset}


@pytest.mark.parametrize("where", ["values", "defaults"])
def test_a_container_in_a_list_keeps_the_rest_of_the_list(folder, where):
    sidecars = "sidecars:\n" + container("stdin: true\n", "proxy") + container()
    template = deployment("{{- toYaml .Values.sidecars | nindent 6 }}\n")
    changed = folder.write(release(template, **{where: sidecars})).apply(row())
    assert changed == {VALUES: resized(sidecars)}


@pytest.mark.parametrize(
    "template",
    [
        deployment(container("{{- tpl .Values.extra . | nindent 8 }}\n")),
        deployment("{{- tpl .Values.extra . | nindent 6 }}\n"),
    ],
    ids=["resources", "container"],
)
def test_yaml_inside_a_string(folder, template):
    values = under("extra", container() if "nindent 6" in template else NOW).replace(":", ": |", 1)
    assert folder.write(release(template, values=values)).apply(row()) == {VALUES: resized(values)}


def test_a_schema_that_refuses_markers_costs_no_more_renders(folder, renders):
    cpu = {"properties": {"cpu": {"type": "string", "pattern": "^[0-9]{1,4}m$"}}}
    schema = {"properties": {"resources": {"properties": {"requests": cpu}}}}
    files = release(API, values=NOW) | {"chart/values.schema.json": json.dumps(schema)}
    assert [each.after for each in folder.write(files).plan(row()).files] == [THEN]
    assert len(renders) == 3
    assert folder.apply(row(then="2 300Mi")) == {VALUES: THEN.replace("250m", "2000m")}


def test_a_template_that_refuses_a_marker_elsewhere(folder):
    check = '{{ if .Values.old.resources }}{{ fail "old.resources is gone" }}{{ end }}\n'
    files = release(check + API, values=NOW, defaults="old: {resources: {}}")
    assert folder.write(files).apply(row()) == {VALUES: THEN}


def test_a_shared_key_is_edited_if_all_want_that(folder):
    folder.write(release(*TWO, values=under("global", NOW)))
    assert folder.apply(row(), row("web")) == {VALUES: under("global", THEN)}


def test_a_more_specific_key_takes_a_size_that_others_do_not_want(folder):
    folder.write(release(*TWO, values=under("global", NOW)))
    assert folder.apply(row()) == {VALUES: under("global", NOW) + under("api", THEN)}


def test_a_container_that_would_follow_is_held_by_its_own_key(folder):
    follower = sized_by("(.Values.proxy).resources | default .Values.resources", "proxy")
    folder.write(release(deployment(sized_by(".Values.resources"), follower), values=NOW))
    assert folder.apply(row()) == {VALUES: THEN + under("proxy", NOW)}


@pytest.mark.parametrize("others", [[], [row("web", then="300m 300Mi")]])
def test_a_shared_key_is_left_if_others_need_another_size(folder, others):
    folder.write(release(API, API.replace("name: api", "name: web"), values=NOW))
    reason = folder.refusal(row(), *others)
    assert "resources.requests.cpu also sets" in reason and "Deployment web" in reason


def test_a_figure_that_the_template_fixes_is_left(folder):
    reason = folder.write(release(deployment(), values=NOW)).refusal(row())
    assert (
        "No value of the chart was found to set resources.requests.cpu of container app" in reason
    )
