"""Declares the options of `apply`, `undo` and `pause`."""

from trimtab.base.options import Option, Options, Switch
from trimtab.base.times import DAY
from trimtab.base.values import DIR, DURATION, FILE, choice, text
from trimtab.cluster.guard.options import GuardOptions
from trimtab.cluster.options import ClusterOptions
from trimtab.features.recommend.options import RecommendOptions

_OBSERVE = DURATION.where(lambda time: time <= DAY, "it is over a day; give a shorter time")


class _ConfirmationOptions(Options, title="Confirmation"):
    yes = Switch("Do not ask.", short="-y")
    dry_run = Switch("Show the diff and check it with the server, then stop.")


class ApplyOptions(_ConfirmationOptions, GuardOptions, RecommendOptions, title="Apply"):
    report = Option(FILE, "Apply this saved JSON of `recommend` or `autoscale tune`.")
    mode = Option(choice("in-place", "rollout"), "Resize pods, or patch templates.", "in-place")
    observe = Option(_OBSERVE, "How long to watch each change; 0 for no rollback.", "5m")
    files = Option(DIR, "Write to the manifests in this folder, and not to the cluster.")


class UndoOptions(_ConfirmationOptions, ClusterOptions, GuardOptions, title="Undo"):
    listing = Switch("Show the runs on record, and stop.", flag="--list", flag_only=True)


class PauseOptions(ClusterOptions, title="Pause"):
    reason = Option(text("TEXT"), "Shown to whoever is stopped.", flag_only=True)
