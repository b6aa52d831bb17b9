"""Declares the guard's options: its rate limits, its cool-down and the protected namespaces."""

from trimtab.base.options import Option, Options, Words
from trimtab.base.times import HOUR
from trimtab.base.values import DURATION, NAMESPACE, ValueType, integer, matching

_as_count = matching(r"\d{1,9}", "a whole number of steps an hour; write it like 50", int)
_COUNT = ValueType("N", _as_count, schema=integer(0))
_COOL_DOWN = DURATION.where(
    lambda time: time <= HOUR, "the guard remembers only the last hour; give 1h or less"
)


class GuardOptions(Options, title="Guard"):
    max_restarts = Option(_COUNT, "Steps that restart pods, in an hour.", "50", policy=True)
    max_restarts_per_workload = Option(_COUNT, "The same for one workload.", "10", policy=True)
    max_restarts_per_node = Option(_COUNT, "The same for one node.", "10", policy=True)
    max_resizes = Option(_COUNT, "Pods resized with no restart, in an hour.", "1000", policy=True)
    max_resizes_per_workload = Option(_COUNT, "The same for one workload.", "200", policy=True)
    max_resizes_per_node = Option(_COUNT, "The same for one node.", "100", policy=True)
    cool_down = Option(_COOL_DOWN, "Between changes to a workload, up to 1h.", "10m", policy=True)
    protect = Words(
        NAMESPACE,
        "Change nothing in these namespaces, besides kube-system, kube-public and kube-node-lease.",
        policy=True,
    )
    unprotect = Words(NAMESPACE, "Allow changes in one of those three.", policy=True)
