"""Where the passes get their history: Prometheus if there has ever been one, else the recording."""

import logging
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.features.recommend.workflow.recorded import Recorded, open_recorded
from trimtab.k8s.snapshot import Snapshot
from trimtab.operator.sizing.chosen_store import (
    ChosenStore,
    forget_choice,
    load_choice,
    save_choice,
)
from trimtab.usage.cache.database import identity_of
from trimtab.usage.sources.prometheus.connection import (
    NoBackendError,
    UnverifiedBackendError,
    connect,
)
from trimtab.usage.sources.prometheus.discovery import Verifier
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.options import BackendOptions
from trimtab.usage.sources.prometheus.source import NO_USAGE, PrometheusSource, open_prometheus
from trimtab.usage.sources.recording.database import recording_path

SourceName = Literal["prometheus", "recording"]

REDISCOVERY_SECONDS = 300

_log = logging.getLogger("trimtab.store")


def choice_name(uid: str | None, options: BackendOptions, job_label: str | None) -> str:
    """What was remembered holds only while the cluster and these options stay."""
    address = str(options.where.address or "").rpartition("@")[2].partition("?")[0]
    chosen = options.where.login.account, options.cluster, options.label_names
    return identity_of(uid, address, chosen, job_label)


class Sources:
    def __init__(
        self,
        access: Access,
        options: BackendOptions,
        recordings: Path,
        job_label: str | None,
        *,
        recorded: bool,
    ) -> None:
        if recorded and options.where.address:
            raise InputError("--recorded and --prometheus are two sources; keep one")
        self._access = access
        self._options = options
        self._recordings = recordings
        self._job_label = job_label
        self._recorded = recorded
        self._chosen: ChosenStore | None = None
        self._next_search = 0.0
        self._said = ""

    def name(self, snapshot: Snapshot) -> SourceName:
        """As far as is known without asking."""
        meant = self._options.where.is_explicit or self._choice(snapshot)
        return "prometheus" if meant and not self._recorded else "recording"

    def identity(self, snapshot: Snapshot) -> str | None:
        """Of that source's History in the cache."""
        if self.name(snapshot) == "recording":
            return self.recording_identity(snapshot)
        choice = self._choice(snapshot)
        return choice.identity if choice else None

    def recording_identity(self, snapshot: Snapshot) -> str:
        return identity_of(self._recording(snapshot), self._job_label)

    async def search(self, snapshot: Snapshot, window: Span) -> None:
        """Looks for a Prometheus, unless one is known or the last search was a moment ago."""
        if self.name(snapshot) == "recording" and time.monotonic() >= self._next_search:
            async with AsyncExitStack() as stack:
                with suppress(SourceError, InputError):
                    await self.metrics(stack, snapshot, window)

    async def metrics(
        self, stack: AsyncExitStack, snapshot: Snapshot, window: Span
    ) -> PrometheusSource | None:
        """None if the recording is the source. It never is again, once a store has been."""
        if self._recorded:
            return None
        options, known = self._options, self._choice(snapshot)
        preferred = known.address if known else None
        may_record = self.name(snapshot) == "recording"
        self._next_search = time.monotonic() + REDISCOVERY_SECONDS
        client = await stack.enter_async_context(Client(self._access))
        pods = LivePods.of(client, snapshot.namespaces)
        verifier = Verifier(pods, window, window.end, options.label_names)
        try:
            connection = await connect(
                stack, client, options.where, options.settings, window.end, preferred, verifier
            )
        except NoBackendError as error:
            if isinstance(error, UnverifiedBackendError):
                self._say(str(error))
                if known and not known.vetted:
                    self._forget(snapshot)
                    return None
            if may_record:
                return None
            if options.where.is_explicit:
                raise
            raise SourceError(f"{error}. If it is gone for good, give --recorded") from None
        cluster = self._access.server, snapshot.uid
        metrics, note = await open_prometheus(
            connection, options, cluster, snapshot.namespaces, pods, window, self._job_label
        )
        self._say(note.message if note else "")
        if not metrics.naming.usage.found:
            if may_record:
                return None
            raise SourceError(f"{NO_USAGE}; check that {connection.address} scrapes the kubelets")
        self._chosen = ChosenStore(connection.address, metrics.identity, vetted=True)
        if options.cache_dir:
            save_choice(options.cache_dir, self._choice_name(snapshot), self._chosen)
        return metrics

    @contextmanager
    def recording(self, snapshot: Snapshot, window: Span) -> Iterator[Recorded]:
        """For one namespace at a time, since a long read keeps the recorder's journal growing."""
        with open_recorded(self._recording(snapshot), window, self._job_label) as recorded:
            if not recorded:
                raise SourceError("nothing has been recorded in this window yet")
            yield recorded

    def _say(self, message: str) -> None:
        """Logs it once, and not in every pass."""
        if message and message != self._said:
            _log.warning("%s", message)
        self._said = message

    def _forget(self, snapshot: Snapshot) -> None:
        self._chosen = None
        if self._options.cache_dir:
            forget_choice(self._options.cache_dir, self._choice_name(snapshot))

    def _recording(self, snapshot: Snapshot) -> Path:
        return recording_path(self._recordings, snapshot.uid, self._access.server)

    def _choice(self, snapshot: Snapshot) -> ChosenStore | None:
        if not self._chosen and self._options.cache_dir:
            self._chosen = load_choice(self._options.cache_dir, self._choice_name(snapshot))
        return self._chosen

    def _choice_name(self, snapshot: Snapshot) -> str:
        return choice_name(snapshot.uid, self._options, self._job_label)
