"""Lists what differs between the REST APIs of GitHub, GitLab and Gitea."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from msgspec import Struct

from trimtab.features.apply.model.forge import ForgeKind, PullRequest


class _Repository(Struct):
    id: int


class _Branch(Struct):
    ref: str
    label: str | None = None
    sha: str | None = None
    repo: _Repository | None = None  # None once a fork has been deleted


class GitHubPull(Struct):
    """Holds the fields that trimtab reads from a pull request of GitHub."""

    number: int
    html_url: str
    state: str
    title: str
    head: _Branch
    base: _Branch
    body: str | None = None
    merged_at: str | None = None

    @property
    def from_fork(self) -> bool:
        return self.head.repo != self.base.repo

    @property
    def branch(self) -> str:
        return self.head.ref

    def request(self) -> PullRequest:
        return PullRequest(
            number=self.number,
            url=self.html_url,
            state="open" if self.state == "open" else "merged" if self.merged_at else "closed",
            title=self.title,
            body=self.body or "",
            branch=self.branch,
            base=self.base.ref,
            head_commit=self.head.sha or "",
        )


class GiteaPull(GitHubPull):
    """Reads a pull request of Gitea, whose `ref` becomes refs/pull/N/head if the branch is gone."""

    @property
    def branch(self) -> str:
        return self.head.label or self.head.ref


class GitLabMergeRequest(Struct):
    """Holds the fields that trimtab reads from a merge request of GitLab."""

    iid: int
    web_url: str
    state: str  # `locked` while it is being merged
    title: str
    source_branch: str
    target_branch: str
    target_project_id: int
    source_project_id: int | None = None
    description: str | None = None
    sha: str | None = None

    @property
    def from_fork(self) -> bool:
        return self.source_project_id != self.target_project_id

    def request(self) -> PullRequest:
        ended = self.state in ("closed", "merged")
        return PullRequest(
            number=self.iid,
            url=self.web_url,
            state="merged" if self.state == "merged" else "closed" if ended else "open",
            title=self.title,
            body=self.description or "",
            branch=self.source_branch,
            base=self.target_branch,
            head_commit=self.sha or "",
        )


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Gives the paths, field names and limits of one forge's API."""

    name: str
    headers: Mapping[str, str] = field(default_factory=dict)
    repositories: str  # the path that the repository's own path is added to
    separator: str  # between the parts of the repository's path, in a URL
    requests: str  # the path of the requests, under the repository
    reply: type[GitHubPull | GitLabMergeRequest]
    listing: Mapping[str, str]  # the query for a branch's requests, with {owner} and {branch}
    branch_field: str
    base_field: str
    body_field: str
    opening: Mapping[str, object] = field(default_factory=dict)  # further fields of a new request
    update_method: str
    closing: Mapping[str, str]  # the fields that close a request
    longest_body: int
    rate_limit_prefix: str  # of the headers that end in Remaining and Reset
    token_needs: str


_GITHUB = Dialect(
    name="GitHub",
    headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
    repositories="repos",
    separator="/",
    requests="pulls",
    reply=GitHubPull,
    listing={"state": "all", "head": "{owner}:{branch}", "per_page": "100"},
    branch_field="head",
    base_field="base",
    body_field="body",
    update_method="PATCH",
    closing={"state": "closed"},
    longest_body=65_536,
    rate_limit_prefix="X-RateLimit-",
    token_needs=(
        "write access to Contents and Pull requests (for a classic token, the scope `repo`)"
    ),
)

DIALECTS: Mapping[ForgeKind, Dialect] = {
    "github": _GITHUB,
    "gitlab": Dialect(
        name="GitLab",
        repositories="projects",
        separator="%2F",
        requests="merge_requests",
        reply=GitLabMergeRequest,
        listing={"state": "all", "source_branch": "{branch}", "per_page": "100"},
        branch_field="source_branch",
        base_field="target_branch",
        body_field="description",
        opening={"remove_source_branch": True},
        update_method="PUT",
        closing={"state_event": "close"},
        longest_body=250_000,  # GitLab takes 1 MiB, and a character has up to four bytes.
        rate_limit_prefix="RateLimit-",
        token_needs="the scope `api` and the role Developer (CI_JOB_TOKEN is not enough)",
    ),
    "gitea": replace(
        _GITHUB,
        name="Gitea",
        headers={},
        reply=GiteaPull,
        listing={"state": "all", "limit": "50"},  # Gitea cannot list by branch.
        token_needs="the scope `write:repository`, and a user who may write to the repository",
    ),
}
