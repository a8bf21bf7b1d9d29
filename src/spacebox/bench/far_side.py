"""The programs that the benchmarks talk to, each in a process of its own."""

import multiprocessing
import os
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import dns.message
import dns.rrset

from spacebox.worker import linux

_CHUNK = 256 * 1024
_BLOCK = bytes(1024 * 1024)


def _serve(listener: socket.socket, converse: Callable[[socket.socket], None]) -> None:
    def guarded(sock: socket.socket) -> None:
        with suppress(OSError), sock:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            converse(sock)

    while True:
        threading.Thread(target=guarded, args=[listener.accept()[0]], daemon=True).start()


def _reply(sock: socket.socket) -> None:
    """GET /N gives N MiB."""
    if request := sock.recv(_CHUNK).split():
        count = int(request[1][1:])
        sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (count << 20))
        for _ in range(count):
            sock.sendall(_BLOCK)


def origin(
    plain: Sequence[socket.socket],
    secure: Sequence[socket.socket],
    context: ssl.SSLContext,
    queries: socket.socket,
    address: str,
) -> None:
    """It is the resolver too, and every name has `address`."""

    def reply_in_tls(sock: socket.socket) -> None:
        with context.wrap_socket(sock, server_side=True) as stream:
            _reply(stream)

    for listeners, converse in ((plain, _reply), (secure, reply_in_tls)):
        for listener in listeners:
            threading.Thread(target=_serve, args=[listener, converse], daemon=True).start()
    while True:
        data, sender = queries.recvfrom(4096)
        reply = dns.message.make_response(query := dns.message.from_wire(data))
        reply.answer.append(dns.rrset.from_text(query.question[0].name, 60, "IN", "A", address))
        queries.sendto(reply.to_wire(), sender)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def relay(listener: socket.socket, target: tuple[str, int]) -> None:
    """The baseline: one hop, a thread for each direction, and no decision."""

    def converse(sock: socket.socket) -> None:
        with socket.create_connection(target) as onward:
            (inward := threading.Thread(target=_pump, args=[sock, onward], daemon=True)).start()
            _pump(onward, sock)
            inward.join()

    _serve(listener, converse)


@contextmanager
def in_background(program: Callable[[], None]) -> Iterator[None]:
    def run(parent: int) -> None:
        linux.end_with(parent)
        program()

    child = multiprocessing.get_context("fork").Process(target=run, args=[os.getpid()])
    child.start()
    try:
        yield
    finally:
        child.kill()
        child.join()
