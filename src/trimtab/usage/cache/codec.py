"""Profiles and History as bytes."""

from functools import cache
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from trimtab.base.series import Array
from trimtab.base.times import Span
from trimtab.k8s.ownership import Link
from trimtab.k8s.workloads import Incident, Kill
from trimtab.usage.profile import Histograms, Load, MemoryDetail, Peaks, Profile, Throttling
from trimtab.usage.profiling.history import Sighting
from trimtab.usage.profiling.sample_counts import SampleCounts, SeriesName, StateCount
from trimtab.usage.samples import ContainerKey

_ALIGNMENT = 8
_HEADER_SIZE_BYTES = 8
_ARRAY_BYTES = 150  # of an empty one

_Columns = TypeVar("_Columns", Load, Peaks, Histograms, Throttling)


class Index(msgspec.Struct, array_like=True):
    """A namespace's History without its Profiles, whose checksums it holds instead."""

    span: Span
    profiles: list[tuple[ContainerKey, int]]
    kills: tuple[Kill, ...]
    incidents: tuple[Incident, ...]
    memory_details: list[tuple[ContainerKey, MemoryDetail]]
    links_of_troubled: frozenset[Link]
    window: Span | None
    pods: dict[str, Sighting]
    links: msgspec.Raw  # slow to decode, and needed only to add to the History
    counts_checksum: int
    state_count: StateCount | None


class _Counts(NamedTuple):
    """SampleCounts, with their cells as runs of consecutive hours."""

    series: list[SeriesName]
    starts: bytes  # where in `counts` each run begins
    first_cells: bytes
    count_type: str
    counts: bytes


class _Header(NamedTuple):
    one_pod: bool  # so that `busiest` is `pooled`
    revisions: list[str]
    columns: list[tuple[str, int]]  # type and length


_INDEX = msgspec.msgpack.Decoder(Index)
_LINKS = msgspec.msgpack.Decoder(frozenset[Link])
_COUNTS = msgspec.msgpack.Decoder(_Counts)
_HEADER = msgspec.msgpack.Decoder(_Header)


def encode_index(index: Index) -> bytes:
    return msgspec.msgpack.encode(index)


def decode_index(data: bytes) -> Index:
    return _INDEX.decode(data)


def encode_links(links: frozenset[Link]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(links))


def decode_links(index: Index) -> frozenset[Link]:
    return _LINKS.decode(index.links)


def encode_counts(samples: SampleCounts) -> bytes:
    starts = np.flatnonzero(np.diff(samples.cells, prepend=-2) != 1).astype(np.int64)
    counts = samples.counts.astype(np.min_scalar_type(samples.counts.max(initial=0)))
    runs = starts.tobytes(), samples.cells[starts].tobytes()
    return msgspec.msgpack.encode(
        _Counts(list(samples.series), *runs, counts.dtype.str, counts.tobytes())
    )


def decode_counts(data: bytes) -> SampleCounts:
    stored = _COUNTS.decode(data)
    counts = np.frombuffer(stored.counts, stored.count_type).astype(np.int64)
    starts, firsts = (np.frombuffer(each, np.int64) for each in (stored.starts, stored.first_cells))
    cells = np.repeat(firsts - starts, np.diff(starts, append=len(counts))) + np.arange(len(counts))
    return SampleCounts(stored.series, cells, counts)


def _columns(profile: Profile, *, one_pod: bool) -> list[Array]:
    columns: list[Array] = [profile.duplicated, *profile.load, *profile.pooled]
    columns += [*profile.startup, *profile.throttling]
    if not one_pod:
        columns += profile.busiest
    for peaks in profile.memory.values():
        columns += peaks
    return columns


def bytes_in_memory(profile: Profile) -> int:
    columns = _columns(profile, one_pod=profile.busiest is profile.pooled)
    return sum(column.nbytes + _ARRAY_BYTES for column in columns)


def encode_profile(profile: Profile) -> bytes:
    one_pod = all(map(np.array_equal, profile.pooled, profile.busiest))
    columns = _columns(profile, one_pod=one_pod)
    shapes = [(column.dtype.str, len(column)) for column in columns]
    header = msgspec.msgpack.encode(_Header(one_pod, list(profile.memory), shapes))
    parts: list[bytes | memoryview] = [len(header).to_bytes(_HEADER_SIZE_BYTES)]
    for part in (memoryview(header), *(np.ascontiguousarray(column).data for column in columns)):
        parts += (part, bytes(-part.nbytes % _ALIGNMENT))
    return b"".join(parts)


def decode_profile(data: bytes) -> Profile:
    at = _HEADER_SIZE_BYTES + int.from_bytes(data[:_HEADER_SIZE_BYTES])
    header = _HEADER.decode(data[_HEADER_SIZE_BYTES:at])
    columns = []
    for name, length in header.columns:
        kind = _type_named(name)
        at += -at % _ALIGNMENT
        columns.append(np.ndarray(length, kind, data, at))
        at += length * kind.itemsize
    rest = iter(columns)

    def take(kind: type[_Columns]) -> _Columns:
        return kind(*islice(rest, len(kind._fields)))

    duplicated, load, pooled, startup = next(rest), take(Load), take(Histograms), take(Histograms)
    throttling = take(Throttling)
    busiest = pooled if header.one_pod else take(Histograms)
    memory = {name: take(Peaks) for name in header.revisions}
    return Profile(pooled, busiest, load, memory, duplicated, startup, throttling)


@cache
def _type_named(name: str) -> np.dtype[Any]:
    return np.dtype(name)
