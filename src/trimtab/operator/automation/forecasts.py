"""Passes forecasts from the sizing controller to automation, which runs in another thread."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.features.apply.logic.desired import WorkloadName
from trimtab.k8s.crds.automation import ObservedRisk
from trimtab.k8s.workloads import Owner, Workload
from trimtab.operator.automation.logic.forecast import UsageForecast, forecast_usage
from trimtab.operator.automation.logic.settings import AutomationSettings
from trimtab.operator.sizing.sizer import CallbackFor, SizedNamespace
from trimtab.sizing.estimates import Subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile

_ByWorkload = dict[Owner, dict[str, UsageForecast]]
_Counted = Mapping[str, ObservedRisk | None]  # by container


@dataclass
class _Collector:
    """A sizing callback that turns each automated container's Profile into a forecast."""

    automated: Mapping[Owner, tuple[bool, _Counted]]  # whether CPU is hourly, and the counts so far
    seen: _ByWorkload = field(default_factory=dict)

    def __call__(self, subject: Subject, profile: Profile, settings: Settings) -> None:
        key, container = subject.workload.key, subject.container.name
        if key in self.automated:
            hourly, counted = self.automated[key]
            self.seen.setdefault(key, {})[container] = forecast_usage(
                subject, profile, settings.risk, hourly=hourly, counted=counted.get(container)
            )


class ForecastCache:
    """Holds each workload's latest forecasts. Values are replaced whole, so it needs no lock."""

    def __init__(self) -> None:
        self.counted: dict[WorkloadName, _Counted] = {}  # written by automation, and read by sizing
        self._latest: dict[str, _ByWorkload] = {}  # by namespace

    def of(self, name: WorkloadName) -> Mapping[str, UsageForecast]:
        return self._latest.get(name.namespace, {}).get(name.key, {})

    def collector_factory(
        self, settings_for: Callable[[Workload], AutomationSettings | None]
    ) -> CallbackFor:
        """Returns a function that makes the sizing pass's callback for a namespace."""

        def collector(workloads: Sequence[Workload]) -> _Collector:
            automated = {
                w.key: (
                    automation.hourly_cpu,
                    self.counted.get(WorkloadName(w.namespace, w.key), {}),
                )
                for w in workloads
                if (automation := settings_for(w))
            }
            return _Collector(automated)

        return collector

    def update(self, sized: SizedNamespace) -> None:
        """Replaces a namespace's forecasts. If its history could not be read, the old ones stay.

        A forecast that is over an hour old lowers no request.
        """
        if sized.problem:
            return
        seen = sized.callback.seen if isinstance(sized.callback, _Collector) else {}
        latest = {
            key: {
                row.container: forecasts[row.container]._replace(daily=row.estimate)
                for row in sized.rows.get(key, ())
                if row.coverage is not None  # else it could not be sized
            }
            for key, forecasts in seen.items()
        }
        if latest:
            self._latest[sized.namespace.name] = latest
        else:
            self._latest.pop(sized.namespace.name, None)

    def clear(self) -> None:
        self._latest.clear()
