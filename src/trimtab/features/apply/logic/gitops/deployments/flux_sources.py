"""Resolves the sources that Flux objects name to folders of this repository, or to charts."""

import posixpath

from trimtab.features.apply.logic.gitops.deployments.flux_objects import FluxObjects
from trimtab.features.apply.logic.gitops.deployments.model import Destination
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.features.apply.model.rendering import ChartReference


class FluxSources:
    """Looks up GitRepositories, HelmRepositories, OCIRepositories and the like."""

    def __init__(self, repository: Repository, objects: FluxObjects) -> None:
        self._repository, self._objects = repository, objects

    def path(self, cluster: Destination, user: Manifest, reference: YamlNode, path: str) -> str:
        """Returns where a path within a source is in this repository, or "" if it is not here."""
        repository, kind = self._repository, reference.at("kind").text
        if kind == "ExternalArtifact":
            path = self._before_copying(cluster, reference.at("name").text, path)
        if not repository.holds(found := repository.path(path)):
            return ""
        source = self._objects.source(cluster, user, reference)
        if source and kind == "GitRepository":
            return found if repository.is_own(source.tree.at("spec", "url").text, path) else ""
        # A bucket or an image may be filled from this repository, but each source has a top.
        bootstrapped = reference.at("name").text == "flux-system"
        return found if found != repository.top or bootstrapped else ""

    def _before_copying(self, cluster: Destination, artifact: str, path: str) -> str:
        """Returns the path from which an ArtifactGenerator copies a folder of its artifact."""
        wanted = posixpath.normpath(f"@artifact/{path}") + "/"
        for copy in reversed(self._objects.artifact(cluster, artifact).at("copy").items):
            origin = copy.at("from").text.partition("/")[2]
            target = posixpath.normpath(copy.at("to").text) + "/"
            if not origin.endswith("**"):  # A folder that is named is copied with its name.
                target += posixpath.basename(origin.rstrip("/")) + "/"
            found = f"{origin.removesuffix('**')}/{wanted.removeprefix(target)}"
            if wanted.startswith(target) and self._repository.holds(self._repository.path(found)):
                return found
        return path

    def chart(self, cluster: Destination, release: Manifest) -> tuple[ChartReference, YamlNode]:
        """Returns a HelmRelease's chart, and the HelmChart's `spec` if there is one."""
        reference = release.tree.at("spec", "chartRef")
        if not reference.mapping:
            spec = release.tree.at("spec", "chart", "spec")
            return self._chart_of(cluster, release, spec), spec
        kind, name = reference.at("kind").text, reference.at("name").text
        if kind == "ExternalArtifact" and (path := self.path(cluster, release, reference, "")):
            return ChartReference(name=posixpath.basename(path), path=path), ABSENT
        if not (source := self._objects.source(cluster, release, reference)):
            return ChartReference(name=name), ABSENT
        spec = source.tree.at("spec")
        if kind == "HelmChart":
            return self._chart_of(cluster, source, spec), spec
        registry, _, name = spec.at("url").text.rstrip("/").rpartition("/")
        # An OCI tag cannot hold a plus sign, so Helm writes an underscore.
        version = spec.at("ref", "semver").text or spec.at("ref", "tag").text.replace("_", "+")
        version = "" if version == "latest" else version
        return ChartReference(name=name, repository=registry, version=version), ABSENT

    def _chart_of(self, cluster: Destination, user: Manifest, spec: YamlNode) -> ChartReference:
        reference, chart = spec.at("sourceRef"), spec.at("chart").text
        source = self._objects.source(cluster, user, reference)
        url = source.tree.at("spec", "url").text if source else ""
        if reference.at("kind").text == "HelmRepository":
            version = spec.at("version").text
            return ChartReference(name=chart, repository=url, version=version.removeprefix("*"))
        if path := self.path(cluster, user, reference, chart):
            return ChartReference(name=posixpath.basename(path), path=path)
        name = posixpath.basename(chart.rstrip("/.")) or reference.at("name").text
        return ChartReference(name=name)  # Only --chart can supply one from another repository.
