"""The fields that decide where a pod may run, and whether it may be evicted."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import field

from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.schema import Fields


class PodSpec(api.SchedulingSpec):
    """Its volumes have no names, which differ between replicas that are otherwise equal."""

    containers: list[api.Container] = field(default_factory=list)
    init_containers: list[api.Container] = field(default_factory=list)
    volumes: Sequence[api.VolumeSource] = ()
    scheduler_name: str = "default-scheduler"
    termination_grace_period_seconds: int = 30


class Metadata(api.Metadata):
    generation: int = 0
    deletion_timestamp: datetime | None = None


class PodStatus(Fields):
    qos_class: str = ""
    start_time: datetime | None = None
    conditions: list[api.Condition] = field(default_factory=list)


class Pod(Fields):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)

    def is_ready(self) -> bool:
        return not self.metadata.deletion_timestamp and any(
            each.type == "Ready" and each.status == "True" for each in self.status.conditions
        )


class ControllerSpec(Fields):
    replicas: int = 1
    selector: api.LabelSelector | None = None
    template: api.Template = field(default_factory=api.Template)


class ControllerStatus(Fields):
    update_revision: str = ""


class Controller(api.Object):
    spec: ControllerSpec = field(default_factory=ControllerSpec)
    status: ControllerStatus = field(default_factory=ControllerStatus)


class ServiceSpec(Fields):
    selector: dict[str, str] | None = None


class Service(api.Object):
    spec: ServiceSpec = field(default_factory=ServiceSpec)


class ClaimSpec(Fields):
    volume_name: str = ""
    storage_class_name: str | None = None


class Claim(api.Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class VolumeAffinity(Fields):
    required: api.NodeSelector | None = None


class PersistentVolumeSpec(Fields):
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)


class PersistentVolume(api.Object):
    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
