"""The CA between control and its workers. It follows from the master key, so all replicas have the same."""

import hmac
import ssl
import time
from datetime import UTC, datetime, timedelta
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from spacebox.model import times
from spacebox.wire import certificates, joining

_PEM = serialization.Encoding.PEM
_SKEW, _OWN_LIFETIME = timedelta(hours=1), timedelta(days=1)
_FROM, _UNTIL = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)


def _named(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


_ISSUER = _named("spacebox fleet CA")


class FleetAuthority:
    """A worker's certificate is good for serving alone, so no worker can call another."""

    def __init__(self, master_key: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(hmac.digest(master_key, b"fleet CA", "sha256"))
        self._token_key = hmac.digest(master_key, b"join tokens", "sha256")
        self._context: tuple[float, ssl.SSLContext] | None = None

    @cached_property
    def certificate(self) -> str:
        """The same bytes each time, since workers know it by their hash."""
        public, usage = (
            self._key.public_key(),
            x509.KeyUsage(False, False, False, False, False, True, False, False, False),
        )
        return (
            x509.CertificateBuilder(_ISSUER, _ISSUER, public, 1, _FROM, _UNTIL)
            .add_extension(x509.BasicConstraints(True, 0), True)
            .add_extension(usage, True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
            .sign(self._key, None)
            .public_bytes(_PEM)
            .decode()
        )

    def _issue(
        self, role: str, public: Ed25519PublicKey, use: x509.ObjectIdentifier, lifetime: timedelta
    ) -> str:
        now, serial = times.now(), x509.random_serial_number()
        return (
            x509.CertificateBuilder(_ISSUER, _named(role), public, serial, now - _SKEW, now + lifetime)
            .add_extension(x509.BasicConstraints(False, None), True)
            .add_extension(x509.ExtendedKeyUsage([use]), False)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(f"{role}.spacebox.internal")]), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
            .sign(self._key, None)
            .public_bytes(_PEM)
            .decode()
        )

    def admit(self, public: Ed25519PublicKey, seconds: int) -> joining.Admission:
        certificate = self._issue(
            "worker", public, ExtendedKeyUsageOID.SERVER_AUTH, timedelta(seconds=seconds)
        )
        return joining.Admission(certificate, self.certificate)

    def token(self, token_id: str) -> joining.Token:
        secret = hmac.digest(self._token_key, token_id.encode(), "sha256").hex()
        return joining.Token(token_id, secret, joining.fingerprint(self.certificate))

    def context(self) -> ssl.SSLContext:
        """Control's own."""
        if self._context is None or self._context[0] < time.time():
            key = Ed25519PrivateKey.generate()
            pem = self._issue("control", key.public_key(), ExtendedKeyUsageOID.CLIENT_AUTH, _OWN_LIFETIME)
            pem += key.private_bytes(
                _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            ).decode()
            made = certificates.mutual(ssl.PROTOCOL_TLS_CLIENT, self.certificate, pem)
            self._context = time.time() + _OWN_LIFETIME.total_seconds() / 2, made
        return self._context[1]
