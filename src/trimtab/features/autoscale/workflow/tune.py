"""Runs `autoscale tune`: scans the CPU history of each scaled workload, and replays it."""

from collections.abc import Iterable
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.notes import Note
from trimtab.base.tasks import run
from trimtab.base.times import format_duration
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.kinds import AUTOSCALERS
from trimtab.features.autoscale.logic.advice import MinAvailablePdb, TuningSettings, advise
from trimtab.features.autoscale.model import TuneReport
from trimtab.features.autoscale.options import AutoscaleOptions
from trimtab.features.autoscale.readers.objects import HPA_KINDS, read_pdbs
from trimtab.features.autoscale.workflow.show import hpa_controller
from trimtab.features.recommend.logic.selection import refers_to
from trimtab.features.recommend.workflow.recommend import Progress, make_report
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.workloads import Owner, Workload
from trimtab.sizing.estimates import Subject
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import SLOT, Profile, SlotTotals


def tune(options: AutoscaleOptions, progress: Progress = lambda _: None) -> TuneReport:
    if options.given.get("from_file"):
        raise InputError("a file has no HPAs to tune; read a cluster, or try --demo")
    request = read_request(options)
    for name in request.selection.names:
        if any(refers_to(name, Owner(kind, name.name)) for kind in HPA_KINDS):
            raise InputError(f"{name} is an HPA; name the workload that it scales, as KIND/NAME")
    settings = TuningSettings(
        options.risk,
        options.startup,
        hpa_controller(options),
        request.settings.min_history,
        options.min_request,
        options.min_replicas,
    )
    selection = replace(request.selection, scaled_only=not request.selection.names, shard=None)
    found: dict[tuple[str, Owner], tuple[Workload, dict[str, SlotTotals]]] = {}

    def keep_load(subject: Subject, profile: Profile, _: Settings) -> None:
        workload = subject.workload
        loads = found.setdefault((workload.namespace, workload.key), (workload, {}))[1]
        loads[subject.container.name] = profile.load

    report = make_report(
        options, replace(request, selection=selection, on_profile=keep_load), progress
    )
    namespaces = {namespace for namespace, _ in found}
    pdbs = {} if options.demo else run(_read_pdbs(options, namespaces))
    notes, tunings = list(report.notes), []
    if unlisted := any(AUTOSCALERS.purpose in note.message for note in notes):
        notes = [note for note in notes if note.code != "no-workloads"]
    for (namespace, key), (workload, loads) in sorted(found.items()):
        try:
            if unlisted and not workload.autoscalers:
                raise MetricError("not every HPA could be listed")
            tunings.append(advise(workload, loads, pdbs.get(namespace, []), settings))
        except MetricError as error:
            notes.append(Note("not-tuned", f"{key} in {namespace} is not tuned: {error}."))
    if tunings and settings.controller.sync < SLOT:
        notes.append(_coarse(settings))
    unanswered = len(tunings) < max(1, len(found)) if selection.names else unlisted
    return TuneReport(
        cluster=report.cluster,
        window=report.window,
        risk=settings.risk,
        startup=format_duration(settings.startup),
        complete=report.complete and not unanswered,
        notes=tuple(notes),
        autoscalers=tuple(tunings),
    )


async def _read_pdbs(
    options: AutoscaleOptions, namespaces: Iterable[str]
) -> dict[str, list[MinAvailablePdb] | None]:
    async with Client(load_access(options.kubeconfig, options.context)) as client:
        return {name: await read_pdbs(client, name) for name in namespaces}


def _coarse(settings: TuningSettings) -> Note:
    return Note(
        "coarse-replay",
        f"The replay is coarser than the HPA, which acts every "
        f"{format_duration(settings.controller.sync)}: demand is held for {format_duration(SLOT)} "
        "at a time, so shorter bursts are not seen.",
    )
