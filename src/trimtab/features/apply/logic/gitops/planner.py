"""Plans the edits that write a report's sizes into manifests, and checks them by rebuilding."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES, label
from trimtab.features.apply.logic.gitops.catalog import BuiltObject, Catalog, NotInFolder
from trimtab.features.apply.logic.gitops.desired import (
    DesiredValues,
    for_scaler,
    for_workload,
    metrics,
)
from trimtab.features.apply.logic.gitops.edit_sites import ManifestEditor, SharingIndex, patch_entry
from trimtab.features.apply.logic.gitops.file_cache import FileCache, ManifestFiles
from trimtab.features.apply.logic.gitops.kustomize import Build, Kustomize, plain_build
from trimtab.features.apply.logic.gitops.manifests import HPA, CannotEdit, NeedsPatch
from trimtab.features.apply.logic.gitops.parsing import YamlNode, same
from trimtab.features.apply.logic.gitops.yaml_edits import Splice, WithNewFlags, new_patch, spliced
from trimtab.features.apply.logic.unread import unread_policy
from trimtab.features.apply.model.file_plan import EditOutcome, FileChange, FilePlan, State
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
    cache: FileCache, builds: Iterable[Build], edits: Mapping[int, _WorkloadEdit]
) -> set[int]:
    """Rebuilds the edited manifests, and returns the keys of edits that may give a wrong result."""
    edited = _splices_by_path(edits.values())
    texts = {path: spliced(cache.source(path).text, each) for path, each in edited.items()}
    after = cache.edited(texts)
    if broken := {path for path in texts if not _parses(after, path)}:
        return {key for key, edit in edits.items() if edit.paths & broken}
    owners = {found: key for key, edit in edits.items() for found in edit.desired}
    kustomize, wrong = Kustomize(after), []
    for old in builds:
        new = kustomize.build(old.path) if old.kustomized else plain_build(after, old.path)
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


def plan(report: Report, files: ManifestFiles) -> FilePlan:
    """Plans the edits for a report. Each workload gets all of its edits, or a reason and none."""
    workloads = by_workload(report.containers)
    patches = {n: patch for n, rows in enumerate(workloads) if (patch := _patch(rows))}
    planner = _Planner(FileCache(files), report)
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
        blamed := _faulty_edits(cache, planner.deployed, planned)
    ):
        for number in blamed:
            skipped[number] = "skipped", _CHECK_FAILED, ""
            del planned[number]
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
    edited = _splices_by_path(planned.values())
    flags = _heap_flags_by_path((workloads[number], edit) for number, edit in planned.items())
    changed = (_file(cache, path, splices, flags[path]) for path, splices in edited.items())
    return FilePlan(tuple(changed), tuple(outcomes))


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
    )


class _Planner:
    def __init__(self, cache: FileCache, report: Report) -> None:
        self.cache, rows = cache, report.containers
        self._from_file = report.cluster.source == "file"  # It may omit requests.
        targets = {(row.namespace, row.target): None for row in rows if row.target}
        names = {target.name for _, target in targets} | {row.workload for row in rows}
        names |= {each.target.name for row in rows for each in row.conversions}
        catalog = self._catalog = Catalog(cache, names)
        # The report shows what else is deployed: a base by itself, or one file in two namespaces.
        self._namespaces: dict[BuiltObject, list[str]] = defaultdict(list)
        for namespace, target in targets:
            for found in catalog.find(namespace, target):
                self._namespaces[found].append(namespace)
        direct = catalog.top_level | {found.build for found in self._namespaces}
        self.deployed = [build for build in catalog.builds if build in direct]
        found_all = (BuiltObject(b, n) for b in self.deployed for n in range(len(b.manifests)))
        self._users = SharingIndex(cache, catalog, found_all)

    def desired_values(self, patch: Patch, scalers: Sequence[HpaPatch]) -> _ByObject:
        """Lists the values to change in a workload and in its autoscalers."""
        workload = self._catalog.one(patch.namespace, patch.target)
        desired: _ByObject = defaultdict(dict)
        desired[workload] = for_workload(
            self.cache, workload.manifest, patch, from_file=self._from_file
        )
        for retarget in scalers:
            scaler = self._catalog.one(patch.namespace, retarget.target, beside=workload)
            for conversion in retarget.conversions:
                desired[scaler] |= for_scaler(self.cache, scaler.manifest, conversion)
        if any(desired.values()):
            if len(namespaces := self._namespaces[workload]) > 1:
                raise CannotEdit(
                    f"{self._catalog.names([workload])[0]} names no namespace, and fits a workload "
                    f"in each of {some_of(sorted(namespaces))}. Name one, or give each an overlay."
                )
            if patch.edits:
                self._check_scalers(patch, workload, desired)
        return {found: each for found, each in desired.items() if each}

    def _check_scalers(self, patch: Patch, workload: BuiltObject, desired: _ByObject) -> None:
        """Refuses to change a request under a Utilization target that is not converted too."""
        rows = [edit.row for edit in patch.edits if edit.new]
        names = [rows[0].workload, *(each.name for each in workload.manifest.names)]
        for found in self._catalog.scalers(workload, patch.namespace, names):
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
                            f"{scaler.kind.replace(HPA, 'HPA')} {scaler.name} at "
                            f"{self.cache.location(scaler.written)} scales on a share of the "
                            f"{label(resource)} request, and the report has no conversion for it. "
                            "Give it an AverageValue target first, or leave that request as it is."
                        )

    def edit(self, desired: _ByObject) -> _WorkloadEdit:
        """Returns the splices that set the values in place or, failing that, in a new patch."""
        splices: list[Splice] = []
        for found, each in desired.items():
            try:
                splices += ManifestEditor(self.cache, self._users, found).set_values(each).splices()
            except NeedsPatch:
                if not (overlay := self._patchable_overlay(found.build)):
                    raise
                splices += new_patch(overlay, patch_entry(found.manifest, each))
        return _WorkloadEdit(desired, splices)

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
        build = next(iter(desired)).build
        if not build.kustomized:
            return f"{cause} Give it a value of its own there, or change it by hand.", ""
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
