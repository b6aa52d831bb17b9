"""Holds the cluster's present pods, and decides whether a series describes one of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum, auto

from msgspec import Struct

from trimtab.base.tasks import together
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import Pod

_UID = "[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"
_UID_IN_CGROUP = re.compile(f"pod({_UID})")
_WHOLE_UID = re.compile(_UID)
_UID_LABELS = (
    "uid",
    "k8s_pod_uid",
    "k8s.pod.uid",
    "pod_uid",
    "container_label_io_kubernetes_pod_uid",
)
_CONTAINER_ID = re.compile("[0-9a-f]{64}")
_CONTAINER_ID_LABELS = ("container_id", "name", "id")
# A ReplicaSet's pod: the hash of its template, and five random characters.
_RANDOM_NAME = re.compile(r".+-[bcdfghjklmnpqrstvwxz24-9]{6,10}-[bcdfghjklmnpqrstvwxz24-9]{5}")
NODE_LABELS = ("node", "node_name", "nodename", "k8s_node_name", "k8s.node.name")
_LISTED_PODS = 100


class Match(Enum):
    """How a series compares with the live pod of the same name."""

    SAME_ID = auto()  # the pod's UID, or one of its container ids
    SAME_NODE = auto()
    RANDOM_NAME = auto()  # nothing else can be compared, but the name is not one that recurs
    SAME_NAME = auto()
    OTHER_NODE = auto()
    OTHER_UID = auto()
    NO_SUCH_POD = auto()


def pod_uid(labels: Mapping[str, str]) -> str | None:
    """Returns the pod UID in a series' cgroup path or labels, if it has one."""
    if found := _UID_IN_CGROUP.search(labels.get("id", "")):
        return found[1].replace("_", "-")
    return next((labels[k] for k in _UID_LABELS if _WHOLE_UID.fullmatch(labels.get(k, ""))), None)


def container_id(labels: Mapping[str, str]) -> str | None:
    found = (_CONTAINER_ID.search(labels.get(label, "")) for label in _CONTAINER_ID_LABELS)
    return next((each[0] for each in found if each), None)


def has_random_name(pod: str) -> bool:
    return bool(_RANDOM_NAME.fullmatch(pod))


def cannot_be_guessed(pod: str, match: Match) -> bool:
    """Whether a series has a pod's UID, container id or random name, which no outsider knows."""
    return match is Match.SAME_ID or (match is not Match.NO_SUCH_POD and has_random_name(pod))


def without_port(value: str) -> str:
    """Returns a label's value without the port that `instance` has."""
    return value.rsplit(":", 1)[0].strip("[]")


class _Page(Struct):
    items: list[api.Pod] | None = None


class LivePods:
    """The pods that are scheduled or active, by namespace and name."""

    def __init__(self, client: Client | None, pods: Mapping[str, Iterable[Pod]]) -> None:
        self._client = client
        self.by_namespace = {
            namespace: {pod.name: pod for pod in own if pod.node or pod.active}
            for namespace, own in pods.items()
        }
        # The node's address and the container ids, by UID, of the few pods that were looked up.
        self._details: dict[str, tuple[str, list[str]]] = {}

    @classmethod
    def of(cls, client: Client | None, namespaces: Iterable[Namespace]) -> "LivePods":
        pods = {n.name: [pod for w in n.workloads for pod in w.pods] for n in namespaces}
        return cls(client, pods)

    @classmethod
    async def listed(cls, client: Client, namespaces: Sequence[str] = ()) -> "LivePods":
        """Lists some pods of these namespaces, or of any, for commands that have no Snapshot."""
        pods: dict[str, list[Pod]] = {name: [] for name in namespaces}

        async def read(scope: str) -> None:
            with suppress(HttpError):
                query = [("limit", str(_LISTED_PODS))]
                for item in (await client.get(f"/api/v1{scope}/pods", _Page, query)).items or ():
                    pods.setdefault(item.metadata.namespace, []).append(convert.pod(item))

        scopes = [f"/namespaces/{name}" for name in namespaces or ["kube-system"]]
        await together(*map(read, scopes if namespaces else [*scopes, ""]))
        return cls(client, pods)

    def get(self, namespace: str, name: str) -> Pod | None:
        return self.by_namespace.get(namespace, {}).get(name)

    def nodes(self) -> set[str]:
        return {pod.node for pods in self.by_namespace.values() for pod in pods.values()} - {""}

    async def look_up(self, pods: Iterable[tuple[str, str]]) -> None:
        """Fetches these pods' container ids and host IPs, which a Snapshot leaves out."""

        async def read(client: Client, namespace: str, pod: Pod) -> None:
            # A list, since nothing else needs the RBAC permission to `get` pods.
            path, only = f"/api/v1/namespaces/{namespace}/pods", f"metadata.name={pod.name}"
            self._details[pod.uid] = "", []
            with suppress(HttpError):
                for item in await client.list(path, api.Pod, field_selector=only):
                    ids = [each.container_id for each in item.status.container_statuses or ()]
                    self._details[pod.uid] = item.status.host_ip, ids

        if client := self._client:
            live = ((key[0], pod) for key in pods if (pod := self.get(*key)))
            await together(*(read(client, n, p) for n, p in live if p.uid not in self._details))

    def match(self, namespace: str, name: str, labels: Mapping[str, str]) -> Match:
        """Compares a series' labels with the live pod of this name."""
        if not (pod := self.get(namespace, name)):
            return Match.NO_SUCH_POD
        uid = pod_uid(labels)
        host_ip, ids = self._details.get(pod.uid, ("", []))
        if uid == pod.uid:
            return Match.SAME_ID
        if (own := container_id(labels)) and any(each.endswith(own) for each in ids):
            return Match.SAME_ID
        if uid and not pod.static:  # a static pod's UID differs from its mirror pod's
            return Match.OTHER_UID
        if {pod.node, host_ip} & set(map(without_port, labels.values())) - {""}:
            return Match.SAME_NODE
        if pod.node and (nodes := [labels[label] for label in NODE_LABELS if label in labels]):
            # One of the two may be the node's host name, and the other its full domain name.
            same = any(n.startswith(f"{pod.node}.") or pod.node.startswith(f"{n}.") for n in nodes)
            return Match.SAME_NODE if same else Match.OTHER_NODE
        return Match.RANDOM_NAME if has_random_name(name) else Match.SAME_NAME
