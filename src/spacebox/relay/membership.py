"""Joins control, and keeps this worker's certificate fresh."""

import asyncio
import json
import logging
import socket
import ssl
import time
from dataclasses import asdict
from urllib.parse import urlsplit

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.host.values import Address
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.wire import certificates, codec, joining
from spacebox.wire.joining import Admission, Application, Statement, Token

log = logging.getLogger(__name__)

_CALL_SECONDS, _FIRST_SECONDS, _RETRY_SECONDS = 10, 300, 2
_REPLY_BYTES = 64 * 1024


def _key_of(home: Home) -> Ed25519PrivateKey:
    if not home.relay_key.exists():
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        files.replace(home.relay_key, Ed25519PrivateKey.generate().private_bytes(*form))
    key = serialization.load_pem_private_key(home.relay_key.read_bytes(), None)
    assert isinstance(key, Ed25519PrivateKey)
    return key


class Membership:
    def __init__(self, settings: Settings, port: int) -> None:
        self._settings = settings
        self._port = port
        self._home = home = Home(settings.home)
        self._key = _key_of(home)
        self._token = Token.parse(settings.join_token) if settings.join_token else None
        self._admission = (
            codec.decode(Admission, home.admission.read_bytes()) if home.admission.exists() else None
        )
        self._renew_at = 0.0

    def _address(self) -> Address:
        if address := self._settings.worker_address:
            return address
        if (host := self._settings.worker_listen.host) in ("0.0.0.0", "::"):
            kinds = socket.AF_INET if host == "0.0.0.0" else socket.AF_UNSPEC, socket.SOCK_DGRAM
            family, kind, _, _, far = socket.getaddrinfo(
                urlsplit(self._settings.control_url).hostname, 9, *kinds
            )[0]
            with socket.socket(family, kind) as sock:
                sock.connect(far)  # which sends nothing
                host = sock.getsockname()[0]
        return Address(host, self._port)

    def _post(self) -> tuple[int, bytes]:
        name = self._settings.worker_name or socket.gethostname().lower()
        # To join a database that does not know it would have it destroy all that it holds.
        token = None if self._admission else self._token
        statement = Statement(
            name, str(self._address()), self._key.public_key().public_bytes_raw().hex(), int(time.time())
        )
        proof = (token.id, token.proof(statement.signed)) if token else ()
        application = Application(statement, self._key.sign(statement.signed).hex(), *proof)
        # No secret goes either way, and the token names the one CA that the reply may bring.
        with (
            httpx.Client(verify=False, trust_env=False, timeout=_CALL_SECONDS) as client,
            client.stream(
                "POST", f"{self._settings.control_url}{joining.PATH}", json=asdict(application)
            ) as reply,
        ):
            return reply.status_code, next(reply.iter_bytes(_REPLY_BYTES), b"")

    def _apply(self) -> Admission:
        url = self._settings.control_url
        try:
            status, body = self._post()
            if status != 200:
                code = Code.SERVICE_UNAVAILABLE if status >= 500 else Code.FORBIDDEN
                raise SpaceError(code, f"{url} has refused this worker: {json.loads(body)['message']!r}")
            admission = codec.decode(Admission, body)
            certificate, authority = (
                x509.load_pem_x509_certificate(each.encode()) for each in vars(admission).values()
            )
            certificate.verify_directly_issued_by(authority)
        except SpaceError:
            raise
        except Exception as error:
            raise SpaceError(Code.SERVICE_UNAVAILABLE, f"{url} gives no certificate: {error!r}") from None
        known = (
            joining.fingerprint(self._admission.authority)
            if self._admission
            else self._token and self._token.authority
        )
        if (
            joining.fingerprint(admission.authority) != known
            or certificate.public_key() != self._key.public_key()
        ):
            raise unmet(f"{url} is another installation than this worker's, or than its token's")
        try:
            files.replace(self._home.admission, codec.encode(admission))
        except OSError as error:  # a full disk must not cut off the deletes that would make room
            log.warning("the new certificate is kept in memory alone: %s", error.strerror)
        self._renew_at = (time.time() + certificate.not_valid_after_utc.timestamp()) / 2
        self._admission = admission
        return admission

    def _pem(self, admission: Admission) -> str:
        return admission.certificate + self._home.relay_key.read_text()

    async def context(self) -> ssl.SSLContext:
        """One that has joined before starts without control."""
        deadline, said = time.monotonic() + _FIRST_SECONDS, False
        while self._admission is None:
            try:
                await asyncio.to_thread(self._apply)
            except SpaceError as error:
                if not error.retryable or time.monotonic() > deadline:
                    raise
                if not said:
                    said = True
                    log.warning("%s; trying again", error.message)
                await asyncio.sleep(_RETRY_SECONDS)
        return certificates.mutual(
            ssl.PROTOCOL_TLS_SERVER, self._admission.authority, self._pem(self._admission)
        )

    async def keep_fresh(self, context: ssl.SSLContext) -> None:
        """At each start too, since the address may have changed."""
        complaint = None
        while True:
            while (left := self._renew_at - time.time()) > 0:
                await asyncio.sleep(min(left, 600))
            try:
                certificates.load(context, self._pem(await asyncio.to_thread(self._apply)))
                complaint = None
            except SpaceError as error:
                if complaint != (complaint := error.message):
                    log.warning("the certificate is not renewed: %s", complaint)
                await asyncio.sleep(_RETRY_SECONDS if error.retryable else 15 * _RETRY_SECONDS)
