"""Reads and parses each file once, and limits the work that one run may do on them all."""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Mapping
from typing import Protocol

from trimtab.base.errors import InputError, TrimtabError
from trimtab.features.apply.logic.gitops.manifests import objects_in
from trimtab.features.apply.logic.gitops.parsing import (
    ChartOutput,
    SourceFile,
    YamlNode,
    decode,
    parse,
    parse_inline,
    parse_inline_values,
    parse_values,
)

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
MAX_VALUES = 5_000_000  # parsed, or passed through a kustomization

_MAY_MATTER = re.compile(r"containers|template|scaleTargetRef|argoproj\.io|toolkit\.fluxcd\.io")
_KIND = re.compile(r"^kind: *(\S+)", re.MULTILINE)


class FolderTooLarge(TrimtabError):
    """The folder is past a limit. This ends the run, whereas an InputError skips one file."""


class ManifestFiles(Protocol):
    """Gives access to the folder and its repository. Paths are absolute, with forward slashes."""

    folder: str  # only files within it may change
    manifests: list[str]  # the YAML and JSON files within it
    kustomizations: list[str]  # those of the whole repository
    charts: list[str]  # the folders of Helm charts

    def resolve(self, path: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def read(self, path: str) -> bytes: ...


class FileCache:
    """Caches the text and the YAML documents of each file."""

    def __init__(self, files: ManifestFiles) -> None:
        self.files = files
        self._sources: dict[str, SourceFile] = {}
        self._documents: dict[str, list[YamlNode] | str] = {}
        self._inline: dict[YamlNode, list[YamlNode]] = {}
        self._vacancies: dict[str | YamlNode, YamlNode] = {}
        self._line_ends: dict[SourceFile, list[int]] = {}
        self._last_parsed: dict[str, list[YamlNode]] = {}  # by path, here or in an edited copy
        self._values = 0

    def edited(self, texts: Mapping[str, str]) -> "FileCache":
        """Returns a cache of the same files, with these texts in place of their own."""
        other = FileCache(self.files)
        other._sources = {
            path: source._replace(text=texts.get(path, source.text))
            for path, source in self._sources.items()
        }
        other._documents = {p: each for p, each in self._documents.items() if p not in texts}
        other._inline, other._last_parsed = self._inline, self._last_parsed
        return other

    def count_values(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise FolderTooLarge(f"its manifests come to over {MAX_VALUES:,} values")

    def is_in_folder(self, path: str) -> bool:
        return path.startswith(self.files.folder.rstrip("/") + "/")

    def name(self, path: str) -> str:
        return posixpath.relpath(path, self.files.folder)

    def location(self, node: YamlNode) -> str:
        assert node.source
        if isinstance(node.source, ChartOutput):
            return f"the output of chart {self.name(posixpath.dirname(node.source.path))}"
        if node.source not in self._line_ends:
            self._line_ends[node.source] = [m.start() for m in re.finditer("\n", node.source.text)]
        line = bisect_left(self._line_ends[node.source], node.start) + 1
        return f"{self.name(node.source.path)}:{line}"

    def resolve_from(self, kustomization: str, reference: str) -> str:
        return self.files.resolve(posixpath.join(posixpath.dirname(kustomization), reference))

    def kustomization_in(self, folder: str) -> str | None:
        paths = (posixpath.join(folder, name) for name in KUSTOMIZATIONS)
        return next(filter(self.files.exists, paths), None)

    def peek(self, path: str) -> SourceFile:
        """Reads a file without caching it."""
        path = self.files.resolve(path)
        return self._sources.get(path) or decode(path, self.files.read(path))

    def source(self, path: str) -> SourceFile:
        source = self.peek(path)
        return self._sources.setdefault(source.path, source)

    def documents(self, path: str) -> list[YamlNode]:
        path = self.files.resolve(path)
        if path not in self._documents:
            try:
                documents = self._documents[path] = parse(self.source(path))
                self._last_parsed[path] = documents
                self.count_values(sum(each.size for each in documents))
            except InputError as error:
                self._documents[path] = str(error)
        if isinstance(found := self._documents[path], str):
            raise InputError(found)
        return found

    def parsed_versions(self, path: str) -> dict[str, list[YamlNode]]:
        """Returns, by text, the documents at hand of a file as it is and as it was last edited."""
        found = (self._documents.get(path), self._last_parsed.get(path))
        return {e[0].source.text: e for e in found if isinstance(e, list) and e and e[0].source}

    def kustomization(self, path: str) -> YamlNode:
        """Parses a kustomization. If it is invalid, returns a stand-in that is marked as broken.

        The stand-in lists each path in the text as a base, so that shared files are still detected.
        """
        try:
            return next(iter(self.documents(path)), YamlNode({}))
        except InputError as error:
            try:
                words = dict.fromkeys(re.findall(r"[\w./-]+", self.source(path).text)[:10_000])
            except InputError:
                words = {}
            bases = [YamlNode(w) for w in words if self.files.exists(self.resolve_from(path, w))]
            return YamlNode({"resources": YamlNode(bases), "<broken>": YamlNode(str(error))})

    def inline(self, scalar: YamlNode) -> list[YamlNode]:
        if scalar not in self._inline:
            self._inline[scalar] = parse_inline(scalar)
            self.count_values(sum(each.size for each in self._inline[scalar]))
        return self._inline[scalar]

    def values(self, path: str) -> YamlNode:
        """Returns the root of a Helm values file, which `set_values` can edit even if empty."""
        if documents := self.documents(path):
            return documents[0]
        source = self.source(path)
        return self._vacancies.setdefault(source.path, parse_values(source))

    def inline_values(self, scalar: YamlNode) -> YamlNode:
        """Returns the root of the Helm values that are written inside a string."""
        if documents := self.inline(scalar):
            return documents[0]
        return self._vacancies.setdefault(scalar, parse_inline_values(scalar))

    def objects(self, path: str) -> list[YamlNode]:
        """Returns a file's objects, or none if it has no workload, autoscaler or release."""
        if self.files.resolve(path) not in self._documents:
            text = self.peek(path).text
            # Most of a repository is CRDs and configuration, which need no parsing.
            only_schemas = set(_KIND.findall(text)) == {"CustomResourceDefinition"}
            if only_schemas or not _MAY_MATTER.search(text):
                return []
        return objects_in(self.documents(path))
