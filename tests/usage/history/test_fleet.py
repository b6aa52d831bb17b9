"""`recommend` gives the synthetic cluster's known answers, by every way that history can arrive."""

import httpx
import numpy as np
import pytest

from benchmarks.fleet.build import Recipe
from benchmarks.fleet.truth import KEY, mismatches
from tests.support.profiles import assert_same

HOUR = 3600


def options(fleet, earlier=0, **more):
    window = {"history": f"{fleet.truth['days']}d", "at": fleet.truth["end"] - earlier}
    return {"kubeconfig": fleet.kubeconfig, "prometheus": fleet.prometheus} | window | more


def bytes_sent(fleet):
    lines = httpx.get(f"{fleet.prometheus}/metrics", trust_env=False).text.splitlines()
    sums = [line for line in lines if line.startswith("prometheus_http_response_size_bytes_sum")]
    return sum(float(line.split()[-1]) for line in sums if "/api/v1/read" in line)


def assert_true(fleet, scan, report):
    assert report["complete"]
    assert mismatches(fleet.truth, report) == []
    for row in fleet.truth["containers"]:
        profile = scan.profile(*(row[part] for part in KEY))
        found = {
            "cpu_samples": profile.pooled.counts.sum(),
            "cpu_startup_samples": profile.startup.counts.sum(),
            "cpu_startup_max": max(profile.startup.peaks, default=None),
            "cpu_steady_max": max(profile.busiest.peaks, default=None),
            "throttled_hours": len(profile.throttling.hours),
            "throttled_periods": profile.throttling.throttled.sum(),
        }
        # An hour's busiest pod need not be the one with its highest sample.
        assert (found.pop("cpu_steady_max") or 0) <= (row["cpu_steady_max"] or 0) + 1e-9
        assert found == pytest.approx({name: row[name] for name in found}), row["workload"]
        if row["hot_leader"]:
            assert np.nanmedian(profile.load.top) > 5 * row["cpu_p50"]


def test_the_fleet_has_what_these_tests_are_about(fleet):
    rows = fleet.truth["containers"]
    assert any(row["hot_leader"] for row in rows)
    assert any(row["oom_kills"] for row in rows)
    assert any(row["throttled_periods"] > 10**5 for row in rows)
    assert any((row["cpu_startup_max"] or 0) > 3 * (row["cpu_steady_max"] or 9) for row in rows)


def test_without_a_cache_or_a_url(fleet, scan):
    given = options(fleet, cache=False)
    del given["prometheus"]
    assert_true(fleet, scan, scan(**given))


def test_the_report_has_the_clusters_version(fleet, scan):
    report = scan(**options(fleet, history="1h", cache=False))
    assert report["cluster"]["kubernetes"] in fleet.api.kubectl("get", "--raw", "/version")


def test_from_the_cache(fleet, scan):
    before = bytes_sent(fleet)
    cold = scan(**options(fleet, read_method="remote-read"))
    assert_true(fleet, scan, cold)
    between = bytes_sent(fleet)
    warm = scan(**options(fleet, read_method="remote-read"))
    assert_true(fleet, scan, warm)
    assert warm == cold
    assert bytes_sent(fleet) - between < (between - before) / 4


def test_while_the_window_moves_shrinks_and_grows(fleet, scan):
    scan(**options(fleet, 7 * HOUR + 77))
    for earlier, history in ((30 * HOUR, "1d"), (HOUR // 2, "5h"), (2 * HOUR, "68h")):
        moved = options(fleet, earlier, history=history, namespace="shop")
        wanted, profiles = scan(**moved, cache=False), scan.histories["shop"].profiles
        assert scan(**moved) == wanted
        for key, profile in profiles.items():
            assert_same(scan.histories["shop"].profiles[key], profile)
    assert_true(fleet, scan, scan(**options(fleet)))


@pytest.mark.lab
def test_a_fleet_with_another_seed(_servers, scan):
    with _servers.fleet(Recipe(containers=30, days=1, seed=2)) as other:
        for _ in ("into the cache", "from it"):
            assert_true(other, scan, scan(**options(other)))
