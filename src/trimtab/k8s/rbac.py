"""Defines an RBAC permission, for the commands that check whether the user has it."""

from typing import NamedTuple


class Permission(NamedTuple):
    verb: str
    resource: str  # with any subresource, as in services/proxy
    purpose: str
    group: str = ""
    namespace: str = ""  # empty for the whole cluster
    name: str = ""  # empty for every object
