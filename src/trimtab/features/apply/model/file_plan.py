"""Describes what `apply --files` would write, and what becomes of each workload."""

from typing import Any, Literal

from msgspec import Struct

from trimtab.features.recommend.model.report import Recommendation

# `absent`: the folder has no manifest for the workload. `elsewhere`: no pod template sets its size.
State = Literal["changed", "already", "skipped", "absent", "elsewhere"]


class FileChange(Struct, frozen=True, kw_only=True):
    """One file's text before and after its edits."""

    path: str  # absolute, with symbolic links resolved
    name: str  # within the folder
    encoding: str
    before: str  # with its BOM and line ends
    after: str
    edits: tuple[tuple[int, int, str], ...]  # in order: a span of `before`, and its new text
    heap_flags: frozenset[str] = frozenset()  # old and new; the text around them may be secret
    parsed: dict[str, list[Any]] = {}  # by text, the YAML documents that need no parsing again


class EditOutcome(Struct, frozen=True, kw_only=True):
    """The result of `apply --files` for a workload, or for its containers that no template sets."""

    rows: tuple[Recommendation, ...]
    state: State
    files: tuple[str, ...] = ()  # by name
    reason: str = ""  # why it stays as it is, and what to do
    suggestion: str = ""  # entries for a kustomization's `patches` that would make the change


class FilePlan(Struct, frozen=True):
    files: tuple[FileChange, ...]
    outcomes: tuple[EditOutcome, ...]
    notes: tuple[str, ...] = ()  # such as that another version of a chart was rendered

    @property
    def complete(self) -> bool:
        return all(outcome.state not in ("skipped", "absent") for outcome in self.outcomes)
