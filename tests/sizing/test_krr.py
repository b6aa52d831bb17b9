import pickle

import httpx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builders import hpa
from tests.support.vectors import cuts_of, estimate_of, pod_usage, scraped, subject_for
from trimtab.base.resources import GI, MI, Amounts
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.sizing.peers import promql
from trimtab.sizing.peers.krr import STEP, KrrEstimator

NOW = 1_700_000_123 * SECOND
WINDOW = Span(NOW - 8 * HOUR, NOW + 1)
SELECTOR = '{namespace="shop",pod=~"web-0|web-1|web-2",container="app"}'
RATE = f"max(rate(container_cpu_usage_seconds_total{SELECTOR}[75s])) by (container, pod, job)"
COUNTER = f"max(container_cpu_usage_seconds_total{SELECTOR}) by (container, pod, job)"
MEMORY = f"max(container_memory_working_set_bytes{SELECTOR}) by (container, pod, job)"


def estimate(pods, window=WINDOW, cuts=(), **workload):
    return estimate_of(KrrEstimator(subject_for(window, **workload)), pods, window, cuts)


def steady(cpu, memory, name="web-0", length=4 * HOUR, interval=15 * SECOND):
    times = np.arange(NOW - length + interval, NOW + 1, interval)
    cpu, memory = np.full(len(times), cpu), np.full(len(times), memory)
    return pod_usage(name, cpu=(times, cpu), memory=(times, memory), interval=interval)


def codes(result):
    return [note.code for note in result.notes]


def ask(url, query):
    reply = httpx.get(f"{url}/api/v1/query", params={"query": query, "time": NOW / 1000})
    return {each["metric"]["pod"]: each for each in reply.json()["data"]["result"]}


def per_pod(url, query):
    return [float(each["value"][1]) for each in ask(url, query).values()]


def test_the_busiest_pod_sets_each_resource():
    amounts = estimate([steady(0.2, GI), steady(0.9, 200 * MI, "web-1", HOUR)]).amounts
    assert (amounts.cpu, amounts.memory) == pytest.approx((0.9, 1.15 * GI))


def test_an_idle_container_gets_the_minimums():
    assert estimate([steady(0, MI)]).amounts == Amounts(0.01, 100 * MI)


def test_no_samples_give_no_answer():
    result = estimate([])
    assert (result.amounts, codes(result)) == (Amounts(), ["krr-not-enough-data"] * 2)


@pytest.mark.parametrize(("steps", "answered"), [(49, False), (50, True)])
def test_a_hundred_points_over_all_pods_are_enough(steps, answered):
    result = estimate([steady(1, GI, name, steps * STEP) for name in ("web-0", "web-1")])
    assert (result.amounts.cpu is not None, result.amounts.memory is not None) == (answered,) * 2
    assert codes(result) == ([] if answered else ["krr-not-enough-data"] * 2)


def test_scrapes_too_far_apart_give_memory_but_no_cpu():
    result = estimate([steady(1, GI, interval=2 * MINUTE)])
    assert (result.amounts, codes(result)) == (Amounts(None, 1.15 * GI), ["krr-not-enough-data"])


def test_an_hpa_withholds_only_the_resource_that_it_targets_for_the_whole_pod():
    targets = hpa("cpu") + hpa("memory", 70, "app")
    result = estimate([steady(1, GI)], autoscalers=targets)
    assert (result.amounts, codes(result)) == (Amounts(None, 1.15 * GI), ["krr-hpa"])


def test_missing_data_is_reported_before_an_hpa():
    result = estimate([], autoscalers=hpa("cpu"))
    assert "krr-hpa" not in codes(result)


def test_a_pod_that_fills_the_window_gets_its_exact_quantile_from_a_small_summary():
    window = Span(NOW - 14 * DAY, NOW + 1)
    pod = steady(0.0, GI, length=15 * DAY)
    pod.cpu.values[:] = np.random.default_rng(0).lognormal(0, 1, len(pod.cpu.values))
    estimator = KrrEstimator(subject_for(window))
    found = estimate_of(estimator, [pod], window, range(window.start, NOW, 6 * HOUR)).amounts.cpu
    points = promql.rate(pod.cpu, promql.Grid(window, STEP)).values
    assert found == pytest.approx(np.quantile(points, 0.95), rel=1e-3)
    assert len(pickle.dumps(estimator)) < points.nbytes / 10


@settings(max_examples=40)
@given(st.integers(0, 99), st.sampled_from([HOUR, 8 * HOUR]), st.data())
def test_the_answer_does_not_depend_on_the_chunks(seed, length, data):
    start = WINDOW.start - 10 * MINUTE
    _, pods = scraped(seed, Span(start, start + length), 20 * SECOND)
    assert estimate(pods, cuts=data.draw(cuts_of(WINDOW, pods))) == estimate(pods)


@pytest.mark.parametrize(("seconds", "jitter"), [(15, 2000), (30, 9000), (60, 2000), (60, 0)])
def test_points_and_estimate_match_krrs_queries_on_prometheus(prometheus_with, seconds, jitter):
    series, pods = scraped(2, Span(WINDOW.start + 5 * MINUTE, NOW), seconds * SECOND, jitter)
    url = prometheus_with(series).url

    rates = ask(url, f"{RATE}[8h:75s]")
    for pod in pods:
        theirs = {time * SECOND: float(value) for time, value in rates[pod.pod]["values"]}
        ours = dict(zip(*promql.rate(pod.cpu, promql.Grid(WINDOW, STEP)), strict=True))
        assert ours == pytest.approx(theirs, rel=1e-9)

    amounts = estimate(pods, cuts=range(WINDOW.start, NOW, HOUR)).amounts
    cpu = max(per_pod(url, f"quantile_over_time(0.95, {RATE}[8h:75s])"))
    assert amounts.cpu == pytest.approx(cpu, rel=1e-9)
    assert amounts.memory == 1.15 * max(per_pod(url, f"max_over_time({MEMORY}[8h:75s])"))


def test_points_are_counted_as_krrs_queries_count_them(prometheus_with):
    series, pods = scraped(3, Span(NOW - 55 * MINUTE, NOW), 50 * SECOND)
    url = prometheus_with(series).url
    notes = estimate(pods, cuts=range(NOW - HOUR, NOW, 7 * MINUTE)).notes
    for note, query in zip(notes, (COUNTER, MEMORY), strict=True):
        points = sum(per_pod(url, f"count_over_time({query}[8h:75s])"))
        assert note.message.endswith(f"finds {points:.0f}")
