"""What rebalancing and disk pressure share: each runs while, and as, the ClusterPolicy says."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from msgspec.structs import replace

from trimtab.base.errors import TrimtabError
from trimtab.k8s.crds.policies import Engagement, Finding
from trimtab.operator.controllers import during, until
from trimtab.operator.logic.statuses import MOST_FINDINGS, Standing
from trimtab.operator.logs import log
from trimtab.operator.policies import ClusterRuling, with_field_names
from trimtab.operator.policy_specs import ClusterPolicySpec
from trimtab.operator.state import State

Work = Callable[[ClusterRuling], Coroutine[Any, Any, None]]

_EVENTS = ("evicted", "taint-set", "taint-lifted")
_RETRY_SECONDS = 15


class Feature:
    """`name` is that of its duty, of its part of the ClusterPolicy, and of its Helm value."""

    def __init__(self, state: State, name: str) -> None:
        self._state, self._name = state, name
        self._logged: set[tuple[str, str]] = set()

    async def follow(self, work: Work, idle: Work | None = None) -> None:
        """`work` starts afresh after each change. `idle` runs first where the mode is not Act."""
        try:
            while True:
                await until(lambda: self._state.fresh)
                await self._follow_one(self._state.policies().cluster, work, idle)
        finally:
            self._state.standings.pop(self._name.title(), None)

    def say(self, message: str) -> None:
        log(self._name, with_field_names(message), "info", duty=self._name)

    def found(self, findings: Iterable[Finding], started: float, *, acts: bool, ok: bool) -> None:
        """After each round. Only news is logged."""
        found = [replace(each, message=with_field_names(each.message)) for each in findings]
        news = [each for each in found if (each.subject, each.code) not in self._logged]
        for at, each in enumerate(news):
            if at < MOST_FINDINGS or each.code in _EVENTS:
                facts = {"duty": self._name, "code": each.code, "subject": each.subject}
                log("finding", each.message, "info", **facts)
        self._logged = {(each.subject, each.code) for each in found}
        self._state.metrics.ran(self._name, ok=ok, seconds=time.monotonic() - started)
        reason = "Acting" if acts else "Reporting"
        self._stand(reason, f"See status.{self._name}.", tuple(found[:MOST_FINDINGS]))

    def failed(self, error: TrimtabError) -> None:
        message = with_field_names(str(error))
        log("failed", message, "warning", duty=self._name)
        self._state.metrics.ran(self._name, ok=False)
        self._stand("Failing", message)

    async def _follow_one(self, ruling: ClusterRuling, work: Work, idle: Work | None) -> None:
        state, asked = self._state, self._asked(ruling)

        def unchanged() -> bool:
            return state.fresh and self._asked(state.policies().cluster) == asked

        async def serve() -> None:
            mode = self._mode(ruling.spec)
            obstacle = self._obstacle(ruling, mode)
            if idle and mode != "Act" and not ruling.problem:
                await idle(ruling)
            if obstacle:
                self._stand(*obstacle)
                await asyncio.Future()
            while True:
                await self._await_history()
                try:
                    await during(lambda: state.history_loaded, work(ruling))
                except TrimtabError as error:
                    self.failed(error)
                    await asyncio.sleep(_RETRY_SECONDS)

        state.standings.pop(self._name.title(), None)
        await during(unchanged, serve())

    async def _await_history(self) -> None:
        state = self._state
        await until(lambda: state.history_loaded or "Sizing" in state.standings)
        if not state.history_loaded:
            self._stand("Waiting", "History has not loaded; see the condition Sizing.")
            await until(lambda: state.history_loaded)

    def _asked(self, ruling: ClusterRuling) -> object:
        return getattr(ruling.spec, self._name), ruling.rules, ruling.problem

    def _mode(self, spec: ClusterPolicySpec) -> Engagement:
        return spec.rebalance.mode if self._name == "rebalance" else spec.pressure.mode

    def _obstacle(self, ruling: ClusterRuling, mode: Engagement) -> tuple[str, str] | None:
        right = self._name if mode == "Act" else f"{self._name}-report"
        if ruling.problem:
            return "Invalid", "Nothing is done until the ClusterPolicy is mended."
        if mode == "Disabled":
            return "Disabled", f"Set spec.{self._name}.mode to turn it on."
        if right not in self._state.configuration.allowed:
            value = f"{self._name}.allow={mode.lower()}"
            return "NotAllowed", f"The operator lacks the rights; set the Helm value {value}."
        return None

    def _stand(self, reason: str, message: str, findings: tuple[Finding, ...] = ()) -> None:
        self._state.standings[self._name.title()] = Standing(reason, message, findings)
