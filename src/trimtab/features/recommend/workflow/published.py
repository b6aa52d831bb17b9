"""Makes a Report from the operator's Recommendations, for a user who reaches no metrics store."""

from msgspec import structs

from trimtab.base.notes import Note
from trimtab.base.times import Span, to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.snapshot.kinds import NODE_SIZES
from trimtab.features.recommend.logic import published
from trimtab.features.recommend.model.report import Cluster, Report, Window
from trimtab.features.recommend.options import RecommendOptions, WindowOptions
from trimtab.features.recommend.readers.recommendations import read_recommendations
from trimtab.features.recommend.workflow.request import ScanRequest
from trimtab.k8s.snapshot import Snapshot
from trimtab.sizing.options import SizingOptions

# The operator has read the history and sized it by its own settings, so these change nothing.
_WITHOUT_EFFECT = (
    *WindowOptions.declared,
    *SizingOptions.declared,
    *("tenant", "cluster_label", "label_name"),
)
_ORIGIN = Note(
    "operator",
    "No metrics store was found or reached, so these are the Recommendations that trimtab's "
    "operator published. To size from usage history yourself, give --prometheus URL.",
)


async def published_report(
    client: Client,
    snapshot: Snapshot,
    cluster: Cluster,
    options: RecommendOptions,
    request: ScanRequest,
    now: int,
) -> Report | None:
    """Returns the report, or None if no Recommendation can be read in the snapshot's namespaces."""
    if request.selection.shard:  # A shard without history must not be merged into a scan.
        return None
    listed = await read_recommendations(client, [each.name for each in snapshot.namespaces])
    if not any(listed.values()):
        return None
    # The operator has checked the figures against the nodes, which this user may not list.
    notes = tuple(note for note in snapshot.notes if NODE_SIZES not in note.message)
    builder = request.builder(structs.replace(snapshot, notes=notes), Span(now, now + 1))
    found = [
        each
        for planner in builder.planners
        for each in published.published_workloads(
            planner.namespace, planner.workloads, listed.get(planner.namespace.name), now
        )
    ]
    sized = [each for each, _ in found]
    builder.add_sized(sized)
    for note in (_ORIGIN, *_unused_options(options), *published.summary_notes(sized)):
        builder.note(note)
    settings = {key: each for key, each in request.described.items() if key not in _WITHOUT_EFFECT}
    times = [to_datetime(min(updated, now)) for _, updated in found if updated]
    end = to_datetime(now)
    window = Window(min(times), end, (min(times), max(times))) if times else Window(end, end)
    return structs.replace(builder.report(cluster, settings), window=window)


def _unused_options(options: RecommendOptions) -> list[Note]:
    flags = [
        options.declared[name].flag
        for name in _WITHOUT_EFFECT
        if options.given.get(name, ()) not in ((), [])
    ]
    message = (
        f"These options have no effect: {', '.join(flags)}. The operator sizes each workload as "
        "its Policy says."
    )
    return [Note("options-unused", message)] if flags else []
