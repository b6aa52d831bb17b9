"""A pass that is shared among processes gives what one process gives."""

import asyncio
import multiprocessing
from types import SimpleNamespace

import pytest

from trimtab.features.apply.logic.desired import Name
from trimtab.operator.automation.forecasts import Outlooks
from trimtab.operator.sizing import stored


def outlooks_of(passes, meanwhile=lambda: None):
    """Every workload's rows and outlooks, as for hourly automation."""
    outlooks, found = Outlooks(), {}
    hourly = outlooks.witnesses(lambda _: SimpleNamespace(hourly_cpu=True))

    async def collect():
        how = {"refresh": False, "stored_only": True, "witness_for": hourly}
        settings = passes.request.settings
        async for sized in passes.sizer.size(passes.snapshot, lambda _: settings, **how):
            outlooks.take(sized)
            for key, rows in sized.rows.items():
                name = Name(sized.namespace.name, key)
                found[name] = rows, outlooks.of(name)
            meanwhile()

    asyncio.run(collect())
    return found


@pytest.fixture
def refreshed(passes):
    whole = passes(history="3h")
    whole.rows(refresh=True)
    return whole


def test_processes_give_the_same_rows_and_outlooks(refreshed, monkeypatch):
    wanted = outlooks_of(refreshed)
    assert sum(any(o.hourly_cpu for o in seen.values()) for _, seen in wanted.values()) > 20
    monkeypatch.setattr(stored, "WORTH_SHARING", 1)
    monkeypatch.delattr(stored, "rows_of")  # so that only another process can size
    assert outlooks_of(refreshed) == wanted


def test_the_pass_goes_on_when_they_are_killed(refreshed, monkeypatch):
    wanted, others, killed = outlooks_of(refreshed), set(multiprocessing.active_children()), set()
    assert len({name.namespace for name in wanted}) > 2
    monkeypatch.setattr(stored, "WORTH_SHARING", 1)
    monkeypatch.setattr(stored, "PROCESSES", 1)

    def kill():
        for each in set(multiprocessing.active_children()) - others:
            each.kill()
            each.join()
            killed.add(each)

    assert outlooks_of(refreshed, kill) == wanted
    assert killed
