"""The kubeconfig format, and the merging of several files."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import msgspec

from trimtab.base.documents import read_documents
from trimtab.base.errors import InputError

_FLAGS = {"insecure-skip-tls-verify", "disable-compression", "provideClusterInfo"}
_YAML_BOOLEANS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}


class _Section(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # nearly any field can hold a secret


class Extension(_Section, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(_Section, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(_Section, frozen=True):
    name: str
    value: str = ""


class Exec(_Section, frozen=True, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(_Section, frozen=True):
    name: str = ""
    config: dict[str, str] = {}


class User(_Section, frozen=True):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(_Section, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()
    user: User = msgspec.field(default_factory=User)
    context: Context = Context()


class _File(_Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Entry(Generic[_Value]):
    name: str
    value: _Value
    file: Path

    def path(self, text: str) -> Path | None:
        """A relative path starts at the file that holds the entry."""
        return self.file.absolute().parent / text if text else None

    def wrong(self, problem: str) -> InputError:
        kind = type(self.value).__name__.lower()
        return InputError(f"kubeconfig {self.file}, {kind} {self.name!r}: {problem}")


@dataclass(slots=True)
class Kubeconfig:
    current_context: str = ""
    clusters: dict[str, Entry[Cluster]] = field(default_factory=dict)
    users: dict[str, Entry[User]] = field(default_factory=dict)
    contexts: dict[str, Entry[Context]] = field(default_factory=dict)


def merge_files(paths: Iterable[Path]) -> Kubeconfig:
    """The first file to set the current context, or to define a name, wins it whole."""
    merged = Kubeconfig()
    for path in paths:
        file = _read(path)
        merged.current_context = merged.current_context or file.current_context
        merged.clusters = _by_name(path, file.clusters, "cluster") | merged.clusters
        merged.users = _by_name(path, file.users, "user") | merged.users
        merged.contexts = _by_name(path, file.contexts, "context") | merged.contexts
    return merged


def _by_name(path: Path, items: Iterable[_Named], kind: str) -> dict[str, Entry[Any]]:
    entries: dict[str, Entry[Any]] = {}
    for item in items:
        entry = Entry(item.name, getattr(item, kind), path)
        if entries.setdefault(item.name, entry) != entry:
            raise entry.wrong("it is defined twice; keep one")
    return entries


def _read(path: Path) -> _File:
    documents = read_documents(path, "kubeconfig")
    try:
        # Like kubectl, read only the first document.
        return msgspec.convert(_tidy(documents[0]) if documents else {}, _File, strict=False)
    except msgspec.ValidationError as error:
        problem = re.sub(r"`\$\.?", "`", str(error))
        raise InputError(f"{path} is not a valid kubeconfig: {problem}; fix it") from None


def _tidy(value: Any, key: str = "") -> Any:
    """Go reads null as absent, and its YAML has more words for true and false."""
    if isinstance(value, dict) and key != "extension":
        return {name: _tidy(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_tidy(item) for item in value if item is not None]
    if key in _FLAGS and isinstance(value, str):
        return _YAML_BOOLEANS.get(value.lower(), value)
    return value
