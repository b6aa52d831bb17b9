"""`trimtab operator`, and the commands that go with it."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from trimtab.base.cli import flags, terminal
from trimtab.base.cli.commands import command, group_command, layered_settings
from trimtab.base.cli.flags import Flag
from trimtab.operator.options import DEFAULTS

_flag = partial(Flag, defaults=DEFAULTS)

_LEASE = _flag("--lease", "NAMESPACE/NAME", "The Lease that the leader holds.")
_OPERATOR = (
    _flag("--interval", "DURATION", "Between sizing passes."),
    _flag("--listen", "ADDRESS", "For probes and metrics; :PORT is every address."),
    _LEASE,
    _flag("--lease-duration", "DURATION", "How long a silent leader is waited for."),
    Flag("--identity", "NAME", "This replica's name in the Lease. Default: the host's."),
    Flag(
        "--allow",
        "FEATURE",
        "What it has the rights for: rebalance-report, rebalance, pressure-report, pressure or "
        "automation. Repeatable.",
        many=True,
    ),
    flags.CONFIG,
)
_HISTORY = (
    *flags.without(flags.WINDOW, "at")[1],
    *(each for each in flags.SELECTION[1] if each.name == "group_jobs_by"),
    *flags.without(flags.CACHE, "cache")[1],
    _flag("--record-interval", "DURATION", "Between samples, without Prometheus."),
    Flag("--retention", "DURATION", "Of the recording. Default: as last set, at first 30d."),
    Flag("--max-size", "QUANTITY", "Of the recording. Default: likewise, at first 2Gi."),
)
_SOURCE = (
    _flag("--source", None, "Where to read usage."),
    *flags.without(flags.SOURCE, "source")[1],
)
CLUSTER = flags.without(flags.CLUSTER, "namespace", "all_namespaces")


@group_command(
    ("Operator", _OPERATOR), CLUSTER, ("History", _HISTORY), flags.STORE, ("Source", _SOURCE)
)
def operator(**given: Any) -> None:
    """Publish Recommendations continuously, and act as the policies say.

    The Helm chart runs this in the cluster. With no ClusterPolicy it changes no workload or node.
    """
    context = click.get_current_context()
    if not context.invoked_subcommand:
        from trimtab.operator.main import operate

        operate(layered_settings(given))
    elif ParameterSource.COMMANDLINE in map(context.get_parameter_source, given):
        raise click.UsageError(f"put the flags after `{context.invoked_subcommand}`")


@command(("Operator", (_LEASE, flags.CONFIG)), CLUSTER, parent=operator)
def release(**given: Any) -> None:
    """Stop the operator from acting, and lift its taints.

    The chart runs this before it is uninstalled. It takes the Lease for 3 minutes.
    """
    from trimtab.base.tasks import run
    from trimtab.base.values import Values
    from trimtab.cluster.client.kubeconfig import load_access
    from trimtab.features.pressure.workflow import release as workflow
    from trimtab.operator.settings import read_lease

    settings = layered_settings(given)
    lease, values = read_lease(settings.pop("lease", None)), Values(settings)
    access = load_access(values.path("kubeconfig"), values.text("context"))
    run(workflow.release(access, lease, terminal.warn))
