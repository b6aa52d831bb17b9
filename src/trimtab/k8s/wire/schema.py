"""Declares the fields that trimtab reads of Pods, Nodes and the smaller built-in objects.

A `Raw` field is decoded only when it is needed. It keeps its whole page of JSON in memory, so
convert these objects and do not keep them.
"""

from datetime import datetime
from typing import Any, TypeVar

from msgspec import Raw, Struct, field, json

from trimtab.base.resources import RESOURCES, Resource
from trimtab.base.times import to_millis
from trimtab.k8s.owners import managing_owner
from trimtab.k8s.selectors import LabelSelector
from trimtab.k8s.workloads import ObjectReference, Selector, Toleration

T = TypeVar("T")
Json = dict[str, Any]
# Custom resources may hold numbers where built-in objects always hold text.
Quantities = dict[str, str | int | float]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def from_json(document: Json, type: type[T]) -> T:
    """Converts parsed JSON to a struct. Unlike `msgspec.convert`, this can fill `Raw` fields."""
    return json.decode(json.encode(document), type=type)


def millis(moment: datetime | None) -> int | None:
    """Converts a timestamp to Unix milliseconds. One without a time zone is unknown."""
    return to_millis(moment) if moment and moment.tzinfo else None


class Fields(Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of every struct that is decoded from the API."""


class Metadata(Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[ObjectReference] | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def owner(self) -> ObjectReference | None:
        return managing_owner(self.owner_references)

    @property
    def created(self) -> int:
        return millis(self.creation_timestamp) or 0


class ManagedMetadata(Metadata):
    managed_fields: Raw = Raw(b"[]")  # a long list of ManagedFieldsEntry, which is seldom needed


class ManagedFieldsEntry(Fields):
    manager: str = ""
    subresource: str = ""
    time: datetime | None = None
    fields_v1: Raw = Raw(b"{}")


class Object(Fields):
    metadata: Metadata = field(default_factory=Metadata)


class Condition(Fields):
    type: str = ""
    status: str = ""


class DetailedCondition(Condition):
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int = 0


class WithConditions(Fields):
    conditions: list[DetailedCondition] | None = None

    def condition(self, type: str) -> DetailedCondition | None:
        return next((each for each in self.conditions or () if each.type == type), None)


class Requirements(Fields):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(Fields):
    host_port: int = 0
    container_port: int = 0
    protocol: str = "TCP"
    ip: str = field(default="", name="hostIP")
    name: str = ""


class VolumeMount(Fields):
    name: str = ""
    read_only: bool = False


class KeyReference(Fields):
    name: str = ""
    key: str = ""


class ResourceFieldReference(Fields):
    resource: str = ""
    container_name: str = ""
    divisor: str | int = 1


class EnvVarSource(Fields):
    config_map_key_ref: KeyReference | None = None
    secret_key_ref: KeyReference | None = None
    resource_field_ref: ResourceFieldReference | None = None


class EnvVar(Fields):
    name: str = ""
    value: Any = None  # a custom resource may hold a number here
    value_from: EnvVarSource | None = None


class EnvFromSource(Fields):
    prefix: str = ""
    config_map_ref: KeyReference | None = None
    secret_ref: KeyReference | None = None


class Container(Fields):
    name: str
    image: str = ""
    resources: Json | None = None  # kept whole, since a patch must preserve what else it holds
    restart_policy: str | None = None
    resize_policy: list[dict[str, str]] | None = None
    ports: list[Port] | None = None
    volume_mounts: list[VolumeMount] | None = None
    # These may hold passwords. `runtime_clues` keeps only their memory flags.
    command: list[Any] | None = None
    args: list[Any] | None = None
    env: list[EnvVar] | None = None
    env_from: list[EnvFromSource] | None = None

    @property
    def restarts_for(self) -> tuple[Resource, ...]:
        """The resources that cannot be resized without restarting the container."""
        policies = {e.get("resourceName"): e.get("restartPolicy") for e in self.resize_policy or ()}
        return tuple(each for each in RESOURCES if policies.get(each) == "RestartContainer")


class NodeTerm(Fields):
    match_expressions: Selector | None = None
    match_fields: Selector | None = None


class NodeSelector(Fields):
    node_selector_terms: list[NodeTerm] | None = None


class NodePreference(Fields):
    weight: int = 0
    preference: NodeTerm = field(default_factory=NodeTerm)


class NodeAffinity(Fields):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[NodePreference] | None = field(default=None, name=_PREFERRED)


class PodAffinityTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None  # in a pod, it includes the matchLabelKeys
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None


class PodPreference(Fields):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = field(default_factory=PodAffinityTerm)


class PodAffinity(Fields):
    required: list[PodAffinityTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[PodPreference] | None = field(default=None, name=_PREFERRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpreadConstraint(Fields):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class VolumeSource(Fields):
    medium: str = ""  # of an emptyDir
    path: str = ""  # of a hostPath
    claim_name: str = ""  # of a persistentVolumeClaim


class Volume(Fields):
    name: str = ""
    empty_dir: VolumeSource | None = None
    host_path: VolumeSource | None = None
    persistent_volume_claim: VolumeSource | None = None
    ephemeral: VolumeSource | None = None


class PodSpec(Fields):
    node_name: str = ""  # `convert` relies on this being the first field
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Json | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: list[TopologySpreadConstraint] | None = None
    volumes: list[Volume] | None = None
    host_network: bool | None = None
    resource_claims: list[Fields] | None = None
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = 30
    os: dict[str, str] | None = None
    runtime_class_name: str | None = None

    @property
    def all_containers(self) -> list[Container]:
        return [*(self.init_containers or ()), *(self.containers or ())]


class StateDetails(Fields):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class RunState(Fields):
    waiting: StateDetails | None = None
    running: StateDetails | None = None
    terminated: StateDetails | None = None


class ContainerStatus(Fields):
    name: str
    restart_count: int = 0
    state: RunState = field(default_factory=RunState)
    last_state: RunState = field(default_factory=RunState)
    resources: Raw = Raw(b"null")  # what it really has, which lags behind a resize
    container_id: str = field(default="", name="containerID")


class PodStatus(WithConditions):
    phase: str = ""
    reason: str = ""
    message: str = ""
    resize: str = ""  # before Kubernetes 1.33, which uses conditions for this
    start_time: datetime | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None
    pod_ip: str = field(default="", name="podIP")
    host_ip: str = field(default="", name="hostIP")

    @property
    def all_containers(self) -> list[ContainerStatus]:
        return [*(self.init_container_statuses or ()), *(self.container_statuses or ())]


class Pod(Object):
    metadata: ManagedMetadata = field(default_factory=ManagedMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class NodeSpec(Fields):
    taints: list[Json] | None = None  # kept whole, since `pressure` writes them back
    unschedulable: bool = False


class NodeStatus(Fields):
    conditions: Raw = Raw(b"null")  # kept whole, since `pressure` writes them back
    allocatable: Quantities | None = None
    addresses: list[dict[str, str]] | None = None
    daemon_endpoints: dict[str, dict[str, int]] | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def conditions(self) -> list[Json]:
        return json.decode(self.status.conditions) or []

    @property
    def ready(self) -> bool:
        return all(e.get("status") == "True" for e in self.conditions if e.get("type") == "Ready")


class ServicePort(Fields):
    port: int
    name: str = ""
    target_port: int | str = 0


class _ServiceSpec(Fields):
    selector: dict[str, str] | None = None
    ports: list[ServicePort] | None = None
    cluster_ip: str = field(default="", name="clusterIP")  # "None" if headless


class Service(Object):
    spec: _ServiceSpec = field(default_factory=_ServiceSpec)


class _StorageSpec(Fields):
    volume_name: str = ""
    storage_class_name: str | None = None
    node_affinity: dict[str, NodeSelector] = field(default_factory=dict)


class PersistentVolume(Object):
    spec: _StorageSpec = field(default_factory=_StorageSpec)


class PersistentVolumeClaim(Object):
    spec: _StorageSpec = field(default_factory=_StorageSpec)


class PriorityClass(Fields):
    value: int


class Secret(Fields):
    data: dict[str, str] | None = None


class Event(Object):
    involved_object: ObjectReference = ObjectReference()
    source: dict[str, str] | None = None
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
