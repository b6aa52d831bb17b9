"""A signal at any file operation leaves all old or all new, or what a rerun finishes."""

import itertools
import pickle
import signal
import subprocess
import sys

import msgspec
import pytest

from tests.features.apply.gitops.folders import conversion, converted, deployment, hpa, resized
from tests.features.recommend.output.samples import report, row

OLD = {"app/api.yaml": deployment().encode(), "scaling/hpa.yaml": hpa().encode()}

# For each number on its input, this forks a writer that signals itself at that file operation.
WRITER = """
import os, pickle, signal, sys
from trimtab.features.apply.workflow.file_writing import write_files

plan, number = pickle.loads(bytes.fromhex(sys.argv[1])), int(sys.argv[2])
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
OPERATIONS = {"open", "write", "flush", "fsync", "chmod", "chown", "replace", "unlink"}

def count(frame, event, function):
    global left
    if event == "c_return" and function.__name__ in OPERATIONS and (left := left - 1) == 0:
        os.kill(os.getpid(), number)

for line in sys.stdin:
    if not (child := os.fork()):
        left = int(line)
        try:
            sys.setprofile(count)
            write_files(plan)
        except KeyboardInterrupt:
            os._exit(130)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def new(cpu="250m"):
    texts = resized(deployment()).replace("250m", cpu), converted(hpa())
    return {name: text.encode() for name, text in zip(OLD, texts, strict=True)}


def signalled(folder, number):
    """Yields the folder's contents after a signal at each of the write's operations in turn."""
    plan = folder.write(OLD).plan(row(conversions=(conversion(),)))
    command = [sys.executable, "-c", WRITER, pickle.dumps(plan).hex(), str(int(number))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as writer:
        for step in itertools.count(1):
            folder.write(OLD)
            print(step, file=writer.stdin, flush=True)
            if not (status := int(writer.stdout.readline())):
                assert step > 20
                return
            assert status in (-number, 130)
            yield folder.contents()


def half_written(folder):
    for contents in signalled(folder, signal.SIGKILL):
        if contents["app/api.yaml"] != OLD["app/api.yaml"]:
            return contents
        for name in contents.keys() - OLD.keys():
            (folder.root / name).unlink()
    raise AssertionError("no file was written")


@pytest.fixture
def rerun(run, folder, tmp_path):
    def rerun(flag="--yes", at="."):
        """Applies a newer report, whose figure is not the one that was being written."""
        rows = row(then="240m 300Mi", conversions=(conversion(),))
        (tmp_path / "report.json").write_bytes(msgspec.json.encode(report(rows)))
        return run("apply", "--report", tmp_path / "report.json", "--files", folder.root / at, flag)

    return rerun


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_the_files_all_old_or_all_new(folder, number):
    results = list(signalled(folder, number))
    assert all(each in (OLD, new()) for each in results)
    assert OLD in results and new() in results


def test_after_a_kill_a_rerun_finishes_and_tidies_up(folder, rerun):
    for contents in signalled(folder, signal.SIGKILL):
        finished = new().items() <= contents.items()
        assert rerun().status == (3 if finished else 0)
        assert folder.contents() == (new() if finished else new("240m"))


def test_a_change_made_after_the_kill_is_kept(folder, rerun):
    mine = {"app/api.yaml": half_written(folder)["app/api.yaml"] + b"# mine\n"}
    folder.write(mine)
    rerun()
    assert folder.contents() == OLD | mine


def test_a_dry_run_and_a_run_on_a_part_say_what_is_half_written_and_leave_it(folder, rerun):
    contents = half_written(folder)
    assert "was killed" in rerun("--dry-run").refusal
    assert f"--files {folder.root}" in rerun(at="app").refusal
    assert folder.contents() == contents


def test_the_files_of_a_run_that_is_still_writing_are_left(folder, rerun):
    fcntl, contents = pytest.importorskip("fcntl"), half_written(folder)
    with next(folder.root.glob("*.journal")).open() as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        assert "is writing" in rerun().err
    assert folder.contents() == contents


def test_a_journal_cannot_reach_outside_its_folder(folder, rerun, tmp_path):
    contents, moved = half_written(folder), tmp_path / "elsewhere"
    (folder.root / "app").rename(moved)
    (folder.root / "app").symlink_to(moved)
    rerun()
    assert (moved / "api.yaml").read_bytes() == contents["app/api.yaml"]


@pytest.mark.parametrize("written", OLD)
def test_what_a_run_without_a_journal_left_is_finished_and_removed(folder, rerun, written):
    mine = {"app/notes.partial": b"mine", written: new("240m")[written]}
    folder.write(
        OLD | mine | {"app/.trimtab-a1_b2c3d.partial": b"", ".trimtab-00000000.partial": b""}
    )
    assert rerun().status == 0
    assert folder.contents() == new("240m") | mine


def test_a_journal_of_another_version_is_refused_and_nothing_is_touched(folder, rerun):
    half_written(folder)
    journal = next(folder.root.glob("*.journal"))
    assert msgspec.json.decode(journal.read_bytes())["version"] == 1
    journal.write_text('{"version": 2, "files": []}')
    contents = folder.contents()
    assert "another version of trimtab" in rerun().refusal
    assert folder.contents() == contents
