"""Slow work inside the event loop lets other tasks go on."""

import asyncio

from trimtab.base import tasks


def test_other_tasks_run_between_slow_items(monkeypatch):
    monkeypatch.setattr(tasks, "_SECONDS_BETWEEN_PAUSES", -1)
    order = []

    async def work(items):
        async for item in tasks.with_pauses(items):
            order.extend(item)

    asyncio.run(tasks.together(work("abc"), work("123")))
    assert "".join(order) == "a1b2c3"
