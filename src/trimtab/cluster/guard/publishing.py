"""Writes trimtab's custom resources. That disturbs no pod, so it is rate-limited but not capped.

An update names the resourceVersion that it replaces, so a writer with an outdated view is refused.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import msgspec

from trimtab.base.notes import Note
from trimtab.base.times import format_time
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.writing import write
from trimtab.cluster.guard.model import Json
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.crds.drift import Published
from trimtab.k8s.crds.policies import GROUP_VERSION, PolicyObject, PolicyStatus, StatusCondition
from trimtab.k8s.crds.recommendations import RecommendationSpec, Reference, SizingStatus

WRITES_A_SECOND = 100


def path_of(plural: str, namespace: str = "", name: str = "") -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/apis/{GROUP_VERSION}{scope}/{plural}/{name}".rstrip("/")


class Publisher:
    """Writes Recommendations and policy statuses. It raises SourceError and never retries."""

    def __init__(self, client: Client, wrote: Callable[[str], None] = lambda verb: None) -> None:
        self._client, self._wrote = client, wrote
        self._next = 0.0

    async def create(
        self, namespace: str, name: str, workload: Reference, advice: SizingStatus
    ) -> None:
        labels = {"app.kubernetes.io/managed-by": "trimtab"}
        body = {
            "apiVersion": GROUP_VERSION,
            "kind": "Recommendation",
            "metadata": {"name": name, "labels": labels, "ownerReferences": _owners(workload)},
            "spec": RecommendationSpec(workload),
            "status": advice,
        }
        await self._write("create", "POST", path_of("recommendations", namespace), body)

    async def update(
        self, namespace: str, name: str, old: Published, workload: Reference, advice: SizingStatus
    ) -> None:
        # The API server drops a field that is null.
        status = dict.fromkeys(SizingStatus.__struct_encode_fields__) | msgspec.to_builtins(advice)
        fields = {"/metadata/ownerReferences": _owners(workload), "/spec/workload": workload}
        fields |= {f"/status/{key}": value for key, value in status.items()}
        await self._patch(path_of("recommendations", namespace, name), old.version, fields)

    async def set_ready(
        self, namespace: str, name: str, old: Published, ready: StatusCondition
    ) -> None:
        path = path_of("recommendations", namespace, name)
        await self._patch(path, old.version, {"/status/conditions": [ready]})

    async def set_automation(
        self, namespace: str, name: str, uid: str, status: AutomationStatus | None
    ) -> None:
        """Writes `status.automation`. That field has one writer, so it needs no resourceVersion."""
        operations = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status/automation", "value": status},
        ]
        path = path_of("recommendations", namespace, name)
        await self._write("update", "PATCH", path, operations)

    async def warn(self, namespace: str, name: str, uid: str, note: Note, time: int) -> None:
        """Leaves a Warning Event on a Recommendation. The note's code is the Event's reason."""
        about = {"apiVersion": GROUP_VERSION, "kind": "Recommendation", "namespace": namespace}
        event = {
            "metadata": {"generateName": "trimtab-"},
            "involvedObject": about | {"name": name, "uid": uid},
            "type": "Warning",
            "reason": note.code,
            "message": note.message,
            "source": {"component": "trimtab"},
            "firstTimestamp": format_time(time),
            "lastTimestamp": format_time(time),
            "count": 1,
        }
        await write(self._client, "POST", f"/api/v1/namespaces/{namespace}/events", event)

    async def delete(self, namespace: str, name: str, old: Published) -> None:
        body = {"preconditions": {"uid": old.uid, "resourceVersion": old.version}}
        await self._write("delete", "DELETE", path_of("recommendations", namespace, name), body)

    async def set_status(self, policy: PolicyObject, status: PolicyStatus) -> None:
        namespace, name = policy.metadata.namespace, policy.metadata.name
        path = path_of("policies" if namespace else "clusterpolicies", namespace, name)
        await self._patch(f"{path}/status", policy.metadata.resource_version, {"/status": status})

    async def _patch(self, path: str, version: str, fields: Json) -> None:
        fields = {"/metadata/resourceVersion": version, **fields}
        operations = [{"op": "add", "path": at, "value": value} for at, value in fields.items()]
        await self._write("update", "PATCH", path, operations)

    async def _write(self, verb: str, method: str, path: str, body: object) -> None:
        await asyncio.sleep(self._next - time.monotonic())
        self._next = time.monotonic() + 1 / WRITES_A_SECOND
        await write(self._client, method, path, body)
        self._wrote(verb)


def _owners(workload: Reference) -> Any:
    return [workload] if workload.uid and workload.api_version else []
