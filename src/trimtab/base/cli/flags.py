"""The flags that several commands share, in the groups that --help shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from trimtab.base.cli import flags
from trimtab.base.option_table import CHOICES, DEFAULTS


class _Lines(click.types.StringParamType):
    """In an environment variable, one value per line, since values may hold spaces."""

    envvar_list_splitter = "\n"


class Flag(click.Option):
    """Unset unless given, so that each default lives in one place, which `defaults` names."""

    def __init__(
        self,
        spelling: str,
        metavar: str | None,
        help: str,
        *,
        name: str | None = None,
        many: bool = False,
        defaults: Mapping[str, object] = DEFAULTS,
    ) -> None:
        names = spelling.split()
        self.key = names[-1].partition("/")[0].removeprefix("--")
        name = name or self.key.replace("-", "_")
        details: dict[str, Any] = {"is_flag": True}
        if name in CHOICES:
            details = {"type": click.Choice(CHOICES[name], case_sensitive=False)}
        elif metavar in ("FILE", "DIR"):
            details = {"type": click.Path(readable=False), "metavar": metavar}
        elif metavar:
            details = {"type": _Lines(), "metavar": metavar}
        if isinstance(default := defaults.get(name), str):
            help += f" Default: {default}."
        super().__init__(
            [*names, name],
            help=help,
            multiple=many,
            default=None,
            envvar=f"TRIMTAB_{self.key.replace('-', '_').upper()}",
            **details,
        )


Group = tuple[str, Sequence[click.Option]]

CLUSTER: Group = (
    "Cluster",
    (
        Flag("--kubeconfig", "FILE", "The kubeconfig to use, in place of KUBECONFIG."),
        Flag("--context", "NAME", "The kubeconfig's context to use."),
        Flag("-n --namespace", "NAME", "Only this namespace. Repeatable.", many=True),
        Flag("-A --all-namespaces", None, "Every namespace that you may read, as without -n."),
    ),
)
SELECTION: Group = (
    "Selection",
    (
        Flag("-l --selector", "SELECTOR", "Only workloads with these labels."),
        Flag("--group-jobs-by", "LABEL", "Size Jobs that share this label's value together."),
        Flag("--demo", None, "Use a built-in, synthetic cluster."),
        Flag(
            "--from", "FILE", "Read usage from CSV or Parquet, with no cluster.", name="from_file"
        ),
    ),
)
WINDOW: Group = (
    "Window",
    (
        Flag("--history", "DURATION", "How much history to read."),
        Flag("--at", "TIME", "Where the history ends, in RFC 3339 or Unix seconds. Default: now."),
    ),
)
BACKTEST: Group = (
    "Backtest",
    (Flag("--warm-up", "DURATION", "History before the first decision. Default: a third of it."),),
)
RISK: Group = (
    "Risk",
    (
        Flag("--cpu-risk", "SHARE", "The share of time with CPU above its request. Default: 5%."),
        Flag("--memory-risk", "SHARE", "The share of days that memory may. Default: 2%."),
        Flag("--horizon", "DURATION", "How long the figures must hold, from 1h. Default: 7d."),
        Flag("--preset", None, "Other defaults for these three."),
    ),
)
SIZING: Group = (
    "Sizing",
    (
        Flag("--strategy", None, "Whose estimate to start from."),
        Flag("--resource", None, "Change only this resource.", many=True),
        Flag(
            "--min-history",
            "DURATION",
            "With less history, lower nothing. Unless it is set, a full cut also needs a week.",
        ),
        Flag("--min-cpu", "QUANTITY", "The smallest CPU request."),
        Flag("--max-cpu", "QUANTITY", "The largest CPU request."),
        Flag("--min-memory", "QUANTITY", "The smallest memory request."),
        Flag("--max-memory", "QUANTITY", "The largest memory request."),
        Flag("--min-change", "SHARE", "Leave a request that is closer than this."),
        Flag("--limits", None, "Raise limits that are too low, keep them all, or also lower them."),
        Flag("--allow-qos-change", None, "Let a Guaranteed pod become Burstable."),
        Flag(
            "--oom-protection/--no-oom-protection", None, "Raise memory after a kill. Default: on."
        ),
        Flag("--oom-bump-ratio", "RATIO", "How far above the limit at which it was killed."),
        Flag("--oom-history", "DURATION", "How long a kill counts. Default: the whole window."),
        Flag("--specification", "LIST", "Round up to a size such as 1c2g,2c4g, or `default`."),
        Flag("--crane-config", "FILE", "crane's own settings file. Repeatable.", many=True),
        Flag("--crane-setting", "KEY=VALUE", "One of crane's settings. Repeatable.", many=True),
        Flag("--cpu-price", "PRICE", "Of a core for an hour, to show savings in money."),
        Flag("--memory-price", "PRICE", "Of a GiB for an hour. Give both prices, or neither."),
    ),
)
STORE: Group = (
    "Metrics store",
    (
        Flag(
            "--prometheus", "ADDRESS", "A URL, or NAMESPACE/SERVICE:PORT. Default: search for it."
        ),
        Flag("--route", None, "How to reach a Service. `direct` is for use in a pod."),
        Flag("--prometheus-token", "TOKEN", "A bearer token. Safer in TRIMTAB_PROMETHEUS_TOKEN."),
        Flag("--prometheus-token-file", "FILE", "A bearer token, reread for each request."),
        Flag("--prometheus-username", "NAME", "For basic authentication."),
        Flag("--prometheus-password", "TEXT", "Safer in TRIMTAB_PROMETHEUS_PASSWORD."),
        Flag("--prometheus-header", "'NAME: VALUE'", "A header to send. Repeatable.", many=True),
        Flag("--tenant", "ID", "Sent as X-Scope-OrgID."),
        Flag("--prometheus-ca", "FILE", "The certificate authority to trust."),
        Flag("--prometheus-cert", "FILE", "A client certificate."),
        Flag("--prometheus-key", "FILE", "The client certificate's key."),
        Flag("--prometheus-insecure", None, "Do not verify the store's certificate."),
        Flag("--sigv4-region", "REGION", "Sign requests for Amazon Managed Prometheus."),
        Flag(
            "--cluster-label", "NAME=VALUE", "Only series with this label. Repeatable.", many=True
        ),
        Flag("--label-name", "ROLE=LABEL", "The label for namespace, pod or container.", many=True),
        Flag("--read-method", None, "How to fetch samples."),
        Flag("--concurrency", "N", "The most requests at once."),
        Flag("--gentle", None, "One small request at a time, with pauses."),
        Flag("--compress", None, "Ask for gzip, which pays only on a slow link."),
        Flag("--prometheus-timeout", "DURATION", "The longest silence to wait through."),
    ),
)
CACHE: Group = (
    "Cache and recordings",
    (
        Flag("--cache/--no-cache", None, "Keep history between runs. Default: on."),
        Flag("--cache-dir", "DIR", "Where to keep it. Default: ~/.cache/trimtab."),
        Flag("--recorded", None, "Use what `trimtab record` kept, and look for no store."),
        Flag("--data-dir", "DIR", "Where recordings are. Default: ~/.local/share/trimtab."),
    ),
)
SOURCE: Group = (
    "Source",
    (
        Flag("--source", None, "Where to read usage. Default: whichever works."),
        Flag("--kubelet-route", None, "Default: direct from a pod, else the API server's proxy."),
        Flag("--kubelet-port", "PORT", "Default: the one that each Node names."),
        Flag("--kubelet-ca-file", "FILE", "Who signed the kubelets. Default: the cluster's CA."),
        Flag("--kubelet-insecure-tls", None, "Send credentials to unverified kubelets."),
    ),
)
SHARD = Flag("--shard", "I/N", "Only the namespaces of shard I, from 0, of N. See `trimtab merge`.")
CONFIG = Flag("--config", "FILE", "Default settings. Default: ~/.config/trimtab/config.yaml.")


def output(formats: Sequence[str]) -> Flag:
    flag = Flag("-o --output", "FORMAT", f"{', '.join(formats)}. Default: {formats[0]}.")
    flag.type = click.Choice(formats, case_sensitive=False)
    return flag


PRICES = ("cpu_price", "memory_price")


def without(group: Group, *names: str) -> Group:
    title, options = group
    return title, [option for option in options if option.name not in names]


GUARD: flags.Group = (
    "Guard",
    (
        Flag("--max-restarts", "N", "Steps that restart pods, in an hour. Default: 50."),
        Flag("--max-restarts-per-workload", "N", "The same for one workload. Default: 10."),
        Flag("--max-restarts-per-node", "N", "The same for one node. Default: 10."),
        Flag("--max-resizes", "N", "Pods resized with no restart, in an hour. Default: 1000."),
        Flag("--max-resizes-per-workload", "N", "The same for one workload. Default: 200."),
        Flag("--max-resizes-per-node", "N", "The same for one node. Default: 100."),
        Flag("--cool-down", "DURATION", "Between changes to a workload, up to 1h. Default: 10m."),
        Flag("--protect", "NAMESPACE", "Change nothing here. Repeatable.", many=True),
        Flag("--unprotect", "NAMESPACE", "Allow one such as kube-system. Repeatable.", many=True),
    ),
)
