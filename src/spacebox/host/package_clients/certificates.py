"""Finds the CAs that a host trusts beside its distribution's."""

import base64
import glob
import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress

from spacebox.host.package_clients.asking import User

FILE_VARIABLES = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_ADDED = (
    "/usr/local/share/ca-certificates/**/*.crt",  # Debian, Alpine
    "/etc/pki/ca-trust/source/anchors/*",  # Fedora
    "/etc/ca-certificates/trust-source/anchors/*",  # Arch
    "/etc/pki/trust/anchors/*",  # SUSE
    # The bundles made from those also have what was added in DER, or in another place.
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
)
_DISTRIBUTED = (
    "/usr/share/ca-certificates/mozilla/*",
    "/usr/share/pki/ca-trust-source/*.p11-kit",
    "/usr/share/ca-certificates/trust-source/*.p11-kit",
    "/usr/share/pki/trust/*.*",
)
_BLOCK = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def _blocks(text: str) -> list[bytes]:
    found = []
    for body in _BLOCK.findall(text):
        with suppress(ValueError):
            found.append(base64.b64decode(body))
    return found


def _matching(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]


def _is_certificate(der: bytes, context: ssl.SSLContext) -> bool:
    """One bad block would spoil the guest's whole bundle. The length shows that nothing else follows."""
    try:
        context.load_verify_locations(cadata=der)
    except (ssl.SSLError, ValueError):
        return False
    size = der[1] & 0x7F
    return len(der) == 2 + size + int.from_bytes(der[2 : 2 + size])


def added(user: User, paths: Iterable[str], inline: str) -> str:
    """`paths` and `inline` are what the clients are set to trust."""
    named = _matching(_ADDED)
    for path in filter(None, (*paths, *map(user.environment.get, FILE_VARIABLES))):
        path = user.environment.get("HOME", "") + path[1:] if path.startswith("~/") else path
        named += _matching([f"{glob.escape(path)}/*"]) if os.path.isdir(path) else [path]
    distributed = set(_blocks(user.read(*_matching(_DISTRIBUTED))))
    found = dict.fromkeys(_blocks(user.read(*dict.fromkeys(named)) + inline))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    kept = (der for der in found if der not in distributed and _is_certificate(der, context))
    return "".join(map(ssl.DER_cert_to_PEM_cert, kept))
