"""Opens a metrics backend for one cluster, once it is known how the backend names its series."""

from collections.abc import Sequence

from trimtab.base.notes import Note
from trimtab.base.times import Span
from trimtab.k8s.snapshot import Namespace
from trimtab.usage.cache.database import identity_of
from trimtab.usage.sources.prometheus.clusters import Clusters
from trimtab.usage.sources.prometheus.connection import Connection
from trimtab.usage.sources.prometheus.history import Metrics
from trimtab.usage.sources.prometheus.live_pods import LivePods
from trimtab.usage.sources.prometheus.naming import MEMORY, detect_naming
from trimtab.usage.sources.prometheus.options import StoreOptions
from trimtab.usage.sources.prometheus.usage import running_containers

NO_USAGE = f"The store has no {MEMORY} in this window"


async def find_series(
    connection: Connection,
    options: StoreOptions,
    namespaces: Sequence[str],
    pods: LivePods,
    window: Span,
) -> Clusters:
    """Learns the backend's label names, and which of its series are this cluster's."""
    naming = await detect_naming(
        connection.store, namespaces, window, chosen=options.label_names, cluster=options.cluster
    )
    clusters = Clusters(connection.store, naming, pods, window, trusted=connection.trusted)
    await clusters.choose()
    return clusters


async def open_metrics(
    connection: Connection,
    options: StoreOptions,
    cluster: tuple[str, str | None],
    namespaces: Sequence[Namespace],
    pods: LivePods,
    window: Span,
    job_label: str | None,
) -> tuple[Metrics, Note | None]:
    """Returns the source, and any note on other clusters. `cluster` is an API server and a UID."""
    names = [each.name for each in sorted(namespaces, key=running_containers, reverse=True)]
    clusters = await find_series(connection, options, names, pods, window)
    naming, account = clusters.naming, options.where.login.account
    identity = identity_of(cluster, connection.address, account, naming.identity, job_label)
    return Metrics(connection.store, clusters, identity, job_label), clusters.note()
