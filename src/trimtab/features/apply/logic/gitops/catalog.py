"""Everything that the folder deploys, and which of it is a given object of the cluster."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize, references, settings
from trimtab.features.apply.logic.gitops.library import KUSTOMIZATIONS, Library
from trimtab.features.apply.logic.gitops.nodes import Absent, Left
from trimtab.features.apply.logic.gitops.objects import HPA, SCALED_OBJECT, Manifest
from trimtab.k8s.workloads import Target

_WORDS = re.compile(r"[\w.-]+")
_WORTH_READING = re.compile(r"\bkind\b")


class Found(NamedTuple):
    build: Build
    index_in_build: int

    @property
    def manifest(self) -> Manifest:
        return self.build.manifests[self.index_in_build]


def plain_build(library: Library, path: str) -> Build:
    return Build(path, kustomized=False, manifests=[*map(Manifest.of, library.objects(path))])


class Catalog:
    def __init__(self, library: Library, names: Collection[str]) -> None:
        """A plain file is read only if it holds one of these `names`."""
        self._library = library
        self.own = library.kustomization_in(library.files.folder)
        self._unread: dict[str, list[str]] = defaultdict(list)  # by a name that they hold
        self._helm = False
        listed = self._listed()
        below = {each for paths in listed.values() for each in paths}
        kustomize = Kustomize(library)
        self.builds = [
            kustomize.build(path)
            for path in self._reaching_the_folder(listed)
            if settings(library, path).at("kind").text != "Component"
        ]
        for path in dict.fromkeys(map(library.files.resolve, library.files.manifests)):
            if path not in below and posixpath.basename(path) not in KUSTOMIZATIONS:
                self._add_plain(path, names)
        self.tops = {each for each in self.builds if each.path not in below}
        self._named: dict[str, list[Found]] = defaultdict(list)
        self._scalers: dict[str, list[Found]] = defaultdict(list)
        for build in self.builds:
            for index, each in enumerate(build.manifests):
                self._named[each.name].append(Found(build, index))
                if each.kind in (HPA, SCALED_OBJECT):
                    scaled = each.tree.at("spec", "scaleTargetRef", "name").text
                    self._scalers[scaled].append(Found(build, index))

    def _listed(self) -> dict[str, set[str]]:
        listed: dict[str, set[str]] = {}
        waiting = list(self._library.files.kustomizations)
        while waiting:
            if (path := waiting.pop()) not in listed:
                listed[path] = set(references(self._library, path)) - {path}
                waiting += [p for p in listed[path] if posixpath.basename(p) in KUSTOMIZATIONS]
        return listed

    def _reaching_the_folder(self, listed: dict[str, set[str]]) -> list[str]:
        """An overlay outside the folder counts too, since an edit within may change it."""
        users = defaultdict(list)
        for path, paths in listed.items():
            for each in paths:
                users[each].append(path)
        found: set[str] = set()
        waiting = list(filter(self._library.holds, [*listed, *users]))
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                waiting += users[path]
        return sorted(found & listed.keys())

    def _add_plain(self, path: str, names: Collection[str]) -> None:
        library, held = self._library, []
        try:
            text = library.peek(path).text
            if _WORTH_READING.search(text):
                held = [word for word in set(_WORDS.findall(text)) if word in names]
            if any(path.startswith(f"{chart}/templates/") for chart in library.files.charts):
                self._helm = True
            elif held:
                self.builds.append(plain_build(library, path))
        except InputError as error:
            for name in held or [""]:
                self._unread[name].append(f"{library.name(path)} ({error})")

    def find(self, namespace: str, target: Target, beside: Found | None = None) -> list[Found]:
        """The best matches. An autoscaler is sought `beside` its workload."""
        matches = [
            each
            for each in self._named[target.name]
            if each.manifest.is_a(target)
            and each.manifest.namespace in ("", namespace)
            and (self._together(each, beside) if beside else self._is_ours(each))
        ]
        ranks = [self._rank(each, beside) for each in matches]
        best = max(ranks, default=None)
        return [each for each, rank in zip(matches, ranks, strict=True) if rank == best]

    def _is_ours(self, found: Found) -> bool:
        build, manifest = found.build, found.manifest
        if not build.kustomized:  # Without images it is a patch that nothing here lists.
            return any(each.key and each.key.value == "image" for each in manifest.tree.walk())
        paths = [each.source.path for each in (manifest.written, *manifest.patches) if each.source]
        return any(map(self._library.holds, [*paths, *build.layers]))

    @staticmethod
    def _together(one: Found, other: Found) -> bool:
        return one.build is other.build or not (one.build.kustomized or other.build.kustomized)

    def _rank(self, found: Found, beside: Found | None) -> tuple[bool, ...]:
        build = found.build
        return (
            self.own in build.layers,
            bool(found.manifest.namespace),
            build in self.tops,
            bool(beside and posixpath.dirname(build.path) == posixpath.dirname(beside.build.path)),
        )

    def one(self, namespace: str, target: Target, beside: Found | None = None) -> Found:
        matches, what = self.find(namespace, target, beside), f"{target.kind} {target.name}"
        if len(matches) > 1:
            raise Left(
                f"{what} is defined {len(matches)} times: {some_of(self.names(matches))}. Give "
                "--files the folder or overlay that this cluster deploys, with one definition."
            )
        if not matches:
            raise (Left if beside else Absent)(self._missing(what, namespace, target, beside))
        if doubt := matches[0].manifest.doubt:
            raise Left(f"{what} may not be built as it is written: {doubt}. Change it by hand.")
        return matches[0]

    def names(self, found: Iterable[Found]) -> list[str]:
        return [
            self._library.name(each.build.path)
            if each.build.kustomized
            else self._library.place(each.manifest.written)
            for each in found
        ]

    def _missing(self, what: str, namespace: str, target: Target, beside: Found | None) -> str:
        where = f"with its workload, in {self.names([beside])[0]}" if beside else "in the folder"
        parts = [f"There is no {what} for namespace {namespace} {where}."]
        named = [each.manifest for each in self._named[target.name]]
        others = {each.namespace for each in named if each.is_a(target)}
        if others := others - {"", namespace}:
            parts.append(f"There is one for {some_of(sorted(others))}.")
        unlike = (e for e in named if not e.is_a(target) and e.tree.at("spec", "template").mapping)
        if not beside and (other := next(unlike, None)):
            parts.append(
                f"The one at {self._library.place(other.written)} has apiVersion "
                f"{other.api_version[:80]!r} and kind {other.kind[:80]!r}."
            )
        builds = [beside.build] if beside else self.builds
        gaps = [*self._unread[target.name], *(gap for each in builds for gap in each.gaps)]
        if gaps := list(dict.fromkeys([*gaps, *self._unread[""]])):
            parts.append(f"Not read: {some_of(gaps, 3)}.")
        if self._helm:
            parts.append("Helm templates are not edited: set the figures in the chart's values.")
        return " ".join([*parts, "Give --files the folder that holds it, or change it by hand."])

    def scalers(self, workload: Found, namespace: str, names: Iterable[str]) -> list[Found]:
        """The HPAs and ScaledObjects that are deployed with it, and aim at one of these names."""
        return [
            each
            for name in dict.fromkeys(names)
            for each in self._scalers[name]
            if self._together(each, workload) and each.manifest.namespace in ("", namespace)
        ]
