"""Finds the cluster and the credentials that kubectl would use, from kubeconfig files or a pod."""

import base64
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from trimtab.base.documents import read_documents
from trimtab.base.errors import InputError
from trimtab.cluster.client import credentials, kuberc
from trimtab.cluster.client.connections import proxy_url, server_url
from trimtab.cluster.client.tls import Tls, read_credential_file

_BOOLEAN_KEYS = {"insecure-skip-tls-verify", "disable-compression", "provideClusterInfo"}
_YAML_BOOLEANS = {"y": True, "yes": True, "on": True, "n": False, "no": False, "off": False}
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class _Extension(credentials.ConfigSection, frozen=True):
    name: str = ""
    extension: Any = None


class _Cluster(credentials.ConfigSection, frozen=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class _AuthProvider(credentials.ConfigSection, frozen=True):
    name: str = ""
    config: dict[str, str] = msgspec.field(default_factory=dict)


class _User(credentials.ConfigSection, frozen=True):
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
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)
    auth_provider: _AuthProvider | None = None
    exec: credentials.ExecSection | None = None


class _Context(credentials.ConfigSection, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(credentials.ConfigSection, frozen=True):
    name: str = ""
    cluster: _Cluster = _Cluster()
    user: _User = msgspec.field(default_factory=_User)
    context: _Context = _Context()


class _File(credentials.ConfigSection, frozen=True):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class _Entry(Generic[_Value]):
    """Holds a named cluster, user or context, with the file that defines it."""

    name: str
    value: _Value
    file: Path

    def path(self, text: str) -> Path | None:
        """Resolves a path in this entry against the folder of its file."""
        return self.file.absolute().parent / text if text else None

    def error(self, problem: str) -> InputError:
        kind = type(self.value).__name__.removeprefix("_").lower()
        return InputError(f"kubeconfig {self.file}, {kind} {self.name!r}: {problem}")


@dataclass(slots=True)
class _Kubeconfig:
    current_context: str = ""
    clusters: dict[str, _Entry[_Cluster]] = field(default_factory=dict)
    users: dict[str, _Entry[_User]] = field(default_factory=dict)
    contexts: dict[str, _Entry[_Context]] = field(default_factory=dict)


def _merge_files(paths: Iterable[Path]) -> _Kubeconfig:
    """Merges kubeconfig files. The first to set the current context, or to define a name, wins."""
    merged = _Kubeconfig()
    for path in paths:
        file = _read_file(path)
        merged.current_context = merged.current_context or file.current_context
        merged.clusters = _by_name(path, file.clusters, "cluster") | merged.clusters
        merged.users = _by_name(path, file.users, "user") | merged.users
        merged.contexts = _by_name(path, file.contexts, "context") | merged.contexts
    return merged


def _by_name(path: Path, items: Iterable[_Named], kind: str) -> dict[str, _Entry[Any]]:
    entries: dict[str, _Entry[Any]] = {}
    for item in items:
        entry = _Entry(item.name, getattr(item, kind), path)
        if entries.setdefault(item.name, entry) != entry:
            raise entry.error("it is defined twice; keep one")
    return entries


def _read_file(path: Path) -> _File:
    documents = read_documents(path, "kubeconfig")
    try:
        # Like kubectl, read only the first document.
        return msgspec.convert(_normalized(documents[0]) if documents else {}, _File, strict=False)
    except msgspec.ValidationError as error:
        problem = re.sub(r"`\$\.?", "`", str(error))
        raise InputError(f"{path} is not a valid kubeconfig: {problem}; fix it") from None


def _normalized(value: Any, key: str = "") -> Any:
    """Reads values as Go's YAML does: null is absent, and words such as `yes` are booleans."""
    if isinstance(value, dict) and key != "extension":
        return {name: _normalized(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normalized(item) for item in value if item is not None]
    if key in _BOOLEAN_KEYS and isinstance(value, str):
        return _YAML_BOOLEANS.get(value.lower(), value)
    return value


@dataclass(frozen=True, slots=True)
class Access:
    """Holds all that is needed to connect to a cluster: its address, TLS and credentials."""

    context: str
    server: str
    namespace: str | None = None
    tls: Tls = field(default=Tls(), repr=False)
    authorizer: credentials.Authorizer | None = field(default=None, repr=False)
    impersonation: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    proxy: str | None = field(default=None, repr=False)
    compression: bool = True


def load_access(kubeconfig: Path | None, context: str | None) -> Access:
    """Loads credentials from `kubeconfig`, KUBECONFIG, ~/.kube/config or the service account."""
    candidates = [kubeconfig] if kubeconfig else _default_paths()
    paths = [path for path in candidates if kubeconfig or _may_exist(path)]
    config = _merge_files(paths)
    name = context or config.current_context
    chosen = config.contexts.get(name)
    if chosen and chosen.value.cluster:
        return _from_context(config, chosen)
    if (chosen or not name) and (access := _in_cluster()):
        return replace(access, namespace=(chosen and chosen.value.namespace) or access.namespace)
    if chosen:
        raise chosen.error("it names no cluster; set one with `kubectl config set-context`")
    if not paths:
        looked = ", ".join(map(str, candidates)) or "KUBECONFIG"
        raise InputError(f"found no kubeconfig at {looked}; give --kubeconfig or set KUBECONFIG")
    problem = f"no context {name!r}" if name else "no current context"
    raise InputError(f"kubeconfig {', '.join(map(str, paths))} has {problem}; {_advice(config)}")


def _default_paths() -> list[Path]:
    if listed := os.environ.get("KUBECONFIG"):
        return [Path(text) for text in dict.fromkeys(listed.split(os.pathsep)) if text]
    return [_kube_folder() / "config"]


def _kube_folder() -> Path:
    return Path(os.environ.get("HOME") or os.path.expanduser("~"), ".kube")  # noqa: PTH111


def _may_exist(path: Path) -> bool:
    """Whether a file may exist. An unreadable file counts, or another cluster could be chosen."""
    try:
        path.stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _advice(config: _Kubeconfig) -> str:
    names = sorted(config.contexts)
    if not names:
        return "it defines none, so check that it is the right file"
    more = ", ..." if len(names) > 10 else ""
    return f"give --context with one of {', '.join(map(repr, names[:10]))}{more}"


def _in_cluster() -> Access | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    token, ca, namespace_file = (SERVICE_ACCOUNT / n for n in ("token", "ca.crt", "namespace"))
    if not (host and port and _may_exist(token)):
        return None
    namespace = os.environ.get("POD_NAMESPACE")
    if not namespace and _may_exist(namespace_file):
        namespace = read_credential_file(namespace_file, "the namespace file").strip()
    return Access(
        context="in-cluster",
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=namespace or None,
        tls=Tls(ca_file=ca if _may_exist(ca) else None),
        authorizer=credentials.TokenFile(token),
    )


def _from_context(config: _Kubeconfig, context: _Entry[_Context]) -> Access:
    cluster = config.clusters.get(context.value.cluster)
    if cluster is None:
        raise context.error(f"its cluster {context.value.cluster!r} is not defined; add it")
    if not cluster.value.server:
        raise cluster.error("it has no `server`; add one")
    where = f"of cluster {cluster.name!r} in kubeconfig {cluster.file}"
    server = cluster.value.server
    # client-go also takes a bare HOST:PORT to mean plain HTTP.
    url = server_url(server if "://" in server else f"http://{server}", f"`server` {where}")
    if cluster.value.proxy_url:
        proxy_url(cluster.value.proxy_url, f"`proxy-url` {where}")
    user = config.users.get(context.value.user)
    if user is None and context.value.user and url.scheme == "https":
        raise context.error(f"its user {context.value.user!r} is not defined; add it")
    user = user or _Entry("", _User(), context.file)
    access = Access(
        context=context.name,
        server=str(url.with_user(None).with_query(None).with_fragment(None)).rstrip("/"),
        namespace=context.value.namespace or None,
        authorizer=credentials.BasicAuth(url.user, url.password or "") if url.user else None,
        impersonation=tuple(_impersonation(user)),
        proxy=cluster.value.proxy_url or None,
        compression=not cluster.value.disable_compression,
    )
    if url.scheme == "http":  # a user's credentials are never sent in the clear
        return access
    tls = _tls(cluster, user)
    authorizer = _authorizer(user, cluster.value, tls) or access.authorizer
    return replace(access, tls=tls, authorizer=authorizer)


def _impersonation(user: _Entry[_User]) -> Iterator[tuple[str, str]]:
    who = user.value
    if who.as_user:
        yield "Impersonate-User", who.as_user
    elif who.as_uid or who.as_groups or who.as_user_extra:
        raise user.error("`as-uid`, `as-groups` and `as-user-extra` need `as`; add it")
    if who.as_uid:
        yield "Impersonate-Uid", who.as_uid
    yield from (("Impersonate-Group", group) for group in who.as_groups)
    for key, values in who.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _tls(cluster: _Entry[_Cluster], user: _Entry[_User]) -> Tls:
    server, who = cluster.value, user.value
    tls = Tls(
        ca_file=cluster.path(server.certificate_authority),
        ca_data=_decoded(cluster, "certificate-authority-data", server.certificate_authority_data),
        cert_file=user.path(who.client_certificate),
        cert_data=_decoded(user, "client-certificate-data", who.client_certificate_data),
        key_file=user.path(who.client_key),
        key_data=_decoded(user, "client-key-data", who.client_key_data),
        insecure=server.insecure_skip_tls_verify,
        server_name=server.tls_server_name or None,
    )
    if tls.insecure and (tls.ca_file or tls.ca_data):
        raise cluster.error("it has both a CA and `insecure-skip-tls-verify`; remove one")
    if (tls.cert_file or tls.cert_data) and not (tls.key_file or tls.key_data):
        raise user.error("its client certificate has no key; add `client-key`")
    return tls


def _decoded(entry: _Entry[Any], key: str, text: str) -> bytes | None:
    try:
        return base64.b64decode("".join(text.split()), validate=True) or None
    except ValueError:
        raise entry.error(f"`{key}` is not base64; copy it again, whole") from None


def _authorizer(user: _Entry[_User], cluster: _Cluster, tls: Tls) -> credentials.Authorizer | None:
    who = user.value
    if (who.token or who.token_file) and (who.username or who.password):
        raise user.error("it has both a token and a password; remove one")
    if who.exec and who.auth_provider:
        raise user.error("it has both `exec` and `auth-provider`; remove one")
    if token_file := user.path(who.token_file):
        return credentials.TokenFile(token_file, fallback=who.token)
    if who.token:
        return credentials.BearerToken(who.token)
    if who.username:
        return credentials.BasicAuth(who.username, who.password)
    if who.auth_provider:
        return _stored_id_token(user, who.auth_provider)
    if who.exec and not (tls.cert_file or tls.cert_data):
        return _plugin(user, who.exec, cluster, tls)
    return None


class _JwtClaims(msgspec.Struct):
    exp: float


def _stored_id_token(user: _Entry[_User], provider: _AuthProvider) -> credentials.Authorizer:
    if provider.name != "oidc":
        raise user.error(
            f"the auth-provider {provider.name!r} is not supported, nor by today's kubectl; "
            "use an exec plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )
    token = provider.config.get("id-token", "")
    try:
        claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
        fresh = msgspec.json.decode(claims, type=_JwtClaims, strict=False).exp > time.time()
    except (IndexError, ValueError, msgspec.DecodeError):
        fresh = False
    if not fresh:
        raise user.error(
            "its OIDC id-token is expired or missing; run `kubectl version` with this kubeconfig "
            "and context to refresh it, or use the kubelogin exec plugin"
        )
    return credentials.BearerToken(token)


def _plugin(
    user: _Entry[_User], spec: credentials.ExecSection, cluster: _Cluster, tls: Tls
) -> credentials.ExecPlugin:
    if not spec.command:
        raise user.error("its `exec` has no `command`; add one")
    if spec.api_version not in credentials.EXEC_API_VERSIONS:
        raise user.error(
            f"its `exec` has apiVersion {spec.api_version!r}; update the plugin and the kubeconfig "
            f"to {' or '.join(credentials.EXEC_API_VERSIONS)}"
        )
    if Path(spec.command).name != spec.command:  # a bare name is looked up in PATH
        command = os.path.normpath(str(user.path(spec.command)))
        spec = msgspec.structs.replace(spec, command=command)
    preferences = _kube_folder() / "kuberc"
    kuberc.check_plugin(spec.command, preferences if _may_exist(preferences) else None)
    return credentials.ExecPlugin(
        spec, _cluster_info(cluster, tls) if spec.provide_cluster_info else None
    )


def _cluster_info(cluster: _Cluster, tls: Tls) -> dict[str, Any]:
    ca = tls.ca_data or (tls.ca_file and read_credential_file(tls.ca_file, "the CA file").encode())
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": ca,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": {e.name: e.extension for e in cluster.extensions}.get(_EXEC_EXTENSION),
    }
    return {key: value for key, value in info.items() if value}
