"""Declares the options for live readings, which come from the metrics API or the kubelets."""

from trimtab.base.options import Option, Options, Switch
from trimtab.base.values import FILE, POSITIVE_DURATION, choice, whole_number
from trimtab.cluster.options import SELECTOR, ClusterOptions


class KubeletOptions(Options, title="Live usage"):
    kubelet_route = Option(
        choice("auto", "proxy", "direct"),
        "How to reach the kubelets. `auto` is direct from a pod, else the API server's proxy.",
        "auto",
    )
    kubelet_port = Option(
        whole_number(1, 65535)._replace(metavar="PORT"), "Default: the one that each Node names."
    )
    kubelet_ca_file = Option(FILE, "Who signed the kubelets. Default: the cluster's CA.")
    kubelet_insecure_tls = Switch("Send credentials to unverified kubelets.")


class LiveOptions(KubeletOptions, ClusterOptions, title="Live usage"):
    source = Option(
        choice("auto", "metrics-api", "kubelets"),
        "Where to read usage. `auto` takes whichever works.",
        "auto",
    )


class CollectorOptions(LiveOptions, title="Readings"):
    selector = Option(SELECTOR, "Only nodes or pods with these labels.", short="-l")
    refresh = Option(POSITIVE_DURATION, "The time between readings.", "5s")
