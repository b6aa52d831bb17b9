"""Reads the workloads and autoscalers in what Helm has rendered for a release."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.model import HelmRelease
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize
from trimtab.features.apply.logic.gitops.manifests import Manifest, objects_in
from trimtab.features.apply.logic.gitops.parsing import FieldPath, SourceFile, YamlNode, parse
from trimtab.features.apply.logic.gitops.yaml_edits import as_data

_SEPARATOR = re.compile(r"^---[ \t]*\r?\n", re.MULTILINE)
_MAY_MATTER = re.compile(r"""(containers|scaleTargetRef)["']?:""")
_SCHEMA = re.compile(r"""^kind: *["']?CustomResourceDefinition""", re.MULTILINE)


class ObjectName(NamedTuple):
    """Identifies an object in every render of a release."""

    kind: str
    namespace: str  # empty where none is written
    name: str

    @classmethod
    def of(cls, manifest: Manifest) -> "ObjectName":
        return cls(manifest.kind, manifest.namespace, manifest.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class RenderedField(NamedTuple):
    """Identifies one field of a rendered object."""

    owner: ObjectName
    path: FieldPath


class RenderedSource(SourceFile):
    """Marks YAML that Helm has rendered. Its `path` describes the release, and is no file."""


def whereabouts(cache: FileCache, node: YamlNode) -> str:
    """Says where a value is, as "at web.yaml:12" or as "in the output of" a release."""
    source = node.source
    return (
        f"in {source.path}" if isinstance(source, RenderedSource) else f"at {cache.location(node)}"
    )


class ReleaseOutput:
    """Holds one render of a release. Only documents that may hold sizes are parsed at first."""

    def __init__(self, cache: FileCache, release: HelmRelease, text: str) -> None:
        self.text = text
        self._description = f"the output of {release.origin or release.name}"
        self.build = Build(self._description, kustomized=False)
        self.other_documents: list[str] = []  # as text
        for each in _SEPARATOR.split(text):
            matters = _MAY_MATTER.search(each) and not _SCHEMA.search(each)
            if found := self.objects(each) if matters else []:
                self.build.manifests += map(Manifest.of, found)
            elif each.strip():
                self.other_documents.append(each)
        for config in release.post_renderers:
            written = next((each.source for each in config.walk() if each.source), None)
            Kustomize(cache).apply(self.build, written.path if written else "/", config)
        self.named: dict[ObjectName, list[Manifest]] = defaultdict(list)
        for manifest in self.build.manifests:
            self.named[ObjectName.of(manifest)].append(manifest)

    def objects(self, document: str) -> list[YamlNode]:
        """Parses one document of the output, and returns no objects if that fails."""
        try:
            return objects_in(parse(RenderedSource(self._description, document)))
        except InputError:
            return []

    def tree(self, owner: ObjectName) -> YamlNode:
        return next((each.tree for each in self.named.get(owner, ())), YamlNode(None))

    def at(self, field: RenderedField) -> YamlNode:
        return self.tree(field.owner).at(*field.path)

    def document_names(self, document: str) -> Iterator[ObjectName]:
        return (ObjectName.of(Manifest.of(each)) for each in self.objects(document))

    def describe_change(self, field: RenderedField, after: "ReleaseOutput") -> list[str]:
        """Names what differs at a field in another render: its variables, or else the field.

        A variable that is added or removed moves those after it, so they are compared by name.
        """
        if "env" not in field.path[:-1]:
            return [self.describe(field)]
        depth = field.path.index("env") + 1
        env = field._replace(path=field.path[:depth])
        lists = self.at(env), after.at(env)
        old, new = ({e.at("name").text: as_data(e) for e in each.items} for each in lists)
        names = (each.at(field.path[depth], "name").text for each in lists)
        owner = self.describe(env).partition(" of ")[2]
        if changed := {name for name in old | new if name and old.get(name) != new.get(name)}:
            return [f"the variable {name} of {owner}" for name in names if name in changed]
        return [self.describe(field)]

    def describe(self, field: RenderedField) -> str:
        """Names a field for a message, by its container where it has one. No value is shown."""
        path, tree = field.path, self.tree(field.owner)
        of = str(field.owner)
        for depth, step in enumerate(path[:-2]):
            if step in ("containers", "initContainers"):
                of = f"container {tree.at(*path[: depth + 2], 'name').text} in {of}"
                path = path[depth + 2 :]
                break
        words = ".".join(step for step in path if isinstance(step, str))
        return f"{words} of {of}" if words else of
