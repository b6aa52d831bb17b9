"""Rendering with the real Helm: what a chart is given, and what it can neither reach nor show."""

import json
import os
import shutil
import tempfile

import pytest

from tests.features.apply.helm_rendering.charts import chart, render, request
from trimtab.base.errors import InputError
from trimtab.features.apply.readers.helm import Helm
from trimtab.features.apply.readers.helm.renderer import RENDER_LIMITS

SECRET = "hunter2-secret"
LOOP = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"


@pytest.fixture
def calls(helm4, tmp_path, monkeypatch):
    """A file with the arguments and environment of each run of the real Helm."""
    log, wrapper = tmp_path / "calls", tmp_path / "bin" / "helm"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@" $(env) >> {log}\nexec {shutil.which("helm")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    return log


def test_the_last_values_win_and_a_null_removes_a_default(each_helm, tmp_path):
    web = chart(tmp_path / "web", "all: {{ toJson .Values }}", {"values.yaml": "a: 1\nb: 1\nc: 1"})
    assert render(web, "a: 2\nb: 2", "b: 3\nc: null") == {"web": {"all": {"a": 2, "b": 3}}}


def test_an_edited_file_stands_in_for_the_charts_own(helm4, tmp_path):
    web = chart(tmp_path / "web", "all: {{ toJson .Values }}", {"values.yaml": "a: 1"})
    assert render(web, edited_files=(("values.yaml", "b: 2"),)) == {"web": {"all": {"b": 2}}}


def test_a_chart_sees_the_clusters_version_and_common_apis(each_helm, tmp_path):
    apis = (
        "monitoring.coreos.com/v1",
        "monitoring.coreos.com/v1/ServiceMonitor",
        "a.io/v1",
        "b/v1",
    )
    has = "".join(f', {{{{ .Capabilities.APIVersions.Has "{each}" }}}}' for each in apis)
    web = chart(tmp_path / "web", f"seen: [{{{{ .Capabilities.KubeVersion.Minor }}}}{has}]")
    rendered = render(web, helm=Helm(kube_version="v1.30.2-eks-1a2b"), api_versions=("a.io/v1",))
    assert rendered == {"web": {"seen": [30, True, True, True, False]}}


def test_a_chart_reaches_neither_the_cluster_nor_dns(each_helm, server, tmp_path, monkeypatch):
    monkeypatch.setenv("HELM_KUBEAPISERVER", server.url)
    data = 'found: [{{ lookup "v1" "Secret" "" "" | toJson }}, "{{ getHostByName "localhost" }}"]'
    assert render(chart(tmp_path / "web", data)) == {"web": {"found": [{}, ""]}}
    assert server.seen == []


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_a_subcharts_schema_is_checked_without_its_urls(each_helm, server, tmp_path, keyword):
    remote = {keyword: f"{server.url}/other.json"}
    properties = {"a": {"oneOf": [remote, remote]}, "b": {"type": "string"}}
    schema = {"properties": properties} | (remote if keyword == "$schema" else {})
    web = chart(tmp_path / "web")
    chart(tmp_path / "web/charts/db", files={"values.schema.json": json.dumps(schema)})
    assert render(web, "db: {a: 1, b: text}").keys() == {"web", "db"}
    assert "values.schema.json" in render(web, "db: {b: 1}")
    assert render(web, "db: {b: 1}", check_schema=False).keys() == {"web", "db"}
    assert server.seen == []


@pytest.mark.parametrize("path", ["values.schema.json", "windows\\values.schema.json"])
def test_a_schemas_own_address_is_not_fetched(each_helm, server, tmp_path, path):
    inner = {"$id": f"{server.url}/a.json", "$ref": "#/definitions/b", "definitions": {"b": {}}}
    properties = {"a": inner, "b": {"$ref": "b.json"}}
    schema = json.dumps({"$id": f"{server.url}/web.json", "properties": properties})
    assert render(chart(tmp_path / "web", files={path: schema}), "a: 1\nb: 1").keys() == {"web"}
    assert server.seen == []


def test_helm_gets_no_credentials_and_no_values_as_arguments(calls, tmp_path, monkeypatch):
    monkeypatch.setenv("HELM_KUBETOKEN", SECRET)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    web = chart(tmp_path / "web", "a: {{ .Values.a }}")
    assert render(web, f"a: {SECRET}") == {"web": {"a": SECRET}}
    assert SECRET not in calls.read_text()


def test_a_request_is_rendered_once_and_leaves_no_file(calls, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    web = chart(tmp_path / "web", "a: {{ .Values.a }}")
    one, two = request(web, "a: one"), request(web, "a: two")
    with Helm() as helm:
        results = helm.render([one, one, two]) + helm.render([two])
    assert [each.split()[-1] for each in results] == ["one", "one", "two", "two"]
    assert len(calls.read_text().splitlines()) == 2
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("data", "values", "cause"),
    [
        ("{{ fail .Values.a }}", f"a: {SECRET}", "refuses the values at templates/map.yaml:6;"),
        ('{{ required "Set a host" .Values.b }}', f"a: {SECRET}", "(Set a host)"),
        ("{{ .Values.b.c }}", f"a: {SECRET}", "(.Values.b.c)"),
        ("{{ tpl .Values.a . }}", f"a: '{{{{ {SECRET} }}}}'", "not valid"),
        ("a: *{{ .Values.a }}", f"a: {SECRET}", "output is not valid YAML"),
        ("a: b", f"a: *{SECRET}", "values are not a valid YAML mapping"),
        ("a: b", f"short: {SECRET}", "values.schema.json"),
    ],
)
def test_an_error_gives_the_cause_but_no_value(each_helm, tmp_path, data, values, cause):
    schema = json.dumps({"properties": {"short": {"pattern": "^.$"}}})
    reason = render(chart(tmp_path / "web", data, {"values.schema.json": schema}), values)
    assert cause in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize("field", ["release", "namespace", "kube_version"])
def test_a_name_never_becomes_a_flag(helm4, tmp_path, field):
    reason = render(chart(tmp_path / "web"), **{field: f"--output-dir={tmp_path}/out"})
    assert "is not valid" in reason
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("data", "limit", "reason"),
    [
        (LOOP, {"cpu_seconds": 1}, "1 s of CPU"),
        (LOOP, {"seconds": 0.3}, "0.3 s;"),
        ('{{ $a := repeat 300000000 "x" }}' + LOOP, {"memory_mib": 200}, "200 MiB of memory"),
        ('a: {{ repeat 2000000 "x" }}', {"output_mib": 1}, "1 MiB of output"),
    ],
    ids=["cpu", "time", "memory", "output"],
)
def test_a_chart_past_a_limit_is_stopped_and_not_tried_again(calls, tmp_path, data, limit, reason):
    web = chart(tmp_path / "web", data)
    with Helm(limits=RENDER_LIMITS._replace(**limit)) as helm:
        [first] = helm.render([request(web)])
        assert reason in first.reason
        assert helm.render([request(web, "a: 1")]) == [first]
    assert len(calls.read_text().splitlines()) == 1


def test_a_missing_helm_is_an_error_only_once_a_release_needs_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    web = chart(tmp_path / "web")
    with Helm() as helm:
        assert helm.render([]) == []
        with pytest.raises(InputError, match="`helm` is not on the PATH; install Helm"):
            helm.render([request(web)])
