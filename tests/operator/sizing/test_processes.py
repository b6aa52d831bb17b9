"""Checks that a pass in worker processes gives the same results as one in this process."""

import asyncio
import multiprocessing
from types import SimpleNamespace

import pytest

from trimtab.features.apply.logic.desired import WorkloadName
from trimtab.operator.automation.forecasts import ForecastCache
from trimtab.operator.sizing import cached


def forecasts_of(passes, meanwhile=lambda: None):
    """Returns every workload's rows and forecasts, as for hourly automation."""
    forecasts, found = ForecastCache(), {}
    hourly = forecasts.collector_factory(lambda _: SimpleNamespace(hourly_cpu=True))

    async def collect():
        how = {"refresh": False, "cached_only": True, "callback_for": hourly}
        settings = passes.request.settings
        async for sized in passes.sizer.size(passes.snapshot, lambda _: settings, **how):
            forecasts.update(sized)
            for key, rows in sized.rows.items():
                name = WorkloadName(sized.namespace.name, key)
                found[name] = rows, forecasts.of(name)
            meanwhile()

    asyncio.run(collect())
    return found


@pytest.fixture
def refreshed(passes):
    whole = passes(history="3h")
    whole.rows(refresh=True)
    return whole


def test_processes_give_the_same_rows_and_forecasts(refreshed, monkeypatch):
    wanted = forecasts_of(refreshed)
    assert sum(any(o.hourly_cpu for o in seen.values()) for _, seen in wanted.values()) > 20
    monkeypatch.setattr(cached, "MIN_WORKLOADS_FOR_POOL", 1)
    monkeypatch.delattr(cached, "rows_of")  # so that only another process can size
    assert forecasts_of(refreshed) == wanted


def test_the_pass_goes_on_when_they_are_killed(refreshed, monkeypatch):
    wanted, others, killed = forecasts_of(refreshed), set(multiprocessing.active_children()), set()
    assert len({name.namespace for name in wanted}) > 2
    monkeypatch.setattr(cached, "MIN_WORKLOADS_FOR_POOL", 1)
    monkeypatch.setattr(cached, "PROCESSES", 1)

    def kill():
        for each in set(multiprocessing.active_children()) - others:
            each.kill()
            each.join()
            killed.add(each)

    assert forecasts_of(refreshed, kill) == wanted
    assert killed
