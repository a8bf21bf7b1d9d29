"""The variables that point E2B's SDKs at this home's server."""

import os
import ssl
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings, invoking_user
from spacebox.model.accounts import E2B_PREFIX
from spacebox.model.ports import LOCAL_DOMAIN

_MARK = b"\n# spacebox's own server\n"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


def _bundle(home: Home, name: str, *candidates: str | None) -> str:
    """What was trusted before, which may be this very file, and the server's certificate."""
    before = next((Path(each).read_bytes() for each in candidates if each and os.path.isfile(each)), b"")
    content = before.partition(_MARK)[0] + _MARK + home.certificate.read_bytes()
    files.replace(path := home.credentials / name, content, owner=invoking_user(os.environ), durable=False)
    return str(path)


def variables(settings: Settings, native: dict[str, str]) -> dict[str, str]:
    """An address that is left out would default to one of E2B's own."""
    home, domain = Home(settings.home), settings.preview_domain
    found = {
        "E2B_API_KEY": E2B_PREFIX + native["SPACE_API_TOKEN"],
        "E2B_API_URL": native["SPACE_API_URL"],
        "E2B_VOLUME_API_URL": native["SPACE_API_URL"],
        "E2B_SANDBOX_URL": native["SPACE_DATA_PLANE_URL"],
        "E2B_DOMAIN": LOCAL_DOMAIN if domain == "localhost" else domain,
    }
    if not settings.tls_certificate and home.certificate.exists():
        usual = os.environ.get("SSL_CERT_FILE"), *_SYSTEM_BUNDLES, ssl.get_default_verify_paths().cafile
        found["SSL_CERT_FILE"] = _bundle(home, "bundle.pem", *usual)
        found["NODE_EXTRA_CA_CERTS"] = _bundle(home, "node-bundle.pem", os.environ.get("NODE_EXTRA_CA_CERTS"))
    return found
