import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.cluster.client.helpers import CA, echo, fetch, in_loop, server_tls, serving
from trimtab.base.errors import InputError
from trimtab.cluster.client.failures import Unreachable
from trimtab.cluster.client.http import HttpClient
from trimtab.cluster.client.tls import Tls, ssl_context

PEM = serialization.Encoding.PEM


def key_pem(key, encryption=None):
    encryption = encryption or serialization.NoEncryption()
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)


@pytest.fixture
def old_cluster(tmp_path):
    """A CA, and a server's context for old.test, with neither key identifiers nor key usage."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def issue(name, key, extension):
        builder = x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=ca"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=1),
        )
        signed = builder.add_extension(extension, critical=False).sign(ca_key, hashes.SHA256())
        return signed.public_bytes(PEM)

    leaf = issue("server", key, x509.SubjectAlternativeName([x509.DNSName("old.test")]))
    (tmp_path / "server.pem").write_bytes(leaf + key_pem(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    return issue("ca", ca_key, x509.BasicConstraints(ca=True, path_length=None)), context


async def reach(url, **tls):
    async with HttpClient(url, tls=Tls(**tls)) as server:
        return await fetch(server)


@in_loop
async def test_an_old_ca_is_accepted_but_no_wrong_host_or_ca(old_cluster):
    ca, context = old_cluster
    async with serving(echo, context) as url:
        assert await reach(url, ca_data=ca, server_name="old.test")
        with pytest.raises(Unreachable, match="set the TLS server name"):
            await reach(url, ca_data=ca, server_name="other.test")
        with pytest.raises(Unreachable, match="give the certificate authority"):
            await reach(url, ca_data=CA.cert_pem.bytes(), server_name="old.test")


@in_loop
async def test_a_rotated_ca_file_is_read_after_one_failure(old_cluster, tmp_path):
    ca, context = old_cluster
    (file := tmp_path / "ca.crt").write_bytes(CA.cert_pem.bytes())
    tls = Tls(ca_file=file, server_name="old.test")
    async with serving(echo, context) as url, HttpClient(url, tls=tls) as server:
        with pytest.raises(Unreachable, match="give the certificate authority"):
            await fetch(server)
        file.write_bytes(ca)
        assert await fetch(server)


@in_loop
async def test_strict_checking_is_what_would_refuse_the_old_ca(old_cluster, monkeypatch):
    ca, context = old_cluster
    strict = ssl_context(Tls(ca_data=ca))
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr("trimtab.cluster.client.http.ssl_context", lambda _: strict)
    async with serving(echo, context) as url:
        with pytest.raises(Unreachable, match="Missing Authority Key Identifier"):
            await reach(url, server_name="old.test")


def test_a_given_ca_is_the_only_one_and_the_systems_stay_strict():
    assert (
        len(ssl_context(Tls(ca_data="# Autorité\n".encode() + CA.cert_pem.bytes())).get_ca_certs())
        == 1
    )
    assert ssl_context(Tls()).verify_flags == ssl.create_default_context().verify_flags


@in_loop
async def test_an_unknown_server_is_refused_unless_checks_are_off():
    async with serving(echo, server_tls("other.test")) as url:
        assert await reach(url, insecure=True)
        with pytest.raises(Unreachable, match="give the certificate authority"):
            await reach(url)


@in_loop
async def test_https_to_a_plain_port_says_so():
    async with serving(echo) as url:
        with pytest.raises(Unreachable, match="not plain HTTP"):
            await reach(url.replace("http", "https"), insecure=True)


@pytest.mark.parametrize("content", [b"", b"not a certificate", b"\xff"])
def test_a_ca_file_without_a_certificate_is_refused(tmp_path, content):
    (tmp_path / "ca").write_bytes(content)
    with pytest.raises(InputError, match="holds no certificate"):
        ssl_context(Tls(ca_file=tmp_path / "ca"))


def test_an_encrypted_key_is_refused_without_a_prompt():
    key = ec.generate_private_key(ec.SECP256R1())
    locked = key_pem(key, serialization.BestAvailableEncryption(b"password"))
    with pytest.raises(InputError, match="is encrypted"):
        ssl_context(Tls(cert_data=CA.cert_pem.bytes(), key_data=locked, insecure=True))
