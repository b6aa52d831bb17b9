import numpy as np
import pytest

from tests.support.vectors import load_vectors
from trimtab.base.times import HOUR, SECOND
from trimtab.sizing.peers.histogram import Buckets, Histogram


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("case", load_vectors("histogram")["cases"], ids=lambda case: case["name"])
def test_buckets_and_percentiles_match_the_original(case, one_by_one):
    buckets = Buckets(case["max"], case["size"], case.get("ratio", 1))
    half_life = case["halfLifeSeconds"] and case["halfLifeSeconds"] * SECOND
    histogram = Histogram(buckets, case["epsilon"], half_life)
    samples = np.array(case["samples"], float).reshape(-1, 3)
    for batch in samples[:, None] if one_by_one else [samples]:
        histogram.add(batch[:, 0], batch[:, 1], batch[:, 2].astype(np.int64) * SECOND)

    expect = case["expect"]
    assert buckets.count == expect["numBuckets"]
    assert buckets.find(samples[:, 0]).tolist() == expect["buckets"]
    results = [histogram.percentile(share) for share in case["percentiles"]]
    wanted = [result or None for result in expect["results"]]  # the original's 0 is "empty"
    exact = case["kind"] == "linear" or None in wanted
    assert results == (wanted if exact else pytest.approx(wanted, rel=1e-12))


def test_thousands_of_half_lives_in_one_batch_do_not_overflow():
    histogram = Histogram(Buckets(100, 1), 1e-10, HOUR)
    histogram.add(np.repeat([50.5, 2.5], 2500), np.ones(5000), np.arange(5000) * HOUR)
    assert histogram.percentile(0.99) == 3


def test_a_value_too_large_for_an_integer_lands_in_the_top_bucket():
    assert Buckets(100, 0.1).find(np.array([1e300, -1.0])).tolist() == [1000, 0]
