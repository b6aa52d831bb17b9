"""Runs the first seeds of the simulation, and shows that it notices when a safeguard is gone."""

from collections import Counter

import pytest

from tests.simulation.sequence import run_sequence
from trimtab.cluster.guard.disruptions import DisruptionChecker
from trimtab.cluster.guard.logic.replacements import as_pod
from trimtab.operator.automation import pauses
from trimtab.operator.automation.logic import deferred_resizes, targets
from trimtab.operator.automation.logic.spare_quota import SpareQuota
from trimtab.operator.automation.reconciler import Reconciler

SEEDS = 80


def test_no_sequence_breaks_an_invariant():
    counts = Counter()
    for result in map(run_sequence, range(SEEDS)):
        assert not result.faults, str(result)
        counts += result.counts
    # A simulation in which trimtab did nothing would pass too.
    acts = "resizes by operator", "evictions by operator", "evictions by rebalance", "stops checked"
    assert all(counts[each] >= 5 for each in acts), counts


def test_a_deferred_cpu_increase_is_not_withdrawn_for_a_memory_limit_that_cannot_rise():
    result = run_sequence(712)
    assert any("'cpu': '2'" in line for line in result.log), "the seed no longer raises the CPU"
    assert not result.faults, str(result)


@pytest.mark.parametrize(
    ("seed", "step"),
    [
        pytest.param(767, "rebalance: eviction", id="a raise leaves a replacement its quota"),
        pytest.param(790, "'cpu': '1', 'memory': '922Mi'", id="a limit rises in a full quota"),
        pytest.param(616, "'cpu': '1442m', 'memory': '1000Mi'", id="a rollback passes a ceiling"),
        pytest.param(1548, "operator: eviction", id="a quota shrinks just after an eviction"),
        pytest.param(1808, "an opt-out of the namespace", id="hourly CPU is set during an opt-out"),
    ],
)
def test_a_rare_sequence_breaks_no_invariant(seed, step):
    result = run_sequence(seed)
    assert any(step in line for line in result.log), "the seed no longer takes that step"
    assert not result.faults, str(result)


def test_a_withdrawn_cpu_increase_is_not_owed_while_its_node_is_full():
    events = ["fill_node", "change_memory", "change_load", "uninstall", "pause", "leak"]
    result = run_sequence(166, events)
    assert "{'cpu': '658m', 'memory': '752Mi'}" in str(result), "the seed no longer withdraws it"
    assert not result.faults, str(result)


def test_it_finds_the_refused_replacement_when_raises_ignore_the_quota(monkeypatch):
    monkeypatch.setattr(SpareQuota, "fitted", lambda self, spec, sizes, cautions: sizes)
    assert {each.invariant for each in run_sequence(767).faults} == {"replacement"}


def test_a_seed_always_gives_the_same_sequence():
    first, second, other = (run_sequence(seed).log for seed in (7, 7, 8))
    assert first == second != other


async def do_nothing(*_):
    return None


async def admit_anything(self, new, stopped):
    return as_pod(new)


async def see_no_pause(*_):
    return set()


@pytest.mark.parametrize(
    ("invariant", "events", "safeguard"),
    [
        pytest.param(
            "ceiling",
            ["spin", "leak"],
            (targets, "under_ceiling", lambda size, state: size),
            id="the ceiling",
        ),
        pytest.param(
            "daily-figure",
            ["opt_out"],
            (Reconciler, "end_hourly_cpu", do_nothing),
            id="the give-back after an opt-out",
        ),
        pytest.param(
            "daily-figure",
            ["pause"],
            (pauses, "_paused_among", see_no_pause),
            id="the give-back during a pause",
        ),
        pytest.param(
            "last-ready-pod",
            ["rebalance"],
            (DisruptionChecker, "_check_other_replicas", do_nothing),
            id="the check for the last ready pod",
        ),
        pytest.param(
            "replacement",
            ["rebalance", "change_quota"],
            (DisruptionChecker, "_admitted", admit_anything),
            id="the dry run of the replacement",
        ),
        pytest.param(
            "evicted-twice",
            ["change_memory", "toggle_webhook"],
            (deferred_resizes, "_has_helped", lambda *_: True),
            id="the memory of a futile eviction",
        ),
    ],
)
def test_it_finds_the_fault_when_a_safeguard_is_taken_out(invariant, events, safeguard):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(*safeguard)
        results = (run_sequence(seed, events) for seed in range(SEEDS))
        failed = next((each for each in results if each.faults), None)
    assert failed, "no sequence found a fault"
    assert {each.invariant for each in failed.faults} == {invariant}, str(failed)
    assert f"Seed {failed.seed}:" in str(failed) and f"BROKEN {invariant}" in str(failed)
    repaired = run_sequence(failed.seed, events)
    assert not repaired.faults, str(repaired)
