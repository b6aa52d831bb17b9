"""`trimtab operator webhook`."""

from typing import Any

from trimtab.base.cli import flags
from trimtab.base.cli.commands import command, layered_settings
from trimtab.base.cli.flags import Flag
from trimtab.operator.command import CLUSTER, operator
from trimtab.operator.options import DEFAULTS

_WEBHOOK = (
    Flag("--secret", "NAMESPACE/NAME", "The Secret that holds its certificate. Required."),
    Flag("--configuration", "NAME", "Its MutatingWebhookConfiguration. Required."),
    Flag("--listen-tls", "ADDRESS", "For the API server.", defaults=DEFAULTS),
    Flag("--listen", "ADDRESS", "For probes and metrics.", defaults=DEFAULTS),
    flags.CONFIG,
)


@command(("Webhook", _WEBHOOK), CLUSTER, parent=operator)
def webhook(**given: Any) -> None:
    """Size new pods as their Policies say.

    The Helm chart runs this with automation.enabled=true. It never refuses a pod.
    """
    from trimtab.operator.webhook.server import serve

    serve(layered_settings(given))
