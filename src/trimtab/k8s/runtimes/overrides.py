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
    return structs.replace(namespace, workloads=workloads)


def _with_runtimes(workload: Workload, config_maps: ConfigMaps) -> Workload:
    spec = workload.spec
    if not (workload.annotations or config_maps):
        return workload
    containers = tuple(
        structs.replace(each, runtime=_runtime(each, workload.annotations, config_maps))
        for each in spec.containers
    )
    if containers == spec.containers:
        return workload
    return structs.replace(workload, spec=structs.replace(spec, containers=containers))


def _runtime(container: Container, annotations: Labels, config_maps: ConfigMaps) -> Runtime | None:
    """Applies the annotations. Sizing reports one with a bad value, so here it has no effect."""

    def annotation(name: str) -> str:
        key, is_own = ANNOTATION_PREFIX + name, container.role == "main" and not container.injected
        general = annotations.get(key, "") if is_own else ""
        return annotations.get(f"{key}.{container.name}", general)

    name = _NAMES.get(annotation("runtime").strip().lower())
    if name == "none":
        return None
    runtime = container.runtime
    if name or (container.clues and config_maps):
        runtime = detect(container.clues or RuntimeClues(), config_maps, name)
    if runtime and runtime.heap in ("unknown", "default") and (text := annotation("heap")):
        with suppress(InputError):
            kind, size, share = _parse_heap(text)
            return structs.replace(
                runtime, heap=kind, size=size, share=share, cause=None, reason=""
            )
    return runtime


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
