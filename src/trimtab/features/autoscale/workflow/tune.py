"""Runs `autoscale tune`: scans the history of each scaled workload, and ranks the proposals."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import run
from trimtab.base.times import format_duration
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.kinds import AUTOSCALERS
from trimtab.features.autoscale.logic import ranking
from trimtab.features.autoscale.logic.advice import MinAvailablePdb, TuningSettings
from trimtab.features.autoscale.model import NOT_TUNED, TuneReport, UntunedHpa
from trimtab.features.autoscale.options import AutoscaleOptions
from trimtab.features.autoscale.readers.objects import HPA_KINDS, TargetFinder, read_pdbs
from trimtab.features.autoscale.workflow.show import hpa_controller
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.published import require_history
from trimtab.features.recommend.logic.selection import refers_to
from trimtab.features.recommend.workflow.recommend import Progress, make_report
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.owners import key_of
from trimtab.k8s.workloads import Owner
from trimtab.usage.profile import SLOT

# These options are recorded in the report's `settings`.
_SCAN_SETTINGS = (
    *("history", "namespace", "selector", "workloads", "min_history", "min_cpu", "max_cpu"),
    *("min_change", "limits", "allow_qos_change", "cpu_price", "memory_price", "currency"),
)
_TUNING_SETTINGS = ("min_request", "min_replicas", "max_replicas")


def tune(options: AutoscaleOptions, progress: Progress = lambda _: None) -> TuneReport:
    if options.given.get("from_file"):
        raise InputError("a file has no HPAs to tune; read a cluster, or try --demo")
    if options.max_replicas and (options.min_replicas or 0) > options.max_replicas:
        raise InputError("--min-replicas is above --max-replicas; lower it, or raise the maximum")
    if options.price_list:
        raise InputError("tuning takes no price list; give cpu_price and memory_price instead")
    request = read_request(options)
    for name in request.selection.names:
        if any(refers_to(name, Owner(kind, name.name)) for kind in HPA_KINDS):
            raise InputError(f"{name} is an HPA; name the workload that it scales, as KIND/NAME")
    settings = TuningSettings(
        options.risk,
        options.startup,
        hpa_controller(options),
        options.min_request,
        options.min_replicas,
        options.max_replicas,
        risk_given="risk" in options.given,
    )
    selection = replace(request.selection, scaled_only=not request.selection.names, shard=None)
    found: dict[tuple[str, Owner], ExaminedWorkload] = {}

    def keep(examined: ExaminedWorkload) -> None:
        found[examined.workload.namespace, examined.workload.key] = examined

    request = replace(
        request, selection=selection, on_workload=keep, follows_policies=options.policies
    )
    report = make_report(options, request, progress)
    require_history(report, "autoscale tune")
    lists_all = not (selection.names or selection.labels)
    pdbs, hpas = ({}, {}) if options.demo else run(_read(options, {name for name, _ in found}))
    unlisted = any(AUTOSCALERS.purpose in note.message for note in report.notes)
    scanned = ranking.ScannedCluster(report.containers, found, pdbs, hpas, not unlisted)
    prices = request.settings.prices
    tunings, untuned = ranking.rank(scanned, settings, prices)
    tunings = [ranking.in_currency(each, request.currency) for each in tunings]
    if lists_all:
        untuned += ranking.without_workload(scanned)
    if not tunings and {each.reason for each in untuned} == {ranking.NO_HPA}:
        raise _no_hpa(untuned)
    notes = [n for n in report.notes if n.code != "no-workloads" or not (unlisted or untuned)]
    notes += (
        Note(NOT_TUNED, f"{each.workload} in {each.namespace} is not tuned: {each.reason}.")
        for each in untuned
    )
    if tunings and settings.controller.sync < SLOT:
        notes.append(_coarse(settings))
    # That a named workload is not scaled on CPU is an answer. Any other reason leaves it open.
    unanswered = any(e.reason not in (ranking.NO_HPA, ranking.NO_CPU_TARGET) for e in untuned)
    return TuneReport(
        cluster=report.cluster,
        window=report.window,
        risk=settings.risk,
        startup=format_duration(settings.startup),
        complete=report.complete and not (unanswered if selection.names else unlisted),
        notes=tuple(notes),
        autoscalers=tuple(tunings),
        untuned=tuple(untuned),
        savings=ranking.total_savings(tunings, prices),
        settings={name: report.settings[name] for name in _SCAN_SETTINGS}
        | {name: getattr(settings, name) for name in _TUNING_SETTINGS},
    )


async def _read(
    options: AutoscaleOptions, namespaces: Iterable[str]
) -> tuple[dict[str, list[MinAvailablePdb] | None], dict[tuple[str, str], Owner]]:
    """Reads the namespaces' PDBs, and the target of every HPA, even one that the scan left out."""
    async with Client(load_access(options.kubeconfig, options.context)) as client:
        pdbs = {name: await read_pdbs(client, name) for name in namespaces}
        hpas = await TargetFinder(
            client, options.namespace, everywhere=options.all_namespaces
        ).autoscalers(needed=False)
    return pdbs, {
        (hpa.metadata.namespace, hpa.metadata.name): key_of(hpa.spec.scale_target_ref)
        for hpa in hpas
    }


def _no_hpa(named: Sequence[UntunedHpa]) -> InputError:
    workloads = some_of([f"{each.workload} in {each.namespace}" for each in named])
    return InputError(
        f"{workloads} {'has' if len(named) == 1 else 'have'} no HPA to tune; "
        "`trimtab recommend` sizes a workload that has none"
    )


def _coarse(settings: TuningSettings) -> Note:
    return Note(
        "coarse-replay",
        f"The replay is coarser than the HPA, which acts every "
        f"{format_duration(settings.controller.sync)}: demand is held for {format_duration(SLOT)} "
        "at a time, so shorter bursts are not seen.",
    )
