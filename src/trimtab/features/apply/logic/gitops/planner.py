"""From a report and a folder's files to the edits, each workload's all or nothing."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES, label
from trimtab.features.apply.logic.gitops import desired as wishing
from trimtab.features.apply.logic.gitops.catalog import Catalog, Found
from trimtab.features.apply.logic.gitops.checking import Change, faulty, splices_by_path
from trimtab.features.apply.logic.gitops.desired import Wishes
from trimtab.features.apply.logic.gitops.editing import Edits, Splice, new_patch, spliced
from trimtab.features.apply.logic.gitops.kustomize import Build, settings
from trimtab.features.apply.logic.gitops.library import Files, Library
from trimtab.features.apply.logic.gitops.nodes import Absent, Left, Node
from trimtab.features.apply.logic.gitops.objects import HPA
from trimtab.features.apply.logic.gitops.overrides import as_entry
from trimtab.features.apply.logic.gitops.placing import Misplaced, Placer, Users
from trimtab.features.apply.model.file_plan import FileChange, FilePlan, Outcome, State
from trimtab.features.recommend.logic.patches import (
    Patch,
    by_workload,
    changed_resources,
    changes,
    patchable,
    plan_patch,
    where_to_change,
)
from trimtab.features.recommend.model.report import Recommendation, Report

_UNPROVEN = (
    "A trial of the edit changed something else too, or did not take effect. Change it by hand."
)


def plan(report: Report, files: Files) -> FilePlan:
    workloads = by_workload(report.containers)
    patches = {n: patch for n, rows in enumerate(workloads) if (patch := plan_patch(rows))}
    planner = _Planner(Library(files), report)
    made: dict[int, Change] = {}
    left: dict[int, tuple[State, str, str]] = {}
    for number, patch in patches.items():
        wishes: dict[Found, Wishes] = {}
        try:
            wishes = planner.wishes(patch)
            made[number] = planner.change(wishes)
        except Misplaced as error:
            left[number] = "left", *planner.advice(str(error), wishes)
        except Left as error:
            left[number] = "absent" if isinstance(error, Absent) else "left", str(error), ""
    library = planner.library
    while any(each.splices for each in made.values()) and (
        blamed := faulty(library, planner.deployed, made)
    ):
        for number in blamed:
            left[number] = "left", _UNPROVEN, ""
            del made[number]
    outcomes = []
    for number, rows in enumerate(workloads):
        changing = [row for row in rows if changed_resources(row)]
        ours = tuple(filter(patchable, changing))
        if number in made:
            names = tuple(sorted(map(library.name, made[number].paths)))
            outcomes.append(
                Outcome(rows=ours, state="changed" if names else "already", files=names)
            )
        elif number in left:
            state, reason, advice = left[number]
            outcomes.append(Outcome(rows=ours, state=state, reason=reason, suggestion=advice))
        if others := tuple(row for row in changing if not patchable(row)):
            outcomes.append(Outcome(rows=others, state="elsewhere", reason=_no_manifest(others)))
    edited = splices_by_path(made.values())
    return FilePlan(tuple(_file(library, *each) for each in edited.items()), tuple(outcomes))


def _file(library: Library, path: str, splices: Sequence[Splice]) -> FileChange:
    _, before, encoding = library.source(path)
    return FileChange(
        path=path,
        name=library.name(path),
        encoding=encoding,
        before=before,
        after=spliced(before, splices),
        edits=tuple((each.start, each.end, each.text) for each in splices),
    )


def _no_manifest(rows: Sequence[Recommendation]) -> str:
    return " ".join(where_to_change(rows)) or "The report names no object to change for it."


class _Planner:
    def __init__(self, library: Library, report: Report) -> None:
        self.library, rows = library, report.containers
        self._blind = report.cluster.source == "file"  # An amount that it lacks may be set.
        targets = {(row.namespace, row.target): None for row in rows if row.target}
        names = {target.name for _, target in targets} | {row.workload for row in rows}
        names |= {each.target.name for row in rows for each in row.conversions}
        catalog = self._catalog = Catalog(library, names)
        # The report shows what else is deployed: a base by itself, or one file in two namespaces.
        self._namespaces: dict[Found, list[str]] = defaultdict(list)
        for namespace, target in targets:
            for found in catalog.find(namespace, target):
                self._namespaces[found].append(namespace)
        direct = catalog.tops | {found.build for found in self._namespaces}
        self.deployed = [build for build in catalog.builds if build in direct]
        found_all = (Found(b, n) for b in self.deployed for n in range(len(b.manifests)))
        self._users = Users(library, catalog, found_all)

    def wishes(self, patch: Patch) -> dict[Found, Wishes]:
        workload = self._catalog.one(patch.namespace, patch.target)
        wishes: dict[Found, Wishes] = defaultdict(dict)
        wishes[workload] = wishing.for_workload(
            self.library, workload.manifest, patch, blind=self._blind
        )
        for retarget in patch.first:
            scaler = self._catalog.one(patch.namespace, retarget.target, beside=workload)
            for conversion in retarget.conversions:
                wishes[scaler] |= wishing.for_scaler(self.library, scaler.manifest, conversion)
        if any(wishes.values()):
            if len(namespaces := self._namespaces[workload]) > 1:
                raise Left(
                    f"{self._catalog.names([workload])[0]} names no namespace, and fits a workload "
                    f"in each of {some_of(sorted(namespaces))}. Name one, or give each an overlay."
                )
            self._check_scalers(patch, workload, wishes)
        return {found: each for found, each in wishes.items() if each}

    def _check_scalers(self, patch: Patch, workload: Found, wishes: dict[Found, Wishes]) -> None:
        """An edited report, or a newer HPA, may lack the conversion that a request needs."""
        rows = [edit.row for edit in patch.edits if edit.new]
        names = [rows[0].workload, *(each.name for each in workload.manifest.names)]
        for found in self._catalog.scalers(workload, patch.namespace, names):
            scaler, converted = found.manifest, wishes.get(found, {})
            kind = scaler.tree.at("spec", "scaleTargetRef", "kind").text or "Deployment"
            for metric in wishing.metrics(scaler) if kind == rows[0].kind else ():
                at = metric.at
                if metric.goal != "Utilization" or any(
                    at and r[: len(at)] == at for r in converted
                ):
                    continue
                for resource in RESOURCES:
                    if resource == metric.resource and any(
                        changes(row, "requests", resource)
                        and (self._blind or row.current.requests[resource])
                        for row in rows
                        if row.role != "init" and metric.container in (None, row.container)
                    ):
                        raise Left(
                            f"{scaler.kind.replace(HPA, 'HPA')} {scaler.name} at "
                            f"{self.library.place(scaler.written)} scales on a share of the "
                            f"{label(resource)} request, and the report has no conversion for it. "
                            "Give it an AverageValue target first, or leave that request as it is."
                        )

    def change(self, wishes: dict[Found, Wishes]) -> Change:
        splices: list[Splice] = []
        for found, each in wishes.items():
            edits = Edits()
            try:
                Placer(self.library, self._users, found, edits).place(each)
                splices += edits.splices()
            except Misplaced:
                if not (overlay := self._chosen_overlay(found.build)):
                    raise
                splices += new_patch(overlay, as_entry(found.manifest, each))
        return Change(wishes, splices)

    def _chosen_overlay(self, build: Build) -> Node | None:
        """Only the overlay that is the folder itself gets new patches, and only in block style."""
        if build.path != self._catalog.own or build not in self._catalog.tops:
            return None
        own = settings(self.library, build.path)
        in_flow = own.style or (own.at("patches").style and own.at("patches").items)
        writable = own.source and self.library.holds(own.source.path)
        return own if len(build.layers) > 1 and writable and not in_flow else None

    def advice(self, cause: str, wishes: dict[Found, Wishes]) -> tuple[str, str]:
        build = next(iter(wishes)).build
        if not build.kustomized:
            return f"{cause} Give it a value of its own there, or change it by hand.", ""
        if build not in self._catalog.tops:
            return f"{cause} Give this cluster an overlay of its own, or change it by hand.", ""
        other = len(build.layers) > 1 and build.path != self._catalog.own
        lines = [line for found, each in wishes.items() for line in as_entry(found.manifest, each)]
        return (
            f"{cause} Add this as the last of the patches in {self.library.name(build.path)}"
            + (", or give --files that overlay's folder to have it added." if other else "."),
            "".join(f"{line}\n" for line in lines),
        )
