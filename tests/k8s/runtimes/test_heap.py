"""Tests the heap that a limit implies against the one that a real JVM takes."""

import re
import shutil
import subprocess

import pytest

from tests.k8s.runtimes.test_detection import MI, container
from trimtab.k8s.runtimes.heap import heap_at


@pytest.mark.skipif(not shutil.which("java"), reason="java is not installed")
@pytest.mark.parametrize(
    ("limit", "flags"),
    [
        (200, ""),
        (401, ""),
        (1536, ""),
        (200, "-XX:MaxRAMPercentage=75"),
        (300, "-XX:MaxRAMPercentage=75"),
        (1024, "-Xms600m"),
    ],
)
def test_the_heap_is_the_one_that_the_jvm_takes(limit, flags):
    command = f"java -XX:+UseSerialGC -XX:MaxRAM={limit}m {flags} -XX:+PrintFlagsFinal -version"
    printed = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
    taken = int(re.search(r" MaxHeapSize += (\d+)", printed)[1])
    assert 0 <= taken - heap_at(container(f"java {flags} Main").runtime, limit * MI) <= 2 * MI
