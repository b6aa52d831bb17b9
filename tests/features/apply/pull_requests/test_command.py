"""What `apply --pull-request` does with the user's checkout, token and text."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.features.apply.gitops.folders import resized
from tests.features.apply.pull_requests.conftest import FILES, git
from tests.features.recommend.output.samples import row
from trimtab.base.errors import InputError
from trimtab.features.apply.logic.forges import forge_repository
from trimtab.features.apply.logic.pull_requests.access import choose_token, is_forge_address
from trimtab.features.recommend.model.report import Cluster

API = "deploy/prod/api.yaml"
PAGE = Path(__file__).parents[4] / "docs/pull-requests.md"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_dirty_checkout_is_left_alone_and_the_remote_is_what_counts(project, tmp_path):
    ours, newer = project.checkout, FILES[API].replace("\n", "\r\n") + "# newer\r\n"
    project.push({API: newer})
    project.push({".gitattributes": "*.md text\n*.yaml ident eol=crlf\n"}, "main", "-m", "Add")
    for text in ("stashed", "staged"):
        (ours / API).write_text(text)
        git(ours, *(["stash"] if text == "stashed" else ["add", API]))
    (ours / API).write_text("unstaged")
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for name in ("pre-push", "post-checkout", "reference-transaction", "post-index-change"):
        (hooks / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (hooks / name).chmod(0o755)
    for key, value in (("core.hooksPath", hooks), ("user.name", "Bo"), ("user.email", "b@o.test")):
        git(ours, "config", key, value)
    before = contents(ours)
    assert project.apply(row()).status == 0
    assert contents(ours) == before
    assert not (tmp_path / "ran").exists()
    assert "# newer" in project.proposed()
    branch = project.request["branch"]
    assert git(project.remote, "diff", "--numstat", "main", branch) == f"2\t2\t{API}"
    assert git(project.remote, "log", "-1", "--format=%an %ae", branch) == "Bo b@o.test"


def test_another_base_branch_gets_the_request(project):
    git(project.remote, "branch", "live", "main")
    project.push({API: "# live\n" + FILES[API]}, "live")
    assert "--base-branch" in project.apply(row(), flags=["--base-branch", "lost"]).refusal
    project.apply(row(), flags=["--yes", "--base-branch", "live"])
    assert project.request["base"] == "live"
    assert project.proposed() == "# live\n" + resized(FILES[API])


def test_nothing_changes_in_a_dry_run_or_without_consent(project):
    with project.unchanged():
        shown, unasked = (project.apply(row(), flags=flags) for flags in (["--dry-run"], []))
    assert (shown.status, unasked.status) == (0, 2)
    assert "add --yes" in unasked.err
    assert "+            cpu: 250m" in shown.err
    assert "This will open the pull request" in shown.err
    assert "### Evidence" in shown.out


def test_only_the_flag_asks_for_a_pull_request(project, run, config):
    project.apply(row(), flags=["--dry-run"])
    words = ["apply", "--report", project.root / "report.json", "--yes"]
    assert "without --files" in run(*words, "--pull-request").refusal
    words += ["--files", project.checkout / "deploy/prod"]
    assert "without --pull-request" in run(*words, "--per-namespace").refusal
    with project.unchanged():
        assert run(*words, PULL_REQUEST=1).status == 0
        config.write_text("pull-request: true\n")
        assert "pull-request" in run(*words).refusal


def test_a_missing_or_refused_token_stops_the_run_before_any_push(project, monkeypatch):
    with project.unchanged():
        monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "made-up-and-expired")
        refused = project.apply(row())
        monkeypatch.delenv("GH_ENTERPRISE_TOKEN")
        monkeypatch.setenv("GITHUB_TOKEN", "made-up-for-github-com")
        calls = len(project.forge.calls)
        assert "set GH_ENTERPRISE_TOKEN" in project.apply(row()).refusal
    assert (refused.status != 0, len(project.forge.calls)) == (True, calls)
    assert "made-up" not in refused.out + refused.err


@pytest.mark.parametrize(
    ("url", "kind", "variables", "sent"),
    [
        ("git@github.com:a/b", None, "GITHUB_TOKEN=t", True),
        ("git@github.com:a/b", None, "GITHUB_TOKEN=t GITHUB_SERVER_URL=https://ghe.test", False),
        ("git@ghe.test:a/b", "github", "GITHUB_TOKEN=t GITHUB_SERVER_URL=https://ghe.test", True),
        ("git@ghe.test:a/b", "github", "GH_TOKEN=t", False),
        ("git@gitlab.com:a/b", None, "GITHUB_TOKEN=t", False),
        ("git@gitlab.com:a/b", None, "GITLAB_TOKEN=t CI_SERVER_URL=https://lab.test", False),
        ("git@codeberg.org:a/b", None, "FORGEJO_TOKEN=t", True),
    ],
)
def test_a_token_goes_only_to_the_server_that_it_is_for(url, kind, variables, sent):
    repository = forge_repository(url, kind)
    environment = dict(each.split("=") for each in variables.split())
    if sent:
        assert choose_token(repository, environment) == "t"
    else:
        with pytest.raises(InputError):
            choose_token(repository, environment)


def test_git_gets_the_token_only_for_the_forge_itself():
    repository = forge_repository("https://github.com/a/b")
    assert is_forge_address("https://github.com/a/b", repository)
    others = ["http://github.com/a/b", "https://github.com:8443/a/b", "https://mirror.test/a/b"]
    assert not any(is_forge_address(url, repository) for url in others)


def test_the_text_has_the_saving_and_keeps_users_text_as_text(project):
    odd = "@ann #1 !2 <img src=x> [a](https://x.test)\n/merge"
    project.apply(
        row(notes={"odd": odd}),
        cluster=Cluster(source="prometheus", name=odd),
        settings={"cpu_price": 0.04, "memory_price": 0},
    )
    title, body = project.request["title"], project.request["body"]
    assert body.startswith("**Requests fall by 2.25 cores and 2.12 GiB: 65.70 a month less")
    assert "### Evidence" in body
    assert not re.search(r"@ann|#1|!2|(?<!\\)<img|https://x|^/", f"{title}\n{body}", re.MULTILINE)


@pytest.mark.parametrize("project", ["github", "gitlab"], indirect=True)
def test_the_weekly_job_works_in_a_shallow_detached_checkout(project, installed, monkeypatch):
    """The usage comes from a file here, in place of the runner's cluster."""
    github, gitlab = map(yaml.safe_load, re.findall(r"(?s)```yaml\n(.*?)```", PAGE.read_text()))
    script = gitlab["right-size"]["script"]
    if project.forge.kind == "github":
        script = github["jobs"]["right-size"]["steps"][-1]["run"]
    lines = [f"{1_700_000_000 + 900 * n},shop,api,app,0.2,300Mi,1,1Gi" for n in range(1400)]
    usage = project.root / "usage.csv"
    header = "time,namespace,workload,container,cpu,memory,cpu_request,memory_request"
    usage.write_text("\n".join([header, *lines]))
    monkeypatch.delenv("GH_ENTERPRISE_TOKEN")
    monkeypatch.setenv("GITHUB_TOKEN", project.forge.token)
    monkeypatch.setenv("TRIMTAB_FROM", str(usage))
    for name in ("GITHUB_SERVER_URL", "CI_SERVER_URL"):
        monkeypatch.setenv(name, project.forge.url)
    git(project.checkout, "checkout", "-q", "--detach")
    script = script.replace("trimtab ", "python -m trimtab ", 1)
    done = subprocess.run(["sh", "-ec", script], cwd=project.checkout, capture_output=True)
    assert (done.returncode, project.states) == (0, ["open"]), done.stderr
    assert project.edited() == ["api"]
    assert git(project.remote, "log", "-1", "--format=%an", project.request["branch"]) == "trimtab"
