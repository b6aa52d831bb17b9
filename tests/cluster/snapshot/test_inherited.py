"""Where --group-by finds a workload's label or annotation, on a real API server."""

import pytest

import trimtab
from tests.cluster.snapshot.objects import KRUISE, Space, said, template, unlisted

SECRET = {"example.com/token": "hunter2"}


@pytest.fixture(scope="module")
def space(api_server):
    def tags(team):
        return {"labels": {"app": "any", "team": team}, "annotations": {"team": team, **SECRET}}

    space = Space(api_server, **tags("namespace"))
    space.deployment("own", pods=template(**tags("template")), **tags("workload"))
    space.deployment("templated", pods=template(**tags("template")), labels={"app": "any"})
    space.deployment("plain")
    space.deployment("blank", **tags(""))
    space.pod("bare", **tags("pod"))
    space.pod("custom-0", unlisted(KRUISE, "CloneSet", "custom"), **tags("pod"))
    space.uses("bare", 0.1, 100)
    return space


@pytest.fixture
def store(space, prometheus_with):
    return prometheus_with(space.series).url


@pytest.mark.parametrize("by", ["label:team", "annotation:team"])
def test_the_workload_comes_before_its_template_and_its_namespace(space, store, by):
    report = space.recommend(store, group_by=by)
    assert {row.workload: row.group for row in report.containers} == {
        "own": "workload",
        "templated": "template",
        "plain": "namespace",
        "blank": "namespace",
        "bare": "pod",
        "custom": "pod",
    }
    assert not said(report, "groups")
    assert "hunter2" not in trimtab.render(report, "json")


def test_a_note_says_that_the_namespace_could_not_be_read(space, store):
    user = space.user("pods", "deployments", "replicasets")
    report = space.recommend(store, kubeconfig=user, group_by="annotation:team")
    assert {row.workload for row in report.containers if row.group is None} == {"plain", "blank"}
    assert f"Namespace objects of {space.name} could not be read" in said(report, "groups")
