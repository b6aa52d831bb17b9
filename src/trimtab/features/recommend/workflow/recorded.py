"""Reads history from what `trimtab record` has kept, for a cluster without a metrics backend."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from trimtab.base.notes import Note, some_of
from trimtab.base.times import HOUR, Span, format_duration, format_time
from trimtab.features.recommend.logic.report import ReportBuilder
from trimtab.features.recommend.workflow.history import HistoryReader
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Owner
from trimtab.usage.cache.verified import PodListing
from trimtab.usage.profile import MemoryDetail
from trimtab.usage.profiling.history import History, UsageGroup
from trimtab.usage.profiling.sample_counts import SampleCounts
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKAHEAD, LOOKBACK, ContainerKey
from trimtab.usage.sources.recording.conversion import links_of, pod_usage
from trimtab.usage.sources.recording.database import RecordedSeries, RecordingReader, read_recording

_POD_HOURS_AT_ONCE = 5000


@dataclass(frozen=True)
class RecordingSource:
    """Implements HistorySource for a recording that `trimtab record` made."""

    reader: RecordingReader
    span: Span  # of all its samples
    job_label: str | None
    wanted: Container[Owner | None] | None = None  # the workloads to read, if not all

    async def fingerprint(self) -> None:
        """Returns None, since a recording is as quick to list again as the cache is to load."""

    async def confirm_fingerprint(self) -> bool:
        return False

    async def state(
        self, namespace: str, span: Span, searched: Sequence[Span], earlier: PodListing | None
    ) -> tuple[History, PodListing]:
        links = links_of(self.reader.ties(namespace, span.start), self.job_label)
        history = History(links=links, oom_kills=self.reader.oom_kills(namespace, span))
        return history, PodListing(span)

    async def usage(
        self,
        namespace: Namespace,
        ownership: Ownership,
        counts: list[SampleCounts] | None,
        span: Span,
        *,
        raw: bool,
    ) -> AsyncIterator[tuple[Iterable[UsageGroup], Span]]:
        if not span.length:
            return
        groups: dict[tuple[Owner | None, str], list[RecordedSeries]] = defaultdict(list)
        for series in self.reader.series(namespace.name, Span(span.start - LOOKBACK, span.end)):
            workload = ownership.of(series.pod).workload
            if self.wanted is None or workload in self.wanted:
                groups[workload, series.container].append(series)
        for by_pod in groups.values():
            for group, part in _batches(self.reader, by_pod, ownership, span):
                yield [group], part

    async def state_samples(self, namespace: str, pods: Sequence[str], span: Span) -> int:
        return 0

    async def has_more(self, namespace: str, counts: SampleCounts, span: Span) -> bool:
        """Returns False, since a recording gains no samples for past hours."""
        return False

    async def lost(self, namespace: str, missing: History) -> History:
        return History()

    async def memory_details(
        self, namespace: Namespace, history: History, window: Span
    ) -> dict[ContainerKey, MemoryDetail]:
        """Returns {}, since a recording has only each container's working set."""
        return {}


@contextmanager
def open_recorded(
    path: Path, window: Span, job_label: str | None
) -> Iterator[RecordingSource | None]:
    """Opens the recording, or yields None if it has no sample within the window."""
    with read_recording(path) as reader:
        if reader and (span := reader.span()) and span.within(window).length:
            yield RecordingSource(reader, span, job_label)
        else:
            yield None


async def add_recorded(
    builder: ReportBuilder,
    path: Path,
    window: Span,
    job_label: str | None,
    progress: Callable[[float], None],
    why: str,
) -> bool:
    """Sizes the builder's namespaces from a recording. False means the window has no samples."""
    with open_recorded(path, window, job_label) as recorded:
        if not recorded:
            return False
        span, missing = recorded.span, []
        for done, planner in enumerate(builder.planners, 1):
            source = replace(recorded, wanted={None, *(each.key for each in planner.workloads)})
            history = await HistoryReader(source, None, window, window.end).read_for(planner)
            if not history.pods and any(p.running for w in planner.workloads for p in w.pods):
                missing.append(planner.namespace.name)
            builder.add(planner, history)
            progress(done / len(builder.planners))
    builder.note(
        Note(
            "recording",
            f"{why}This is from `trimtab record`, {format_time(span.start)} to "
            f"{format_time(span.end)}. A recording does not show CPU throttling.",
        )
    )
    if (idle := window.end - span.end) > LONGEST_SCRAPE:
        ago = format_duration(idle, terms=2)
        message = f"Nothing was recorded in the last {ago}; start `trimtab record` again."
        builder.note(Note("recording-stopped", message))
    if missing:
        message = f"The recording has nothing of {some_of(missing)}; check `trimtab record`'s -n."
        builder.note(Note("not-recorded", message), incomplete=True)
    return True


def _batches(
    reader: RecordingReader, by_pod: Sequence[RecordedSeries], ownership: Ownership, window: Span
) -> Iterator[tuple[UsageGroup, Span]]:
    """Yields a container's usage, oldest first, in batches of whole hours to limit memory use."""
    step = max(1, _POD_HOURS_AT_ONCE // len(by_pod)) * HOUR
    first = max(window.start, min(each.span.start for each in by_pod))
    end = min(window.end, max(each.span.end for each in by_pod) + LOOKBACK)
    for start in range(first // HOUR * HOUR, end, step):
        span = Span(start, start + step).within(window)
        around = Span(span.start - LOOKBACK, span.end + LOOKAHEAD)
        pods, attributions = [], []
        for series in by_pod:
            if series.span.within(around).length and len(samples := reader.samples(series, around)):
                attributions.append(ownership.of(series.pod))
                pods.append(pod_usage(series.pod, attributions[-1].revision, samples))
        if pods:
            yield UsageGroup(by_pod[0].container, pods, attributions), span
