"""Stands in for Prometheus and the estimator, by estimating straight from each App's load."""

from tests.operator.automation.world import forecast_of
from tests.simulation.api_server import resources_of, size_in
from tests.support.builders import Seen
from trimtab.base.resources import MI, SIDES
from trimtab.base.times import DAY, Span
from trimtab.features.recommend.logic.bounds.caps import NodeSizes, QuotaLedger
from trimtab.features.recommend.logic.workloads import PlanningContext, plan_workload
from trimtab.features.recommend.workflow.scan import now
from trimtab.operator.sizing.sizer import SizedNamespace
from trimtab.sizing.estimates import Estimate, Subject
from trimtab.sizing.evidence import Findings

_NIGHT_SHARE = 0.1  # of the busiest hour's CPU
_HEADROOM = 1.25


class SimulatedSizer:
    """Has the interface of the operator's Sizer. All that follows the estimate is the real code."""

    refusal = None  # there is no metrics store to refuse the operator

    def __init__(self, cluster):
        self._cluster = cluster

    async def size(self, snapshot, settings_for, *, callback_for, only=None, **_):
        window, nodes = Span(now() - 14 * DAY, now() + 1), NodeSizes(snapshot)
        for namespace in (e for e in snapshot.namespaces if only is None or e.name in only):
            workloads, rows = [each for each in namespace.workloads if settings_for(each)], {}
            collector = callback_for(workloads)
            context = PlanningContext(namespace, nodes, QuotaLedger(namespace))
            for workload in workloads:
                forecast = self._forecast(workload)
                if workload.key in collector.automated:
                    hourly = forecast.hourly_cpu if collector.automated[workload.key][0] else None
                    collector.seen[workload.key] = {"app": forecast._replace(hourly_cpu=hourly)}
                subject = Subject(workload, workload.spec.containers[0], window, ())
                findings = [Findings(subject, forecast.evidence, Estimate(forecast.daily))]
                planned = plan_workload(workload, findings, context, settings_for(workload))
                rows[workload.key] = planned.rows
            yield SizedNamespace(namespace, rows, window, "prometheus", callback=collector)

    def _forecast(self, workload):
        app = self._cluster.apps[workload.name]
        daily, hourly = app.cpu, app.cpu * (_NIGHT_SHARE if app.is_night else 1)
        if app.spins:
            sizes = [app.resources, *map(resources_of, self._cluster.pods(app))]
            daily = hourly = _HEADROOM * max(size_in(e, s, "cpu") for e in sizes for s in SIDES)
        memory = _HEADROOM * max(app.memory_peak, 32 * MI)
        seen = Seen(f"{round(daily * 1000)}m {round(memory / MI)}Mi")
        return forecast_of(seen, workload, now(), hourly=hourly)
