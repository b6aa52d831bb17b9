"""Describes what `apply --pull-request` proposes, and what it does with each pull request."""

from typing import Literal

from msgspec import Struct

from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.forge import PullRequest
from trimtab.features.recommend.model.report import Report


class ProposedWorkload(Struct, frozen=True, array_like=True):
    """Records what a pull request proposes for one workload."""

    namespace: str  # a digest, as `key` is, so that long names take no more room
    key: str
    before: str  # a digest of the sizes that the cluster had
    cpu: tuple[float | None, ...]  # each proposed figure in cores, in the containers' order
    memory: tuple[float | None, ...]  # the same in bytes
    replicas: tuple[int | None, ...]  # the bounds of a tuned HPA
    oom_kills: int


class RequestRecord(Struct, frozen=True, kw_only=True):
    """Records what a pull request proposes. It is kept in a comment in the request's text."""

    workloads: tuple[ProposedWorkload, ...]
    resources: tuple[str, ...]  # those that the report sized
    until: int  # the end of the report's history
    files: str  # a digest of the edited files, as the base branch had them
    commit: str = ""
    withdrawn: bool = False  # trimtab closed the request, so nobody declined it


class RequestName(Struct, frozen=True):
    """Identifies the pull requests for one cluster, folder and namespace from run to run."""

    branch: str
    title: str


class BranchTip(Struct, frozen=True):
    """Describes the last commit of a remote branch."""

    commit: str
    is_ours: bool  # trimtab made the commit, and nobody has amended or rebased it


class RequestStep(Struct, frozen=True, kw_only=True):
    """Says what to do with one branch and its pull request, and why."""

    # `hold` leaves a request as it is because the report says too little to change it.
    action: Literal["open", "update", "close", "leave", "hold"]
    name: RequestName
    history: tuple[PullRequest, ...]  # the branch's requests, newest first
    request: PullRequest | None  # the open one
    tip: BranchTip | None
    report: Report
    plan: FilePlan
    record: RequestRecord
    remarks: tuple[str, ...] = ()

    @property
    def writes(self) -> bool:
        return self.action in ("open", "update", "close")
