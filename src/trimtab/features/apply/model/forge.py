"""Describes a forge (GitHub, GitLab or Gitea) and its pull requests, or merge requests."""

from typing import Literal, Protocol

from msgspec import Struct

ForgeKind = Literal["github", "gitlab", "gitea"]


class ForgeRepository(Struct, frozen=True, kw_only=True):
    """Says where a forge keeps a repository."""

    kind: ForgeKind
    api_url: str  # such as https://api.github.com or https://git.example.com/api/v4
    path: str  # owner/name, with any of GitLab's subgroups between them


class PullRequest(Struct, frozen=True, kw_only=True):
    """Describes a request to merge one branch of a repository into another of its branches."""

    number: int
    url: str  # of its page
    state: Literal["open", "closed", "merged"]  # `closed` means without a merge
    title: str
    body: str
    branch: str
    base: str
    head_commit: str  # empty if the forge does not know it


class Forge(Protocol):
    """Reads and changes the pull requests of one repository. A failure raises SourceError."""

    @property
    def longest_body(self) -> int:
        """The most characters that the forge takes as the text of a request."""

    async def default_branch(self) -> str: ...

    async def requests_of(self, branch: str) -> list[PullRequest]:
        """Returns a branch's requests in every state, newest first, and none from a fork.

        The forge is asked once for each branch. Later answers add only this object's own changes.
        """

    async def open(self, *, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Opens a request for a pushed branch, or returns the open request that it already has."""

    async def update(self, request: PullRequest, *, title: str, body: str) -> PullRequest: ...

    async def close(self, request: PullRequest, *, body: str | None = None) -> PullRequest:
        """Closes a request without merging it, and gives it any new text in the same call."""
