"""Completes the runtimes of a workload's containers from its ConfigMaps and annotations."""

import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Literal, NamedTuple

from msgspec import structs

from trimtab.base.errors import InputError
from trimtab.k8s.runtimes.detection import detect
from trimtab.k8s.runtimes.model import Runtime, RuntimeClues, RuntimeName
from trimtab.k8s.runtimes.table import RUNTIMES
from trimtab.k8s.runtimes.variables import ConfigMaps
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import ANNOTATION_PREFIX, Container, Labels, Workload

_ANNOTATIONS = ("runtime", "heap")  # each may be followed by a dot and a container's name
_NAMES: Mapping[str, RuntimeName | Literal["none"]] = {
    **{name: name for name in RUNTIMES},
    "java": "jvm",
    "golang": "go",
    "nodejs": "node",
    "node.js": "node",
    "none": "none",
}
_HEAP = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(%|Mi|Gi|M|G)")
_UNITS = {"Mi": 2**20, "Gi": 2**30, "M": 10**6, "G": 10**9}


class _Heap(NamedTuple):
    kind: Literal["fixed", "share", "default"]
    size: int | None = None
    share: float | None = None


def check_runtime_annotation(key: str, text: str) -> None:
    """Raises an InputError if a runtime or heap annotation is misspelt or has a bad value."""
    name = key.removeprefix(ANNOTATION_PREFIX).partition(".")[0]
    if name == "runtime":
        _parse_name(text)
    elif name == "heap":
        _parse_heap(text)
    elif meant := get_close_matches(name.lower(), _ANNOTATIONS, 1, 0.8):
        raise InputError(f"did you mean {ANNOTATION_PREFIX}{meant[0]}?")


def with_runtimes(namespace: Namespace, config_maps: ConfigMaps) -> Namespace:
    """Returns the namespace with the final runtime on each container of its workloads' specs."""
    workloads = tuple(_with_runtimes(each, config_maps) for each in namespace.workloads)
    if read := tuple(sorted(config_maps)):
        workloads = tuple(structs.replace(each, config_maps_read=read) for each in workloads)
    return structs.replace(namespace, workloads=workloads)


def is_unmanaged(annotations: Labels, container: Container) -> bool:
    """Whether an annotation says that the container has no runtime, whatever its metrics show."""
    return _annotated_name(annotations, container) == "none"


def overridden(runtime: Runtime, container: Container, annotations: Labels) -> Runtime:
    """Gives the runtime the annotated heap, unless the spec states the heap itself."""
    text = _annotation("heap", annotations, container)
    if text and runtime.heap in ("unknown", "default"):
        with suppress(InputError):  # sizing reports a bad value
            kind, size, share = _parse_heap(text)
            return structs.replace(
                runtime, heap=kind, size=size, share=share, cause=None, reason=""
            )
    return runtime


def _with_runtimes(workload: Workload, config_maps: ConfigMaps) -> Workload:
    spec, admitted = workload.spec, _admitted_runtimes(workload)
    if not (workload.annotations or config_maps or admitted):
        return workload
    containers = tuple(
        structs.replace(
            each, runtime=_runtime(each, admitted.get(each.name), workload.annotations, config_maps)
        )
        for each in spec.containers
    )
    if containers == spec.containers:
        return workload
    return structs.replace(workload, spec=structs.replace(spec, containers=containers))


def _admitted_runtimes(workload: Workload) -> dict[str, RuntimeClues]:
    """Returns the clues of the newest pod's containers that show a runtime, by name."""
    newest = max(workload.pods, key=lambda pod: (pod.active, pod.created), default=None)
    containers = newest.spec.containers if newest else ()
    return {each.name: each.clues for each in containers if each.runtime and each.clues}


def _runtime(
    container: Container, in_pod: RuntimeClues | None, annotations: Labels, config_maps: ConfigMaps
) -> Runtime | None:
    """Decides from the template, or from the pod where a webhook may have added a variable."""
    name = _annotated_name(annotations, container)
    if name == "none":
        return None
    runtime = container.runtime
    if name or (container.clues and config_maps):
        runtime = detect(container.clues or RuntimeClues(), config_maps, name)
    if in_pod and in_pod != container.clues and (not runtime or runtime.heap == "default"):
        runtime = detect(in_pod, config_maps, name) or runtime
        if runtime and runtime.flag:
            flag = structs.replace(runtime.flag, rewritable=False)
            runtime = structs.replace(runtime, flag=flag)
    return runtime and overridden(runtime, container, annotations)


def _annotation(name: str, annotations: Labels, container: Container) -> str:
    key, is_own = ANNOTATION_PREFIX + name, container.role == "main" and not container.injected
    return annotations.get(f"{key}.{container.name}", annotations.get(key, "") if is_own else "")


def _annotated_name(
    annotations: Labels, container: Container
) -> RuntimeName | Literal["none"] | None:
    return _NAMES.get(_annotation("runtime", annotations, container).strip().lower())


def _parse_name(text: str) -> str:
    if name := _NAMES.get(text.strip().lower()):
        return name
    raise InputError(f"{text[:80]!r} is not a runtime; choose from {', '.join(RUNTIMES)} and none")


def _parse_heap(text: str) -> _Heap:
    if text.strip().lower() == "default":
        return _Heap("default")
    if (match := _HEAP.fullmatch(text.strip())) and (number := float(match[1])):
        if match[2] != "%":
            return _Heap("fixed", size=int(number * _UNITS[match[2]]))
        if number <= 100:
            return _Heap("share", share=number / 100)
    raise InputError(
        f"{text[:80]!r} is not a heap; give a size such as 900Mi or 2Gi, a share of the memory "
        "limit such as 75%, or default"
    )
