"""Finds the workloads whose pods the operator sizes, by reading their Recommendations."""

from contextlib import suppress

import msgspec

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.crds.automation import AutomationStatus
from trimtab.k8s.crds.policies import GROUP_VERSION, CustomResourcePart
from trimtab.k8s.crds.recommendations import RecommendationSpec


class _Status(CustomResourcePart, frozen=True):
    automation: msgspec.Raw = msgspec.Raw()


class _Recommendation(CustomResourcePart, frozen=True):
    spec: RecommendationSpec
    status: _Status = _Status()


async def read_automated(client: Client, namespace: str = "") -> dict[str, AutomationStatus]:
    """Returns automated workloads' statuses by UID, or {} if Recommendations cannot be listed."""
    scope, found = f"/namespaces/{namespace}" if namespace else "", {}
    path = f"/apis/{GROUP_VERSION}{scope}/recommendations"
    with suppress(HttpError):
        async for page in client.pages(path, _Recommendation):
            for each in page:
                with suppress(msgspec.DecodeError):  # it is absent, or a newer trimtab's
                    status = msgspec.json.decode(each.status.automation, type=AutomationStatus)
                    if each.spec.workload.uid and not status.stands_back:
                        found[each.spec.workload.uid] = status
    return found
