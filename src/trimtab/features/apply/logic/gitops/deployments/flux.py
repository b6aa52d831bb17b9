"""Follows Flux from each cluster's folder, through its Kustomizations, to its HelmReleases."""

import posixpath
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from trimtab.features.apply.logic.gitops.deployments.flux_objects import (
    FLUX_TEXT,
    FluxKustomize,
    FluxObjects,
    destination_of,
    is_helm_release,
    is_kustomization,
)
from trimtab.features.apply.logic.gitops.deployments.flux_releases import helm_releases
from trimtab.features.apply.logic.gitops.deployments.flux_sources import FluxSources
from trimtab.features.apply.logic.gitops.deployments.model import (
    DeployedFolder,
    Deployments,
    Destination,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.kustomize import MAX_LAYERS
from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import YamlNode
from trimtab.features.apply.logic.gitops.substitution import UNKNOWN, FluxVariables

# The fields of a Flux Kustomization that it copies into the kustomization file, and their names.
_OVERLAY = {"targetNamespace": "namespace"} | {
    key: key for key in ("namePrefix", "nameSuffix", "components", "patches")
}
_NO_CLUSTER = re.compile(r"bases?|common|shared|components|templates?|_.*")  # under clusters/


def follow_flux(repository: Repository) -> Deployments:
    """Lists the folders that Flux Kustomizations deploy, and the releases of HelmReleases."""
    written = [
        Manifest.of(each)
        for path, text in repository.deploying_files.items()
        if FLUX_TEXT.search(text) and not repository.chart_of_template(path)
        for each in repository.objects_of(path)
    ]
    if not any(is_kustomization(each) or is_helm_release(each) for each in written):
        return Deployments()
    return _Flux(repository, written).deployments()


@dataclass(eq=False)
class _Tree:
    """Holds all that follows from one folder or file that is applied to a cluster by hand."""

    start: set[YamlNode] = field(default_factory=set)  # its own Kustomizations and HelmReleases
    below: set[YamlNode] = field(default_factory=set)  # those that its Kustomizations deploy
    folders: list[DeployedFolder] = field(default_factory=list)
    releases: list[tuple[Destination, Manifest]] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)


class _Flux:
    """Finds where Flux starts in each cluster, and follows its Kustomizations from there."""

    def __init__(self, repository: Repository, written: list[Manifest]) -> None:
        self._repository, self._cache, self._written = repository, repository.cache, written
        self._kustomize = FluxKustomize(self._cache)
        self._objects = FluxObjects(written)
        self._sources = FluxSources(repository, self._objects)
        self._trees: list[_Tree] = []
        self._reached: set[YamlNode] = set()  # objects and patches, as they are written
        self._layers: set[str] = set()  # the kustomization files that were built

    def deployments(self) -> Deployments:
        for folder in self._cluster_folders():
            self._start(folder, self._cluster_folder(folder), applied=True)
        self._start_from_the_rest()
        # A start that another one leads to was only a part of that one.
        below = {each for tree in self._trees for each in tree.below - tree.start}
        trees = [tree for tree in self._trees if not tree.start <= below]
        releases = [each for tree in trees for each in tree.releases]
        return Deployments(
            helm_releases(self._repository, self._objects, self._sources, releases),
            [each for tree in trees for each in tree.folders],
            [each for tree in trees for each in tree.unread],
        )

    def _cluster_folders(self) -> Iterator[str]:
        """Yields the paths of `flux bootstrap`, and then each other folder clusters/NAME."""
        bootstrapped = set()
        for each in filter(is_kustomization, self._written):
            file = _file_of(each)
            path = self._repository.path(each.tree.at("spec", "path").text)
            if file.startswith(f"{path}/flux-system/"):
                bootstrapped.add(path)
        yield from sorted(bootstrapped)
        files = [*map(_file_of, self._pending()), *self._cache.files.kustomizations]
        named = {self._repository.cluster_of(path).folder for path in files}
        named -= {"", *(each for path in bootstrapped for each in _with_parents(path))}
        yield from sorted(e for e in named if not _NO_CLUSTER.fullmatch(posixpath.basename(e)))

    def _cluster_folder(self, folder: str) -> Destination:
        """Names a cluster by the path of its folder below clusters/, or else by its last part."""
        path = posixpath.relpath(folder, self._repository.top)
        name = f"/{path}".partition("/clusters/")[2] or posixpath.basename(path)
        return Destination("" if name == "." else name, folder=folder)

    def _pending(self) -> list[Manifest]:
        return [
            each
            for each in self._written
            if (is_kustomization(each) or is_helm_release(each))
            and each.written not in self._reached
        ]

    def _start_from_the_rest(self) -> None:
        """Follows the Flux objects that no cluster's folder leads to, the outermost first."""
        starts = self._unreached()
        paths = {
            self._repository.path(each.tree.at("spec", "path").text)
            for each in filter(is_kustomization, self._written)
        }
        # Two Kustomizations of one name cannot be in one cluster, so their folders name clusters.
        inner = {start for start in starts if not paths.isdisjoint(_with_parents(start))}
        names = {
            start: {each.names[-1] for each in manifests if is_kustomization(each)}
            for start, manifests in starts.items()
            if start not in inner
        }
        counts = Counter(name for each in names.values() for name in each)
        # In a repository of one cluster, the rest is mostly apps that are switched off.
        clusters = {each.destination for tree in self._trees if tree.start for each in tree.folders}
        usual = clusters.pop() if len(clusters) == 1 else Destination()
        for start in sorted(starts, key=lambda each: (each in inner, each.count("/"), each)):
            folder = start if self._cache.kustomization_in(start) else posixpath.dirname(start)
            repeated = any(counts[name] > 1 for name in names.get(start, ()))
            if not self._is_reached(start, starts[start]):
                cluster = Destination() if names.get(start) else usual
                cluster = self._cluster_folder(folder) if repeated else cluster
                self._start(start, cluster, applied=False)

    def _unreached(self) -> dict[str, list[Manifest]]:
        """Builds each outermost kustomization, and each file outside them, that is not reached."""
        builds = [
            self._kustomize.build(path)
            for path in self._cache.files.kustomizations
            if path not in self._layers
            and self._cache.kustomization(path).at("kind").text != "Component"
        ]
        bases = {layer for each in builds for layer in each.layers if layer != each.path}
        found: dict[str, list[Manifest]] = defaultdict(list)
        for build in builds:
            if build.path not in bases:
                found[posixpath.dirname(build.path)] = build.manifests
        listed = {node for build in builds for each in build.manifests for node in _nodes(each)}
        for each in self._pending():
            spec = each.tree.at("spec").mapping  # A patch that nothing lists names no source.
            if each.written not in listed and spec.keys() & {"sourceRef", "chart", "chartRef"}:
                found[_file_of(each)].append(each)
        return found

    def _is_reached(self, start: str, manifests: list[Manifest]) -> bool:
        if kustomization := self._cache.kustomization_in(start):
            return kustomization in self._layers
        return all(each.written in self._reached for each in manifests)

    def _start(self, path: str, cluster: Destination, *, applied: bool) -> None:
        """Follows a folder or file. `applied` says that Flux is known to deploy it as it is."""
        origin = f"Flux ({self._cache.name(path)})"
        folder = DeployedFolder(
            path=path if applied or self._cache.kustomization_in(path) else posixpath.dirname(path),
            resources=self._resources(path) if applied else (path,),
            destination=cluster,
            tool="Flux",
            origin=origin,
        )
        tree, manifests = _Tree(), self._build(folder)
        tree.start = {e.written for e in manifests if is_kustomization(e) or is_helm_release(e)}
        own = [
            each
            for each in filter(is_kustomization, manifests)
            if self._repository.path(each.tree.at("spec", "path").text) == path
        ]
        if applied and not own:
            tree.folders.append(folder)
        # A Kustomization that deploys its own folder may patch it, so it alone is followed.
        self._follow(tree, cluster, own or manifests)
        self._trees.append(tree)

    def _follow(self, tree: _Tree, cluster: Destination, manifests: list[Manifest]) -> None:
        pending = deque((cluster, each, 0) for each in manifests)
        waiting: deque[tuple[Destination, Manifest, int]] = deque()
        seen = set()
        while pending or waiting:
            is_last_chance = not pending
            cluster, manifest, depth = entry = (pending or waiting).popleft()
            if is_helm_release(manifest):
                tree.releases.append((cluster, manifest))
            key = cluster, manifest.names[-1], manifest.written
            if not is_kustomization(manifest) or key in seen:
                continue
            if not (is_last_chance or self._has_its_config_maps(cluster, manifest)):
                waiting.append(entry)  # Another Kustomization may yet deploy them.
                continue
            if depth > MAX_LAYERS:
                raise FolderTooLarge(f"its Flux Kustomizations nest over {MAX_LAYERS} deep")
            seen.add(key)
            if isinstance(folder := self._folder(cluster, manifest), str):
                tree.unread.append(folder)
                continue
            tree.folders.append(folder)
            built = self._build(folder)
            tree.below |= {each.written for each in built}
            pending += [(folder.destination, each, depth + 1) for each in built]

    def _build(self, folder: DeployedFolder) -> list[Manifest]:
        build = self._kustomize.deployed(replace(folder, variables=None))
        self._layers |= build.layers
        self._reached |= {node for each in build.manifests for node in _nodes(each)}
        manifests = build.manifests
        if variables := folder.variables:
            found = {variables.applied_to(each): (each, variables) for each in manifests}
            self._objects.substituted |= found
            manifests = list(found)
        self._objects.add(folder.destination, manifests)
        return manifests

    def _folder(self, cluster: Destination, manifest: Manifest) -> DeployedFolder | str:
        """Describes what a Kustomization deploys, or else says why that is not followed."""
        spec = manifest.tree.at("spec")
        origin = f"Flux Kustomization {manifest.name} ({self._cache.location(manifest.written)})"
        path = self._sources.path(cluster, manifest, spec.at("sourceRef"), spec.at("path").text)
        if not path:
            return f"{origin}, whose path is not in this repository"
        overlay = {name: spec.at(key) for key, name in _OVERLAY.items() if key in spec.mapping}
        uncertainty = manifest.uncertainty
        if UNKNOWN in spec.at("targetNamespace").text:
            uncertainty = f"the targetNamespace of {origin} is a variable whose value is not known"
        if spec.at("patchesStrategicMerge").items or spec.at("patchesJson6902").items:
            uncertainty = f"{origin} has patches in a form that Flux 2.0 has dropped"
        return DeployedFolder(
            path=path,
            resources=self._resources(path),
            overlay=YamlNode(overlay),
            destination=destination_of(manifest, cluster),
            tool="Flux",
            origin=origin,
            declaration=manifest.written.at("spec"),
            uncertainty=uncertainty,
            variables=self._variables(cluster, manifest),
        )

    def _resources(self, folder: str) -> tuple[str, ...]:
        """Lists what Flux builds: the kustomization, or all YAML files and outermost ones below."""
        if self._cache.kustomization_in(folder):
            return (folder,)
        inner = set(filter(self._cache.kustomization_in, self._repository.folders_under(folder)))
        files = [p for p in self._repository.files_under(folder) if p.endswith((".yaml", ".yml"))]
        return tuple(
            path
            for path in sorted([*inner, *files])
            if inner.isdisjoint(_with_parents(posixpath.dirname(path)))
            and not self._repository.chart_of_template(path)
            and "/.github/" not in path.removeprefix(folder)  # Flux leaves it out of a source.
        )

    def _has_its_config_maps(self, cluster: Destination, manifest: Manifest) -> bool:
        return all(
            self._objects.config_map(cluster, manifest, each)
            for each in manifest.tree.at("spec", "postBuild", "substituteFrom").items
            if each.at("kind").text == "ConfigMap"
        )

    def _variables(self, cluster: Destination, manifest: Manifest) -> FluxVariables | None:
        """Collects a Kustomization's variables. With none, Flux does not even apply defaults."""
        post_build = manifest.tree.at("spec", "postBuild")
        found: dict[str, YamlNode] = {}
        complete = True
        for each in post_build.at("substituteFrom").items:
            if config_map := self._objects.config_map(cluster, manifest, each):
                found |= config_map.tree.at("data").mapping
            else:
                complete = False
        found |= post_build.at("substitute").mapping
        values = {name: each.text.replace("\n", "") for name, each in found.items()}
        return FluxVariables(values, complete) if values or not complete else None


def _file_of(manifest: Manifest) -> str:
    assert manifest.written.source
    return manifest.written.source.path


def _nodes(manifest: Manifest) -> tuple[YamlNode, ...]:
    return manifest.written, *manifest.patches


def _with_parents(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]
