"""Contenders for a real Lease, and the fence on a leader's writes."""

import asyncio
import contextlib
import itertools
import threading

import pytest

from tests.cluster.guard.cluster import Space, outcomes, rollout
from tests.cluster.informers.support import Wire, running, until
from trimtab.base.times import SECOND
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.fence import Fence, Fenced, uptime
from trimtab.cluster.client.writing import write
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.leadership import Leadership
from trimtab.cluster.guard.model import Rules

pytestmark = pytest.mark.lab

_numbers = itertools.count()


@pytest.fixture
def space(server):
    return Space(server.api, server.kubeconfig, f"leases-{next(_numbers)}")


@contextlib.asynccontextmanager
async def contender(access, space, identity, seconds=2):
    async with (
        Client(access) as client,
        running(Leadership(client, space.name, "lease", identity, seconds * SECOND)) as leadership,
    ):
        yield leadership


def lease(space):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{space.name}/leases/lease"
    return space.api.send("GET", path)["spec"]


def test_one_leads_and_hands_over_without_waiting_for_expiry(server, space):
    """The second has the same identity, as when a pod is replaced but its old process lives on."""

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            async with contender(server.access, space, "pod-0", seconds=3600) as first:
                fence = await first.acquired()
                second = await stack.enter_async_context(contender(server.access, space, "pod-0"))
                await until(lambda: second.holder)
                assert first.is_leader and not second.is_leader
            assert not fence.seconds_left
            await until(lambda: second.is_leader)
            before = lease(space)
            await until(lambda: lease(space)["renewTime"] > before["renewTime"])
            assert lease(space)["leaseTransitions"] == 1
        assert lease(space)["holderIdentity"] == ""

    asyncio.run(main())


@pytest.mark.parametrize("year", [1999, 2999])
def test_expiry_goes_by_what_was_seen_and_not_by_the_holders_clock(server, space, year):
    renewed = f"{year}-01-01T00:00:00.000000Z"
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 1, "renewTime": renewed}
    space.create("coordination.k8s.io/v1", "Lease", "lease", spec=spec)

    async def main():
        began = uptime()
        async with contender(server.access, space, "me") as me:
            await until(lambda: me.is_leader)
            assert uptime() >= began + 1

    asyncio.run(main())


def test_a_leader_that_is_cut_off_steps_down_first_and_then_stands_by(server, space):
    space.create("coordination.k8s.io/v1", "Lease", "lease")  # as the chart makes it

    async def main():
        async with Wire(server.access) as wire, contender(wire.access, space, "old") as old:
            first_term = await old.acquired()
            wire.cut()
            lost = asyncio.create_task(old.lost())
            async with contender(server.access, space, "new") as new:
                await new.acquired()
                assert not old.is_leader
                await lost
                await until(lambda: old.problem)
                wire.down = False
                await until(lambda: old.holder == "new")
            assert (await old.acquired()).seconds_left and not first_term.seconds_left

    asyncio.run(asyncio.wait_for(main(), 120))


def test_a_frozen_leaders_step_is_refused_before_it_has_noticed_anything(server, space):
    web, taken_over = space.deployment(), threading.Event()

    async def standby():
        async with contender(server.access, space, "new") as new:
            await until(lambda: new.is_leader)
            taken_over.set()

    async def main():
        async with (
            contender(server.access, space, "old") as old,
            Client(server.access, await old.acquired()) as client,
        ):
            guard = Guard(client, Rules())
            run = await guard.begin()
            thread = threading.Thread(target=asyncio.run, args=[standby()])
            thread.start()
            thread.join()  # this freezes the leader's event loop
            assert taken_over.is_set() and old.holder == "old" and not old.is_leader
            return await guard.carry_out(run, [rollout(web)])

    results = asyncio.run(main())
    assert outcomes(results) == ["unreachable"] and not results[0].may_have_changed
    assert "no longer holds the Lease" in results[0].message
    assert space.cpu(web) == "1" and not space.events()


def test_a_write_is_not_sent_if_the_term_ends_while_it_connects(server, space):
    path, fence = f"/api/v1/namespaces/{space.name}/configmaps", Fence(uptime() + 3600)

    async def main():
        async with Wire(server.access) as wire:
            async with Client(wire.access, fence) as client:
                await write(client, "POST", path, {"metadata": {"name": "in-time"}})
            wire.on_connect = fence.end
            async with Client(wire.access, fence) as client:
                with pytest.raises(Fenced):
                    await write(client, "POST", path, {"metadata": {"name": "late"}})
                return (await client.get(path, dict))["items"]

    assert [each["metadata"]["name"] for each in asyncio.run(main())] == ["in-time"]
