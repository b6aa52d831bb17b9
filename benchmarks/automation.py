"""Replay real CPU traces through automation's own decision loop, beside the `vpa` strategy.

Each series is one container of one pod. The clock is simulated, and a sizing pass comes every 15
minutes and sees only the past 14 days. docs/automation.md explains the columns.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from trimtab.base.resources import Amounts, Resources
from trimtab.base.series import Floats, Rates
from trimtab.base.times import DAY, MINUTE, Span
from trimtab.cluster.guard.model import Ref, Rules
from trimtab.features.apply.logic.desired import size_changes
from trimtab.features.apply.model.status import (
    ApiObject,
    LiveWorkload,
    ResizablePod,
    RolloutStatus,
)
from trimtab.features.recommend.logic.bounds.caps import NodeSizes
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import read_request
from trimtab.k8s.crds.automation import AutomationSpec
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Container, ContainerState, Pod, PodSpec, Target, Workload
from trimtab.operator.automation.logic.decisions import decide
from trimtab.operator.automation.logic.forecast import UsageForecast, forecast_usage
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.automation.logic.settings import read_automation
from trimtab.sizing.estimates import Subject
from trimtab.sizing.peers.vpa import VpaEstimator
from trimtab.sizing.risk.estimator import estimate_subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import SLOT
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import PodUsage

SLOTS_A_DAY = DAY // SLOT
SLOTS_A_PASS = 3
HISTORY_DAYS, LEAST_HISTORY_DAYS = 14, 5
WARM_UP = SLOTS_A_DAY // 4  # replayed but not scored, so that no damper starts empty
EPOCH = 20_000 * DAY

WEB = Ref("apps/v1", "Deployment", "deployments", "shop", "web", "1")
POD = "web-0"


def spec_of(cores: float) -> PodSpec:
    return PodSpec((Container("app", Resources(Amounts(cores))),))


class Loop:
    """Simulates one pod under hourly CPU. Its kubelet grants each resize at once."""

    def __init__(self, template: float, settings: Settings) -> None:
        self.cores, self._template, self._status = template, spec_of(template), None
        self._settings = settings
        unbounded = AutomationSpec(hourly_cpu=True, max_growth=1000)  # traces have no template
        self._automation = read_automation("InPlace", unbounded)

    def workload(self) -> Workload:
        pods, target = (Pod(POD, spec_of(self.cores)),), Target("apps/v1", WEB.kind, WEB.name)
        names = {"namespace": WEB.namespace, "kind": WEB.kind, "name": WEB.name}
        return Workload(spec=self._template, replicas=1, pods=pods, target=target, **names)

    def reconcile(self, forecast: UsageForecast, now: int) -> float:
        workload, containers = self.workload(), {"app": ContainerState(written={})}
        inputs = Inputs(
            workload=workload,
            namespace=Namespace(WEB.namespace, (workload,)),
            nodes=NodeSizes(Snapshot(())),
            settings=self._settings,
            automation=self._automation,
            rules=Rules(),
            forecasts={"app": forecast},
        )
        live = LiveWorkload(
            workload=WEB,
            holder=ApiObject(WEB, {}),
            template={},
            spec=self._template,
            progress=RolloutStatus(),
            pods=(ResizablePod(POD, spec_of(self.cores), containers=containers, node="n"),),
        )
        self._status, steps, _ = decide(inputs, self._status, live, now)
        for move in (move for _, step in steps for move in size_changes(step)):
            self.cores = move.new or 0
        return self.cores


def usage(cpu: Floats, first: int, stop: int, every: int = SLOT) -> list[PodUsage]:
    """Turns slots into samples. With a shorter `every`, each repeats through its five minutes."""
    values = cpu[first:stop].repeat(SLOT // every)
    times = EPOCH + first * SLOT + (np.arange(len(values)) + 1) * every - 1
    known = np.isfinite(values)
    return [PodUsage("web-0", Rates(times[known], values[known], np.full(known.sum(), every)))]


def replay(cpu: Floats, start: int, policies: dict[str, Settings]) -> dict[str, Floats]:
    """Returns each rule's request in every slot from `start` on."""
    template = round(float(np.nanmax(cpu[:start])), 3) + 0.025
    loops = {name: Loop(template, settings) for name, settings in policies.items()}
    workload = next(iter(loops.values())).workload()
    subject = Subject(workload, workload.spec.containers[0], Span(0, 2**62))
    vpa, fed, daily = VpaEstimator(subject), 0, {}
    requests: dict[str, list[float]] = {name: [] for name in (*policies, "vpa")}
    for slot in range(start, len(cpu), SLOTS_A_PASS):
        now, first = EPOCH + slot * SLOT, max(0, slot - HISTORY_DAYS * SLOTS_A_DAY)
        subject = replace(subject, window=Span(EPOCH + first * SLOT, now))
        profile = reduce_usage(usage(cpu, first, slot), subject.window)
        for name, settings in policies.items():
            if (slot - start) % SLOTS_A_DAY == 0:  # it is only for new pods, and there are none
                daily[name] = estimate_subject(subject, profile, settings.risk).amounts
            forecast = forecast_usage(subject, profile, settings.risk, hourly=True, counted=None)
            requests[name].append(loops[name].reconcile(forecast._replace(daily=daily[name]), now))
        vpa.add(usage(cpu, fed, slot, MINUTE), Span(EPOCH + fed * SLOT, now))
        fed = slot
        requests["vpa"].append(vpa.estimate().amounts.cpu or 0)
    return {n: np.repeat(each, SLOTS_A_PASS)[: len(cpu) - start] for n, each in requests.items()}


def stretches(path: Path, count: int, days: int, seed: int) -> Iterator[tuple[Floats, int]]:
    """Samples series that are not idle, yielding each with the slot where its history ends."""
    random, scored = np.random.default_rng(seed), days * SLOTS_A_DAY + WARM_UP
    column = pq.read_table(path, columns=["cpu"])["cpu"]
    for row in random.permutation(len(column)):
        cpu = column[int(row)].values.to_numpy().astype(float)
        start = min(HISTORY_DAYS * SLOTS_A_DAY, len(cpu) - scored)
        if count and start >= LEAST_HISTORY_DAYS * SLOTS_A_DAY:
            first = random.integers(len(cpu) - start - scored + 1)
            part = cpu[first : first + start + scored]
            if np.nanmean(cpu) >= 0.01 and np.isfinite(part).mean() >= 0.9:
                count -= 1
                yield part, start


def show(name: str, used: Floats, requests: dict[str, Floats]) -> None:
    """Prints a line for each rule. Each row of the arrays is one series."""
    known, days = np.isfinite(used), used.shape[1] / SLOTS_A_DAY
    vpa = requests["vpa"]
    for rule, own in requests.items():
        risk = (used > own)[known].mean()
        same_risk = np.quantile((used / vpa)[known], 1 - risk)  # VPA's margin, tuned in hindsight
        ratios = np.log(own.mean(axis=1) / vpa.mean(axis=1))
        typical, doubt = np.exp(ratios.mean()), 2 * ratios.std() / len(ratios) ** 0.5
        changes = (np.diff(own) != 0).sum() / len(own) / days
        print(
            f"{name:17}{len(own):7}  {rule:12}{own.mean(axis=1).sum():8.1f}"
            f"{own.sum() / vpa.sum():7.2f}{typical:8.2f} ±{typical * doubt:.2f}"
            f"{typical / same_risk:11.2f}{risk:7.1%}{changes:9.1f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="Parquet files of traces")
    parser.add_argument("--series", type=int, default=60, help="of each file")
    parser.add_argument("--days", type=int, default=2, help="scored, of each series")
    parser.add_argument("--cpu-risk", nargs="+", default=["5%"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    # VPA's own minimum, so that neither side gains from a lower one.
    options = {"resource": "cpu", "min_cpu": "25m"}
    policies = {
        f"hourly, {risk}": read_request(RecommendOptions(options | {"cpu_risk": risk})).settings
        for risk in args.cpu_risk
    }
    print(
        f"{'file':17} series  rule           cores  total  typical      same risk   risk  changes"
    )
    for path in args.files:
        sample = list(stretches(path, args.series, args.days, args.seed))
        runs = [replay(cpu, start, policies) for cpu, start in sample]
        if runs:
            used = np.array([cpu[start + WARM_UP :] for cpu, start in sample])
            show(path.stem, used, {n: np.array([r[n][WARM_UP:] for r in runs]) for n in runs[0]})


if __name__ == "__main__":
    main()
