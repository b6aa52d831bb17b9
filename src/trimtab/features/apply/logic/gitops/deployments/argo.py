"""Finds a repository's Argo CD Applications, and follows those that deploy further Applications."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.features.apply.logic.gitops.deployments.argo_generators import (
    MAX_APPLICATIONS,
    TOO_MANY,
    Application,
    ApplicationSet,
    merged,
)
from trimtab.features.apply.logic.gitops.deployments.argo_sources import Sources
from trimtab.features.apply.logic.gitops.deployments.model import (
    DeployedFolder,
    Deployments,
    Destination,
    HelmRelease,
)
from trimtab.features.apply.logic.gitops.deployments.repository import Repository
from trimtab.features.apply.logic.gitops.file_cache import FolderTooLarge
from trimtab.features.apply.logic.gitops.kustomize import Kustomize, references
from trimtab.features.apply.logic.gitops.manifests import Manifest, objects_in
from trimtab.features.apply.logic.gitops.parsing import ChartOutput, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import YamlStyle, as_data
from trimtab.features.apply.model.rendering import ChartReference, ChartRenderer, RenderRequest

_APPLICATION = re.compile(r"""\bkind["']?: *["']?Application(Set)?\b""")
_TEMPLATE = re.compile(r"^kind: *Application(Set)?\b", re.MULTILINE)
_GROUP = "argoproj.io"


class _Root(NamedTuple):
    """Holds the Applications of a file, kustomization or chart that could be applied by hand."""

    path: str
    manifests: list[Manifest]


class _Followed(NamedTuple):
    """Holds what one Application or ApplicationSet deploys."""

    deployments: Deployments
    children: list[tuple[Manifest, Destination]]  # further Applications, and where they go
    paths: set[str]  # the files, kustomizations and charts that those come from


def argo_deployments(repository: Repository, renderer: ChartRenderer | None = None) -> Deployments:
    """Lists what the repository's Applications and ApplicationSets deploy."""
    return _Argo(repository, renderer).deployments()


class _Argo:
    def __init__(self, repository: Repository, renderer: ChartRenderer | None) -> None:
        self._repository, self._cache, self._renderer = repository, repository.cache, renderer
        self._kustomize = Kustomize(self._cache)
        texts = repository.deploying_files
        files = [path for path in texts if _APPLICATION.search(texts[path])]
        self._files = [path for path in files if not repository.chart_of_template(path)]
        self._charts = {
            repository.chart_of_template(p) for p in files if _TEMPLATE.search(texts[p])
        }
        self._charts.discard("")
        self._followed: dict[tuple[object, ...], _Followed] = {}
        self._rendered: dict[RenderRequest, list[Manifest]] = {}
        self._count = 0

    def deployments(self) -> Deployments:
        """Follows each root that no other deploys.

        What two roots both lead to is listed twice, since two Argo CDs may run those roots.
        """
        found, roots = Deployments(), list(self._roots())
        walks = {root.path: list(self._walk(root)) for root in roots}
        leads_to = {
            path: {p for e in walk for p in e.paths} - {path} for path, walk in walks.items()
        }
        deployed = set().union(*leads_to.values())
        for chart in sorted(self._charts - deployed):
            name = posixpath.basename(chart)
            release = HelmRelease(name=name, namespace="", chart=ChartReference(path=chart))
            walks[chart] = list(self._walk(_Root(chart, self._render(release, found))))
            leads_to[chart] = {path for each in walks[chart] for path in each.paths} - {chart}
            deployed |= leads_to[chart]
        done: set[str] = set()
        # Roots that deploy each other are all in `deployed`. The one that leads furthest is taken.
        for path in sorted(walks, key=lambda each: (each in deployed, -len(leads_to[each]))):
            if path not in done:
                done |= leads_to[path]
                for each in walks[path]:
                    found.extend(each.deployments)
        return found

    def _roots(self) -> Iterator[_Root]:
        users = defaultdict(list)
        for path in self._cache.files.kustomizations if self._files else ():
            for each in set(references(self._cache, path)) - {path}:
                users[each].append(path)
        pending, seen = self._files[::-1], set(self._files)
        while pending:
            if parents := users[path := pending.pop()]:
                pending += [each for each in parents if each not in seen]
                seen.update(parents)
            elif self._cache.kustomization_in(posixpath.dirname(path)) == path:
                yield _Root(path, _applications(self._kustomize.build(path).manifests))
            else:
                yield _Root(
                    path, _applications(map(Manifest.of, self._repository.objects_of(path)))
                )

    def _walk(self, root: _Root) -> Iterator[_Followed]:
        host = self._repository.cluster_of(root.path)
        pending, seen = [(each, host) for each in reversed(root.manifests)], set()
        while pending:
            manifest, host = pending.pop()
            key = (manifest.written, manifest.patches, manifest.name, host)
            if key not in seen:
                seen.add(key)
                self._cache.count_values(1)
                if key not in self._followed:
                    self._followed[key] = self._follow(manifest, host)
                yield self._followed[key]
                pending += reversed(self._followed[key].children)

    def _follow(self, manifest: Manifest, host: Destination) -> _Followed:
        followed = _Followed(Deployments(), [], set())
        origin = f"{manifest.kind} {manifest.name} ({self._cache.location(manifest.written)})"
        try:
            if manifest.uncertainty:
                raise InputError(manifest.uncertainty)
            if manifest.kind == "Application":
                name = YamlNode({"metadata": YamlNode({"name": YamlNode(manifest.name)})})
                applications: Iterable[Application] = [Application(merged(manifest.tree, name))]
            else:
                applications = ApplicationSet(self._repository, manifest.tree).applications()
            for each in applications:
                self._count += 1
                if self._count > MAX_APPLICATIONS:
                    raise FolderTooLarge(TOO_MANY)
                self._add(followed, Sources(self._repository, each, host, origin).deployments())
        except InputError as error:
            followed.deployments.unbounded.append(f"{origin}, which cannot be followed ({error})")
        return followed

    def _add(self, followed: _Followed, found: Deployments) -> None:
        """Adds an Application's sources. One that holds only Applications reaches no cluster."""
        into = followed.deployments
        into.unread += found.unread
        into.unbounded += found.unbounded
        for folder in found.folders:
            build = self._kustomize.deployed(folder)
            children = _applications(build.manifests)
            if children:
                followed.paths.update(build.layers, folder.resources)
                followed.children.extend((each, self._host(each, folder)) for each in children)
            if not children or any(map(_may_have_pods, build.manifests)):
                into.folders.append(folder)
        for release in found.releases:
            if release.chart.path in self._charts:
                followed.paths.add(release.chart.path)
                children = self._render(release, into)
                followed.children.extend((each, release.destination) for each in children)
            if release.chart.path not in self._charts or self._has_pods(release.chart.path):
                into.releases.append(release)

    def _host(self, child: Manifest, folder: DeployedFolder) -> Destination:
        """Returns the cluster whose Argo CD runs an Application that a folder deploys."""
        assert child.written.source
        if folder.destination.is_anonymous:
            return self._repository.cluster_of(child.written.source.path)
        return folder.destination

    def _has_pods(self, chart: str) -> bool:
        texts = map(self._repository.text, self._repository.files_under(chart))
        return any(
            re.search(r"^ *containers:|^dependencies:", each, re.MULTILINE) for each in texts
        )

    def _render(self, release: HelmRelease, into: Deployments) -> list[Manifest]:
        """Renders a chart of Applications. What it renders can be followed, but not edited."""
        chart, values = release.chart.path, []
        for layer in release.layers:
            values.append(layer.values)
            for parameter in layer.parameters:
                node = parameter.value
                for key in reversed(parameter.name.split(".")):
                    node = YamlNode({key: node})
                values.append(node)
        request = RenderRequest(
            ChartReference(posixpath.basename(chart), path=chart),
            release.name,
            release.namespace or "default",
            tuple("\n".join(YamlStyle().block(as_data(each))) for each in values if each.mapping),
        )
        try:
            if not self._renderer or any(layer.unread for layer in release.layers):
                raise InputError("its values are not known")
            if request not in self._rendered:
                if not isinstance(text := self._renderer.render([request])[0], str):
                    raise InputError(text.reason)
                # Text that its file does not hold is parsed as read-only.
                documents = self._cache.inline(
                    YamlNode(text, ChartOutput(f"{chart}/templates", ""))
                )
                self._rendered[request] = _applications(map(Manifest.of, objects_in(documents)))
        except InputError as error:
            name = self._cache.name(chart)
            into.unbounded.append(
                f"the Applications of chart {name}, which is not rendered ({error})"
            )
        return self._rendered.get(request, [])


def _may_have_pods(manifest: Manifest) -> bool:
    keys = (each.key.value for each in manifest.tree.walk() if each.key)
    return not _is_argo(manifest) and not {"containers", "scaleTargetRef"}.isdisjoint(keys)


def _is_argo(manifest: Manifest) -> bool:
    return manifest.group == _GROUP and manifest.kind.startswith("App")


def _applications(manifests: Iterable[Manifest]) -> list[Manifest]:
    return [each for each in manifests if _is_argo(each) and each.kind != "AppProject"]
