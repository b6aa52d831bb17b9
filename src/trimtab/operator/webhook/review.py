"""An AdmissionReview, and its answer, which always allows the pod."""

from collections.abc import Sequence

import msgspec
from msgspec import field
from msgspec.structs import replace

from trimtab.features.apply.model.status import Document
from trimtab.k8s.crds.automation import SIZED_ANNOTATION, Sized
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import PodSpec
from trimtab.operator.webhook.logic.sizes import NewPod


class _Resource(api.Fields):
    group: str = ""
    resource: str = ""


class Request(api.Fields):
    uid: str
    namespace: str = ""
    operation: str = ""
    resource: _Resource = field(default_factory=_Resource)
    sub_resource: str = ""
    dry_run: bool = False
    object: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def creates_pod(self) -> bool:
        what = (self.operation, self.resource, self.sub_resource)
        return what == ("CREATE", _Resource("", "pods"), "")


class _Review(api.Fields):
    request: Request


class _ResizePolicy(api.Fields):
    resource_name: str = ""
    restart_policy: str = ""


class _Container(api.Fields):
    name: str
    resources: Document | None = None
    resize_policy: list[_ResizePolicy] | None = None


class _Spec(api.Fields):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    os: dict[str, str] | None = None


class _Written(api.Fields):
    spec: _Spec = field(default_factory=_Spec)


def read_request(body: bytes) -> Request:
    return msgspec.json.decode(body, type=_Review).request


def read_pod(request: Request) -> tuple[api.Metadata, NewPod]:
    item = msgspec.json.decode(request.object, type=api.Pod)
    raw = msgspec.json.decode(request.object, type=_Written).spec
    containers = (*(raw.init_containers or ()), *(raw.containers or ()))
    written = {each.name: each.resources or {} for each in containers}
    spec, annotations = convert.pod_spec(item.spec), item.metadata.annotations or {}
    resizable = item.spec.restart_policy == "Always" and raw.os != {"name": "windows"}
    rigid = {
        each.name
        for each, model in zip(containers, spec.containers, strict=True)
        if not resizable or model.role == "init" or _restarts_for_cpu(each)
    }
    if SIZED_ANNOTATION not in annotations:
        return item.metadata, NewPod(spec, written, None, rigid, bool(annotations))
    noted = msgspec.json.decode(annotations[SIZED_ANNOTATION], type=Sized).containers
    written |= {name: each.original for name, each in noted.items()}
    return item.metadata, NewPod(_with(item.spec, written), written, spec, rigid, True)


def _restarts_for_cpu(container: _Container) -> bool:
    return _ResizePolicy("cpu", "RestartContainer") in (container.resize_policy or ())


def _with(spec: api.PodSpec, written: dict[str, Document]) -> PodSpec:
    def restored(containers: list[api.Container] | None) -> list[api.Container]:
        return [
            replace(each, resources=msgspec.convert(written[each.name], api.Requirements))
            for each in containers or ()
        ]

    mains, inits = restored(spec.containers), restored(spec.init_containers)
    return convert.pod_spec(replace(spec, containers=mains, init_containers=inits))


def answer(uid: str, patch: Sequence[Document]) -> bytes:
    response: Document = {"uid": uid, "allowed": True}
    if patch:  # as bytes, it is written in base64
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)
