"""Tests the backtest's decisions and arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.sizing.risk.shapes import DAY as SLOTS_A_DAY
from tests.sizing.risk.shapes import GI, noise, pod, wild
from tests.support.builders import NOW, WINDOW, kill, report_of, settings, workload
from trimtab.base.times import DAY, HOUR, Span
from trimtab.features.recommend.logic.backtest import compare, decide, rate, replay
from trimtab.features.recommend.model.study import ContainerBacktest
from trimtab.features.recommend.output.backtest import cells, exceeded, shortcomings, verdict
from trimtab.k8s.workloads import Incident
from trimtab.sizing.estimates import Subject
from trimtab.sizing.peers.strategies import PEERS
from trimtab.sizing.risk.estimator import EstimateTask, estimate_all, estimate_subject
from trimtab.sizing.risk.series import SeriesReader
from trimtab.usage.profiling.reduce import reduce_usage


def subject(now="1 1Gi", kills=()):
    made = workload(now)
    return Subject(made, made.spec.containers[0], WINDOW, tuple(kills))


def backtest(pods, of=None, **options):
    profile = reduce_usage(pods, WINDOW)
    return compare([replay(of or subject(), profile, settings(**options), 4 * DAY)])


@pytest.mark.parametrize(("horizon", "seeds"), [("1d", 12), ("7d", 6), ("8h", 3), ("1h", 2)])
def test_changing_the_future_never_changes_a_decision(horizon, seeds):
    def decisions(pods, of):
        return list(decide(of, reduce_usage(pods, WINDOW), settings(horizon=horizon), 2 * DAY))

    changed = 0
    for seed in range(seeds):
        one, other = wild(seed, days=14), 3 * wild(seed + 100, days=14)
        before = decisions([pod(one, one)], subject())
        cut = before[np.random.default_rng(seed).integers(len(before) // 2 + 1)].span.start
        future = NOW - 300_000 * np.arange(len(one))[::-1] >= cut
        past, later = np.where(future, np.nan, one), np.where(future, other, np.nan)
        after = decisions(
            [pod(past, past), pod(later, later, name="web-1", revision="next")],
            subject("3 9Gi 3 9Gi", [kill("9Gi", ago=NOW - cut)]),
        )
        for old, new in zip(before, after, strict=False):
            same = {**old.requests, "current": None} == {**new.requests, "current": None}
            assert same or old.span.start > cut, seed
            changed += not same
    assert changed


def with_a_rollout(seed):
    """Returns a Profile of wild usage, with five samples in a slot and a rollout in the middle."""
    values = np.repeat(wild(seed, days=10), 5)
    new = np.arange(len(values)) > len(values) // 2
    old, later = np.where(new, np.nan, values), np.where(new, 2 * values, np.nan)
    pods = [
        pod(old, old, step=60_000),
        pod(later, later, name="web-1", revision="next", step=60_000),
    ]
    return reduce_usage(pods, WINDOW)


TIMES = np.arange(NOW // HOUR * HOUR - 11 * DAY, NOW, 17 * HOUR)


@pytest.mark.parametrize("batch", [False, True])
def test_a_series_that_is_made_once_shows_nothing_of_later_usage(batch):
    profile = with_a_rollout(3)
    reader = SeriesReader(profile, batch=batch)
    for time in TIMES.tolist():
        past = profile.cut(Span(0, time))
        np.testing.assert_equal(reader.series(past), SeriesReader(past, batch=batch).series(past))


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_decides_as_if_the_history_ended_at_each_decision(name):
    killed = subject(kills=[kill("9Gi", ago=3 * DAY)])
    for profile in map(with_a_rollout, range(3)):
        singly = [PEERS[name](killed, profile.cut(Span(0, at[0])), at)[0] for at in TIMES[:, None]]
        assert PEERS[name](killed, profile, TIMES) == singly
        assert singly[0].cpu is singly[0].memory is None


def test_containers_get_the_same_estimates_together_as_alone():
    risks = [settings(horizon=horizon).risk for horizon in ("1h", "7d", "3h", "1d")]
    cases = [(subject(), with_a_rollout(seed), risk) for seed, risk in enumerate(risks)]
    together = estimate_all([EstimateTask.of(*case) for case in cases])
    for found, case in zip(together, cases, strict=True):
        alone = estimate_subject(*case)
        assert found.notes == alone.notes
        assert structs.astuple(found.amounts) == pytest.approx(
            structs.astuple(alone.amounts), 1e-12
        )


def test_the_figures_are_those_of_a_plain_count():
    cores, gibibytes = noise(14, 0.5), 0.75 * noise(14, 0.01)
    gibibytes[-SLOTS_A_DAY // 2] = 1.5
    found = backtest([pod(cores, gibibytes), pod(cores, gibibytes, name="web-1")], horizon="1d")
    cpu, memory = (found[each].outcomes["current"] for each in ("cpu", "memory"))
    judged = cores[4 * SLOTS_A_DAY :]
    assert cpu.over.value == pytest.approx((judged > 1).mean(), abs=0.01)
    assert cpu.slack == pytest.approx(np.maximum(1 - judged, 0).mean(), abs=0.005)
    assert (cpu.reserved, memory.reserved) == pytest.approx((2, 2 * GI), rel=0.005)
    assert (memory.over.value, memory.over.cases, memory.changes) == (0.1, 10, 0)


def test_memory_alone_at_a_coarse_step_is_reserved_all_the_time():
    found = backtest([pod((), noise(14)[::12], step=3_600_000)])["memory"]
    assert found.outcomes["current"].reserved == pytest.approx(GI, rel=0.01)


def test_an_oom_kill_counts_as_a_day_over():
    killed = subject(kills=[kill("1Gi", ago=DAY // 2)])
    found = backtest([pod((), 0.5 * noise(14))], killed, horizon="1d")
    assert {each.over.value for each in found["memory"].outcomes.values()} == {0.1}


@pytest.mark.parametrize("step", [60_000, 300_000, 3_600_000])
def test_steady_pods_reserve_exactly_their_requests(step):
    steady = np.full(14 * DAY // step + 1, 0.1)
    pods = [pod(steady, steady, name=name, step=step) for name in ("web-0", "web-1")]
    found = backtest(pods, subject("250m 384Mi"))
    assert [found[each].outcomes["current"].reserved for each in found] == [0.5, 0.75 * GI]


def test_a_mean_is_shown_to_the_nearest_unit():
    outcome = backtest([pod(noise(14))])["cpu"].outcomes["current"]
    for resource, reserved, shown in (("cpu", 0.50003, "500m"), ("memory", GI / 2 + 9, "512Mi")):
        assert cells(resource, structs.replace(outcome, reserved=reserved))[0] == shown


DOUBLING = noise(14) * np.repeat(np.exp2(np.arange(14) - 14.0), SLOTS_A_DAY)


def test_a_miss_is_no_loss_to_a_strategy_that_reserves_more():
    found = backtest([pod(DOUBLING)], subject("2 1Gi"), horizon="1d")
    assert found["cpu"].outcomes["current"].over.value == 0
    assert (found["cpu"].verdict, found["cpu"].beaten_by) == ("missed", ())
    assert exceeded(found) == {"cpu": "CPU risk missed in backtest"}


def test_a_miss_is_a_loss_to_a_strategy_that_was_safer_with_no_more():
    one = replay(subject("2 1Gi"), reduce_usage([pod(DOUBLING)], WINDOW), settings(), 4 * DAY)[
        "cpu"
    ]
    ours = one.scores["trimtab"]
    scores = {"trimtab": ours, "vpa": one.scores["current"]._replace(reserved=ours.reserved)}
    found = compare([{"cpu": one._replace(scores=scores)}] * 20)["cpu"]
    assert verdict("cpu", found).endswith("trimtab lost to vpa (safer with no more).")


def test_thin_history_is_not_judged():
    assert backtest([pod(noise(0.5), noise(0.5))]) == {}


def test_a_young_container_is_judged_from_the_day_that_it_has_history_enough():
    cores = noise(2.5)
    cores[-SLOTS_A_DAY // 2 :] = 3
    found = backtest([pod(cores, noise(2.5))], subject("2 2Gi"))["cpu"]
    assert found.outcomes["current"].over.value == pytest.approx(0.5, abs=0.03)


def test_few_cases_give_a_wide_interval():
    few, many = (rate(np.zeros(count), np.full(count, 168.0)) for count in (2, 400))
    assert few.high > 0.5
    assert many.high < 0.01


def test_the_interval_holds_the_truth_when_cases_are_lumpy():
    random, held = np.random.default_rng(0), 0
    for _ in range(300):
        found = rate(24 * random.beta(0.25, 4.75, 100), np.full(100, 24.0))
        held += found.low <= 0.05 <= found.high
    assert held > 0.9 * 300


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_on_summaries_is_close_to_the_peer_on_samples(name):
    for seed in range(4):
        values = np.repeat(noise(14, 0.4, seed), 5)
        pods = [pod(values, values, step=60_000)]
        exact = report_of([workload("1 1Gi")], {"web/app": pods}, strategy=name).containers[0]
        (close,) = PEERS[name](subject(), reduce_usage(pods, WINDOW), np.array([NOW]))
        assert close.cpu == pytest.approx(exact.estimate.cpu, rel=0.06)
        assert close.memory == pytest.approx(exact.estimate.memory, rel=0.06)


def test_a_later_crash_loop_changes_no_earlier_decision():
    profile = reduce_usage([pod(noise(14), noise(14))], WINDOW)
    hours = range(NOW - 4 * DAY, NOW, DAY // 24)
    loop = tuple(Incident(time, "web-0", "app", "crash-loop", "keeps crashing") for time in hours)
    calm, troubled = (
        next(decide(replace(subject(), incidents=each), profile, settings(), DAY))
        for each in ((), loop)
    )
    assert calm == troubled


def test_a_loss_is_claimed_only_once_many_cases_show_the_other_as_safe():
    one = replay(
        subject("1 1040Mi"),
        reduce_usage([pod((), np.ones(14 * SLOTS_A_DAY))], WINDOW),
        settings(min_memory="2Gi", horizon="1d"),
        4 * DAY,
    )
    assert compare([one])["memory"].beaten_by == ()
    assert "current" in compare([one] * 100)["memory"].beaten_by


def test_misses_losses_and_chance_are_counted_apart():
    held = backtest([pod(noise(14))])["cpu"]
    kinds = {
        "missed": structs.replace(held, verdict="missed"),
        "unclear": structs.replace(held, verdict="unclear"),
        "lost": structs.replace(held, beaten_by=("vpa",)),
        "held": held,
    }
    rows = [ContainerBacktest("shop", "Deployment", k, "app", {"cpu": v}) for k, v in kinds.items()]
    misses, losses = shortcomings(rows)
    assert misses.heading == "trimtab missed its risk on 1 of 4 requests"
    assert losses.heading == "trimtab lost to another strategy on 1 of 4 requests"
    assert [line.split("/")[1] for line in misses.lines + losses.lines] == ["missed", "lost"]
    assert "leaves out 1 " in misses.remark
