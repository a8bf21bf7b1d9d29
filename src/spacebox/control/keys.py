"""Control's keys for egress: the one that seals secrets, and the CA that the gateway intercepts with."""

import base64
import hmac
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from cryptography import x509
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.x509.oid import NameOID

from spacebox.model import times
from spacebox.wire.grants import Authority

_NONCE_BYTES = 12
_WRAPPED = "v2."
_AUTHORITY_LIFETIME = timedelta(days=20 * 365)


class Sealer:
    """A sealed value opens only in the row that it was made for."""

    def __init__(self, master_key: bytes) -> None:
        self._cipher = AESGCM(hmac.digest(master_key, b"secrets", "sha256"))
        self._fingerprint_key = hmac.digest(master_key, b"fingerprints of secrets", "sha256")

    def seal(self, org_id: str, reference_id: str, value: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = self._cipher.encrypt(nonce, value.encode(), f"{org_id} {reference_id}".encode())
        return "v1." + base64.b64encode(nonce + sealed).decode()

    def open(self, org_id: str, reference_id: str, text: str) -> str | None:
        """None if it was sealed with another master key, or has been altered."""
        try:
            data = base64.b64decode(text.removeprefix("v1."))
            nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
            return self._cipher.decrypt(nonce, sealed, f"{org_id} {reference_id}".encode()).decode()
        except (InvalidTag, ValueError):
            return None

    def fingerprint(self, value: str) -> str:
        """For an idempotency record, where a plain hash would let a weak secret be guessed."""
        return hmac.digest(self._fingerprint_key, value.encode(), "sha256").hex()


def unwrap(text: str, sealing: Sequence[str]) -> str | None:
    """A rotated key is a second seal around the first, so that it can be changed with no look inside."""
    if not text.startswith(_WRAPPED):
        return text
    for key in filter(None, sealing):
        with suppress(InvalidTag, ValueError):
            data = base64.b64decode(text.removeprefix(_WRAPPED))
            return AESGCM(bytes.fromhex(key)).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None).decode()
    return None


def rewrap(text: str, sealing: Sequence[str]) -> str:
    """With the newest key. What has that already, or opens with none, stays as it is."""
    if not sealing or (text.startswith(_WRAPPED) and unwrap(text, sealing[:1])):
        return text
    if (inner := unwrap(text, sealing)) is None:
        return text
    nonce, cipher = os.urandom(_NONCE_BYTES), AESGCM(bytes.fromhex(sealing[0]))
    return _WRAPPED + base64.b64encode(nonce + cipher.encrypt(nonce, inner.encode(), None)).decode()


def new_authority() -> bytes:
    """Its key and certificate, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), times.now()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"spacebox gateway CA {os.urandom(4).hex()}")])
    usage = x509.KeyUsage(
        False, False, False, False, False, True, True, False, False
    )  # certificates and CRLs
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(True, 0), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(pem)


def read_authority(pem: bytes) -> Authority:
    """The certificate is written anew, since it goes to guests and must bring nothing else of the file."""
    certificate = x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.PEM).decode()
    return Authority(certificate, pem.decode().replace(certificate, ""))
