"""Runs `autoscale tune`: scans the CPU history of each scaled workload, and replays it."""

from collections import defaultdict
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
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.selection import refers_to
from trimtab.features.recommend.model.report import Recommendation
from trimtab.features.recommend.workflow.recommend import Progress, make_report
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.workloads import Owner
from trimtab.sizing.hpa.metrics import MetricError
from trimtab.usage.profile import SLOT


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
    rows: dict[tuple[str, Owner], list[Recommendation]] = defaultdict(list)
    for row in sorted(report.containers, key=lambda row: row.position):
        rows[row.namespace, Owner(row.kind, row.workload)].append(row)
    namespaces = {namespace for namespace, _ in found}
    pdbs = {} if options.demo else run(_read_pdbs(options, namespaces))
    notes, tunings = list(report.notes), []
    if unlisted := any(AUTOSCALERS.purpose in note.message for note in notes):
        notes = [note for note in notes if note.code != "no-workloads"]
    for (namespace, key), own in sorted(rows.items()):
        if not (examined := found.get((namespace, key))):  # its Policy or an annotation says why
            why = own[0].notes[0]
            notes.append(Note(why.code, f"{key} in {namespace} is not tuned. {why.message}"))
            continue
        try:
            if unlisted and not examined.workload.autoscalers:
                raise MetricError("not every HPA could be listed")
            tunings.append(advise(examined, own, pdbs.get(namespace, []), settings))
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
