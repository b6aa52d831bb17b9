"""Builds TLS contexts from certificate authorities and client certificates."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from trimtab.base.documents import read_file
from trimtab.base.errors import InputError
from trimtab.base.text import decode_text

_MAX_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    """Holds TLS settings in PEM. `*_data` wins over `*_file`. A certificate may hold its key."""

    ca_file: Path | None = None
    ca_data: bytes | None = field(default=None, repr=False)
    cert_file: Path | None = None
    cert_data: bytes | None = field(default=None, repr=False)
    key_file: Path | None = None
    key_data: bytes | None = field(default=None, repr=False)
    insecure: bool = False
    server_name: str | None = None


def ssl_context(tls: Tls) -> ssl.SSLContext:
    if tls.insecure:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif tls.ca_data or tls.ca_file:
        context = _trusting_only(tls)
    else:
        context = ssl.create_default_context()
    if tls.cert_data or tls.cert_file:
        _load_client_certificate(context, tls)
    return context


def read_credential_file(path: Path, what: str) -> str:
    return decode_text(read_file(path, f"{what} {path}", _MAX_FILE_BYTES))


def _pem(data: bytes | None, path: Path | None, what: str) -> bytes:
    return data or (read_credential_file(path, what).encode() if path else b"")


def _trusting_only(tls: Tls) -> ssl.SSLContext:
    # Bundles carry comments in any language. Empty text would select the system's authorities.
    text = _pem(tls.ca_data, tls.ca_file, "the CA file").decode("ascii", errors="ignore") or "\n"
    try:
        context = ssl.create_default_context(cadata=text)
    except ssl.SSLError:
        source = "data" if tls.ca_data else f"file {tls.ca_file}"
        raise InputError(f"the CA {source} holds no certificate; give one in PEM form") from None
    # Python 3.13 demands extensions that older cluster CAs lack, and that Go does without.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # As in Go and Python 3.13, the given CA need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _load_client_certificate(context: ssl.SSLContext, tls: Tls) -> None:
    certificate = _pem(tls.cert_data, tls.cert_file, "the client certificate")
    key = _pem(tls.key_data, tls.key_file, "the client key")
    try:
        with as_file(certificate + b"\n" + key) as path:
            context.load_cert_chain(path, password=_refuse_password)
    except ssl.SSLError as error:
        raise InputError(
            f"cannot use the client certificate and key ({error.reason or 'not PEM'}); "
            "check that both are in PEM form and belong together"
        ) from None


def _refuse_password() -> NoReturn:
    raise InputError("the client key is encrypted; decrypt it with `openssl pkey`")


@contextmanager
def as_file(content: bytes) -> Iterator[Path]:
    """Yields a temporary file with a private key, as `ssl` needs a path. On Linux it is in RAM."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as file:
            file.write(content)
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory() as private:
            path = Path(private, "key.pem")
            path.write_bytes(content)
            yield path
