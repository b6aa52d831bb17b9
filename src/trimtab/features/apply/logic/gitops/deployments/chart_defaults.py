"""Protects a chart's own values.yaml, which every release of the chart uses without listing it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import HelmRelease, ValuesLayer
from trimtab.features.apply.logic.gitops.deployments.repository import Repository


def with_shared_defaults_read_only(
    repository: Repository, releases: Sequence[HelmRelease]
) -> list[HelmRelease]:
    """Marks a layer as read-only if it is a vendored chart's defaults, or another release's."""
    users: dict[str, list[HelmRelease]] = defaultdict(list)
    for release in releases:
        for chart in _charts_in(repository, release.chart.path):
            users[repository.path("values.yaml", chart)].append(release)

    def marked(release: HelmRelease, layer: ValuesLayer) -> ValuesLayer:
        chart = release.chart.path
        if chart and layer.path == f"{chart}/values.yaml" and repository.is_vendored(chart):
            return replace(layer, read_only="belongs to a vendored chart")
        others = [each.origin for each in users[layer.path][:4] if each is not release]
        return replace(layer, read_only=f"is shared with {some_of(others, 3)}") if others else layer

    return [replace(e, layers=tuple(marked(e, layer) for layer in e.layers)) for e in releases]


def _charts_in(repository: Repository, folder: str) -> set[str]:
    """Lists a chart's folder, and those of the subcharts that it takes from the repository."""
    found: set[str] = set()
    pending = [folder] if folder else []
    while pending:
        if (chart := pending.pop()) not in found and repository.holds(f"{chart}/Chart.yaml"):
            found.add(chart)
            about = repository.values_file(f"{chart}/Chart.yaml").values
            for each in about.at("dependencies").items:
                place = each.at("repository").text
                place = (
                    place.removeprefix("file://")
                    if place.startswith("file://")
                    else f"charts/{each.at('name').text}"
                )
                pending.append(repository.path(place, chart))
    return found
