import numpy as np
import pytest

from trimtab.k8s.attribution import NO_OWNER, job_group
from trimtab.k8s.workloads import Owner
from trimtab.usage.sources.recording.conversion import links_of, pod_usage
from trimtab.usage.sources.recording.model import UNKNOWN, OwnerRow

T = 1_000_000  # seconds
OLD = T - 9000


def usage(*rows):
    """From seconds after T, cores, CPU seconds and the start."""

    def whole(value, scale):
        return UNKNOWN if value is None else round(value * scale)

    samples = [
        (whole(T + at, 1e3), whole(cores, 1e9), whole(total, 1e6), 7, whole(start, 1e3))
        for at, cores, total, start in rows
    ]
    return pod_usage("pod", "", np.array(samples))


def listed(rates):
    return list(zip(rates.times / 1000 - T, rates.values, rates.lengths / 1000, strict=True))


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        pytest.param(
            (30, 9, 115, OLD), [(30, 0.5, 30)], id="the counter covers the whole interval"
        ),
        pytest.param((10, 0.4, 115, OLD), [(10, 0.4, 10)], id="too short for whole seconds"),
        pytest.param((3600, 9, 115, OLD), [], id="no rate across a gap"),
        pytest.param((30, 9, 3, OLD), [], id="nor across a reset"),
        pytest.param((30, 9, 115, T + 5), [], id="nor across a restart"),
    ],
)
def test_rates_from_a_kubelet(later, expected):
    assert listed(usage((0, 9, 100, OLD), later).cpu) == expected


def test_a_start_and_the_work_before_its_first_sample_are_kept():
    pod = usage((0, 0, 20, T - 10), (30, 1, 50, T - 10))
    assert (pod.starts, listed(pod.first_rates)) == (((T - 10) * 1000,), [(0, 2, 10)])
    assert usage((0, 1, 20, OLD)).starts == ()


def test_without_a_counter_a_rate_does_not_stand_for_a_gap():
    pod = usage((0, 1, None, None), (30, 2, None, None), (330, 3, None, None))
    assert listed(pod.cpu) == [(0, 1, 10), (30, 2, 30), (330, 3, 10)]


def test_an_unknown_figure_is_no_sample():
    pod = pod_usage("pod", "", np.array([[T, *[UNKNOWN] * 4]]))
    assert (len(pod.cpu.times), len(pod.memory.times), len(pod.first_rates.times)) == (0, 0, 0)


def test_jobs_are_grouped_by_a_label_that_is_chosen_later():
    cron = Owner("CronJob", "nightly")
    ties = [
        OwnerRow("", Owner("Job", n), o, {"app": "etl"}) for n, o in (("a", NO_OWNER), ("b", cron))
    ]
    assert {link.parent for link in links_of(ties, None)} == {NO_OWNER, cron}
    assert {link.parent for link in links_of(ties, "app")} == {job_group("app", "etl"), cron}
