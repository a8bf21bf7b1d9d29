"""The CA that the gateway intercepts with."""

import os
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from spacebox.model import times
from spacebox.wire.grants import Authority

_AUTHORITY_LIFETIME = timedelta(days=20 * 365)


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
