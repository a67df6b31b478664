"""Certificates and node keys."""

import ipaddress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from common.errors import UserError

LIFETIME = timedelta(days=3_650)
_UNENCRYPTED = serialization.NoEncryption()


class ServerCredentials(NamedTuple):
    authority: bytes
    certificate: bytes
    key: bytes


def server_credentials(host: str) -> ServerCredentials:
    """The authority signs this one certificate. Its key is then dropped, so it cannot be stolen."""
    authority_key, key = _new_key(), _new_key()
    signs_only_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)  # type: ignore[call-arg]
    authority = (
        _certificate("Fedlantern authority", authority_key, authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only_certificates, critical=True)
    )
    # Flower's own processes reach the SuperLink at 127.0.0.1, and hang if it is not named.
    names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys([host, "127.0.0.1"])))
    server = (
        _certificate("Fedlantern server", key, authority_key)
        .add_extension(names, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return ServerCredentials(
        authority.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        server.sign(authority_key, hashes.SHA384()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, _UNENCRYPTED),
    )


def node_key() -> tuple[bytes, bytes]:
    """Private and public, in the OpenSSH format that Flower reads."""
    key = _new_key()
    return (
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, _UNENCRYPTED),
        key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH),
    )


def public_half(private_key: bytes) -> bytes:
    key = serialization.load_ssh_private_key(private_key, password=None)
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)


def as_flower_knows_it(public_key: bytes) -> bytes:
    try:
        key = serialization.load_ssh_public_key(public_key)
    except ValueError, UnsupportedAlgorithm:
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise UserError("That is not a site's public key. `fedlantern keygen` writes node.pub.")
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    def named(common_name: str) -> x509.Name:
        return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])

    now, issuer = datetime.now(UTC), signer.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(named(name))
        .issuer_name(named("Fedlantern authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer), False)
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
