"""Describes the release that Flux's helm-controller makes of each HelmRelease."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.flux_objects import (
    WHOLE_FILE,
    FluxObjects,
    destination_of,
)
from trimtab.features.apply.logic.gitops.deployments.flux_sources import FluxSources
from trimtab.features.apply.logic.gitops.deployments.model import (
    Destination,
    HelmRelease,
    Parameter,
    ValuesLayer,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.manifests import Manifest
from trimtab.features.apply.logic.gitops.parsing import ABSENT, YamlNode
from trimtab.features.apply.logic.gitops.substitution import UNKNOWN
from trimtab.features.apply.model.rendering import ChartReference

_MAX_NAME = 53  # of a Helm release
_SECRET = "is a Secret, which trimtab never reads"


def helm_releases(
    repository: Repository,
    objects: FluxObjects,
    sources: FluxSources,
    found: Sequence[tuple[Destination, Manifest]],
) -> list[HelmRelease]:
    """Describes HelmReleases, each given as it is built and with the cluster that holds it."""
    users = Counter(spec for _, manifest in found for spec in _specs(manifest))
    releases = []
    for cluster, manifest in found:
        own = [spec for spec in _specs(manifest) if users[spec] == 1]
        release = _Release(repository, objects, cluster, manifest).described(sources)
        releases.append(replace(release, declaration=own[-1]) if own else release)
    return releases


def _specs(manifest: Manifest) -> list[YamlNode]:
    """Lists the `spec` of the object as it is written, and of each of its merge patches."""
    specs = (each.at("spec") for each in (manifest.written, *manifest.patches))
    return [each for each in specs if each.mapping]


def _key(reference: YamlNode) -> str:
    return reference.at("valuesKey").text or "values.yaml"


def _release_name(manifest: Manifest) -> str:
    spec = manifest.tree.at("spec")
    default = "-".join(filter(None, [spec.at("targetNamespace").text, manifest.name]))
    name = spec.at("releaseName").text or default
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


class _Release:
    """Gathers the chart and the values of one HelmRelease."""

    def __init__(
        self, repository: Repository, objects: FluxObjects, cluster: Destination, manifest: Manifest
    ) -> None:
        self._repository, self._cache, self._objects = repository, repository.cache, objects
        self._cluster, self._manifest = cluster, manifest

    def described(self, sources: FluxSources) -> HelmRelease:
        manifest, spec = self._manifest, self._manifest.tree.at("spec")
        chart, chart_spec = sources.chart(self._cluster, manifest)
        name, namespace = _release_name(manifest), spec.at("targetNamespace").text
        references = spec.at("valuesFrom").items
        origin = f"HelmRelease {manifest.name} ({self._cache.location(manifest.written)})"
        inline = ValuesLayer(f"spec.values of {origin}", spec.at("values"))
        uncertainty = manifest.uncertainty
        if UNKNOWN in f"{name} {chart.name} {chart.version}":
            uncertainty = "its name or chart is a postBuild variable whose value is not known"
        return HelmRelease(
            name=name,
            namespace=namespace or manifest.namespace,
            chart=chart,
            # Inline values override the references, except for those that have a targetPath.
            layers=(
                *self._values_files(chart, chart_spec),
                *(self._referenced(each) for each in references if not each.at("targetPath").text),
                *([inline] if inline.values is not ABSENT else []),
                *(self._at_path(each) for each in references if each.at("targetPath").text),
            ),
            post_renderers=tuple(each.at("kustomize") for each in spec.at("postRenderers").items),
            destination=destination_of(manifest, self._cluster),
            origin=origin,
            declaration=manifest.written.at("spec"),
            inline_key="values",
            uncertainty=uncertainty,
        )

    def _values_files(self, chart: ChartReference, spec: YamlNode) -> Iterator[ValuesLayer]:
        """Yields the `valuesFiles`. Their paths start at the top of the chart's source."""
        listed = (spec.at("valuesFile"), *spec.at("valuesFiles").items)
        for file in (each.text for each in listed if each.text):
            path = self._repository.path(file)
            if not chart.path:
                if file.removeprefix("./") != "values.yaml":
                    yield ValuesLayer(file, read_only="is packaged with the chart", unread=True)
            elif self._repository.holds(path):
                layer = self._repository.values_file(path)
                if path == f"{chart.path}/values.yaml":
                    layer = replace(layer, read_only="holds the chart's defaults")
                yield layer
            elif spec.at("ignoreMissingValuesFiles").text != "true":
                yield ValuesLayer(file, read_only="is not in this repository", unread=True)

    def _data(self, reference: YamlNode) -> tuple[ValuesLayer, Manifest | None]:
        """Returns a layer without values for an entry of `valuesFrom`, and its ConfigMap."""
        kind = reference.at("kind").text
        name = f"{_key(reference)} of {kind} {reference.at('name').text}"
        if kind != "ConfigMap":
            return ValuesLayer(name, read_only=_SECRET, unread=True), None
        config_map = self._objects.config_map(self._cluster, self._manifest, reference)
        if not config_map or config_map.uncertainty:
            cause = "is encrypted, or is not built from this repository"
            return ValuesLayer(name, read_only=cause, unread=True), None
        return ValuesLayer(name), config_map

    def _referenced(self, reference: YamlNode) -> ValuesLayer:
        layer, config_map = self._data(reference)
        if not config_map:
            return layer
        # The values are parsed as they are written, so that those without variables stay editable.
        config_map, variables = self._objects.substituted.get(config_map, (config_map, None))
        data = config_map.tree.at("data", _key(reference))
        if path := data.at(WHOLE_FILE).text:
            layer = self._repository.values_file(path)
        elif not (data.source and data.text):
            return replace(layer, read_only="is not written as YAML", unread=bool(data.text))
        else:
            try:
                layer = replace(layer, values=self._cache.inline_values(data))
            except InputError as error:
                return replace(layer, read_only=f"cannot be read ({error})", unread=True)
        values = variables.in_tree(layer.values) if variables else layer.values
        return layer if values is layer.values else replace(layer, values=values, path="")

    def _at_path(self, reference: YamlNode) -> ValuesLayer:
        """Returns the one value that a reference with a `targetPath` sets, as --set would."""
        layer, config_map = self._data(reference)
        data = config_map.tree.at("data", _key(reference)) if config_map else ABSENT
        if layer.unread:
            data = YamlNode(UNKNOWN)
        elif path := data.at(WHOLE_FILE).text:
            data = YamlNode(self._repository.text(path))
        elif data is ABSENT:
            return replace(layer, read_only="is not there")
        if quoted := data.text[:1] in ("'", '"') and data.text.endswith(data.text[0]):
            data = YamlNode(data.text.strip("'\""))
        editable = data.source and not data.read_only
        return replace(
            layer,
            parameters=(Parameter(reference.at("targetPath").text, data, is_string=quoted),),
            read_only=layer.read_only or ("" if editable else "is generated or quoted"),
            unread=False,
        )
