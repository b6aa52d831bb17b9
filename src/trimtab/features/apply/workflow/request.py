"""Works out what `apply` is asked to do, and makes or reads the report that it applies."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.resources import RESOURCES
from trimtab.base.times import to_millis
from trimtab.base.values import as_path
from trimtab.cluster.guard.model import Rules
from trimtab.features.apply.logic.plans import Mode, PlanSettings
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.options import ApplyOptions
from trimtab.features.recommend.logic.published import is_from_operator, require_history
from trimtab.features.recommend.logic.selection import parse_workload, refers_to
from trimtab.features.recommend.model.report import TUNED, Recommendation, Report
from trimtab.features.recommend.readers.saved_report import read_report
from trimtab.k8s.selectors import parse_selector
from trimtab.k8s.workloads import Owner, Requirement


@dataclass(frozen=True)
class ApplyRequest:
    """Holds the report to apply, and the options that say how to apply it."""

    report: Report
    settings: PlanSettings
    observe: int
    rules: Rules
    labels: tuple[Requirement, ...]  # for a saved report's workloads to match
    kubeconfig: Path | None
    context: str | None
    files: Path | None
    file_settings: FileSettings = field(default_factory=FileSettings)


def read_apply_request(
    options: ApplyOptions, progress: Callable[[float], None], *, everywhere: bool, mode_typed: bool
) -> ApplyRequest:
    """Validates the options, and reads or makes the report. `everywhere` means -A was typed."""
    rules, mode, observe = Rules.of(options), options.mode, options.observe
    saved, files = options.report, options.files
    namespaces, names = options.namespaces(), options.parse_each("workloads", parse_workload)
    file_settings = _file_settings(options) if files else FileSettings()
    offline = options.demo or options.from_file
    if offline and not (files or saved):
        raise InputError("--demo and --from describe no cluster to change; add --files DIR")
    if not (namespaces or everywhere or names or saved or offline):
        raise InputError("say what to change: -n NAMESPACE, -A, KIND/NAME or --report FILE")
    labels = parse_selector(options.selector or "")
    if saved and files and labels:
        raise InputError("a report has no labels for --selector to match; name the workloads")
    if saved:
        report = _selected(read_report(saved), namespaces, names)
        if is_from_operator(report):
            raise InputError(
                "the report shows the operator's Recommendations, which lack the evidence that "
                "`apply` checks; make one with --prometheus URL, or use the patches of `-o patch`"
            )
        if report.settings.get(TUNED):
            if mode_typed and mode == "in-place":
                raise InputError(
                    "a proposal of `autoscale tune` cannot be made in place, since the pods that "
                    "the HPA adds must have the new size too; remove --mode, or use --files DIR"
                )
            mode = "rollout"
    else:
        # This import is slow, and a saved report does not need it.
        from trimtab.features.recommend.workflow.recommend import recommend

        report, labels = recommend(options, progress), ()
        require_history(report, "apply")
    if not (namespaces or everywhere):
        _check_unambiguous(report, names)
    return ApplyRequest(
        report,
        _plan_settings(report, mode, saved=saved is not None, mode_typed=mode_typed),
        observe,
        rules,
        labels,
        options.kubeconfig,
        options.context,
        files,
        file_settings,
    )


def _file_settings(options: ApplyOptions) -> FileSettings:
    def existing(flag: str, path: Path) -> str:
        if not os.path.exists(path):  # noqa: PTH110 (Path's own raises if it is forbidden)
            raise InputError(f"{flag}: there is no {path}; check the path")
        return path.resolve().as_posix()

    return FileSettings(
        values=tuple(existing("--values", path) for path in options.values),
        charts=tuple((name, existing("--chart", as_path(path))) for name, path in options.chart),
        fetch_charts=options.fetch_charts,
        cluster_name=options.cluster_name,
        release_name=options.release_name,
    )


def _plan_settings(report: Report, mode: Mode, *, saved: bool, mode_typed: bool) -> PlanSettings:
    sized, share = report.settings.get("resource"), report.settings.get("min_change")
    return PlanSettings(
        mode,
        to_millis(report.window.end) if saved else None,
        tuple(each for each in RESOURCES if isinstance(sized, list) and each in sized),
        share if isinstance(share, float) else 0,
        rolls_heaps=not mode_typed,
    )


def _is_named(row: Recommendation, name: Owner) -> bool:
    keys = [(row.kind, row.workload), *([(row.target.kind, row.target.name)] if row.target else ())]
    return any(refers_to(name, Owner(*key)) for key in keys)


def _selected(report: Report, namespaces: list[str], names: list[Owner]) -> Report:
    rows = [row for row in report.containers if not namespaces or row.namespace in namespaces]
    if absent := sorted(set(namespaces) - {row.namespace for row in rows}):
        raise InputError(f"the report has nothing in {some_of(absent)}; check -n")
    for name in names:
        if not any(_is_named(row, name) for row in rows):
            raise InputError(f"the report has no {name}; check its kind, name and namespace")
    rows = [row for row in rows if not names or any(_is_named(row, name) for name in names)]
    # The settings go on saying which workloads the report covers, as after a scan of just these.
    scope = {"namespace": namespaces, "workloads": list(map(str, names))}
    narrowed = {key: each for key, each in scope.items() if each and key in report.settings}
    return structs.replace(report, containers=tuple(rows), settings=report.settings | narrowed)


def _check_unambiguous(report: Report, names: list[Owner]) -> None:
    """Refuses a workload name that exists in several namespaces, such as staging and production."""
    for name in names:
        namespaces = sorted({row.namespace for row in report.containers if _is_named(row, name)})
        if len(namespaces) > 1:
            raise InputError(
                f"there is a {name} in {some_of(namespaces)}; choose with -n, or give -A"
            )
