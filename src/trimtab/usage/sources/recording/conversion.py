"""Converts live readings to the rows of a recording, and those rows to usage and owner links."""

from collections.abc import Iterable, Iterator

import numpy as np

from trimtab.base.series import Ints, Rates, Readings, select
from trimtab.base.times import SECOND
from trimtab.k8s.attribution import OwnerLink, job_group
from trimtab.k8s.pod_groups import PodTraits
from trimtab.usage.live.model import PodSample
from trimtab.usage.samples import LONGEST_SCRAPE, LOOKAHEAD, PodUsage
from trimtab.usage.sources.recording.model import (
    CONTAINERS,
    UNKNOWN,
    OwnerRow,
    RecordedSample,
    SeriesKey,
)

# A kubelet's times are whole seconds, too coarse to divide by a shorter interval than this.
_SHORTEST_COUNTED = 20 * SECOND
# Without a counter, a rate stands for the time since the one before, if that is no longer than a
# slow metrics-server and a slow poll explain. Otherwise it stands only for its own window.
_LONGEST_COVERED, _OWN_WINDOW = 150 * SECOND, 10 * SECOND
_MOST = 2**62


def samples_of(pod: PodSample) -> Iterator[tuple[SeriesKey, RecordedSample]]:
    """Yields a row for each of the pod's containers that has a reading."""

    def whole(amount: float | None, scale: float = 1) -> int:
        if amount is None or not 0 <= amount * scale < _MOST:
            return UNKNOWN
        return round(amount * scale)

    for container in pod.containers:
        if usage := container.usage:
            cpu = whole(usage.cpu, 1e9), whole(usage.cpu_seconds, 1e6)
            sample = RecordedSample(usage.time, *cpu, whole(usage.memory), whole(container.started))
            yield SeriesKey(pod.namespace, pod.name, container.name), sample


def pod_usage(pod: str, revision: str, samples: Ints) -> PodUsage:
    """Builds a container's usage from its RecordedSample rows, which come oldest first."""
    times, nanocores, counter, memory, started = samples.T
    gaps = np.diff(times, prepend=0)
    growth = np.diff(counter, prepend=0)
    has_counter = counter != UNKNOWN
    same_run = (np.diff(started, prepend=0) == 0) & (growth >= 0) & np.roll(has_counter, 1)
    continues = has_counter & same_run & (gaps <= LONGEST_SCRAPE)
    has_rate = nanocores != UNKNOWN
    counted = continues & ((gaps >= _SHORTEST_COUNTED) | ~has_rate)
    rates = Rates(
        times,
        np.where(counted, growth / 1000 / gaps, nanocores / 1e9),
        np.where(continues | (gaps <= _LONGEST_COVERED), gaps, np.minimum(gaps, _OWN_WINDOW)),
    )
    ages = times - started
    first = (started != UNKNOWN) & has_counter & ~continues & (ages <= LOOKAHEAD)
    first_rates = Rates(times, counter / 1000 / np.maximum(ages, 1), ages)
    return PodUsage(
        pod,
        select(rates, continues | (has_rate & ~has_counter)),
        select(Readings(times, memory.astype(np.float64)), memory != UNKNOWN),
        revision,
        starts=tuple(np.unique(started[(started != UNKNOWN) & (ages <= LOOKAHEAD)]).tolist()),
        first_rates=select(first_rates, first & (ages >= SECOND)),
    )


def links_of(records: Iterable[OwnerRow], job_label: str | None) -> frozenset[OwnerLink]:
    """Returns the owner links. `job_label` groups bare pods, and Jobs without a CronJob."""

    def links(record: OwnerRow) -> Iterator[OwnerLink]:
        value = record.labels.get(job_label or "")
        parent = record.parent
        if job_label and value and record.child.kind == "Pod":
            containers = record.labels.get(CONTAINERS, "").split()
            traits = PodTraits.of(job_label, record.labels, containers)
            yield OwnerLink(record.child, traits.as_parent())
        elif job_label and value and parent.kind != "CronJob":
            parent = job_group(job_label, value)
        yield OwnerLink(record.child, parent)

    return frozenset(link for record in records for link in links(record))
