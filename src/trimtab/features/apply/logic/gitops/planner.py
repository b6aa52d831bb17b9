"""Plans the edits that write a report's sizes into manifests and Helm values, and checks them."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES, label
from trimtab.features.apply.logic.gitops.catalog import BuiltObject, Catalog, NotInFolder
from trimtab.features.apply.logic.gitops.deployments.find import find_deployments
from trimtab.features.apply.logic.gitops.deployments.model import Deployments, HelmRelease
from trimtab.features.apply.logic.gitops.deployments.plain_chart import plain_releases, read_again
from trimtab.features.apply.logic.gitops.deployments.reach import Reach
from trimtab.features.apply.logic.gitops.desired import (
    DesiredValues,
    for_scaler,
    for_workload,
    metrics,
)
from trimtab.features.apply.logic.gitops.edit_sites import ManifestEditor, SharingIndex, patch_entry
from trimtab.features.apply.logic.gitops.file_cache import FileCache, ManifestFiles
from trimtab.features.apply.logic.gitops.helm.output import whereabouts
from trimtab.features.apply.logic.gitops.helm.releases import ClusterObject, HelmReleases
from trimtab.features.apply.logic.gitops.kustomize import Build
from trimtab.features.apply.logic.gitops.manifests import HPA, SCALED_OBJECT, CannotEdit, NeedsPatch
from trimtab.features.apply.logic.gitops.parsing import YamlNode, same
from trimtab.features.apply.logic.gitops.yaml_edits import Splice, WithNewFlags, new_patch, spliced
from trimtab.features.apply.logic.unread import unread_policy
from trimtab.features.apply.model.file_plan import EditOutcome, FileChange, FilePlan, State
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.model.rendering import ChartRenderer
from trimtab.features.recommend.logic.patches import (
    HpaPatch,
    Patch,
    by_workload,
    changed_resources,
    changes,
    heap_changes,
    hpa_patches,
    patchable,
    plan_patch,
    tuned_change,
    where_to_change,
)
from trimtab.features.recommend.model.report import Recommendation, Report
from trimtab.k8s.workloads import Target

_ByObject = dict[BuiltObject, DesiredValues]

_NO_MANIFEST = "The report names no object to change for it."
_CHECK_FAILED = (
    "A trial of the edit changed something else too, or did not take effect. Change it by hand."
)


class _WorkloadEdit(NamedTuple):
    """Holds the desired values of a workload and its autoscalers, and the splices that set them."""

    desired: _ByObject
    splices: Sequence[Splice]

    @property
    def paths(self) -> set[str]:
        return {each.path for each in self.splices}


def _splices_by_path(edits: Iterable[_WorkloadEdit]) -> dict[str, list[Splice]]:
    splices = defaultdict(set)
    for edit in edits:
        for each in edit.splices:
            splices[each.path].add(each)
    return {path: sorted(splices[path]) for path in sorted(splices)}


def _faulty_edits(
    cache: FileCache,
    builds: Iterable[Build],
    edits: Mapping[int, _WorkloadEdit],
    rebuilder: Callable[[FileCache], Callable[[Build], Build]],
) -> set[int]:
    """Rebuilds the edited manifests, and returns the keys of edits that may give a wrong result."""
    edited = _splices_by_path(edits.values())
    texts = {path: spliced(cache.source(path).text, each) for path, each in edited.items()}
    after = cache.edited(texts)
    if broken := {path for path in texts if not _parses(after, path)}:
        return {key for key, edit in edits.items() if edit.paths & broken}
    owners = {found: key for key, edit in edits.items() for found in edit.desired}
    rebuild, wrong = rebuilder(after), []
    for old in builds:
        new = rebuild(old)
        for index, before in enumerate(old.manifests):
            found = BuiltObject(old, index)
            desired = edits[owners[found]].desired[found] if found in owners else {}
            if len(new.manifests) != len(old.manifests) or not (
                (now := new.manifests[index]).names == before.names
                and now.uncertainty == before.uncertainty
                and same(now.tree, before.tree.with_values(desired))
            ):
                wrong.append(found)
    if blamed := {owners[found] for found in wrong if found in owners}:
        return blamed
    nodes = [node for each in wrong for node in (each.manifest.written, *each.manifest.patches)]
    paths = {node.source.path for node in nodes if node.source}
    paths |= {layer for each in wrong for layer in each.build.layers}
    blamed = {key for key, edit in edits.items() if edit.paths & paths}
    return blamed or (set(edits) if wrong else set())


def _parses(cache: FileCache, path: str) -> bool:
    try:
        cache.documents(path)
    except InputError:
        return False
    return True


def plan(
    report: Report, files: ManifestFiles, settings: FileSettings, renderer: ChartRenderer
) -> FilePlan:
    """Plans the edits for a report. Each workload gets all of its edits, or a reason and none."""
    workloads = by_workload(report.containers)
    patches = {n: patch for n, rows in enumerate(workloads) if (patch := _patch(rows))}
    planner = _Planner(FileCache(files), report, settings, renderer)
    planner.render_releases([(each.namespace, each.target) for each in patches.values()])
    planned: dict[int, _WorkloadEdit] = {}
    skipped: dict[int, tuple[State, str, str]] = {}
    for number, patch in patches.items():
        desired: _ByObject = {}
        try:
            if reason := unread_policy(workloads[number]):
                raise CannotEdit(reason)
            desired = planner.desired_values(patch, hpa_patches(workloads[number]))
            planned[number] = planner.edit(desired)
        except NeedsPatch as error:
            skipped[number] = "skipped", *planner.advice(str(error), desired)
        except CannotEdit as error:
            absent = isinstance(error, NotInFolder)
            skipped[number] = "absent" if absent else "skipped", str(error), ""
    cache = planner.cache
    while any(each.splices for each in planned.values()) and (
        blamed := _faulty_edits(cache, planner.deployed, planned, planner.rebuilder)
    ):
        for number in blamed:
            skipped[number] = "skipped", _CHECK_FAILED, ""
            del planned[number]
    for number, result in planner.edit_values(planned).items():
        edit = planned.pop(number)
        if isinstance(result, str):
            skipped[number] = "skipped", result, ""
        else:
            planned[number] = edit._replace(splices=[*edit.splices, *result])
    outcomes = _outcomes(cache, workloads, planned, skipped)
    edited = _splices_by_path(planned.values())
    flags = _heap_flags_by_path((workloads[number], edit) for number, edit in planned.items())
    changed = (_file(cache, path, splices, flags[path]) for path, splices in edited.items())
    return FilePlan(tuple(changed), tuple(outcomes), tuple(planner.releases.notes))


def _outcomes(
    cache: FileCache,
    workloads: Sequence[Sequence[Recommendation]],
    planned: Mapping[int, _WorkloadEdit],
    skipped: Mapping[int, tuple[State, str, str]],
) -> list[EditOutcome]:
    outcomes = []
    for number, rows in enumerate(workloads):
        changing = [row for row in rows if changed_resources(row)]
        changing = changing or [row for row in rows if tuned_change([row])]
        editable = tuple(filter(patchable, changing))
        if number in planned:
            names = tuple(sorted(map(cache.name, planned[number].paths)))
            state: State = "changed" if names else "already"
            outcomes.append(EditOutcome(rows=editable, state=state, files=names))
        elif number in skipped:
            state, reason, advice = skipped[number]
            outcomes.append(
                EditOutcome(rows=editable, state=state, reason=reason, suggestion=advice)
            )
        if others := tuple(row for row in changing if not patchable(row)):
            reason = " ".join(where_to_change(others)) or _NO_MANIFEST
            outcomes.append(EditOutcome(rows=others, state="elsewhere", reason=reason))
    return outcomes


def _heap_flags_by_path(
    edits: Iterable[tuple[Sequence[Recommendation], _WorkloadEdit]],
) -> dict[str, set[str]]:
    flags: dict[str, set[str]] = defaultdict(set)
    for rows, edit in edits:
        tokens = {each for row in rows for c in heap_changes(row) for each in (c.old, c.new)}
        for path in edit.paths:
            flags[path] |= tokens
    return flags


def _patch(rows: Sequence[Recommendation]) -> Patch | None:
    """Returns a workload's patch, which is empty if only its HPA changes."""
    if tuned_change(rows) and rows[0].target and not any(map(changed_resources, rows)):
        return Patch(rows[0].namespace, rows[0].target, ())
    return plan_patch(rows)


def _file(cache: FileCache, path: str, splices: Sequence[Splice], flags: set[str]) -> FileChange:
    _, before, encoding = cache.source(path)
    return FileChange(
        path=path,
        name=cache.name(path),
        encoding=encoding,
        before=before,
        after=spliced(before, splices),
        edits=tuple((each.start, each.end, each.text) for each in splices),
        heap_flags=frozenset(flags),
        parsed=cache.parsed_versions(path),
    )


def _scalers_in(build: Build) -> list[BuiltObject]:
    kinds = enumerate(each.kind for each in build.manifests)
    return [BuiltObject(build, index) for index, kind in kinds if kind in (HPA, SCALED_OBJECT)]


def _scaled_name(scaler: BuiltObject) -> str:
    return scaler.manifest.tree.at("spec", "scaleTargetRef", "name").text


class _Planner:
    def __init__(
        self, cache: FileCache, report: Report, settings: FileSettings, renderer: ChartRenderer
    ) -> None:
        self.cache, rows = cache, report.containers

        def releases(files: FileCache) -> list[HelmRelease]:
            followed = find_deployments(files, settings, renderer).releases
            return followed + read_again(files, plain.releases)

        deployments = find_deployments(cache, settings, renderer)
        plain = plain_releases(cache, settings, rows, renderer, deployments)
        deployments.extend(plain)
        reach = self._reach = Reach(cache, deployments, report.cluster, settings.cluster_name)
        self.releases = HelmReleases(cache, renderer, reach, releases)
        self._deployments = functools.partial(
            find_deployments, settings=settings, renderer=renderer
        )
        self._values_first = bool(settings.values)  # The user has said what deploys the cluster.
        self._rendered: set[ClusterObject] = set()  # the workloads to look for in releases
        self._without_helm = ""
        self._from_file = report.cluster.source == "file"  # It may omit requests.
        targets = {(row.namespace, row.target): None for row in rows if row.target}
        names = {target.name for _, target in targets} | {row.workload for row in rows}
        names |= {each.target.name for row in rows for each in row.conversions}
        catalog = self._catalog = Catalog(cache, names, reach)
        # The report shows what else is deployed: a base by itself, or one file in two namespaces.
        self._namespaces: dict[BuiltObject, list[str]] = defaultdict(list)
        for namespace, target in targets:
            for found in catalog.find(namespace, target):
                self._namespaces[found].append(namespace)
        direct = catalog.top_level | {found.build for found in self._namespaces}
        self.deployed = [build for build in catalog.builds if build in direct]
        found_all = (BuiltObject(b, n) for b in self.deployed for n in range(len(b.manifests)))
        self._users = SharingIndex(cache, catalog, found_all)

    def rebuilder(self, after: FileCache) -> Callable[[Build], Build]:
        has_folders = self._reach.deployments.folders
        return self._catalog.rebuilder(
            after, self._deployments(after) if has_folders else Deployments()
        )

    def render_releases(self, workloads: Sequence[ClusterObject]) -> None:
        """Renders the Helm releases, if there are workloads that no manifest defines."""
        sought = [each for each in workloads if self._values_first or not self._catalog.find(*each)]
        self._rendered = set(sought)
        try:
            self.releases.look_for(sought)
        except InputError as error:
            if len(sought) == len(workloads):
                raise
            self._without_helm = f"Helm releases were not read: {error}."  # Manifests need no Helm.
        for namespace, target in sought:
            for found in self.releases.find(namespace, target):
                self._namespaces[found].append(namespace)

    def _workload(self, namespace: str, target: Target) -> BuiltObject:
        if (namespace, target) in self._rendered and (
            found := self.releases.one(namespace, target)
        ):
            return found
        try:
            return self._catalog.one(namespace, target)
        except NotInFolder as error:
            more = self._without_helm or self.releases.why_absent(namespace, target)
            raise NotInFolder(f"{error} {more}".strip()) from None

    @functools.cached_property
    def _written_scalers(self) -> dict[str, list[BuiltObject]]:
        """Indexes the autoscalers that are manifests in this cluster, by what they scale."""
        scalers = (
            found
            for build in self.deployed
            if not ((to := getattr(build, "deployment", None)) and self._reach.is_elsewhere(to))
            for found in _scalers_in(build)
        )
        return group_by(scalers, _scaled_name)

    def _scalers(
        self, workload: BuiltObject, namespace: str, names: Sequence[str]
    ) -> list[BuiltObject]:
        """Finds a workload's autoscalers. A release's may be in its chart, or in manifests."""
        if not self.releases.renders(workload):
            return self._catalog.scalers(workload, namespace, names)
        own = [each for each in _scalers_in(workload.build) if _scaled_name(each) in names]
        written = (each for name in dict.fromkeys(names) for each in self._written_scalers[name])
        return own + [each for each in written if each.manifest.namespace in ("", namespace)]

    def _scaler(self, workload: BuiltObject, hpa: HpaPatch, names: Sequence[str]) -> BuiltObject:
        if not self.releases.renders(workload):
            return self._catalog.one(hpa.namespace, hpa.target, beside=workload)
        matches = [
            each
            for each in self._scalers(workload, hpa.namespace, names)
            if each.manifest.is_a(hpa.target) and each.manifest.name == hpa.target.name
        ]
        if len(matches) != 1:
            raise CannotEdit(
                f"{hpa.target.kind} {hpa.target.name} must change with this workload, and is "
                f"defined {len(matches)} times in {workload.build.path} and the folder's "
                "manifests. Give --files the folder that holds it once, or change both by hand."
            )
        if cause := matches[0].manifest.uncertainty:
            raise CannotEdit(f"Its autoscaler may not be built as it is written: {cause}.")
        return matches[0]

    def desired_values(self, patch: Patch, scalers: Sequence[HpaPatch]) -> _ByObject:
        """Lists the values to change in a workload and in its autoscalers."""
        workload = self._workload(patch.namespace, patch.target)
        names = [*(edit.row.workload for edit in patch.edits[:1])]
        names += (each.name for each in workload.manifest.names)
        desired: _ByObject = defaultdict(dict)
        try:
            desired[workload] = for_workload(
                self.cache, workload.manifest, patch, from_file=self._from_file
            )
        except CannotEdit as error:
            raise CannotEdit(f"{self.releases.unread_values(workload)}{error}") from None
        for retarget in scalers:
            scaler = self._scaler(workload, retarget, names)
            for conversion in retarget.conversions:
                desired[scaler] |= for_scaler(self.cache, scaler.manifest, conversion)
        if any(desired.values()):
            if len(namespaces := self._namespaces[workload]) > 1:
                rendered = self.releases.renders(workload)
                place = workload.build.path if rendered else self._catalog.names([workload])[0]
                raise CannotEdit(
                    f"{place} names no namespace, and fits a workload "
                    f"in each of {some_of(sorted(namespaces))}. Name one, or give each an overlay."
                )
            if patch.edits:
                self._check_scalers(patch, self._scalers(workload, patch.namespace, names), desired)
        return {found: each for found, each in desired.items() if each}

    def _check_scalers(
        self, patch: Patch, scalers: Iterable[BuiltObject], desired: _ByObject
    ) -> None:
        """Refuses to change a request under a Utilization target that is not converted too."""
        rows = [edit.row for edit in patch.edits if edit.new]
        for found in scalers:
            # An edited report, or an HPA that is newer than the report, may lack the conversion.
            scaler, converted = found.manifest, desired.get(found, {})
            kind = scaler.tree.at("spec", "scaleTargetRef", "kind").text or "Deployment"
            for metric in metrics(scaler) if kind == rows[0].kind else ():
                at = metric.at
                is_converted = any(at and path[: len(at)] == at for path in converted)
                if metric.target_type != "Utilization" or is_converted:
                    continue
                for resource in RESOURCES:
                    if resource == metric.resource and any(
                        changes(row, "requests", resource)
                        and (self._from_file or row.current.requests[resource])
                        for row in rows
                        if row.role != "init" and metric.container in (None, row.container)
                    ):
                        raise CannotEdit(
                            f"{scaler.kind.replace(HPA, 'HPA')} {scaler.name} "
                            f"{whereabouts(self.cache, scaler.written)} scales on a share of the "
                            f"{label(resource)} request, and the report has no conversion for it. "
                            "Give it an AverageValue target first, or leave that request as it is."
                        )

    def edit(self, desired: _ByObject) -> _WorkloadEdit:
        """Returns the splices that set the values in place or, failing that, in a new patch."""
        splices: list[Splice] = []
        for found, each in desired.items():
            if self.releases.renders(found):
                continue
            try:
                splices += ManifestEditor(self.cache, self._users, found).set_values(each).splices()
            except NeedsPatch:
                entry = patch_entry(found.manifest, each)
                if overlay := self._patchable_overlay(found.build):
                    splices += new_patch(overlay, entry)
                elif added := self._catalog.own_patches.add(found.build, entry):
                    splices += added
                else:
                    raise
        return _WorkloadEdit(desired, splices)

    def edit_values(self, edits: Mapping[int, _WorkloadEdit]) -> dict[int, list[Splice] | str]:
        """Edits the values behind whatever Helm renders. Each workload gets splices or a reason."""
        rendered = {
            number: {e: values for e, values in edit.desired.items() if self.releases.renders(e)}
            for number, edit in edits.items()
        }
        return self.releases.edit({number: each for number, each in rendered.items() if each})

    def _patchable_overlay(self, build: Build) -> YamlNode | None:
        """Returns the folder's own overlay if a patch can be appended to it, or else None."""
        if build.path != self._catalog.folder_kustomization or build not in self._catalog.top_level:
            return None
        config = self.cache.kustomization(build.path)
        in_flow = config.style or (config.at("patches").style and config.at("patches").items)
        writable = config.source and self.cache.is_in_folder(config.source.path)
        return config if len(build.layers) > 1 and writable and not in_flow else None

    def advice(self, cause: str, desired: _ByObject) -> tuple[str, str]:
        """Returns what to tell the user who must add a patch by hand, and that patch if any."""
        desired = {e: values for e, values in desired.items() if not self.releases.renders(e)}
        build = next(iter(desired)).build
        if not build.kustomized:
            return f"{cause} Give it a value of its own there, or change it by hand.", ""
        if build.deployment:
            return (
                f"{cause} Give {build.deployment.origin} an overlay or patches that no other "
                "uses, within the folder given to --files, or change it by hand."
            ), ""
        if build not in self._catalog.top_level:
            return f"{cause} Give this cluster an overlay of its own, or change it by hand.", ""
        other = len(build.layers) > 1 and build.path != self._catalog.folder_kustomization
        if any(isinstance(value, WithNewFlags) for e in desired.values() for value in e.values()):
            # A patch would repeat the flag's whole variable, which may hold passwords.
            advice = "give --files that overlay's folder, or patch" if other else "patch"
            name = self.cache.name(build.path)
            return f"{cause} To change the heap and the sizes together, {advice} {name}.", ""
        lines = [
            line for found, each in desired.items() for line in patch_entry(found.manifest, each)
        ]
        return (
            f"{cause} Add this as the last of the patches in {self.cache.name(build.path)}"
            + (", or give --files that overlay's folder to have it added." if other else "."),
            "".join(f"{line}\n" for line in lines),
        )
