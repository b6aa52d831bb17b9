"""Declares the options of the operator and its webhook."""

from trimtab.base.errors import InputError
from trimtab.base.options import REQUIRED, Option, Options, Words
from trimtab.base.values import POSITIVE_DURATION, ValueType, choice, matching, text
from trimtab.cluster.options import ConnectionOptions
from trimtab.features.pressure.options import as_address
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.record.options import RecordOptions

# These are the features that the chart can give the operator RBAC permissions for.
FEATURES = ("rebalance-report", "rebalance", "pressure-report", "pressure", "automation")


def _as_listen_address(text: str) -> tuple[str, int]:
    """Parses [HOST:]PORT, where :PORT means every address."""
    if not (address := as_address(text)):
        raise InputError("it cannot be off; write it like :8080")
    return ("", address[1]) if text.strip().startswith(":") else address


_NAME = "[a-z0-9][-a-z0-9.]*"
_as_name = matching(_NAME, "a name; write it like zz-trimtab-webhook", str)
_as_object = matching(
    f"[a-z0-9][-a-z0-9]*/{_NAME}",
    "NAMESPACE/NAME; write it like trimtab/trimtab",
    lambda text: text.partition("/")[::2],
)
_OBJECT = ValueType("NAMESPACE/NAME", _as_object)
_ADDRESS = ValueType("ADDRESS", _as_listen_address)


class LeaseOptions(Options, title="Leader election"):
    lease = Option(_OBJECT, "The Lease that the leader holds.", "kube-system/trimtab")
    lease_duration = Option(POSITIVE_DURATION, "How long a silent leader is waited for.", "30s")
    identity = Option(text("NAME"), "This replica's name in the Lease. Default: its hostname.")


class OperatorOptions(LeaseOptions, RecordOptions, RecommendOptions, title="Operator"):
    interval = Option(POSITIVE_DURATION, "Between sizing passes.", "15m")
    listen = Option(_ADDRESS, "For probes and metrics; :PORT is every address.", "127.0.0.1:8080")
    allow = Words(
        ValueType("FEATURE", choice(*FEATURES).parse),
        f"What it has the RBAC permissions for: {', '.join(FEATURES)}.",
    )
    source = RecordOptions.source.variant("Where to read live usage.", "metrics-api")
    record_interval = RecordOptions.interval.variant("Between samples, without Prometheus.")


class ReleaseOptions(LeaseOptions, ConnectionOptions, title="Release"):
    only = Words(
        ValueType("FEATURE", choice("pressure", "automation").parse),
        "Take back the changes of only this feature: pressure or automation.",
    )


class WebhookOptions(ConnectionOptions, title="Webhook"):
    secret = Option(_OBJECT, "The Secret that holds its certificate.", REQUIRED)
    configuration = Option(
        ValueType("NAME", _as_name), "Its MutatingWebhookConfiguration.", REQUIRED
    )
    listen_tls = Option(_ADDRESS, "For the API server.", "127.0.0.1:9443")
    listen = OperatorOptions.listen.variant("For probes and metrics.")
