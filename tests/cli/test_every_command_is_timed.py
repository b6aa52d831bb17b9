"""The benchmark of every command: that it leaves none out, and what it takes for too fast."""

import pytest

from benchmarks.commands.cases import CASES, untimed
from benchmarks.commands.timing import MAX_GROWTH, Cost, growth


def test_every_command_format_and_function_has_a_case():
    assert untimed(CASES) == []


@pytest.mark.parametrize(
    "name", ["gate gather -o junit", "operator release", "trimtab.size", "UsageSeries.steps"]
)
def test_one_that_has_no_case_is_reported(name):
    assert name in untimed([case for case in CASES if name not in case.covers])


@pytest.mark.parametrize(("power", "too_fast"), [(0, False), (1, False), (1.5, True), (2, True)])
def test_a_high_fixed_cost_does_not_hide_growth(power, too_fast):
    sizes = (12, 60, 600)
    costs = [Cost(0, 2 + 0.2 * (size / 60) ** power, 0) for size in sizes]
    assert (growth(costs, sizes, "cpu") > MAX_GROWTH) == too_fast
