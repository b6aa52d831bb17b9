"""Finds a report's workloads in the output of Helm releases, and has their values edited."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.catalog import BuiltObject
from trimtab.features.apply.logic.gitops.deployments.model import HelmRelease
from trimtab.features.apply.logic.gitops.deployments.reach import Reach
from trimtab.features.apply.logic.gitops.desired import DesiredValues
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.helm.candidates import named_keys
from trimtab.features.apply.logic.gitops.helm.keys import WantedFields
from trimtab.features.apply.logic.gitops.helm.layers import ReleaseSharing, ValuesEditor
from trimtab.features.apply.logic.gitops.helm.output import (
    ObjectName,
    ReleaseOutput,
    RenderedField,
)
from trimtab.features.apply.logic.gitops.helm.search import Steps, ValuesSearch
from trimtab.features.apply.logic.gitops.helm.values import chart_defaults, render_request
from trimtab.features.apply.logic.gitops.kustomize import Build
from trimtab.features.apply.logic.gitops.manifests import CannotEdit
from trimtab.features.apply.logic.gitops.yaml_edits import Splice, spliced
from trimtab.features.apply.model.rendering import (
    ChartRenderer,
    HelmChart,
    HelmFailure,
    RenderRequest,
)
from trimtab.k8s.workloads import Target

ClusterObject = tuple[str, Target]  # with its namespace


class _RenderedRelease(NamedTuple):
    release: HelmRelease
    request: RenderRequest
    output: ReleaseOutput


class HelmReleases:
    """Renders the releases that the folder deploys to the report's cluster, and edits them.

    `find_releases` lists the repository's releases in a cache of its files, always in one order.
    """

    def __init__(
        self,
        cache: FileCache,
        renderer: ChartRenderer,
        reach: Reach,
        find_releases: Callable[[FileCache], Sequence[HelmRelease]],
    ) -> None:
        self._cache, self._renderer, self._reach = cache, renderer, reach
        self._all, self._find_releases = reach.deployments.releases, find_releases
        self._rendered: dict[Build, _RenderedRelease] = {}
        self._named: dict[str, list[BuiltObject]] = defaultdict(list)
        self._failures: dict[str, list[tuple[HelmRelease, str]]] = defaultdict(list)  # by namespace
        self.notes: dict[str, None] = {}  # about the charts of the edited releases

    def look_for(self, workloads: Collection[ClusterObject]) -> None:
        """Renders the releases in the workloads' namespaces, and the others only if need be."""
        namespaces = {namespace for namespace, _ in workloads}
        releases = [
            each
            for each in (self._all if workloads else ())
            if not self._reach.is_elsewhere(each) and self._uses_the_folder(each)
        ]
        self._render([each for each in releases if each.namespace in ("", *namespaces)], workloads)
        if not all(
            self.find(*each) or self._failures_for(*each, by_name=True) for each in workloads
        ):
            others = [each for each in releases if each.namespace not in ("", *namespaces)]
            self._render(others, workloads)

    def _uses_the_folder(self, release: HelmRelease) -> bool:
        nodes = [*release.declaration.parts, *(n for e in release.layers for n in e.values.walk())]
        paths = list({node.source.path for node in nodes if node.source})
        paths += [f"{release.chart.path}/", *(layer.path for layer in release.layers)]
        return any(map(self._cache.is_in_folder, paths))

    def _render(
        self, releases: Sequence[HelmRelease], workloads: Collection[ClusterObject]
    ) -> None:
        requests = [render_request(each, each.namespace or "default") for each in releases]
        texts = self._renderer.render(requests) if requests else []
        names = {target.name for _, target in workloads}
        for release, request, text in zip(releases, requests, texts, strict=True):
            if isinstance(text, HelmFailure):
                self._failures[release.namespace].append((release, text.reason))
                continue
            output = ReleaseOutput(self._cache, release, text)
            self._rendered[output.build] = _RenderedRelease(release, request, output)
            for index, each in enumerate(output.build.manifests):
                if each.name in names:
                    self._named[each.name].append(BuiltObject(output.build, index))

    def find(self, namespace: str, target: Target) -> list[BuiltObject]:
        """Returns the rendered objects that may be this workload."""
        matches = [
            each
            for each in self._named.get(target.name, ())
            if each.manifest.is_a(target) and self._namespace_of(each) in ("", namespace)
        ]
        return self._reach.narrow(matches, lambda each: self._rendered[each.build].release)

    def _namespace_of(self, found: BuiltObject) -> str:
        """Returns a rendered object's namespace, or "" if the repository does not say."""
        release, request, _ = self._rendered[found.build]
        written = found.manifest.namespace
        return release.namespace if written in ("", request.namespace) else written

    def renders(self, found: BuiltObject) -> bool:
        return found.build in self._rendered

    def one(self, namespace: str, target: Target) -> BuiltObject | None:
        """Returns a workload's rendered object, if any, or raises CannotEdit if it is in doubt."""
        matches, what = self.find(namespace, target), f"{target.kind} {target.name}"
        releases = [self._rendered[each.build].release for each in matches]
        if doubt := next(filter(None, map(self._reach.doubt, releases)), ""):
            raise CannotEdit(doubt)
        if len(matches) > 1:
            raise CannotEdit(
                f"{what} is rendered {len(matches)} times: by "
                f"{some_of([*dict.fromkeys(each.origin for each in releases)])}. Give --files the "
                "folder that this cluster deploys, or name the cluster with --cluster-name."
            )
        if not matches:
            if failures := self._failures_for(namespace, target, by_name=True):
                raise CannotEdit(failures)
            return None
        if cause := releases[0].uncertainty or matches[0].manifest.uncertainty:
            raise CannotEdit(
                f"{what} may not be deployed as it is rendered here: {cause}. Change it by hand."
            )
        return matches[0]

    def unread_values(self, found: BuiltObject) -> str:
        """Names the values that an object was rendered without, which may explain its figures."""
        layers = self._rendered[found.build].release.layers if self.renders(found) else ()
        return "".join(f"{e.name} {e.read_only}, so it was left out. " for e in layers if e.unread)

    def why_absent(self, namespace: str, target: Target) -> str:
        """Returns what the releases add to the news that the folder lacks a workload."""
        if failures := self._failures_for(namespace, target, by_name=False):
            return failures
        return "No Helm release in the folder renders it either." if self._rendered else ""

    def _failures_for(self, namespace: str, target: Target, *, by_name: bool) -> str:
        """Describes the releases that could not be rendered, and that may hold a workload."""
        failures = [
            f"{release.origin} could not be rendered: {reason.rstrip('.')}."
            for release, reason in (*self._failures[namespace], *self._failures[""])
            if not by_name or release.name in target.name
        ]
        return " ".join(failures[:2])

    def edit(
        self, desired: Mapping[int, Mapping[BuiltObject, DesiredValues]]
    ) -> dict[int, list[Splice] | str]:
        """Returns each workload's proved splices, or the reason why it has none."""
        wanted: dict[Build, dict[int, WantedFields]] = defaultdict(dict)
        for number, objects in desired.items():
            wanted[next(iter(objects)).build][number] = {
                RenderedField(ObjectName.of(found.manifest), path): value
                for found, values in objects.items()
                for path, value in values.items()
            }
        sharing = ReleaseSharing(self._cache, self._all if wanted else ())
        defaults_of, named_in = functools.cache(chart_defaults), functools.cache(named_keys)
        searches: dict[int, ValuesSearch] = {}
        running = {}
        for build, workloads in wanted.items():
            release, request, output = self._rendered[build]
            chart = self._renderer.chart(request.chart)
            assert isinstance(chart, HelmChart)  # It has just been rendered.
            self.notes |= dict.fromkeys(chart.notes)
            editor = ValuesEditor(self._cache, sharing, release, defaults_of(chart))
            search = ValuesSearch(self._cache, release, request, output, editor, workloads)
            searches |= dict.fromkeys(workloads, search)
            running[release] = search.run(chart, named_in(chart))
        self._run(running)
        return {n: search.reason(n) or search.own_splices(n) for n, search in searches.items()}

    def _run(self, running: dict[HelmRelease, Steps[None]]) -> None:
        """Advances all searches together, so that Helm gets its work in large batches."""
        answers: dict[HelmRelease, Any] = dict.fromkeys(running)
        waiting: dict[HelmRelease, Sequence[Splice]] = {}
        while answers:
            renders: dict[HelmRelease, RenderRequest] = {}
            for release, answer in answers.items():
                with contextlib.suppress(StopIteration):
                    step = running[release].send(answer)
                    if isinstance(step, RenderRequest):
                        renders[release] = step
                    else:
                        waiting[release] = step
            if renders:
                answers = dict(
                    zip(renders, self._renderer.render([*renders.values()]), strict=True)
                )
            else:  # Reading the repository again is slow, so it is done for as many as possible.
                answers, waiting = self._read_again(waiting), {}

    def _read_again(
        self, splices: Mapping[HelmRelease, Sequence[Splice]]
    ) -> dict[HelmRelease, HelmRelease | None]:
        """Returns the releases as they would be found after these edits."""
        if not splices:
            return {}
        by_path = group_by((e for own in splices.values() for e in own), lambda each: each.path)
        texts = {path: spliced(self._cache.source(path).text, e) for path, e in by_path.items()}
        after = self._find_releases(self._cache.edited(texts))
        if [each.name for each in after] == [each.name for each in self._all]:
            return {old: new for old, new in zip(self._all, after, strict=True) if old in splices}
        if len(splices) == 1:
            return dict.fromkeys(splices)
        pairs = list(splices.items())  # One edit has broken a file, so each half is tried alone.
        first, second = pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]
        return self._read_again(dict(first)) | self._read_again(dict(second))
