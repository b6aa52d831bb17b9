"""The files of one run, each read and parsed once, and the limits on them all together."""

import posixpath
import re
from collections.abc import Mapping
from typing import Protocol

from trimtab.base.errors import InputError, TrimtabError
from trimtab.features.apply.logic.gitops.nodes import Node, Source
from trimtab.features.apply.logic.gitops.objects import objects_in
from trimtab.features.apply.logic.gitops.parsing import decode, parse, parse_inline

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MAX_VALUES = 5_000_000  # parsed, or passed through a kustomization

_MAY_MATTER = re.compile("containers|template|scaleTargetRef")
_KIND = re.compile(r"^kind: *(\S+)", re.MULTILINE)


class TooMuch(TrimtabError):
    """Ends the run, where an InputError only sets one file aside."""


class Files(Protocol):
    """Paths are absolute, with forward slashes."""

    folder: str  # only files within it may change
    manifests: list[str]  # the YAML and JSON files within it
    kustomizations: list[str]  # those of the whole repository
    charts: list[str]  # the folders of Helm charts

    def resolve(self, path: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def read(self, path: str) -> bytes: ...


class Library:
    def __init__(self, files: Files) -> None:
        self.files = files
        self._sources: dict[str, Source] = {}
        self._documents: dict[str, list[Node] | str] = {}
        self._inline: dict[Node, list[Node]] = {}
        self._values = 0

    def edited(self, texts: Mapping[str, str]) -> "Library":
        """The same files, as they would be with these texts."""
        other = Library(self.files)
        other._sources = {
            path: source._replace(text=texts.get(path, source.text))
            for path, source in self._sources.items()
        }
        other._documents = {p: each for p, each in self._documents.items() if p not in texts}
        other._inline = self._inline
        return other

    def spend(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise TooMuch(f"its manifests come to over {MAX_VALUES:,} values")

    def holds(self, path: str) -> bool:
        return path.startswith(self.files.folder.rstrip("/") + "/")

    def name(self, path: str) -> str:
        return posixpath.relpath(path, self.files.folder)

    def place(self, node: Node) -> str:
        assert node.source
        line = node.source.text.count("\n", 0, node.start) + 1
        return f"{self.name(node.source.path)}:{line}"

    def beside(self, kustomization: str, reference: str) -> str:
        return self.files.resolve(posixpath.join(posixpath.dirname(kustomization), reference))

    def kustomization_in(self, folder: str) -> str | None:
        paths = (posixpath.join(folder, name) for name in KUSTOMIZATIONS)
        return next(filter(self.files.exists, paths), None)

    def peek(self, path: str) -> Source:
        """Without keeping it."""
        path = self.files.resolve(path)
        return self._sources.get(path) or decode(path, self.files.read(path))

    def source(self, path: str) -> Source:
        source = self.peek(path)
        return self._sources.setdefault(source.path, source)

    def documents(self, path: str) -> list[Node]:
        path = self.files.resolve(path)
        if path not in self._documents:
            try:
                documents = self._documents[path] = parse(self.source(path))
                self.spend(sum(each.size for each in documents))
            except InputError as error:
                self._documents[path] = str(error)
        if isinstance(found := self._documents[path], str):
            raise InputError(found)
        return found

    def inline(self, scalar: Node) -> list[Node]:
        if scalar not in self._inline:
            self._inline[scalar] = parse_inline(scalar)
            self.spend(sum(each.size for each in self._inline[scalar]))
        return self._inline[scalar]

    def objects(self, path: str) -> list[Node]:
        """Most of a repository is CRDs and configuration, which need no parsing."""
        if self.files.resolve(path) not in self._documents:
            text = self.peek(path).text
            only_schemas = set(_KIND.findall(text)) == {"CustomResourceDefinition"}
            if only_schemas or not _MAY_MATTER.search(text):
                return []
        return objects_in(self.documents(path))
