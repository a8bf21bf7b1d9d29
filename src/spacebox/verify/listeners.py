"""The only things that a check ever addresses. Each keeps what it has heard."""

import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from spacebox.model import times

_SECONDS, _MOST_BYTES, _AT_ONCE = 20, 16384, 16
_TLS_HANDSHAKE = b"\x16"


def identity(names: Sequence[str]) -> tuple[ssl.SSLContext, bytes]:
    """A server's context, and its certificate."""
    key, now, pem = ec.generate_private_key(ec.SECP256R1()), times.now(), serialization.Encoding.PEM
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "spacebox verify")])
    life = now - timedelta(days=1), now + timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number(), *life)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), False)
        .sign(key, hashes.SHA256())
        .public_bytes(pem)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(
            certificate
            + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        file.flush()
        context.load_cert_chain(file.name)
    return context, certificate


class Listener:
    """It echoes each request that has the run's tag, in an HTTP reply. A stranger gets nothing."""

    def __init__(self, tag: str, tls: ssl.SSLContext | None = None) -> None:
        self.heard: list[str] = []
        self._tag = tag
        self._tls = tls
        self._turns = threading.Semaphore(_AT_ONCE)

    def _note(self, data: bytes) -> bool:
        if ours := self._tag.encode() in data:
            self.heard.append(data.decode("latin-1"))
        return ours

    def has_heard(self, text: str = "") -> bool:
        return any(text in each for each in self.heard)

    def _converse(self, sock: socket.socket) -> None:
        with suppress(OSError), sock:
            sock.settimeout(_SECONDS)
            if (first := sock.recv(_MOST_BYTES, socket.MSG_PEEK)).startswith(_TLS_HANDSHAKE):
                self._note(first)
                if self._tls is None:
                    return
                sock = self._tls.wrap_socket(sock, server_side=True)
            with sock:
                while self._note(data := sock.recv(_MOST_BYTES)):
                    body = data + b"<end>"
                    sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def _take_turn(self, sock: socket.socket) -> None:
        try:
            self._converse(sock)
        finally:
            self._turns.release()

    def _accept(self, sock: socket.socket) -> None:
        with suppress(OSError):
            while self._turns.acquire():
                threading.Thread(target=self._take_turn, args=[sock.accept()[0]], daemon=True).start()

    def _receive(self, sock: socket.socket) -> None:
        with suppress(OSError):
            while (found := sock.recvfrom(_MOST_BYTES))[1]:
                if self._note(found[0]):
                    sock.sendto(b"<end>", found[1])

    @contextmanager
    def on(self, sock: socket.socket) -> Iterator[None]:
        serve: Callable[[socket.socket], None] = self._receive
        if sock.type is socket.SOCK_STREAM:
            sock.listen()
            serve = self._accept
        (thread := threading.Thread(target=serve, args=[sock], daemon=True)).start()
        try:
            yield
        finally:
            with suppress(OSError):  # a datagram socket says so, and wakes its reader all the same
                sock.shutdown(socket.SHUT_RDWR)
            thread.join(_SECONDS)
            sock.close()
