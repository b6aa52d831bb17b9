"""Builds kustomizations, as far as they affect names, resources and autoscaling targets.

Nothing is fetched or run. A step that cannot be reproduced marks the objects that it may change as
uncertain, and those are never edited.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.model import DeployedFolder
from trimtab.features.apply.logic.gitops.file_cache import KUSTOMIZATIONS, FileCache, FolderTooLarge
from trimtab.features.apply.logic.gitops.manifest_index import ManifestIndex, Trait, required_traits
from trimtab.features.apply.logic.gitops.manifests import Manifest, affects_sizing, objects_in
from trimtab.features.apply.logic.gitops.parsing import YamlNode, put

MAX_LAYERS = 50

_IRRELEVANT_TRANSFORMERS = {"ImageTagTransformer", "ReplicaCountTransformer", "HashTransformer"}
_LABELLERS = {"LabelTransformer": "labels", "AnnotationsTransformer": "annotations"}
_PATCH_LISTS = ("patchesStrategicMerge", "patches", "patchesJson6902")
_FIELD = re.compile(r"\[[^\]]*\]|[^.\[]+")


@dataclass(eq=False)
class Build:
    """Holds the objects that one kustomization or one plain file deploys."""

    path: str  # a kustomization, or a file that none lists
    kustomized: bool = True
    manifests: list[Manifest] = field(default_factory=list)
    layers: set[str] = field(default_factory=set)  # its kustomizations, its own included
    unread: dict[str, None] = field(default_factory=dict)  # the sources that were not read
    deployment: DeployedFolder | None = None  # set if this is what Argo CD or Flux builds
    index: ManifestIndex = field(default_factory=ManifestIndex)
    deleted: set[int] = field(default_factory=set)  # positions in `manifests`, while it is built


def plain_build(cache: FileCache, path: str) -> Build:
    """Treats a file that no kustomization lists as a build of its own."""
    return Build(path, kustomized=False, manifests=[*map(Manifest.of, cache.objects(path))])


def references(cache: FileCache, path: str) -> Iterator[str]:
    """Yields the files and kustomizations that a kustomization lists."""
    config = cache.kustomization(path)
    for key in ("resources", "bases", "components", "transformers", "replacements", *_PATCH_LISTS):
        for entry in config.at(key).items:
            if (text := entry.text or entry.at("path").text) and "\n" not in text:
                target = cache.resolve_from(path, text)
                yield cache.kustomization_in(target) or target


class Kustomize:
    """Builds and caches kustomizations. `parents` lists the including ones, to stop cycles."""

    def __init__(self, cache: FileCache) -> None:
        self._cache = cache
        self._built: dict[str, Build] = {}

    def build(self, path: str, parents: tuple[str, ...] = ()) -> Build:
        if path not in self._built:
            build = Build(path)
            self.apply(build, path, self._cache.kustomization(path), parents)
            self._built[path] = build
        return self._built[path]

    def deployed(self, folder: DeployedFolder) -> Build:
        """Builds a folder as Argo CD and Flux do, which edit its kustomization or write one."""
        build = Build(folder.path, deployment=folder)
        own = folder.resources == (folder.path,) and self._cache.kustomization_in(folder.path)
        listed = YamlNode({"resources": YamlNode([*map(YamlNode, folder.resources)])})
        config = _with_overlay(self._cache.kustomization(own) if own else listed, folder.overlay)
        path = own or posixpath.join(folder.path, KUSTOMIZATIONS[0])
        self.apply(build, path, config)
        if not own:
            build.layers.discard(path)
        for position, each in enumerate(build.manifests):
            placed = each.renamed(namespace=each.namespace or folder.default_namespace)
            build.manifests[position] = placed.marked_uncertain(folder.uncertainty)
        if folder.variables:
            build.manifests = [*map(folder.variables.applied_to, build.manifests)]
        return build

    def apply(
        self, build: Build, path: str, config: YamlNode, parents: tuple[str, ...] = ()
    ) -> None:
        """Applies a kustomization to the objects of a build. Its references start from `path`."""
        self._accumulate(build, path, config, parents).transform()

    def objects(self, path: str) -> list[YamlNode]:
        """Returns the objects that a file adds to a build."""
        return self._cache.objects(path)

    def generate(self, build: Build, path: str, config: YamlNode) -> None:
        """Notes that a kustomization has generators, whose objects are missing from the build."""
        if config.at("helmCharts").items or config.at("generators").items:
            build.unread[f"what {self._cache.name(path)} generates, as from a Helm chart"] = None

    def _accumulate(
        self, build: Build, path: str, config: YamlNode, parents: tuple[str, ...]
    ) -> "_Layer":
        """Adds a kustomization's resources and components, and returns the steps that remain."""
        cache, parents = self._cache, (*parents, path)
        if len(parents) > MAX_LAYERS:
            raise FolderTooLarge(f"its kustomizations nest over {MAX_LAYERS} deep")
        build.layers.add(path)
        layer = _Layer(cache, build, path, config)
        for entry in (*config.at("resources").items, *config.at("bases").items):
            self._add(build, path, entry.text, parents)
        self.generate(build, path, config)
        for entry in config.at("components").items:
            component = cache.kustomization_in(cache.resolve_from(path, entry.text))
            if component and component not in parents:
                settings = cache.kustomization(component)
                self._accumulate(build, component, settings, parents).run_transformers()
            else:
                layer.mark_uncertain("has a component that is remote or missing")
        cache.count_values(20)
        return layer

    def _add(self, build: Build, path: str, reference: str, parents: tuple[str, ...]) -> None:
        cache = self._cache
        target = cache.resolve_from(path, reference)
        if inner := cache.kustomization_in(target):
            if inner not in parents:
                base = self.build(inner, parents)
                cache.count_values(len(base.manifests))
                build.manifests += base.manifests
                build.layers |= base.layers
                build.unread |= base.unread
        elif not cache.files.exists(target):  # Its address may hold a token, so is not shown.
            build.unread[f"a remote or missing resource of {cache.name(path)}"] = None
        else:
            try:
                build.manifests += map(Manifest.of, self.objects(target))
            except InputError as error:
                build.unread[f"{cache.name(target)} ({error})"] = None


def _with_overlay(config: YamlNode, overlay: YamlNode) -> YamlNode:
    """Edits a kustomization: lists are extended, mappings merged and other settings replaced."""
    settings = dict(config.mapping)
    for key, new in overlay.mapping.items():
        if new.items:
            settings[key] = YamlNode([*config.at(key).items, *new.items])
        elif new.mapping:
            settings[key] = YamlNode(config.at(key).mapping | new.mapping)
        elif new.text:
            settings[key] = new
    return YamlNode(settings)


class _Layer:
    """Applies one kustomization's patches, names and labels, in Kustomize's order."""

    def __init__(self, cache: FileCache, build: Build, path: str, config: YamlNode) -> None:
        self._cache, self._build, self._path, self._config = cache, build, path, config

    def mark_uncertain(self, cause: str, of: Callable[[Manifest], bool] = lambda _: True) -> None:
        uncertainty = f"{self._cache.name(self._path)} {cause}"
        self._map_objects(lambda each: each.marked_uncertain(uncertainty) if of(each) else each)

    def _map_objects(
        self, change: Callable[[Manifest], Manifest | None], traits: Sequence[Trait] = ()
    ) -> None:
        """Changes or deletes each object, but may skip those that lack one of the traits."""
        build = self._build
        positions = build.index.candidates(build.manifests, traits)
        self._cache.count_values(1 + len(positions) // 10)
        for position in positions:
            if position in build.deleted:
                continue
            if (after := change(build.manifests[position])) is None:
                build.deleted.add(position)
            elif after is not build.manifests[position]:
                self._cache.count_values(4)
                build.manifests[position] = after
                build.index.changed.add(position)

    def transform(self) -> None:
        """Runs the transformers of a build's own kustomization, which completes the build."""
        build = self._build
        self._map_objects(lambda each: replace(each, name_for_patches=each.names[-1]))
        self.run_transformers()
        build.manifests = [each for n, each in enumerate(build.manifests) if n not in build.deleted]
        build.index, build.deleted = ManifestIndex(), set()

    def run_transformers(self) -> None:
        config = self._config
        if broken := config.at("<broken>").text:
            self.mark_uncertain(f"cannot be read ({broken})")
        self._apply_entries("patchesStrategicMerge", self._patch)
        self._apply_entries("patches", self._patch)
        self._rename()
        self._label("labels", config.at("commonLabels"))
        for entry in config.at("labels").items:
            self._label("labels", entry.at("pairs"))
        self._label("annotations", config.at("commonAnnotations"))
        self._apply_entries("patchesJson6902", self._patch)
        self._apply_entries("replacements", self._replacements)
        self._apply_entries("transformers", self._transformers)
        if config.at("openapi", "path").text:
            self.mark_uncertain(
                "has an OpenAPI schema of its own, which decides how patches merge",
                lambda each: any(patch.mapping for patch in each.patches),
            )

    def _apply_entries(self, key: str, apply: Callable[[YamlNode], None]) -> None:
        for number, entry in enumerate(self._config.at(key).items, 1):
            try:
                apply(entry)
            except InputError as error:
                self.mark_uncertain(f"cannot be followed at entry {number} of its {key} ({error})")

    def _documents(self, entry: YamlNode) -> list[YamlNode]:
        """Returns the YAML documents of a kustomization's entry, from its file or inline text."""
        inline = entry if "\n" in entry.text or entry.text.startswith("{") else entry.at("patch")
        if inline.text.strip():
            return self._cache.inline(inline)
        path = self._cache.resolve_from(self._path, entry.text or entry.at("path").text)
        if inner := self._cache.kustomization_in(path):
            raise InputError(f"it is built by {self._cache.name(inner)}")
        return self._cache.documents(path)

    def _patch(self, entry: YamlNode) -> None:
        documents = self._documents(entry)
        lists = [each for each in documents[:1] if each.items]
        for patch in lists or objects_in(documents):
            self._apply(patch, entry)

    def _apply(self, patch: YamlNode, entry: YamlNode) -> None:
        target, named = entry.at("target"), Manifest.of(patch)
        renames = entry.at("options", "allowNameChange").text == "true"

        def change(each: Manifest) -> Manifest | None:
            has_target = isinstance(target.value, dict)
            if not (each.is_selected_by(target) if has_target else each.is_named_by(named)):
                return each
            self._cache.count_values(patch.size)
            try:
                after = each.patched(patch, renames=renames)
            except InputError as error:
                where = self._cache.location(patch)
                return each.marked_uncertain(f"{where} cannot be followed ({error})")
            if after and entry.at("options", "allowKindChange").text == "true":
                return replace(after, kind=named.kind)
            return after

        self._map_objects(change, required_traits(target, named))

    def _rename(self) -> None:
        """Applies the namespace, prefix and suffix one by one, as a patch may use any such name."""
        namespace, prefix, suffix = (
            self._config.at(key).text for key in ("namespace", "namePrefix", "nameSuffix")
        )
        if namespace or prefix or suffix:
            self._map_objects(lambda each: each.renamed(namespace=namespace or each.namespace))
            self._map_objects(lambda each: each.renamed(name=prefix + each.name))
            self._map_objects(lambda each: each.renamed(name=each.name + suffix))

    def _label(self, section: str, pairs: YamlNode) -> None:
        def change(each: Manifest) -> Manifest:
            old = each.tree.at("metadata", section)
            new = YamlNode(old.mapping | pairs.mapping, merged_from=old.parts)
            return replace(each, tree=put(each.tree, ("metadata", section), new))

        if pairs.mapping:
            self._map_objects(change)

    def _replacements(self, entry: YamlNode) -> None:
        documents = self._documents(entry) if entry.at("path").text else [entry]
        for replacement in (
            each for document in documents for each in document.items or [document]
        ):
            source = replacement.at("source")
            if "resources" in (steps := _fields(source.at("fieldPath"))) and affects_sizing(steps):
                self._mark_selected("copies its resources elsewhere, by a replacement", source)
            for target in replacement.at("targets").items:
                if any(affects_sizing(_fields(each)) for each in target.at("fieldPaths").items):
                    cause = "sets its resources, target or name by a replacement"
                    self._mark_selected(cause, target.at("select"))

    def _mark_selected(self, cause: str, selector: YamlNode) -> None:
        """Marks as uncertain the objects that a replacement selects by a present or past name."""
        self.mark_uncertain(
            cause,
            lambda each: any(
                replace(each, names=(name,)).is_selected_by(selector) for name in each.names
            ),
        )

    def _transformers(self, entry: YamlNode) -> None:
        for plugin in self._documents(entry):
            kind = plugin.at("kind").text if plugin.at("apiVersion").text == "builtin" else ""
            fields = [each.at("path").text for each in plugin.at("fieldSpecs").items]
            if kind == "PatchTransformer" and not posixpath.dirname(entry.text.partition("\n")[0]):
                self._patch(plugin)
            elif section := _LABELLERS.get(kind):
                if f"metadata/{section}" in fields:
                    self._label(section, plugin.at(section))
            elif kind not in _IRRELEVANT_TRANSFORMERS:
                raise InputError("trimtab does not run that transformer")


def _fields(path: YamlNode) -> tuple[str, ...]:
    return tuple(_FIELD.findall(path.text))
