"""Issues the webhook's self-signed certificates, and decides which to keep and which to serve.

A new certificate is in the caBundle long before it is served, and the old one until it expires.
"""

import hashlib
import ipaddress
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from trimtab.base.times import DAY, HOUR, to_datetime, to_millis
from trimtab.cluster.client.tls import as_file

LIFETIME, RENEW_BEFORE = 365 * DAY, 90 * DAY
_CLOCK_SKEW = HOUR
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class KeyPair:
    pem: str = field(repr=False)  # the certificate, and then its key
    certificate: x509.Certificate = field(compare=False)
    extensions: list[object] = field(compare=False)
    context: ssl.SSLContext = field(compare=False)

    @classmethod
    def of(cls, pem: str) -> "KeyPair":
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        with as_file(pem.encode()) as path:
            context.load_cert_chain(path, password="")
        certificate = x509.load_pem_x509_certificate(pem.encode())
        return cls(pem, certificate, [each.value for each in certificate.extensions], context)

    @property
    def issued(self) -> int:
        return to_millis(self.certificate.not_valid_before_utc) + _CLOCK_SKEW

    @property
    def expires(self) -> int:
        return to_millis(self.certificate.not_valid_after_utc)

    @property
    def path(self) -> str:
        """The secret URL path by which the API server shows that it is the caller.

        API servers send no client certificate by default. The path derives from the private key,
        so all replicas agree on it and it is renewed with the key. The chart derives it too.
        """
        return f"/size/{hashlib.sha256(self.pem.encode()).hexdigest()[:32]}"

    def is_valid_for(self, host: str, now: int) -> bool:
        return _names(host) in self.extensions and self.issued - _CLOCK_SKEW <= now < self.expires


def _names(host: str) -> x509.SubjectAlternativeName:
    try:
        return x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    except ValueError:
        return x509.SubjectAlternativeName([x509.DNSName(host)])


def issue(host: str, now: int, lifetime: int = LIFETIME) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"trimtab webhook {now}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(to_datetime(now - _CLOCK_SKEW))
        .not_valid_after(to_datetime(now + lifetime))
        .add_extension(_names(host), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair.of((certificate.public_bytes(_PEM) + secret).decode())


def encode(pairs: Sequence[KeyPair]) -> bytes:
    return msgspec.json.encode([each.pem for each in pairs])


def decode(stored: bytes) -> list[KeyPair]:
    """Reads the key pairs from the Secret's data. If anything is damaged, the list is empty."""
    with suppress(ValueError, msgspec.DecodeError, ssl.SSLError, RecursionError):
        return [KeyPair.of(pem) for pem in msgspec.json.decode(stored, type=list[str])]
    return []


def to_keep(
    stored: Sequence[KeyPair], in_memory: Sequence[KeyPair], host: str, now: int
) -> list[KeyPair]:
    """Returns the pairs for the Secret, oldest first, with a new one if renewal is due."""
    pairs = [each for each in stored if each.is_valid_for(host, now)]
    # A damaged Secret is restored from memory, so that the certificate need not change.
    pairs = pairs or [each for each in in_memory if each.is_valid_for(host, now)]
    if not pairs or pairs[-1].expires - now < RENEW_BEFORE:
        pairs.append(issue(host, now))
    return pairs


def to_serve(pairs: Sequence[KeyPair], now: int) -> KeyPair:
    """Returns the key pair to serve. The newest takes over halfway through the overlap."""
    old, new = pairs[0], pairs[-1]
    return old if now < (new.issued + old.expires) / 2 else new


def bundle(pairs: Sequence[KeyPair]) -> bytes:
    return b"".join(each.certificate.public_bytes(_PEM) for each in pairs)
