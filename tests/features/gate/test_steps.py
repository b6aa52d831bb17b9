"""`gate start` and `gate gather`, with a real sampler between them."""

import json
import shutil
from pathlib import Path

import psutil
import pytest

from tests.features.gate.helpers import names, written
from tests.lab.kubelab.common import wait_for
from tests.usage.live.fake import trimtab
from trimtab.features.gate.workflow.state import StateFolder

STATE = Path(".trimtab-gate")

# The sampler is meant to outlive the command that starts it.
pytestmark = pytest.mark.filterwarnings("ignore:subprocess .* is still running:ResourceWarning")


@pytest.fixture
def start(cluster, run):
    """Starts a gate from this process, and gives its sampler."""

    def start(*flags):
        before = psutil.Process().children()
        done = run("gate", "start", *flags)
        assert done.status == 0, done.err
        [sampler] = set(psutil.Process().children()) - set(before)
        return sampler

    yield start
    shutil.rmtree(STATE, ignore_errors=True)


def test_separate_steps_measure_and_check_what_start_read(cluster, run):
    constraints = written("dns: {cpuConstraint: 250m}")
    # This returns only if the sampler holds none of the step's streams.
    assert trimtab("gate", "start", "--constraints", constraints).returncode == 0
    constraints.unlink()
    cluster.add("n2", ("kube-system", "dns-2", "dns", 0.3))
    assert "already sampling" in run("gate", "start").refusal
    assert "cannot read" in run("gate", "gather", "--baseline=absent").refusal
    assert not StateFolder(STATE).has_sampler()
    done = run("gate", "gather", "-ojson")
    assert (done.status, names(json.loads(done.out))) == (1, ["dns-1/dns", "dns-2/dns"])
    assert not STATE.exists()


def test_gather_without_start_fails(run):
    done = run("gate", "gather")
    assert done.status == 3 and "gatherer not initialized" in done.err


def test_a_forgotten_gate_ends_itself_and_does_not_pass(start, run):
    start("--max-duration=1s").wait(60)
    done = run(
        "gate", "gather", "--allow-partial", "--constraints", written("dns: {cpuConstraint: 1}")
    )
    assert done.status == 3 and "--max-duration" in done.err and "dns-1/dns" in done.out


def test_the_sampler_ends_when_the_workspace_is_cleaned(start):
    sampler = start()
    shutil.rmtree(STATE)
    assert sampler.wait(60) == 0 and not STATE.exists()


def test_a_killed_sampler_leaves_what_it_had(start, run):
    def samples():
        return StateFolder(STATE).read().measured.containers[0].cpu.samples

    sampler = start("--period=1s")
    wait_for("a checkpoint", lambda: samples() > 1)
    sampler.kill()
    sampler.wait()
    done = run("gate", "gather", "-ojson")
    assert done.status == 3 and "was killed" in done.err
    assert json.loads(done.out)["containers"][0]["cpu"]["samples"] > 1


def test_sampling_goes_on_while_the_disk_is_full(cluster, start, run):
    sampler = start("--period=1s")
    _, most = sampler.rlimit(psutil.RLIMIT_FSIZE)
    sampler.rlimit(psutil.RLIMIT_FSIZE, (10, most))  # its writes now fail, as on a full disk
    wait_for("more rounds", lambda: cluster.probes("n1") > 3, 10)
    sampler.rlimit(psutil.RLIMIT_FSIZE, (most, most))
    done = run("gate", "gather", "-ojson")
    assert done.status == 0 and json.loads(done.out)["containers"][0]["cpu"]["samples"] > 3


def test_a_start_that_fails_leaves_nothing_to_gather(cluster, run):
    assert "no limits" in run("gate", "start", "--constraints", written("dns:")).refusal
    assert not STATE.exists()


def test_an_unsupported_provider_is_skipped_aloud_in_both_steps(run):
    for done in run("gate", "start", "--provider=autopilot"), run("gate", "gather"):
        assert done.status == 0 and 'not possible for provider "autopilot"' in done.err


@pytest.mark.parametrize(
    ("content", "status", "cause"), [('{"version": 2}', 2, "another version"), ("{", 3, "damaged")]
)
def test_state_that_cannot_be_read_is_kept(run, content, status, cause):
    STATE.mkdir()
    path = written(content, STATE / "gate.json")
    done = run("gate", "gather")
    assert done.status == status and cause in done.err and path.exists()
