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


def test_a_weighted_semaphore_admits_a_heavy_task_alone_and_in_its_turn():
    running, seen = [], []

    async def work(semaphore, weight):
        async with semaphore.holding(weight):
            running.append(weight)
            seen.append(list(running))
            await asyncio.sleep(0)
            running.remove(weight)

    async def main():
        semaphore = tasks.WeightedSemaphore(10)
        await tasks.together(*(work(semaphore, weight) for weight in (4, 6, 25, 1, 2)))

    asyncio.run(main())
    assert seen == [[4], [4, 6], [25], [1], [1, 2]]
