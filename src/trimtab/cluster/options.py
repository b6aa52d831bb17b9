"""Declares the options that choose the cluster and its namespaces."""

from trimtab.base.options import Option, Options, Switch, Words
from trimtab.base.values import FILE, NAMESPACE, ValueType, text


def _as_selector(text: str) -> str:
    from trimtab.k8s.selectors import parse_selector

    parse_selector(text)  # It stays text, since some commands pass it on to the API server.
    return text


SELECTOR = ValueType("SELECTOR", _as_selector)


class ConnectionOptions(Options, title="Cluster"):
    kubeconfig = Option(FILE, "The kubeconfig to use, in place of KUBECONFIG.")
    context = Option(text("NAME"), "The kubeconfig's context to use.")


class ClusterOptions(ConnectionOptions, title="Cluster"):
    namespace = Words(NAMESPACE, "Only this namespace.", short="-n")
    all_namespaces = Switch(
        "Every namespace. The default, if you may read them all, except in `apply`.",
        short="-A",
        keyword=False,
    )
