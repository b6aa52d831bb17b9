"""What becomes of a pull request from one run to the next."""

from datetime import UTC, datetime

import pytest

from tests.features.apply.gitops.folders import deployment, resized
from tests.features.apply.pull_requests.conftest import FILES, git
from tests.features.recommend.output.samples import row, without_data
from tests.support.forges import Answer
from trimtab.features.recommend.model.report import Cluster, Window
from trimtab.sizing.model import Usage

API = "deploy/prod/api.yaml"
FINE = row(then="1 1Gi", status="ok")


def killed(times, then="1 2Gi"):
    return row(then=then, status="oom-killed", usage=Usage(oom_kills=times))


@pytest.mark.parametrize("project", ["github", "gitlab"], indirect=True)
def test_one_request_is_opened_and_only_a_real_drift_updates_it(project):
    done = project.apply(row())
    assert (done.status, project.states) == (0, ["open"]), done.err
    assert done.out.endswith("/1\n")
    assert project.proposed() == resized(FILES[API])
    with project.unchanged():
        assert "up to date" in project.apply(row(then="270m 320Mi")).err
        project.apply(row(then="400m 300Mi"), flags=["--yes", "--min-change", "70%"])
    project.request["title"] = title = f"OPS-7: {project.request['title']}"
    project.push({"README.md": "Hello"})
    project.apply(row(then="280m 300Mi"))
    assert (project.states, project.request["title"]) == (["open"], title)
    assert "280m" in project.proposed()
    assert "280m" in project.request["body"]
    parent = git(project.remote, "rev-parse", f"{project.request['branch']}^")
    assert parent == git(project.remote, "rev-parse", "main")


def test_the_commit_is_rebuilt_only_if_the_base_changes_an_edited_file(project):
    project.apply(row())
    project.push({"README.md": "Hello"})
    with project.unchanged():
        project.apply(row())
    project.push({API: "# Ask Ann first.\n" + FILES[API]})
    project.apply(row())
    assert project.proposed() == "# Ask Ann first.\n" + resized(FILES[API])


@pytest.mark.parametrize("how", [(), ("--amend", "--no-edit")])
def test_a_branch_that_a_person_has_pushed_to_is_left_to_them(project, how):
    project.apply(row())
    project.push({"note.txt": "mine"}, project.request["branch"], *how)
    with project.unchanged():
        for advice in (row(then="500m 300Mi"), FINE):
            done = project.apply(advice)
            assert (done.status, "Someone has pushed" in done.err) == (0, True)
    project.forge.merge(1)
    project.apply(row("web"))
    assert (project.states, project.edited()) == (["merged", "open"], ["web"])


def test_a_push_that_races_with_ours_is_kept(project, monkeypatch):
    from trimtab.features.apply.workflow.git import TemporaryClone

    project.apply(row())
    commit = TemporaryClone.commit

    def racing(*arguments):
        project.push({"note.txt": "mine"}, project.request["branch"])
        return commit(*arguments)

    monkeypatch.setattr(TemporaryClone, "commit", racing)
    done = project.apply(row(then="500m 300Mi"))
    assert (done.status, project.edited()) == (3, ["api", "note.txt"])
    assert "500m" not in project.request["body"]


def test_a_request_that_is_closed_during_the_question_stays_declined(project, monkeypatch):
    project.apply(row())
    confirm = "trimtab.features.apply.command.confirm"
    monkeypatch.setattr(confirm, lambda *_, **__: project.forge.decline(1))
    with project.unchanged():
        assert "has just changed" in project.apply(row(then="500m 300Mi")).err


def test_a_closed_request_declines_its_workloads_until_it_is_renamed(project):
    project.apply(row())
    project.forge.decline(1)
    git(project.remote, "branch", "-D", project.request["branch"])
    with project.unchanged():
        done = project.apply(row(then="600m 700Mi"))
    assert (done.status, "another title" in done.err) == (0, True)
    project.apply(row(), row("web"))
    assert (project.states, project.edited()) == (["closed", "open"], ["web"])
    project.forge.requests[0]["title"] = "Not yet"
    project.apply(row(), row("web"))
    assert (project.states, project.edited()) == (["closed", "open"], ["api", "web"])


def test_a_closed_request_whose_text_was_replaced_declines_everything(project):
    project.apply(row())
    project.request["body"] = "No, thanks."
    project.forge.decline(1)
    with project.unchanged():
        project.apply(row(), row("web"))


def test_only_a_later_oom_kill_brings_a_declined_workload_back(project):
    project.apply(killed(2))
    project.forge.decline(1)
    with project.unchanged():
        project.apply(killed(2))
    project.apply(killed(3))
    with project.unchanged():
        project.apply(killed(1))
    project.forge.decline(2)
    april = Window(datetime(2026, 4, 1, tzinfo=UTC), datetime(2026, 4, 15, tzinfo=UTC))
    project.apply(killed(1), window=april)
    assert project.states == ["closed", "closed", "open"]


def test_after_a_merge_nothing_is_opened_until_the_upgraded_workload_needs_it(project):
    project.apply(row())
    project.forge.merge(1)
    with project.unchanged():
        for advice in (row(), row(then="400m 310Mi"), row(now="250m 300Mi", status="ok")):
            assert project.apply(advice).status == 0
    project.apply(row(now="250m 300Mi", then="500m 300Mi"))
    assert (project.states, "500m" in project.proposed()) == (["merged", "open"], True)


@pytest.mark.parametrize("rows", [[FINE], [row("web", then="1 1Gi", status="ok")]])
def test_a_request_that_is_no_longer_needed_is_closed_and_not_declined(project, rows):
    project.apply(row())
    assert project.apply(*rows).out.startswith("Closed")
    assert git(project.remote, "branch") == "* main"
    project.apply(row())
    assert project.states == ["closed", "open"]


def test_an_incomplete_or_narrower_report_takes_nothing_out_of_a_request(project):
    project.apply(row(), row("db", namespace="data"))
    fine = [FINE, row("db", then="1 1Gi", namespace="data", status="ok")]
    with project.unchanged():
        runs = [
            project.apply(*fine, complete=False),
            project.apply(*fine, settings={"resource": ["cpu"]}),
            project.apply(*fine, flags=["--yes", "-n", "shop"]),
            project.apply(*fine, flags=["--yes", "deploy/api"]),
            project.apply(row(then="500m 300Mi"), settings={"namespace": ["shop"]}),
            project.apply(FINE, settings={"selector": "team=a"}),
            project.apply(without_data("api"), fine[1]),
        ]
    assert {(done.status, "left as it is" in done.err) for done in runs} == {(3, True)}


def test_the_next_run_finishes_one_that_stopped_after_its_push(project):
    for method, cpu in (("POST", "250m"), ("PATCH", "500m")):
        project.forge.fail(Answer(400, {"message": "Not now"}), method=method)
        assert project.apply(row(then=f"{cpu} 300Mi")).status == 3
        assert "trimtab/" in git(project.remote, "branch")
        assert project.apply(row()).status == 0
        assert (project.states, project.proposed()) == (["open"], resized(FILES[API]))


def test_each_namespace_can_have_its_own_request(project):
    rows, flags = [row(), row("db", namespace="data")], ["--yes", "--per-namespace"]
    project.apply(*rows, flags=flags)
    assert [project.edited(each) for each in project.forge.requests] == [["db"], ["api"]]
    project.forge.decline(1)
    with project.unchanged():
        assert project.apply(*rows, flags=flags).status == 0


def test_a_cluster_keeps_its_request_under_any_context_name(project):
    for name, uid in (("laptop", "11111111-a"), ("ci", "11111111-a"), ("ci", "22222222-b")):
        project.apply(row(), cluster=Cluster(source="prometheus", name=name, uid=uid))
    assert project.states == ["open", "open"]


def test_a_large_request_fits_the_forge_and_the_rest_follows(project):
    names = [f"service-{number}" for number in range(520)]
    manifests = (deployment(name=name, namespace="shop") for name in names)
    project.push({"deploy/prod/all.yaml": "---\n".join(manifests)})
    rows = [row(name, then=f"{100 + n}m {200 + n}Mi") for n, name in enumerate(names)]
    assert "leaves out 20 workloads" in project.apply(*rows).err
    body = project.request["body"]
    assert len(body.encode()) <= 65_536
    assert "Changes 500 workloads" in body
    assert "### Evidence" in body
    project.forge.merge(1)
    project.apply(*rows)
    assert "Changes 20 workloads" in project.request["body"]


def test_a_reverted_request_is_declined_until_a_later_oom_kill(project):
    project.apply(row())
    project.forge.merge(1)
    project.push({API: FILES[API]})
    with project.unchanged():
        assert "reverted" in project.apply(row()).err
    project.apply(killed(1))
    assert project.states == ["merged", "open"]


def test_a_workload_that_can_no_longer_be_found_does_not_close_the_request(project):
    project.apply(row())
    project.push({API: "# It has moved into a chart that is not on this machine.\n"})
    with project.unchanged():
        assert project.apply(row()).status == 3
