"""Reads an AdmissionReview, and writes its answer, which always allows the pod and may patch it."""

from collections.abc import Sequence

import msgspec
from msgspec import field

from trimtab.base.resources import RESOURCES, SIDES, Resources, as_quantity
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.model.status import Document
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, SIZED_ANNOTATION, Sized, SizedContainer
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.operator.webhook.logic.sizes import ChosenSizes, IncomingSpec

_ANNOTATIONS = "/metadata/annotations"
_SIZED_PATH = f"{_ANNOTATIONS}/{SIZED_ANNOTATION.replace('/', '~1')}"


class _Resource(api.Fields):
    group: str = ""
    resource: str = ""


class AdmissionRequest(api.Fields):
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
    request: AdmissionRequest


def read_request(body: bytes) -> AdmissionRequest:
    return msgspec.json.decode(body, type=_Review).request


def read_pod(request: AdmissionRequest) -> tuple[api.Metadata, IncomingSpec]:
    """Returns the new pod's metadata and spec, with any earlier sizing by the webhook undone."""
    item = msgspec.json.decode(request.object, type=api.Pod)
    containers, annotations = item.spec.all_containers, item.metadata.annotations or {}
    spec, written = convert.pod_spec(item.spec), {e.name: e.resources or {} for e in containers}
    resizable = not spec.runs_to_completion and item.spec.os != {"name": "windows"}
    fixed_cpu = {
        each.name
        for each, model in zip(containers, spec.containers, strict=True)
        if not resizable or model.role == "init" or "cpu" in each.restarts_for
    }
    if SIZED_ANNOTATION not in annotations:
        return item.metadata, IncomingSpec(spec, written, None, fixed_cpu, bool(annotations))
    annotated = msgspec.json.decode(annotations[SIZED_ANNOTATION], type=Sized).containers
    written |= {name: each.original for name, each in annotated.items()}
    for each in containers:
        each.resources = written[each.name]
    return item.metadata, IncomingSpec(convert.pod_spec(item.spec), written, spec, fixed_cpu, True)


def answer(uid: str, patch: Sequence[Document]) -> bytes:
    response: Document = {"uid": uid, "allowed": True}
    if patch:  # as bytes, it is written in base64
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)


def patch_for(pod: IncomingSpec, choice: ChosenSizes) -> list[Document]:
    """Returns the JSON patch that sizes a pod and annotates its old sizes; [] if none changes."""
    after, now = resized(pod.spec, choice.sizes), pod.sized or pod.spec
    first_main = sum(each.role != "main" for each in now.containers)
    patch = []
    for index, (own, present, new) in enumerate(
        zip(pod.spec.containers, now.containers, after.containers, strict=True)
    ):
        if new != present:
            path = f"containers/{index - first_main}"
            path = path if own.role == "main" else f"initContainers/{index}"
            written = _new_resources(pod.written[own.name], own.resources, new.resources)
            patch.append({"op": "add", "path": f"/spec/{path}/resources", "value": written})
    return [*patch, _annotation_patch(pod, choice)] if patch else []


def _new_resources(original: Document, old: Resources, new: Resources) -> Document:
    """Returns a container's `resources` with the new sizes. All other values stay as written."""
    written = dict(original)
    for side in SIDES:
        for resource in RESOURCES:
            if (amount := new[side][resource]) != old[side][resource]:
                written[side] = {k: v for k, v in written.get(side, {}).items() if k != resource}
                if amount is not None:
                    written[side][resource] = as_quantity(resource, amount)
    return written


def _annotation_patch(pod: IncomingSpec, choice: ChosenSizes) -> Document:
    if not choice.sizes:
        return {"op": "remove", "path": _SIZED_PATH}
    containers = {
        name: SizedContainer(pod.written[name], choice.startup_cpu.get(name))
        for name in choice.sizes
    }
    text = msgspec.json.encode(Sized(AUTOMATION_VERSION, containers)).decode()
    if pod.has_annotations:
        return {"op": "add", "path": _SIZED_PATH, "value": text}
    return {"op": "add", "path": _ANNOTATIONS, "value": {SIZED_ANNOTATION: text}}
