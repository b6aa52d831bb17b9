"""Notices usage that a metrics backend should have given and did not, so that a scan says so."""

from collections.abc import Iterable, Sequence

from trimtab.base.notes import Note, some_of
from trimtab.base.times import Span
from trimtab.k8s.workloads import Workload
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History
from trimtab.usage.samples import LOOKBACK, ContainerKey

_SLOTS_FOR_A_RATE = 4  # a container with memory in so many slots was scraped often enough


class UsageGaps:
    """Collects, over a scan's namespaces, the containers that have no CPU usage."""

    def __init__(self) -> None:
        self._only_memory: list[str] = []
        self._lacks_cpu = False  # in a container that has memory, or has run for a while

    def add(self, workloads: Iterable[Workload], history: History, window: Span) -> None:
        for workload in workloads:
            settled = (p for p in workload.pods if p.running_since < window.end - LOOKBACK)
            running = {name for pod in settled for name in pod.running}
            for container in workload.spec.containers:
                key = ContainerKey(workload.key, container.name)
                profile = history.profiles.get(key, Profile())
                if len(profile.pooled.hours) or len(profile.startup.hours):
                    continue
                slots = max((len(each.slots) for each in profile.memory.values()), default=0)
                self._lacks_cpu |= bool(slots) or container.name in running
                # Each run of a short Job or init container may be scraped only once.
                if slots >= _SLOTS_FOR_A_RATE and not workload.batch and container.role != "init":
                    self._only_memory.append(f"{workload.namespace}/{workload.name}")

    def note(self, problems: Sequence[str]) -> Note | None:
        """Returns a note on the gaps, if any. `problems` are those with the backend's series."""
        sentences = list(problems) if self._lacks_cpu else []
        if self._only_memory:
            names = some_of(sorted(set(self._only_memory)))
            sentences.append(f"The store has memory but no CPU usage for {names}.")
        if not sentences:
            return None
        advice = "Keep both metrics in the store, or name them with --metric-scheme."
        return Note(
            "missing-usage", " ".join([*sentences, *([advice] if self._only_memory else [])])
        )
