"""A pod's scraped series give the right rates, with each sample counted once."""

import numpy as np
import pytest

from tests.support.history import END, MI, container, counter, once, scrapes
from tests.support.profiles import usage_of
from trimtab.base.times import HOUR, MINUTE, SECOND

START = END - 3 * HOUR
TIMES = scrapes(START, END)
NO_ID = {"id": "", "name": ""}


def web(times, **more):
    return container("shop", "web-0", times, **more)


def usage(*parts):
    [pod] = usage_of(once([series for part in parts for series in part]))
    return pod


@pytest.mark.parametrize("every", [5, 15, 60, 300])
@pytest.mark.parametrize("shift", [0, 0.001, 0.5, -0.3])
def test_a_second_scrape_adds_nothing(every, shift):
    times = scrapes(START, END, every * SECOND)
    other = times + int(shift * every * SECOND)
    pod = usage(web(times, cores=0.2), web(other, cores=0.2, labels={"service": "other"}))
    assert pod.cpu.times.tolist() == times[1:].tolist()
    assert len(pod.duplicated) == len(times) - 1


def test_a_quick_scrape_is_not_added_to_a_slow_one_across_an_hour():
    slow, quick = scrapes(START, END, 5 * MINUTE), scrapes(START, END - 5 * MINUTE, 15 * SECOND)
    pod = usage(web(slow, cores=1), web(quick, cores=1, labels={"service": "other"}))
    assert pod.cpu.times.tolist() == slow[1:].tolist()


@pytest.mark.parametrize("minutes", [10, 60])
def test_a_replica_fills_the_gap_of_the_other(minutes):
    cores = np.where(np.arange(len(TIMES)) == 65, 3.0, 0.2)
    seconds, up = counter(TIMES, cores), np.delete(np.arange(len(TIMES)), range(60, 60 + minutes))
    pod = usage(
        web(TIMES[up], seconds=seconds[up], labels={"replica": "a"}),
        web(TIMES + 9 * SECOND, seconds=seconds, labels={"replica": "b"}),
    )
    assert pod.cpu.values.max() == pytest.approx(3)
    assert len(TIMES) - 2 <= len(pod.cpu.times) <= len(TIMES) - 1


def test_memory_alone_shows_a_second_scrape_and_keeps_either_peak():
    spiked = np.where(np.arange(len(TIMES)) == 9, 900 * MI, MI)
    pod = usage(web(TIMES, memory=MI), web(TIMES + 5, memory=spiked, labels={"job": "other"}))
    assert len(pod.duplicated)
    assert pod.memory.values.max() == 900 * MI


RESTART = int(TIMES[90]) - 20 * SECOND
HIDDEN = np.append(np.linspace(4.11, 5, 90), 12 + 0.01 * np.arange(90))  # 5, then 12
STARTED = np.where(TIMES < RESTART, START - HOUR, RESTART)


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param([web(TIMES, seconds=HIDDEN + 35 * (TIMES < RESTART))], id="a drop"),
        pytest.param([web(TIMES, seconds=HIDDEN, started=STARTED)], id="a new start time"),
        pytest.param(
            [web(TIMES[:90], seconds=HIDDEN[:90]), web(TIMES[90:], seconds=HIDDEN[90:], run=1)],
            id="a new id",
        ),
        pytest.param(
            [
                web(TIMES, seconds=HIDDEN, labels=NO_ID),
                web(TIMES[90:] + 9 * SECOND, started=RESTART, run=1),
            ],
            id="a new id that only the start time has",
        ),
    ],
)
def test_a_restart_is_never_subtracted_across(parts):
    pod = usage(*parts)
    assert pod.cpu.values == pytest.approx(np.full(len(TIMES) - 2, 0.01 / 60))
    assert [0 <= start - RESTART <= 20 * SECOND for start in pod.starts] == [True]
    assert not len(pod.duplicated)


@pytest.mark.parametrize("skew", [-3 * MINUTE, 3 * MINUTE])
def test_a_wrong_node_clock_does_not_hide_a_restart(skew):
    pod = usage(web(TIMES, seconds=HIDDEN, started=STARTED + skew))
    assert pod.cpu.values.max() == pytest.approx(0.01 / 60)


@pytest.mark.parametrize("runs", [(0, 1), (1, 0)])
def test_a_dead_container_that_is_still_listed_adds_no_idle_samples(runs):
    dead = web(TIMES[:95], cores=0.5 * (TIMES[:95] < RESTART), memory=MI, run=runs[0])
    pod = usage(dead, web(TIMES[90:], cores=0.5, memory=MI, run=runs[1]))
    assert pod.cpu.values == pytest.approx(np.full(len(TIMES) - 2, 0.5))
    assert not len(pod.duplicated)


def test_one_container_under_two_cgroups_counts_once():
    pod = usage(web(TIMES, cores=0.5), web(TIMES + 3 * SECOND, cores=0.5, run=1))
    assert len(pod.cpu.times) == len(TIMES) - 1


def test_counters_per_core_are_added_up():
    early = [web(TIMES, cores=0.25, labels={"cpu": f"cpu0{core}"}) for core in range(3)]
    late = web(TIMES[90:], cores=0.25, labels={"cpu": "cpu03"})
    assert usage(*early, late).cpu.values == pytest.approx([0.75] * 90 + [1.0] * 89)


def test_a_cached_reading_that_is_scraped_three_times_gives_no_spikes():
    times = scrapes(START, END, 5 * SECOND, offset=0)
    pod = usage(web(times, seconds=times // 15_000 % 10**6 * 15 * 0.2))
    assert pod.cpu.values[:-1] == pytest.approx(0.2)


def test_an_idle_container_keeps_its_zeros_under_a_quick_scrape():
    times = scrapes(START, END, 5 * SECOND)
    pod = usage(web(times, cores=0))
    assert (pod.cpu.values.max(), pod.cpu.lengths.sum()) == (0, times[-1] - times[0])


@pytest.mark.parametrize(("minutes", "lost"), [(15, 0), (17, 17)])
def test_only_a_short_gap_gives_a_rate(minutes, lost):
    pod = usage(web(np.delete(TIMES, range(61, 60 + minutes)), cores=0.2))
    assert pod.cpu.lengths.sum() == TIMES[-1] - TIMES[0] - lost * MINUTE


def test_cpu_used_before_the_first_sample_is_counted_once():
    started = int(TIMES[0]) - 30 * SECOND
    first = web(TIMES, seconds=counter(TIMES, 0.02, 60), started=started)
    later = web(TIMES + 9_000, seconds=61, started=started, labels={"service": "other"})
    assert [column.tolist() for column in usage(first, later).first_rates] == [
        [TIMES[0]],
        [2.0],
        [30 * SECOND],
    ]


def test_a_start_time_that_moves_under_a_running_counter_gives_no_first_rate():
    pod = usage(web(TIMES, seconds=counter(TIMES, 0.2, 90_000), started=STARTED))
    assert not len(pod.first_rates.times)
    assert pod.cpu.values == pytest.approx(0.2)


@pytest.mark.parametrize("started", [0, -5000, 1e300, END + HOUR])
def test_a_senseless_start_time_is_ignored(started):
    pod = usage(web(TIMES, cores=0.2, started=started))
    assert (pod.starts, len(pod.cpu.times)) == ((), len(TIMES) - 1)
