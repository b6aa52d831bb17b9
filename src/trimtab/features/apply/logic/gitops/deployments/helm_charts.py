"""Finds the releases that kustomizations render with `helmCharts`, and the patches on top."""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.model import (
    DeployedFolder,
    Deployments,
    HelmRelease,
    ValuesLayer,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.kustomize import MAX_LAYERS, references
from trimtab.features.apply.logic.gitops.parsing import YamlNode
from trimtab.features.apply.model.rendering import ChartReference

_SOURCES = {"resources", "bases", "components", "helmCharts"}
_PATCH_LISTS = {"patches", "patchesStrategicMerge", "patchesJson6902"}


class _Entry(NamedTuple):
    """Holds one entry of `helmCharts`, and the kustomizations that then change its objects."""

    path: str  # of its kustomization
    chart: YamlNode
    above: tuple[YamlNode, ...] = ()


def follow_helm_charts(repository: Repository, folders: Iterable[DeployedFolder]) -> Deployments:
    """Lists the releases of each deployed folder, and of the overlays that nothing here deploys."""
    cache, found = repository.cache, Deployments()
    paths = cache.files.kustomizations
    if not any(cache.kustomization(path).at("helmCharts").items for path in paths):
        return found
    charts = _HelmCharts(repository)
    for folder in folders:
        if folder.tool != "Flux":  # Flux builds without Helm.
            found.releases += charts.releases(folder)
    covered = {*charts.visited, *(each for path in paths for each in references(cache, path))}
    for path in paths:
        if path not in covered and cache.kustomization(path).at("kind").text != "Component":
            place = posixpath.dirname(path)
            cluster = repository.cluster_of(path)
            found.releases += charts.releases(
                DeployedFolder(path=place, resources=(place,), destination=cluster)
            )
    return found


class _HelmCharts:
    """Walks kustomizations in the order in which Kustomize builds them."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._cache = repository, repository.cache
        self.visited: set[str] = set()

    def releases(self, folder: DeployedFolder) -> Iterator[HelmRelease]:
        for path in filter(None, map(self._cache.kustomization_in, folder.resources)):
            entries = self._entries(path, [], ())
            for component in self._listed(path, folder.overlay.at("components").items, ()):
                entries = self._entries(component, entries, ())
            for entry in entries:
                yield self._release(entry, folder)

    def _listed(self, path: str, listed: list[YamlNode], parents: tuple[str, ...]) -> list[str]:
        cache = self._cache
        found = (cache.kustomization_in(cache.resolve_from(path, each.text)) for each in listed)
        return [each for each in found if each and each not in parents]

    def _entries(self, path: str, earlier: list[_Entry], parents: tuple[str, ...]) -> list[_Entry]:
        """Lists a kustomization's entries. A component also changes the `earlier` ones."""
        config, parents = self._cache.kustomization(path), (*parents, path)
        if len(parents) > MAX_LAYERS:
            raise FolderTooLarge(f"its kustomizations nest over {MAX_LAYERS} deep")
        self.visited.add(path)
        entries = list(earlier)
        bases = config.at("resources").items + config.at("bases").items
        for base in self._listed(path, bases, parents):
            entries += self._entries(base, [], parents)
        entries += [_Entry(path, each) for each in config.at("helmCharts").items if each.mapping]
        for component in self._listed(path, config.at("components").items, parents):
            entries = self._entries(component, entries, parents)
        self._cache.count_values(20 * (len(entries) + 1))
        if not entries:
            return []
        changes = self._changes(path, config)
        return [each._replace(above=(*each.above, changes)) for each in entries]

    def _changes(self, path: str, config: YamlNode) -> YamlNode:
        """Returns what a kustomization does to its objects, with each patch file made inline."""
        kept = {key: each for key, each in config.mapping.items() if key not in _SOURCES}
        for key in kept.keys() & _PATCH_LISTS:
            kept[key] = YamlNode([self._inline(path, each) for each in kept[key].items])
        return replace(config, value=kept)

    def _inline(self, path: str, entry: YamlNode) -> YamlNode:
        try:
            file = self._cache.resolve_from(path, entry.text or entry.at("path").text)
            source = self._cache.source(file)
        except InputError:  # It is inline already, or else the build will say what is wrong.
            return entry
        text = source.text.removeprefix("\ufeff")
        patch = YamlNode(text, source, 0, len(source.text), key=YamlNode("patch"))
        return YamlNode(entry.mapping | {"patch": patch})

    def _release(self, entry: _Entry, folder: DeployedFolder) -> HelmRelease:
        chart = entry.chart
        above = entry.above
        if folder.overlay.mapping:
            above += (self._changes(entry.path, folder.overlay),)
        namespaces = [chart.at("namespace"), *(each.at("namespace") for each in reversed(above))]
        origin = f"chart {chart.at('name').text} of helmCharts ({self._cache.location(chart)})"
        if folder.origin or folder.path != posixpath.dirname(entry.path):
            origin += f" in {folder.origin or self._cache.name(folder.path)}"
        return HelmRelease(
            name=chart.at("releaseName").text or "release-name",  # as `helm template` names it
            namespace=next(
                (each.text for each in namespaces if each.text), folder.default_namespace
            ),
            chart=self._chart(entry),
            layers=tuple(self._layers(entry)),
            post_renderers=above,
            destination=folder.destination,
            origin=origin,
            declaration=chart,
            # New inline values would lose to the file, or else discard it.
            inline_key=""
            if chart.at("valuesMerge").text in ("merge", "replace")
            else "valuesInline",
            uncertainty=folder.uncertainty,
            kube_version=chart.at("kubeVersion").text,
            api_versions=tuple(each.text for each in chart.at("apiVersions").items),
        )

    def _chart(self, entry: _Entry) -> ChartReference:
        """Finds a chart as Kustomize does: in `chartHome` if it is there, or else at `repo`."""
        name, version, url = (entry.chart.at(key).text for key in ("name", "version", "repo"))
        home = self._cache.kustomization(entry.path).at("helmGlobals", "chartHome").text or "charts"
        folder = f"{name}-{version}/{name}" if version and url else name
        path = self._cache.resolve_from(entry.path, f"{home}/{folder}")
        if self._cache.files.exists(f"{path}/Chart.yaml"):
            return ChartReference(name=name, path=path)
        return ChartReference(name=name, repository=url, version=version)

    def _layers(self, entry: _Entry) -> Iterator[ValuesLayer]:
        def file(reference: YamlNode) -> ValuesLayer:
            if "://" in reference.text:  # Its address may hold a token, so is not shown.
                return ValuesLayer("a values file", read_only="is remote", unread=True)
            return self._repository.values_file(
                self._cache.resolve_from(entry.path, reference.text)
            )

        chart = entry.chart
        values, merge = chart.at("valuesInline"), chart.at("valuesMerge").text
        files = [file(chart.at("valuesFile"))] if chart.at("valuesFile").text else []
        if not values.mapping:
            yield from files
        else:
            inline = ValuesLayer(f"valuesInline at {self._cache.location(values)}", values)
            if merge == "merge" and not files:
                files = [self._defaults(entry)]
            yield from {"merge": [inline, *files], "replace": [inline]}.get(merge, [*files, inline])
        yield from map(file, chart.at("additionalValuesFiles").items)

    def _defaults(self, entry: _Entry) -> ValuesLayer:
        """Returns the chart's own values, which `valuesMerge: merge` puts over the inline ones."""
        cause = "overrides valuesInline, since valuesMerge is merge"
        path = self._chart(entry).path
        if not path:
            return ValuesLayer("the chart's values.yaml", read_only=cause, unread=True)
        layer = self._repository.values_file(f"{path}/values.yaml")
        return ValuesLayer(layer.name, layer.values, read_only=cause, unread=layer.unread)
