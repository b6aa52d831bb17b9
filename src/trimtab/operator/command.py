"""Defines the command `trimtab operator`, and its subcommands `release` and `webhook`."""

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import OptionsGroup, command
from trimtab.cluster.options import ConnectionOptions
from trimtab.features.recommend.options import ReportOptions
from trimtab.operator.options import OperatorOptions, WebhookOptions
from trimtab.sizing.options import SizingOptions

# It follows the whole cluster for as long as it runs, and the policies say how to size.
_UNUSED = (
    *("namespace", "all_namespaces", "selector", "demo", "from_file"),
    *("at", "warm_up", "duration", "cache"),
    *SizingOptions.declared,
    *ReportOptions.declared,
)


@command(OperatorOptions, without=_UNUSED, cls=OptionsGroup, invoke_without_command=True)
def operator(options: OperatorOptions) -> None:
    """Publish Recommendations continuously, and act as the policies say.

    The Helm chart runs this in the cluster. With no ClusterPolicy it changes no workload or node.
    """
    from trimtab.operator.main import operate

    operate(options)


@command(OperatorOptions, only=("lease", *ConnectionOptions.declared), parent=operator)
def release(options: OperatorOptions) -> None:
    """Stop the operator from acting, and lift its taints.

    The chart runs this before it is uninstalled. It takes the Lease for 3 minutes.
    """
    from trimtab.base.tasks import run
    from trimtab.cluster.client.kubeconfig import load_access
    from trimtab.features.pressure.workflow import controller

    lease, access = options.lease, load_access(options.kubeconfig, options.context)
    run(controller.release(access, lease, terminal.warn))


@command(WebhookOptions, parent=operator)
def webhook(options: WebhookOptions) -> None:
    """Size new pods as their Policies say.

    The Helm chart runs this with automation.enabled=true. It never refuses a pod.
    """
    from trimtab.operator.webhook.server import serve

    serve(options)
