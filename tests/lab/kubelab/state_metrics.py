"""A stand-in for the few kube-state-metrics series that right-sizing reads."""

import json
from collections.abc import Iterator
from decimal import Decimal

from .common import Client, Json

SUFFIXES = {
    suffix: Decimal(1024) ** power
    for power, suffix in enumerate(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1)
}
SUFFIXES |= {suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)}
SUFFIXES |= {suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)}
PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")
UNITS = {"cpu": "core", "memory": "byte", "ephemeral-storage": "byte"}


def _number(quantity: str) -> float:
    for suffix, factor in SUFFIXES.items():
        if quantity.endswith(suffix):
            return float(Decimal(quantity.removesuffix(suffix)) * factor)
    return float(quantity)


def _line(series: str, value: float, **labels: str) -> str:
    pairs = ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items())
    return f"{series}{{{pairs}}} {value}\n"


def _owners(series: str, item: Json, **labels: str) -> Iterator[str]:
    for owner in item["metadata"].get("ownerReferences") or [{"kind": "", "name": ""}]:
        controller = str(owner.get("controller", False)).lower() if owner["kind"] else ""
        yield _line(
            series,
            1,
            **labels,
            owner_kind=owner["kind"],
            owner_name=owner["name"],
            owner_is_controller=controller,
        )


def _pod(pod: Json) -> Iterator[str]:
    meta = pod["metadata"]
    labels = {"namespace": meta["namespace"], "pod": meta["name"], "uid": meta["uid"]}
    node = pod["spec"].get("nodeName", "")
    yield from _owners("kube_pod_owner", pod, **labels)
    for series, field, values in (
        ("kube_pod_status_phase", "phase", PHASES),
        ("kube_pod_status_reason", "reason", ["Evicted"]),
    ):
        for value in values:
            yield _line(series, int(pod["status"].get(field) == value), **labels, **{field: value})
    for container in pod["spec"]["containers"]:
        for kind in ("requests", "limits"):
            for resource, quantity in container["resources"].get(kind, {}).items():
                if resource in UNITS:
                    more = {
                        "resource": resource.replace("-", "_"),
                        "unit": UNITS[resource],
                        "node": node,
                    }
                    series = f"kube_pod_container_resource_{kind}"
                    yield _line(
                        series, _number(quantity), **labels, container=container["name"], **more
                    )
    for status in pod["status"].get("containerStatuses", []):
        named = labels | {"container": status["name"]}
        yield _line("kube_pod_container_status_restarts_total", status["restartCount"], **named)
        for state in ("waiting", "terminated"):
            if reason := status.get("state", {}).get(state, {}).get("reason"):
                yield _line(f"kube_pod_container_status_{state}_reason", 1, **named, reason=reason)
        if ended := status.get("lastState", {}).get("terminated"):
            series = "kube_pod_container_status_last_terminated_exitcode"
            yield _line(series, ended["exitCode"], **named)
            yield _line(
                "kube_pod_container_status_last_terminated_reason",
                1,
                **named,
                reason=ended.get("reason", ""),
            )


def render(api: Client) -> str:
    lines = [line for pod in api.json("/api/v1/pods")["items"] for line in _pod(pod)]
    for series, label, path in (
        ("kube_replicaset_owner", "replicaset", "/apis/apps/v1/replicasets"),
        ("kube_job_owner", "job_name", "/apis/batch/v1/jobs"),
    ):
        for item in api.json(path)["items"]:
            meta = item["metadata"]
            lines += _owners(series, item, **{"namespace": meta["namespace"], label: meta["name"]})
    return "".join(sorted(lines))
