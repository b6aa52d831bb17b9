"""A gate's first run in CI, and its result files on a full disk."""

import json
import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import trimtab
from tests.features.gate.helpers import TRIMTAB, names, written

DOCS = Path(__file__).parents[3] / "docs" / "gate.md"


def test_the_documented_ci_steps_work_from_their_first_run(cluster, request):
    request.addfinalizer(lambda: shutil.rmtree(".trimtab-gate", ignore_errors=True))
    recipe = re.search(r"## In separate steps.*?```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    written("e2e:\n\ttrue\n", "Makefile")
    prelude = f'trimtab() {{ {" ".join(TRIMTAB)} "$@"; }}\n'
    environment = os.environ | {"GITHUB_STEP_SUMMARY": "summary.md"}

    def failures(cores):
        cluster.nodes.clear()
        cluster.add("n1", ("shop", "api-1", "app", cores))
        steps = [
            subprocess.run(["sh", "-c", prelude + step["run"]], env=environment, check=False)
            for step in yaml.safe_load(recipe[1])
        ]
        return [each.returncode for each in steps if each.returncode]

    assert failures(0.2) == []
    assert names(json.loads(Path("main.json").read_text())) == ["api-1/app"]
    assert Path("usage.xml").exists() and "api" in Path("summary.md").read_text()
    assert failures(0.9) == [1] and "<failure" in Path("usage.xml").read_text()


def test_a_missing_baseline_is_a_warning_only_if_the_run_saves_one(cluster, run):
    assert "cannot read" in run("gate", "run", "--baseline=main.json", "true").refusal
    done = run("gate", "run", "--baseline=main.json", "--save=new.json", "true")
    assert done.status == 0 and "main.json does not exist" in done.err
    assert "no-baseline" in Path("new.json").read_text()


@pytest.mark.parametrize(("script", "status"), [("true", 3), ("exit 7", 7)])
def test_a_file_that_cannot_be_written_whole_is_left_as_it_was(cluster, script, status):
    """A limit on the size of files stands in for a disk that has room for only the small one."""
    cluster.add("n2", *(("kube-system", f"dns-{n}", "dns", 0.1) for n in range(2, 30)))
    earlier = written("earlier", "usage.json")
    done = subprocess.run(
        [*TRIMTAB, "gate", "run", "--save=usage.json", "--markdown=usage.md", "sh", "-c", script],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert earlier.read_text() == "earlier" and "cannot write usage.json" in done.stderr
    assert done.returncode == status and "dns" in Path("usage.md").read_text()
    assert not list(Path().glob(".*partial"))


def test_a_full_stdout_loses_neither_the_files_nor_the_commands_status(cluster):
    with Path("/dev/full").open("w") as full:
        words = [*TRIMTAB, "gate", "run", "--junit=usage.xml", "sh", "-c", "exit 7"]
        done = subprocess.run(words, stdout=full, check=False)
    assert done.returncode == 7 and Path("usage.xml").exists()


def test_a_replaced_file_keeps_its_mode_and_its_links(cluster, run):
    written("earlier", "real.json").chmod(0o640)
    Path("link.json").symlink_to("real.json")
    assert run("gate", "run", "--save=link.json", "true").status == 0
    assert names(json.loads(Path("real.json").read_text())) == ["dns-1/dns"]
    assert Path("real.json").stat().st_mode & 0o777 == 0o640


def test_a_violation_in_a_block_comes_before_a_file_that_cannot_be_written(cluster):
    tight = written("dns: {cpuConstraint: 100m}")
    with (
        pytest.raises(AssertionError, match="cannot write /dev/full"),
        trimtab.gate(constraints=tight, save="/dev/full", junit="usage.xml"),
    ):
        pass
    assert Path("usage.xml").exists()
