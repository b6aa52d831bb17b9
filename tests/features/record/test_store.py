import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.features.record.shop import KEY, KILL, START, TIES, fill, steady
from tests.support.paths import PROJECT
from trimtab.base.errors import InputError, SourceError
from trimtab.base.times import DAY, HOUR, Span
from trimtab.usage.sources.recording import database
from trimtab.usage.sources.recording.database import RecordingWriter, read_recording

EVER = Span(0, 2 * START)
ROOT = PROJECT
# It says each count only once that much is stored, and packs as the hours pass.
RECORDER = """
import pathlib, sys, time
from tests.features.record.shop import KEY, steady
from trimtab.usage.sources.recording.database import RecordingWriter
writer = RecordingWriter(pathlib.Path(sys.argv[1]))
for count, sample in enumerate(steady(20_000, step=600_000), 1):
    writer.add_samples([(KEY, sample)])
    writer.bounds(retention=10**13)
    writer.tidy(sample.time)
    print(count, flush=True)
    time.sleep(0.002)  # or the other would hardly ever get the lock
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "recording.sqlite"


@pytest.fixture
def writer(path):
    with closing(RecordingWriter(path)) as writer:
        yield writer


def stored(path):
    with read_recording(path) as reader:
        found = (reader.samples(series, EVER) for series in reader.series("shop", EVER))
        return [tuple(row) for samples in found for row in samples.tolist()]


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@given(st.lists(st.tuples(*[st.integers(-1, 2**62)] * 5), min_size=1, max_size=30))
def test_packing_loses_nothing(rows):
    assert np.array_equal(database.unpack(database.pack(np.array(rows))), rows)


def test_a_version_1_file_is_read_and_resumed(tmp_path):
    """Never regenerate the dump: it stands for the files that users have."""
    path, samples = tmp_path / "old.sqlite", steady(130)
    execute(path, (Path(__file__).parent / "version-1.sql").read_text(encoding="utf-8"))
    assert stored(path) == samples[:123]
    with read_recording(path) as reader:
        assert sorted(reader.ties("shop", START)) == sorted(TIES)
        assert reader.oom_kills("shop", EVER) == (KILL,)
    with closing(RecordingWriter(path)) as writer:
        assert writer.bounds().retention == 90 * DAY
        fill(writer, samples)
    assert stored(path) == samples


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ("PRAGMA user_version = 2", "version 2.*upgrade trimtab"),
        ("PRAGMA application_id = 0", "not a recording"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_and_left_alone(path, writer, change, refusal):
    fill(writer, steady(3))
    execute(path, change)
    with pytest.raises(InputError, match=refusal):
        fill(writer, steady(4))
    writer.close()
    before = path.read_bytes()
    for attempt in (RecordingWriter, stored):
        with pytest.raises(InputError, match=refusal):
            attempt(path)
    assert path.read_bytes() == before


def test_damage_is_named_and_nothing_is_deleted(path, writer):
    fill(writer, steady(130))
    writer.close()
    execute(path, "UPDATE chunks SET data = CAST(substr(data, 1, 40) AS BLOB)")
    with pytest.raises(SourceError, match="is damaged"):
        stored(path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(SourceError, match="is damaged"):
        RecordingWriter(path)
    assert path.read_bytes() == b"not a database" * 100


def test_an_unusable_folder_is_named(path):
    path.parent.write_text("")
    with pytest.raises(SourceError, match="--data-dir"):
        RecordingWriter(path)


def test_two_recorders_killed_at_any_moment_store_each_sample_once(path):
    command = [sys.executable, "-c", RECORDER, path]
    recorders = [subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) for _ in range(2)]
    promised = 0
    try:
        for recorder in recorders:
            assert all(recorder.stdout.readline() for _ in range(40))
    finally:
        for recorder in recorders:
            recorder.kill()
            promised = max([promised, *map(int, recorder.communicate()[0].split())])
    found = stored(path)
    assert len(found) >= max(promised, 40)
    assert found == steady(len(found), step=600_000)


def test_a_sample_that_is_packed_already_is_not_new(path, writer):
    fill(writer, steady(300))
    with closing(RecordingWriter(path)) as other:
        assert other.add_samples((KEY, sample) for sample in steady(301)) == 1
    assert stored(path) == steady(301)


def test_a_reader_sees_one_moment_while_hours_are_packed(path, writer):
    fill(writer, steady(100))
    with read_recording(path) as reader:
        [series] = reader.series("shop", EVER)
        fill(writer, steady(300))
        assert len(reader.samples(series, EVER)) == 100


def test_retention_is_remembered_and_in_the_end_empties_every_table(path, writer):
    writer.bounds(retention=2 * HOUR)
    with closing(RecordingWriter(path)) as later:
        assert later.bounds().retention == 2 * HOUR
        fill(later, steady(5 * 120 + 1))
    assert stored(path) == steady(5 * 120 + 1)[3 * 120 :]
    assert not writer.tidy(START + DAY)
    with closing(sqlite3.connect(path)) as database:
        for table in ("series", "recent", "chunks", "owners", "kills"):
            assert database.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,), table


def test_beyond_its_size_the_oldest_hours_go_and_the_file_shrinks(path, writer):
    noise = random.Random(1)
    samples = [each._replace(memory=noise.getrandbits(60)) for each in steady(200 * 120)]
    fill(writer, samples)
    writer.bounds(max_size=2**17)
    assert writer.tidy(samples[-1].time)
    writer.close()
    kept = stored(path)
    assert 20 * 120 < len(kept) < 100 * 120 and kept == samples[-len(kept) :]
    assert path.stat().st_size <= 2**17


def test_each_cluster_has_its_own_file_whatever_its_address(tmp_path):
    one, other = "1" * 36, "2" * 36
    path = database.recording_path(tmp_path, one, "https://a")
    assert path == database.recording_path(tmp_path, one, "https://b")
    assert path != database.recording_path(tmp_path, other, "https://a")
    assert database.recording_path(tmp_path, "../../x", "https://a").parent == tmp_path
