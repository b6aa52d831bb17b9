"""Machine code is made ahead for every loop, and is right whatever becomes of its files."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from tests.usage.sources.prometheus import shop
from trimtab.base.machine_code import ahead, files

LOOP = """
from constants import FACTOR
from trimtab.base.compiling import compiled

@compiled
def scale(number: int) -> int:
    return FACTOR * number
"""
CALL = """
from loop import scale
from trimtab.base.compiling import LOOPS
print(scale(21), "loaded" if LOOPS[0].dispatcher.stats.cache_hits else "compiled")
"""
# Writes fail as on a full disk, though empty files can still be created.
DISK_FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
# Prints the signatures with which each loop was called, and the one that it is annotated with.
COMMANDS = """
import json, sys, trimtab
from tests.support.builders import hpa
from trimtab.base.machine_code import ahead, jit
from trimtab.features.autoscale.logic.replay import Demand, Setup, replay

options = json.loads(sys.argv[1])
trimtab.recommend(**options | {"at": options["at"] - 600})
assert trimtab.recommend(**options).complete
assert trimtab.recommend(**options, read_method="query", cache=False).complete
trimtab.recommend(demo=True)
trimtab.backtest(demo=True)
replay(Demand([1000, 3000], 300_000, 0), Setup(1000, hpa("cpu", 50)[0]))
found = {}
for loop in ahead.find_loops():
    found[loop.name] = str(loop.dispatcher.signatures), str([jit.annotated_signature(loop)])
print(json.dumps(found))
"""


def python(program, *arguments, **more):
    command = [sys.executable, "-B", "-c", program, *arguments]
    return subprocess.check_output(command, text=True, **more).strip()


def test_a_loop_gives_the_right_answer_whatever_becomes_of_its_file(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)
    (tmp_path / "constants.py").write_text("FACTOR = 2")

    def call(before=""):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
        return python(before + CALL, cwd=tmp_path, env=environment)

    assert call(DISK_FULL) == "42 compiled"
    assert call() == "42 compiled"
    (file,) = tmp_path.glob("numba/*/*")
    file.write_bytes(file.read_bytes()[:-40] + bytes(40))
    assert call() == "42 compiled"
    assert call(DISK_FULL) == "42 loaded"
    (tmp_path / "constants.py").write_text("FACTOR = 3")
    assert call() == "63 compiled"
    assert len(list(tmp_path.glob("numba/*/*"))) == 1


def test_machine_code_that_another_user_wrote_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    saved = files.LoopFiles(next(ahead.find_loops("sizing")))
    saved.write("variant", b"code")
    assert saved.read("variant") == b"code"
    # Only root can give a file away, so the owner is faked.
    status = tmp_path.stat()
    foreign = os.stat_result((*status[:4], status.st_uid + 54321, *status[5:]))
    monkeypatch.setattr(os, "fstat", lambda _: foreign)
    assert saved.read("variant") is None


def test_every_loop_in_the_source_is_found():
    decorated = r"^ *@(?:compiled|bounds_checked|threaded)\b.*\n *def (\w+)"
    sources = (path.read_text() for path in files.PACKAGE.rglob("*.py"))
    names = [name for source in sources for name in re.findall(decorated, source, re.M)]
    assert names and sorted(names) == sorted(e.function.__name__ for e in ahead.find_loops())


def test_the_commands_call_every_loop_with_the_types_that_are_compiled_ahead(
    api_server, prometheus_with, tmp_path
):
    shop.publish(api_server, "machine-code")
    options = {
        "kubeconfig": str(api_server.kubeconfig),
        "prometheus": prometheus_with(shop.series(namespace="machine-code")).url,
        "namespace": "machine-code",
        "history": "6h",
        "at": shop.END / 1000,
        "cache_dir": str(tmp_path),
    }
    found = json.loads(python(COMMANDS, json.dumps(options)))
    assert found
    for name, (called, annotated) in found.items():
        assert called == annotated, name


@pytest.fixture
def first_run(monkeypatch, tmp_path):
    """Empties the folder of machine code, and returns a function that lists new child processes."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    earlier = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - earlier


def test_a_first_run_that_fails_leaves_no_process(first_run):
    with pytest.raises(KeyboardInterrupt), ahead.preparing_loops("sizing"):
        assert len(first_run()) == 1
        raise KeyboardInterrupt
    assert not first_run()


def test_no_process_is_started_if_its_work_could_not_be_saved(first_run, tmp_path):
    (tmp_path / "numba").touch()  # even root cannot make a folder under a file
    with ahead.preparing_loops("sizing"):
        assert not first_run()


def test_no_process_is_started_once_a_loop_is_compiled(first_run):
    files.LoopFiles(next(ahead.find_loops("sizing"))).write("any signature", b"code")
    with ahead.preparing_loops("sizing"):
        assert not first_run()


def test_the_second_process_ends_with_a_parent_that_is_killed(first_run):
    with ahead._start_compiling("sizing") as process:
        process.stdin.close()  # as the kernel does
        assert process.wait() == 0
    assert not list(files.folder().glob("*.nbc"))
