"""Shards of a real API server and Prometheus."""

import json

import pytest

import trimtab


@pytest.fixture(scope="module")
def scan(fleet):
    given = {"kubeconfig": fleet.kubeconfig, "prometheus": fleet.prometheus}
    given |= {"history": f"{fleet.truth['days']}d", "at": fleet.truth["end"], "cache": False}
    given |= {"cpu_price": 0.03, "memory_price": 0.004}
    return lambda **more: trimtab.recommend(**given | more)


def test_sharded_and_unsharded_scans_give_the_same_report(scan, run, save):
    whole, shards = scan(), [scan(shard=f"{index}/7") for index in range(7)]
    sizes = [len(shard.containers) for shard in shards]
    assert 0 in sizes and max(sizes) < sum(sizes) == len(whole.containers)
    assert whole.complete and whole.savings.nodes
    assert all(shard.complete and shard.savings.nodes is None for shard in shards)

    files = [save(f"{index}.json", shard) for index, shard in enumerate(shards)]
    merged = run("merge", *reversed(files), "-ojson")
    assert (merged.status, merged.out) == (0, trimtab.render(whole, "json"))


def test_apply_plans_the_same_from_merged_shards(scan, fleet, run, save):
    given = {"namespace": "shop", "history": "2d", "at": None}
    shards = [scan(**given, shard=f"{index}/2") for index in range(2)]
    merged = save("merged.json", run("merge", save("shards.json", *shards), "-ojson").out)
    own = save("own.json", max(shards, key=lambda shard: len(shard.containers)))
    apply = ("apply", "--kubeconfig", fleet.kubeconfig, "--mode=rollout", "--dry-run")
    plans = [run(*apply, "--report", file) for file in (merged, own)]
    assert json.loads(merged.read_text())["shard"] is None
    assert plans[0].status == 0 and "shop/Deployment/" in plans[0].out, plans[0].out
    assert plans[0].out == plans[1].out
