"""The client of Gitea, against a real Gitea."""

import base64

import pytest

from tests.cluster.client.helpers import in_loop
from tests.support.gitea import BOT, PAGE_SIZE, GiteaRepository
from trimtab.base.errors import SourceError
from trimtab.features.apply.workflow.forges import connect

BRANCH = "trimtab/sizes"
NEW = {"branch": BRANCH, "base": "main", "title": "Resize", "body": "Saves 2 cores."}


def new_branch(repository, branch, **login):
    content = base64.b64encode(b"cpu: 1\n").decode()
    made = repository.call("POST", "/contents/a.yaml", content=content, new_branch=branch, **login)
    return made["commit"]["sha"]


@in_loop
async def test_requests_are_found_across_pages_without_forks_and_after_the_branch_is_gone(gitea):
    repository = gitea.new_repository()
    made = repository.call("POST", "/forks", token=gitea.token, name="fork")
    new_branch(GiteaRepository(gitea, made["full_name"]), BRANCH, token=gitea.token)
    commit = new_branch(repository, BRANCH)
    async with connect(repository.repository, gitea.token) as forge:
        assert await forge.default_branch() == "main"
        for _ in range(PAGE_SIZE):
            opened = await forge.open(**NEW)
            assert (await forge.close(opened, body="Not needed.")).state == "closed"
        opened = await forge.open(**NEW)
        assert (opened.state, opened.head_commit) == ("open", commit)
        assert await forge.open(**NEW) == opened
        await forge.update(opened, title="Resize more", body="Saves 3 cores.")
    repository.call("POST", "/pulls", head=f"{BOT}:{BRANCH}", base="main", title="From a fork")
    repository.merge(opened.number, delete_branch=True)
    repository.call("PATCH", name="renamed")
    async with connect(repository.repository, gitea.token) as forge:
        merged, *closed = await forge.requests_of(BRANCH)
        assert await forge.requests_of("trimtab") == []
    assert (merged.number, merged.state, merged.head_commit) == (opened.number, "merged", commit)
    assert (merged.title, merged.body) == ("Resize more", "Saves 3 cores.")
    assert [(each.state, each.body) for each in closed] == [("closed", "Not needed.")] * PAGE_SIZE


@in_loop
async def test_a_refused_token_is_told_what_it_needs(gitea):
    repository = gitea.new_repository()
    tokens = {"refused": "0" * 40, "denied": gitea.new_token(BOT, "read:repository")}
    for word, token in tokens.items():
        with pytest.raises(SourceError, match=f"{word}.*`write:repository`") as caught:
            async with connect(repository.repository, token) as forge:
                await forge.open(**NEW)
        assert token not in str(caught.value)
