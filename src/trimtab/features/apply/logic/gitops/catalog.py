"""Builds everything that the folder deploys, and finds the manifest of an object in the cluster."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import Deployments
from trimtab.features.apply.logic.gitops.deployments.own_patches import OwnPatches
from trimtab.features.apply.logic.gitops.deployments.reach import Reach
from trimtab.features.apply.logic.gitops.file_cache import KUSTOMIZATIONS, FileCache
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize, plain_build, references
from trimtab.features.apply.logic.gitops.manifests import HPA, SCALED_OBJECT, CannotEdit, Manifest
from trimtab.k8s.workloads import Target

_WORDS = re.compile(r"[\w.-]+")
_WORTH_READING = re.compile(r"\bkind\b")
_DEPLOYERS = {
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
}


class NotInFolder(CannotEdit):
    """The folder does not hold the workload."""


class BuiltObject(NamedTuple):
    """Identifies one object in one build. A base's object appears once for each overlay."""

    build: Build
    index_in_build: int

    @property
    def manifest(self) -> Manifest:
        return self.build.manifests[self.index_in_build]


class Catalog:
    """Indexes the folder's builds. A plain file is parsed only if it mentions one of `names`."""

    def __init__(
        self, cache: FileCache, names: Collection[str], reach: Reach | None = None
    ) -> None:
        self._cache, self._reach = cache, reach
        self.folder_kustomization = cache.kustomization_in(cache.files.folder)
        self._unread: dict[str, list[str]] = defaultdict(list)  # unread files, by object name
        self._helm = False
        listed = self._references()
        below = {each for paths in listed.values() for each in paths}
        kustomize = Kustomize(cache)
        self.builds = [
            kustomize.build(path)
            for path in self._reaching_the_folder(listed)
            if cache.kustomization(path).at("kind").text != "Component"
        ]
        self._deployed = [*map(kustomize.deployed, reach.deployments.folders if reach else ())]
        # What Argo CD or Flux deploys counts as they build it, and not by itself as well.
        self._followed = {path for each in self._deployed for path in each.layers}
        self._followed.update(
            *(each.deployment.resources for each in self._deployed if each.deployment)
        )
        below |= self._followed
        for path in dict.fromkeys(map(cache.files.resolve, cache.files.manifests)):
            if path not in below and posixpath.basename(path) not in KUSTOMIZATIONS:
                self._add_plain(path, names)
        self.top_level = {each for each in self.builds if each.path not in below}
        self.top_level.update(self._deployed)
        self.builds += self._deployed
        self.own_patches = OwnPatches(cache, self.top_level)
        self._named: dict[str, list[BuiltObject]] = defaultdict(list)
        # These two are by namespace and name, as thousands of overlays may share one name.
        self._placed: dict[tuple[str, str], list[BuiltObject]] = defaultdict(list)
        self._scalers: dict[tuple[str, str], list[BuiltObject]] = defaultdict(list)
        for build in self.builds:
            for index, each in enumerate(build.manifests):
                self._named[each.name].append(BuiltObject(build, index))
                self._placed[each.namespace, each.name].append(BuiltObject(build, index))
                if each.kind in (HPA, SCALED_OBJECT):
                    scaled = each.tree.at("spec", "scaleTargetRef", "name").text
                    self._scalers[each.namespace, scaled].append(BuiltObject(build, index))

    def rebuilder(self, after: FileCache, deployments: Deployments) -> Callable[[Build], Build]:
        """Returns a function that builds again from edited files, which deploy `deployments`."""
        kustomize = Kustomize(after)
        is_same = len(deployments.folders) == len(self._deployed)
        folders = dict(zip(self._deployed, deployments.folders, strict=True)) if is_same else {}

        def build(old: Build) -> Build:
            if old.deployment:
                return kustomize.deployed(folders[old]) if is_same else Build(old.path)
            return kustomize.build(old.path) if old.kustomized else plain_build(after, old.path)

        def rebuild(old: Build) -> Build:
            """An object that deploys others may gain a patch, which shows in what it deploys."""
            new = build(old)
            if len(new.manifests) != len(old.manifests):
                return new
            pairs = zip(old.manifests, new.manifests, strict=True)
            kept = [was if (was.group, was.kind) in _DEPLOYERS else now for was, now in pairs]
            return replace(new, manifests=kept)

        return rebuild

    def _references(self) -> dict[str, set[str]]:
        """Maps each kustomization to the files and kustomizations that it lists."""
        listed: dict[str, set[str]] = {}
        pending = list(self._cache.files.kustomizations)
        while pending:
            if (path := pending.pop()) not in listed:
                listed[path] = set(references(self._cache, path)) - {path}
                pending += [p for p in listed[path] if posixpath.basename(p) in KUSTOMIZATIONS]
        return listed

    def _reaching_the_folder(self, listed: dict[str, set[str]]) -> list[str]:
        """Lists the kustomizations that an edit in the folder may affect, also from outside it."""
        users = defaultdict(list)
        for path, paths in listed.items():
            for each in paths:
                users[each].append(path)
        found: set[str] = set()
        pending = list(filter(self._cache.is_in_folder, [*listed, *users]))
        while pending:
            if (path := pending.pop()) not in found:
                found.add(path)
                pending += users[path]
        return sorted(found & listed.keys())

    def _add_plain(self, path: str, names: Collection[str]) -> None:
        cache, mentioned = self._cache, []
        try:
            text = cache.peek(path).text
            if _WORTH_READING.search(text):
                mentioned = [word for word in set(_WORDS.findall(text)) if word in names]
            if any(path.startswith(f"{chart}/templates/") for chart in cache.files.charts):
                self._helm = True
            elif mentioned:
                self.builds.append(plain_build(cache, path))
        except InputError as error:
            for name in mentioned or [""]:
                self._unread[name].append(f"{cache.name(path)} ({error})")

    def find(
        self, namespace: str, target: Target, beside: BuiltObject | None = None
    ) -> list[BuiltObject]:
        """Returns the best matches for a cluster object. For an HPA, `beside` is its workload."""
        matches = self._defined(namespace, target)
        if beside:
            matches = [each for each in matches if self._goes_with(each, beside)]
        else:
            if self._reach and any(each.build.deployment for each in matches):
                matches = [
                    e for e in matches if e.build.deployment or e.build.path not in self._followed
                ]
                matches = self._reach.narrow(matches, lambda each: each.build.deployment)
            matches = list(filter(self._is_in_folder, matches))
        ranks = [self._rank(each, beside) for each in matches]
        best = max(ranks, default=None)
        return [each for each, rank in zip(matches, ranks, strict=True) if rank == best]

    def _defined(self, namespace: str, target: Target) -> list[BuiltObject]:
        return [
            each
            for written in dict.fromkeys(("", namespace))
            for each in self._placed[written, target.name]
            if each.manifest.is_a(target)
        ]

    def _goes_with(self, scaler: BuiltObject, workload: BuiltObject) -> bool:
        """Says whether an autoscaler is in a workload's build, or both are plain files."""
        one, other = scaler.build, workload.build
        if one is other or one.layers or other.layers:
            return one is other
        if (
            one.deployment
            and other.deployment
            and one.deployment.destination != other.deployment.destination
        ):
            return False
        # A folder that has the same workload is another cluster's, and so is its autoscaler.
        name, kind = workload.manifest.names[-1], workload.manifest.kind
        twins = self._placed[name] if one.deployment else ()
        return not any(each.build is one and each.manifest.kind == kind for each in twins)

    def _is_in_folder(self, found: BuiltObject) -> bool:
        build, manifest = found.build, found.manifest
        if not build.kustomized:  # Without images it is a patch that nothing here lists.
            return any(each.key and each.key.value == "image" for each in manifest.tree.walk())
        nodes = [manifest.written, *manifest.patches]
        nodes += [build.deployment.declaration] if build.deployment else []
        paths = [each.source.path for each in nodes if each.source]
        return any(map(self._cache.is_in_folder, chain(paths, build.layers)))

    def _rank(self, found: BuiltObject, beside: BuiltObject | None) -> tuple[bool, ...]:
        build = found.build
        return (
            self.folder_kustomization in build.layers,
            bool(found.manifest.namespace),
            build in self.top_level,
            bool(beside and posixpath.dirname(build.path) == posixpath.dirname(beside.build.path)),
        )

    def one(self, namespace: str, target: Target, beside: BuiltObject | None = None) -> BuiltObject:
        """Returns the one built object that matches, or raises CannotEdit if it is not editable."""
        matches, what = self.find(namespace, target, beside), f"{target.kind} {target.name}"
        if self._reach and not beside:
            # With no match, what the folder deploys to other clusters explains why.
            for each in matches or filter(self._is_in_folder, self._defined(namespace, target)):
                if doubt := self._reach.doubt(each.build.deployment):
                    raise CannotEdit(doubt)
        if len(matches) > 1:
            raise CannotEdit(
                f"{what} is defined {len(matches)} times: {some_of(self.names(matches))}. Give "
                "--files the folder or overlay that this cluster deploys, with one definition."
            )
        if not matches:
            raise self._not_found(namespace, target, beside)
        if cause := matches[0].manifest.uncertainty:
            raise CannotEdit(
                f"{what} may not be built as it is written: {cause}. Change it by hand."
            )
        return matches[0]

    def names(self, found: Iterable[BuiltObject]) -> list[str]:
        return [
            each.build.deployment.origin
            if each.build.deployment
            else self._cache.name(each.build.path)
            if each.build.kustomized
            else self._cache.location(each.manifest.written)
            for each in found
        ]

    def _not_found(self, namespace: str, target: Target, beside: BuiltObject | None) -> CannotEdit:
        where = f"with its workload, in {self.names([beside])[0]}" if beside else "in the folder"
        parts = [f"There is no {target.kind} {target.name} for namespace {namespace} {where}."]
        named = [each.manifest for each in self._named[target.name]]
        if others := {each.namespace for each in named if each.is_a(target)} - {"", namespace}:
            parts.append(f"There is one for {some_of(sorted(others))}.")
        similar = (e for e in named if not e.is_a(target) and e.tree.at("spec", "template").mapping)
        if not beside and (other := next(similar, None)):
            parts.append(
                f"The one at {self._cache.location(other.written)} has apiVersion "
                f"{other.api_version[:80]!r} and kind {other.kind[:80]!r}."
            )
        builds = [beside.build] if beside else self.builds
        in_builds = [source for each in builds for source in each.unread]
        in_builds += self._reach.deployments.unread if self._reach and not beside else []
        if unread := [*dict.fromkeys([*self._unread[target.name], *in_builds, *self._unread[""]])]:
            parts.append(f"Not read: {some_of(unread, 3)}.")
        if self._helm:
            parts.append("For a chart that you install yourself, give its values with --values.")
        parts.append("Give --files the folder that holds it, or change it by hand.")
        return (CannotEdit if beside else NotInFolder)(" ".join(parts))

    def scalers(
        self, workload: BuiltObject, namespace: str, names: Iterable[str]
    ) -> list[BuiltObject]:
        """Finds the HPAs and ScaledObjects deployed with a workload that target one of `names`."""
        return [
            each
            for name in dict.fromkeys(names)
            for written in dict.fromkeys(("", namespace))
            for each in self._scalers[written, name]
            if self._goes_with(each, workload)
        ]
