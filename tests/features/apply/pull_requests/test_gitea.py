"""Git's side of a pull request over HTTP, on a real Gitea."""

import os
import re

import msgspec

from tests.features.apply.pull_requests.conftest import FILES, git
from tests.features.recommend.output.samples import report, row


def test_git_signs_in_with_the_token_and_the_page_shows_text(gitea, run, tmp_path, monkeypatch):
    remote, ours, stored = gitea.new_repository(), tmp_path / "ours", tmp_path / "credentials"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git(tmp_path, "clone", "-q", remote.owner_url, ours)
    (ours / "api.yaml").write_text(FILES["deploy/prod/api.yaml"])
    git(ours, "add", "-A")
    git(ours, "commit", "-qm", "Add the API")
    git(ours, "push", "-q")
    # A CI job's URL has a password that may not push, and a laptop stores what Git signs in with.
    git(ours, "remote", "set-url", "origin", remote.url.replace("//", "//job:made-up@"))
    git(ours, "config", "credential.helper", f"store --file={stored}")
    monkeypatch.setenv("GITEA_TOKEN", gitea.token)
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "commands"))
    odd = {"odd": "@shop #1 !1 <img src=x> [a](https://x.test) https://x.test a@x.test"}

    def apply(then):
        saved = tmp_path / "report.json"
        saved.write_bytes(msgspec.json.encode(report(row(then=then, notes=odd))))
        flags = ["--files", ours, "--pull-request", "--forge", "gitea", "--yes"]
        done = run("apply", "--report", saved, *flags)
        assert done.status == 0, done.err
        assert gitea.token not in done.out + done.err
        return done.out.splitlines()[-1]

    assert apply("250m 300Mi").startswith("Opened")
    assert apply("500m 300Mi").startswith("Updated")
    assert apply("510m 300Mi").startswith("No pull request")
    commands = (tmp_path / "commands").read_text()
    assert ("git push" in commands, gitea.token in commands) == (True, False)
    assert not stored.exists()

    (request,) = remote.requests()
    fields = {"Text": request["body"], "Mode": "comment", "Context": f"/{remote.path}"}
    page = gitea.api.post("/markdown", json=fields).raise_for_status().text
    assert "<table>" in page
    assert not re.search("<a |<img|trimtab:v1", page)

    remote.merge(1, "squash", delete_branch=True)
    assert apply("500m 300Mi").startswith("No pull request")
