import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.vectors import (
    cuts_of,
    estimate_of,
    load_vectors,
    pod_usage,
    scraped,
    subject_for,
    vpa_case,
)
from trimtab.base.notes import Note
from trimtab.base.resources import GI, MI, Amounts, Resources
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.k8s.workloads import Container, OomKill
from trimtab.sizing.estimates import Estimate
from trimtab.sizing.peers.vpa import VpaEstimator

CASES = {case["name"]: case for case in load_vectors("vpa")["cases"]}
START = 1_700_000_040 * SECOND
WINDOW = Span(START, START + 4 * DAY)


def run(subject, pods, cuts=()):
    estimator = VpaEstimator(subject)
    return estimate_of(estimator, pods, subject.window, cuts), estimator.recommendations()


def memory_target(times, values, **subject):
    pods = [pod_usage("web-0", memory=(START + np.array(times), values))]
    return run(subject_for(WINDOW, **subject), pods)[0].amounts.memory


def kill(after, request=None, pod="web-0"):
    return OomKill(pod, "", "app", 0, START + after, request=request)


@pytest.mark.parametrize("name", [name for name in CASES if name != "no samples"])
def test_target_and_bounds_match_vpa(name):
    estimate, found = run(*vpa_case(CASES[name]))
    lower, target, upper = map(CASES[name]["expect"].get, ("lowerBound", "target", "upperBound"))
    assert found == {each: (lower[each], target[each], upper[each]) for each in target}
    assert estimate.amounts == Amounts(target["cpu"] / 1000, target["memory"])


def test_no_samples_give_no_answer_rather_than_the_minimum():
    assert run(*vpa_case(CASES["no samples"]))[0] == Estimate(Amounts())
    assert run(subject_for(WINDOW, kills=(kill(HOUR, GI),)), [])[0] == Estimate(Amounts())


@pytest.mark.parametrize(
    ("name", "bounds"),
    [
        ("steady, one day", "cpu 585m to 1174m, memory 1179Mi to 2363Mi"),
        ("one sample", "cpu 25m or more, memory 250Mi or more"),
    ],
)
def test_the_bounds_are_in_a_note(name, bounds):
    assert run(*vpa_case(CASES[name]))[0].notes == (Note("vpa-bounds", f"VPA's bounds: {bounds}"),)


def test_finer_history_is_sampled_once_a_minute():
    times = START + np.arange(4 * 600) * 15 * SECOND
    cpu, memory = np.tile([0.5, 3, 3, 3], 600), np.tile([GI, 4 * GI, 4 * GI, 4 * GI], 600)
    fine = pod_usage("web-0", cpu=(times, cpu), memory=(times, memory))
    coarse = pod_usage("web-0", cpu=(times[::4], cpu[::4]), memory=(times[::4], memory[::4]))
    expected = run(subject_for(WINDOW), [coarse])
    assert run(subject_for(WINDOW), [fine]) == expected
    assert run(subject_for(WINDOW), [fine], cuts=[START + 10 * SECOND]) == expected


def test_only_main_containers_share_the_pod_minimum():
    containers = [Container("app"), Container("log"), Container("setup", role="init")]
    assert memory_target([0], [MI], containers=containers) == 125 * MI


def test_an_oom_kill_raises_the_peak_so_far_and_not_a_later_one():
    times, values = [0, 2 * HOUR], [GI, 1.1 * GI]
    assert memory_target(times, values, kills=(kill(HOUR),)) == memory_target([0], [1.2 * GI])


def test_repeated_oom_kills_do_not_compound():
    kills = tuple(kill(n * MINUTE) for n in range(1, 50))
    assert memory_target([0], [GI], kills=kills) == memory_target([0], [1.2 * GI])


def test_an_oom_kill_counts_for_a_pod_that_was_never_sampled():
    kills = (kill(HOUR, 2 * GI, "web-1"),)
    assert memory_target([0], [GI], kills=kills) == memory_target([0], [2.4 * GI])


def test_an_oom_kill_whose_request_is_unknown_takes_todays_request():
    containers = [Container("app", Resources(Amounts(memory=2 * GI)))]
    found = memory_target([0], [GI], kills=(kill(HOUR),), containers=containers)
    assert found == memory_target([0], [2.4 * GI])


def test_an_oom_kill_outside_the_window_is_ignored():
    kills = (kill(-HOUR, 8 * GI), kill(5 * DAY, 8 * GI))
    assert memory_target([0], [GI], kills=kills) == memory_target([0], [GI])


@settings(max_examples=25)
@given(st.integers(0, 99), st.lists(st.integers(0, 4 * DAY - 1), max_size=4), st.data())
def test_the_answer_does_not_depend_on_the_chunks(seed, kill_times, data):
    _, pods = scraped(seed, Span(START - HOUR, START + 3 * DAY), 45 * SECOND)
    kills = tuple(kill(after, GI, f"web-{after % 3}") for after in sorted(kill_times))
    subject = subject_for(WINDOW, kills=kills)
    assert run(subject, pods, data.draw(cuts_of(WINDOW, pods))) == run(subject, pods)
