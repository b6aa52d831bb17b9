"""Holds the controllers for rebalancing and disk pressure, which run as the ClusterPolicy says."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, get_args

from msgspec.structs import replace

from trimtab.base.errors import TrimtabError
from trimtab.base.tasks import ticks
from trimtab.features.pressure.output.metrics import PressureMetrics
from trimtab.features.pressure.settings import max_tainted_share, read_node_settings
from trimtab.features.pressure.workflow.controller import PressureController, lift_marks
from trimtab.features.rebalance.model import State
from trimtab.features.rebalance.workflow.cycle import Rebalancer
from trimtab.k8s.crds.policies import FeatureMode, Finding
from trimtab.operator import policies
from trimtab.operator.controllers import run_while, wait_until
from trimtab.operator.logic.statuses import (
    MAX_FINDINGS,
    ReportedStatus,
    of_pressure,
    of_rebalancing,
)
from trimtab.operator.logs import log
from trimtab.operator.state import OperatorState
from trimtab.usage.live.feed import open_feed

_Work = Callable[[policies.EffectiveClusterPolicy], Coroutine[Any, Any, None]]

_ALWAYS_LOGGED = ("evicted", "taint-set", "taint-lifted")
_RETRY_SECONDS = 15
_SECONDS_BETWEEN_LIFTS = 30


class _Feature:
    """Runs rebalance or pressure. `name` is its controller, ClusterPolicy field and Helm value."""

    def __init__(self, state: OperatorState, name: str) -> None:
        self._state, self._name = state, name
        self._logged: set[tuple[str, str]] = set()

    async def run(self, work: _Work, idle: _Work | None = None) -> None:
        """Runs `work`, restarting it when its policy changes. Outside Act, `idle` runs first."""
        try:
            while True:
                await wait_until(lambda: self._state.fresh)
                await self._run_until_changed(self._state.policies().cluster, work, idle)
        finally:
            self._state.statuses.pop(self._name.title(), None)

    def log(self, message: str) -> None:
        log(self._name, policies.with_field_names(message), "info", duty=self._name)

    def report(self, findings: Iterable[Finding], started: float, *, acts: bool, ok: bool) -> None:
        """Puts a cycle's findings in the ClusterPolicy's status, and logs those that are new."""
        found = [
            replace(each, message=policies.with_field_names(each.message)) for each in findings
        ]
        new = [each for each in found if (each.subject, each.code) not in self._logged]
        for at, each in enumerate(new):
            if at < MAX_FINDINGS or each.code in _ALWAYS_LOGGED:
                fields = {"duty": self._name, "code": each.code, "subject": each.subject}
                log("finding", each.message, "info", **fields)
        self._logged = {(each.subject, each.code) for each in found}
        self._state.metrics.record_run(self._name, ok=ok, seconds=time.monotonic() - started)
        reason = "Acting" if acts else "Reporting"
        self._set_status(reason, f"See status.{self._name}.", tuple(found[:MAX_FINDINGS]))

    def report_failure(self, error: TrimtabError) -> None:
        message = policies.with_field_names(str(error))
        log("failed", message, "warning", duty=self._name)
        self._state.metrics.record_run(self._name, ok=False)
        self._set_status("Failing", message)

    async def _run_until_changed(
        self, effective: policies.EffectiveClusterPolicy, work: _Work, idle: _Work | None
    ) -> None:
        state, inputs = self._state, self._inputs(effective)

        def unchanged() -> bool:
            return state.fresh and self._inputs(state.policies().cluster) == inputs

        async def serve() -> None:
            mode: FeatureMode = getattr(effective.spec, self._name).mode
            blocked = self._why_not_running(effective, mode)
            if idle and (mode != "Act" or effective.problem):
                await idle(effective)
            if blocked:
                self._set_status(*blocked)
                await asyncio.Future()  # until a change cancels this
            while True:
                await self._await_history()
                try:
                    await run_while(lambda: state.history_loaded, work(effective))
                except TrimtabError as error:
                    self.report_failure(error)
                    await asyncio.sleep(_RETRY_SECONDS)

        state.statuses.pop(self._name.title(), None)
        await run_while(unchanged, serve())

    async def _await_history(self) -> None:
        state = self._state
        await wait_until(lambda: state.history_loaded or "Sizing" in state.statuses)
        if not state.history_loaded:
            self._set_status("Waiting", "History has not loaded; see the condition Sizing.")
            await wait_until(lambda: state.history_loaded)

    def _inputs(self, effective: policies.EffectiveClusterPolicy) -> object:
        return getattr(effective.spec, self._name), effective.rules, effective.problem

    def _why_not_running(
        self, effective: policies.EffectiveClusterPolicy, mode: FeatureMode
    ) -> tuple[str, str] | None:
        """Returns the condition's reason and message if the feature may not run, or else None."""
        permission = self._name if mode == "Act" else f"{self._name}-report"
        if effective.problem:
            return "Invalid", "Nothing is done until the ClusterPolicy is fixed."
        if mode == "Disabled":
            return "Disabled", f"Set spec.{self._name}.mode to turn it on."
        if permission not in self._state.configuration.allowed:
            value = f"{self._name}.allow={mode.lower()}"
            return "NotAllowed", f"The operator lacks the permissions; set the Helm value {value}."
        return None

    def _set_status(self, reason: str, message: str, findings: tuple[Finding, ...] = ()) -> None:
        self._state.statuses[self._name.title()] = ReportedStatus(reason, message, findings)


async def rebalance(state: OperatorState) -> None:
    feature, metrics, fence = _Feature(state, "rebalance"), state.metrics, state.leadership.fence

    async def cycle(rebalancer: Rebalancer) -> None:
        started = time.monotonic()
        try:
            report = await rebalancer.cycle()
        except TrimtabError as error:
            return feature.report_failure(error)
        counts = Counter(node.state_before for node in report.nodes)
        for each in get_args(State):
            metrics.nodes.labels(each).set(counts[each])
        metrics.evictions.inc(len(report.evictions) if report.applied else 0)
        feature.report(of_rebalancing(report), started, acts=report.applied, ok=report.complete)

    async def cycles(effective: policies.EffectiveClusterPolicy) -> None:
        settings, live = policies.rebalance_settings(effective.spec), state.configuration.live
        try:
            async with open_feed(live, ["metrics-api", "kubelets"], fence) as feed:
                rebalancer = Rebalancer(feed, settings, feature.log)
                while settings.interval:
                    await cycle(rebalancer)
                    await rebalancer.meter.follow(settings.interval)
        finally:
            metrics.nodes.clear()

    await feature.run(cycles)


async def relieve_pressure(state: OperatorState) -> None:
    """Relieves nodes whose disks are nearly full, and lifts the taints when the mode is not Act."""
    feature, fence = _Feature(state, "pressure"), state.leadership.fence

    async def cycles(effective: policies.EffectiveClusterPolicy) -> None:
        options, acts = (
            policies.pressure_options(effective.spec.pressure),
            effective.spec.pressure.mode == "Act",
        )
        state.metrics.registry.register(metrics := PressureMetrics())
        try:
            async with open_feed(state.configuration.live, ["kubelets"], fence) as feed:
                relief = PressureController(
                    feed.sampler, effective.rules, max_tainted_share(options)
                )
                async for _ in ticks(options.refresh):
                    started = time.monotonic()
                    try:
                        result = await relief.round(read_node_settings(options), apply=acts)
                    except TrimtabError as error:
                        feature.report_failure(error)
                    else:
                        metrics.observe(result)
                        feature.report(of_pressure(result), started, acts=acts, ok=result.complete)
        finally:
            state.metrics.registry.unregister(metrics)

    async def lift_taints(effective: policies.EffectiveClusterPolicy) -> None:
        while "pressure" in state.configuration.allowed:
            try:
                async with state.client() as client:
                    return await lift_marks(client, feature.log, leaving=False)
            except TrimtabError as error:
                feature.report_failure(error)
                await asyncio.sleep(_SECONDS_BETWEEN_LIFTS)

    await feature.run(cycles, lift_taints)
