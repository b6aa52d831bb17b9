"""What the duties share. The main event loop keeps it current, and any thread may read it."""

import threading

from trimtab.cluster.client.api import Client
from trimtab.cluster.guard.leadership import Leadership
from trimtab.cluster.guard.publishing import path_of
from trimtab.cluster.informers.cluster_cache import ClusterCache
from trimtab.cluster.informers.informer import Informer, InformerGroup
from trimtab.k8s.crds.drift import Published, published
from trimtab.k8s.crds.policies import CLUSTER_POLICY, PolicyObject
from trimtab.k8s.crds.recommendations import RecommendationObject
from trimtab.operator.automation.forecasts import Outlooks
from trimtab.operator.logic.statuses import Standing
from trimtab.operator.metrics import Metrics
from trimtab.operator.policies import Policies
from trimtab.operator.settings import Configuration

EVERYWHERE = "*"


class Inbox:
    """Names of namespaces, passed from one thread to another."""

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


class State(InformerGroup):
    def __init__(self, configuration: Configuration, watcher: Client, contender: Client) -> None:
        self.configuration, self.metrics = configuration, Metrics()
        self.stopping = False
        self.history_loaded = False  # in this term
        self.standings: dict[str, Standing] = {}  # by the type of the ClusterPolicy's condition
        self.deletions = Inbox()  # where a Recommendation has gone
        self.outlooks = Outlooks()
        self.resized = Inbox()  # where there are new outlooks, or a Recommendation has appeared
        self._inboxes: dict[str, Inbox] = {}
        self._edits = 0  # of policies
        self._resolved: tuple[int, Policies] | None = None
        self.leadership = Leadership(
            contender,
            *configuration.options.lease,
            configuration.identity,
            configuration.options.lease_duration,
        )
        self.mirror = ClusterCache(watcher, configuration.request.job_label, changed=self._touch)
        self.policy_objects, self._cluster_policies = (
            Informer[PolicyObject](
                watcher, path_of(plural), PolicyObject, lambda it: it, changed=self._policy_changed
            )
            for plural in ("policies", "clusterpolicies")
        )
        self.published = Informer[Published](
            watcher, path_of("recommendations"), RecommendationObject, published, changed=self._gone
        )
        super().__init__((self.policy_objects, self._cluster_policies, self.published, self.mirror))

    @property
    def cluster_policy(self) -> PolicyObject | None:
        return self._cluster_policies.get("", CLUSTER_POLICY)

    def client(self) -> Client:
        """It can write only during the present term."""
        return Client(self.configuration.access(), self.leadership.fence)

    def inbox(self, duty: str) -> Inbox:
        """Gets each namespace whose objects or Policies change from now on, or EVERYWHERE."""
        self._inboxes = self._inboxes | {duty: (inbox := Inbox())}
        return inbox

    def policies(self) -> Policies:
        edits, resolved = self._edits, self._resolved
        if not resolved or resolved[0] != edits:
            watched = self.policy_objects
            objects = (p for name in watched.namespaces() for p in watched.within(name).values())
            allowed = self.configuration.allowed
            resolved = self._resolved = edits, Policies(self.cluster_policy, objects, allowed)
        return resolved[1]

    def _touch(self, kind: str, namespace: str) -> None:
        if namespace:
            for inbox in self._inboxes.values():
                inbox.add(namespace)

    def _policy_changed(
        self, namespace: str, name: str, old: PolicyObject | None, new: PolicyObject | None
    ) -> None:
        if not (old and new and (old.metadata.uid, old.spec) == (new.metadata.uid, new.spec)):
            self._edits += 1
            self._touch("Policy", namespace or EVERYWHERE)
        elif namespace:  # its status
            self._touch("Policy", namespace)

    def _gone(self, namespace: str, name: str, old: object, new: object) -> None:
        if new is None:
            self.deletions.add(namespace)
        elif old is None:
            self.resized.add(namespace)
