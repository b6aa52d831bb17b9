import httpx
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.vectors import (
    CRANE_NOW,
    CRANE_WINDOW,
    crane_usage,
    cuts_of,
    estimate_of,
    load_vectors,
    pod_usage,
    scraped,
    subject_for,
)
from trimtab.base.resources import GI, MI, Amounts, parse_amount, round_up
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.sizing.estimates import Estimate
from trimtab.sizing.peers import promql
from trimtab.sizing.peers.crane import IRATE_RANGE, CraneEstimator
from trimtab.sizing.peers.crane_settings import CraneSettings

CASES = {case["name"]: case for case in load_vectors("crane")["cases"]}
ESTIMATE_ONLY = [
    name
    for name, case in CASES.items()
    if not case["oom"]
    and "specification" not in case["config"]
    and all(each["cpu"] and each["memory"] for each in case["containers"])
]
SHORT_WINDOW = Span(CRANE_NOW - 6 * HOUR, CRANE_NOW + 17 * SECOND)


def estimate(pods, config=None, window=CRANE_WINDOW, cuts=(), **workload):
    estimator = CraneEstimator(subject_for(window, **workload), CraneSettings.parse(config or {}))
    return estimate_of(estimator, pods, window, cuts)


def usage(cpu=(), memory=()):
    return [crane_usage({"cpu": cpu, "memory": memory})]


def codes(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize("name", ESTIMATE_ONLY)
def test_the_estimate_truncates_to_cranes_own_answer(name):
    case = CASES[name]
    answers = yaml.safe_load(case["expect"]["recommendedValue"])["resourceRequest"]["containers"]
    for container, answer in zip(case["containers"], answers, strict=True):
        amounts = estimate([crane_usage(container)], case["config"]).amounts
        assert int(amounts.cpu * 1000) / 1000 == parse_amount("cpu", answer["target"]["cpu"])
        assert int(amounts.memory) == parse_amount("memory", answer["target"]["memory"])


def test_an_idle_container_rounds_up_to_115m_and_115mi():
    amounts = estimate(usage([0.001], [5 * MI])).amounts
    assert (round_up("cpu", amounts.cpu), round_up("memory", amounts.memory)) == (0.115, 115 * MI)


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("flaw: no cpu samples gives 0", (None, 230 * MI)),
        ("no memory samples", (0.23, None)),
    ],
)
def test_a_resource_without_samples_is_unknown(name, amounts):
    found = estimate([crane_usage(CASES[name]["containers"][0])]).amounts
    assert (found.cpu, found.memory) == pytest.approx(amounts)


def test_no_samples_give_no_answer():
    assert estimate([]) == Estimate(Amounts())


def test_samples_too_far_apart_for_irate_are_explained():
    times = CRANE_NOW - np.arange(20)[::-1] * 5 * MINUTE
    result = estimate([pod_usage("web-0", cpu=(times, [1] * 20), interval=5 * MINUTE)])
    assert (result.amounts.cpu, codes(result)) == (None, ["crane-not-enough-data"])


def test_use_above_the_top_bucket_is_noted():
    (note,) = estimate(usage([100], [200 * GI])).notes
    assert note.code == "crane-clipped"
    assert "200Gi" in note.message
    assert "mem-histogram-max-value" in note.message


def test_equal_weights_keep_one_spike_from_setting_the_request():
    pods = usage([0.05] * 100 + [4])
    assert estimate(pods).amounts.cpu == pytest.approx(4.715)
    assert estimate(pods, {"cpu-sample-weight": "equal"}).amounts.cpu == pytest.approx(0.115)


def test_exponential_buckets_have_the_edges_of_their_ratio():
    config = {"cpu-histogram-bucket-size": "10m", "cpu-histogram-bucket-ratio": "2"}
    assert estimate(usage([0.04]), config).amounts.cpu == pytest.approx(0.07 * 1.15)


@pytest.mark.parametrize(
    "config", [{"cpu-histogram-half-life": "1h"}, {"cpu-model-history-length": "23h"}]
)
def test_decay_or_a_short_history_forgets_yesterdays_cpu_only(config):
    pods = usage([2.05] * 600 + [0.05] * 1440, [GI] * 600 + [MI] * 1440)
    before, after = estimate(pods).amounts, estimate(pods, config).amounts
    assert (before.cpu, after.cpu) == pytest.approx((2.415, 0.115))
    assert after.memory == before.memory


def test_the_grid_ends_at_the_last_whole_minute_and_misses_what_lies_between_its_points():
    times = CRANE_NOW + np.array([-60, -30, 0, 10]) * SECOND
    pods = [pod_usage("web-0", memory=(times, [MI, GI, MI, GI]))]
    assert estimate(pods, window=SHORT_WINDOW).amounts.memory == pytest.approx(115 * MI)


@pytest.mark.parametrize(
    ("age", "answered"), [(0, False), (3 * MINUTE - 1, False), (3 * MINUTE, True), (-DAY, True)]
)
def test_a_workload_gets_no_answer_during_its_cooldown(age, answered):
    result = estimate(usage([1], [GI]), created=CRANE_NOW - age)
    assert (result.amounts != Amounts()) == answered
    assert codes(result) == ([] if answered else ["crane-cooldown"])


def test_a_reading_is_still_seen_in_a_chunk_that_is_left_out():
    times = CRANE_NOW - HOUR + np.arange(4) * MINUTE
    pods = [pod_usage("web-0", memory=(times, [MI, MI, MI, 950 * MI]))]
    config = {"mem-sample-weight": "equal", "mem-request-percentile": "0.5"}
    found = estimate(pods, config, cuts=[times[-1] + 1]).amounts.memory
    assert found == pytest.approx(1150 * MI)


@settings(max_examples=40)
@given(st.integers(0, 99), st.floats(0.01, 1), st.sampled_from(["0", "2m"]), st.data())
def test_the_answer_does_not_depend_on_the_chunks(seed, percentile, half_life, data):
    _, pods = scraped(seed, Span(SHORT_WINDOW.start - HOUR, CRANE_NOW - HOUR), 30 * SECOND)
    config = {"cpu-histogram-bucket-size": "1m", "mem-histogram-bucket-size": "128Ki"}
    for prefix in ("cpu", "mem"):
        config[f"{prefix}-request-percentile"] = f"{percentile:.4f}"
        config[f"{prefix}-histogram-half-life"] = half_life
    whole = estimate(pods, config, SHORT_WINDOW)
    assert None not in (whole.amounts.cpu, whole.amounts.memory)
    assert estimate(pods, config, SHORT_WINDOW, data.draw(cuts_of(SHORT_WINDOW, pods))) == whole


@pytest.mark.parametrize("interval", [15 * SECOND, 100 * SECOND])
def test_points_and_estimate_match_cranes_queries_on_prometheus(prometheus_with, interval):
    series, pods = scraped(1, Span(SHORT_WINDOW.start + HOUR, CRANE_NOW), interval)
    url = prometheus_with(series).url
    grid = promql.Grid(SHORT_WINDOW, MINUTE)

    def query(text):
        bounds = {"start": SHORT_WINDOW.start / 1000, "end": CRANE_NOW / 1000, "step": 60}
        reply = httpx.get(f"{url}/api/v1/query_range", params={"query": text} | bounds)
        points = {pod.pod: {} for pod in pods}
        # A restarted container's old series lingers; only the newer one is in a pod's usage.
        for each in sorted(reply.json()["data"]["result"], key=lambda r: r["metric"].get("id", "")):
            points[each["metric"]["pod"]] |= {t * 1000: float(v) for t, v in each["values"]}
        return points

    selector = '{container!="POD",namespace="shop",pod=~"^web-[0-9]+$",container="app"}'
    cpu = query(f"irate(container_cpu_usage_seconds_total{selector}[3m])")
    memory = query(f"container_memory_working_set_bytes{selector}")
    for pod in pods:
        ours = dict(zip(*promql.irate(pod.cpu, grid, IRATE_RANGE), strict=True))
        assert ours == pytest.approx(cpu[pod.pod], rel=1e-9)
        assert dict(zip(*promql.instant(pod.memory, grid), strict=True)) == memory[pod.pod]

    def by_hand(points, size):
        values = np.sort([value for pod in points.values() for value in pod.values()])
        reached = values[np.cumsum(values) >= 0.99 * values.sum()][0]
        return (reached // size + 1) * size * 1.15

    amounts = estimate(pods, window=SHORT_WINDOW, cuts=[CRANE_NOW - 2 * HOUR]).amounts
    assert amounts.cpu == pytest.approx(by_hand(cpu, 0.1))
    assert amounts.memory == pytest.approx(by_hand(memory, 100 * MI))
