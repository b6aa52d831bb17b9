"""Defines the Pod and Workload that every feature uses. `k8s/wire` makes them from API objects.

Amounts are cores and bytes, and times are Unix milliseconds.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from trimtab.base.resources import Amounts, Resource, Resources
from trimtab.base.times import Span
from trimtab.k8s.autoscaling import Autoscaler
from trimtab.k8s.runtimes.model import Runtime, RuntimeClues

Role = Literal["main", "sidecar", "init", "injected"]
Labels = Mapping[str, str]

ANNOTATION_PREFIX = "trimtab.dev/"
HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"  # as the key of a node Requirement, it stands for matchFields


class Owner(NamedTuple):
    """The kind and name of an object, such as a workload or a pod's owner, within one namespace."""

    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


class ObjectReference(Struct, frozen=True, rename="camel", gc=False):
    """Points from one API object to another, as an ownerReference or a scaleTargetRef does."""

    kind: str = ""
    name: str = ""
    api_version: str = ""
    uid: str = ""
    controller: bool | None = None


class Container(Struct, frozen=True):
    name: str
    resources: Resources = Resources()
    role: Literal["main", "sidecar", "init"] = "main"
    injected: bool = False  # in the pods, but not in the template
    pause_image: bool = False  # it runs Kubernetes' pause image, which does nothing
    # Set for a JVM, Go or Node.js. Only a Workload's own spec reflects ConfigMaps and annotations.
    runtime: Runtime | None = None
    clues: RuntimeClues | None = None  # what `runtime` is decided from


class Requirement(Struct, frozen=True):
    """One clause of a selector: In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()


Selector = tuple[Requirement, ...]  # all must hold, so an empty one selects everything


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PodTerm(Struct, frozen=True, omit_defaults=True):
    """A term of pod affinity or anti-affinity, which selects pods to be near to or away from."""

    selector: Selector
    namespaces: tuple[str, ...] | None = ()  # empty means the pod's own, and None means all
    topology_key: str = HOSTNAME
    namespace_selector: Selector = ()  # if set, it selects more namespaces by their labels


class Spread(Struct, frozen=True, omit_defaults=True):
    """A topology spread constraint."""

    selector: Selector
    topology_key: str
    max_skew: int = 1
    required: bool = True  # DoNotSchedule
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False
    match_label_keys: tuple[str, ...] = ()


class PodSpec(Struct, frozen=True, omit_defaults=True, cache_hash=True, weakref=True):
    """What a pod requests and where it may run. Shards store it, so keep the stored field names."""

    containers: tuple[Container, ...]  # init containers and sidecars first, in their order
    resources: Resources = Resources()  # pod-level
    overhead: Amounts = Amounts()
    other_requests: tuple[tuple[str, float], ...] = ()  # GPUs, huge pages and ephemeral storage
    priority_class: str = ""
    priority: int = 0  # admission fills this in, so only a pod has it and a template does not
    has_deadline: bool = False
    runs_to_completion: bool = False  # its restartPolicy is not Always
    has_memory_volume: bool = False  # an emptyDir whose medium is Memory

    node_terms: tuple[Selector, ...] = ((),)  # a node must match at least one
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[str, ...] = ()  # such as 80/TCP, or 10.0.0.1:80/TCP on one address
    affinity: tuple[PodTerm, ...] = ()  # the required terms
    anti_affinity: tuple[PodTerm, ...] = field(default=(), name="aversions")  # required terms
    spreads: tuple[Spread, ...] = ()
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()  # each with its weight
    preferred_pods: tuple[tuple[int, PodTerm], ...] = ()  # anti-affinity has a negative weight
    names_its_node: bool = False  # it is pinned to a node by name
    has_other_rules: bool = False  # it has rules that the packer cannot check, like volume claims
    cross_namespace_affinity: bool = False  # for the quota scope CrossNamespacePodAffinity


class OomKill(Struct, frozen=True):
    """One OOM kill. `run` numbers the container's runs in its pod from 0."""

    pod: str
    pod_uid: str
    container: str
    run: int
    time: int
    limit: float | None = None  # memory, as it was then
    request: float | None = None
    node: str = ""
    # Set if the container's memory has since been resized, so that the pod no longer shows the size
    # above. It counts all of the pod's resizes, some of which may have come before the OOM kill.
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


class SharedMetadata(Struct, frozen=True, weakref=True):
    """The pod metadata that replicas have in common. To save memory, they share one instance."""

    namespace: str = ""
    labels: Labels = {}  # without those that number a replica
    annotations: Labels = {}  # only trimtab's, the descheduler's, autoscalers' and the kubelet's
    reference: ObjectReference | None = None  # to the owner that manages it
    owner: Owner | None = None  # the same owner, by kind and name
    static: bool = False  # the kubelet runs it from a file
    blocks_drain: bool = False  # an annotation or a hostPath keeps autoscalers from evicting it
    empty_dirs: tuple[str, ...] = ()  # the names of those that no annotation calls disposable
    runtime_class: str = ""


class Pod(Struct, frozen=True, gc=False):
    """A pod in compact form. The operator holds 150,000, so replicas share `spec` and `metadata`.

    A feature that needs to know more about a pod extends or wraps this type.
    """

    name: str
    spec: PodSpec
    owner: Owner | None = None  # its direct controller, under the name that its Snapshot uses
    node: str = ""
    active: bool = True  # it has not finished, so it holds its requests
    created: int = 0
    uid: str = ""
    metadata: SharedMetadata = SharedMetadata()
    ordinals: Labels | None = None  # the labels that number it among its replicas

    started: int | None = None  # status.startTime
    running: tuple[str, ...] = ()  # the containers that run now
    ready: bool = True
    terminating: bool = False
    resize_pending: bool = False
    held: Amounts | None = None  # what it reserves during a resize, if not its spec's requests
    resized: bool = False  # its memory is no longer what it was created with
    resized_at: int = 0  # the time of its latest in-place resize, of any resource
    oom_kills: tuple[OomKill, ...] = ()
    incidents: tuple[Incident, ...] = ()  # those that its status shows
    unhealthy: str = ""  # why it does not work now, such as "is in CrashLoopBackOff"
    # These two make it `unhealthy` for a time; see `incidents.with_health`.
    unready_since: int | None = None
    crashed_again: int | None = None  # its latest restart, if that is one of many after short runs
    explained_since: int | None = None  # its status gives the cause of every failure since then

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> Labels:
        return {**self.metadata.labels, **self.ordinals} if self.ordinals else self.metadata.labels

    @property
    def static(self) -> bool:
        return self.metadata.static

    @property
    def running_since(self) -> int:
        return self.created if self.started is None else self.started


class ContainerState(Struct, frozen=True, kw_only=True):
    """A container's resources and run state, used only while a resize is made or monitored."""

    written: dict[str, Any]  # its `resources`, exactly as in the pod's spec
    restarts_for: tuple[Resource, ...] = ()  # by its resizePolicy
    actual: Resources | None = None  # what its kubelet has given it, if the status says
    restarts: int = 0
    failed: int | None = None  # when it last ended with an error
    running: bool = True
    last_run: Span | None = None  # the start and end of its last finished run
    not_started: str = ""  # why the container runtime could not start it


class Target(Struct, frozen=True):
    """The object that holds a workload's pod template."""

    api_version: str
    kind: str
    name: str


class Workload(Struct, frozen=True, kw_only=True):
    """A set of pods that are sized together, such as a Deployment, a CronJob or a bare pod."""

    namespace: str
    kind: str
    name: str
    spec: PodSpec
    api_version: str | None = None
    uid: str | None = None
    labels: Labels = {}
    # Only ours, with their prefix: the workload's, over its pod template's, over its Namespace's.
    annotations: Labels = {}
    created: int | None = None
    replicas: int | None = None  # how many pods it should have now
    batch: bool = False  # its pods run to completion
    surges: bool = False  # a new pod must start before an old one goes
    max_surge: int | str = 0  # the extra pods that a rollout may start, or their percentage
    pods: tuple[Pod, ...] = ()  # of finished Jobs, only the latest and those that had trouble
    autoscalers: tuple[Autoscaler, ...] = ()
    target: Target | None = None  # None where no patch can carry a change
    change_at: str = ""  # where to make a change that is not a patch to the workload itself
    settings_known: bool = True  # False for usage without a cluster
    # Flagger's copy of it, which serves production. `pods` and `replicas` are then the copy's.
    primary: Owner | None = None
    config_maps_read: tuple[str, ...] = ()  # those of its namespace that were searched for a heap
    helm_release: str | None = None  # the release that Helm installed it with
    # Only a scan for a report fills these in, from the workload, its template or its Namespace.
    inherited_labels: Labels = {}
    group_annotation: str | None = None  # the value of the annotation that --group-by names

    @property
    def key(self) -> Owner:
        return Owner(self.kind, self.name)


def template_path(kind: str) -> tuple[str, ...]:
    """Gives the fields that lead from an object to its pod template. A Pod is its own template."""
    job = ("spec", "jobTemplate") if kind == "CronJob" else ()
    return () if kind == "Pod" else (*job, "spec", "template")


def plural_of(kind: str) -> str:
    """Returns a kind's API resource name by adding "s", as fits the usual workload kinds."""
    return f"{kind.lower()}s"
