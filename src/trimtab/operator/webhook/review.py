"""Reads an AdmissionReview, and writes its answer, which always allows the pod."""

from collections.abc import Sequence

import msgspec
from msgspec import field

from trimtab.features.apply.model.status import Document
from trimtab.k8s.crds.automation import SIZED_ANNOTATION, Sized
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.operator.webhook.logic.sizes import IncomingSpec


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


def read_request(body: bytes) -> Request:
    return msgspec.json.decode(body, type=_Review).request


def read_pod(request: Request) -> tuple[api.Metadata, IncomingSpec]:
    """Reads the new pod. If the webhook has seen it before, its original sizes are restored."""
    item = msgspec.json.decode(request.object, type=api.Pod)
    containers, annotations = item.spec.all_containers, item.metadata.annotations or {}
    spec, written = convert.pod_spec(item.spec), {e.name: e.resources or {} for e in containers}
    resizable = not spec.runs_to_completion and item.spec.os != {"name": "windows"}
    rigid = {
        each.name
        for each, model in zip(containers, spec.containers, strict=True)
        if not resizable or model.role == "init" or "cpu" in each.restarts_for
    }
    if SIZED_ANNOTATION not in annotations:
        return item.metadata, IncomingSpec(spec, written, None, rigid, bool(annotations))
    noted = msgspec.json.decode(annotations[SIZED_ANNOTATION], type=Sized).containers
    written |= {name: each.original for name, each in noted.items()}
    for each in containers:
        each.resources = written[each.name]
    return item.metadata, IncomingSpec(convert.pod_spec(item.spec), written, spec, rigid, True)


def answer(uid: str, patch: Sequence[Document]) -> bytes:
    response: Document = {"uid": uid, "allowed": True}
    if patch:  # as bytes, it is written in base64
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)
