"""The remote-read decoder reads good frames exactly, and survives fuzzing.

Frames are built here, since no real server sends damaged ones; tests/usage/history reads real ones.
NUMBA_BOUNDSCHECK=1, with an empty NUMBA_CACHE_DIR, also catches any stray read or write.
"""

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.fleet.blocks import STALE, uvarint
from benchmarks.fleet.chunks import _xor_chunk
from trimtab.usage.sources.prometheus import series
from trimtab.usage.sources.prometheus.chunks import MAX_FRAME_BYTES, MAX_LABEL_BYTES, FrameReader
from trimtab.usage.sources.prometheus.series import BadReplyError, UnsupportedError, whole_series

LABELS = {"__name__": "memory", "pod": "wéb-0"}
FIRST = 1_700_000_000_000


def field(number, value):
    if isinstance(value, int):
        return uvarint(number << 3) + uvarint(value)
    return uvarint(number << 3 | 2) + uvarint(len(value)) + value


def bits(times, values):
    return _xor_chunk(np.array(times), np.array(values, np.float64).view(np.int64)).tobytes()


def chunk(times, values=None, *, data=None, encoding=1):
    data = bits(times, values) if data is None else data
    return field(1, int(times[0])) + field(2, int(times[-1])) + field(3, encoding) + field(4, data)


def message(*chunks, labels=LABELS):
    named = (field(1, field(1, k.encode()) + field(2, v.encode())) for k, v in labels.items())
    return field(1, b"".join(named) + b"".join(field(2, each) for each in chunks))


def framed(body):
    return uvarint(len(body)) + google_crc32c.value(body).to_bytes(4) + body


def read(reply, step=None):
    reader, step = FrameReader(), step or max(1, len(reply))
    pieces = [p for at in range(0, len(reply), step) for p in reader.feed(reply[at : at + step])]
    reader.finish()
    return [(labels, t.tolist(), v.tolist()) for labels, (t, v) in whole_series(pieces)]


@st.composite
def samples(draw):
    """Runs of one gap and value, with gaps that change by each width that the encoding has."""
    gap = st.sampled_from([1, 8193, 8194, 15_000, 65_537, 65_538, 524_289, 524_290, 2**33])
    value = st.one_of(st.floats(), st.integers(0, 2**40).map(float), st.just(STALE[0]))
    run = st.tuples(gap | st.integers(1, 10**6), value, st.sampled_from([1, 1, 1, 2, 9, 10, 30]))
    gaps, values, repeats = zip(*draw(st.lists(run, min_size=1, max_size=12)), strict=True)
    return FIRST + np.repeat(gaps, repeats).cumsum(), np.repeat(values, repeats)


def expected(times, values):
    finite = np.isfinite(values)
    return [(LABELS, times[finite].tolist(), values[finite].tolist())]


@given(samples(), st.integers(1, 50), st.integers(1, 300), st.booleans())
def test_samples_come_back_however_they_are_chunked_framed_and_delivered(pair, size, step, one):
    times, values = pair
    chunks = [chunk(times[a : a + size], values[a : a + size]) for a in range(0, len(times), size)]
    bodies = [message(*chunks)] if one else map(message, chunks)
    assert read(b"".join(map(framed, bodies)), step) == expected(times, values)


def test_overlapping_chunks_give_each_instant_once():
    reply = framed(message(chunk([20, 30], [2, 3]), chunk([10, 20], [1, 2])))
    assert read(reply) == [(LABELS, [10, 20, 30], [1, 2, 3])]


@given(samples(), st.data())
def test_a_changed_or_cut_reply_is_refused(pair, data):
    reply = framed(message(chunk(*pair)))
    at = data.draw(st.integers(0, len(reply) - 1))
    changed = reply[:at] + bytes([reply[at] ^ data.draw(st.integers(1, 255))]) + reply[at + 1 :]
    for damaged in (changed, reply[: max(1, at)], reply + b"exceeded sample limit\n"):
        with pytest.raises(BadReplyError, match=r"damaged.*--read-method query"):
            read(damaged)


@given(samples(), st.data())
def test_a_cut_chunk_in_a_sound_frame_is_refused(pair, data):
    whole = bits(*pair)
    cut = whole[: data.draw(st.integers(0, len(whole) - 1))]
    with pytest.raises(BadReplyError, match=r"chunk|number"):
        read(framed(message(chunk(pair[0], data=cut))))


def assert_refused_or_sound(body):
    try:
        found = read(framed(body))
    except (BadReplyError, UnsupportedError):
        return
    for _, times, values in found:
        assert times == sorted(set(times))
        assert np.isfinite(values).all()


EDITS = st.lists(st.tuples(st.integers(0), st.integers(0, 2), st.binary(max_size=3)), min_size=1)


@settings(max_examples=400)
@given(samples(), EDITS, st.booleans())
def test_nonsense_under_a_right_checksum_never_crashes(pair, edits, only_in_the_chunk):
    data = bytearray(bits(*pair) if only_in_the_chunk else message(chunk(*pair)))
    for at, removed, added in edits:
        at %= len(data) + 1
        data[at : at + removed] = added
    data = bytes(data)
    assert_refused_or_sound(message(chunk([0, 2**62], data=data)) if only_in_the_chunk else data)


@given(st.binary(max_size=200), st.integers(0, 800))
def test_random_bytes_never_crash(data, count):
    assert_refused_or_sound(data)
    assert_refused_or_sound(message(chunk([0, 2**62], data=count.to_bytes(2) + data)))


@pytest.mark.parametrize("encoding", [0, 2, 3, 4, 255])
def test_an_unknown_encoding_is_refused_before_anything_is_used(encoding):
    reply = framed(message(chunk([10], [1]), chunk([20], [2], encoding=encoding)))
    with pytest.raises(UnsupportedError, match="encoding"):
        FrameReader().feed(reply)


@pytest.mark.parametrize("size", [MAX_FRAME_BYTES + 1, 2**32, 2**63])
def test_an_oversized_frame_is_refused_from_its_header(size):
    with pytest.raises(BadReplyError, match="claims over"):
        FrameReader().feed(uvarint(size))


def test_a_frame_that_would_swell_or_strays_from_its_times_is_refused():
    times = np.arange(1, 2**16)
    bodies = {
        "too many samples": message(*[chunk(times, np.zeros(len(times)))] * 130),
        "labels are too long": message(labels={"pod": "x" * MAX_LABEL_BYTES}),
        "more samples than it can hold": message(chunk([1], data=b"\xff\xff\x02" + bytes(20))),
        "outside its time range": message(chunk([10, 20], data=bits([10, 21], [1, 2]))),
    }
    for problem, body in bodies.items():
        with pytest.raises(BadReplyError, match=problem):
            read(framed(body))


def test_series_keep_their_own_labels_when_only_the_first_differs():
    sets = [LABELS, {**LABELS, "__name__": "cpu"}, {"Zone": "a", "pod": "wéb-0"}, {"pod": ""}, {}]
    reply = b"".join(framed(message(chunk([10], [1]), labels=each)) for each in sets)
    assert [labels for labels, _, _ in read(reply)] == sets


def test_series_decoded_ahead_come_in_order_whatever_their_batch_and_read_method(monkeypatch):
    monkeypatch.setattr(series, "_BATCH_BYTES", 150)
    reply = b"".join(framed(message(chunk([10, 20], [n, n]))) for n in range(9))
    pieces = FrameReader().feed(reply)
    pieces[4] = pieces[4]._replace(chunks=None)
    found = [each.readings.values.tolist() for each in series.decoded_ahead(pieces)]
    assert found == [[n, n] for n in range(9)]
