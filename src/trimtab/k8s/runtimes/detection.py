"""Decides a container's runtime and heap setting from the clues in its spec."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from trimtab.k8s.runtimes import words
from trimtab.k8s.runtimes.heap import heap_at
from trimtab.k8s.runtimes.model import HeapFlag, Runtime, RuntimeClues, RuntimeName
from trimtab.k8s.runtimes.table import NO_CONTAINER_SUPPORT, PAKETO_OFF_HEAP, RUNTIMES
from trimtab.k8s.runtimes.variables import ConfigMaps, Doubt, FlagSearch

_LAUNCHERS = {
    "script": "may be set in the script that starts the container",
    "program": "may be set by the program or script that starts the runtime",
    "image": "may be set by the image's start script",
    "paketo": "is computed by Paketo's start script, which needs room for much besides the heap",
}


def detect(
    clues: RuntimeClues, config_maps: ConfigMaps, name: RuntimeName | None = None
) -> Runtime | None:
    """Returns the runtime that the clues show, or None. A given `name` overrides the guess."""
    search = FlagSearch(clues, config_maps)
    name = name or _likeliest(clues, search)
    if name is None:
        return None
    flags = [each for each in search.flags if each.runtime == name]
    largest = [each for each in flags if each.role == "max"]
    caps = {each.name: each.size or 0 for each in flags if each.role == "off-heap"}
    runtime = Runtime(
        name,
        initial=tuple(each for each in flags if each.role == "initial"),
        off_heap=sum(caps.values()) + (PAKETO_OFF_HEAP if clues.launcher == "paketo" else 0),
        small_share=next((each.share for each in flags if each.role == "small-max"), None),
    )
    for doubt in _doubts(clues, search, name, flags):
        if doubt.runtime in (name, None) and not (doubt.weak and largest):
            size = max((each.size or 0 for each in (*largest, *runtime.initial)), default=0)
            return structs.replace(
                runtime, heap="unknown", size=size or None, cause=doubt.cause, reason=doubt.reason
            )
    return _with_heap(runtime, largest, [each for each in flags if each.role == "ram"])


def _likeliest(clues: RuntimeClues, search: FlagSearch) -> RuntimeName | None:
    stated = [each.runtime for each in search.flags]
    image = clues.image if clues.image in stated or not stated else None
    return clues.program or image or next(iter((*stated, *search.present)), None)


def _doubts(
    clues: RuntimeClues, search: FlagSearch, name: RuntimeName, flags: Sequence[HeapFlag]
) -> Iterator[Doubt]:
    """Yields the reasons why the heap is unknown, with the most definite first."""
    largest = [each for each in flags if each.role == "max"]
    # Within one place, a size overrides a share, so the two do not conflict.
    locations = {each.location.variable for each in largest}  # the command line's is empty
    if len(locations) > 1 or len({each.name for each in largest}) < len(largest):
        places = " and ".join(f"{each.token} in {each.location}" for each in largest[:2])
        yield Doubt(name, "set-twice", f"is set in two places: {places}")
    yield from (each for each in search.doubts if not each.weak)
    for flag in flags:
        where = f"{flag.token} in {flag.location}"
        if flag.role == "ram" and any(each.size for each in largest):
            continue
        if flag.name == NO_CONTAINER_SUPPORT:
            yield Doubt(name, "unreadable", f"follows the node's memory, because of {where}")
        elif words.COMPUTED in flag.token and flag.location.field in ("command", "args"):
            yield Doubt(name, "script", f"is computed by a script in {flag.location}")
        elif not (flag.size or flag.share) and flag.role != "off-heap":
            yield Doubt(name, "unreadable", f"depends on {where}, which gives no usable size")
        elif flag in search.ignored and flag.role == "max":
            yield Doubt(name, "unreadable", f"is stated as {where}, where the runtime ignores it")
    rules = RUNTIMES[name]
    # A Go service is a program of its own, so only a script can come before it.
    if clues.launcher and (rules.programs or clues.launcher == "script"):
        # A script's own flags override those in the variables that the runtime reads itself.
        overrides = clues.launcher == "script" and bool(rules.programs)
        weak = not (overrides and any(e.location.variable in rules.variables for e in largest))
        yield Doubt(name, "script", _LAUNCHERS[clues.launcher], weak)
    yield from (each for each in search.doubts if each.weak)


def _with_heap(runtime: Runtime, largest: Sequence[HeapFlag], ram: Sequence[HeapFlag]) -> Runtime:
    if flag := max(largest, key=lambda each: each.size or 0, default=None):
        if flag.size:
            return structs.replace(runtime, heap="fixed", size=flag.size, flag=flag)
        runtime = structs.replace(
            runtime, heap="share", share=flag.share, flag=flag, exact_share=flag.from_limit
        )
    if ram and ram[-1].size and not runtime.exact_share:
        size = int(heap_at(runtime, ram[-1].size) or 0)
        return structs.replace(runtime, heap="fixed", size=size, share=None, flag=None)
    return runtime
