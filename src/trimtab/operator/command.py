"""Defines the command `trimtab operator`, and its subcommands `release` and `webhook`."""

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import OptionsGroup, command
from trimtab.features.recommend.options import ReportOptions
from trimtab.operator.options import OperatorOptions, ReleaseOptions, WebhookOptions
from trimtab.sizing.options import SizingOptions

# It follows the whole cluster for as long as it runs, and the policies say how to size.
_UNUSED = (
    *("namespace", "all_namespaces", "selector", "demo", "from_file", "from_timezone"),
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


@command(ReleaseOptions, without=("lease_duration", "identity"), parent=operator)
def release(options: ReleaseOptions) -> None:
    """Stop the operator from acting, lift its taints, and end hourly CPU.

    The chart runs this before an uninstall, and before an upgrade that takes one of these features
    away. It takes the Lease for 3 minutes.
    """
    from trimtab.base.tasks import run
    from trimtab.cluster.client.kubeconfig import load_access
    from trimtab.features.pressure.workflow import controller
    from trimtab.operator.automation import release as automation

    lease, cluster = options.lease, (options.kubeconfig, options.context)
    features = options.only or ("pressure", "automation")
    try:
        if "pressure" in features:
            run(controller.release(load_access(*cluster), lease, terminal.warn))
    finally:  # a taint that cannot be lifted must not leave pods short of CPU
        if "automation" in features:
            run(automation.release(load_access(*cluster), lease, terminal.warn))


@command(WebhookOptions, parent=operator)
def webhook(options: WebhookOptions) -> None:
    """Size new pods as their Policies say.

    The Helm chart runs this with automation.enabled=true. It never refuses a pod.
    """
    from trimtab.operator.webhook.server import serve

    serve(options)
