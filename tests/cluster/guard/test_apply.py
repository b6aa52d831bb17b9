"""Whatever befalls the real `trimtab apply`, a rerun finishes it, and `undo` reverts it."""

import threading
from itertools import chain

import pytest

from tests.cluster.guard import shop as shops
from tests.cluster.guard.cluster import url
from tests.cluster.guard.processes import process
from tests.cluster.guard.proxy import FAULTS, failure
from tests.cluster.guard.shop import Shop, cpu_of, save_report
from tests.cluster.snapshot import objects
from tests.support import history
from trimtab.base.quantity import Quantity
from trimtab.base.times import HOUR, SECOND

pytestmark = pytest.mark.lab

# For each batch the ledger and the record; for each step the change and its Event. A patch's
# fields are handed back between those two.
WRITES = {"rollout": 10, "in-place": 6}
KILLS = [(mode, at + 1, "rerun") for mode, count in WRITES.items() for at in range(count)]
# To an undo, only the records and the changes make a difference.
KILLS += [("rollout", at, "undo") for at in (2, 3, 7, 8)]
KILLS += [("in-place", at, "undo") for at in (2, 3, 5)]


@pytest.fixture
def new_shop(space, run, tmp_path):
    return lambda mode: Shop(space, run, tmp_path, mode)


def kill_after(writes, proxy, words):
    """With SIGKILL, once that many writes have landed, and before the last one's reply."""
    doomed = process([*words, "--kubeconfig", proxy.kubeconfig], proxy.kubeconfig.with_name("out"))

    def count(request):
        reply = request.forward()
        if len(seen) == writes:
            doomed.kill()
        return reply

    seen = proxy.on_write("", count, times=writes)
    doomed.start()
    doomed.join()
    assert doomed.exitcode == -9


@pytest.mark.parametrize(("mode", "writes", "then"), KILLS)
def test_killed_after_every_write(new_shop, proxy, mode, writes, then):
    shop = new_shop(mode)
    kill_after(writes, proxy, shop.apply)
    if then == "rerun":
        shop.rerun()
    shop.undo_every_run()


@pytest.mark.parametrize(("mode", "writes"), [("rollout", 2), ("rollout", 6), ("in-place", 2)])
def test_an_oom_killed_undo_is_finished_by_the_next(new_shop, proxy, mode, writes):
    shop = new_shop(mode)
    shop.rerun()
    kill_after(writes, proxy, ["undo", "--yes"])
    assert not shop.is_original()
    shop.undo_every_run()


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *(("rollout", name) for name in FAULTS),
        ("in-place", "409"),
        ("in-place", "500 after landing"),
    ],
)
def test_a_fault_at_every_write_is_ridden_out_and_nothing_counts_twice(
    new_shop, space, proxy, run, mode, name
):
    shop, hit = new_shop(mode), set()

    def answer(request):
        never_conflicts = name == "409" and "/events" in request.path
        if not request.writes or never_conflicts or (request.path, request.body) in hit:
            return request.forward()
        hit.add((request.path, request.body))
        return FAULTS[name](request)

    proxy.answer = answer
    done = run(*shop.apply, "--kubeconfig", proxy.kubeconfig)
    assert done.status == 0 and "2 steps: 2 done." in done.out
    assert len(hit) >= WRITES[mode] - (2 if name == "409" else 0)
    shop.check_finished()
    assert sum(len(each["nodes"]) for each in space.stored("ledger", "entries")) == 2
    assert len(space.stored("run", "records")) == len(space.events()) == 2
    assert run("undo", "--yes", "--kubeconfig", proxy.kubeconfig).status == 0
    assert shop.is_original()


@pytest.mark.parametrize(
    ("part", "status", "outcome"),
    [
        ("/deployments/", 409, "unreachable"),
        ("/deployments/", 429, "unreachable"),
        ("/deployments/", 500, "unknown"),
        ("trimtab-ledger", 500, "unreachable"),
        ("trimtab-run-", 500, "unreachable"),
    ],
)
def test_a_lasting_fault_stops_it_half_way(
    new_shop, space, proxy, run, monkeypatch, part, status, outcome
):
    monkeypatch.setattr("trimtab.cluster.client.writing._MOST_CONFLICTS", 3)
    shop = new_shop("rollout")
    proxy.on_write(part, lambda request: failure(status), times=1000)
    done = run(*shop.apply, "--kubeconfig", proxy.kubeconfig)
    assert done.status == 3 and f"1 done, 1 {outcome}." in done.out
    assert cpu_of(*space.specs(shop.items[1])) == "1"
    assert len(space.stored("run", "records")) == (2 if outcome == "unknown" else 1)
    shop.rerun()
    shop.undo_every_run()


def test_a_restart_of_the_api_server_in_mid_write(new_shop, proxy, run, own_server):
    shop = new_shop("rollout")

    def crash(request):
        request.forward()
        own_server.process().kill()
        while own_server.process():
            pass

    proxy.on_write("/horizontalpodautoscalers/", crash)
    try:
        done = run(*shop.apply, "--kubeconfig", proxy.kubeconfig)
    finally:
        own_server.start()
    assert done.status == 3 and "1 unknown, 1 skipped." in done.out
    shop.rerun()
    shop.undo_every_run()


def rollouts(report):
    return "apply", "--report", report, "--mode", "rollout", "--observe", "0", "--yes"


def shrunk(space):
    listed = space.api.send("GET", f"/apis/apps/v1/namespaces/{space.name}/deployments")
    return [cpu_of(item["spec"]) for item in listed["items"]].count("250m")


def test_two_runs_at_once_stay_within_one_cap(space, proxy, run, tmp_path):
    items = [shops.deployment(space, f"web-{n}") for n in range(10)]
    both = threading.Barrier(2, timeout=120)

    def together(request):
        both.wait()  # so each has planned five, and found the ledger empty
        return request.forward()

    proxy.on_write("/configmaps", together, times=2)
    limits = "--max-restarts", 6, "--kubeconfig", proxy.kubeconfig
    rivals = [
        process(
            [*rollouts(save_report(tmp_path / name, space, half)), *limits],
            tmp_path / f"{name}.out",
        )
        for name, half in (("a", items[:5]), ("b", items[5:]))
    ]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert not both.broken and max(rival.exitcode for rival in rivals) == 3
    assert shrunk(space) == len(space.stored("run", "records")) == 6
    for line in run("undo", "--list").out.splitlines()[1:]:
        assert run("undo", line.split()[0], "--yes").status == 0
    assert shrunk(space) == 0


def test_the_default_cap_holds_from_empty_state_and_for_the_next_run(space, run, tmp_path):
    items = [shops.deployment(space, f"web-{n}") for n in range(100)]
    done = run(*rollouts(save_report(tmp_path / "all.json", space, items)))
    assert done.status == 3 and "50 ready, 50 rate-cap." in done.out
    again = run(*rollouts(save_report(tmp_path / "last.json", space, items[-1:])))
    assert again.status == 3 and "--max-restarts" in again.out
    assert shrunk(space) == 50


def test_nothing_changes_before_there_is_history_nor_a_second_time(
    space, proxy, run, prometheus_with
):
    """Two containers outgrow a Pod LimitRange, and a pod comes back with the old requests."""
    limits = [{"type": "Pod", "max": {"memory": "3Gi"}}]
    space.create("v1", "LimitRange", "most", spec={"limits": limits})
    names, end = ("app", "side"), objects.END * SECOND
    sizes = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    web = shops.deployment(space, "web", *(objects.container(n, resources=sizes) for n in names))
    owner = shops.replica_set(space, web)
    pod = shops.pod(space, owner, "x2k4p")
    where = space.name, pod["metadata"]["name"], history.scrapes(end - 2 * HOUR, end)
    usage = (history.container(*where, name=n, cores=0.1, memory=1900 * 2**20) for n in names)
    backend = prometheus_with(chain.from_iterable(usage)).url

    def apply(address, *flags):
        proxy.requests.clear()
        window = "--at", objects.END, "--history", "2h", "--no-cache", "--prometheus", address
        scope = "-n", space.name, "--kubeconfig", proxy.kubeconfig
        done = run("apply", *scope, *window, "--mode", "rollout", "--observe", "0", "-y", *flags)
        return done, any(each.writes for each in proxy.requests)

    enough = "--min-history", "30m"
    unread, wrote = apply(f"{backend}/no-store-here", *enough)
    assert unread.status == 3 and not wrote
    too_short, wrote = apply(backend, "--resource", "cpu")
    assert "Nothing to change." in too_short.out and not wrote

    assert "1 step: 1 done." in apply(backend, *enough)[0].out
    containers = space.get(web)["spec"]["template"]["spec"]["containers"]
    assert cpu_of(*space.specs(web)) != "1"
    held = sum(Quantity.parse(each["resources"]["limits"]["memory"]).amount for each in containers)
    assert 2.9 * 2**30 < held <= 3 * 2**30
    space.api.send("DELETE", url(pod), {"gracePeriodSeconds": 0})
    shops.pod(space, owner, "x2k4p")
    again, wrote = apply(backend, *enough)
    assert "Nothing to change." in again.out and not wrote
