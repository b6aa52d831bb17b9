"""What `--pull-request` does on a real Gitea once people have acted on its request."""

import os

import msgspec

from tests.features.apply.gitops.folders import deployment
from tests.features.recommend.output.samples import report, row


def test_a_request_is_updated_until_a_person_pushes_and_stays_declined(
    gitea, run, tmp_path, monkeypatch
):
    remote = gitea.new_repository()
    clone = remote.clone(tmp_path / "deploy")
    clone.push({"api.yaml": deployment(namespace="shop")})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GITEA_TOKEN", gitea.token)

    def propose(size):
        """Returns the only request that the repository has after a run."""
        saved = tmp_path / "report.json"
        saved.write_bytes(msgspec.json.encode(report(row(then=size))))
        flags = ["--files", clone.folder, "--pull-request", "--forge=gitea", "--yes"]
        done = run("apply", "--report", saved, *flags)
        assert done.status == 0, done.out + done.err
        (request,) = remote.requests()
        return request

    assert "250m" in propose("250m 300Mi")["body"]
    updated = propose("500m 300Mi")
    branch = updated["head"]["ref"]
    clone.pull(branch)
    assert "500m" in updated["body"] and "500m" in (clone.folder / "api.yaml").read_text()

    theirs = clone.push({"notes.md": "Check the sale first.\n"})
    assert propose("700m 300Mi")["body"] == updated["body"]
    assert clone.pull(branch) == theirs

    # With the branch gone, only the closed request itself can keep trimtab from asking again.
    remote.decline(updated["number"])
    remote.call("DELETE", f"/branches/{branch}")
    assert propose("700m 300Mi")["state"] == "closed"
    assert [each["name"] for each in remote.call("GET", "/branches")] == ["main"]
