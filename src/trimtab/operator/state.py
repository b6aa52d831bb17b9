"""Holds what the controllers share: checked options, informers, leader election and metrics."""

import socket
import threading

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access, load_access
from trimtab.cluster.guard.leadership import Leadership
from trimtab.cluster.guard.publishing import path_of
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.cluster.informers.informer import Informer, InformerGroup
from trimtab.features.recommend.workflow.request import read_request
from trimtab.features.record.options import RecordOptions
from trimtab.k8s.crds.drift import Published, published
from trimtab.k8s.crds.policies import CLUSTER_POLICY, PolicyObject
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.operator.automation.forecasts import ForecastCache
from trimtab.operator.logic.statuses import InPlaceSupport, ReportedStatus
from trimtab.operator.metrics import OperatorMetrics
from trimtab.operator.options import FEATURES, OperatorOptions
from trimtab.operator.policies import Policies
from trimtab.operator.sizing.sizer import Sizer
from trimtab.usage.live.sampler import Sampling
from trimtab.usage.sources.prometheus.settings import read_backend_settings
from trimtab.usage.sources.recording.database import data_folder


class OperatorSettings:
    """Holds the options, and what several of the operator's controllers derive from them."""

    def __init__(self, options: OperatorOptions) -> None:
        options.check()
        self.options = options
        self.identity = options.identity or socket.gethostname()
        # Permission to act includes permission to report.
        self.allowed = frozenset(
            each for each in FEATURES if {each, each.removesuffix("-report")} & {*options.allow}
        )
        self.request = read_request(options)
        recording = {"source": options.source, "interval": f"{options.record_interval}ms"}
        self.live = RecordOptions(options.given | recording)
        Sampling.of(options), self.sizer()  # these refuse options that conflict

    def access(self) -> Access:
        """Loads new credentials. Each event loop needs its own, since they hold locks."""
        return load_access(self.options.kubeconfig, self.options.context)

    def sizer(self) -> Sizer:
        options = self.options
        backend, folder = read_backend_settings(options), data_folder(options.data_dir)
        return Sizer(self.access(), backend, folder, self.request, recorded=options.recorded)


EVERYWHERE = "*"


class Inbox:
    """Passes a set of namespace names from one thread to another."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._lock = threading.Lock()

    def add(self, name: str) -> None:
        with self._lock:
            self._names.add(name)

    def take(self) -> set[str]:
        with self._lock:
            names, self._names = self._names, set()
        return names


class OperatorState(InformerGroup):
    """The state that controllers share. The main event loop updates it; any thread may read it."""

    def __init__(
        self, configuration: OperatorSettings, watch_client: Client, lease_client: Client
    ) -> None:
        self.configuration, self.metrics = configuration, OperatorMetrics()
        self.stopping = False
        self.history_loaded = False  # during the current term as leader
        self.in_place: InPlaceSupport | None = None  # None until the leader has asked
        self.statuses: dict[str, ReportedStatus] = {}  # by ClusterPolicy condition type
        self.deletions = Inbox()  # namespaces in which a Recommendation was, or may now be, deleted
        self.forecasts = ForecastCache()
        self.newly_sized = Inbox()  # namespaces with new forecasts or a new Recommendation
        self._inboxes: dict[str, Inbox] = {}
        self._edits = 0  # counts changes to policies, to tell when `_resolved` is out of date
        self._resolved: tuple[int, Policies] | None = None
        self.leadership = Leadership(
            lease_client,
            *configuration.options.lease,
            configuration.identity,
            configuration.options.lease_duration,
        )
        self.cluster_cache = ClusterCache(
            watch_client, configuration.request.job_label, changed=self._notify
        )
        self.policy_objects, self._cluster_policies = (
            Informer[PolicyObject](
                watch_client, path_of(plural), PolicyObject, lambda it: it, changed=self._on_policy
            )
            for plural in ("policies", "clusterpolicies")
        )
        self.published = Informer[Published](
            watch_client,
            path_of("recommendations"),
            RecommendationObject,
            published,
            changed=self._on_published,
        )
        super().__init__(
            (self.policy_objects, self._cluster_policies, self.published, self.cluster_cache)
        )

    @property
    def cluster_policy(self) -> PolicyObject | None:
        return self._cluster_policies.get("", CLUSTER_POLICY)

    def client(self) -> Client:
        """Returns a client that can write only until the current term as leader ends."""
        return Client(self.configuration.access(), self.leadership.fence)

    def inbox(self, controller: str) -> Inbox:
        """Returns an Inbox of namespaces whose objects or Policies change; EVERYWHERE is all."""
        self._inboxes = self._inboxes | {controller: (inbox := Inbox())}
        return inbox

    def policies(self) -> Policies:
        edits, resolved = self._edits, self._resolved
        if not resolved or resolved[0] != edits:
            informer = self.policy_objects
            objects = (p for name in informer.namespaces() for p in informer.within(name).values())
            allowed = self.configuration.allowed
            resolved = self._resolved = edits, Policies(self.cluster_policy, objects, allowed)
        return resolved[1]

    def set_in_place(self, support: InPlaceSupport) -> None:
        if support != self.in_place:
            self.in_place = support
            self._notify("Version", EVERYWHERE)

    def _notify(self, kind: str, namespace: str) -> None:
        if namespace:
            for inbox in self._inboxes.values():
                inbox.add(namespace)

    def _on_policy(
        self, namespace: str, name: str, old: PolicyObject | None, new: PolicyObject | None
    ) -> None:
        if not (old and new and (old.metadata.uid, old.spec) == (new.metadata.uid, new.spec)):
            self._edits += 1
            self._notify("Policy", namespace or EVERYWHERE)
        elif namespace:  # only its status changed
            self._notify("Policy", namespace)

    def _on_published(
        self, namespace: str, name: str, old: Published | None, new: Published | None
    ) -> None:
        if bool(old and old.at_ceiling) != bool(new and new.at_ceiling):
            self._notify("Recommendation", namespace)
        if new and new.outdated_condition and not (old and old.outdated_condition):
            self.deletions.add(namespace)  # the sizing controller writes the conditions
        if new is None or (old and old.owes_daily_cpu and not new.owes_daily_cpu):
            self.deletions.add(namespace)
        elif old is None:
            self.newly_sized.add(namespace)
