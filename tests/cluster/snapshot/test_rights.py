"""Limited rights, and wrong namespaces."""

import json

import pytest

import trimtab
from tests.cluster.snapshot.objects import MI, Space, grant, rows, said, snapshot

VIEW = (
    *("pods", "deployments", "statefulsets", "daemonsets", "replicasets", "jobs", "cronjobs"),
    *("horizontalpodautoscalers", "limitranges", "resourcequotas", "namespaces"),
)


@pytest.fixture(scope="module")
def team(api_server):
    space = Space(api_server)
    space.deployment("api")
    space.uses("api-5d8f7c9b6-x2k4p", 0.2, 300)
    return space


@pytest.fixture(scope="module")
def url(team, _servers):
    with _servers.prometheus_with(team.series) as server:
        yield server.url


def test_rights_to_one_namespace_give_the_admins_rows(team, url):
    user = team.user(*VIEW, "scaledobjects")
    report = team.recommend(url, kubeconfig=user, policies=False)  # their CRDs may be installed
    assert report.complete and report.containers == team.recommend(url).containers
    assert report.containers[0].recommended.requests.cpu < 0.5
    assert said(report, "skipped-check") == (
        "Skipped the check of node sizes: it needs `list` on nodes."
    )


def test_without_n_the_contexts_namespace_is_read(team, url):
    path = team.user(*VIEW)
    config = json.loads(path.read_text())
    config["contexts"][0]["context"]["namespace"] = team.name
    path.write_text(json.dumps(config))
    report = team.recommend(url, kubeconfig=path, namespace=[])
    assert report.complete and list(rows(report)) == ["Deployment/api/app"]
    assert "`list` on namespaces" in said(report, "skipped-check")


def test_with_pods_alone_every_skipped_check_names_its_right(team, url):
    report = team.recommend(url, kubeconfig=team.user("pods"))
    skipped = said(report, "skipped-check")
    assert all(f"` on {resource}" in skipped for resource in (*VIEW[1:], "nodes"))
    row = rows(report)["Deployment/api/app"]
    assert row.usage.memory_max == 300 * MI and row.target is None
    assert row.recommended == row.current  # an HPA might scale on it


def test_pods_find_their_deployment_without_its_replica_sets(team):
    found = team.workloads(team.user("pods", "deployments"))
    assert list(found) == ["Deployment/api"] and len(found["Deployment/api"].pods) == 1


def test_namespaces_whose_pods_are_forbidden_are_left_out(team, api_server):
    Space(api_server).deployment("hidden")
    user = team.user("pods")
    rule = {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["list"]}
    grant(api_server, team.name, user.suffix[1:], [rule])
    found = snapshot(user, [])
    assert [each.name for each in found.namespaces] == [team.name] and found.complete
    assert "`list` on pods" in said(found, "skipped-check")


def test_a_forbidden_namespace_that_was_asked_for_makes_the_report_incomplete(team, url):
    user = team.user(*VIEW)
    report = team.recommend(url, kubeconfig=user, namespace=[team.name, "kube-system"])
    assert not report.complete and len(report.containers) == 1
    assert "in kube-system: it needs `list` on pods" in said(report, "skipped-check")
    with pytest.raises(trimtab.SourceError, match=r"may not list pods in kube-system.*doctor"):
        team.recommend(url, kubeconfig=user, namespace="kube-system")


@pytest.mark.parametrize("name", ["", " ", ",", "Shop", "a/pods", "..", "a?b", "-a", "a" * 64])
def test_an_impossible_namespace_is_refused(team, url, name):
    with pytest.raises(trimtab.InputError, match="is not a namespace's name"):
        team.recommend(url, namespace=name)


def test_a_missing_namespace_is_told_from_an_empty_one(team, url, api_server):
    with pytest.raises(trimtab.InputError, match="there is no namespace nowhere"):
        team.recommend(url, namespace=[team.name, "nowhere"])
    assert said(Space(api_server).recommend(url), "no-workloads")
