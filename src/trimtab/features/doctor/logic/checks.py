"""Turns facts about the cluster, RBAC and the metrics backend into the results of checks."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.base.grouping import group_by
from trimtab.base.notes import some_of
from trimtab.base.times import HOUR, MINUTE, SECOND, Span, format_duration
from trimtab.features.doctor.model import Check, ExpectedMetric, RecentUsage
from trimtab.k8s.rbac import Permission
from trimtab.k8s.snapshot import Snapshot
from trimtab.k8s.versions import OLDEST_SUPPORTED, parse_version
from trimtab.k8s.workloads import Workload
from trimtab.usage.profiling.duplicates import SCHEME_LABEL
from trimtab.usage.samples import LOOKBACK

RECENT = 10 * MINUTE
_COARSE_INTERVAL = 2 * MINUTE
_GROUP = "rbac.authorization.k8s.io"
_UNKNOWN_USER = "YOUR-USER-NAME"

_Json = dict[str, Any]


def version_check(version: str | None) -> Check:
    if not (release := parse_version(version)):
        return Check("version", "skipped", "The server does not say.")
    if release >= OLDEST_SUPPORTED:
        return Check("version", "ok", f"Kubernetes {version}.")
    return Check(
        "version",
        "warning",
        f"Kubernetes {version} is older than trimtab supports.",
        fix=f"Upgrade to Kubernetes {OLDEST_SUPPORTED} or later.",
    )


def workloads_check(workloads: Sequence[Workload], snapshot: Snapshot) -> Check:
    namespaces = some_of(sorted({each.namespace for each in workloads}))
    message = f"{len(workloads):,} in {namespaces}." if workloads else "None was found."
    if not snapshot.complete:
        # Missing RBAC permissions have their own checks.
        faults = tuple(note.message for note in snapshot.notes if "it needs `" not in note.message)
        fix = "Fix what is listed here or under required-rights, or choose others with -n."
        return Check("workloads", "failed", f"{message} Not all could be read.", faults, fix)
    if not workloads:
        return Check("workloads", "warning", message, fix="Check -n, -l and --context.")
    return Check("workloads", "ok", message)


def schemes_check(found: Sequence[str], problems: Sequence[str], limits: Sequence[str]) -> Check:
    """Names the naming schemes that were found. `limits` says what they cannot show."""
    message = f"Usage is under the names of {', '.join(found)}." if found else "None was found."
    if problems:
        fix = (
            "Have the store keep CPU and memory, with labels for the namespace, pod and container."
        )
        return Check("schemes", "warning", message, (*problems, *limits), fix)
    if not found:
        return Check("schemes", "skipped", f"{message} --metric-scheme describes other names.")
    return Check("schemes", "ok", message, tuple(limits))


def metrics_check(metrics: Sequence[ExpectedMetric], *, required: bool) -> Check:
    name = "usage-metrics" if required else "other-metrics"
    missing = [each for each in metrics if not each.found]
    if not missing:
        return Check(name, "ok", f"Found {', '.join(each.name for each in metrics)}.")
    fixes = []
    if any(not each.name.startswith("kube_") for each in missing):
        fixes.append(
            "Check that the store gets every kubelet's metrics, from /metrics/cadvisor or a "
            "collector, and that no rule drops these."
        )
    if any(each.name.startswith("kube_") for each in missing):
        fixes.append("Run kube-state-metrics, and have the store scrape it and keep these.")
    if any(each.name == "kube_job_labels" for each in missing):
        fixes.append("Give it --metric-labels-allowlist=jobs=[LABEL].")
    if required:
        fixes.append("Or correct --prometheus, --tenant, --cluster-label or --at.")
    return Check(
        name,
        "failed" if required else "warning",
        f"{len(missing)} of {len(metrics)} are missing from the window:",
        tuple(f"{each.name}: {each.purpose}" for each in missing),
        " ".join(fixes),
    )


def duplicates_check(sample: RecentUsage) -> Check:
    if not sample.duplicated:
        return Check("duplicates", "ok", "Each container is scraped once.")
    if SCHEME_LABEL in sample.duplicate_labels:
        return Check(
            "duplicates", "ok", "Several schemes report some containers; each counts once."
        )
    if sample.duplicate_labels == ("metrics_path",):  # as kube-prometheus-stack has it
        return Check("duplicates", "ok", "Two of the kubelet's paths give usage; it counts once.")
    return Check(
        "duplicates",
        "warning",
        f"{sample.duplicated:,} of {len(sample.last_seen):,} containers have several series, which "
        f"differ in {some_of(sample.duplicate_labels)}. They are counted once, but take longer "
        "to read.",
        fix="Remove the second scrape, such as a kubelet Service left by an earlier install.",
    )


def interval_check(interval: int | None) -> Check:
    if interval is None:
        return Check("scrape-interval", "skipped", "No recent series has two samples.")
    every = f"A sample every {format_duration(round(interval / SECOND) * SECOND or interval)}"
    fix = "Scrape the kubelets at least once a minute."
    if interval > LOOKBACK:
        message = f"{every} gives no CPU rates; the most is {format_duration(LOOKBACK)}."
        return Check("scrape-interval", "failed", message, fix=fix)
    if interval > _COARSE_INTERVAL:
        return Check("scrape-interval", "warning", f"{every} hides short peaks.", fix=fix)
    return Check("scrape-interval", "ok", f"{every}.")


def retention_check(oldest: int | None, window: Span) -> Check:
    if oldest is None:
        return Check("retention", "skipped", "No long-running workload has samples.")
    wanted = format_duration(window.length - 1, terms=2)
    if oldest <= window.start:
        return Check("retention", "ok", f"Samples reach back the window's {wanted}.")
    unit = HOUR if window.end - oldest > 6 * HOUR else MINUTE
    have = format_duration(max(1, round((window.end - oldest) / unit)) * unit, terms=2)
    return Check(
        "retention",
        "warning",
        f"The oldest workloads have about {have} of the window's {wanted}.",
        fix=f"Unless they are that new, keep {wanted} in the store (in Prometheus, see "
        "--storage.tsdb.retention.time and .size). Until then, `recommend` uses what there is.",
    )


def permissions_check(missing: Sequence[Permission], user: str | None, *, required: bool) -> Check:
    name = "required-rights" if required else "optional-rights"
    if not missing:
        return Check(name, "ok", "None is missing.")
    fix = "Have an administrator apply this check's RBAC objects."
    if not user:
        fix += f" The server does not say who you are, so replace {_UNKNOWN_USER} first."
    return Check(
        name,
        "failed" if required else "warning",
        "`recommend` cannot work without:" if required else "These would add to the report:",
        tuple(_described(missing)),
        fix,
        rbac_objects(missing, user or _UNKNOWN_USER),
    )


def _described(permissions: Sequence[Permission]) -> Iterator[str]:
    namespaces: dict[Permission, list[str]] = defaultdict(list)
    for permission in permissions:
        namespaces[permission._replace(namespace="")] += filter(None, [permission.namespace])
    for permission, names in namespaces.items():
        what = f"{permission.verb} {permission.resource}.{permission.group}".rstrip(".")
        where = f" in {some_of(names)}" if names else ""
        yield f"{what} {permission.name}".rstrip() + f"{where}: {permission.purpose}"


def rbac_objects(permissions: Sequence[Permission], user: str) -> _Json:
    """Returns a List of the roles and bindings that grant a user exactly these permissions."""
    subject = {"apiGroup": _GROUP, "kind": "User", "name": user}
    match user.split(":"):
        case ["system", "serviceaccount", namespace, name]:
            subject = {"kind": "ServiceAccount", "namespace": namespace, "name": name}
    by_namespace = group_by(permissions, lambda permission: permission.namespace)
    items = []
    for namespace, wanted in sorted(by_namespace.items()):
        kind, rules = "Role" if namespace else "ClusterRole", _rules(wanted)
        # Named by content, so that applying one fix never replaces another, or another user's.
        name = f"trimtab-{hashlib.sha256(repr((user, rules)).encode()).hexdigest()[:8]}"
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        head = {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": metadata}
        role = {"apiGroup": _GROUP, "kind": kind, "name": name}
        items += [
            {**head, "rules": rules},
            {**head, "kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]},
        ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _rules(permissions: Sequence[Permission]) -> list[_Json]:
    resources: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for permission in permissions:
        resources[permission.group, permission.verb, permission.name].append(permission.resource)
    return [
        {
            "apiGroups": [group],
            "resources": sorted(set(names)),
            **({"resourceNames": [name]} if name else {}),
            "verbs": [verb],
        }
        for (group, verb, name), names in sorted(resources.items())
    ]
