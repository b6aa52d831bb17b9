"""Writes usage samples, pod owners and OOM kills to a cluster's recording until stopped."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import some_of
from trimtab.base.resources import describe
from trimtab.base.tasks import stop_event, ticks, together
from trimtab.base.times import SECOND, format_duration
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.lookups import read_cluster_uid
from trimtab.cluster.scope import choose_scope
from trimtab.features.record.options import RecordOptions
from trimtab.k8s.wire import schema as api
from trimtab.usage.live.feed import SOURCE_NAMES, Feed, failure_notes, open_feed
from trimtab.usage.live.model import EXPIRY, PodSample
from trimtab.usage.live.pods import OwnerReader, pod_pages
from trimtab.usage.sources.recording.conversion import samples_of
from trimtab.usage.sources.recording.database import RecordingWriter, data_folder, recording_path
from trimtab.usage.sources.recording.model import RecordedSample, SeriesKey

Say = Callable[[str], None]
OnRound = Callable[[SourceError | None], None]  # called after each round, with its error if any

_MOST_UNWRITTEN = 5000  # samples
_LONGEST_UNWRITTEN = 5 * SECOND
_NO_READING = "no container had a fresh reading; check -n, and that pods are running"


def record(options: RecordOptions, say: Say) -> None:
    """Records until --duration passes or a signal comes. A failed round does not end it."""
    asyncio.run(keep_recording(options, say, stop_event, everywhere=options.all_namespaces))


async def keep_recording(
    options: RecordOptions,
    say: Say,
    stopper: Callable[[int | None], asyncio.Event] = lambda duration: asyncio.Event(),
    on_round: OnRound = lambda error: None,
    *,
    everywhere: bool = True,
) -> None:
    """Records usage and pod owners until cancelled, or until the event from `stopper` is set.

    Unless `everywhere` is set, a user who may not read all namespaces records those that are open.
    """
    named, interval = options.namespaces(), options.interval
    asked = options.retention, int(options.max_size) if options.max_size else None
    duration = options.duration
    async with open_feed(options, ["kubelets", "metrics-api"]) as feed:
        client = feed.sampler.client
        await _check_namespaces(client, named)
        namespaces, notes = await choose_scope(client, named, everywhere=everywhere)
        for note in notes:
            say(note.message)
        uid = await read_cluster_uid(client)
        path = recording_path(data_folder(options.data_dir), uid, client.access.server)
        with closing(RecordingWriter(path)) as file:
            recorder = _Recorder(feed, file, namespaces, say)
            await recorder.record_owners()
            await recorder.sample()
            retention, max_size = file.bounds(*asked)
            stop = stopper(duration)
            say(
                f"recording {some_of(namespaces) or 'every namespace'} from "
                f"{SOURCE_NAMES[feed.source]} every {format_duration(interval)} into {file.path}, "
                f"keeping {format_duration(retention)} and at most {describe('memory', max_size)}"
            )
            # Two loops, so that a slow list of pods does not delay the samples.
            await together(
                _repeat("usage", recorder.sample_and_prune, interval, stop, say, on_round),
                _repeat("owners", recorder.record_owners, interval, stop, say),
            )
            if duration and duration <= interval:  # as from cron, with no second round
                recorder.prune()
    if not recorder.seen:
        raise SourceError(_NO_READING)
    say(f"stopped; {recorder.added:,} samples were new")


async def _repeat(
    what: str,
    step: Callable[[], Awaitable[None]],
    interval: int,
    stop: asyncio.Event,
    say: Say,
    on_round: OnRound = lambda error: None,
) -> None:
    async def rounds() -> None:
        failing = False
        async for tick in ticks(interval):
            if not tick:  # the caller has made the first round
                continue
            try:
                await step()
            except SourceError as error:
                on_round(error)
                if not failing:
                    say(f"not recording {what} for now: {error}")
                failing = True
            else:
                on_round(None)
                if failing:
                    say(f"recording {what} again")
                failing = False

    working, stopping = asyncio.create_task(rounds()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


async def _check_namespaces(client: Client, names: Sequence[str]) -> None:
    """Raises InputError if a namespace does not exist, so that a typo does not lose history."""
    for name in names:
        try:
            await client.get(f"/api/v1/namespaces/{name}", api.Object)
        except HttpError as error:
            if error.status == 404:
                raise InputError(f"there is no namespace {name}; check -n and --context") from None
            if error.status != 403:
                raise


class _Recorder:
    def __init__(
        self, feed: Feed, file: RecordingWriter, namespaces: Sequence[str], say: Say
    ) -> None:
        self._feed = feed
        self._file = file
        self._namespaces = namespaces
        self._say = say
        self._owners = OwnerReader(feed.sampler.client)
        self._unread: set[str] = set()  # the nodes that failed in the last round
        self._warned_of_size = False
        self._newest = 0  # the time of the newest sample seen
        self.seen = self.added = 0

    async def sample(self) -> None:
        now = self._feed.sampler.now
        waiting: list[tuple[SeriesKey, RecordedSample]] = []
        written = now()

        def write() -> None:
            nonlocal written
            self._newest = max([self._newest, *(sample.time for _, sample in waiting)])
            self.added += self._file.add_samples(waiting)
            self.seen += len(waiting)
            written = now()
            waiting.clear()

        def take(pod: PodSample) -> None:
            # A sample dated in the future would block its series' real samples until then.
            waiting.extend(e for e in samples_of(pod) if abs(now() - e[1].time) <= EXPIRY)
            if len(waiting) > _MOST_UNWRITTEN or now() - written > _LONGEST_UNWRITTEN:
                write()

        try:
            failures = await self._feed.pods(self._namespaces, take)
        finally:
            write()
        for note in failure_notes({n: why for n, why in failures.items() if n not in self._unread}):
            self._say(note.message)
        if back := sorted(self._unread - failures.keys()):
            self._say(f"no longer failing: {some_of(back)}")
        self._unread = set(failures)

    async def sample_and_prune(self) -> None:
        before = self.seen
        try:
            await self.sample()
        finally:  # on a full disk, this is what frees space
            self.prune()
        if self.seen == before:
            raise SourceError(_NO_READING)

    def prune(self) -> None:
        """Deletes old samples. Age counts from now or the newest sample, in case a clock jumps."""
        over_size = self._file.tidy(min(self._feed.sampler.now(), self._newest))
        if over_size and not self._warned_of_size:
            self._warned_of_size = True
            self._say("the oldest hours are being deleted to keep within --max-size")

    async def record_owners(self) -> None:
        sampler = self._feed.sampler
        async for page in pod_pages(sampler.client, self._namespaces):
            rows = await self._owners.owner_rows(page)
            oom_kills = [(pod.namespace, each) for pod in page for each in pod.oom_kills]
            self._file.add_owners(rows, oom_kills, sampler.now())
        self._owners.next_round()
