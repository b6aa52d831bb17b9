"""Defines the command `trimtab doctor`."""

import sys

from trimtab.base.cli import terminal
from trimtab.base.cli.commands import EXIT_FAILED_CHECK, command
from trimtab.cluster.options import ClusterOptions
from trimtab.features.recommend.options import RecommendOptions
from trimtab.usage.sources.options import CacheOptions, PrometheusOptions

_SCOPE = (*ClusterOptions.declared, "selector", "group_jobs_by", "history", "at")


@command(
    RecommendOptions,
    formats=("table", "json"),
    only=(*_SCOPE, *PrometheusOptions.declared),
    without=CacheOptions.declared,
)
def doctor(options: RecommendOptions, output: str) -> None:
    """Check that `recommend` can work, and give the fixes. Changes nothing."""
    from trimtab.base.output.as_json import dumps
    from trimtab.features.doctor import output as text
    from trimtab.features.doctor import workflow

    diagnosis = workflow.doctor(options)
    if output == "json":
        terminal.write(dumps(diagnosis))
    else:
        width, color = terminal.width(), terminal.colored()
        terminal.write(
            text.as_table(diagnosis, width=width, color=color, kubeconfig=options.kubeconfig)
        )
    if not diagnosis.ok:
        sys.exit(EXIT_FAILED_CHECK)
