"""Names a pull request, and keeps a record of what it proposes in its own text.

The forge is then the only store: a later run finds the request by its branch, and reads the record.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Sequence

import msgspec

from trimtab.base.resources import RESOURCES, SIDES, Resource
from trimtab.base.text import readable
from trimtab.base.times import to_millis
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.pull_requests import ProposedWorkload, RequestName, RequestRecord
from trimtab.features.recommend.logic.patches import by_workload
from trimtab.features.recommend.model.report import TUNED, Recommendation, Report

_COMMENT = re.compile(r"^<!-- trimtab:v1 ([A-Za-z0-9+/=]+) -->[ \r]*$", re.MULTILINE)
_LARGEST_RECORD = 2**22


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values)).hexdigest()[:10]


def request_name(
    report: Report, cluster_name: str | None, folder: str, namespace: str, base: str
) -> RequestName:
    """Returns the branch and the title. `base` is empty for the default branch.

    A context's name differs from one kubeconfig to the next, so a cluster's UID is preferred.
    """
    source = report.cluster
    cluster = cluster_name or (source.uid or "")[:8]
    cluster = cluster or ("" if source.source in ("file", "demo") else source.name)
    tuned = bool(report.settings.get(TUNED))
    parts = ["autoscalers" if tuned else "", cluster, folder, namespace]
    slug = "-".join(re.findall(r"[a-z0-9]+", " ".join(parts).lower()))[-60:].strip("-")
    words = [
        "Tune autoscalers" if tuned else "Right-size workloads",
        namespace and f"of {_plain(namespace)}",
        folder and f"in {_plain(folder)}",
        cluster and f"for cluster {_plain(cluster)}",
    ]
    branch = f"trimtab/{slug or 'sizes'}-{digest(*parts, base)[:6]}"
    return RequestName(branch, " ".join(filter(None, words)))


def _plain(text: str) -> str:
    """Drops what a forge would take for a mention or a command in a title or a commit message."""
    return re.sub(r"[^\w./-]+|/{2,}", "-", text)[-63:]


def workload_key(row: Recommendation) -> str:
    return digest(row.namespace, row.kind, row.workload)


def proposed(rows: Sequence[Recommendation]) -> ProposedWorkload:
    """Summarizes the advice for the containers of one workload."""
    conversions = [each for row in rows for each in row.conversions]

    def figures(resource: Resource) -> tuple[float | None, ...]:
        sizes = [row.recommended[side][resource] for row in rows for side in SIDES]
        sizes += [each.average_value for each in conversions if each.resource == resource]
        if resource == "memory":
            sizes += [row.heap.recommended for row in rows if row.heap and row.heap.changes]
        return tuple(size and float(f"{size:.6g}") for size in sizes)

    targets = [each.previous for each in conversions]
    return ProposedWorkload(
        digest(rows[0].namespace),
        workload_key(rows[0]),
        digest([row.declared for row in rows if row.role != "injected"], targets),
        figures("cpu"),
        figures("memory"),
        tuple(n for each in conversions for n in (each.min_replicas, each.max_replicas)),
        sum(row.usage.oom_kills or 0 for row in rows),
    )


def record_of(report: Report, plan: FilePlan) -> RequestRecord:
    changed = {workload_key(each.rows[0]) for each in plan.outcomes if each.state == "changed"}
    workloads = by_workload(row for row in report.containers if workload_key(row) in changed)
    sized = report.settings.get("resource")
    return RequestRecord(
        workloads=tuple(map(proposed, workloads)),
        resources=tuple(each for each in RESOURCES if not isinstance(sized, list) or each in sized),
        until=to_millis(report.window.end),
        files=digest(sorted((file.name, readable(file.before)) for file in plan.files)),
    )


def as_comment(record: RequestRecord) -> str:
    packed = base64.b64encode(zlib.compress(msgspec.json.encode(record), 9)).decode()
    return f"<!-- trimtab:v1 {packed} -->"


def read_record(body: str) -> RequestRecord | None:
    """Returns the record in a request's text, or None if someone has removed or damaged it."""
    try:
        packed = base64.b64decode(_COMMENT.findall(body)[-1])
        text = zlib.decompressobj().decompress(packed, _LARGEST_RECORD)
        return msgspec.json.decode(text, type=RequestRecord)
    except (IndexError, ValueError, zlib.error, msgspec.DecodeError):
        return None
