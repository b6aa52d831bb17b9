"""A Kubernetes object on its way through kustomizations, and how patches select it."""

import functools
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.nodes import Node, Route
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.workloads import Target

HPA, SCALED_OBJECT = "HorizontalPodAutoscaler", "ScaledObject"

_BUILT_IN_GROUPS = ("", "apps", "batch", "autoscaling")
_OURS = {"resources", "metrics", "triggers"}
_ABOVE_OURS = {"spec", "jobTemplate", "template", "containers", "initContainers"}
# Go matches in linear time, and Python may not: repeats of repeats are not tried.
_SLOW_PATTERN = re.compile(r"\)[*+{]|([*+?{][^*+?{]*){5}")


class Name(NamedTuple):
    namespace: str  # empty where none is written
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Manifest:
    tree: Node
    written: Node  # before any patch
    kind: str
    api_version: str
    names: tuple[Name, ...]  # each that it has had, ending with the present one
    entered: Name  # the one that the `patches` of the last kustomization see
    patches: tuple[Node, ...] = ()  # strategic merges and lists of operations, as applied
    doubt: str = ""  # why its real values may not be those in `tree`

    @classmethod
    def of(cls, document: Node) -> "Manifest":
        name = name_in(document)
        kind, version = document.at("kind").text, document.at("apiVersion").text
        return cls(document, document, kind, version, (name,), name)

    @property
    def name(self) -> str:
        return self.names[-1].name

    @property
    def namespace(self) -> str:
        return self.names[-1].namespace

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def custom(self) -> bool:
        """Kustomize has no schema for it, so a merge replaces its lists."""
        return self.group not in _BUILT_IN_GROUPS

    def is_a(self, target: Target) -> bool:
        return (self.group, self.kind) == (target.api_version.rpartition("/")[0], target.kind)

    def renamed(self, name: Name) -> "Manifest":
        return self if name == self.names[-1] else replace(self, names=(*self.names, name))

    def doubted(self, doubt: str) -> "Manifest":
        return self if self.doubt else replace(self, doubt=doubt)

    def is_named_by(self, patch: "Manifest") -> bool:
        """For a strategic merge that has no `target`."""
        return (self.kind, self.api_version) == (patch.kind, patch.api_version) and any(
            name == patch.name and (namespace or "default") == (patch.namespace or "default")
            for namespace, name in self.names
        )

    def is_selected_by(self, target: Node) -> bool:
        ends = (self.names[0], self.names[-1])
        return (
            _fits(target.at("name").text, ends[0].name, ends[1].name)
            and _fits(target.at("kind").text, self.kind)
            and _fits(target.at("namespace").text, *(each.namespace or "default" for each in ends))
            and _fits(target.at("group").text, self.group)
            and _fits(target.at("version").text, self.api_version.rpartition("/")[2])
            and self._has("labels", target.at("labelSelector").text)
            and self._has("annotations", target.at("annotationSelector").text)
        )

    def _has(self, section: str, selector: str) -> bool:
        found = self.tree.at("metadata", section).mapping
        return matches({key: each.text for key, each in found.items()}, parse_selector(selector))


def name_in(document: Node) -> Name:
    return Name(*(document.at("metadata", key).text for key in Name._fields))


def objects_in(documents: list[Node]) -> list[Node]:
    """With each List opened."""
    found = []
    for document in documents:
        if document.at("kind").text.endswith("List") and "items" in document.mapping:
            found += objects_in(document.at("items").items)
        elif document.mapping:
            found.append(document)
    return found


def concerns_us(steps: Route) -> bool:
    """Whether a change at this field can reach a container's resources or a scaling target."""
    words = [step for step in steps if isinstance(step, str) and step.isidentifier()]
    if words[:1] == ["metadata"]:
        return words[1:] in ([], ["name"], ["namespace"])
    beyond = [word for word in words if word not in _ABOVE_OURS]
    return not beyond or beyond[0] in _OURS or beyond == ["name"]


def _fits(pattern: str, *texts: str) -> bool:
    return not pattern or any(map(_compiled(pattern).fullmatch, texts))


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        if len(pattern) < 4096 and "[:" not in pattern and not _SLOW_PATTERN.search(pattern):
            return re.compile(pattern)
    except (re.error, RecursionError):
        pass
    raise InputError("its target has a pattern that trimtab does not evaluate")
