"""Where charts and their dependencies come from. The chart repository is served on loopback."""

import gzip
import hashlib
import json

import pytest

from tests.features.apply.helm_rendering.charts import chart, contents, publish, render, run_helm
from trimtab.features.apply.model.rendering import ChartReference
from trimtab.features.apply.readers.helm import Helm, chart_files
from trimtab.features.apply.readers.helm.versions import satisfies


def test_a_chart_is_fetched_only_with_the_flag(each_helm, server, tmp_path):
    publish(server, tmp_path / "web", "1.0.0", "1.2.0", "2.0.0")
    web = ChartReference("web", "1.x", server.url)
    assert "add --fetch-charts, or give --chart web=PATH" in render(web)
    assert server.seen == []
    assert render(web, helm=Helm(fetch=True)) == {"web": {"version": "1.2.0"}}
    assert "does not have it" in render(web._replace(version="3.0.0"), helm=Helm(fetch=True))


def test_a_dependency_is_fetched_as_locked_and_not_into_the_tree(each_helm, server, tmp_path):
    publish(server, tmp_path / "db", "1.0.0", "1.2.0")
    db = {"name": "db", "version": "^1.0.0", "repository": server.url}
    lock = json.dumps({"dependencies": [db | {"version": "1.0.0"}]})
    web = chart(tmp_path / "web", files={"Chart.lock": lock}, dependencies=[db])
    before = contents(tmp_path / "web")
    assert "the chart db 1.0.0 is not in" in render(web)
    assert render(web, helm=Helm(fetch=True))["db"] == {"version": "1.0.0"}
    assert contents(tmp_path / "web") == before


def test_a_chart_is_fetched_from_an_oci_registry(each_helm, registry, tmp_path):
    """Files stand in for the registry, at the paths of the OCI distribution API."""

    def store(kind, content, media_type):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        (folder := registry.folder / "v2/charts/web" / kind).mkdir(parents=True, exist_ok=True)
        for name in (digest, "1.0.0"):
            (folder / name).write_bytes(content)
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    chart(tmp_path / "web")
    run_helm("package", tmp_path / "web", "--destination", tmp_path)
    metadata, archive = ((tmp_path / n).read_bytes() for n in ("web/Chart.yaml", "web-1.0.0.tgz"))
    manifest = {
        "schemaVersion": 2,
        "config": store("blobs", metadata, "application/vnd.cncf.helm.config.v1+json"),
        "layers": [store("blobs", archive, "application/vnd.cncf.helm.chart.content.v1.tar+gzip")],
    }
    store("manifests", json.dumps(manifest).encode(), "")
    web = ChartReference("web", "1.0.0", f"{registry.url}/charts")
    assert render(web, helm=Helm(fetch=True)) == {"web": {"version": "1.0.0"}}


def test_a_url_with_a_password_is_neither_fetched_nor_shown(helm4, server):
    web = ChartReference("web", "1.0.0", server.url.replace("//", "//me:hunter2@"))
    reason = render(web, helm=Helm(fetch=True))
    assert "without credentials" in reason
    assert "hunter2" not in reason
    assert server.seen == []


def test_helms_cache_gives_a_chart_only_for_its_own_repository(each_helm, server, tmp_path):
    publish(server, tmp_path / "web", "1.0.0")
    run_helm("repo", "add", "ours", server.url)
    run_helm("template", "ours/web")
    chart(tmp_path / "web", "other: chart")
    run_helm("package", tmp_path / "web", "--destination", server.folder / "other")
    run_helm("repo", "index", server.folder / "other")
    run_helm("repo", "add", "other", f"{server.url}/other")
    server.seen.clear()
    for repository in (server.url, "@ours"):
        assert render(ChartReference("web", "1.0.0", repository)) == {"web": {"version": "1.0.0"}}
    assert "is not in" in render(ChartReference("web", "1.0.1", server.url))
    assert "is not in" in render(ChartReference("web", "1.0.0", f"{server.url}/other"))
    assert server.seen == []


@pytest.mark.parametrize("given", ["web", "web-1.0.0.tgz"])
def test_a_given_chart_is_used_with_a_note_if_its_version_differs(helm4, tmp_path, given):
    chart(tmp_path / "web")
    run_helm("package", tmp_path / "web", "--destination", tmp_path)
    with Helm({"web": tmp_path / given}) as helm:
        assert helm.chart(ChartReference("web", "~1.0")).notes == ()
        [note] = helm.chart(ChartReference("web", "2.0.0")).notes
        assert "at version 1.0.0, but 2.0.0 is asked for" in note
        assert render(ChartReference("web", "2.0.0"), helm=helm) == {"web": {"version": "1.0.0"}}


def test_file_dependencies_render_as_after_helm_has_built_them(each_helm, tmp_path):
    def needs(name, **more):
        return {"name": name, "version": "1.x", "repository": f"file://../{name}", **more}

    chart(tmp_path / "base")
    files = {"values.yaml": "size: 1", ".helmignore": "*.bak\n/old/", "old/a": "", "a.bak": ""}
    data = "seen: [{{ .Values.size }}, {{ len .Files }}]"
    chart(tmp_path / "db", data, files, dependencies=[needs("base")])
    web = chart(tmp_path / "web", dependencies=[needs("db", alias="a"), needs("db", alias="b")])
    with Helm() as helm:
        subcharts = helm.chart(web).subcharts
    assert {key: each.default_values for key, each in subcharts.items()} == dict.fromkeys(
        "ab", b"size: 1"
    )
    ours = render(web, "b: {size: 2}")
    assert (ours["a"], ours["b"]) == ({"seen": [1, 1]}, {"seen": [2, 1]})
    assert not (tmp_path / "web/charts").exists()
    for name in ("db", "web"):
        run_helm("dependency", "build", tmp_path / name)
    assert render(web, "b: {size: 2}") == ours


def test_a_chart_that_depends_on_itself_is_refused(tmp_path):
    web = chart(tmp_path / "web", dependencies=[{"name": "web", "repository": "file://."}])
    assert "whether web depends on itself" in render(web)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"<html>", "not a chart's archive"), (gzip.compress(bytes(2**21)), "has over 1 MiB")],
    ids=["damaged", "huge"],
)
def test_a_bad_archive_is_refused(tmp_path, monkeypatch, content, reason):
    monkeypatch.setattr(chart_files, "MAX_CHART_BYTES", 2**20)
    (tmp_path / "web.tgz").write_bytes(content)
    assert reason in render(ChartReference("web", path=str(tmp_path / "web.tgz")))


@pytest.mark.parametrize(
    ("wanted", "inside", "outside"),
    [
        ("1.2.3", "v1.2.3", "1.2.4"),
        ("1.2.3_a", "1.2.3+a", "1.2.3-a"),
        ("*", "0.1.0", "1.0.0-rc.1"),
        ("2.x.x", "2.30.1", "3.0.0"),
        ("2.x.x-0", "2.30.1-rc.1", "3.0.0"),
        ("1.2.*", "1.2.9", "1.3.0"),
        ("~1.2.3", "1.2.10", "1.3.0"),
        ("^1.2.3", "1.10.0", "1.2.2"),
        ("^0.2.3", "0.2.9", "0.3.0"),
        (">= 1.2, <2", "1.2.0", "2.0.0"),
        (">1.2", "1.3.0", "1.2.5"),
        ("1.0.0 - 1.4", "1.4.9", "1.5.0"),
        ("1.x || >=3.0.0-0", "3.1.0-rc.1", "2.0.0"),
    ],
)
def test_ranges_of_versions_are_read_as_helm_reads_them(wanted, inside, outside):
    assert satisfies(inside, wanted)
    assert not satisfies(outside, wanted)
