"""Measures `autoscale tune` on days that it has not seen. docs/tuning-method.md has the method.

    python -m benchmarks.autoscale --traces google2011_jobs.parquet

The file has one row per job, with `id`, `step_s` and `cpu`, a list of cores. The published figures
are from Google's cluster trace of May 2011 (CC BY 4.0), which is not part of this repository.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from trimtab.base.times import DAY, HOUR, MINUTE, SECOND
from trimtab.features.autoscale.logic.replay import Demand, Setup, replay
from trimtab.features.autoscale.logic.tuning import PodOffer, SetupSearch, requests_between
from trimtab.k8s.autoscaling import Autoscaler, Metric

RISK = 0.01
STARTUP = MINUTE
MIN_REPLICAS = 2


def flat(request: int, percent: int) -> Setup:
    return Setup(request, Autoscaler("job", (Metric("cpu", "Utilization", percent),), MIN_REPLICAS))


def judge(job: dict, tuning_days: int, last_day: int | None) -> dict[str, tuple[float, ...]]:
    """Gives core-hours, the share of time overloaded and scalings a day, after the tuning days."""
    step = int(job["step_s"]) * SECOND
    cores = np.array(job["cpu"], float)
    load = np.rint(cores[~np.isnan(cores)] * 1000).astype(int).tolist()
    seen = load[: tuning_days * DAY // step]
    unseen = load[len(seen) : last_day and last_day * DAY // step]
    request = round(np.quantile(seen, 0.95) / 10)
    baseline = flat(request, 70)
    # The traces have no pods, so a pod's price is its CPU request alone.
    offers = [PodOffer(each, each) for each in requests_between(math.ceil(request / 2), request)]
    search = SetupSearch(Demand(seen, step, STARTUP), baseline, MIN_REPLICAS, RISK)
    best = search.cheapest(offers)
    tuned = search.with_max_replicas(best) if best else baseline
    figures = {}
    for name, setup in {"baseline": baseline, "flat 86%": flat(request, 86), "tune": tuned}.items():
        result = replay(Demand(unseen, step, STARTUP), setup)
        figures[name] = (
            sum(result.pods) * setup.request / 1000 * step / HOUR,
            np.mean(result.overloaded),
            np.mean(result.scalings) * DAY / step,
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--traces", type=Path, required=True, help="the Parquet file of jobs")
    parser.add_argument("--tuning-days", type=int, default=6)
    parser.add_argument("--last-day", type=int, help="judge only up to here")
    given = parser.parse_args()
    jobs = pq.read_table(given.traces, columns=["id", "step_s", "cpu"]).to_pylist()
    judged = [judge(job, given.tuning_days, given.last_day) for job in jobs]
    baseline = np.sum([each["baseline"][0] for each in judged])
    print("| Setup | Core-hours | Saved | Overloaded | Worst job | Jobs over 1% | Scalings a day |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in judged[0]:
        hours, overloaded, scalings = np.array([each[name] for each in judged]).T
        print(
            f"| {name} | {hours.sum():,.0f} | {1 - hours.sum() / baseline:.1%} "
            f"| {overloaded.mean():.2%} | {overloaded.max():.2%} "
            f"| {(overloaded > RISK).sum()} of {len(jobs)} | {scalings.mean():.0f} |"
        )


if __name__ == "__main__":
    main()
