"""Reports to render."""

from datetime import UTC, datetime

from trimtab.base.notes import Note
from trimtab.base.resources import GI, MI, Amounts, Resources, parse_amount
from trimtab.features.recommend.model.report import Cluster, Recommendation, Report, Totals, Window
from trimtab.k8s.runtimes.model import HeapLocation
from trimtab.k8s.workloads import Target
from trimtab.sizing.model import Heap, HeapChange, Usage

LONG = "recommendation-feature-materialiser-backfill-europe"


def resources(text):
    """From "CPU MEMORY [CPU-LIMIT MEMORY-LIMIT]", with - for none."""
    words = [*text.split(), "-", "-"]
    amounts = [
        None if word == "-" else float(parse_amount(resource, word))
        for resource, word in zip(("cpu", "memory") * 2, words, strict=False)
    ]
    return Resources(Amounts(*amounts[:2]), Amounts(*amounts[2:]))


def row(workload="api", now="1 1Gi", then="250m 300Mi", *, notes=None, **fields):
    kind = fields.get("kind", "Deployment")
    version = fields.get("api_version", "batch/v1" if kind == "CronJob" else "apps/v1")
    defaults = {
        "namespace": "shop",
        "kind": kind,
        "workload": workload,
        "container": "app",
        "api_version": version,
        "uid": None,
        "role": "main",
        "position": 0,
        "status": "oversized",
        "replicas": 3,
        "coverage": 0.98,
        "provisional": False,
        "declared": resources(now),
        "current": resources(now),
        "usage": Usage(0.1, 0.2, 0.24, 0.6, 20160, 260.0 * MI, 0),
        "estimate": resources(then).requests,
        "recommended": resources(then),
        "target": Target(version, kind, workload),
        "notes": tuple(Note(*note) for note in (notes or {}).items()),
    }
    return Recommendation(**defaults | fields)


def without_data(workload="idle", now="500m 1Gi", **fields):
    unknown = {"status": "unknown", "estimate": Amounts(), "usage": Usage(), "coverage": None}
    return row(workload, now, now, notes={"no-data": "It has no samples."}, **unknown | fields)


def report(*rows, **fields):
    defaults = {
        "cluster": Cluster(source="prometheus", name="prod-eu"),
        "window": Window(datetime(2026, 3, 1, tzinfo=UTC), datetime(2026, 3, 15, tzinfo=UTC)),
        "settings": {"strategy": "trimtab"},
        "complete": True,
        "notes": (),
        "totals": Totals(
            Amounts(12.5, 40.0 * GI),
            Amounts(5.25, 22.0 * GI),
            Amounts(8.0, 19.5 * GI),
            Amounts(0.75, 1.5 * GI),
        ),
        "containers": rows,
    }
    return Report(**defaults | fields)


def varied():
    killed = (
        "It was killed for memory 3 times at a limit of 256Mi, most recently 2h ago, "
        "so it gets at least 356Mi."
    )
    return report(
        row("cart", "100m 256Mi - 256Mi", "100m 356Mi - 356Mi", status="oom-killed",
            notes={"oom-floor": killed}),
        row("search", "100m 1Gi", "1250m 1Gi", status="starved", notes={"novel": "It wants more."}),
        row("api", "2 8Gi", "290m 1730Mi", notes={"estimate": "The 95th percentile, plus 15%."}),
        row("api", "500m 128Mi", "20m 64Mi", container="proxy", role="sidecar", position=1),
        row(LONG, "4 16Gi", "1100m 12345Mi", namespace="analytics"),
        row("web", "1 1Gi", "1 400Mi", notes={"hpa": "An HPA scales it on CPU."}),
        row("db", "2 4Gi", "1 2Gi", kind="StatefulSet", target=None,
            notes={"change-at": "Change it in Postgres/db."}),
        row("agent", "- -", "15m 48Mi", kind="DaemonSet", status="unset"),
        row("new", "500m 512Mi", "500m 512Mi", status="unknown", provisional=True,
            notes={"thin-history": "It has 5m of history."}),
        without_data("report", kind="CronJob"),
        row("cache", "100m 256Mi", "100m 256Mi", status="ok"),
        notes=(Note("duplicate-series", "Some series were scraped twice, and counted once."),),
    )  # fmt: skip


def heap(**fields):
    sizes = {"live": 200, "current": 2048, "needed": 640, "frees": 1400}
    defaults = {field: float(size * MI) for field, size in sizes.items()}
    return Heap(**{"runtime": "jvm", "gc_share": 0.004} | defaults | fields)


def with_heaps(text=None):
    """A heap of each kind. `text` replaces the name of a runtime and of a variable."""
    change = HeapChange(HeapLocation("env", text or "GOMEMLIMIT"), "2GiB", "640MiB")
    resized = heap(runtime=text or "go", recommended=640 * MI, changes=(change,))
    small = Heap(runtime="node", live=450 * MI, current=512 * MI, needed=900 * MI, too_small=True)
    missing = "Its limit stays until the store has jvm_gc_live_data_size_bytes."
    return report(
        row("orders", "1 3Gi - 3Gi", "250m 2400Mi - 3Gi", heap=heap()),
        row("relay", "1 3Gi - 3Gi", "250m 800Mi - 1Gi", heap=resized),
        row("front", "1 1Gi", "1 1Gi", status="ok", heap=small),
        row("legacy", heap=Heap(runtime="jvm"), notes={"heap-no-live-data": missing}),
        row("cache", "100m 256Mi", "100m 256Mi", status="ok"),
    )
