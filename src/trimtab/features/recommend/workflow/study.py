"""Runs a scan that also charts and backtests each container, for backtest, explain and HTML."""

from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.processes import SharedCalls
from trimtab.base.times import Span, format_duration
from trimtab.features.recommend.logic.backtest import (
    ContainerReplay,
    compare,
    decision_times,
    default_warm_up,
    replay,
)
from trimtab.features.recommend.logic.charts import charts
from trimtab.features.recommend.logic.published import require_history
from trimtab.features.recommend.model.study import (
    Backtest,
    ContainerBacktest,
    RowEvidence,
    RowKey,
    Study,
)
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.recommend import Progress, make_report
from trimtab.features.recommend.workflow.request import read_request
from trimtab.sizing.estimates import Subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile


def study(options: RecommendOptions, progress: Progress = lambda _: None) -> Study:
    request = replace(read_request(options), follows_policies=options.policies)
    warm_up = options.warm_up
    if warm_up and warm_up >= request.history:
        raise InputError("--warm-up leaves nothing to judge; make it shorter than --history")
    chosen = warm_up or default_warm_up(request.history)
    decision_times(Span(0, request.history), chosen, request.settings.risk.horizon)  # may refuse
    details: dict[RowKey, RowEvidence] = {}
    replays: SharedCalls[RowKey, ContainerReplay] = SharedCalls()

    def keep_evidence(subject: Subject, profile: Profile, settings: Settings) -> None:
        workload, window = subject.workload, subject.window
        key = RowKey(workload.namespace, workload.kind, workload.name, subject.container.name)
        replays.add(key, replay, subject, profile, settings, chosen)
        oom_kills = tuple(
            oom_kill.time for oom_kill in subject.oom_kills if window.holds(oom_kill.time)
        )
        details[key] = RowEvidence(charts(profile, window), oom_kills)

    with replays:
        report = make_report(options, replace(request, on_profile=keep_evidence), progress)
    found = {key: replays.results[key] for key in sorted(details)}
    rows = {key: replace(details[key], comparisons=compare([found[key]])) for key in found}
    return Study(report, rows, compare(list(found.values())), chosen)


def backtest(options: RecommendOptions, progress: Progress = lambda _: None) -> Backtest:
    found = study(options, progress)
    report = found.report
    require_history(report, "backtest")
    keys = sorted(map(RowKey.of, report.containers))
    rows = [
        ContainerBacktest(*key, found.details.get(key, RowEvidence()).comparisons) for key in keys
    ]
    notes = list(report.notes)
    if unjudged := sum(not row.comparisons for row in rows):
        message = (
            f"{unjudged:,} of {len(rows):,} containers had too little history before a decision, "
            "or no usage after one. A shorter --min-history judges more of them."
        )
        notes.append(Note("not-judged", message))
    return Backtest(
        cluster=report.cluster,
        window=report.window,
        settings={**report.settings, "warm_up": format_duration(found.warm_up)},
        complete=report.complete,
        notes=tuple(notes),
        comparisons=found.comparisons,
        containers=tuple(rows),
    )
