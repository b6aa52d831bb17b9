"""What a kustomization builds, as far as it bears on names, resources and scaling targets.

Nothing is fetched or run. What can't be followed leaves a doubt on the objects that it may change.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.library import Library, TooMuch
from trimtab.features.apply.logic.gitops.merging import merged, operated
from trimtab.features.apply.logic.gitops.nodes import Node, put
from trimtab.features.apply.logic.gitops.objects import Manifest, Name, concerns_us, objects_in

MAX_LAYERS = 50

_HARMLESS = {"ImageTagTransformer", "ReplicaCountTransformer", "HashTransformer"}
_LABELLERS = {"LabelTransformer": "labels", "AnnotationsTransformer": "annotations"}
_PATCH_LISTS = ("patchesStrategicMerge", "patches", "patchesJson6902")
_FIELD = re.compile(r"\[[^\]]*\]|[^.\[]+")


@dataclass(eq=False)
class Build:
    path: str  # a kustomization, or a file that none lists
    kustomized: bool = True
    manifests: list[Manifest] = field(default_factory=list)
    layers: set[str] = field(default_factory=set)  # its kustomizations, its own included
    gaps: dict[str, None] = field(default_factory=dict)  # the sources that were not read


def settings(library: Library, path: str) -> Node:
    """Of one that can't be parsed, every word is taken as a base, so that sharing still shows."""
    try:
        return next(iter(library.documents(path)), Node({}))
    except InputError as error:
        try:
            words = dict.fromkeys(re.findall(r"[\w./-]+", library.source(path).text)[:10_000])
        except InputError:
            words = {}
        found = [Node(word) for word in words if library.files.exists(library.beside(path, word))]
        return Node({"resources": Node(found), "<broken>": Node(str(error))})


def references(library: Library, path: str) -> Iterator[str]:
    """The files and kustomizations that it lists."""
    own = settings(library, path)
    for key in ("resources", "bases", "components", "transformers", "replacements", *_PATCH_LISTS):
        for entry in own.at(key).items:
            if (text := entry.text or entry.at("path").text) and "\n" not in text:
                target = library.beside(path, text)
                yield library.kustomization_in(target) or target


class Kustomize:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._built: dict[str, Build] = {}

    def build(self, path: str, above: tuple[str, ...] = ()) -> Build:
        if path not in self._built:
            build = Build(path)
            self.accumulate(build, path, above)
            self._built[path] = build
        return self._built[path]

    def accumulate(self, build: Build, path: str, above: tuple[str, ...]) -> None:
        """A component adds to the build of the kustomization that lists it."""
        library, own, above = self._library, settings(self._library, path), (*above, path)
        if len(above) > MAX_LAYERS:
            raise TooMuch(f"its kustomizations nest over {MAX_LAYERS} deep")
        build.layers.add(path)
        layer = _Layer(library, build, path, own)
        for entry in (*own.at("resources").items, *own.at("bases").items):
            self._add(build, path, entry.text, above)
        if own.at("helmCharts").items or own.at("generators").items:
            build.gaps[f"what {library.name(path)} generates, as from a Helm chart"] = None
        for entry in own.at("components").items:
            component = library.kustomization_in(library.beside(path, entry.text))
            if component and component not in above:
                self.accumulate(build, component, above)
            else:
                layer.doubt("has a component that is remote or missing")
        library.spend(20 * (len(build.manifests) + 1))
        layer.transform()

    def _add(self, build: Build, path: str, reference: str, above: tuple[str, ...]) -> None:
        library = self._library
        target = library.beside(path, reference)
        if inner := library.kustomization_in(target):
            if inner not in above:
                base = self.build(inner, above)
                library.spend(len(base.manifests))
                build.manifests += base.manifests
                build.layers |= base.layers
                build.gaps |= base.gaps
        elif not library.files.exists(target):  # Its address may hold a token, so is not shown.
            build.gaps[f"a remote or missing resource of {library.name(path)}"] = None
        else:
            try:
                build.manifests += map(Manifest.of, library.objects(target))
            except InputError as error:
                build.gaps[f"{library.name(target)} ({error})"] = None


class _Layer:
    """One kustomization's changes, in Kustomize's order."""

    def __init__(self, library: Library, build: Build, path: str, own: Node) -> None:
        self._library, self._build, self._path, self._own = library, build, path, own

    def doubt(self, cause: str, of: Callable[[Manifest], bool] = lambda _: True) -> None:
        doubt = f"{self._library.name(self._path)} {cause}"
        self._each(lambda each: each.doubted(doubt) if of(each) else each)

    def _each(self, change: Callable[[Manifest], Manifest | None]) -> None:
        self._build.manifests = list(filter(None, map(change, self._build.manifests)))

    def transform(self) -> None:
        own = self._own
        if broken := own.at("<broken>").text:
            self.doubt(f"cannot be read ({broken})")
        self._each(lambda each: replace(each, entered=each.names[-1]))
        self._all("patchesStrategicMerge", self._patch)
        self._all("patches", self._patch)
        self._rename()
        for labels in (own.at("commonLabels"), *(e.at("pairs") for e in own.at("labels").items)):
            self._label("labels", labels)
        self._label("annotations", own.at("commonAnnotations"))
        self._all("patchesJson6902", self._patch)
        self._all("replacements", self._replacements)
        self._all("transformers", self._transformers)
        if own.at("openapi", "path").text:
            self.doubt(
                "has an OpenAPI schema of its own, which decides how patches merge",
                lambda each: any(patch.mapping for patch in each.patches),
            )

    def _all(self, key: str, apply: Callable[[Node], None]) -> None:
        for number, entry in enumerate(self._own.at(key).items, 1):
            try:
                apply(entry)
            except InputError as error:
                self.doubt(f"cannot be followed at entry {number} of its {key} ({error})")

    def _documents(self, entry: Node) -> list[Node]:
        """An entry is a path or an inline text, or has one under `path` or `patch`."""
        inline = entry if "\n" in entry.text or entry.text.startswith("{") else entry.at("patch")
        if inline.text.strip():
            return self._library.inline(inline)
        path = self._library.beside(self._path, entry.text or entry.at("path").text)
        if kustomization := self._library.kustomization_in(path):
            raise InputError(f"it is built by {self._library.name(kustomization)}")
        return self._library.documents(path)

    def _patch(self, entry: Node) -> None:
        documents = self._documents(entry)
        lists = [each for each in documents[:1] if each.items]
        for patch in lists or objects_in(documents):
            self._library.spend(1 + len(self._build.manifests) // 10)
            self._apply(patch, entry)

    def _apply(self, patch: Node, entry: Node) -> None:
        target, named = entry.at("target"), Manifest.of(patch)
        renames = entry.at("options", "allowNameChange").text == "true"

        def change(each: Manifest) -> Manifest | None:
            aimed = isinstance(target.value, dict)
            if not (each.is_selected_by(target) if aimed else each.is_named_by(named)):
                return each
            self._library.spend(patch.size)
            try:
                after = (
                    operated(each, patch) if patch.items else merged(each, patch, renames=renames)
                )
            except InputError as error:
                return each.doubted(f"{self._library.place(patch)} cannot be followed ({error})")
            if after and entry.at("options", "allowKindChange").text == "true":
                return replace(after, kind=named.kind)
            return after

        self._each(change)

    def _rename(self) -> None:
        """In three steps, since a later patch may name the object as it was after any."""
        namespace, prefix, suffix = (
            self._own.at(key).text for key in ("namespace", "namePrefix", "nameSuffix")
        )
        if namespace or prefix or suffix:
            self._each(lambda each: each.renamed(Name(namespace or each.namespace, each.name)))
            self._each(lambda each: each.renamed(Name(each.namespace, prefix + each.name)))
            self._each(lambda each: each.renamed(Name(each.namespace, each.name + suffix)))

    def _label(self, section: str, pairs: Node) -> None:
        def change(each: Manifest) -> Manifest:
            old = each.tree.at("metadata", section)
            new = Node(old.mapping | pairs.mapping, merged=old.parts)
            return replace(each, tree=put(each.tree, ("metadata", section), new))

        if pairs.mapping:
            self._each(change)

    def _replacements(self, entry: Node) -> None:
        documents = self._documents(entry) if entry.at("path").text else [entry]
        for replacement in (
            each for document in documents for each in document.items or [document]
        ):
            source = replacement.at("source")
            if "resources" in (steps := _fields(source.at("fieldPath"))) and concerns_us(steps):
                self._doubt_selected("copies its resources elsewhere, by a replacement", source)
            for target in replacement.at("targets").items:
                if any(concerns_us(_fields(each)) for each in target.at("fieldPaths").items):
                    cause = "sets its resources, target or name by a replacement"
                    self._doubt_selected(cause, target.at("select"))

    def _doubt_selected(self, cause: str, selector: Node) -> None:
        """A replacement also finds an object by a name that it had on the way."""
        self.doubt(
            cause,
            lambda each: any(
                replace(each, names=(name,)).is_selected_by(selector) for name in each.names
            ),
        )

    def _transformers(self, entry: Node) -> None:
        for plugin in self._documents(entry):
            kind = plugin.at("kind").text if plugin.at("apiVersion").text == "builtin" else ""
            fields = [each.at("path").text for each in plugin.at("fieldSpecs").items]
            if kind == "PatchTransformer" and not posixpath.dirname(entry.text.partition("\n")[0]):
                self._patch(plugin)
            elif section := _LABELLERS.get(kind):
                if f"metadata/{section}" in fields:
                    self._label(section, plugin.at(section))
            elif kind not in _HARMLESS:
                raise InputError("trimtab does not run that transformer")


def _fields(path: Node) -> tuple[str, ...]:
    return tuple(_FIELD.findall(path.text))
