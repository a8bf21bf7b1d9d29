"""The certificate that the server shows its clients: the operator's, or one of its own making."""

import ipaddress
import ssl
from datetime import timedelta
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.host.tasks import Task
from spacebox.model import times
from spacebox.model.errors import unmet
from spacebox.model.ports import LOCAL_DOMAIN

# Apple's systems take no longer one.
_LIFETIME, _RENEWED_BEFORE = timedelta(days=820), timedelta(days=30)
_PEM = serialization.Encoding.PEM


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _names(settings: Settings) -> x509.SubjectAlternativeName:
    hosts = [urlsplit(settings.public_url or "").hostname, *(settings.allowed_hosts or ())]
    hosts += [f"*.{settings.preview_domain}", f"*.{LOCAL_DOMAIN}", "localhost", "127.0.0.1", "::1"]
    hosts += [] if settings.data_plane_listen.host in ("0.0.0.0", "::") else [settings.data_plane_listen.host]
    return x509.SubjectAlternativeName(map(_name, dict.fromkeys(filter(None, hosts))))


def _generate(names: x509.SubjectAlternativeName) -> bytes:
    """It is no CA, so whoever trusts it trusts these names alone."""
    key, now = ec.generate_private_key(ec.SECP256R1()), times.now()
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "spacebox server")])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(names, False)
        .add_extension(x509.BasicConstraints(False, None), True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM) + private


def _is_fit(pem: bytes, names: x509.SubjectAlternativeName) -> bool:
    certificate = x509.load_pem_x509_certificate(pem)
    has = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return set(names) <= set(has) and certificate.not_valid_after_utc > times.now() + _RENEWED_BEFORE


def _own(task: Task) -> str:
    home, names = Home(task.settings.home), _names(task.settings)
    if not (home.certificate_key.exists() and _is_fit(home.certificate_key.read_bytes(), names)):
        files.make_folder(home.worker)
        files.replace(home.certificate_key, _generate(names))
    certificate = x509.load_pem_x509_certificate(pem := home.certificate_key.read_bytes())
    files.make_folder(home.credentials, owner=task.owner)
    files.replace(home.certificate, certificate.public_bytes(_PEM), owner=task.owner)
    fingerprint = certificate.fingerprint(hashes.SHA256()).hex()
    if task.settings.serves_tls:
        say(f"the generated certificate is {home.certificate}; its fingerprint is {fingerprint}")
    return pem.decode()


def obtain(task: Task) -> str:
    """The chain and the key in PEM."""
    settings = task.settings
    if (chain := settings.tls_certificate) is None:
        return _own(task)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, settings.tls_key, password="")
        return "\n".join(path.read_text("latin-1") for path in (chain, settings.tls_key) if path)
    except OSError as error:
        raise unmet(
            "SPACE_TLS_CERTIFICATE and SPACE_TLS_KEY must name a certificate and its key, in PEM and with "
            f"no password; {chain}: {error}"
        ) from None
