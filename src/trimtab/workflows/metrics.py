"""Opens a metrics store for one cluster, once it is known how the store names its series."""

from collections.abc import Sequence

from trimtab.model.cluster import Namespace
from trimtab.model.times import Span
from trimtab.sources.prometheus.connection import Connection
from trimtab.sources.prometheus.history import Metrics
from trimtab.sources.prometheus.naming import MEMORY, ClusterCheck, detect_naming
from trimtab.sources.prometheus.usage import running_containers
from trimtab.store.cache import identity_of
from trimtab.workflows.store_options import StoreOptions

NO_USAGE = f"The store has no {MEMORY} in this window"


async def open_metrics(
    connection: Connection,
    options: StoreOptions,
    cluster: tuple[str, str | None],
    namespaces: Sequence[Namespace],
    window: Span,
    job_label: str | None,
) -> Metrics:
    """`cluster` is its API server and its UID."""
    store, check = connection.store, ClusterCheck()
    naming = await detect_naming(
        store,
        [each.name for each in sorted(namespaces, key=running_containers, reverse=True)],
        window,
        chosen=options.label_names,
        cluster=options.cluster,
        check=check,
    )
    account = options.where.login.account
    identity = identity_of(cluster, connection.address, account, naming.identity, job_label)
    return Metrics(store, naming, check, identity, job_label)
