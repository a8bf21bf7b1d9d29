"""Makes the certificates that an intercepted guest is shown."""

import os
import ssl
from collections import OrderedDict
from datetime import date, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from spacebox.model import times
from spacebox.model.egress import addresses

_KEPT = 64


class Issuer:
    """One for each sandbox: a shared cache would tell one tenant which names another has used."""

    def __init__(self, authority: str) -> None:
        key = serialization.load_pem_private_key(authority.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._signer = key
        self._name = x509.load_pem_x509_certificate(authority.encode()).subject
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: OrderedDict[tuple[str, date], ssl.SSLContext] = OrderedDict()

    def _chain(self, host: str) -> bytes:
        address, now = addresses.literal(host), times.now()
        name = x509.IPAddress(address) if address else x509.DNSName(host)
        certificate = (
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "spacebox gateway")]))
            .public_key(self._key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=7))
            .add_extension(x509.SubjectAlternativeName([name]), False)
            .add_extension(x509.BasicConstraints(False, None), True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key()), False
            )
            .sign(self._signer, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        key = self._key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return key + certificate.public_bytes(pem)

    def context(self, host: str) -> ssl.SSLContext:
        key = host, times.now().date()
        if key not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.options |= ssl.OP_NO_RENEGOTIATION | ssl.OP_NO_TICKET
            context.num_tickets = 0
            context.set_alpn_protocols(["http/1.1"])
            with open(
                os.memfd_create("chain"), "wb", buffering=0
            ) as file:  # `ssl` reads keys from files only
                file.write(self._chain(host))
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
            self._contexts[key] = context
            if len(self._contexts) > _KEPT:
                self._contexts.popitem(last=False)
        self._contexts.move_to_end(key)
        return self._contexts[key]
