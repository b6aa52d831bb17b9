"""Finds the API path of a kind. Only the API server knows the plural of a custom kind."""

from typing import NamedTuple
from urllib.parse import quote

from msgspec import Struct

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.failures import HttpError
from trimtab.k8s.owners import API_VERSIONS, is_well_known
from trimtab.k8s.workloads import plural_of


class _Served(Struct):
    name: str
    kind: str
    namespaced: bool = True


class _ResourceList(Struct):
    resources: list[_Served]


class ApiResource(NamedTuple):
    """Says where the API server serves the objects of one kind."""

    api_version: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str, name: str = "") -> str:
        """Returns the URL path of the named object or, without a name, of its collection."""
        scope = f"/namespaces/{namespace}" if self.namespaced else ""
        listed = f"{_group_path(self.api_version)}{scope}/{self.plural}"
        return f"{listed}/{quote(name, safe='')}" if name else listed


class Discovery:
    """Finds and caches each kind's API path. A miss is not cached, as its CRD may come later."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[tuple[str, str], ApiResource] = {}

    async def find(self, api_version: str, kind: str) -> ApiResource | None:
        """Returns where a kind is served, or None if the API server does not serve it."""
        if is_well_known(api_version, kind):  # a reference may name a version that is gone
            return ApiResource(API_VERSIONS[kind], plural_of(kind))
        if (api_version, kind) not in self._found and is_path_segment(*api_version.split("/", 1)):
            try:
                served = await self._client.get(_group_path(api_version), _ResourceList)
            except HttpError as error:
                if error.status != 404:
                    raise
                return None
            for each in served.resources:
                if "/" not in each.name:  # not a subresource
                    found = ApiResource(api_version, each.name, each.namespaced)
                    self._found[api_version, each.kind] = found
        return self._found.get((api_version, kind))


def is_path_segment(*names: str) -> bool:
    """Whether each name is safe as one URL path segment. Owner references may hold any text."""
    return all(name not in ("", ".", "..") and "/" not in name for name in names)


def _group_path(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
