"""Chooses the source of history: the metrics backend if one was ever found, else the recording.

The backend that a cluster's cached Profiles came from is remembered across restarts.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import is_denial
from trimtab.cluster.client.kubeconfig import Access
from trimtab.features.recommend.workflow.recorded import RecordingSource, open_recorded
from trimtab.features.recommend.workflow.scan import describe_source_error
from trimtab.k8s.snapshot import Snapshot
from trimtab.usage.cache.database import identity_of
from trimtab.usage.sources.prometheus.connection import (
    NoBackendError,
    UnverifiedBackendError,
    connect,
)
from trimtab.usage.sources.prometheus.discovery import Verifier
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.settings import BackendSettings
from trimtab.usage.sources.prometheus.source import NO_USAGE, PrometheusSource, open_prometheus
from trimtab.usage.sources.recording.database import recording_path


class ChosenBackend(msgspec.Struct, frozen=True):
    address: str  # without credentials
    identity: str  # the key of its Profiles in the cache
    version: Literal[1] = 1
    # The user named it, or it has shown that it knows this cluster's pods.
    verified: bool = msgspec.field(default=False, name="vetted")


def load_choice(folder: Path, name: str) -> ChosenBackend | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(_path(folder, name).read_bytes(), type=ChosenBackend)
    return None


def save_choice(folder: Path, name: str, choice: ChosenBackend) -> None:
    """Saves the chosen metrics backend atomically.

    It ignores write errors, because the cache shares this folder and reports its own.
    """
    path = _path(folder, name)
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.with_suffix(".new").write_bytes(msgspec.json.encode(choice))
        path.with_suffix(".new").replace(path)


def forget_choice(folder: Path, name: str) -> None:
    with suppress(OSError):
        _path(folder, name).unlink()


def _path(folder: Path, name: str) -> Path:
    return folder / f"store-{name}.json"


SourceName = Literal["prometheus", "recording"]
REDISCOVERY_SECONDS = 300
_log = logging.getLogger("trimtab.store")


def choice_name(uid: str | None, options: BackendSettings, job_label: str | None) -> str:
    """Hashes the cluster and these options into the name of the file that records the choice.

    The hash must stay the same between releases, or an upgraded operator forgets its backend.
    """
    address = str(options.where.address or "").rpartition("@")[2].partition("?")[0]
    chosen = options.where.login.account, options.cluster, options.label_names
    return identity_of(uid, address, chosen, job_label)


def _describe_denials(denials: Sequence[str], *, may_record: bool) -> str | None:
    """Says which Services refused the operator and what to do, or returns None if none did."""
    if not denials:
        return None
    attempts = "; ".join(dict.fromkeys(denials))
    if not may_record:
        return f"the metrics store refuses the operator ({attempts}); check its credentials and CA"
    fix = "prometheus.address and its credentials"
    if any(each.startswith("openshift-monitoring/") for each in denials):
        fix = "openshift.monitoring=true"
    return (
        f"a metrics store refuses the operator, which has only what it records itself. In the "
        f"chart, set {fix}; or, to do without a store, give --recorded. Tried {attempts}"
    )


class HistorySources:
    def __init__(
        self,
        access: Access,
        options: BackendSettings,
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
        self._chosen: ChosenBackend | None = None
        self._next_search = 0.0
        self._last_warning = ""
        self.refusal: str | None = None  # how a backend refused the latest attempt to open it

    def name(self, snapshot: Snapshot) -> SourceName:
        """Returns which source of history is in use, without making any request."""
        has_backend = self._options.where.is_explicit or self._choice(snapshot)
        return "prometheus" if has_backend and not self._recorded else "recording"

    def identity(self, snapshot: Snapshot) -> str | None:
        """Returns the cache key of the current source's Profiles, or None if not yet known."""
        if self.name(snapshot) == "recording":
            return self.recording_identity(snapshot)
        choice = self._choice(snapshot)
        return choice.identity if choice else None

    def recording_identity(self, snapshot: Snapshot) -> str:
        return identity_of(self._recording(snapshot), self._job_label)

    async def search(self, snapshot: Snapshot, window: Span) -> None:
        """Looks for a metrics backend, unless one is known or was sought in the last 5 minutes."""
        if self.name(snapshot) == "recording" and time.monotonic() >= self._next_search:
            async with AsyncExitStack() as stack:
                with suppress(SourceError, InputError):
                    await self.open_backend(stack, snapshot, window)

    async def open_backend(
        self, stack: AsyncExitStack, snapshot: Snapshot, window: Span
    ) -> PrometheusSource | None:
        """Connects to the metrics backend, or returns None if the recording is the source.

        Once a backend has been verified, losing it is an error, and the recording is not used.
        """
        if self._recorded:
            return None
        try:
            backend = await self._open_backend(stack, snapshot, window)
        except SourceError as error:
            if is_denial(error):
                self.refusal = describe_source_error(error)
            raise
        if backend:
            self.refusal = None
        return backend

    async def _open_backend(
        self, stack: AsyncExitStack, snapshot: Snapshot, window: Span
    ) -> PrometheusSource | None:
        options, known = self._options, self._choice(snapshot)
        preferred = known.address if known else None
        may_record = self.name(snapshot) == "recording"
        self._next_search = time.monotonic() + REDISCOVERY_SECONDS
        client = await stack.enter_async_context(Client(self._access))
        pods = LivePods.of(client, snapshot.namespaces)
        verifier = Verifier(pods, window, window.end, options.label_names, options.schemes)
        try:
            connection = await connect(
                stack, client, options.where, options.settings, window.end, preferred, verifier
            )
        except NoBackendError as error:
            self.refusal = _describe_denials(error.denials, may_record=may_record)
            if isinstance(error, UnverifiedBackendError):
                self._warn_once(str(error))
                if known and not known.verified:
                    self._forget(snapshot)
                    return None
            if may_record:
                return None
            if options.where.is_explicit:
                raise
            raise SourceError(f"{error}. If it is gone for good, give --recorded") from None
        self.refusal = _describe_denials(connection.denials, may_record=may_record)
        cluster = self._access.server, snapshot.uid
        backend, note = await open_prometheus(
            connection, options, cluster, snapshot.namespaces, pods, window, self._job_label
        )
        self._warn_once(" ".join([*([note.message] if note else []), *backend.naming.problems]))
        if not backend.naming.usage.found:
            if may_record:
                return None
            raise SourceError(f"{NO_USAGE}; check that {connection.address} scrapes the kubelets")
        self._chosen = ChosenBackend(connection.address, backend.identity, verified=True)
        if options.cache_dir:
            save_choice(options.cache_dir, self._choice_name(snapshot), self._chosen)
        return backend

    @contextmanager
    def recording(self, snapshot: Snapshot, window: Span) -> Iterator[RecordingSource]:
        """Opens the recording. Reopen it for each namespace, as a long read grows its journal."""
        with open_recorded(self._recording(snapshot), window, self._job_label) as recorded:
            if not recorded:
                raise SourceError("nothing has been recorded in this window yet")
            yield recorded

    def _warn_once(self, message: str) -> None:
        if message and message != self._last_warning:
            _log.warning("%s", message)
        self._last_warning = message

    def _forget(self, snapshot: Snapshot) -> None:
        self._chosen = None
        if self._options.cache_dir:
            forget_choice(self._options.cache_dir, self._choice_name(snapshot))

    def _recording(self, snapshot: Snapshot) -> Path:
        return recording_path(self._recordings, snapshot.uid, self._access.server)

    def _choice(self, snapshot: Snapshot) -> ChosenBackend | None:
        if not self._chosen and self._options.cache_dir:
            self._chosen = load_choice(self._options.cache_dir, self._choice_name(snapshot))
        return self._chosen

    def _choice_name(self, snapshot: Snapshot) -> str:
        return choice_name(snapshot.uid, self._options, self._job_label)
