"""Reads kubectl's kuberc file, whose policy says which exec credential plugins may run."""

import os
import shutil
from pathlib import Path
from typing import Any, Literal

import msgspec

from trimtab.base.documents import read_documents
from trimtab.base.errors import InputError

_API_VERSIONS = ("kubectl.config.k8s.io/v1beta1", "kubectl.config.k8s.io/v1alpha1")


class _AllowlistEntry(msgspec.Struct):
    command: str = ""
    name: str = ""  # what kubectl 1.35 calls `command`

    def __post_init__(self) -> None:
        if len({self.command, self.name} - {""}) != 1:
            raise ValueError("an entry needs one `command`")
        self.command = self.command or self.name
        if self.command != os.path.normpath(self.command):
            raise ValueError(f"write {self.command!r} as {os.path.normpath(self.command)!r}")


class _Preference(msgspec.Struct):
    policy: Literal["", "AllowAll", "DenyAll", "Allowlist", None] = msgspec.field(
        default=None, name="credentialPluginPolicy"
    )
    allowlist: list[_AllowlistEntry] | None = msgspec.field(
        default=None, name="credentialPluginAllowlist"
    )

    def __post_init__(self) -> None:
        if self.policy == "Allowlist" and not self.allowlist:
            raise ValueError("the policy `Allowlist` needs a `credentialPluginAllowlist`")
        if self.policy != "Allowlist" and self.allowlist is not None:
            raise ValueError("a `credentialPluginAllowlist` needs the policy `Allowlist`")


def check_plugin(command: str, default_kuberc: Path | None) -> None:
    """Raises InputError if the user's kuberc file does not let a credential plugin run.

    As in kubectl, both the plugin and each allowlist entry are looked up in PATH, and symbolic
    links are not followed. `default_kuberc` is the file in ~/.kube, if there is one.
    """
    named = os.environ.get("KUBERC")
    disabled = named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false"
    path = Path(named) if named else default_kuberc
    if disabled or not path:
        return
    preference = _read_preference(path)
    refused = f"kuberc {path} does not let the credential plugin {command!r} run"
    if preference.policy == "DenyAll":
        raise InputError(f"{refused}; if you trust it, change the policy from DenyAll to Allowlist")
    if preference.allowlist:
        allowed = {_resolved(entry.command) for entry in preference.allowlist}
        if _resolved(command) not in allowed:
            raise InputError(f"{refused}; if you trust it, add it to credentialPluginAllowlist")


def _resolved(command: str) -> str:
    return shutil.which(command) or command


def _read_preference(path: Path) -> _Preference:
    """Reads the file's first Preference. A damaged file is refused, as it may hold a policy."""
    documents = read_documents(path, "kuberc")
    found = next(filter(_is_preference, documents), None)
    try:
        if documents and not found:
            raise ValueError(f"it needs `apiVersion: {_API_VERSIONS[0]}` and `kind: Preference`")
        return msgspec.convert(found or {}, _Preference)
    except ValueError as error:
        raise InputError(f"kuberc {path} is not valid: {error}; fix it") from None


def _is_preference(document: Any) -> bool:
    return (
        isinstance(document, dict)
        and document.get("kind") == "Preference"
        and document.get("apiVersion") in _API_VERSIONS
    )
