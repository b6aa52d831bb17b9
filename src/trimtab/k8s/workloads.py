"""Workloads and their pods, cut down to what trimtab decides on."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from trimtab.base.resources import Amounts, Resources
from trimtab.k8s.autoscaling import Autoscaler

Role = Literal["main", "sidecar", "init", "injected"]

ANNOTATION_PREFIX = "trimtab.dev/"
MIRROR = "kubernetes.io/config.mirror"  # holds the UID by which the kubelet knows a static pod
HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"  # as the key of a node Requirement, it stands for matchFields


class Owner(NamedTuple):
    """An object of one namespace, by kind and name."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class Container(Struct, frozen=True):
    name: str
    resources: Resources = Resources()
    role: Literal["main", "sidecar", "init"] = "main"
    injected: bool = False  # in the pods, but not in the template
    pause_image: bool = False  # it runs Kubernetes' pause image, which does nothing


class Requirement(Struct, frozen=True):
    """One clause of a selector: In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


Selector = tuple[Requirement, ...]  # all must hold, so an empty one selects everything


def equalities(labels: Mapping[str, str] | None) -> Selector:
    """Turns a `matchLabels` or a `nodeSelector` into requirements."""
    return tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class AntiAffinityTerm(Struct, frozen=True):
    """Selects the pods that a pod must not share a node with."""

    selector: Selector
    namespaces: tuple[str, ...] | None = ()  # empty means the pod's own, and None means all


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...]  # init containers and sidecars first, in their order
    resources: Resources = Resources()  # pod-level
    overhead: Amounts = Amounts()
    # A node must meet every requirement of at least one term.
    node_terms: tuple[Selector, ...] = ((),)
    tolerations: tuple[Toleration, ...] = ()
    priority_class: str = ""
    has_deadline: bool = False
    other_requests: tuple[tuple[str, float], ...] = ()  # GPUs, huge pages and ephemeral storage
    host_ports: tuple[str, ...] = ()  # such as 80/TCP
    aversions: tuple[AntiAffinityTerm, ...] = ()  # required ones; shards store this name
    names_its_node: bool = False  # it is pinned to a node by name
    has_other_rules: bool = False  # volume claims, pod affinity, or a spread that it must keep
    priority: int = 0  # admission fills this in, so only a pod has it and a template does not
    has_memory_volume: bool = False  # an emptyDir whose medium is Memory
    cross_namespace_affinity: bool = False  # for the quota scope CrossNamespacePodAffinity


class Kill(Struct, frozen=True):
    """One OOM kill. `run` counts the container's lives in its pod from 0."""

    pod: str
    pod_uid: str
    container: str
    run: int
    time: int
    limit: float | None = None  # memory, as it was then
    request: float | None = None
    node: str = ""
    # Set if the container's memory has since been resized, so that the pod no longer shows the size
    # above. It counts all of the pod's resizes, some of which may have come before the kill.
    resizes: int = 0
    raised_to: float = 0  # the request that a resize gave it since, where the size is uncertain
    node_memory: float = 0  # set if its node had too little for the limit, which then is None


class Incident(Struct, frozen=True, order=True):
    """A sign of trouble other than a reported OOM kill. It is evidence against lowering a request.

    After a `memory-shortage`, memory is not lowered. Usage during a `crash-loop` says nothing
    about what the container needs when it works. Trouble that lasts gives one Incident an hour.
    """

    time: int
    pod: str
    container: str  # empty if the sign is about the whole pod
    kind: Literal["memory-shortage", "crash-loop"]
    sign: str  # completes the sentence "Pod NAME ...", as in "was evicted for using 3Gi of memory"
    memory: int = 0  # what the container was using, where the sign says so
    inferred: bool = False  # from metrics that omit the cause, so the pod's status overrules it


class Pod(Struct, frozen=True):
    name: str
    spec: PodSpec
    owner: Owner | None = None  # its direct controller
    node: str = ""
    active: bool = True  # has not finished, so it holds its requests
    created: int = 0
    kills: tuple[Kill, ...] = ()
    running: tuple[str, ...] = ()  # the containers that run now
    labels: Mapping[str, str] = {}  # without those that number it among its replicas
    static: bool = False  # the kubelet runs it from a file
    blocks_drain: bool = False  # by an annotation or local storage, it keeps its node from going
    uid: str = ""
    started: int | None = None  # when its kubelet took it on
    incidents: tuple[Incident, ...] = ()  # those that its status shows
    unhealthy: str = ""  # why it does not work now, such as "is in CrashLoopBackOff"
    # These two make it `unhealthy` for a time; see `profiling.incidents.with_health`.
    unready_since: int | None = None
    crashed_again: int | None = None  # its latest restart, if that is one of many after short runs
    explained_since: int | None = None  # its status gives the cause of every failure since then
    resized: bool = False  # its memory is no longer what it was made with

    @property
    def running_since(self) -> int:
        return self.created if self.started is None else self.started


class Target(Struct, frozen=True):
    """The object that holds a workload's pod template."""

    api_version: str
    kind: str
    name: str


class Workload(Struct, frozen=True, kw_only=True):
    namespace: str
    kind: str
    name: str
    spec: PodSpec
    api_version: str | None = None
    uid: str | None = None
    labels: Mapping[str, str] = {}
    # Only ours, with their prefix: the workload's, over its pod template's, over its Namespace's.
    annotations: Mapping[str, str] = {}
    created: int | None = None
    replicas: int | None = None  # how many pods it should have now
    batch: bool = False  # its pods run to completion
    surges: bool = False  # a new pod must start before an old one goes
    pods: tuple[Pod, ...] = ()  # of finished Jobs, the latest and those that were killed
    autoscalers: tuple[Autoscaler, ...] = ()
    target: Target | None = None  # None where no patch can carry a change
    change_at: str = ""  # where to make a change that is not a patch to the workload itself
    settings_known: bool = True  # False for usage without a cluster
    # Flagger's copy of it, which serves production. `pods` and `replicas` are then the copy's.
    primary: Owner | None = None

    @property
    def key(self) -> Owner:
        return Owner(self.kind, self.name)


def is_static(annotations: Mapping[str, str]) -> bool:
    """Whether the kubelet runs this pod from a file or URL, so that no eviction can move it."""
    return MIRROR in annotations or annotations.get("kubernetes.io/config.source", "api") != "api"


def plural_of(kind: str) -> str:
    """The API's name for a kind's resource. It holds for the built-in kinds and most others."""
    return f"{kind.lower()}s"
