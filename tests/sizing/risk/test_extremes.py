"""Tests series and risks far from those that the weights were fitted on, and their notes."""

import re

import numpy as np
import pytest

import trimtab
from tests.sizing.risk.shapes import DAY, HOUR, cpu, hours_of_day, memory, noise, pod
from tests.support.builders import message, report_of, workload


def ending(level, slots, before=1.0):
    values = noise(14, 0.05)
    return values * np.where(np.arange(len(values)) < len(values) - slots, before, level)


def test_no_risk_asks_for_more_than_one_and_a_half_times_the_peak():
    values = noise(1, 1)
    most = pytest.approx(1.49 * values.max(), rel=0.005)
    assert cpu(values, cpu_risk=0.0001, horizon="90d") == most
    assert memory(values, memory_risk=0.0001, horizon="90d") == most


def test_memory_covers_what_is_in_use_now():
    assert memory(ending(1, HOUR, before=0.001)) > 0.85


@pytest.mark.parametrize("risk", [0.3, 0.5])
def test_a_high_cpu_risk_comes_true(risk):
    values = (1.1 + np.sin(hours_of_day(14) / 24 * 2 * np.pi)) * noise(14, 0.05)
    assert (values > cpu(values, cpu_risk=risk)).mean() == pytest.approx(risk, abs=0.03)


@pytest.mark.parametrize("days", [1, 2])
def test_a_lean_risk_holds_on_a_short_history(days):
    values = (1.1 + np.sin(hours_of_day(days) / 24 * 2 * np.pi)) * noise(days, 0.05)
    assert (values > cpu(values, cpu_risk=0.15)).mean() < 0.25


def test_a_cronjob_in_a_file_is_lowered_on_a_few_short_runs(tmp_path):
    rows = (
        f"{1773475200 + day * 86400 + second},shop,cronjob/mail,app,run-{day},0.5,100Mi,2"
        for day in range(14)
        for second in range(0, 300, 30)
    )
    path = tmp_path / "usage.csv"
    path.write_text(
        "time,namespace,workload,container,pod,cpu,memory,cpu_request\n" + "\n".join(rows)
    )
    (row,) = trimtab.recommend(from_file=path).containers
    assert 0.5 <= row.recommended.requests.cpu < 0.7


@pytest.mark.parametrize(
    ("values", "options", "said"),
    [
        (
            ending(1, 12 * HOUR, before=0.004),
            {},
            r"within \dm .* raised to \d+m as the last three hours were around",
        ),
        (
            ending(2**-10, 9 * DAY),
            {},
            r"memory has stayed within 2Mi since 2023-11-05, when its level changed\.",
        ),
        (
            0.5 * noise(14) * np.where(np.arange(14 * DAY) // DAY == 2, 3, 1),
            {},
            r"less \d+% as the last 24 hours needed only 5\d\dm",
        ),
        (
            noise(14, 0.05),
            {"cpu_risk": "0.01%"},
            r"99.99% of the time, plus \d+% as headroom for the next 7d",
        ),
    ],
)
def test_the_note_is_true(values, options, said):
    pods = {"web/app": [pod(values, values)]}
    (row,) = report_of([workload("1 1Gi")], pods, **options).containers
    assert re.search(said, message(row, "estimate"))
