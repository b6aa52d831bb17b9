"""The fields of API objects that trimtab reads. Everything else is skipped while decoding."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Raw, Struct, field

from trimtab.k8s.owners import OwnerReference as OwnerReference

# Custom resources may hold numbers where built-in objects always hold text.
Quantities = dict[str, str | int | float]


class Fields(Struct, rename="camel", gc=False):
    pass


class Metadata(Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    creation_timestamp: datetime | None = None


class Object(Fields):
    metadata: Metadata = field(default_factory=Metadata)


class Requirements(Fields):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(Fields):
    host_port: int = 0
    container_port: int = 0
    protocol: str = "TCP"
    ip: str = field(default="", name="hostIP")


class Container(Fields):
    name: str
    image: str = ""
    resources: Requirements | None = None
    restart_policy: str | None = None
    ports: list[Port] | None = None


class Expression(Fields):
    operator: str
    key: str = ""
    scope_name: str = ""  # a quota's word for the key
    values: list[str] | None = None


class Expressions(Fields):
    match_expressions: list[Expression] | None = None


class NodeTerm(Expressions):
    match_fields: list[Expression] | None = None


class NodeSelector(Fields):
    node_selector_terms: list[NodeTerm] | None = None


class NodePreference(Fields):
    weight: int = 0
    preference: NodeTerm = field(default_factory=NodeTerm)


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Fields):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: list[NodePreference] | None = field(default=None, name=_PREFERRED)


class LabelSelector(Expressions):
    match_labels: dict[str, str] | None = None


class PodTerm(Fields):
    """In a pod, the API server has merged matchLabelKeys into the selector."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None


class PodPreference(Fields):
    weight: int = 0
    pod_affinity_term: PodTerm = field(default_factory=PodTerm)


class PodAffinity(Fields):
    required: list[PodTerm] | None = field(default=None, name=_REQUIRED)
    preferred: list[PodPreference] | None = field(default=None, name=_PREFERRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Spread(Fields):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class EmptyDir(Fields):
    medium: str = ""


class ClaimName(Fields):
    claim_name: str = ""


class VolumeSource(Fields):
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimName | None = None
    ephemeral: Fields | None = None
    host_path: Fields | None = None


class Volume(VolumeSource):
    name: str = ""


class Toleration(Fields):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class SchedulingSpec(Fields):
    """The part of a pod's spec that the scheduler reads."""

    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    topology_spread_constraints: list[Spread] | None = None
    volumes: Sequence[VolumeSource] | None = None
    host_network: bool | None = None
    resource_claims: list[Fields] | None = None
    scheduler_name: str = ""
    priority: int | None = None


class PodSpec(SchedulingSpec):
    volumes: Sequence[Volume] | None = None
    priority_class_name: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None


class Terminated(Fields):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Waiting(Fields):
    reason: str = ""
    message: str = ""


class State(Fields):
    terminated: Terminated | None = None
    waiting: Waiting | None = None


class ContainerStatus(Fields):
    name: str
    restart_count: int = 0
    state: State | None = None
    last_state: State | None = None
    resources: Requirements | None = None  # what it really has, which lags behind a resize


class Condition(Fields):
    type: str = ""
    status: str = ""


def node_is_ready(conditions: list[Condition] | None) -> bool:
    return all(each.status == "True" for each in conditions or () if each.type == "Ready")


class PodCondition(Condition):
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class PodStatus(Fields):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    conditions: list[PodCondition] | None = None
    container_statuses: list[ContainerStatus] | None = None
    init_container_statuses: list[ContainerStatus] | None = None


class Manager(Fields):
    """An entry of managedFields."""

    manager: str = ""
    subresource: str = ""
    time: datetime | None = None
    fields_v1: Raw = Raw(b"{}")


class PodMetadata(Metadata):
    generation: int = 0
    deletion_timestamp: datetime | None = None
    managed_fields: Raw = Raw(b"[]")  # a list of Manager, which few pods need decoded


class Pod(Object):
    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class Template(Object):
    spec: PodSpec = field(default_factory=PodSpec)


class JobSpec(Fields):
    template: Template | None = None


class JobTemplate(Object):
    spec: JobSpec | None = None


class RollingUpdate(Fields):
    max_surge: int | str | None = None
    max_unavailable: int | str | None = None


class Strategy(Fields):
    type: str = ""
    rolling_update: RollingUpdate | None = None


class Reference(Fields):
    kind: str = ""
    name: str = ""
    api_version: str = ""


class ControllerSpec(Fields):
    replicas: int | None = None
    template: Template | None = None
    job_template: JobTemplate | None = None
    strategy: Strategy | None = None
    update_strategy: Strategy | None = None
    workload_ref: Reference | None = None


class Controller(Object):
    """Any object that makes pods from a template."""

    spec: ControllerSpec = field(default_factory=ControllerSpec)


class LimitRangeItem(Fields):
    type: str
    min: Quantities | None = None
    max: Quantities | None = None
    default: Quantities | None = None
    default_request: Quantities | None = None
    max_limit_request_ratio: Quantities | None = None


class LimitRangeSpec(Fields):
    limits: list[LimitRangeItem] | None = None


class LimitRange(Object):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class QuotaSpec(Fields):
    hard: Quantities | None = None
    scopes: list[str] | None = None
    scope_selector: Expressions | None = None


class QuotaStatus(Fields):
    used: Quantities | None = None


class Quota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class EventSource(Fields):
    host: str = ""


class Event(Object):
    involved_object: Metadata = field(default_factory=Metadata)
    source: EventSource = field(default_factory=EventSource)
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None


class Taint(Fields):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Fields):
    taints: list[Taint] | None = None
    unschedulable: bool = False


class NodeStatus(Fields):
    conditions: list[Condition] | None = None
    allocatable: Quantities | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)
