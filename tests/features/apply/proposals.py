"""Builds what `autoscale tune -o json` saves, with figures that a test chooses."""

import msgspec
from msgspec import structs

from trimtab.features.autoscale.model import Replay, TuneReport, Tuning
from trimtab.sizing.hpa.conversion import tuned_conversion
from trimtab.sizing.model import HpaSettings


def tuned_row(row, autoscaler, cores, target, least, most):
    today = round(1000 * row.current.requests.cpu)
    proposed = HpaSettings(target, least, most)
    conversion = tuned_conversion(autoscaler, autoscaler.metrics[0], today, proposed)
    sizes = row.current.replace("cpu", cores, row.current.limits.cpu)
    return structs.replace(row, recommended=sizes, conversions=(conversion,))


def tune_json(report, row):
    (conversion,) = row.conversions

    def replay(sizes, settings):
        figures = ("core_hours", "overloaded", "scalings", "mean_pods", "most_pods")
        return Replay(
            request=sizes.requests.cpu,
            requests={row.container: sizes.requests.cpu},
            target_type="AverageValue",
            target=settings.average_value,
            min_replicas=settings.min_replicas,
            max_replicas=settings.max_replicas,
            reserved=(),
            **dict.fromkeys(figures, 0),
        )

    tuning = Tuning(
        namespace=row.namespace,
        name=conversion.target.name,
        workload=f"{row.kind}/{row.workload}",
        replayed=report.window,
        demand=(),
        current=replay(row.current, conversion.previous),
        proposed=replay(row.recommended, conversion),
        notes=(),
        containers=(row,),
    )
    heading = {"cluster": report.cluster, "window": report.window, "complete": True, "notes": ()}
    whole = TuneReport(**heading, risk=0.01, startup="1m", autoscalers=(tuning,))
    return msgspec.json.format(msgspec.json.encode(whole)).decode()
