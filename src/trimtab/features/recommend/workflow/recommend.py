"""Makes a Report from a cluster, a file or the demo, or by merging saved reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from trimtab.base.errors import InputError
from trimtab.base.machine_code.ahead import preparing_loops
from trimtab.base.notes import Note, some_of
from trimtab.base.values import as_path
from trimtab.features.recommend.logic.groups import with_groups
from trimtab.features.recommend.model.report import Cluster, Report
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import ScanRequest, read_request
from trimtab.k8s.attribution import Attribution
from trimtab.k8s.workloads import Owner
from trimtab.usage.profiling.history import History, UsageGroup, reduce_groups
from trimtab.usage.samples import ContainerKey, PodUsage, Recording

Progress = Callable[[float], None]  # is called with the share of the work that is done

_NO_CLUSTER = Note(
    "no-cluster",
    "A file cannot show OOM kills, HPAs, LimitRanges, quotas or node sizes, so these were not "
    "checked, nor were any limits that it lacks.",
)


def recommend(options: RecommendOptions, progress: Progress = lambda _: None) -> Report:
    request = replace(read_request(options), follows_policies=options.policies)
    return make_report(options, request, progress)


def make_report(options: RecommendOptions, request: ScanRequest, progress: Progress) -> Report:
    return with_groups(_scan(options, request, progress), request.group_by)


def _scan(options: RecommendOptions, request: ScanRequest, progress: Progress) -> Report:
    files = options.from_file
    if files and options.demo:
        raise InputError("--demo and --from are two sources; keep one")
    if options.recorded and (files or options.demo):
        raise InputError(
            f"--recorded and {'--from' if files else '--demo'} are two sources; keep one"
        )
    # Each source has heavy imports of its own, which the others should not wait for.
    if files:
        from trimtab.usage.sources.files import read_usage

        namespaces = request.selection.namespaces
        recording = read_usage(
            *files,
            progress=lambda share: progress(share / 2),
            wanted=request.selection.allows,
            namespace=namespaces[0] if len(namespaces) == 1 else "default",
            timezone=options.from_timezone,
        )
        cluster = Cluster(source="file", name=some_of(sorted({each.path.name for each in files})))
        return from_recording(recording, cluster, request, lambda share: progress((1 + share) / 2))
    if options.demo:
        from trimtab.usage.sources.demo import demo_recording

        cluster = Cluster(source="demo", name="demo")
        with preparing_loops("sizing"):
            return from_recording(demo_recording(), cluster, request, progress)
    from trimtab.features.recommend.workflow.scan import scan_cluster

    with preparing_loops("usage.profiling", "sizing"):
        return scan_cluster(options, request, progress)


def from_recording(
    recording: Recording,
    cluster: Cluster,
    request: ScanRequest,
    progress: Progress = lambda _: None,
) -> Report:
    """Makes a Report from usage that is already in memory, as that of a file or the demo is."""
    if sized := [each for each in request.settings.resources if each in recording.resources]:
        settings = replace(request.settings, resources=tuple(sized))
        described = {**request.described, "resource": sized}
        request = replace(request, settings=settings, described=described)
    window = request.window(recording.span.end - 1)
    builder = request.builder(recording.snapshot, window)
    if cluster.source == "file":
        builder.note(_NO_CLUSTER)
    for done, planner in enumerate(builder.planners, 1):
        usage = recording.usage.get(planner.namespace.name, {})
        observe = planner.observer(History()) if planner.needs_samples else None
        builder.add(planner, reduce_groups(_groups(usage), window, observe=observe).history)
        progress(done / len(builder.planners))
    return builder.report(cluster, request.described)


def _groups(usage: Mapping[ContainerKey, Sequence[PodUsage]]) -> Iterator[UsageGroup]:
    """Yields each container's usage, with the workload that the recording names as its owner."""
    owners: dict[str, Owner] = {}
    for (owner, container), pods in usage.items():
        # A file may use one pod name in several workloads, and a History knows pods by name alone.
        named = [
            pod
            if owners.setdefault(pod.pod, owner) == owner
            else pod._replace(pod=f"{owner.kind}/{owner.name}/{pod.pod}")
            for pod in pods
        ]
        if named:
            yield UsageGroup(container, named, [Attribution(owner, pod.revision) for pod in named])


def merge(files: Sequence[str], group_by: str | None = None) -> Report:
    """Reads saved JSON reports and merges them into one. The file `-` is the standard input."""
    from trimtab.features.recommend.logic import merging
    from trimtab.features.recommend.readers.saved_report import read_reports

    if not files:
        raise InputError("name the reports to merge, or give - to read them from standard input")
    paths = [None if file == "-" else as_path(file) for file in files]
    parts = (merging.ReportPart(*each) for path in paths for each in read_reports(path))
    return merging.merge(parts, group_by)
