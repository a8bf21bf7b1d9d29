"""Certificates and keys that lie in memory."""

import os
import ssl


def load(context: ssl.SSLContext, pem: str) -> ssl.SSLContext:
    """`pem` has the chain and the key."""
    with open(os.memfd_create("certificate"), "w", encoding="latin-1") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def mutual(protocol: "ssl._SSLMethod", authority: str, pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=authority)
    return load(context, pem)
