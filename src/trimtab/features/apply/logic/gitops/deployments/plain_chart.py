"""Finds the releases of charts that are installed with plain `helm upgrade --install`.

No file says what such a release is called. The report does, if Helm annotated the workload.
Otherwise the name is the one for which the chart renders the report's workloads.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import (
    Deployments,
    Destination,
    HelmRelease,
    ValuesLayer,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.parsing import SourceFile, parse
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.model.rendering import (
    ChartReference,
    ChartRenderer,
    HelmFailure,
    RenderRequest,
)
from trimtab.features.recommend.model.report import Recommendation
from trimtab.k8s.workloads import template_path

_PLACEHOLDER = "xreleasex"  # a release name that shows where a chart puts the real one
_VALUES_FILE = re.compile(r"values.*\.(?i:ya?ml)$")


class _Workload(NamedTuple):
    """Describes a workload of the report, or one that a chart renders."""

    kind: str
    name: str
    containers: frozenset[str]
    namespace: str = ""
    release: str = ""

    def resembles(self, rendered: "_Workload") -> bool:
        return self.kind == rendered.kind and bool(self.containers & rendered.containers)


def plain_releases(
    cache: FileCache,
    settings: FileSettings,
    rows: Sequence[Recommendation],
    renderer: ChartRenderer,
    followed: Deployments,
) -> Deployments:
    """Returns the releases of the charts that nothing in `followed` deploys, or of --values."""
    if settings.values and not cache.is_in_folder(settings.values[-1]):
        raise InputError(
            f"{cache.name(settings.values[-1])}, the --values file to edit, is outside the folder "
            "of --files; widen --files to a folder that holds it"
        )
    repository, found, workloads = Repository(cache), Deployments(), _reported(rows)
    known = {(each.namespace, each.name) for each in followed.releases}
    clusters = {each.destination for each in followed.releases}
    clusters |= {each.destination for each in followed.folders}
    charts = _charts(cache, settings, followed)
    for chart in charts:
        others = {each.name for each in charts} - {chart.name}
        release = _release(repository, settings, chart)
        if len(clusters) == 1 and not settings.values:  # The repository serves one cluster.
            release = replace(release, destination=next(iter(clusters)))
        try:
            names = _ReleaseNames(renderer, release).of(workloads, settings.release_name, others)
        except InputError as error:
            if settings.values:
                raise
            found.unread.append(f"{release.origin} ({error})")
            continue
        if isinstance(names, HelmFailure):
            found.unread.append(f"{release.origin} ({names.reason})")
            continue
        found.releases += [
            replace(
                release,
                namespace=namespace,
                name=name,
                origin=f"release {namespace}/{name} of {release.origin}",
            )
            for namespace, name in names
            if settings.values or (namespace, name) not in known
        ]
    return found


def read_again(cache: FileCache, releases: Sequence[HelmRelease]) -> list[HelmRelease]:
    """Returns releases of plain charts with the values that their files have in another cache."""

    def layers(release: HelmRelease) -> Iterator[ValuesLayer]:
        for each in release.layers:
            yield repository.values_file(each.path) if each.path else each

    repository = Repository(cache)
    return [replace(each, layers=tuple(layers(each))) for each in releases]


def _charts(
    cache: FileCache, settings: FileSettings, followed: Deployments
) -> list[ChartReference]:
    """Lists the charts that the values may be for. A chart within another is never among them."""
    folders = set(cache.files.charts)
    own = [
        ChartReference(name=posixpath.basename(path), path=path)
        for path in sorted(folders)
        if cache.is_in_folder(f"{path}/") and folders.isdisjoint(_parents(path))
    ]
    given = [ChartReference(name=name, path=path) for name, path in settings.charts]
    if not settings.values:
        used = {text for each in followed.releases for text in (each.chart.path, each.chart.name)}
        used |= {each.path for each in given if each.name in used}
        return [each for each in own if each.path not in used]
    around = [
        ChartReference(name=posixpath.basename(path), path=path)
        for path in _parents(settings.values[-1])
        if path in folders
    ]
    if not (charts := given or around[-1:] or own):
        raise InputError(
            "--values needs a chart, and the folder of --files holds none; name it with "
            "--chart NAME=PATH"
        )
    return charts


def _parents(path: str) -> Iterator[str]:
    while (parent := posixpath.dirname(path)) != path:
        yield (path := parent)


def _release(repository: Repository, settings: FileSettings, chart: ChartReference) -> HelmRelease:
    """Describes a release of a chart, except for its name and namespace."""
    name = repository.cache.name
    release = HelmRelease(
        name="", namespace="", chart=chart, origin=f"the chart in {name(chart.path)}"
    )
    if settings.values:
        *earlier, last = map(repository.values_file, settings.values)
        cluster = Destination(settings.cluster_name or "")
        return replace(release, layers=(*map(_shared, earlier), last), destination=cluster)
    defaults = f"{chart.path}/values.yaml"
    if repository.cache.files.exists(defaults):
        release = replace(release, layers=(repository.values_file(defaults),))
    if repository.is_vendored(chart.path):
        cause = (
            "the chart looks vendored, so its values.yaml is not edited; give this cluster's "
            "values files with --values"
        )
        return replace(release, uncertainty=cause)
    others = [
        name(path)
        for path in repository.files_under(repository.cache.files.folder)
        if _VALUES_FILE.search(path.removeprefix(repository.top))
        and path != defaults
        and _is_for(repository, chart, path)
    ]
    if not others:
        return release
    cause = (
        f"there are more values files ({some_of(others)}), so the chart's own may serve other "
        "clusters too; give this cluster's files with --values"
    )
    return replace(release, uncertainty=cause)


def _is_for(repository: Repository, chart: ChartReference, path: str) -> bool:
    """Says whether a values file may be for a chart, since it is in no other chart or a test."""
    nearest = next((each for each in _parents(path) if each in repository.cache.files.charts), "")
    inside = path.removeprefix(nearest).split("/")[1]
    return nearest in ("", chart.path) and inside not in ("ci", "templates", "tests")


def _shared(layer: ValuesLayer) -> ValuesLayer:
    cause = "may serve other clusters too, since it is not the last of --values"
    return replace(layer, read_only=layer.read_only or cause)


def _reported(rows: Iterable[Recommendation]) -> list[_Workload]:
    containers = defaultdict(set)
    for row in rows:
        if target := row.target:
            key = target.kind, target.name, row.namespace, row.helm_release or ""
            containers[key].add(row.container)
    return [
        _Workload(kind, name, frozenset(names), namespace, release)
        for (kind, name, namespace, release), names in containers.items()
    ]


class _ReleaseNames:
    """Works out under which names one chart, with its values, is installed."""

    def __init__(self, renderer: ChartRenderer, release: HelmRelease) -> None:
        self._renderer, self._chart = renderer, release.chart
        readable = [each.values.source for each in release.layers if not each.unread]
        self._values = tuple(source.text for source in readable if source)

    def of(
        self, workloads: list[_Workload], given: str | None, other_charts: set[str]
    ) -> list[tuple[str, str]] | HelmFailure:
        """Returns the namespace and name of each release that the workloads belong to.

        A release that has the name of one of the `other_charts` is taken to be of that chart.
        """
        if isinstance(chart := self._renderer.chart(self._chart), HelmFailure):
            return chart
        # Most charts leave their own name out of an object's if the release's name contains it.
        trials = [given] if given else [_PLACEHOLDER, f"{_PLACEHOLDER}-{chart.name}"[:53]]
        rendered = self._render([("default", name) for name in trials])
        if isinstance(rendered[0], HelmFailure):
            return rendered[0]
        candidates = {
            (workload.namespace, name): None
            for trial, objects in zip(trials, rendered, strict=True)
            if not isinstance(objects, HelmFailure)
            for each in objects
            for workload in workloads
            if workload.resembles(each)
            and (name := given or _name(workload, each, trial, chart.name))
            and name not in other_charts
        }
        return self._fewest(list(candidates), workloads)

    def _fewest(
        self, candidates: list[tuple[str, str]], workloads: list[_Workload]
    ) -> list[tuple[str, str]]:
        """Keeps the names that render workloads of the report, and prefers those that give most."""
        by_name = {(each.namespace, each.kind, each.name): each for each in workloads}
        explained = {
            (namespace, name): {
                workload
                for each in objects
                if (workload := by_name.get((each.namespace or namespace, each.kind, each.name)))
                and workload.resembles(each)
                and workload.release in ("", name)
            }
            for (namespace, name), objects in zip(candidates, self._render(candidates), strict=True)
            if not isinstance(objects, HelmFailure)
        }
        kept: list[tuple[str, str]] = []
        taken: set[_Workload] = set()
        for candidate in sorted(explained, key=lambda each: -len(explained[each])):
            if explained[candidate] and taken.isdisjoint(explained[candidate]):
                kept.append(candidate)
                taken |= explained[candidate]
        return kept

    def _render(self, releases: list[tuple[str, str]]) -> list[list[_Workload] | HelmFailure]:
        requests = [
            RenderRequest(self._chart, name, namespace, self._values)
            for namespace, name in releases
        ]
        return [
            each if isinstance(each, HelmFailure) else _rendered_workloads(each)
            for each in self._renderer.render(requests)
        ]


def _rendered_workloads(text: str) -> list[_Workload]:
    found = []
    for each in parse(SourceFile("", text)):
        kind, metadata = each.at("kind").text, each.at("metadata")
        containers = each.at(*template_path(kind), "spec", "containers").items
        if names := frozenset(container.at("name").text for container in containers):
            found.append(
                _Workload(kind, metadata.at("name").text, names, metadata.at("namespace").text)
            )
    return found


def _name(workload: _Workload, rendered: _Workload, trial: str, chart: str) -> str:
    """Returns the release name that would give a rendered workload the name of a reported one."""
    before, placeholder, after = rendered.name.partition(trial)
    if not placeholder:  # The workload's name is fixed, so any release name will do.
        return (workload.release or chart) if rendered.name == workload.name else ""
    if workload.release:  # A long name is cut short.
        expected = before + workload.release + after
        name = workload.release if expected.startswith(workload.name) else ""
    else:
        found = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", workload.name)
        name = found[1] if found else ""
    return name if trial == _PLACEHOLDER or chart in name else ""
