"""Declares the options of `apply`, `undo` and `pause`."""

from trimtab.base.options import Option, Options, Repeated, Switch
from trimtab.base.times import DAY
from trimtab.base.values import DIR, DURATION, FILE, choice, pair, text
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.options import ClusterOptions
from trimtab.features.recommend.options import RecommendOptions

_OBSERVE = DURATION.where(lambda time: time <= DAY, "it is over a day; give a shorter time")
_FORGE = choice("github", "gitlab", "gitea")


class _ConfirmationOptions(Options, title="Confirmation"):
    yes = Switch("Do not ask.", short="-y")
    dry_run = Switch("Show the diff and check it with the server, then stop.")


class FileOptions(Options, title="With --files"):
    cluster_name = Option(text("NAME"), "Which of the repository's clusters the report is of.")
    values = Repeated(FILE, "A values file of the chart in the folder, as for `helm -f`.")
    release_name = Option(text("NAME"), "The name of that chart's release.")
    chart = Repeated(pair("NAME=PATH", "redis=charts/redis"), "A local copy of a chart.")
    fetch_charts = Switch("Download the charts that are not on this machine.")


class PullRequestOptions(Options, title="Pull requests"):
    pull_request = Switch("Propose the edits of --files in a pull request.", flag_only=True)
    per_namespace = Switch("Open a pull request for each namespace.")
    remote = Option(text("NAME"), "The Git remote to push to.", "origin")
    base_branch = Option(text("NAME"), "The branch to merge into. Default: the remote's default.")
    # These two say where a token goes, so a config file in the repository cannot set them.
    forge = Option(_FORGE, "What a self-hosted server runs.", flag_only=True)
    forge_url = Option(text("URL"), "Its web address, if not the remote's.", flag_only=True)


class ApplyOptions(
    PullRequestOptions,
    FileOptions,
    _ConfirmationOptions,
    GuardOptions,
    RecommendOptions,
    title="Apply",
):
    report = Option(FILE, "Apply this saved JSON of `recommend` or `autoscale tune`.")
    mode = Option(choice("in-place", "rollout"), "Resize pods, or patch templates.", "in-place")
    observe = Option(_OBSERVE, "How long to watch each change; 0 for no rollback.", "5m")
    files = Option(DIR, "Write to the manifests in this folder, and not to the cluster.")


class UndoOptions(_ConfirmationOptions, ClusterOptions, GuardOptions, title="Undo"):
    listing = Switch("Show the runs on record, and stop.", flag="--list", flag_only=True)


class PauseOptions(ClusterOptions, title="Pause"):
    reason = Option(text("TEXT"), "Shown to whoever is stopped.", flag_only=True)
