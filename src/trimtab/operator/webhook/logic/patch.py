"""The JSON patch that gives a new pod its sizes, and notes the original ones on it."""

import msgspec

from trimtab.base.resources import RESOURCES, SIDES, Resources, as_quantity
from trimtab.features.apply.logic.desired import resized
from trimtab.features.apply.model.status import Document
from trimtab.k8s.crds.automation import AUTOMATION_VERSION, SIZED_ANNOTATION, Sized, SizedContainer
from trimtab.operator.webhook.logic.sizes import Choice, IncomingSpec

_ANNOTATIONS = "/metadata/annotations"
_NOTE = f"{_ANNOTATIONS}/{SIZED_ANNOTATION.replace('/', '~1')}"


def patch_for(pod: IncomingSpec, choice: Choice) -> list[Document]:
    """Empty if the pod already is as chosen."""
    after, now = resized(pod.spec, choice.sizes), pod.sized or pod.spec
    first_main = sum(each.role != "main" for each in now.containers)
    patch = []
    for index, (own, present, new) in enumerate(
        zip(pod.spec.containers, now.containers, after.containers, strict=True)
    ):
        if new != present:
            place = f"containers/{index - first_main}"
            place = place if own.role == "main" else f"initContainers/{index}"
            written = _written(pod.written[own.name], own.resources, new.resources)
            patch.append({"op": "add", "path": f"/spec/{place}/resources", "value": written})
    return [*patch, _note(pod, choice)] if patch else []


def _written(original: Document, old: Resources, new: Resources) -> Document:
    """Other resources, claims, and the spelling of figures that stay are kept."""
    written = dict(original)
    for side in SIDES:
        for resource in RESOURCES:
            if (amount := new[side][resource]) != old[side][resource]:
                written[side] = {k: v for k, v in written.get(side, {}).items() if k != resource}
                if amount is not None:
                    written[side][resource] = as_quantity(resource, amount)
    return written


def _note(pod: IncomingSpec, choice: Choice) -> Document:
    if not choice.sizes:
        return {"op": "remove", "path": _NOTE}
    containers = {
        name: SizedContainer(pod.written[name], choice.startup_cpu.get(name))
        for name in choice.sizes
    }
    text = msgspec.json.encode(Sized(AUTOMATION_VERSION, containers)).decode()
    if pod.has_annotations:
        return {"op": "add", "path": _NOTE, "value": text}
    return {"op": "add", "path": _ANNOTATIONS, "value": {SIZED_ANNOTATION: text}}
