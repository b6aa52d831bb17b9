"""Declares the options that `autoscale` and `autoscale tune` add to those of `recommend`."""

from trimtab.base import values
from trimtab.base.options import Option, Options
from trimtab.features.recommend.options import RecommendOptions

_NAME = "[a-z0-9][-a-z0-9]{0,62}"
_as_namespace = values.matching(_NAME, "a name; write it like kube-system", str)
_as_service = values.matching(
    rf"(https?:)?{_NAME}(:{_NAME})?", "a name; write it like heapster:8082", str
)


class TuningOptions(Options, title="Tuning"):
    risk = Option(
        values.SHARE, "The share of time that demand may exceed the ready requests.", "1%"
    )
    startup = Option(values.DURATION, "How long a new pod needs to take load.", "1m")
    min_request = Option(values.CPU, "The smallest CPU request. Default: half a pod's use.")
    min_replicas = Option(
        values.whole_number(1, 100_000), "The lowest minReplicas. Default: 2, or what a PDB needs."
    )
    max_replicas = Option(
        values.whole_number(1, 100_000),
        "The highest maxReplicas, as for a limit on database connections.",
    )
    min_history = RecommendOptions.min_history.variant("With less history, propose nothing.")


class HpaControllerOptions(Options, title="HPA controller"):
    hpa_tolerance = Option(values.SHARE, "The controller's tolerance.", "10%")
    hpa_downscale_window = Option(values.DURATION, "Its scale-down stabilisation.", "5m")
    hpa_sync_period = Option(values.POSITIVE_DURATION, "How often it decides.", "15s")


class UtilizationOptions(Options, title="Utilisation"):
    resource = RecommendOptions.resource.variant("Measure only this resource.")
    source = Option(
        values.choice("metrics-api", "prometheus", "heapster"),
        "Where to read usage.",
        "metrics-api",
    )
    heapster_namespace = Option(
        values.ValueType("NAME", _as_namespace), "Where Heapster's Service is.", "kube-system"
    )
    heapster_service = Option(
        values.ValueType("NAME[:PORT]", _as_service), "Heapster's Service.", "heapster"
    )


class AutoscaleOptions(TuningOptions, UtilizationOptions, HpaControllerOptions, RecommendOptions):
    """The options of both commands."""


class ShowOptions(AutoscaleOptions, title="Utilisation"):
    selector = RecommendOptions.selector.variant("The pods with these labels.")
